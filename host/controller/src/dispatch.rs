//! Keeps count of the effects in flight, and lets another out only if its lane, its object and its back-off allow.
//! Nothing is queued: a reconciler that is held back decides afresh when it is next called.

use std::collections::BTreeMap;
use std::sync::Arc;

use plimsoll_cluster::write::{Target, Write};
use plimsoll_cluster::{Index, Kind};
use plimsoll_model::{Time, names};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::backoff::{Backoff, Schedule};
use crate::effect::{Key, Lane};
use crate::signal::Signal;
use crate::world::World;
use crate::{Action, Effect, EffectId, Outcome, Rejection, Settings};

const RETRIES: Schedule = Schedule::seconds(1, 60);
/// A change to the pod's PodDisruptionBudget ends the wait early.
const EVICTIONS: Schedule = Schedule::seconds(3, 30);
/// One pool's launches may hang, so several pools' worth may be in flight.
const POOLS_LAUNCHING: usize = 8;
/// A pool may have this many writes in flight although others have filled the lane, up to twice the lane's limit.
const WRITES_OF_ANY_POOL: usize = 2;

pub struct Dispatcher {
    next: u64,
    in_flight: BTreeMap<EffectId, InFlight>,
    keys: FxHashSet<Key>,
    /// The objects that are being written.
    writing: FxHashMap<(Kind, Arc<str>), EffectId>,
    lanes: BTreeMap<Lane, usize>,
    /// How much of each lane a pool's nodes, claims and nominations have.
    of_pools: BTreeMap<Lane, BTreeMap<String, usize>>,
    max_launches: usize,
    backoff: Backoff<Key>,
    /// The resource version that a write conflicted on. Once the watch brings another, it needn't wait.
    conflicts: FxHashMap<Key, String>,
    /// Not yet handed to the executor, in order.
    outgoing: Vec<(EffectId, Effect)>,
    pub claim_writes: usize,
}

pub struct InFlight {
    pub key: Key,
    pub target: Option<Target>,
    /// The reconciler that hears of the outcome.
    pub owner: Option<usize>,
    pub if_done: Vec<Signal>,
    pub sent: Time,
    version: Option<String>,
    pool: Option<String>,
    changes_claims: bool,
}

/// Why an effect is not let out.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Held {
    /// Until another effect ends.
    Busy,
    BackingOff(Time),
}

impl Dispatcher {
    pub fn new(settings: &Settings) -> Self {
        Self {
            next: 0,
            in_flight: BTreeMap::new(),
            keys: FxHashSet::default(),
            writing: FxHashMap::default(),
            lanes: BTreeMap::new(),
            of_pools: BTreeMap::new(),
            max_launches: settings.max_launches_of_pool() * POOLS_LAUNCHING,
            backoff: Backoff::with_jitter(settings.seed),
            conflicts: FxHashMap::default(),
            outgoing: Vec::new(),
            claim_writes: 0,
        }
    }

    fn limit(&self, lane: Lane) -> usize {
        match lane {
            Lane::Writes => 32,
            Lane::ClaimCreation | Lane::Nominations | Lane::Evictions | Lane::Events => 16,
            Lane::ClusterReads | Lane::Queue | Lane::Classes => 16,
            Lane::Launches => self.max_launches,
            Lane::Terminations => 8,
            Lane::Validations => 1,
            Lane::Compiling => 2,
            Lane::Periodic => usize::MAX,
        }
    }

    pub fn count(&self, lane: Lane) -> usize {
        self.lanes.get(&lane).copied().unwrap_or(0)
    }

    pub fn has_room(&self, action: Action) -> bool {
        self.count(action.lane()) < self.limit(action.lane())
    }

