//! Holds the world and the reconcilers, and calls them in a fixed order.

use std::sync::Arc;
use std::time::Duration;

use plimsoll_cluster::write::{Target, Write};
use plimsoll_cluster::{Change, Decoded, Kind};
use plimsoll_model::Time;
use plimsoll_sandbox::{PolicySet, Runtime};

use crate::changes::Tombstones;
use crate::dispatch::{Dispatcher, InFlight};
use crate::outbox::Channels;
use crate::reason::Reason;
use crate::reconciler::{Registered, register};
use crate::signal::Signal;
use crate::world::{Basis, World};
use crate::{
    Action, Effect, EffectId, Metrics, Outcome, Rejection, Reply, Settings, addresses, disruption, dry_run, garbage,
    inventory, node, policies, provisioning, reporting,
};

/// Much comes with time alone, so the reconcilers are called at least this often.
const TICK: Duration = Duration::from_millis(500);
/// An unchanged cluster is surveyed this much less often.
const UNCHANGED_SURVEY_FACTOR: u32 = 3;
const MIN_SURVEY_SPACING: Duration = Duration::from_millis(500);

/// How much a leader knows, and so which reconcilers may run.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Stage {
    /// The watches have listed everything.
    Synced,
    /// The claims have been read afresh, since a standby's watch may be behind what the last leader wrote.
    ClaimsKnown,
    /// EC2's types and subnets and the CNI's settings are known too.
    Ready,
    /// And so is what each node's ENIs hold.
    InterfacesKnown,
}

pub struct Core {
    pub(crate) world: World,
    reconcilers: Vec<(Stage, Box<dyn Registered>)>,
    dispatcher: Dispatcher,
    tombstones: Tombstones,
    is_leader: bool,
    stage: Stage,
    /// Whether anything has happened since the reconcilers were last called.
    has_news: bool,
    unsynced_since: Option<Time>,
    wake: Time,
    surveyed: Option<(Time, Basis)>,
}

/// Those that come first have the first call on the lanes.
fn reconcilers(runtime: Runtime, builtins: &PolicySet, settings: &Settings) -> Vec<(Stage, Box<dyn Registered>)> {
    let mut all = vec![
        (Stage::Synced, register(provisioning::UnconfirmedWrites)),
        (Stage::Synced, register(inventory::RegionReader::default())),
        (Stage::Synced, register(inventory::ReservationReader::default())),
        (Stage::Synced, register(inventory::ZonalShifts::default())),
        (Stage::Synced, register(inventory::ClassResolver::default())),
        (Stage::Synced, register(policies::PolicyLoader::new(runtime, builtins.clone()))),
        (Stage::Ready, register(policies::ImageChooser::default())),
    ];
    if settings.dry_run {
        all.push((Stage::InterfacesKnown, register(dry_run::DryRun::default())));
        return all;
    }
    all.extend([
        (Stage::ClaimsKnown, register(disruption::Interruptions::default())),
        (Stage::Ready, register(node::Drain::default())),
        (Stage::Ready, register(node::Termination::default())),
        (Stage::Ready, register(disruption::ReplacementOrder::default())),
        (Stage::Ready, register(node::Registration::default())),
        (Stage::Ready, register(node::NodeRelease::default())),
        (Stage::InterfacesKnown, register(disruption::Search::new(settings))),
        (Stage::InterfacesKnown, register(disruption::Removals::default())),
        (Stage::Ready, register(provisioning::LaunchLoopBreaker::default())),
        (Stage::Ready, register(provisioning::Provisioner::new(settings))),
        (Stage::Ready, register(provisioning::ClaimCreator)),
        (Stage::Ready, register(node::Launcher::new(settings))),
        (Stage::InterfacesKnown, register(addresses::AddressGuard::default())),
        (Stage::Ready, register(disruption::EmptyingTaints::default())),
        (Stage::Ready, register(disruption::Lapses::default())),
        (Stage::Ready, register(disruption::Repair::default())),
        (Stage::Ready, register(disruption::StatusChecks::default())),
        (Stage::Ready, register(inventory::ClassValidator::default())),
        (Stage::Ready, register(garbage::GarbageCollector::default())),
        (Stage::Ready, register(inventory::ClassFinalizer::default())),
        (Stage::Ready, register(reporting::Observations)),
        (Stage::Ready, register(reporting::WayBack)),
        (Stage::Ready, register(reporting::Statuses::default())),
        (Stage::Ready, register(reporting::ClaimUpkeep::default())),
    ]);
    all
}

