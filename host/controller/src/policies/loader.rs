//! Notices new versions of NodePolicies, has them compiled, and puts them in force.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use plimsoll_cluster::objects::{DataSource, ModuleSource};
use plimsoll_cluster::{Index, Kind};
use plimsoll_model::Time;
use plimsoll_model::policy::{Mode, OnFailure};
use plimsoll_sandbox::{Data, Policy, PolicySet, Runtime};

use super::data::{self, Stamp};
use super::last_good::StoredCopy;
use super::sources::Sources;
use super::state::{PolicyState, Standing};
use crate::effect::Key;
use crate::modules::{self, Version};
use crate::outbox::Outbox;
use crate::reason::Reason;
use crate::reconciler::Reconciler;
use crate::reporting::metrics::PolicyChange;
use crate::signal::Signal;
use crate::timers::Interval;
use crate::world::World;
use crate::{Action, Effect, Job, Outcome, Reply};

/// The kubelet swaps a mounted ConfigMap by a symlink, which only reading the file again notices for certain.
const POLL: Duration = Duration::from_millis(500);
/// Some hooks are seldom called, so after this long any real call makes a version good.
const MAX_PROOF: Duration = Duration::from_secs(3600);

pub struct PolicyLoader {
    runtime: Runtime,
    pub(super) set: PolicySet,
    /// Goes up whenever the set changes.
    pub(super) generation: u64,
    pub(super) entries: BTreeMap<Arc<str>, Entry>,
    followed: Option<Vec<String>>,
    sources: Sources,
    polls: Interval,
}

#[derive(Default)]
pub(super) struct Entry {
    /// A NodePolicy that is made anew doesn't inherit the last one's module.
    pub uid: String,
    /// The last version that was tried, or why it couldn't be had.
    tried: Option<Result<Version, String>>,
    /// The data that it was tried with.
    tried_data: Stamp,
    /// Why that version is not in force.
    error: Option<String>,
    pub loading: Option<Source>,
    looked_for_copy: bool,
    pub in_force: Option<InForce>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Source {
    Written,
    /// The stored copy of the last good version.
    Copy,
    /// The version in force, with other data.
    Data,
}

pub(super) struct InForce {
    pub version: Version,
    /// The data that it was last offered, and why that was refused.
    pub data: Option<Stamp>,
    pub data_error: Option<String>,
    since: Time,
    /// It has proved itself on real calls.
    is_good: bool,
    /// The stored copy needs no change for it.
    is_stored: bool,
}

pub enum Step {
    Read(ModuleSource),
    LoadData { name: Arc<str>, uid: String },
    Compile { name: Arc<str>, uid: String, version: Box<Version>, source: Source },
}

impl PolicyLoader {
    pub fn new(runtime: Runtime, builtins: PolicySet) -> Self {
        let (entries, followed, sources, polls) = Default::default();
        Self { runtime, set: builtins, generation: 0, entries, followed, sources, polls }
    }
}

impl Reconciler for PolicyLoader {
    const NAME: &'static str = "policies";
    type Tag = Step;

    fn reconcile(&mut self, world: &World, out: &mut Outbox<Step>) {
        self.match_entries(&world.index);
        if self.polls.is_due(world.now, POLL) {
            self.follow_config_maps(world, out);
            self.sources.read(world, out);
        }
        for name in self.entries.keys().cloned().collect::<Vec<_>>() {
            self.look_for_change(&name, world, out);
            self.load_copy(&name, world, out);
            self.load_data(&name, world, out);
            self.promote(&name, world.now);
            self.store_copy(&name, world, out);
        }
        self.publish(world, out);
    }

    fn on_outcome(&mut self, step: Step, outcome: Outcome, world: &World, out: &mut Outbox<Step>) {
        let compiled = |outcome: Outcome| match outcome {
            Outcome::Done(Reply::Compiled(compiled)) => compiled,
            _ => Err(format!("spec.module: the compiler failed on it: {}", outcome.error().unwrap_or_default())),
        };
        match step {
            Step::Read(source) => self.sources.on_outcome(source, outcome, world, out),
            Step::Compile { name, uid, .. } | Step::LoadData { name, uid }
                if self.entries.get(&name).is_none_or(|entry| entry.uid != uid) => {}
            Step::Compile { name, version, source, .. } => {
                self.finish_loading(&name, compiled(outcome), (*version, source), world, out)
            }
            Step::LoadData { name, .. } => self.finish_data(&name, compiled(outcome), world, out),
        }
    }
}

/// Where signatures are required, a module must be built in or have one.
fn is_trusted((_, stored): &Version, world: &World) -> bool {
    let keys = &world.settings.signing_keys;
    keys.is_empty() || stored.bytes.is_none() || stored.signer.as_ref().is_some_and(|signer| keys.contains(signer))
}

impl Entry {
    fn is_loading(&self) -> bool {
        self.loading.is_some_and(|source| source != Source::Data)
    }