    pub fn has_room_for(&self, action: Action, pool: Option<&str>) -> bool {
        let lane = action.lane();
        let taken_by = |pool: &str| self.of_pools.get(&lane).and_then(|pools| pools.get(pool)).copied().unwrap_or(0);
        let is_left_out = || pool.is_some_and(|pool| taken_by(pool) < WRITES_OF_ANY_POOL);
        self.has_room(action) || (self.count(lane) < 2 * self.limit(lane) && is_left_out())
    }

    pub fn is_in_flight(&self, key: &Key) -> bool {
        self.keys.contains(key)
    }

    pub fn is_being_written(&self, kind: Kind, name: &Arc<str>) -> bool {
        self.writing.contains_key(&(kind, name.clone()))
    }

    pub fn check(&self, key: &Key, world: &World) -> Result<(), Held> {
        self.check_backoff(key, &world.index, world.now)?;
        let is_taken = match &key.object {
            Some(object) if key.action.writes_object() => self.writing.contains_key(object),
            _ => self.keys.contains(key),
        };
        if is_taken || !self.has_room_for(key.action, pool_of(key, world)) { Err(Held::Busy) } else { Ok(()) }
    }

    pub fn check_backoff(&self, key: &Key, index: &Index, now: Time) -> Result<(), Held> {
        let has_news = || self.conflicts.get(key).is_some_and(|old| version(key, index).is_some_and(|new| new != old));
        match self.backoff.waits_until(key, now) {
            Some(until) if !has_news() => Err(Held::BackingOff(until)),
            _ => Ok(()),
        }
    }

    pub fn send(
        &mut self,
        mut effect: Effect,
        owner: Option<usize>,
        if_done: Vec<Signal>,
        world: &World,
    ) -> Result<EffectId, Held> {
        let (index, now) = (&world.index, world.now);
        let key = Key { object: effect.object(), action: effect.action() };
        let changes_claims = effect.changes_claims();
        self.check_backoff(&key, index, now)?;
        if let Some(id) = self.merge(&key, &mut effect, owner, changes_claims) {
            if let Some(merged) = self.in_flight.get_mut(&id) {
                merged.owner = merged.owner.or(owner);
                merged.if_done.extend(if_done);
            }
            return Ok(id);
        }
        self.check(&key, world)?;
        self.next += 1;
        let id = EffectId(self.next);
        *self.lanes.entry(key.action.lane()).or_default() += 1;
        let pool = pool_of(&key, world).map(String::from);
        if let Some(pool) = &pool {
            *self.of_pools.entry(key.action.lane()).or_default().entry(pool.clone()).or_default() += 1;
        }
        self.claim_writes += usize::from(changes_claims);
        if let Some(object) = key.object.clone().filter(|_| key.action.writes_object()) {
            self.writing.insert(object, id);
        }
        if !key.action.is_repeatable() {
            self.keys.insert(key.clone());
        }
        let target = if let Effect::Write(write) = &effect { write.target().cloned() } else { None };
        let version = target.as_ref().and_then(|_| version(&key, index)).cloned();
        self.in_flight.insert(id, InFlight { key, target, owner, if_done, sent: now, version, pool, changes_claims });
        self.outgoing.push((id, effect));
        Ok(id)
    }

    /// Moves the edits into an update of the same object that hasn't left yet. Only one reconciler hears of it.
    fn merge(
        &mut self,
        key: &Key,
        effect: &mut Effect,
        owner: Option<usize>,
        changes_claims: bool,
    ) -> Option<EffectId> {
        let id = *self.writing.get(key.object.as_ref()?)?;
        if changes_claims || (owner.is_some() && self.in_flight.get(&id)?.owner.is_some()) {
            return None;
        }
        let place = self.outgoing.binary_search_by_key(&id, |(id, _)| *id).ok()?;
        match (&mut self.outgoing[place].1, effect) {
            (Effect::Write(Write::Update(first)), Effect::Write(Write::Update(second))) => {
                first.edits.append(&mut second.edits);
            }
            (Effect::Write(Write::UpdateStatus(first)), Effect::Write(Write::UpdateStatus(second))) => {
                first.edits.append(&mut second.edits);
            }
            _ => return None,
        }
        Some(id)
    }