impl Core {
    pub fn new((runtime, builtins): (Runtime, PolicySet), settings: Settings) -> Self {
        Self::with(reconcilers(runtime, &builtins, &settings), builtins, settings)
    }

    pub(crate) fn with(
        reconcilers: Vec<(Stage, Box<dyn Registered>)>,
        builtins: PolicySet,
        settings: Settings,
    ) -> Self {
        Self {
            dispatcher: Dispatcher::new(&settings),
            world: World::new(settings, builtins),
            reconcilers,
            tombstones: Tombstones::default(),
            is_leader: false,
            stage: Stage::Synced,
            has_news: true,
            unsynced_since: None,
            wake: Time::default(),
            surveyed: None,
        }
    }

    pub fn metrics(&self) -> Arc<Metrics> {
        self.world.metrics.clone()
    }

    /// Until it leads it only keeps its index current. A dry run needn't lead.
    pub fn set_leader(&mut self, is_leader: bool) {
        self.is_leader = is_leader;
    }

    pub fn handle_change(&mut self, change: Change, now: Time) {
        self.advance(now);
        self.has_news = true;
        if self.stage > Stage::Synced {
            self.world.note_change(&change);
        }
        let mut budget = None;
        match &change {
            Change::Deleted(kind, key) => {
                if let Some(meta) = self.world.index.meta(*kind, key) {
                    self.tombstones.add(&meta.uid, self.dispatcher.newest());
                }
            }
            Change::Applied(object) if object.kind == Kind::PodBudget => budget = Some(object.key()),
            _ => {}
        }
        self.world.index.apply(change);
        if let Some(budget) = budget {
            self.retry_evictions_under(&budget);
        }
    }

    pub fn handle_outcome(&mut self, id: EffectId, mut outcome: Outcome, now: Time) {
        self.advance(now);
        let Some(ended) = self.dispatcher.finish(id, &outcome, self.world.now) else { return };
        self.world.metrics.effect_ended(ended.key.action, &outcome, now.since(ended.sent));
        self.has_news |= match &outcome {
            Outcome::Done(Reply::Interruptions(received)) => !received.is_empty(),
            _ => ended.key.action != Action::Publish,
        };
        self.absorb(&ended, &mut outcome);
        let mut signals = if outcome.is_done() { ended.if_done } else { Vec::new() };
        self.world.claims.in_flight = self.dispatcher.claim_writes;
        if let Some(owner) = ended.owner {
            let channels =
                Channels { dispatcher: &mut self.dispatcher, signals: &mut signals, wake: &mut self.wake, owner };
            self.reconcilers[owner].1.on_outcome(id, outcome, &self.world, channels);
        }
        self.apply(&mut signals);
    }

    /// Returns the effects to start. Each must be answered with an outcome, once.
    pub fn reconcile(&mut self, now: Time) -> Vec<(EffectId, Effect)> {
        self.advance(now);
        self.tombstones.expire(self.dispatcher.oldest_call_to_cluster());
        if std::mem::take(&mut self.has_news) || now >= self.wake {
            self.wake = now + TICK;
            let is_synced = self.world.index.is_synced(self.world.settings.planner.surge);
            self.unsynced_since = (!is_synced).then(|| self.unsynced_since.unwrap_or(now));
            self.world.metrics.set_unsynced(self.unsynced_since.map(|since| now.since(since)));
            if is_synced && (self.is_leader || self.world.settings.dry_run) {
                self.call_reconcilers();
            }
        }
        while self.dispatcher.has_room(Action::Publish)
            && let Some(event) = self.world.events.pop()
        {
            let _ = self.dispatcher.send(Effect::Write(Write::Publish(event)), None, Vec::new(), &self.world);
        }
        self.dispatcher.take_outgoing()
    }

    /// When to call `reconcile` again, if nothing happens before.
    pub fn next_wake(&self) -> Time {
        if self.has_news { self.world.now } else { self.wake }
    }

    /// Outcomes are stamped as they end, so they may come a little out of order.
    fn advance(&mut self, now: Time) {
        if now + TICK * 10 < self.world.now {
            // The clock has been set back.
            (self.world.now, self.wake) = (now, now);
        }
        self.world.now = self.world.now.max(now);
    }

