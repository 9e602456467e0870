//! Asks the planner which nodes should go, records their removal, and only then asks for their replacements.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use plimsoll_cluster::objects::{NodeClaim, Object, RemovalRecord};
use plimsoll_cluster::write::{Edit, NewClaim};
use plimsoll_cluster::{Index, Kind};
use plimsoll_model::{Node, Phase, Placement, Plan, Purpose, Removal, Snapshot, Time, some_of};
use plimsoll_planner::disrupt::{Drift, WasteHistory};

use super::removal::{is_replacement, voluntary_deletion};
use crate::dispatch::Held;
use crate::job::Question;
use crate::outbox::Outbox;
use crate::outcome::Decision;
use crate::provisioning::{ClaimNames, assignments, new_claim};
use crate::reason::Reason;
use crate::reconciler::Reconciler;
use crate::reporting::drifted;
use crate::signal::Signal;
use crate::timers::Interval;
use crate::world::World;
use crate::{Action, Effect, Job, Outcome, Reply, Settings};

/// A search that found nothing is repeated this often on an unchanged cluster, since prices and addresses move.
const SEARCH_AGAIN: Duration = Duration::from_secs(900);
/// After a search finds no move, the next waits this long for each pod, so that its share of the time stays small.
const REST_PER_POD: Duration = Duration::from_millis(200);
const MAX_REST: Duration = Duration::from_secs(120);
/// Searches come often, so each tries only this many of a pool's nodes by themselves.
const SINGLE_TRIALS: usize = 12;
/// A result that couldn't be acted on in this time is dropped.
const MAX_AGE: Duration = Duration::from_secs(30);
/// How soon a node is told a new reason for staying, and how soon the same one. Events last an hour.
const RETELL: [Duration; 2] = [Duration::from_secs(300), Duration::from_secs(1800)];

pub struct Search {
    names: ClaimNames,
    interval: Interval,
    round: u32,
    seeks_moves_from: Time,
    waste: Arc<WasteHistory>,
    /// The digest of the last review that led to no removal, until when that holds, and under which configuration.
    fruitless: Option<(u64, Time, u64)>,
    /// By node: what it was last told, whether that was an obstacle, and when.
    told: BTreeMap<Arc<str>, (String, bool, Time)>,
    told_under_policies: u64,
    stage: Stage,
}

#[derive(Default)]
enum Stage {
    #[default]
    Idle,
    Searching,
    /// It waits for the claims to be settled.
    Found(Box<Found>),
    Recording(Box<Recording>),
}

/// What a search was made from.
pub struct Assumed {
    snapshot: Arc<Snapshot>,
    claims: u64,
    policies: u64,
    config: u64,
    seeks_moves: bool,
}

struct Found {
    plan: Plan,
    drifts: BTreeMap<Arc<str>, Drift>,
    assumed: Assumed,
    at: Time,
}

struct Recording {
    /// By claim, until each is on record or has been dropped.
    removals: BTreeMap<Arc<str>, Chosen>,
    claims: Vec<NewClaim>,
    place: Vec<Placement>,
    snapshot: Arc<Snapshot>,
    /// Other plans were acted on while the search ran, and have seen to the pending pods.
    is_overtaken: bool,
}

struct Chosen {
    removal: Removal,
    record: RemovalRecord,
    drift: Option<Drift>,
}

pub enum Step {
    Search(Assumed),
    /// Each of these names a claim.
    MarkDrifted(Arc<str>),
    Record(Arc<str>),
}

impl Search {
    pub fn new(settings: &Settings) -> Self {
        Self {
            names: ClaimNames::new(settings.seed, Action::Search),
            interval: Interval::default(),
            round: 0,
            seeks_moves_from: Time::default(),
            waste: Arc::default(),
            fruitless: None,
            told: BTreeMap::new(),
            told_under_policies: 0,
            stage: Stage::Idle,
        }
    }
}

impl Reconciler for Search {
    const NAME: &'static str = "removal search";
    type Tag = Step;