    pub fn take_outgoing(&mut self) -> Vec<(EffectId, Effect)> {
        std::mem::take(&mut self.outgoing)
    }

    /// Frees the effect's lane and object, and starts or ends its back-off.
    pub fn finish(&mut self, id: EffectId, outcome: &Outcome, now: Time) -> Option<InFlight> {
        let ended = self.in_flight.remove(&id)?;
        let key = &ended.key;
        *self.lanes.entry(key.action.lane()).or_default() -= 1;
        if let Some((pools, pool)) = self.of_pools.get_mut(&key.action.lane()).zip(ended.pool.clone()) {
            pools.entry(pool).and_modify(|count| *count -= 1);
            pools.retain(|_, count| *count > 0);
        }
        self.claim_writes -= usize::from(ended.changes_claims);
        self.keys.remove(key);
        self.conflicts.remove(key);
        if let Some(object) = key.object.as_ref().filter(|_| key.action.writes_object()) {
            self.writing.remove(object);
        }
        match (outcome, outcome.error()) {
            (_, None) => self.backoff.clear(key),
            (_, Some(error)) if key.action.is_repeatable() => tracing::warn!(error, "can't {:?}", key.action),
            // These are the usual course of things, and the watch or an event will tell of them.
            (Outcome::Refused(Rejection::Conflict | Rejection::NotFound), _) => {
                self.conflicts.retain(|key, _| self.backoff.waits_until(key, now).is_some());
                self.conflicts.extend(ended.version.clone().map(|version| (key.clone(), version)));
                self.backoff.note_failure(key.clone(), RETRIES, now);
            }
            (Outcome::Refused(Rejection::NotNow(_)), _) if key.action == Action::Evict => {
                self.backoff.note_failure(key.clone(), EVICTIONS, now);
            }
            (_, Some(error)) => self.note_failure(key.clone(), &error, now),
        }
        Some(ended)
    }

    pub fn note_failure(&mut self, key: Key, error: &str, now: Time) {
        let (action, object) = (key.action, key.object.clone());
        let retry_in = self.backoff.note_failure(key, RETRIES, now).since(now);
        let (kind, name) = object.as_ref().map(|(kind, name)| (kind.name(), &**name)).unzip();
        tracing::warn!(kind, name, error, ?retry_in, "can't {action:?}");
    }

    pub fn retry_evictions(&mut self, of_pod: impl Fn(&str) -> bool) {
        self.backoff
            .end_waits(|key| key.action == Action::Evict && key.object.as_ref().is_some_and(|(_, pod)| of_pod(pod)));
    }

    /// The oldest effect whose reply may hold an object.
    pub fn oldest_call_to_cluster(&self) -> Option<EffectId> {
        let calls_cluster = |action: Action| action.writes_object() || action.lane() == Lane::ClusterReads;
        self.in_flight.iter().find(|(_, each)| calls_cluster(each.key.action)).map(|(id, _)| *id)
    }

    pub fn newest(&self) -> EffectId {
        EffectId(self.next)
    }
}

/// The pool whose node such a write brings up or takes down.
fn pool_of<'a>(key: &Key, world: &'a World) -> Option<&'a str> {
    let (kind, name) = key.object.as_ref()?;
    let meta = match key.action.lane() {
        Lane::Writes if matches!(kind, Kind::Node | Kind::NodeClaim) => world.index.meta(*kind, name),
        Lane::Nominations => world.index.meta(Kind::NodeClaim, world.live.assignments.of(name)?),
        _ => None,
    };
    meta?.label(names::NODE_POOL)
}

fn version<'a>(key: &Key, index: &'a Index) -> Option<&'a String> {
    let (kind, name) = key.object.as_ref()?;
    Some(&index.meta(*kind, name)?.resource_version)
}
