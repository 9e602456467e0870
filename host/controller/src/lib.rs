//! The control loop and the node lifecycle, against a [`Cluster`] and a [`Cloud`]. It is told the time:
//! whoever drives it feeds it changes and calls [`Controller::step`], on real or virtual time.
//!
//! Kubernetes and EC2 hold all state that matters, so the process may die between any two calls.

mod backoff;
mod caution;
mod collect;
mod disrupt;
mod drain;
mod errand;
mod events;
mod facts;
mod fence;
mod guard;
mod interrupt;
mod launch;
mod learning;
mod lifecycle;
mod loops;
mod metrics;
pub mod modules;
mod opening;
mod policies;
mod provision;
mod refusals;
mod rehearse;
mod removals;
mod repair;
mod request;
mod settings;
mod status;
mod terminate;
mod timers;
mod turns;
mod unsure;
mod upkeep;
mod writes;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use plimsoll_cluster::api::Cluster;
use plimsoll_cluster::objects::{Meta, Pod};
use plimsoll_cluster::{Change, Index, Kind, Live, View};
use plimsoll_model::cloud::Cloud;
use plimsoll_model::{Region, Time};
use plimsoll_sandbox::{PolicySet, Runtime};

pub use metrics::Metrics;
pub use settings::{Placement, Settings};
pub use timers::Timers;

/// Calls made at once to the API server or to EC2.
const CONCURRENCY: usize = 16;

/// Some of what is watched for comes with time alone, so an unchanged cluster is checked too, this much less often.
const UNCHANGED_UPKEEP_FACTOR: u32 = 3;

const SPACING_PER_NODE: Duration = Duration::from_millis(4);

/// Tells whether a snapshot would show anything new.
#[derive(Default, PartialEq)]
struct Basis {
    index: u64,
    subnets_read: Time,
    closures: [usize; 3],
}

pub struct Controller {
    cluster: Arc<dyn Cluster>,
    cloud: Arc<dyn Cloud>,
    settings: Settings,
    metrics: Arc<Metrics>,
    random: fastrand::Rng,
    now: Time,
    /// When it first had a whole view of the cluster.
    started: Option<Time>,
    index: Index,
    live: Live,
    region: Region,
    facts: facts::Facts,
    policies: policies::Registry,
    batch: provision::Batch,
    loops: loops::Loops,
    launches: launch::Launches,
    rejections: refusals::Rejections,
    unsure: unsure::Unsure,
    terminations: terminate::Terminations,
    collection: collect::Collection,
    opening: opening::Opening,
    passes: disrupt::Passes,
    called_off: removals::CalledOff,
    turns: turns::Turns,
    /// Draining nodes that the API server itself has shown to be empty.
    seen_empty: BTreeSet<Arc<str>>,
    rehearsal: rehearse::Rehearsal,
    events: events::Events,
    statuses: status::Written,
    watched_over: Basis,
    /// The index's revision when no node was last found to be starting.
    all_started: Option<u64>,
    /// By object or chore: when it may next be tried after failing.
    retries: backoff::Backoff,
    /// By chore: when it was last done.
    chores: BTreeMap<&'static str, Time>,
    /// By claim: when its node was opened to pods.
    released: BTreeMap<Arc<str>, Time>,
}