    fn reconcile(&mut self, world: &World, out: &mut Outbox<Step>) {
        if let Some(survey) = &world.survey {
            Arc::make_mut(&mut self.waste).record(survey);
        }
        self.stage = match std::mem::take(&mut self.stage) {
            Stage::Idle => self.start(world, out),
            Stage::Found(found)
                if world.now >= found.at + MAX_AGE || found.assumed.policies != world.policies.generation =>
            {
                Stage::Idle
            }
            Stage::Found(found) if world.claims.are_settled() => {
                out.signal(Signal::RecordingRemovals(true));
                self.prepare(*found, world).advance(world, out)
            }
            Stage::Recording(recording) => recording.advance(world, out),
            waiting @ (Stage::Searching | Stage::Found(_)) => waiting,
        };
    }

    fn on_outcome(&mut self, step: Step, outcome: Outcome, world: &World, out: &mut Outbox<Step>) {
        match (step, &mut self.stage) {
            (Step::Search(assumed), _) => self.stage = self.review(assumed, outcome, world, out),
            (Step::MarkDrifted(_), _) if outcome.is_done() => {}
            (Step::MarkDrifted(claim) | Step::Record(claim), Stage::Recording(recording)) => {
                if let Some(chosen) = recording.removals.remove(&claim).filter(|_| outcome.is_done()) {
                    chosen.report(&claim, world, out);
                }
            }
            (Step::MarkDrifted(_) | Step::Record(_), _) => {}
        }
    }
}

impl Search {
    fn start(&mut self, world: &World, out: &mut Outbox<Step>) -> Stage {
        let timers = &world.settings.timers;
        // Pods that are between nodes make the cluster look emptier than it is.
        let is_unsettled =
            world.batch.is_busy() || world.last_move.is_some_and(|moved| world.now < moved + timers.reschedule);
        if is_unsettled
            || world.index.claims.is_empty()
            || !world.claims.are_settled()
            || world.awaits_class()
            || !world.cni_is_known()
        {
            return Stage::Idle;
        }
        if !self.interval.is_due(world.now, world.spaced(timers.disruption)) {
            return Stage::Idle;
        }
        let snapshot = world.planning_snapshot(&mut Vec::new());
        let options = plimsoll_planner::Options {
            round: self.round,
            max_single_trials: SINGLE_TRIALS,
            waste: self.waste.clone(),
            ..world.settings.planner.clone()
        };
        let fruitless =
            self.fruitless.filter(|&(_, until, config)| world.now < until && config == world.config_revision);
        let seeks_moves = world.now >= self.seeks_moves_from;
        let job = Job::decide(
            world,
            Question::Search { fruitless: fruitless.map(|(digest, ..)| digest), seeks_moves },
            snapshot.clone(),
            options,
        );
        let assumed = Assumed {
            snapshot,
            claims: world.claims.epoch(),
            policies: world.policies.generation,
            config: world.config_revision,
            seeks_moves,
        };
        if out.send_tagged(job, Step::Search(assumed)).is_ok() { Stage::Searching } else { Stage::Idle }
    }

    fn review(&mut self, assumed: Assumed, outcome: Outcome, world: &World, out: &mut Outbox<Step>) -> Stage {
        if let Outcome::Done(Reply::Decided(Decision::Search { eligible, .. }, _)) = &outcome {
            world.metrics.reviewed(*eligible);
        }
        let Outcome::Done(Reply::Decided(Decision::Search { digest, plan: Some(plan), drifts, .. }, _)) = outcome
        else {
            return Stage::Idle;
        };
        world.metrics.audited(&plan);
        for fault in &plan.audit_faults {
            tracing::warn!("audit: {fault}");
        }
        if assumed.seeks_moves {
            self.round = self.round.wrapping_add(1);
            if plan.remove.is_empty() {
                let pods = u32::try_from(assumed.snapshot.pods.len()).unwrap_or(u32::MAX);
                self.seeks_moves_from = world.now + (REST_PER_POD * pods).min(MAX_REST);
            }
            let again = plan.next_move.into_iter().fold(world.now + SEARCH_AGAIN, Time::min);
            self.fruitless = plan.remove.is_empty().then_some((digest, again, assumed.config));
            self.tell_why_nodes_stay(&assumed, &plan, world, out);
        }
        if plan.remove.is_empty() {
            Stage::Idle
        } else {
            Stage::Found(Found { plan: *plan, drifts, assumed, at: world.now }.into())
        }
    }