    fn call_reconcilers(&mut self) {
        self.world.inventory.unavailable.expire(self.world.now, &mut self.world.region);
        self.advance_stage();
        self.take_survey();
        let mut signals = Vec::new();
        for owner in 0..self.reconcilers.len() {
            let (needs, reconciler) = &mut self.reconcilers[owner];
            if *needs <= self.stage {
                let channels =
                    Channels { dispatcher: &mut self.dispatcher, signals: &mut signals, wake: &mut self.wake, owner };
                reconciler.reconcile(&self.world, channels);
                self.apply(&mut signals);
            }
        }
        self.world.survey = None;
    }

    fn advance_stage(&mut self) {
        let world = &mut self.world;
        if self.stage == Stage::Synced && world.claims.have_been_listed() {
            self.stage = Stage::ClaimsKnown;
        }
        // Only ENIs show which blocks are free.
        let can_count = || world.inventory.has_interfaces || !world.view().cni(&mut Vec::new()).delegates_prefixes();
        if self.stage == Stage::ClaimsKnown && world.inventory.is_known() && world.cni_is_known() && can_count() {
            tracing::info!(
                nodes = world.index.nodes.len(),
                pods = world.index.pods.len(),
                "synced with the cluster and EC2"
            );
            self.stage = Stage::Ready;
            world.recall();
        }
        if self.stage == Stage::Ready && world.inventory.has_interfaces {
            self.stage = Stage::InterfacesKnown;
        }
    }

    fn take_survey(&mut self) {
        let world = &mut self.world;
        let is_due = self.surveyed.as_ref().is_none_or(|(last, basis)| {
            let factor = if *basis == world.basis() { UNCHANGED_SURVEY_FACTOR } else { 1 };
            let is_wanted = world.survey_wanted_by.is_some_and(|by| world.now >= by.max(*last + MIN_SURVEY_SPACING));
            is_wanted || world.now >= *last + world.spaced(world.settings.timers.upkeep * factor)
        });
        if is_due && self.stage >= Stage::Ready && !world.settings.dry_run {
            world.live.pod_events.retain(|node, _| world.index.nodes.contains_key(node));
            let snapshot = Arc::new(world.view().snapshot(&mut Vec::new()));
            world.metrics.describe(&snapshot, world.settings.metric_detail);
            world.survey = Some(snapshot);
            world.survey_wanted_by = world.survey_wanted_by.filter(|&by| by > world.now);
            self.surveyed = Some((world.now, world.basis()));
        }
    }

    fn apply(&mut self, signals: &mut Vec<Signal>) {
        for signal in signals.drain(..) {
            // These are for reconcilers that may have had their turn already.
            self.has_news |= matches!(signal, Signal::ReplanNow | Signal::CreateClaims(_) | Signal::PlanEnded);
            self.world.apply(signal);
        }
        self.world.claims.in_flight = self.dispatcher.claim_writes;
    }

    /// Brings the world up to date with what the outcome shows, so that the next decision needn't wait for the watch.
    fn absorb(&mut self, ended: &InFlight, outcome: &mut Outcome) {
        let action = ended.key.action;
        let written_claim =
            ended.key.object.as_ref().filter(|(kind, _)| *kind == Kind::NodeClaim && action.writes_object());
        match (&mut *outcome, &ended.target) {
            (Outcome::Done(_), Some(pod)) if action == Action::Evict => {
                self.world.index.note_eviction(pod, self.world.now);
            }
            (Outcome::Done(Reply::Objects(objects)), target) => {
                if let Some(target) = target.as_ref().filter(|_| action == Action::Delete)
                    && objects.iter().all(|object| object.meta.deleted.is_none())
                {
                    objects.clear();
                    self.forget(target);
                }
                let uids = objects.iter().map(|object| object.meta.uid.clone()).collect();
                for object in std::mem::take(objects) {
                    self.store(object);
                }
                *outcome = Outcome::Done(Reply::Stored(uids));
            }
            (Outcome::Done(Reply::Decided(_, usage)), _) => {
                self.world.metrics.policies.used(usage);
                for failure in &usage.failures {
                    for (kind, name) in [(Kind::NodePool, failure.pool.as_str()), (Kind::NodePolicy, &*failure.policy)]
                    {
                        if let Some(meta) = self.world.index.meta(kind, name) {
                            self.world.apply(Signal::warn(kind, meta, Reason::PolicyFailed, failure.to_string()));
                        }
                    }
                }
            }
            (Outcome::Refused(Rejection::NotFound), Some(target))
                if matches!(action, Action::Delete | Action::Evict) =>
            {
                self.forget(target);
            }
            (Outcome::Unknown(_) | Outcome::Refused(Rejection::NotFound), _) => {
                if let Some((_, claim)) = written_claim {
                    self.world.claims.doubt(claim);
                }
            }
            _ => {}
        }
    }

