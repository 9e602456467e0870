//! Removes the nodes that are empty, drifted or expired, and turns all that was decided into a plan.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;

use plimsoll_model::policy::{Blocked, Hook, Policies};
use plimsoll_model::{
    Keep, Move, Node, Phase, Plan, Price, Purpose, Reason, Removal, RemovalReason, Snapshot, Time, Unplaced,
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::review::Candidate;
use super::stranding::stranded;
use super::survey::{self, Finding};
use super::{Budgets, Review, drift};
use crate::provision::provision;
use crate::{Options, audit};

/// A trial here plans afresh, so it takes time in step with the cluster's size, and a large one gets fewer.
const WORK: usize = 120_000;
const TRIALS: std::ops::RangeInclusive<usize> = 4..=32;
/// Of one set, each without the nodes that spoiled the last.
const MAX_TRIES: usize = 3;

/// Candidates are named by their index in the review.
pub struct Search<'r, 'a> {
    pub(super) review: &'r Review<'a>,
    pub(super) policies: &'r mut dyn Policies,
    pub(super) options: &'r Options,
    /// The snapshot, with the nodes that go marked as leaving.
    pub(super) world: Snapshot,
    pub(super) budgets: Budgets<'a>,
    /// The candidates that go, in moves.
    pub(super) moves: Vec<Vec<usize>>,
    pub(super) plan: Plan,
    pub(super) next_move: Option<Time>,
    trials_left: usize,
    /// By node.
    pub(super) prices: Vec<Option<Price>>,
    /// By candidate.
    pub(super) findings: FxHashMap<usize, Finding>,
    /// By candidate: why it stays, and whether that is an obstacle.
    pub(super) keep_reasons: BTreeMap<usize, (String, bool)>,
    /// The candidate that each pod is on.
    pub(super) source: FxHashMap<&'a str, usize>,
    /// The plan with no voluntary removal.
    baseline: Plan,
    /// By candidate: why one of its pods got no node in its last trial.
    refusals: FxHashMap<usize, Reason>,
    /// Candidates that go although their pods have no node yet.
    terminated_first: Vec<usize>,
}

/// More candidates that can go together, and the plan with which they do.
struct Trial {
    going: Vec<usize>,
    plan: Plan,
}

impl<'r, 'a> Search<'r, 'a> {
    pub fn new(review: &'r Review<'a>, policies: &'r mut dyn Policies, options: &'r Options) -> Self {
        let snapshot = review.snapshot;
        let mut world = snapshot.clone();
        for &(node, ..) in &review.forced {
            world.nodes[node].phase = Phase::Leaving;
        }
        let plan = provision(&world, policies, options);
        let pods = |(index, candidate): (usize, &'r Candidate)| {
            review.movable[candidate.node].iter().map(move |&pod| (&*snapshot.pods[pod].name, index))
        };
        let mut search = Self {
            review,
            prices: survey::prices(review, policies),
            policies,
            options,
            world,
            budgets: review.budgets.clone(),
            moves: Vec::new(),
            next_move: None,
            baseline: plan.clone(),
            plan,
            trials_left: 0,
            findings: FxHashMap::default(),
            keep_reasons: BTreeMap::new(),
            source: review.candidates.iter().enumerate().flat_map(pods).collect(),
            refusals: FxHashMap::default(),
            terminated_first: Vec::new(),
        };
        search.keep_receivers();
        search
    }

    pub(super) fn keep_receivers(&mut self) {
        let awaited: FxHashMap<&str, _> = self.plan.place.iter().map(|each| (&*each.node, &each.pod)).collect();
        let buffer_of = crate::buffers::placeholders(self.review.snapshot);
        let candidates = self.review.candidates.iter().enumerate();
        for (index, candidate) in candidates.filter(|(_, each)| each.reason.is_consolidation()) {
            if let Some(pod) = awaited.get(&*self.world.nodes[candidate.node].name) {
                let buffer = buffer_of.get(pod).map(|buffer| format!("it holds room for CapacityBuffer {buffer}"));
                self.keep_reasons
                    .insert(index, (buffer.unwrap_or_else(|| format!("pod {pod} is on its way to it")), false));
            }
        }
    }

    pub(super) fn candidate(&self, index: usize) -> &'r Candidate {
        &self.review.candidates[index]
    }

    pub(super) fn pods_of(&self, candidate: usize) -> &'r [usize] {
        &self.review.movable[self.candidate(candidate).node]
    }

    /// Those that nothing has been decided about.
    pub(super) fn open(&self, wanted: impl Fn(&Candidate) -> bool) -> Vec<usize> {
        let is_open = |index: &usize| {
            let candidate = self.candidate(*index);
            wanted(candidate)
                && !self.keep_reasons.contains_key(index)
                && self.world.nodes[candidate.node].phase != Phase::Leaving
        };
        (0..self.review.candidates.len()).filter(is_open).collect()
    }

    /// Those of the candidates that the budgets have room for, first come first.
    pub(super) fn affordable(&self, candidates: impl IntoIterator<Item = usize>) -> Vec<usize> {
        let mut budgets = self.budgets.clone();
        let spend = |index: &usize| {
            let Candidate { pool, reason, .. } = *self.candidate(*index);
            (budgets.left(pool, reason) > 0).then(|| budgets.spend(pool)).is_some()
        };
        candidates.into_iter().filter(spend).collect()
    }

    pub(super) fn mark(&mut self, candidates: &[usize], leaving: bool) {
        for node in candidates.iter().map(|&index| self.review.candidates[index].node) {
            self.world.nodes[node].phase =
                if leaving { Phase::Leaving } else { self.review.snapshot.nodes[node].phase };
        }
    }

    /// `plan` is for the pods of all that goes.
    pub(super) fn accept(&mut self, going: Vec<usize>, plan: Plan) {
        self.mark(&going, true);
        for &index in &going {
            self.budgets.spend(self.candidate(index).pool);
            self.keep_reasons.remove(&index);
        }
        self.moves.extend((!going.is_empty()).then_some(going));
        self.plan = plan;
    }

    /// The plan with these candidates gone too, or with as many of them as can go. The others are told why not.
    fn attempt(&mut self, mut going: Vec<usize>) -> Option<Trial> {
        let refused_already: FxHashSet<Arc<str>> =
            self.plan.unschedulable.iter().map(|each| each.pod.clone()).collect();
        for _ in 0..MAX_TRIES {
            if going.is_empty() {
                break;
            }
            self.trials_left = self.trials_left.saturating_sub(1);
            self.mark(&going, true);
            let plan = provision(&self.world, self.policies, self.options);
            // `None` stands for a pod that is on no candidate.
            let mut blockers: BTreeMap<Option<usize>, String> = BTreeMap::new();
            self.refusals.retain(|index, _| !going.contains(index));
            for Unplaced { pod, refusal } in
                plan.unschedulable.iter().filter(|each| !refused_already.contains(&each.pod))
            {
                let source = self.source.get(&**pod).copied();
                if let Entry::Vacant(entry) = blockers.entry(source) {
                    entry.insert(format!("pod {pod} would have no node. {:?}: {refusal}", refusal.reason()));
                    self.refusals.extend(source.map(|index| (index, refusal.reason())));
                }
            }
            for &index in &going {
                let pool = Purpose::Replicas(self.world.pools[self.candidate(index).pool].name.as_str().into());
                blockers.extend(
                    plan.unfilled.get(&pool).map(|why| (Some(index), format!("it would have no replacement. {why}"))),
                );
            }
            if blockers.is_empty() {
                for (pod, why) in stranded(&self.world, &plan, self.policies) {
                    // Pods of nodes that were leaving anyway are no reason to keep these.
                    if let Some(&index) = self.source.get(&*pod) {
                        blockers.entry(Some(index)).or_insert_with(|| format!("pod {pod} {why}"));
                    }
                }
                blockers.extend(going.iter().filter_map(|&index| Some((Some(index), self.unanswered(index)?))));
            }
            self.mark(&going, false);
            let Some(some_why) = blockers.values().next().cloned() else { return Some(Trial { going, plan }) };
            let before = going.len();
            let mut stay = |index: usize, why: &str| {
                let candidate = &self.review.candidates[index];
                self.keep_reasons.insert(index, (candidate.despite(why), !candidate.reason.is_consolidation()));
            };
            going.retain(|&index| blockers.get(&Some(index)).inspect(|why| stay(index, why)).is_none());
            if going.len() == before {
                // They took the room of pods that had a node without them.
                for index in going.drain(before / 2..) {
                    stay(index, &some_why);
                }
            }
        }
        None
    }

    /// Why a candidate stays, if its reason for going rests on a policy that has failed in a trial.
    pub(super) fn unanswered(&self, index: usize) -> Option<String> {
        let Candidate { node, pool, reason, .. } = *self.candidate(index);
        let (node, pool) = (&self.world.nodes[node], &self.world.pools[pool]);
        match reason {
            RemovalReason::Underutilized => {
                let mut hooks = [Hook::OfferingPrice, Hook::ZoneSpread, Hook::LaunchGate].into_iter();
                let Blocked { policy, error } = hooks.find_map(|hook| self.policies.failure(pool, hook))?;
                Some(format!("policy {policy} can't judge the move: it {error}"))
            }
            RemovalReason::Drifted if drift(&self.world, node, pool, self.policies).is_none() => {
                Some("that version of the policy is failing".into())
            }
            _ => None,
        }
    }

    pub fn remove_empty(&mut self) {
        let mut empty =
            self.open(|each| each.reason == RemovalReason::Empty && self.review.movable[each.node].is_empty());
        empty.sort_by_key(|&index| std::cmp::Reverse(self.prices[self.candidate(index).node]));
        let going = self.affordable(empty);
        if self.plan.launch.is_empty() && self.plan.place.is_empty() {
            let plan = std::mem::take(&mut self.plan);
            self.accept(going, plan);
        } else if let Some(Trial { going, plan }) = self.attempt(going) {
            // Even an empty node counts toward a spread's domains and a pool's zones.
            self.accept(going, plan);
        }
    }

    /// Removes the nodes that have this reason, oldest first and whatever their replacements cost.
    pub fn replace(&mut self, reason: RemovalReason) {
        let mut due = self.open(|candidate| candidate.reason == reason);
        let created = |index: usize| {
            self.world.nodes[self.candidate(index).node].disruption_state.as_ref().and_then(|state| state.created)
        };
        due.sort_by_key(|&index| (!self.pods_of(index).is_empty(), created(index)));
        let (mut queue, mut stuck) = (due, Vec::new());
        let mut most = usize::MAX;
        self.trials_left = (WORK / (self.world.pods.len() + 3000)).clamp(*TRIALS.start(), *TRIALS.end());
        let turn = self.options.round as usize;
        while self.trials_left > 0 {
            let mut going = self.affordable(queue.iter().copied());
            going.truncate(most);
            if going.is_empty() {
                break;
            }
            if let Some(trial) = self.attempt(going.clone()) {
                self.accept(trial.going, trial.plan);
            } else if going.len() > 1 {
                // Each may fit alone, as when a subnet has room for one replacement at a time.
                most = going.len() / 2;
                continue;
            }
            queue.retain(|index| !going.contains(index));
            stuck.extend(going.into_iter().filter(|index| self.keep_reasons.contains_key(index)));
            if !stuck.is_empty() && !queue.is_empty() {
                // So that the same few can't use up every pass.
                let by = turn % queue.len();
                queue.rotate_left(by);
            }
        }
        self.break_deadlock(stuck);
    }

    /// A full subnet blocks its own repair: the replacement needs the addresses that the old node holds.
    fn break_deadlock(&mut self, mut stuck: Vec<usize>) {
        stuck.retain(|index| self.refusals.get(index) == Some(&Reason::Addresses));
        if !self.options.terminate_first {
            let advice = ". Its own addresses would come free only once it is gone, which --terminate-first allows";
            for index in stuck {
                self.keep_reasons.entry(index).and_modify(|(why, _)| *why += advice);
            }
            return;
        }
        // One node's addresses are enough to get a roll going, and its pods wait until they come free.
        let in_flight =
            |node: &Node| node.disruption_state.is_some() && matches!(node.phase, Phase::Starting | Phase::Leaving);
        let unsettled = self.world.nodes.iter().any(in_flight)
            || !self.plan.launch.is_empty()
            || self.plan.unschedulable.iter().any(|each| each.refusal.reason() == Reason::Addresses);
        if let Some(&first) = self.affordable(stuck).first().filter(|_| !unsettled) {
            self.mark(&[first], true);
            let plan = provision(&self.world, self.policies, self.options);
            self.accept(vec![first], plan);
            self.terminated_first.push(first);
        }
    }

    pub fn finish(mut self) -> Plan {
        let (review, nodes) = (self.review, &self.review.snapshot.nodes);
        let removal = |node: usize, reason, message, at_once| Removal {
            node: nodes[node].name.clone(),
            reason,
            message,
            price: self.prices[node],
            list_price: review.snapshot.offering_of(&nodes[node]).map(|offering| offering.list_price),
            at_once,
        };
        let mut remove: Vec<Removal> = review
            .forced
            .iter()
            .map(|(node, reason, message)| removal(*node, *reason, message.clone(), true))
            .collect();
        let forced = remove.len();
        let launched: FxHashSet<usize> = self
            .plan
            .launch
            .iter()
            .flat_map(|launch| &launch.pods)
            .filter_map(|pod| self.source.get(&**pod).copied())
            .collect();
        for &index in self.moves.iter().flatten() {
            let Candidate { node, reason, message, .. } = self.candidate(index);
            let (pods, fate) = (
                super::review::count(self.pods_of(index).len()),
                if launched.contains(&index) { "cheaper" } else { "other" },
            );
            let message =
                if message.is_empty() { format!("{fate} nodes can hold its {pods}") } else { message.clone() };
            remove.push(removal(*node, *reason, message, self.terminated_first.contains(&index)));
        }
        let mut plan = Plan { remove, ..std::mem::take(&mut self.plan) };
        number_launches(&mut plan);
        let mut faults = audit::removals(review.snapshot, &plan);
        if plan.remove.len() > forced {
            faults.extend(audit::audit(&self.world, &plan).into_iter().map(|fault| fault.message));
        }
        if let Some(fault) = faults.first() {
            let going = std::mem::take(&mut self.moves).concat();
            self.mark(&going, false);
            self.keep_reasons.extend(
                going
                    .into_iter()
                    .map(|index| (index, (format!("the audit refused the plan to remove it: {fault}"), true))),
            );
            plan.remove.truncate(forced);
            plan = Plan { remove: plan.remove, ..std::mem::take(&mut self.baseline) };
            plan.audit_faults.push(fault.clone());
        }
        if self.moves.is_empty() {
            audit::strike_faults(&self.world, &mut plan);
        }
        let mut keep = review.keep.clone();
        for (index, candidate) in review.candidates.iter().enumerate() {
            if self.world.nodes[candidate.node].phase != Phase::Leaving {
                let (message, blocked) = self.why_it_stays(index);
                keep.insert(candidate.node, Keep { node: nodes[candidate.node].name.clone(), message, blocked });
            }
        }
        Plan { keep: keep.into_values().collect(), moves: self.list_moves(&plan), next_move: self.next_move, ..plan }
    }

    /// Nodes that are replaced whatever it costs are packed together, so they are one move.
    fn list_moves(&self, plan: &Plan) -> Vec<Move> {
        let (review, nodes) = (self.review, &self.review.snapshot.nodes);
        let mut lists: Vec<Vec<usize>> = vec![review.forced.iter().map(|(node, ..)| *node).collect()];
        for going in &self.moves {
            let own = going.iter().map(|&index| self.candidate(index).node);
            match self.candidate(going[0]).reason.is_consolidation() {
                true => lists.push(own.collect()),
                false => lists[0].extend(own),
            }
        }
        lists.retain(|list| !list.is_empty());
        let (mut moves, mut move_of) = (Vec::new(), FxHashMap::default());
        for list in lists {
            let pods = list.iter().flat_map(|&node| &review.movable[node]);
            move_of.extend(pods.map(|&pod| (&*review.snapshot.pods[pod].name, moves.len())));
            moves
                .push(Move { remove: list.iter().map(|&node| nodes[node].name.clone()).collect(), launch: Vec::new() });
        }
        for launch in &plan.launch {
            let is_of_pool = |removal: &Removal| {
                nodes.iter().any(|node| node.name == removal.node && node.pool() == Some(&launch.pool))
            };
            let is_replica = matches!(launch.purpose, Purpose::Replicas(_)) && plan.remove.iter().any(is_of_pool);
            if let Some(number) =
                launch.pods.iter().find_map(|pod| move_of.get(&**pod).copied()).or(is_replica.then_some(0))
            {
                moves[number].launch.push(launch.name.clone());
            }
        }
        moves
    }

    /// The same pods, each with the refusal that the plan so far has for it.
    pub(super) fn explained(&self, mut refused: Vec<Unplaced>) -> Vec<Unplaced> {
        let known: FxHashMap<_, _> = self.plan.unschedulable.iter().map(|each| (&each.pod, &each.refusal)).collect();
        for each in &mut refused {
            if let Some(&refusal) = known.get(&each.pod) {
                each.refusal = refusal.clone();
            }
        }
        refused
    }

    fn why_it_stays(&self, index: usize) -> (String, bool) {
        let candidate @ Candidate { node, pool, reason, .. } = self.candidate(index);
        if let Some(known) = self.keep_reasons.get(&index) {
            return known.clone();
        }
        if self.budgets.left(*pool, *reason) == 0 {
            return (candidate.despite(&self.budgets.describe(*pool, *reason)), true);
        }
        let pods = super::review::count(self.pods_of(index).len());
        let message = match (self.findings.get(&index).map(|finding| &finding.alternative), self.prices[*node]) {
            (Some(Some((other, price))), Some(own)) => {
                format!(
                    "no saving was found: it costs {own}, and the cheapest node for its {pods} is {other} at {price}"
                )
            }
            (Some(_), _) => format!("no saving was found, and no one node that can be launched holds its {pods}"),
            (None, _) => candidate.despite("it waits for a later pass"),
        };
        (message, false)
    }
}

/// Each move numbers its own from one.
fn number_launches(plan: &mut Plan) {
    let mut numbers: BTreeMap<String, usize> = BTreeMap::new();
    for launch in plan.launch.iter_mut().filter(|launch| !launch.pool.is_empty()) {
        let number = numbers.entry(launch.pool.clone()).or_default();
        *number += 1;
        launch.name = format!("{}-{number}", launch.pool);
    }
}
