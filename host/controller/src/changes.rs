//! What a change to the cluster means beyond its place in the index.

use std::collections::VecDeque;
use std::time::Duration;

use plimsoll_cluster::objects::{Meta, Pod};
use plimsoll_cluster::{Change, Decoded, Kind};
use rustc_hash::FxHashSet;

use crate::EffectId;
use crate::world::World;

/// EC2 has usually resolved a changed class by then, so its status is written once.
const STATUS_DELAY: Duration = Duration::from_secs(1);

/// A reply may hold an object that the watch has since shown to be gone.
#[derive(Default)]
pub struct Tombstones {
    uids: FxHashSet<String>,
    /// Each with the newest effect that had been sent when it went.
    by_age: VecDeque<(EffectId, String)>,
}

impl Tombstones {
    pub fn add(&mut self, uid: &str, newest: EffectId) {
        self.uids.insert(uid.into());
        self.by_age.push_back((newest, uid.into()));
    }

    pub fn contains(&self, uid: &str) -> bool {
        self.uids.contains(uid)
    }

    /// Drops those that no effect in flight is old enough to have seen.
    pub fn expire(&mut self, oldest: Option<EffectId>) {
        while let Some((_, uid)) = self.by_age.pop_front_if(|(newest, _)| oldest.is_none_or(|oldest| oldest > *newest))
        {
            self.uids.remove(&uid);
        }
    }
}

impl World {
    /// To be called before the index takes the change in.
    pub fn note_change(&mut self, change: &Change) {
        match change {
            Change::Applied(object) if object.is_foreign() => {}
            Change::Applied(object) => self.note_applied(object),
            Change::Deleted(Kind::Pod, key) => self.note_movement(key, None),
            Change::Deleted(Kind::NodeClaim | Kind::Node, _) => self.batch.extend(self.now),
            Change::Deleted(Kind::NodePool | Kind::NodeClass | Kind::NodePolicy, _) => self.survey_by(self.now),
            Change::Deleted(Kind::NodeOverlay | Kind::CapacityBuffer, _) => {
                self.config_revision += 1;
                self.survey_by(self.now);
            }
            // A listing that began before we made a claim would otherwise erase it.
            Change::Listed { kind: Kind::NodeClaim, keys, .. } => {
                for name in self.index.claims.keys().filter(|name| !keys.contains(*name)) {
                    self.claims.doubt(name);
                }
            }
            Change::Deleted(..) | Change::Listed { .. } | Change::Unfollowed(_) | Change::Unwatchable { .. } => {}
        }
    }

    fn note_applied(&mut self, object: &Decoded) {
        let key = object.key();
        let old = self.index.meta(object.kind, &key);
        match (object.kind, object.pod()) {
            (_, Some(pod)) => {
                // A batch stays open while the scheduler is still at work.
                let is_newly_refused = pod.unschedulable.is_some()
                    && self.index.pods.get(&key).is_none_or(|old| old.unschedulable.is_none());
                let was_awaited = || self.live.assignments.of(&key).is_some() && self.index.unbound_pods.contains(&key);
                match pod.node {
                    None if is_newly_refused && pod.shape.is_movable() => self.batch.add_pod(self.now),
                    None if is_newly_refused => self.batch.extend(self.now),
                    Some(_) if was_awaited() => self.batch.extend(self.now),
                    _ => {}
                }
                if pod.running && self.index.pods.get(&key).is_some_and(|old| !old.running) {
                    self.metrics.pod_startups.observe(self.now.since(object.meta.created.unwrap_or(self.now)));
                }
                self.note_movement(&key, Some((pod, &object.meta)));
            }
            (Kind::NodeClaim, _) if old.is_none() => {
                self.claims.note_added();
                if object.meta.label(plimsoll_model::names::NODE_POOL).is_none() {
                    self.batch.extend(self.now);
                }
            }
            (
                Kind::NodePool
                | Kind::NodeClass
                | Kind::DaemonSet
                | Kind::NodePolicy
                | Kind::NodeOverlay
                | Kind::CapacityBuffer,
                _,
            ) => {
                let is_changed = old.is_none_or(|old| old.generation != object.meta.generation);
                // An annotation names a pool's policies.
                let is_annotated =
                    object.kind == Kind::NodePool && old.is_some_and(|old| old.annotations != object.meta.annotations);
                if is_changed || is_annotated {
                    self.config_revision += 1;
                    self.batch.extend(self.now);
                    self.survey_by(self.now + STATUS_DELAY);
                }
            }
            _ => {}
        }
    }

    /// Keeps track of when pods come and go, which is what `consolidateAfter` counts from.
    fn note_movement(&mut self, key: &str, new: Option<(&Pod, &Meta)>) {
        let old = self.index.pods.get(key).map(|pod| (&pod.value, &*pod.meta));
        let home = |(pod, meta): (&Pod, &Meta)| {
            let stays = meta.deleted.is_none() || pod.shape.stateful;
            pod.node.clone().filter(|_| pod.shape.is_movable() && !pod.finished && stays)
        };
        let (from, to) = (old.and_then(home), new.and_then(home));
        if old.is_none() || (from.is_none() && to.is_some()) {
            self.last_arrival = self.now;
        }
        if from != to {
            for node in from.into_iter().chain(to) {
                self.live.pod_events.insert(node, self.now);
            }
        }
    }

    /// Takes up where the last process left off, from what the cluster shows.
    pub fn recall(&mut self) {
        self.live.assignments = self.index.recorded_assignments();
        for pod in self.index.pods.values().filter(|pod| pod.shape.is_movable()) {
            if let Some((node, bound)) = pod.node.clone().zip(pod.bound_at) {
                let event = self.live.pod_events.entry(node).or_default();
                *event = bound.max(*event);
            }
        }
        self.batch.extend(self.now);
    }
}
