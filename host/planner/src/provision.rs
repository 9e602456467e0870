//! Runs the stages, and runs them again with what a failed launch taught.

use std::collections::BTreeMap;
use std::sync::Arc;

use plimsoll_model::policy::Policies;
use plimsoll_model::{Placement, Plan, Reason, Refusal, Snapshot, Unplaced, names};

use crate::assign::{self, QuotaKey, Quotas, Setting, Ties};
use crate::bill::Bill;
use crate::offerings::{OfferingFilter, Offerings};
use crate::pack::{self, Goal};
use crate::site::SubnetAssigner;
use crate::supply::Supply;
use crate::topology::{Counters, Keys};
use crate::{Ledger, Options, explain, groups};

const MAX_ATTEMPTS: usize = 10;
/// Up to this many pods, where the odd pods of each spread go can change the price by several percent.
const SMALL_BATCH: usize = 300;
/// Of packing what the last round could not launch. Each round uses up or closes something.
const MAX_ROUNDS: usize = 100;

#[derive(Clone, Copy, PartialEq)]
pub enum Effort {
    Full,
    /// Tries one way of sharing out a spread's odd pods. For the many small trials of consolidation.
    Quick,
}

pub fn provision(snapshot: &Snapshot, policies: &mut dyn Policies, options: &Options, effort: Effort) -> Plan {
    let (groups, dimensions) = groups::gather(snapshot);
    if groups.is_empty() {
        return Plan::default();
    }
    let ledger = Ledger::new(&snapshot.region, &snapshot.nodes);
    let offerings = Offerings::new(snapshot, &groups, &dimensions, &ledger, policies);
    let mut offering_filter = OfferingFilter::new(snapshot, &offerings);
    let counters = Counters::new(snapshot, &groups);
    let keys = Keys::new(&mut offering_filter, &counters);
    let mut start = SubnetAssigner::new(Supply::new(snapshot, &offerings), ledger, Bill::of(snapshot, policies));
    let zone_order =
        if counters.all.is_empty() { vec![0; offerings.offering_groups.len()] } else { start.zone_order(policies) };
    let ignore_preferences = options.ignore_preferences;
    let setting = Setting {
        groups: &groups,
        dimensions: &dimensions,
        counters: &counters,
        keys: &keys,
        zone_order,
        ignore_preferences,
        ties: Ties::Level,
    };
    let mut planner = Planner { setting, offering_filter, policies, start };

    let mut outcome = planner.attempts(Goal::LowestPrice);
    if effort == Effort::Full
        && outcome.had_choice
        && outcome.refused.is_empty()
        && groups.iter().map(|group| group.pods.len()).sum::<usize>() <= SMALL_BATCH
    {
        for ties in [Ties::Gather, Ties::Shuffle(1), Ties::Shuffle(2)] {
            planner.setting.ties = ties;
            let other = planner.attempts(Goal::LowestPrice);
            if other.refused.is_empty() && other.subnet_assigner.beats(&outcome.subnet_assigner) {
                outcome = other;
            }
        }
    }
    let ran_out = |refusal: &Refusal| match refusal {
        Refusal::Limits { resource, .. } => resource == names::NODES,
        other => other.reason() == Reason::Addresses,
    };
    // Where nodes or addresses ran out, fewer and larger nodes may carry more pods.
    if outcome.subnet_assigner.launched() > 0 && outcome.refused.iter().any(|(_, refusal)| ran_out(refusal)) {
        let frugal = planner.attempts(Goal::FewestNodes);
        if frugal.refused.len() < outcome.refused.len() {
            outcome = frugal;
        }
    }
    planner.finish(outcome)
}

struct Planner<'p, 'a> {
    setting: Setting<'a>,
    offering_filter: OfferingFilter<'a>,
    policies: &'p mut dyn Policies,
    /// The state that each attempt starts from.
    start: SubnetAssigner<'a>,
}

struct Outcome<'a> {
    subnet_assigner: SubnetAssigner<'a>,
    placed: Vec<(usize, usize)>,
    refused: Vec<(usize, Arc<Refusal>)>,
    /// What the next attempt must not exceed. Empty if there is no need for one.
    quotas: Quotas,
    had_choice: bool,
}

impl<'a> Planner<'_, 'a> {
    fn attempts(&mut self, goal: Goal) -> Outcome<'a> {
        let mut quotas = Quotas::default();
        for attempt in 1.. {
            let outcome = self.attempt(goal, &quotas);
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
            self.start.supply.inherit_policy_closures(&outcome.subnet_assigner.supply);
            if attempt == 1 {
                // A zone that was dry from the start is no domain to spread over.
                self.start.probe(0..self.offering_filter.offerings.offering_groups.len(), self.policies);
            }
        }
        unreachable!("the last attempt returns")
    }

    fn attempt(&mut self, goal: Goal, quotas: &Quotas) -> Outcome<'a> {
        let mut subnet_assigner = self.start.clone();
        let assignment = assign::assign(&self.setting, &mut self.offering_filter, &mut subnet_assigner.supply, quotas);
        let (mut items, mut refused) = (assignment.items, assignment.refused);
        let already_refused = refused.len();
        for round in 0..=MAX_ROUNDS {
            items.retain_mut(|item| {
                if item.pods.is_empty() {
                    return false;
                }
                let choice = subnet_assigner
                    .supply
                    .choose(&mut self.offering_filter.masks, item.allowed, &item.demand)
                    .filter(|_| round < MAX_ROUNDS);
                match choice {
                    Some(choice) => item.preferred = choice.mask,
                    None => {
                        let refusal = explain::by_supply(
                            &self.offering_filter,
                            &subnet_assigner.supply,
                            item.allowed,
                            &item.demand,
                        );
                        refused.extend(item.pods.iter().map(|&pod| (pod, refusal.clone())));
                    }
                }
                choice.is_some()
            });
            if items.is_empty() {
                break;
            }
            let bins = pack::pack(&subnet_assigner.supply, &mut self.offering_filter.masks, &items, goal, round == 0);
            subnet_assigner.launch_all(bins, &mut items, &mut self.offering_filter.masks, self.policies);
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
        Outcome { subnet_assigner, placed: assignment.placed, refused, quotas, had_choice: assignment.had_choice }
    }

    /// Whether the quota key's pods have no preference left to give up, and must keep a spread.
    fn spreads(&self, quota_key: QuotaKey) -> bool {
        let shape = self.setting.groups[quota_key.group].shape;
        !shape.spread.is_empty()
            && quota_key
                .route
                .is_some_and(|(level, _)| level >= shape.preferences.len() || self.setting.ignore_preferences)
    }

    fn finish(self, outcome: Outcome<'a>) -> Plan {
        let (snapshot, offerings) = (self.offering_filter.snapshot, self.offering_filter.offerings);
        let Outcome { subnet_assigner, mut placed, mut refused, .. } = outcome;
        let launch = subnet_assigner.settle(&self.offering_filter.masks, self.policies, &mut refused);
        placed.sort_unstable();
        refused.sort_unstable_by_key(|(pod, _)| *pod);
        let name = |pod: usize| snapshot.pods[pod].name.clone();
        let answers = snapshot
            .pools
            .iter()
            .zip(&offerings.overheads)
            .filter_map(|(pool, answer)| Some((pool, answer.as_ref().ok()?)));
        Plan {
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
        }
    }
}
