//! Keeps the NodePolicies in force current. A change is compiled beside the loop and swapped in between plans, and
//! one that fails, then or in its first real calls, leaves the last good version to answer.

mod doubts;
mod last_good;
mod status;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use plimsoll_cluster::Kind;
use plimsoll_cluster::objects::{ModuleSource, NodePolicySpec};
use plimsoll_model::Time;
use plimsoll_sandbox::{Policy, PolicySet, Runtime};

use crate::Controller;
use crate::modules::{self, Stored};

/// The kubelet swaps a mounted ConfigMap by a symlink, which only reading the file again notices for certain.
const POLL: Duration = Duration::from_millis(500);

pub struct Registry {
    runtime: Runtime,
    pub set: PolicySet,
    entries: BTreeMap<Arc<str>, Entry>,
}

/// A NodePolicy's spec and module.
type Version = (NodePolicySpec, Stored);

struct Loading {
    thread: JoinHandle<Result<Arc<Policy>, String>>,
    version: Version,
    from_copy: bool,
}

struct InForce {
    version: Version,
    since: Time,
    /// It has proved itself on real calls.
    is_good: bool,
    /// The stored copy needs no change for it.
    is_stored: bool,
}

#[derive(Default)]
struct Entry {
    /// A NodePolicy that is made anew doesn't inherit the last one's module.
    uid: String,
    /// The last version that was tried, or why it couldn't be had.
    tried: Option<Result<Version, String>>,
    /// Why that version is not in force.
    error: Option<String>,
    loading: Option<Loading>,
    looked_for_copy: bool,
    in_force: Option<InForce>,
}

impl Registry {
    pub fn new(runtime: Runtime, builtins: PolicySet) -> Self {
        Self { runtime, set: builtins, entries: BTreeMap::new() }
    }

    pub fn is_loading(&self) -> bool {
        self.entries.values().any(|entry| entry.loading.is_some())
    }

    /// Whether a policy has yet to load or fail, with its last good version if that differs.
    pub fn is_pending(&self, name: &str) -> bool {
        self.entries.get(name).is_some_and(|entry| {
            let is_first = |loading: &Loading| loading.from_copy || entry.in_force.is_none();
            !entry.looked_for_copy || entry.loading.as_ref().is_some_and(is_first)
        })
    }

    fn start_loading(&mut self, name: &Arc<str>, version: Version, from_copy: bool) {
        let (runtime, set, key, (spec, stored)) =
            (self.runtime.clone(), self.set.clone(), name.clone(), version.clone());
        let thread = std::thread::spawn(move || modules::load(&runtime, &set, &key, &spec, &stored));
        self.entries.entry(name.clone()).or_default().loading = Some(Loading { thread, version, from_copy });
    }

    fn put_in_force(&mut self, policy: Arc<Policy>, in_force: InForce) {
        let name = policy.name.to_string();
        let entry = self.entries.entry(policy.name.clone()).or_default();
        let was_good = entry.in_force.replace(in_force).is_some_and(|old| old.is_good);
        let Some(old) = self.set.named.insert(name.clone(), policy) else { return };
        let is_best_known = old.health().last_error.is_none() && !self.set.previous.contains_key(&name);
        if was_good || is_best_known {
            self.set.previous.insert(name, old);
        }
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
        registry.set.previous.retain(|name, _| registry.entries.contains_key(name.as_str()));
        let is_new = names.len() > registry.entries.len();
        if self.is_due("poll policies", POLL) || is_new {
            self.follow_config_maps(&names);
            for name in &names {
                self.look_for_change(name);
            }
        }
        for name in &names {
            self.finish_loading(name);
            self.load_copy(name);
            self.finish_loading(name);
            self.policies.promote(name, self.now);
            self.store_copy(name).await;
        }
        if self.policies.note_doubts(&self.index) {
            self.passes.tell_again();
        }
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
        let version = match self.index.policies.get(name).map(|policy| &policy.spec) {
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
        let is_done = |loading: &mut Loading| self.settings.virtual_time || loading.thread.is_finished();
        let Some(Loading { thread, version, from_copy }) = entry.loading.take_if(is_done) else { return };
        match thread.join().unwrap_or_else(|_| Err("spec.module: the compiler crashed on it".into())) {
            Ok(policy) if from_copy && entry.in_force.is_some() => {
                self.policies.set.previous.insert(name.to_string(), policy);
            }
            Ok(policy) => {
                if !from_copy {
                    entry.error = None;
                }
                let which = if from_copy { "the last good version" } else { "a new version" };
                let message = format!("{which} is in force, with digest {}", policy.module.digest);
                let in_force = InForce { version, since: self.now, is_good: from_copy, is_stored: from_copy };
                self.policies.put_in_force(policy, in_force);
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
