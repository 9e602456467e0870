//! Runs the stages, and runs them again with what a failed launch taught.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use plimsoll_model::policy::Policies;
use plimsoll_model::{Placement, Plan, Reason, Refusal, Snapshot, Unplaced, names};

use crate::assign::{self, QuotaKey, Quotas, Ties};
use crate::groups::{self, Waiting};
use crate::offerings::Pools;
use crate::pack::{self, Goal};
use crate::prepare::{Planner, State, Tables};
use crate::{Options, explain, standing};

const MAX_ATTEMPTS: usize = 10;
/// Up to this many pods, where the odd pods of each spread go can change the price by several percent.
const SMALL_BATCH: usize = 300;
/// Of packing what the last round could not launch. Each round uses up or closes something.
const MAX_ROUNDS: usize = 100;

#[derive(Clone, Copy, PartialEq)]
pub enum Effort {
    Full,
    /// Packs once, with little search. For the many trials of consolidation.
    Quick,
}

/// Static pools and standalone claims get their nodes first, and pods may then use those too.
pub fn provision(snapshot: &Snapshot, policies: &mut dyn Policies, options: &Options) -> Plan {
    let standing = standing::plan(snapshot, policies, options);
    let plan = match standing.launch.is_empty() {
        true => for_pods(snapshot, policies, options),
        false => for_pods(&standing::with_launched(snapshot, &standing), policies, options),
    };
    standing::merge(standing, plan, snapshot)
}

pub fn for_pods(snapshot: &Snapshot, policies: &mut dyn Policies, options: &Options) -> Plan {
    let mut plan_among = |pools| {
        let Some(tables) = Tables::new(snapshot, groups::needs_node(snapshot), pools, policies) else {
            return (Plan::default(), false);
        };
        let (mut planner, start) = Planner::new(snapshot, &tables, policies, options);
        let waiting = tables.groups.iter().map(|group| group.pods.clone()).enumerate().collect();
        (planner.place(start, &waiting, Effort::Full, policies).0, tables.offerings.omits_pools)
    };
    let (plan, omits_pools) = plan_among(Pools::Reachable);
    let suits_none =
        |unplaced: &Unplaced| matches!(*unplaced.refusal, Refusal::NoPool(_) | Refusal::Requirements { .. });
    if omits_pools && plan.unschedulable.iter().any(suits_none) { plan_among(Pools::All).0 } else { plan }
}

struct Placing<'p, 'a> {
    planner: &'p mut Planner<'a>,
    policies: &'p mut dyn Policies,
    waiting: &'p Waiting,
    effort: Effort,
    /// The state that each attempt starts from.
    start: State<'a>,
}

struct Outcome<'a> {
    state: State<'a>,
    placed: Vec<(usize, usize)>,
    refused: Vec<(usize, Arc<Refusal>)>,
    /// What the next attempt must not exceed. Empty if there is no need for one.
    quotas: Quotas,
    had_choice: bool,
}

impl<'a> Planner<'a> {
    /// Finds nodes for these pods, and returns the state that they leave.
    pub fn place(
        &mut self,
        start: State<'a>,
        waiting: &Waiting,
        effort: Effort,
        policies: &mut dyn Policies,
    ) -> (Plan, State<'a>) {
        self.setting.ties = Ties::Level;
        let mut placing = Placing { planner: self, policies, waiting, effort, start };
        let outcome = placing.best_outcome();
        placing.finish(outcome)
    }
}

