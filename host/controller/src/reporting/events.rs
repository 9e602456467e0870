//! Kubernetes events, each also logged. A repeat is dropped, and a flood is published a little at a time.

use std::collections::{BTreeMap, VecDeque};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::time::Duration;

use plimsoll_cluster::Kind;
use plimsoll_cluster::write::{Event, Target};
use plimsoll_model::Time;

use crate::Settings;
use crate::reason::Reason;
use crate::timers::Interval;

const REPEAT_AFTER: Duration = Duration::from_secs(600);
/// A message whose numbers keep changing is still said no more often than this.
const REWORD_AFTER: Duration = Duration::from_secs(30);
/// Beyond this, events are only logged.
const MAX_QUEUED: usize = 20_000;
/// Of those that a plan makes for each pending pod. Beyond this, they are dropped.
const MAX_QUEUED_OF_BATCH: usize = 2000;
/// The API server's limit.
const MAX_MESSAGE_BYTES: usize = 1024;

pub struct Notice {
    pub about: Target,
    pub is_warning: bool,
    pub reason: Reason,
    pub message: String,
}

pub struct EventQueue {
    queue: VecDeque<Event>,
    /// A burst of pending pods must not hold up news of nodes.
    of_batch: VecDeque<Event>,
    /// By the hash of an object and a reason: that of the last message, and its time.
    said: BTreeMap<u64, (u64, Time)>,
    sweeps: Interval,
    random: fastrand::Rng,
    only_logs: bool,
}

impl EventQueue {
    pub fn new(settings: &Settings) -> Self {
        let (queue, of_batch, said, sweeps) = Default::default();
        Self {
            queue,
            of_batch,
            said,
            sweeps,
            random: fastrand::Rng::with_seed(settings.seed),
            only_logs: settings.dry_run,
        }
    }

    pub fn record(&mut self, Notice { about, is_warning, reason, mut message }: Notice, now: Time) {
        let is_of_batch = matches!(reason, Reason::Nominated | Reason::FailedScheduling);
        if is_of_batch && self.of_batch.len() >= MAX_QUEUED_OF_BATCH {
            return;
        }
        if self.sweeps.is_due(now, REPEAT_AFTER) {
            self.said.retain(|_, (_, at)| now < *at + REPEAT_AFTER);
        }
        message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
        let hasher = BuildHasherDefault::<DefaultHasher>::default();
        let (topic, words) = (hasher.hash_one((&about.key, &about.uid, reason)), hasher.hash_one(&message));
        let is_fresh = |&(said, at): &(u64, Time)| now < at + if said == words { REPEAT_AFTER } else { REWORD_AFTER };
        // Each of these is said once, when it happens, and a rollback repeats an earlier one.
        let is_change = matches!(reason, Reason::Loaded | Reason::LoadFailed);
        if !is_change && self.said.get(&topic).is_some_and(is_fresh) {
            return;
        }
        self.said.insert(topic, (words, now));
        let (kind, name, reason) = (about.kind.name(), &*about.key, reason.name());
        match (is_warning, about.kind) {
            (true, _) => tracing::warn!(kind, name, reason, "{message}"),
            (false, Kind::Pod) => tracing::debug!(kind, name, reason, "{message}"),
            (false, _) => tracing::info!(kind, name, reason, "{message}"),
        }
        let queue = if is_of_batch { &mut self.of_batch } else { &mut self.queue };
        if !self.only_logs && queue.len() < MAX_QUEUED {
            queue.push_back(Event { about, serial: self.random.u64(..), is_warning, reason, message, time: now });
        }
    }

    pub fn pop(&mut self) -> Option<Event> {
        self.queue.pop_front().or_else(|| self.of_batch.pop_front())
    }
}