    fn standing(&self) -> Standing {
        let is_first = |source| source == Source::Copy || self.in_force.is_none();
        Standing {
            is_pending: !self.looked_for_copy
                || self.loading.is_some_and(is_first)
                || (self.tried.is_none() && self.in_force.is_none()),
            is_loading: self.is_loading(),
            error: self.error.clone().or_else(|| self.in_force.as_ref()?.data_error.clone()),
        }
    }
}

impl PolicyLoader {
    fn match_entries(&mut self, index: &Index) {
        let is_gone = |name: &Arc<str>, entry: &mut Entry| {
            index.meta(Kind::NodePolicy, name).is_none_or(|meta| meta.uid != entry.uid)
        };
        for (name, _) in self.entries.extract_if(.., is_gone) {
            self.set.named.remove(&*name);
            self.set.previous.remove(&*name);
            self.generation += 1;
        }
        let unreadable = index.unreadable(Kind::NodePolicy).map(|policy| &policy.meta);
        for meta in index.policies.values().map(|policy| &*policy.meta).chain(unreadable) {
            if !self.entries.contains_key(meta.name.as_str()) {
                self.entries.insert(meta.name.as_str().into(), Entry { uid: meta.uid.clone(), ..Entry::default() });
                self.polls.reset();
            }
        }
    }

    fn follow_config_maps(&mut self, world: &World, out: &mut Outbox<Step>) {
        let mut keys = world.view().cni_config_maps();
        keys.extend(self.entries.keys().map(|name| modules::last_good_copy(&world.settings.namespace, name).0));
        for policy in world.index.policies.values() {
            if let ModuleSource::ConfigMap { config_map, .. } = &policy.spec.module.source {
                keys.push(config_map.clone());
            }
        }
        let in_force = self.entries.values().flat_map(|entry| &entry.in_force).map(|in_force| &in_force.version.0);
        let specs = world.index.policies.values().map(|policy| &policy.spec).chain(in_force);
        keys.extend(specs.flat_map(|spec| &spec.data_from).map(DataSource::config_map));
        keys.sort_unstable();
        keys.dedup();
        let key = Key { object: None, action: Action::FollowConfigMaps };
        if self.followed.as_ref() != Some(&keys) && out.may(&key) {
            out.send(Effect::FollowConfigMaps(keys.clone()));
            self.followed = Some(keys);
        }
    }

    /// `None` until its module and its data have been looked for.
    fn written_version(&self, name: &Arc<str>, index: &Index) -> Option<(Result<Version, String>, Stamp)> {
        let Some(spec) = index.policies.get(name).map(|policy| &policy.spec) else {
            return Some((Err(index.invalid.get(&(Kind::NodePolicy, name.clone()))?.error.clone()), Stamp::new()));
        };
        let source = &spec.module.source;
        let outside = match source {
            ModuleSource::ConfigMap { config_map, .. } if !index.has_looked_for(config_map) => return None,
            ModuleSource::File(_) | ModuleSource::Oci(_) => self.sources.content(source)?,
            _ => Ok(modules::Stored::default()),
        };
        Some((
            modules::fetch(index, source, || outside).map(|stored| (spec.clone(), stored)),
            data::stamp(spec, index)?,
        ))
    }