impl<'a> Placing<'_, 'a> {
    fn best_outcome(&mut self) -> Outcome<'a> {
        let mut outcome = self.attempts(Goal::LowestPrice);
        let is_small = self.waiting.iter().map(|(_, pods)| pods.len()).sum::<usize>() <= SMALL_BATCH;
        if self.effort == Effort::Full && outcome.had_choice && outcome.refused.is_empty() && is_small {
            for ties in [Ties::Gather, Ties::Shuffle(1), Ties::Shuffle(2)] {
                self.planner.setting.ties = ties;
                let other = self.attempts(Goal::LowestPrice);
                if other.refused.is_empty() && other.state.subnet_assigner.beats(&outcome.state.subnet_assigner) {
                    outcome = other;
                }
            }
        }
        let ran_out = |refusal: &Refusal| match refusal {
            Refusal::Limits { resource, .. } => resource == names::NODES,
            other => other.reason() == Reason::Addresses,
        };
        // Where nodes or addresses ran out, fewer and larger nodes may carry more pods.
        if outcome.state.subnet_assigner.launched() > 0 && outcome.refused.iter().any(|(_, refusal)| ran_out(refusal)) {
            let frugal = self.attempts(Goal::FewestNodes);
            if frugal.refused.len() < outcome.refused.len() {
                outcome = frugal;
            }
        }
        let limit = |(_, refusal): &(usize, Arc<Refusal>)| match &**refusal {
            Refusal::Limits { resource, .. } if resource != names::NODES => Some(resource.clone()),
            _ => None,
        };
        // Where a limit ran out, dearer types that have less of that resource may carry more pods.
        if let Some(resource) =
            outcome.refused.iter().find_map(limit).filter(|_| outcome.state.subnet_assigner.launched() > 0)
        {
            let groups = self.planner.setting.groups;
            let demands: Vec<&[i64]> = self.waiting.iter().map(|&(group, _)| &groups[group].demand[..]).collect();
            self.start.subnet_assigner.supply.withdraw_wasteful(&resource, &demands);
            let lean = self.attempts(Goal::LowestPrice);
            if lean.refused.len() < outcome.refused.len() {
                outcome = lean;
            }
        }
        outcome
    }

    fn attempts(&mut self, goal: Goal) -> Outcome<'a> {
        let mut quotas = Quotas::default();
        for attempt in 1.. {
            let outcome = self.sound_attempt(goal, &quotas);
            if outcome.quotas.is_empty() || attempt == MAX_ATTEMPTS {
                return outcome;
            }
            // Another packing may lose a few more pods, and giving way a little each time ends that sooner.
            let margin = attempt.saturating_sub(2) as u32;
            quotas.extend(
                outcome
                    .quotas
                    .into_iter()
                    .map(|(quota_key, (most, why))| (quota_key, (most - most * margin / 20, why))),
            );
            let start = &mut self.start.subnet_assigner;
            start.supply.inherit_policy_closures(&outcome.state.subnet_assigner.supply);
            if attempt == 1 {
                // A zone that was dry from the start is no domain to spread over.
                start.probe(0..self.planner.offering_filter.offerings.offering_groups.len(), self.policies);
            }
        }
        unreachable!("the last attempt returns")
    }

    /// Spreads are first measured over as few domains as may be. If a launch for other pods then adds one, that is
    /// taken into account.
    fn sound_attempt(&mut self, goal: Goal, quotas: &Quotas) -> Outcome<'a> {
        loop {
            let mut outcome = self.attempt(goal, quotas);
            let (State { subnet_assigner, hosts }, start) = (&mut outcome.state, &mut self.start.hosts);
            let (masks, known) = (&self.planner.offering_filter.masks, &mut start.domain_counts.launched);
            let launched: BTreeSet<usize> = subnet_assigner.nodes().map(|(offering, _)| offering).collect();
            let is_unforeseen =
                |offering: &&usize| hosts.domain_counts.was_left_out(**offering, masks) && !known.contains(offering);
            let unforeseen: Vec<usize> = launched.iter().filter(is_unforeseen).copied().collect();
            let (counters, pods) = (self.planner.setting.counters, &self.planner.offering_filter.snapshot.pods);
            let mut counts: BTreeMap<usize, Vec<u32>> = BTreeMap::new();
            for (_, own) in subnet_assigner.nodes().filter(|_| !hosts.host_spreads.is_empty()) {
                let mut tally = BTreeMap::<usize, u32>::new();
                for counter in own.iter().flat_map(|&pod| counters.marks(&pods[pod].shape)) {
                    *tally.entry(*counter).or_default() += 1;
                }
                for (counter, count) in tally {
                    counts.entry(counter).or_default().push(count);
                }
            }
            let is_skewed = hosts.host_spreads.iter().any(|(counter, &(skew, most))| {
                let own = counts.get(counter).map_or(&[][..], Vec::as_slice);
                let least = if own.len() < subnet_assigner.launched() { Some(0) } else { own.iter().copied().min() };
                least.is_some_and(|least| own.iter().copied().fold(most, u32::max) > least.saturating_add(skew))
            });
            if unforeseen.is_empty() && (!is_skewed || start.counts_from_zero) {
                let earlier = &start.domain_counts;
                hosts.breaks_spread =
                    is_skewed || launched.iter().any(|&offering| earlier.was_left_out(offering, masks));
                hosts.counts_from_zero |= !launched.is_empty();
                hosts.domain_counts.launched.extend(launched);
                return outcome;
            }
            known.extend(unforeseen);
            start.counts_from_zero |= is_skewed;
        }
    }

    fn attempt(&mut self, goal: Goal, quotas: &Quotas) -> Outcome<'a> {
        let State { mut subnet_assigner, mut hosts } = self.start.clone();
        let Planner { setting, offering_filter } = &mut *self.planner;
        let room = (&mut subnet_assigner.supply, &mut hosts);
        let assignment = assign::assign(setting, offering_filter, room, self.waiting.clone(), quotas);
        let (mut items, mut refused) = (assignment.items, assignment.refused);
        let already_refused = refused.len();
        let last_round = MAX_ROUNDS + subnet_assigner.supply.snapshot.region.reservations.all.len();
        let mut full_reservations = None;
        for round in 0..=last_round {
            items.retain_mut(|item| {
                if item.pods.is_empty() {
                    return false;
                }
                let choice = subnet_assigner
                    .supply
                    .choose(&mut self.planner.offering_filter.masks, item.allowed, &item.demand)
                    .filter(|_| round < last_round);
                match choice {
                    Some(choice) => item.preferred = choice.mask,
                    None => {
                        let refusal = item.refusal.clone().unwrap_or_else(|| {
                            let (filter, supply) = (&self.planner.offering_filter, &subnet_assigner.supply);
                            explain::by_supply(filter, supply, item.allowed, &item.demand)
                        });
                        refused.extend(item.pods.iter().map(|&pod| (pod, refusal.clone())));
                    }
                }
                choice.is_some()
            });
            if items.is_empty() {
                break;
            }
            // A reservation looks free without end, so all that it had no room for is packed afresh.
            let full = subnet_assigner.supply.full_reservations();
            let is_thorough = full_reservations.replace(full) != Some(full) && self.effort == Effort::Full;
            pack::interleave(&mut items, self.planner.offering_filter.snapshot);
            let bins =
                pack::pack(&subnet_assigner.supply, &mut self.planner.offering_filter.masks, &items, goal, is_thorough);
            subnet_assigner.launch_all(bins, &mut items, &mut self.planner.offering_filter.masks, self.policies);
        }

        let mut quotas = Quotas::default();
        let mut issued: BTreeMap<QuotaKey, u32> = BTreeMap::new();
        if refused.len() > already_refused {
            for &quota_key in assignment.quota_keys.values() {
                for quota_key in [quota_key, QuotaKey { route: None, ..quota_key }] {
                    *issued.entry(quota_key).or_default() += 1;
                }
            }
        }
        for (pod, refusal) in &refused[already_refused..] {
            let Some(&quota_key) = assignment.quota_keys.get(pod) else { continue };
            // A limit is shared by all zones, so it cuts the group and not the zone whose nodes happened to come last.
            let shared = refusal.reason() == Reason::Limits && self.spreads(quota_key);
            let quota_key = if shared { QuotaKey { route: None, ..quota_key } } else { quota_key };
            quotas.entry(quota_key).or_insert_with(|| (issued[&quota_key], refusal.clone())).0 -= 1;
        }
        let state = State { subnet_assigner, hosts };
        Outcome { state, placed: assignment.placed, refused, quotas, had_choice: assignment.had_choice }
    }

    /// Whether the quota key's pods have no preference left to give up, and must keep a spread.
    fn spreads(&self, quota_key: QuotaKey) -> bool {
        let shape = self.planner.setting.groups[quota_key.group].shape;
        !shape.spread.is_empty()
            && quota_key
                .route
                .is_some_and(|(level, _)| level >= shape.preferences.len() || self.planner.setting.ignore_preferences)
    }

    fn finish(self, outcome: Outcome<'a>) -> (Plan, State<'a>) {
        let (snapshot, offerings) = (self.planner.offering_filter.snapshot, self.planner.offering_filter.offerings);
        let Outcome { mut state, mut placed, mut refused, .. } = outcome;
        let launch = state.subnet_assigner.settle(&self.planner.offering_filter.masks, self.policies, &mut refused);
        placed.sort_unstable();
        refused.sort_unstable_by_key(|(pod, _)| *pod);
        let name = |pod: usize| snapshot.pods[pod].name.clone();
        let answers = snapshot
            .pools
            .iter()
            .zip(&offerings.overheads)
            .filter_map(|(pool, answer)| Some((pool, answer.as_ref().ok()?)));
        let plan = Plan {
            launch,
            place: placed
                .into_iter()
                .map(|(pod, node)| Placement { pod: name(pod), node: snapshot.nodes[node].name.clone() })
                .collect(),
            unschedulable: refused.into_iter().map(|(pod, refusal)| Unplaced { pod: name(pod), refusal }).collect(),
            notices: answers
                .flat_map(|(pool, answer)| {
                    answer.notices.iter().map(|notice| format!("NodePool {}: {notice}", pool.name))
                })
                .collect(),
            ..Plan::default()
        };
        (plan, state)
    }
}
