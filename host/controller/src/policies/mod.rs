//! Keeps the NodePolicies in force current. A change is compiled beside the loop and swapped in between plans, and
//! one that fails leaves the last good version in force.

mod last_good;
mod status;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use plimsoll_cluster::Kind;
use plimsoll_cluster::objects::{ModuleSource, NodePolicySpec};
use plimsoll_model::policy::{Mode, OnFailure};
use plimsoll_sandbox::{Policy, PolicySet, Runtime};

use crate::Controller;
use crate::modules::{self, Stored};

/// The kubelet swaps a mounted ConfigMap by a symlink, which only reading the file again notices for certain.
const POLL: Duration = Duration::from_millis(500);

pub struct Registry {
    runtime: Runtime,
    pub set: PolicySet,
    entries: BTreeMap<Arc<str>, Entry>,
    settled: bool,
}

/// A NodePolicy's spec and module, or why they can't be had.
type Version = Result<(NodePolicySpec, Stored), String>;
type Loading = JoinHandle<Result<Arc<Policy>, String>>;

#[derive(Default)]
struct Entry {
    /// A NodePolicy that is made anew doesn't inherit the last one's module.
    uid: String,
    /// The last version that was tried, successfully or not.
    tried: Option<Version>,
    /// Why that version is not in force.
    error: Option<String>,
    /// The thread, and whether it is loading the stored copy.
    loading: Option<(Loading, bool)>,
    looked_for_copy: bool,
    /// The version in force, until a copy of it has been stored.
    unsaved: Option<(NodePolicySpec, Stored)>,
}

impl Registry {
    pub fn new(runtime: Runtime, builtins: PolicySet) -> Self {
        Self { runtime, set: builtins, entries: BTreeMap::new(), settled: false }
    }

    pub fn is_loading(&self) -> bool {
        self.entries.values().any(|entry| entry.loading.is_some())
    }

    /// Whether each NodePolicy has loaded or failed once.
    pub fn is_settled(&self) -> bool {
        self.settled
    }

    /// Whether a policy is known and has yet to load or fail. Its pools wait, since the built-ins would decide wrongly.
    pub fn is_pending(&self, name: &str) -> bool {
        self.entries.get(name).is_some_and(|entry| {
            !self.set.named.contains_key(name) && (entry.loading.is_some() || !entry.looked_for_copy)
        })
    }

    fn start_loading(&mut self, name: &Arc<str>, (spec, stored): (NodePolicySpec, Stored), from_copy: bool) {
        let (runtime, set, key) = (self.runtime.clone(), self.set.clone(), name.clone());
        let thread = std::thread::spawn(move || modules::load(&runtime, &set, &key, &spec, &stored));
        self.entries.entry(name.clone()).or_default().loading = Some((thread, from_copy));
    }
}

impl Controller {
    pub(crate) async fn refresh_policies(&mut self) {
        let invalid = self.index.invalid.keys().filter(|(kind, _)| *kind == Kind::NodePolicy).map(|(_, name)| name);
        let names: Vec<Arc<str>> = self.index.policies.keys().chain(invalid).cloned().collect();
        let (index, registry) = (&self.index, &mut self.policies);
        registry
            .entries
            .retain(|name, entry| index.meta(Kind::NodePolicy, name).is_some_and(|meta| meta.uid == entry.uid));
        registry.set.named.retain(|name, _| registry.entries.contains_key(name.as_str()));
        let is_new = names.len() > registry.entries.len();
        if self.is_due("poll policies", POLL) || is_new {
            self.follow_config_maps(&names);
            names.iter().for_each(|name| self.look_for_change(name));
        }
        for name in &names {
            self.finish_loading(name);
            self.fall_back_on_copy(name);
            self.finish_loading(name);
            self.store_copy(name).await;
        }
        let registry = &mut self.policies;
        let blocks = |name: &str| {
            self.index
                .policies
                .get(name)
                .is_some_and(|policy| policy.spec.on_failure == OnFailure::Block && policy.spec.mode == Mode::Enforce)
        };
        let unloaded =
            registry.entries.iter().filter(|(name, _)| !registry.set.named.contains_key(&***name) && blocks(name));
        registry.set.blocking = unloaded
            .map(|(name, entry)| (name.to_string(), entry.error.clone().unwrap_or_else(|| "it is loading".into())))
            .collect();
        registry.settled = names.iter().all(|name| !registry.is_pending(name));
        self.policies.settled &= self.view().cni_config_maps().iter().all(|key| self.index.has_looked_for(key));
    }

    fn follow_config_maps(&self, policies: &[Arc<str>]) {
        let mut keys = self.view().cni_config_maps();
        keys.extend(policies.iter().map(|name| modules::last_good_copy(&self.settings.namespace, name).0));
        for policy in self.index.policies.values() {
            if let ModuleSource::ConfigMap { config_map, .. } = &policy.spec.module.source {
                keys.push(config_map.clone());
            }
        }
        self.cluster.follow_config_maps(&keys);
    }

    fn look_for_change(&mut self, name: &Arc<str>) {
        let uid = self.index.meta(Kind::NodePolicy, name).map(|meta| meta.uid.clone()).unwrap_or_default();
        let entry = self.policies.entries.entry(name.clone()).or_insert_with(|| Entry { uid, ..Entry::default() });
        let version: Version = match self.index.policies.get(name).map(|policy| &policy.spec) {
            None => Err(self
                .index
                .invalid
                .get(&(Kind::NodePolicy, name.clone()))
                .map(|invalid| invalid.error.clone())
                .unwrap_or_default()),
            Some(spec) => {
                if matches!(&spec.module.source, ModuleSource::ConfigMap { config_map, .. } if !self.index.has_looked_for(config_map))
                {
                    return;
                }
                modules::fetch(&self.index, &spec.module.source).map(|stored| (spec.clone(), stored))
            }
        };
        if entry.loading.is_some() || entry.tried.as_ref() == Some(&version) {
            return;
        }
        entry.tried = Some(version.clone());
        match version {
            Ok(version) => self.policies.start_loading(name, version, false),
            Err(error) => self.refuse(name, error),
        }
    }

    fn finish_loading(&mut self, name: &Arc<str>) {
        let Some(entry) = self.policies.entries.get_mut(name) else { return };
        let Some((thread, from_copy)) =
            entry.loading.take_if(|(thread, _)| self.settings.virtual_time || thread.is_finished())
        else {
            return;
        };
        match thread.join().unwrap_or_else(|_| Err("spec.module: the compiler crashed on it".into())) {
            Ok(policy) => {
                if !from_copy {
                    (entry.error, entry.unsaved) = (None, entry.tried.clone().and_then(Result::ok));
                }
                let which = if from_copy { "the last good version" } else { "a new version" };
                let message = format!("{which} is in force, with digest {}", policy.module.digest);
                self.policies.set.named.insert(name.to_string(), policy);
                self.passes.search_again();
                self.inform(Kind::NodePolicy, name, "Loaded", message);
                self.chores.remove("watch over");
                self.batch.extend(self.now);
            }
            Err(error) if from_copy => tracing::warn!(policy = &**name, error, "can't load its last good version"),
            Err(error) => self.refuse(name, error),
        }
    }

    fn refuse(&mut self, name: &Arc<str>, error: String) {
        self.warn(Kind::NodePolicy, name, "LoadFailed", error.clone());
        self.policies.entries.entry(name.clone()).or_default().error = Some(error);
        self.chores.remove("watch over");
    }
}
