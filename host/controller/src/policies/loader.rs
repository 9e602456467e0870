//! Notices new versions of NodePolicies, has them compiled, and puts them in force.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use plimsoll_cluster::objects::ModuleSource;
use plimsoll_cluster::{Index, Kind};
use plimsoll_model::Time;
use plimsoll_model::policy::{Mode, OnFailure};
use plimsoll_sandbox::{Policy, PolicySet, Runtime};

use super::last_good::StoredCopy;
use super::state::{PolicyState, Standing};
use crate::effect::Key;
use crate::modules::{self, Version};
use crate::outbox::Outbox;
use crate::reason::Reason;
use crate::reconciler::Reconciler;
use crate::signal::Signal;
use crate::timers::Interval;
use crate::world::World;
use crate::{Action, Effect, Job, Outcome, Read, Reply};

/// The kubelet swaps a mounted ConfigMap by a symlink, which only reading the file again notices for certain.
const POLL: Duration = Duration::from_millis(500);
/// Some hooks are seldom called, so after this long any real call makes a version good.
const MAX_PROOF: Duration = Duration::from_secs(3600);

pub struct PolicyLoader {
    runtime: Runtime,
    set: PolicySet,
    /// Goes up whenever the set changes.
    generation: u64,
    entries: BTreeMap<Arc<str>, Entry>,
    followed: Option<Vec<String>>,
    files: BTreeMap<PathBuf, File>,
    polls: Interval,
}

#[derive(Default)]
struct File {
    /// `None` until it has been read once.
    content: Option<Result<Arc<[u8]>, String>>,
    is_reading: bool,
}

#[derive(Default)]
struct Entry {
    /// A NodePolicy that is made anew doesn't inherit the last one's module.
    uid: String,
    /// The last version that was tried, or why it couldn't be had.
    tried: Option<Result<Version, String>>,
    /// Why that version is not in force.
    error: Option<String>,
    loading: Option<Source>,
    looked_for_copy: bool,
    in_force: Option<InForce>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Source {
    Written,
    /// The stored copy of the last good version.
    Copy,
}

struct InForce {
    version: Version,
    since: Time,
    /// It has proved itself on real calls.
    is_good: bool,
    /// The stored copy needs no change for it.
    is_stored: bool,
}

pub enum Step {
    ReadFile(PathBuf),
    Compile { name: Arc<str>, uid: String, version: Box<Version>, source: Source },
}

impl PolicyLoader {
    pub fn new(runtime: Runtime, builtins: PolicySet) -> Self {
        let (entries, followed, files, polls) = Default::default();
        Self { runtime, set: builtins, generation: 0, entries, followed, files, polls }
    }
}

impl Reconciler for PolicyLoader {
    const NAME: &'static str = "policies";
    type Tag = Step;

    fn reconcile(&mut self, world: &World, out: &mut Outbox<Step>) {
        self.match_entries(&world.index);
        if self.polls.is_due(world.now, POLL) {
            self.follow_config_maps(world, out);
            self.read_files(&world.index, out);
        }
        for name in self.entries.keys().cloned().collect::<Vec<_>>() {
            self.look_for_change(&name, world, out);
            self.load_copy(&name, world, out);
            self.promote(&name, world.now);
            self.store_copy(&name, world, out);
        }
        self.publish(world, out);
    }

