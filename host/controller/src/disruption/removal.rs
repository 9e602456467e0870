//! Takes a recorded removal to its drain once its replacements are ready, or calls it off.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use plimsoll_cluster::objects::{Meta, Node, NodeClaim, Object, RemovalRecord};
use plimsoll_cluster::write::Edit;
use plimsoll_cluster::{Index, Kind};
use plimsoll_model::{Taint, Time, format_duration, names};
use plimsoll_planner::disrupt::Doubt;

use crate::backoff::{Backoff, Schedule};
use crate::job::Question;
use crate::outbox::Outbox;
use crate::outcome::Decision;
use crate::reason::Reason;
use crate::reconciler::Reconciler;
use crate::reporting::metrics::Count;
use crate::signal::Signal;
use crate::timers::Interval;
use crate::world::World;
use crate::{Action, Effect, Job, Outcome, Read, Reply};

/// The nodes of one move are drained together, unless one's replacement is this slow.
const MAX_GATHERING: Duration = Duration::from_secs(180);
const REPLACEMENT_TIMEOUT: Duration = Duration::from_secs(600);
/// For the budget, or for a node for its pods.
const MAX_WAIT: Duration = Duration::from_secs(1800);
/// A verdict that couldn't be acted on in this time is reached again.
const VERDICT_LIFE: Duration = Duration::from_secs(10);
/// How long a node is left after its removal was called off.
const HOLDS: Schedule = Schedule::seconds(60, 3600);

#[derive(Default)]
pub struct Removals {
    rounds: Interval,
    round: Round,
    /// By node: since when it has been tainted.
    tainted: BTreeMap<String, Time>,
    /// By claim.
    called_off: Backoff<Arc<str>>,
}

/// One check of the removals that are ready.
#[derive(Default)]
enum Round {
    #[default]
    Idle,
    /// Their pods are read afresh, after the taint. Each set holds nodes.
    Reading {
        unsent: BTreeSet<Arc<str>>,
        in_flight: usize,
        read: BTreeSet<Arc<str>>,
    },
    Confirming,
    /// By node.
    Acting {
        verdicts: BTreeMap<Arc<str>, Option<Doubt>>,
        at: Time,
    },
}

pub enum Step {
    ReadPods(Arc<str>),
    Confirm { nodes: Vec<Arc<str>>, policies: u64 },
    CallOff { claim: Arc<str>, node: String, why: String },
}

#[derive(Clone, Copy)]
struct Recorded<'a> {
    node: &'a Object<Node>,
    claim: &'a Object<NodeClaim>,
    record: &'a RemovalRecord,
}

pub fn is_replacement(index: &Index, claim: &str) -> bool {
    index.claims.values().filter_map(|other| other.removal.as_ref()).any(|removal| removal.awaits.contains(claim))
}

/// It means nothing unless the claims are settled.
pub fn lost_replacement<'a>(index: &Index, claim: &'a Object<NodeClaim>) -> Option<&'a Arc<str>> {
    let awaits = &claim.removal.as_ref().filter(|_| claim.meta.deleted.is_none())?.awaits;
    awaits.iter().find(|name| index.claims.get(*name).is_none_or(|replacement| replacement.meta.deleted.is_some()))
}

/// What follows from a claim's being deleted by choice.
pub(super) fn voluntary_deletion(claim: &Meta, RemovalRecord { reason, message, .. }: &RemovalRecord) -> [Signal; 3] {
    [
        Signal::inform(Kind::NodeClaim, claim, Reason::DisruptionTerminating, format!("{reason:?}: {message}")),
        Signal::Count(Count::disrupted(format!("{reason:?}"), claim)),
        Signal::Replan,
    ]
}

impl Reconciler for Removals {
    const NAME: &'static str = "removal";
    type Tag = Step;