impl Controller {
    pub fn new(
        cluster: Arc<dyn Cluster>,
        cloud: Arc<dyn Cloud>,
        (runtime, builtins): (Runtime, PolicySet),
        mut settings: Settings,
    ) -> Self {
        settings.planner.settle = settings.timers.settle;
        let metrics = Arc::<Metrics>::default();
        let fence =
            Arc::new(fence::Fence { cluster, cloud, tenure: settings.tenure.clone(), metrics: metrics.clone() });
        Self {
            cluster: fence.clone(),
            cloud: fence,
            metrics,
            rehearsal: rehearse::Rehearsal::default(),
            random: fastrand::Rng::with_seed(settings.seed),
            now: Time::default(),
            started: None,
            index: Index::default(),
            live: Live::default(),
            region: Region::default(),
            facts: facts::Facts::default(),
            policies: policies::Registry::new(runtime, builtins),
            batch: provision::Batch::default(),
            loops: loops::Loops::default(),
            launches: launch::Launches::new(settings.launches_per_second),
            rejections: refusals::Rejections::default(),
            unsure: unsure::Unsure::default(),
            terminations: terminate::Terminations::default(),
            collection: collect::Collection::default(),
            opening: opening::Opening::default(),
            passes: disrupt::Passes::default(),
            called_off: removals::CalledOff::default(),
            turns: turns::Turns::default(),
            seen_empty: BTreeSet::new(),
            events: events::Events::default(),
            statuses: status::Written::default(),
            watched_over: Basis::default(),
            all_started: None,
            retries: backoff::Backoff::new(settings.seed),
            chores: BTreeMap::new(),
            released: BTreeMap::new(),
            settings,
        }
    }

    pub fn metrics(&self) -> Arc<Metrics> {
        self.metrics.clone()
    }

    /// How long the driver may wait before the next step, if no change comes.
    pub fn patience(&self, now: Time) -> Duration {
        let acting = self.started.is_some() && !self.settings.dry_run;
        let busy = self.policies.is_loading()
            || (acting && (self.batch.is_open() || self.events.has_backlog() || self.opening.is_waiting()));
        let patience = Duration::from_millis(if busy { 50 } else { 500 });
        let closes = self.batch.closes(&self.settings).filter(|&closes| acting && closes > self.now);
        closes.map_or(patience, |closes| patience.min(closes.since(now) + Duration::from_millis(1)))
    }

    pub fn apply(&mut self, change: Change, now: Time) {
        if self.bears_on_planning(&change) {
            self.batch.extend(now);
        }
        if let Change::Listed { kind: Kind::NodeClaim, keys, .. } = &change {
            self.doubt_unlisted_claims(keys);
        }
        self.note_movement(&change, now);
        self.index.apply(change);
    }

    /// Does whatever is due. A failure is logged and retried later, and stops nothing else.
    pub async fn step(&mut self, now: Time) {
        self.now = now;
        self.metrics.census.synced.set(self.index.is_synced().into());
        let stands_by = !self.settings.dry_run && self.settings.tenure.as_ref().is_some_and(|tenure| !tenure.is_held());
        if !self.index.is_synced() || stands_by {
            return;
        }
        self.refresh_policies().await;
        self.refresh_facts().await;
        if self.started.is_none() {
            let stood_by = self.settings.tenure.is_some() && !self.settings.dry_run;
            if !self.facts.are_known() || !self.cni_is_known() || (stood_by && !self.reread_all_claims().await) {
                return;
            }
            self.start();
        }
        if self.settings.dry_run {
            return self.rehearse();
        }
        self.reread_unsure_claims().await;
        self.heed_interruptions().await;
        self.advance_nodes().await;
        self.advance_removals().await;
        self.terminate_claims().await;
        self.provision().await;
        self.disrupt().await;
        self.watch_over().await;
        self.collect_garbage().await;
        self.publish_events().await;
    }

    /// The chores that take a look at everything.
    async fn watch_over(&mut self) {
        let factor = if self.watched_over == self.basis() { UNCHANGED_UPKEEP_FACTOR } else { 1 };
        if !self.is_due("watch over", self.spaced(self.settings.timers.upkeep * factor)) {
            return;
        }
        self.watched_over = self.basis();
        let snapshot = self.view().snapshot(&mut Vec::new());
        self.guard(&snapshot).await;
        self.remember_observations(&snapshot).await;
        self.update_claims(&snapshot).await;
        self.hold_classes().await;
        if self.settings.node_repair {
            self.repair_nodes().await;
        }
        self.write_statuses(&snapshot).await;
        self.metrics.describe(&snapshot);
    }

    /// A look at everything comes less often in a very large cluster, so that it leaves time for the rest.
    fn spaced(&self, every: Duration) -> Duration {
        every.max(SPACING_PER_NODE * self.index.nodes.len() as u32)
    }