    fn store(&mut self, object: Decoded) {
        let (kind, meta) = (object.kind, &object.meta);
        if kind != Kind::Pod && meta.deleted.is_some() && meta.finalizers.is_empty() {
            self.forget(&Target::of(kind, meta));
        } else if !self.tombstones.contains(&meta.uid) {
            let change = Change::Applied(Box::new(object));
            if self.stage > Stage::Synced {
                self.world.note_change(&change);
            }
            self.world.index.apply(change);
        }
    }

    fn forget(&mut self, target: &Target) {
        self.tombstones.add(&target.uid, self.dispatcher.newest());
        self.world.index.forget(target);
    }

    fn retry_evictions_under(&mut self, budget: &str) {
        let index = &self.world.index;
        let open = index
            .pod_budgets
            .get(budget)
            .filter(|budget| budget.status.is_some_and(|status| status.disruptions_allowed > 0));
        if let Some((budget, selector)) = open.and_then(|budget| Some((budget, budget.selector.as_ref()?))) {
            self.dispatcher.retry_evictions(|pod| {
                let shape = index.pods.get(pod).map(|pod| &pod.shape);
                shape.is_some_and(|shape| shape.namespace == budget.meta.namespace && selector.matches(&shape.labels))
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    struct Labeller(&'static str);

    impl crate::reconciler::Reconciler for Labeller {
        const NAME: &'static str = "labeller";
        type Tag = ();

        fn reconcile(&mut self, world: &World, out: &mut crate::outbox::Outbox<()>) {
            for node in world.index.nodes.values().filter(|node| node.meta.label(self.0).is_none()) {
                out.send(Effect::update_node(node, [plimsoll_cluster::write::Edit::label(self.0, "yes")]));
            }
        }
    }

    #[test]
    fn edits_of_one_object_go_as_one_patch_and_it_takes_one_write_at_a_time() {
        let both = vec![register(Labeller("one")), register(Labeller("two"))];
        let mut harness = Harness::of(both, Settings::default(), [node("a", "m5.large", "a")]);
        harness.hanging = vec![Action::Update];
        assert_eq!(harness.run(10), ["Update Node a AddLabels AddLabels"]);
    }

    #[test]
    fn a_full_lane_holds_effects_back_until_one_ends() {
        let mut harness =
            Harness::new(Labeller("one"), (0..40).map(|number| node(&format!("n{number}"), "m5.large", "a")));
        harness.hanging = vec![Action::Update];
        assert_eq!(harness.run(10).len(), 32);
        harness.answer_late(Action::Update, |_| {});
        assert_eq!(harness.run(10).len(), 1);
    }

    #[test]
    fn a_pool_that_fills_a_lane_leaves_others_some_room_within_a_limit() {
        let of_pool = |pool: usize, number: usize| {
            let labels = json!({plimsoll_model::names::NODE_POOL: format!("pool-{pool}")});
            node(&format!("n{pool:02}-{number}"), "m5.large", "a").with(json!({"metadata": {"labels": labels}}))
        };
        for (pools, in_flight) in [(2, 34), (30, 64)] {
            let nodes = (0..pools).flat_map(|pool| (0..40).map(move |number| of_pool(pool, number)));
            let mut harness = Harness::new(Labeller("one"), nodes);
            harness.hanging = vec![Action::Update];
            assert_eq!(harness.run(10).len(), in_flight);
        }
    }

    #[test]
    fn a_back_off_counts_from_the_outcome() {
        let mut harness = Harness::new(Labeller("one"), [node("a", "m5.large", "a")]);
        harness.hanging = vec![Action::Update];
        for _ in 0..6 {
            assert_eq!(harness.run(100).len(), 1);
            harness.answer(Action::Update, lost());
        }
        assert_eq!(harness.run(15), NOTHING);
        assert_eq!(harness.run(18).len(), 1);
    }

    #[test]
    fn a_reply_that_comes_after_its_objects_deletion_does_not_bring_it_back() {
        let mut harness = Harness::new(Labeller("one"), [node("a", "m5.large", "a")]);
        harness.hanging = vec![Action::Update];
        harness.run(1);
        harness.answer_late(Action::Update, |harness| {
            harness.delete(Kind::Node, "a");
            harness.run(1);
        });
        assert!(harness.world().index.nodes.is_empty());
    }
}