    fn look_for_change(&mut self, name: &Arc<str>, world: &World, out: &mut Outbox<Step>) {
        let Some((written, stamp)) = self.written_version(name, &world.index) else { return };
        let entry = self.entries.entry(name.clone()).or_default();
        let has_other_data = entry.error.is_some() && written.is_ok() && entry.tried_data != stamp;
        if entry.loading.is_some() || (entry.tried.as_ref() == Some(&written) && !has_other_data) {
            return;
        }
        let ready = written.as_ref().map_err(String::clone).and_then(|version| match is_trusted(version, world) {
            true => Ok((version, modules::data(&world.index, &version.0)?)),
            false => Err("spec.module: signatures are required, and only a module in a registry can have one".into()),
        });
        match ready {
            Ok((version, _)) if entry.in_force.as_ref().is_some_and(|in_force| in_force.version == *version) => {
                entry.error = None;
                out.inform(
                    Kind::NodePolicy,
                    name,
                    Reason::Loaded,
                    "the version in force is the written one again".into(),
                );
            }
            Ok(loadable) => {
                if !self.compile(name, loadable, Source::Written, out) {
                    return;
                }
            }
            Err(error) => self.refuse(name, error, world, out),
        }
        let entry = self.entries.entry(name.clone()).or_default();
        (entry.tried, entry.tried_data) = (Some(written), stamp);
    }

    /// Returns whether it has begun.
    fn compile(
        &mut self,
        name: &Arc<str>,
        (version, data): (&Version, Data),
        source: Source,
        out: &mut Outbox<Step>,
    ) -> bool {
        let entry = self.entries.entry(name.clone()).or_default();
        let step =
            Step::Compile { name: name.clone(), uid: entry.uid.clone(), version: version.clone().into(), source };
        entry.loading =
            out.send_tagged(Job::compile(&self.runtime, &self.set, name, version, data), step).ok().map(|()| source);
        entry.loading.is_some()
    }

    fn refuse(&mut self, name: &Arc<str>, error: String, world: &World, out: &mut Outbox<Step>) {
        world.metrics.policies.changed(name, PolicyChange::Refused);
        out.warn(Kind::NodePolicy, name, Reason::LoadFailed, error.clone());
        self.entries.entry(name.clone()).or_default().error = Some(error);
    }

    fn finish_loading(
        &mut self,
        name: &Arc<str>,
        compiled: Result<Arc<Policy>, String>,
        (version, source): (Version, Source),
        world: &World,
        out: &mut Outbox<Step>,
    ) {
        let entry = self.entries.entry(name.clone()).or_default();
        entry.loading = None;
        let is_copy = source == Source::Copy;
        let policy = match compiled {
            Ok(policy) => policy,
            Err(error) if is_copy => {
                return tracing::warn!(policy = &**name, error, "can't load its last good version");
            }
            Err(error) => return self.refuse(name, error, world, out),
        };
        self.generation += 1;
        if is_copy && entry.in_force.is_some() {
            self.set.previous.insert(name.to_string(), policy);
            return;
        }
        if !is_copy {
            entry.error = None;
        }
        let which = if is_copy { "the last good version" } else { "a new version" };
        let replaced = self.set.named.get(&**name).map(|old| format!(", in place of revision {}", old.revision));
        let (digest, revision, replaced) = (&policy.module.digest, &policy.revision, replaced.unwrap_or_default());
        out.inform(
            Kind::NodePolicy,
            name,
            Reason::Loaded,
            format!("{which} is in force, with digest {digest} and revision {revision}{replaced}"),
        );
        world.metrics.policies.changed(name, PolicyChange::Swapped);
        let in_force =
            InForce { version, data: None, data_error: None, since: world.now, is_good: is_copy, is_stored: is_copy };
        let was_good = entry.in_force.replace(in_force).is_some_and(|old| old.is_good);
        if let Some(old) = self.set.named.insert(name.to_string(), policy) {
            let is_best_known = old.health().last_error.is_none() && !self.set.previous.contains_key(&**name);
            if was_good || is_best_known {
                self.set.previous.insert(name.to_string(), old);
            }
        }
    }

    /// Loads a policy's copy, once, unless that is the version in force.
    fn load_copy(&mut self, name: &Arc<str>, world: &World, out: &mut Outbox<Step>) {
        let entry = &self.entries[name];
        // A registry may take long to fail, and the pool must not wait for that.
        let source = world.index.policies.get(name).map(|policy| &policy.spec.module.source);
        let is_due = entry.tried.is_some() || matches!(source, Some(ModuleSource::Oci(_)));
        if entry.looked_for_copy || !is_due || entry.loading.is_some() {
            return;
        }
        let Some(copy) = StoredCopy::find(name, &entry.uid, world) else { return };
        let in_force = entry.in_force.as_ref().zip(self.set.named.get(&**name));
        let is_in_force = in_force.is_some_and(|(in_force, policy)| copy.holds(policy, &in_force.version));
        let is_done = match copy.version().filter(|version| !is_in_force && is_trusted(version, world)) {
            Some(version) => {
                let data = modules::data(&world.index, &version.0).unwrap_or_default();
                self.compile(name, (&version, data), Source::Copy, out)
            }
            None => true,
        };
        self.entries.entry(name.clone()).or_default().looked_for_copy = is_done;
    }