    fn basis(&self) -> Basis {
        let region = &self.region;
        let closures =
            [region.shortages.len(), region.closed_subnets.len(), self.rejections.in_force(self.now).count()];
        Basis { index: self.index.revision, subnets_read: region.network.read_at, closures }
    }

    fn start(&mut self) {
        tracing::info!(nodes = self.index.nodes.len(), pods = self.index.pods.len(), "synced with the cluster and EC2");
        self.started = Some(self.now);
        self.live.seats = self.index.recorded_seats();
        for pod in self.index.pods.values().filter(|pod| pod.shape.is_movable()) {
            if let Some((node, bound)) = pod.node.clone().zip(pod.bound_at) {
                let event = self.live.pod_events.entry(node).or_default();
                *event = bound.max(*event);
            }
        }
        self.loops.recall(&self.index);
        self.launches.inherit(&self.index);
        self.batch.extend(self.now);
    }

    fn view(&self) -> View<'_> {
        View {
            index: &self.index,
            now: self.now,
            region: &self.region,
            overlay: self.settings.overlay,
            live: Some(&self.live),
        }
    }

    fn cni_is_known(&self) -> bool {
        self.view().cni_config_maps().iter().all(|key| self.index.has_looked_for(key))
    }

    fn is_due(&mut self, chore: &'static str, every: Duration) -> bool {
        let due = self.chores.get(chore).is_none_or(|&last| self.now >= last + every);
        if due {
            self.chores.insert(chore, self.now);
        }
        due
    }

    /// Keeps track of when pods come and go, which is what `consolidateAfter` counts from.
    fn note_movement(&mut self, change: &Change, now: Time) {
        let (key, new) = match change {
            _ if self.started.is_none() => return,
            Change::Applied(object) if object.kind == Kind::Pod => {
                (object.key(), object.pod().map(|pod| (pod, &object.meta)))
            }
            Change::Deleted(Kind::Pod, key) => (key.clone(), None),
            Change::Applied(object) if matches!(object.kind, Kind::NodePool | Kind::NodeClass | Kind::DaemonSet) => {
                if self.bears_on_planning(change) {
                    self.passes.search_again();
                }
                return;
            }
            _ => return,
        };
        let old = self.index.pods.get(&key).map(|pod| (&pod.value, &*pod.meta));
        let home = |(pod, meta): (&Pod, &Meta)| {
            let stays = meta.deleted.is_none() || pod.shape.stateful;
            pod.node.clone().filter(|_| pod.shape.is_movable() && !pod.finished && stays)
        };
        let (from, to) = (old.and_then(home), new.and_then(home));
        if old.is_none() || (from.is_none() && to.is_some()) {
            self.turns.note_arrival(now);
        }
        if from != to {
            self.live.pod_events.extend(from.into_iter().chain(to).map(|node| (node, now)));
        }
    }

    /// Whether a change should start a batch, or keep one open while the scheduler is still at work.
    fn bears_on_planning(&self, change: &Change) -> bool {
        match change {
            Change::Applied(object) => {
                let key = object.key();
                match (object.kind, object.pod()) {
                    _ if object.is_foreign() => false,
                    (_, Some(pod)) if pod.node.is_some() => {
                        self.live.seats.of(&key).is_some() && self.index.unbound_pods.contains(&key)
                    }
                    (_, Some(pod)) => {
                        pod.unschedulable.is_some()
                            && self.index.pods.get(&key).is_none_or(|old| old.unschedulable.is_none())
                    }
                    (Kind::NodePool | Kind::NodeClass | Kind::DaemonSet, _) => {
                        self.index.meta(object.kind, &key).is_none_or(|old| old.generation != object.meta.generation)
                    }
                    _ => false,
                }
            }
            Change::Deleted(kind, _) => matches!(kind, Kind::NodeClaim | Kind::Node),
            Change::Listed { .. } | Change::Unfollowed(_) | Change::Unwatchable { .. } => false,
        }
    }
}