    /// A result that is out of date is acted on all the same, or a busy cluster would starve the search. Each launch
    /// and each removal is checked again before it is made.
    fn prepare(&mut self, Found { plan, mut drifts, assumed, .. }: Found, world: &World) -> Box<Recording> {
        let (snapshot, moves) = (assumed.snapshot, plan.move_numbers());
        let claims: Vec<NewClaim> =
            plan.launch.into_iter().filter_map(|launch| new_claim(launch, &snapshot, world, &mut self.names)).collect();
        let nodes: BTreeMap<&str, &Node> = snapshot.nodes.iter().map(|node| (&*node.name, node)).collect();
        let launched = claims.iter().flat_map(|claim| claim.record.pods.iter().map(|pod| (pod, &claim.name)));
        let starting = plan.place.iter().filter_map(|each| {
            let node = nodes.get(&*each.node).filter(|node| node.phase == Phase::Starting)?;
            Some((&each.pod, node.claim.as_ref()?))
        });
        let mut awaited: BTreeMap<&Arc<str>, BTreeSet<Arc<str>>> = BTreeMap::new();
        for (pod, claim) in launched.chain(starting) {
            if let Some(node) = world.index.pods.get(pod).and_then(|pod| pod.node.as_ref()) {
                awaited.entry(node).or_default().insert(claim.clone());
            }
        }
        // A static pool's node waits for a replacement of its own, whether or not its pods need one.
        let mut replicas: Vec<&NewClaim> =
            claims.iter().filter(|claim| matches!(claim.record.purpose, Purpose::Replicas(_))).collect();
        for removal in plan.remove.iter().filter(|removal| !removal.at_once) {
            let Some(node) = nodes.get(&*removal.node) else { continue };
            if let Some(place) = replicas.iter().position(|claim| node.pool() == Some(&claim.pool.key)) {
                awaited.entry(&node.name).or_default().insert(replicas.remove(place).name.clone());
            }
        }
        let mut removals = BTreeMap::new();
        for removal in plan.remove {
            let Some(claim) = nodes.get(&*removal.node).and_then(|node| node.claim.clone()) else { continue };
            let record = RemovalRecord {
                version: RemovalRecord::VERSION,
                reason: removal.reason,
                message: removal.message.clone(),
                since: world.now,
                move_number: moves.get(&removal.node).copied().unwrap_or_default(),
                awaits: awaited.remove(&removal.node).unwrap_or_default(),
            };
            removals.insert(claim, Chosen { drift: drifts.remove(&removal.node), removal, record });
        }
        let is_overtaken = assumed.claims != world.claims.epoch() || world.batch.is_busy();
        Recording { removals, claims, place: plan.place, snapshot, is_overtaken }.into()
    }

    fn tell_why_nodes_stay(&mut self, assumed: &Assumed, plan: &Plan, world: &World, out: &mut Outbox<Step>) {
        if std::mem::replace(&mut self.told_under_policies, assumed.policies) != assumed.policies {
            self.told.clear();
        }
        let is_new = |node: &&Node| {
            node.phase == Phase::Starting
                || node.initialized_at.is_some_and(|at| world.now < at + world.settings.timers.settle)
        };
        let starting: BTreeSet<_> = assumed.snapshot.nodes.iter().filter(is_new).map(|node| &node.name).collect();
        self.told.retain(|node, _| world.index.nodes.contains_key(node));
        for keep in plan.keep.iter().filter(|keep| !starting.contains(&keep.node)) {
            let knows = self.told.get(&keep.node).is_some_and(|(message, blocked, at)| {
                *blocked == keep.blocked && world.now < *at + RETELL[usize::from(*message == keep.message)]
            });
            if !knows {
                let reason = if keep.blocked { Reason::DisruptionBlocked } else { Reason::Unconsolidatable };
                out.inform(Kind::Node, &keep.node, reason, keep.message.clone());
                self.told.insert(keep.node.clone(), (keep.message.clone(), keep.blocked, world.now));
            }
        }
    }
}