    fn on_outcome(&mut self, step: Step, outcome: Outcome, world: &World, out: &mut Outbox<Step>) {
        let error = outcome.error().unwrap_or_default();
        match (step, outcome) {
            (Step::ReadFile(path), outcome) => {
                let content = if let Outcome::Done(Reply::File(content)) = outcome { content } else { Err(error) };
                let file = self.files.entry(path).or_default();
                file.is_reading = false;
                // Equal bytes are kept once.
                if file.content.as_ref() != Some(&content) {
                    file.content = Some(content);
                }
            }
            (Step::Compile { name, uid, version, source }, outcome) => {
                let compiled = match outcome {
                    Outcome::Done(Reply::Compiled(compiled)) => compiled,
                    _ => Err(format!("spec.module: the compiler failed on it: {error}")),
                };
                if self.entries.get(&name).is_some_and(|entry| entry.uid == uid) {
                    self.finish_loading(&name, compiled, (*version, source), world, out);
                }
            }
        }
    }
}

impl Entry {
    fn standing(&self) -> Standing {
        let is_first = |source| source == Source::Copy || self.in_force.is_none();
        Standing {
            is_pending: !self.looked_for_copy || self.loading.is_some_and(is_first),
            is_loading: self.loading.is_some(),
            error: self.error.clone(),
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
        let key = Key { object: None, action: Action::FollowConfigMaps };
        if self.followed.as_ref() != Some(&keys) && out.may(&key) {
            out.send(Effect::FollowConfigMaps(keys.clone()));
            self.followed = Some(keys);
        }
    }

    fn read_files(&mut self, index: &Index, out: &mut Outbox<Step>) {
        let sources = index.policies.values().map(|policy| &policy.spec.module.source);
        let paths: BTreeSet<&PathBuf> = sources
            .filter_map(|source| if let ModuleSource::File(path) = source { Some(path) } else { None })
            .collect();
        self.files.retain(|path, file| paths.contains(path) || file.is_reading);
        for path in paths {
            let file = self.files.entry(path.clone()).or_default();
            if !file.is_reading {
                file.is_reading =
                    out.send_tagged(Effect::Read(Read::File(path.clone())), Step::ReadFile(path.clone())).is_ok();
            }
        }
    }

    /// `None` until its module has been looked for.
    fn written_version(&self, name: &Arc<str>, index: &Index) -> Option<Result<Version, String>> {
        let Some(spec) = index.policies.get(name).map(|policy| &policy.spec) else {
            return Some(Err(index.invalid.get(&(Kind::NodePolicy, name.clone()))?.error.clone()));
        };
        let content = |path: &Path| self.files.get(path).and_then(|file| file.content.clone());
        match &spec.module.source {
            ModuleSource::ConfigMap { config_map, .. } if !index.has_looked_for(config_map) => None,
            ModuleSource::File(path) if content(path).is_none() => None,
            source => {
                let stored = modules::fetch(index, source, |path| content(path).unwrap_or(Err(String::new())));
                Some(stored.map(|stored| (spec.clone(), stored)))
            }
        }
    }

    fn look_for_change(&mut self, name: &Arc<str>, world: &World, out: &mut Outbox<Step>) {
        let Some(written) = self.written_version(name, &world.index) else { return };
        if self.entries[name].loading.is_some() || self.entries[name].tried.as_ref() == Some(&written) {
            return;
        }
        let is_tried = match &written {
            Ok(version) => self.compile(name, version, Source::Written, out),
            Err(error) => {
                self.refuse(name, error.clone(), out);
                true
            }
        };
        if is_tried {
            self.entries.entry(name.clone()).or_default().tried = Some(written);
        }
    }

    /// Returns whether it has begun.
    fn compile(&mut self, name: &Arc<str>, version: &Version, source: Source, out: &mut Outbox<Step>) -> bool {
        let entry = self.entries.entry(name.clone()).or_default();
        let step =
            Step::Compile { name: name.clone(), uid: entry.uid.clone(), version: version.clone().into(), source };
        entry.loading =
            out.send_tagged(Job::compile(&self.runtime, &self.set, name, version), step).ok().map(|()| source);
        entry.loading.is_some()
    }

    fn refuse(&mut self, name: &Arc<str>, error: String, out: &mut Outbox<Step>) {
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
            Err(error) => return self.refuse(name, error, out),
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
        out.inform(
            Kind::NodePolicy,
            name,
            Reason::Loaded,
            format!("{which} is in force, with digest {}", policy.module.digest),
        );
        let in_force = InForce { version, since: world.now, is_good: is_copy, is_stored: is_copy };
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
        if entry.looked_for_copy || entry.tried.is_none() || entry.loading.is_some() {
            return;
        }
        let Some(copy) = StoredCopy::find(name, &entry.uid, world) else { return };
        let in_force = entry.in_force.as_ref().zip(self.set.named.get(&**name));
        let is_in_force = in_force.is_some_and(|(in_force, policy)| copy.holds(policy, &in_force.version));
        let is_done = match copy.version().filter(|_| !is_in_force) {
            Some(version) => self.compile(name, &version, Source::Copy, out),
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
            _ if entry.loading.is_some() || !entry.looked_for_copy => Some("is loading"),
            None => Some("is not loaded"),
            Some(spec) if spec.settings != written.settings || spec.mode != written.mode => {
                Some("is not in force with the settings that are written")
            }
            Some(_) => None,
        }
    }
}