    /// A version is good once each of its hooks has answered real calls, and none has failed.
    fn promote(&mut self, name: &str, now: Time) {
        let in_force = self.entries.get_mut(name).and_then(|entry| entry.in_force.as_mut());
        let Some((in_force, policy)) = in_force.filter(|in_force| !in_force.is_good).zip(self.set.named.get(name))
        else {
            return;
        };
        let is_proven = match now < in_force.since + MAX_PROOF {
            true => policy.has_answered_every_hook(),
            false => !policy.health().answered.is_empty(),
        };
        if is_proven && policy.health().last_error.is_none() {
            (in_force.is_good, in_force.is_stored) = (true, false);
            self.set.previous.remove(name);
        }
    }

    fn store_copy(&mut self, name: &Arc<str>, world: &World, out: &mut Outbox<Step>) {
        if let Some(Entry {
            uid,
            in_force: Some(in_force @ InForce { is_stored: false, .. }),
            looked_for_copy: true,
            ..
        }) = self.entries.get_mut(name)
            && let Some((copy, policy)) = StoredCopy::find(name, uid, world).zip(self.set.named.get(&**name))
            && !world.settings.dry_run
        {
            in_force.is_stored = copy.store(policy, &in_force.version, in_force.is_good, out);
        }
    }

    fn publish(&mut self, world: &World, out: &mut Outbox<Step>) {
        let standings: BTreeMap<_, _> =
            self.entries.iter().map(|(name, entry)| (name.clone(), entry.standing())).collect();
        let (mut doubts, mut blocking) = (BTreeMap::new(), BTreeMap::new());
        for name in world.index.pools.values().flat_map(|pool| &pool.policies) {
            doubts.extend(self.doubt(name, &world.index).map(|why| (name.clone(), why.to_string())));
            let written = world.index.policies.get(name.as_str()).map(|policy| &policy.spec);
            let blocks = written.is_some_and(|spec| spec.on_failure == OnFailure::Block && spec.mode == Mode::Enforce);
            if let Some(entry) = self.entries.get(name.as_str()).filter(|entry| blocks && entry.in_force.is_none()) {
                blocking.insert(name.clone(), entry.error.clone().unwrap_or_else(|| "it is loading".into()));
            }
        }
        if (&doubts, &blocking) != (&self.set.doubts, &self.set.blocking) {
            (self.set.doubts, self.set.blocking) = (doubts, blocking);
            self.generation += 1;
        }
        let known = &world.policies;
        if self.generation != known.generation
            || standings != known.standings
            || self.set.previous.len() != known.set.previous.len()
        {
            out.signal(Signal::Policies(
                PolicyState { set: self.set.clone(), standings, generation: self.generation }.into(),
            ));
        }
    }

    /// Why the policy may hold a veto that can't be asked. A module that fails to load leaves no doubt, if the last
    /// good one runs with the settings that are written.
    fn doubt(&self, name: &str, index: &Index) -> Option<&'static str> {
        let Some(entry) = self.entries.get(name) else { return Some("does not exist") };
        let Some(written) = index.policies.get(name).map(|policy| &policy.spec) else { return Some("can't be read") };
        match entry.in_force.as_ref().map(|in_force| &in_force.version.0) {
            _ if written.mode == Mode::Shadow => None,
            _ if entry.is_loading() || !entry.looked_for_copy => Some("is loading"),
            None => Some("is not loaded"),
            Some(spec)
                if (&spec.settings, spec.mode, spec.combine) != (&written.settings, written.mode, written.combine) =>
            {
                Some("is not in force with the settings that are written")
            }
            Some(spec)
                if spec.data_from != written.data_from
                    || entry.in_force.iter().any(|in_force| in_force.data_error.is_some()) =>
            {
                Some("is not in force with the data that is written")
            }
            Some(_) => None,
        }
    }
}