    fn reconcile(&mut self, world: &World, out: &mut Outbox<Step>) {
        let recorded = self.match_taints(world, out);
        // Claims that are being deleted or called off unsettle the claims, and must not hold up the rest.
        if !world.claims.are_settled() && !matches!(self.round, Round::Acting { .. }) {
            return;
        }
        if world.claims.are_settled() {
            for &each in &recorded {
                if let Some(why) = each.failed_replacement(world) {
                    each.call_off(why, out);
                }
            }
        }
        self.round = match std::mem::take(&mut self.round) {
            Round::Idle if !recorded.is_empty() && self.rounds.is_due(world.now, world.settings.timers.drain) => {
                read_pods(self.ready(&recorded, world), 0, BTreeSet::new(), out)
            }
            Round::Reading { unsent, in_flight: 0, read } if unsent.is_empty() => confirm(&recorded, &read, world, out),
            Round::Reading { unsent, in_flight, read } => read_pods(unsent, in_flight, read, out),
            Round::Acting { verdicts, at } if world.now < at + VERDICT_LIFE => act(&recorded, verdicts, at, world, out),
            Round::Idle | Round::Acting { .. } => Round::Idle,
            Round::Confirming => Round::Confirming,
        };
    }

    fn on_outcome(&mut self, step: Step, outcome: Outcome, world: &World, out: &mut Outbox<Step>) {
        match (step, outcome) {
            (Step::ReadPods(node), outcome) => {
                if let Round::Reading { in_flight, read, .. } = &mut self.round {
                    *in_flight -= 1;
                    read.extend(outcome.is_done().then_some(node));
                }
            }
            (Step::Confirm { nodes, policies }, Outcome::Done(Reply::Decided(Decision::Doubts(mut doubts), _)))
                if policies == world.policies.generation =>
            {
                let verdicts = nodes.into_iter().map(|node| (node.clone(), doubts.remove(&node))).collect();
                self.round = Round::Acting { verdicts, at: world.now };
            }
            (Step::Confirm { .. }, _) => self.round = Round::Idle,
            (Step::CallOff { .. }, Outcome::Refused(_)) => {}
            (Step::CallOff { claim, node, why }, _) => {
                let until = self.called_off.note_failure(claim.clone(), HOLDS, world.now);
                world.metrics.called_off.inc();
                out.warn(Kind::Node, &node, Reason::DisruptionCalledOff, why.clone());
                out.signal(Signal::HoldClaim { claim, until, why });
                out.signal(Signal::Replan);
            }
        }
    }
}

impl Removals {
    /// A node that isn't being deleted has the taint exactly when its claim records a removal. Returns those.
    fn match_taints<'a>(&mut self, world: &'a World, out: &mut Outbox<Step>) -> Vec<Recorded<'a>> {
        let (index, mut recorded) = (&world.index, Vec::new());
        self.tainted
            .retain(|node, _| index.nodes.get(node.as_str()).is_some_and(|node| node.has_taint(names::DISRUPTED)));
        if index.claims.values().all(|claim| claim.removal.is_none())
            && index.nodes.values().all(|node| !node.has_taint(names::DISRUPTED))
        {
            return recorded;
        }
        for (node, claim) in
            index.claimed_nodes().filter(|(node, claim)| node.meta.deleted.or(claim.meta.deleted).is_none())
        {
            match (&claim.removal, node.has_taint(names::DISRUPTED)) {
                (Some(_), true) => {
                    self.tainted.entry(node.meta.name.clone()).or_insert(world.now);
                }
                (Some(_), false) => {
                    out.send(Effect::update_node(node, [Edit::AddTaint(Taint::no_schedule(names::DISRUPTED, ""))]))
                }
                // Its deletion may have been made without our hearing of it.
                (None, true) if world.claims.are_confirmed() => {
                    out.send(Effect::update_node(node, [Edit::RemoveTaint(names::DISRUPTED)]))
                }
                (None, _) => {}
            }
            recorded.extend(claim.removal.as_ref().map(|record| Recorded { node, claim, record }));
        }
        recorded
    }

    /// The nodes that could be drained now.
    fn ready(&self, recorded: &[Recorded], world: &World) -> BTreeSet<Arc<str>> {
        let incomplete = recorded.iter().filter(|each| each.awaited(world).is_some());
        let incomplete: BTreeSet<_> = incomplete.map(|each| (each.record.since, each.record.move_number)).collect();
        let is_ready = |each: &&Recorded| {
            let RemovalRecord { since, move_number, awaits, .. } = each.record;
            let is_gathering = incomplete.contains(&(*since, *move_number))
                && !awaits.is_empty()
                && world.now < *since + MAX_GATHERING;
            // By then the scheduler has finished binding pods to it.
            let is_closed =
                self.tainted.get(&each.node.meta.name).is_some_and(|&at| world.now >= at + world.settings.timers.drain);
            each.awaited(world).is_none() && is_closed && !is_gathering
        };
        recorded.iter().filter(is_ready).map(|each| each.node.meta.name.as_str().into()).collect()
    }
}