impl Recording {
    /// Each removal is on record before its node is tainted or a replacement is claimed, so a restart can undo it.
    fn advance(mut self: Box<Self>, world: &World, out: &mut Outbox<Step>) -> Stage {
        let mut dropped = Vec::new();
        for (name, chosen) in &self.removals {
            if !out.has_room(Action::Update) {
                break;
            }
            if out.is_being_written(Kind::NodeClaim, name) {
                continue;
            }
            let claim =
                world.index.claims.get(name).filter(|claim| claim.meta.deleted.is_none() && claim.removal.is_none());
            let sent = claim
                .map(|claim| chosen.next_step(name, claim, world))
                .map(|(effect, step)| out.send_tagged(effect, step));
            if matches!(sent, None | Some(Err(Held::BackingOff(_)))) {
                dropped.push(name.clone());
            }
        }
        for name in dropped {
            self.removals.remove(&name);
        }
        if !self.removals.is_empty() || !world.claims.are_confirmed() {
            return Stage::Recording(self);
        }
        self.claim_replacements(&world.index, out);
        out.signal(Signal::RecordingRemovals(false));
        Stage::Idle
    }

    /// A replacement for a removal that isn't on record would only add to the bill.
    fn claim_replacements(self, index: &Index, out: &mut Outbox<Step>) {
        let Self { mut claims, mut place, snapshot, is_overtaken, .. } = self;
        let leaving =
            index.claimed_nodes().filter(|(_, claim)| claim.removal.is_some() || claim.meta.deleted.is_some());
        let leaving: BTreeSet<&str> = leaving.map(|(node, _)| node.meta.name.as_str()).collect();
        let needs_node = |pod: &Arc<str>| {
            index
                .pods
                .get(pod)
                .is_some_and(|pod| pod.node.as_deref().map_or(!is_overtaken, |node| leaving.contains(node)))
        };
        claims.retain(|claim| {
            claim.record.pods.iter().any(needs_node)
                || (!claim.record.purpose.is_pods() && is_replacement(index, &claim.name))
        });
        place.retain(|each| needs_node(&each.pod));
        let planned = assignments(&snapshot, &place, &claims);
        if is_overtaken {
            for claim in planned.claims() {
                let pods = planned.on(claim).filter(|pod| needs_node(pod)).cloned().collect();
                out.signal(Signal::AssignPods { claim: claim.clone(), pods });
            }
        } else {
            out.signal(Signal::Assign(planned));
        }
        out.signal(Signal::CreateClaims(claims));
    }
}

impl Chosen {
    /// A node shows that it has drifted before it goes.
    fn next_step(&self, name: &Arc<str>, claim: &Object<NodeClaim>, world: &World) -> (Effect, Step) {
        let (meta, conditions) = (&claim.meta, &claim.status.conditions);
        if let Some(drift) = self.drift.as_ref().filter(|_| !conditions.is_true("Drifted")) {
            (
                Effect::write_status(Kind::NodeClaim, meta, conditions, [drifted(drift)], world.now),
                Step::MarkDrifted(name.clone()),
            )
        } else if self.removal.at_once {
            (Effect::delete_unchanged(Kind::NodeClaim, meta), Step::Record(name.clone()))
        } else {
            (
                Effect::update(Kind::NodeClaim, meta, [Edit::RecordRemoval(Some(self.record.clone()))]),
                Step::Record(name.clone()),
            )
        }
    }

    fn report(self, claim: &str, world: &World, out: &mut Outbox<Step>) {
        let RemovalRecord { reason, message, awaits, .. } = &self.record;
        if !self.removal.at_once {
            let goes_with_it = |other: &&RemovalRecord| other.awaits.iter().any(|awaited| awaits.contains(awaited));
            let together = world.index.claims.values().filter_map(|other| other.removal.as_ref()).filter(goes_with_it);
            world.metrics.decided(*reason, !awaits.is_empty(), together.count());
            if !awaits.is_empty() {
                let message = format!("{reason:?}: {message}; waiting for {}", some_of(awaits, 3, ", "));
                out.inform(Kind::Node, &self.removal.node, Reason::DisruptionLaunching, message);
            }
        } else if let Some(meta) = world.index.meta(Kind::NodeClaim, claim) {
            for signal in voluntary_deletion(meta, &self.record) {
                out.signal(signal);
            }
        }
    }
}