impl<'a> Recorded<'a> {
    /// A replacement that isn't initialized.
    fn awaited(self, world: &World) -> Option<&'a Arc<str>> {
        self.record
            .awaits
            .iter()
            .find(|claim| world.index.claims.get(*claim).is_none_or(|claim| !claim.is_initialized()))
    }

    fn failed_replacement(self, world: &World) -> Option<String> {
        if let Some(lost) = lost_replacement(&world.index, self.claim) {
            return Some(format!("its replacement {lost} failed"));
        }
        let late = self.awaited(world).filter(|_| world.now >= self.record.since + REPLACEMENT_TIMEOUT)?;
        Some(format!("its replacement {late} was not initialized within {}", format_duration(REPLACEMENT_TIMEOUT)))
    }

    /// Whether a veto of its pool may be about to load.
    fn awaits_policy(self, world: &World) -> bool {
        let pool = self.claim.meta.label(names::NODE_POOL).and_then(|pool| world.index.pools.get(pool));
        pool.is_some_and(|pool| pool.policies.iter().any(|name| world.policies.is_changing(name)))
    }

    fn call_off(self, why: String, out: &mut Outbox<Step>) {
        let step =
            Step::CallOff { claim: self.claim.meta.name.as_str().into(), node: self.node.meta.name.clone(), why };
        let _ = out.send_tagged(Effect::update(Kind::NodeClaim, &self.claim.meta, [Edit::RecordRemoval(None)]), step);
    }
}

fn read_pods(
    mut unsent: BTreeSet<Arc<str>>,
    mut in_flight: usize,
    read: BTreeSet<Arc<str>>,
    out: &mut Outbox<Step>,
) -> Round {
    while out.has_room(Action::ReadPods)
        && let Some(node) = unsent.pop_first()
    {
        if out.send_tagged(Effect::Read(Read::PodsOn(node.clone())), Step::ReadPods(node)).is_ok() {
            in_flight += 1;
        }
    }
    if in_flight == 0 && unsent.is_empty() && read.is_empty() {
        Round::Idle
    } else {
        Round::Reading { unsent, in_flight, read }
    }
}

fn confirm(recorded: &[Recorded], read: &BTreeSet<Arc<str>>, world: &World, out: &mut Outbox<Step>) -> Round {
    let due = recorded.iter().filter(|each| read.contains(each.node.meta.name.as_str()) && !each.awaits_policy(world));
    let reasons: BTreeMap<Arc<str>, _> =
        due.map(|each| (each.node.meta.name.as_str().into(), each.record.reason)).collect();
    if reasons.is_empty() || world.awaits_class() {
        return Round::Idle;
    }
    let step = Step::Confirm { nodes: reasons.keys().cloned().collect(), policies: world.policies.generation };
    let snapshot = world.planning_snapshot(&mut Vec::new());
    let job = Job::decide(world, Question::Confirm(reasons), snapshot, world.settings.planner.clone());
    if out.send_tagged(job, step).is_ok() { Round::Confirming } else { Round::Idle }
}

/// Each verdict is acted on once, as the lane has room.
fn act(
    recorded: &[Recorded],
    mut verdicts: BTreeMap<Arc<str>, Option<Doubt>>,
    at: Time,
    world: &World,
    out: &mut Outbox<Step>,
) -> Round {
    let mut left = BTreeMap::new();
    for &each in recorded {
        let Some((node, verdict)) = verdicts.remove_entry(each.node.meta.name.as_str()) else { continue };
        let meta = &each.claim.meta;
        if !out.has_room(Action::Delete) || out.is_being_written(Kind::NodeClaim, &meta.name.as_str().into()) {
            left.insert(node, verdict);
            continue;
        }
        match verdict {
            None => {
                out.send_then(Effect::delete_unchanged(Kind::NodeClaim, meta), voluntary_deletion(meta, each.record))
            }
            Some(Doubt::CallOff(why)) => each.call_off(why, out),
            Some(Doubt::Wait) if world.now >= each.record.since + MAX_WAIT => {
                each.call_off("it waited too long for a node for its pods, or for the budget".into(), out);
            }
            Some(Doubt::Wait) => {}
        }
    }
    if left.is_empty() { Round::Idle } else { Round::Acting { verdicts: left, at } }
}
