//! Looks for the set of nodes whose removal saves most, beyond a toll on each for the pods that it disturbs.

use std::collections::{BTreeMap, BTreeSet};

use plimsoll_model::{CapacityType, ConsolidationPolicy, Launch, Phase, Plan, Price, names, some_of};
use rustc_hash::FxHashSet;

use super::balance::needed_for_spread;
use super::search::{Search, Trial};
use super::survey::survey;

/// A move must save this share of what its nodes cost. Packing is not exact, and less could be its noise.
const MIN_SAVING: f64 = 0.03;
/// One spot node gives way to another only with this wide a choice. With less, it would end on the least lasting type.
const SPOT_CHOICE: usize = 15;
/// Trials that the search for a large set leaves for refining it, and for single nodes.
const HELD_BACK: usize = 2;
/// Only this many of the most wasteful nodes are tried in pairs.
const MAX_PAIRED: usize = 4;

impl Search<'_, '_> {
    pub fn consolidate(&mut self) {
        let mut order = self.open(|candidate| candidate.reason.is_consolidation());
        order.retain(|&index| !self.pods_of(index).is_empty());
        for index in order.extract_if(.., |index| self.prices[self.review.candidates[*index].node].is_none()) {
            self.keep_reasons.insert(index, ("its price is not known, so no move can be shown to save".into(), false));
        }
        if order.is_empty() {
            return;
        }
        let pending: FxHashSet<&str> =
            self.world.pods.iter().filter(|pod| pod.node.is_none()).map(|pod| &*pod.name).collect();
        let growing = self.plan.launch.iter().flat_map(|launch| &launch.pods).any(|pod| pending.contains(&**pod));
        if growing || self.options.move_under_way {
            let busy = if growing { "nodes are being launched for pending pods" } else { "other nodes are" };
            let stay = (format!("it is not consolidated while {busy}"), false);
            return self.keep_reasons.extend(order.into_iter().map(|index| (index, stay.clone())));
        }
        self.rank(&mut order);
        let worth = self.worth(&order);
        let start = self.score(&worth, &[], &self.plan);
        if let Some(trial) = self.best_prefix(&order, &worth) {
            let trial = self.spare_equals(trial, &worth);
            self.accept(trial);
            // Each further trial would pack all of that again. What is left can wait for the next pass.
            self.trials_left = self.trials_left.min(HELD_BACK);
        }
        self.try_each(&order, &worth);
        let margin = self.score(&worth, &[], &self.plan) - start;
        self.drop_dear_options(margin);
    }

    fn price(&self, candidate: usize) -> Price {
        self.prices[self.candidate(candidate).node].unwrap_or_default()
    }

    fn disruption(&self, pods: &[usize]) -> f64 {
        1.0 + pods.iter().map(|&pod| self.world.pods[pod].shape.disruption_cost()).sum::<f64>()
    }

    /// Puts first the nodes that waste most for each pod that would move.
    fn rank(&mut self, order: &mut [usize]) {
        let nodes: Vec<_> = order.iter().map(|&index| (self.candidate(index).node, self.price(index))).collect();
        self.mark(order, true);
        let findings = survey(&self.world, self.review, &nodes, self.policies);
        self.mark(order, false);
        self.findings = order.iter().copied().zip(findings).collect();
        let promise = |index: usize| self.findings[&index].waste / self.disruption(self.pods_of(index));
        order.sort_by_cached_key(|&index| std::cmp::Reverse((promise(index) * 1e3) as i64));
    }

    /// By candidate: its price less its toll.
    fn worth(&self, order: &[usize]) -> Vec<f64> {
        let price_per_disruption: Vec<f64> = (self.world.pools.iter())
            .map(|pool| {
                let balanced = pool.disruption.policy == ConsolidationPolicy::Balanced;
                let own = self.review.snapshot.nodes.iter().enumerate();
                let own =
                    own.filter(|(_, node)| balanced && node.phase != Phase::Leaving && node.pool() == Some(&pool.name));
                let own: Vec<usize> = own.map(|(node, _)| node).collect();
                let price = own.iter().filter_map(|&node| self.prices[node]).sum::<Price>().0 as f64;
                let disruption: f64 = own.iter().map(|&node| self.disruption(&self.review.movable[node])).sum();
                price / disruption.max(1.0)
            })
            .collect();
        let mut worth = vec![0.0; self.review.candidates.len()];
        for &index in order {
            let price = self.price(index).0 as f64;
            let balanced =
                0.5 * price_per_disruption[self.candidate(index).pool] * self.disruption(self.pods_of(index));
            worth[index] = price - balanced.max(price * MIN_SAVING * 2f64.powi(self.options.doublings.min(10) as i32));
        }
        worth
    }

    fn has_min_values(&self, launch: &Launch) -> bool {
        let pool = self.world.pools.iter().find(|pool| pool.name == launch.pool);
        pool.is_some_and(|pool| pool.requirements.iter().any(|requirement| requirement.min_values.is_some()))
    }

    fn score(&self, worth: &[f64], more: &[usize], plan: &Plan) -> f64 {
        // Options that minValues needs can't be dropped, so EC2 may pick the dearest.
        let price = |launch: &Launch| {
            let options = launch.options.iter().take(if self.has_min_values(launch) { usize::MAX } else { 1 });
            options.map(|option| option.price.0).max().unwrap_or(0) as f64
        };
        self.going.iter().chain(more).map(|&index| worth[index]).sum::<f64>()
            - plan.launch.iter().map(price).sum::<f64>()
    }

    fn gain(&self, worth: &[f64], trial: &Trial) -> f64 {
        self.score(worth, &trial.going, &trial.plan) - self.score(worth, &[], &self.plan)
    }

    /// Tries all that the budgets allow, then the better half of those, and so on while that gains more.
    fn best_prefix(&mut self, order: &[usize], worth: &[f64]) -> Option<Trial> {
        let affordable = self.affordable(order.iter().copied());
        let (mut best, mut most) = (None, 0.0);
        let mut size = affordable.len();
        let known = self.keep_reasons.clone();
        while size > 1 && self.trials_left > HELD_BACK {
            match self.attempt(affordable[..size].to_vec()).map(|trial| (self.gain(worth, &trial), trial)) {
                Some((gain, trial)) if gain > most => (best, most) = (Some(trial), gain),
                _ if best.is_some() => break,
                _ => {}
            }
            size = if size > 16 { size / 2 } else { size * 2 / 3 };
        }
        // What kept a node in one set says little about the node.
        self.keep_reasons = known;
        best
    }

    /// Where a plan launches the very kind of node that it removes, keeping the old one may do as well.
    fn spare_equals(&mut self, trial: Trial, worth: &[f64]) -> Trial {
        let mut launched: BTreeMap<(&str, &str, bool), u32> = BTreeMap::new();
        for launch in &trial.plan.launch {
            *launched
                .entry((&launch.pool, &launch.first().instance_type, launch.capacity_type == CapacityType::Spot))
                .or_default() += 1;
        }
        let mut has_equal = |index: usize| {
            let node = &self.review.snapshot.nodes[self.candidate(index).node];
            let instance_type =
                (node.pool().unwrap_or_default(), node.label(names::INSTANCE_TYPE).unwrap_or_default(), node.is_spot());
            launched.get_mut(&instance_type).filter(|left| **left > 0).map(|left| *left -= 1).is_some()
        };
        let mut fewer: Vec<usize> = trial.going.iter().rev().copied().filter(|&index| !has_equal(index)).collect();
        fewer.reverse();
        if fewer.len() == trial.going.len() {
            return trial;
        }
        let known = self.keep_reasons.clone();
        let other = self.attempt(fewer).filter(|other| self.gain(worth, other) > self.gain(worth, &trial));
        self.keep_reasons = known;
        other.unwrap_or(trial)
    }

    /// Adds single nodes, and then pairs, while trials last. Each round starts further on, so all get their turn.
    fn try_each(&mut self, order: &[usize], worth: &[f64]) {
        let mut rest = order.to_vec();
        rest.retain(|&index| self.world.nodes[self.candidate(index).node].phase != Phase::Leaving);
        if rest.len() > self.trials_left {
            let by = (self.options.round as usize).wrapping_mul(self.trials_left) % rest.len();
            rest.rotate_left(by);
        }
        let paired = rest.len().min(MAX_PAIRED);
        let pairs = (1..paired).flat_map(|second| (0..second).map(move |first| vec![first, second]));
        for places in (0..rest.len()).map(|place| vec![place]).chain(pairs) {
            let staying = places
                .iter()
                .map(|&place| rest[place])
                .filter(|&index| self.world.nodes[self.candidate(index).node].phase != Phase::Leaving);
            let going = self.affordable(staying);
            if self.trials_left == 0 {
                return;
            }
            if going.len() < places.len() {
                continue;
            }
            let known = (places.len() > 1).then(|| self.keep_reasons.clone());
            let trial = self.attempt(going);
            self.keep_reasons = known.unwrap_or_else(|| std::mem::take(&mut self.keep_reasons));
            match trial {
                Some(trial) if self.gain(worth, &trial) > 0.0 => self.accept(trial),
                Some(trial) if places.len() == 1 => {
                    self.keep_reasons.insert(trial.going[0], (self.describe_loss(&trial, worth), false));
                }
                _ => {}
            }
        }
    }

    fn describe_loss(&self, trial: &Trial, worth: &[f64]) -> String {
        let index = trial.going[0];
        let own = self.price(index);
        let carrying = trial.plan.launch.iter().filter(|launch| self.sources(launch).any(|source| source == index));
        let kinds = some_of(
            carrying.map(|launch| format!("{} {}", launch.capacity_type.label(), launch.first().instance_type)),
            3,
            ", ",
        );
        let added = Price(trial.plan.price().0.saturating_sub(self.plan.price().0));
        let pods = super::review::count(self.pods_of(index).len());
        let toll = Price((own.0 as f64 - worth[index]) as u64);
        match added < own {
            true => format!(
                "it costs {own}; moving its {pods} would save {}, and has to save {toll}",
                Price(own.0 - added.0)
            ),
            false => {
                format!("it costs {own}, and the cheapest way to run its {pods} without it adds {added} ({kinds})")
            }
        }
    }

    /// The consolidated candidates whose pods a launch carries, once for each pod.
    fn sources(&self, launch: &Launch) -> impl Iterator<Item = usize> {
        let all = launch.pods.iter().filter_map(|pod| self.source.get(&**pod).copied());
        all.filter(|&index| self.candidate(index).reason.is_consolidation())
    }

    fn is_spot(&self, candidate: usize) -> bool {
        self.world.nodes[self.candidate(candidate).node].is_spot()
    }

    /// Candidates that can't be consolidated by this plan although their pods have nodes, and why.
    pub(super) fn unfit_for_consolidation(&mut self, more: &[usize], plan: &Plan) -> Vec<(usize, String)> {
        let spot = plan.launch.iter().filter(|launch| launch.capacity_type == CapacityType::Spot);
        let replacing: Vec<BTreeSet<usize>> =
            spot.map(|launch| self.sources(launch).filter(|&index| self.is_spot(index)).collect()).collect();
        let replaced: BTreeSet<usize> = replacing.iter().flatten().copied().collect();
        let into_fewer = replacing.iter().filter(|sources| !sources.is_empty()).count() < replaced.len();
        let objection = |index: usize| {
            let choice = self.findings.get(&index).map_or(0, |finding| finding.cheaper_spot_types);
            match self.options.spot_to_spot {
                _ if choice == 0 && !into_fewer => {
                    Some("its pods would need another spot node, and none that holds them costs less".into())
                }
                false => {
                    Some("its pods would go to another spot node, and the SpotToSpotConsolidation gate is off".into())
                }
                true => (!into_fewer && choice < SPOT_CHOICE).then(|| {
                    format!("{choice} cheaper spot types hold its pods, and a spot replacement needs {SPOT_CHOICE}")
                }),
            }
        };
        let mut unfit: Vec<_> = replaced.into_iter().filter_map(|index| Some((index, objection(index)?))).collect();
        if unfit.is_empty() {
            let moved = self.going.iter().chain(more).copied();
            let moved = moved
                .filter(|&index| self.candidate(index).reason.is_consolidation() && !self.pods_of(index).is_empty());
            let by_node: Vec<(usize, usize)> = moved.map(|index| (self.candidate(index).node, index)).collect();
            let nodes: Vec<usize> = by_node.iter().map(|&(node, _)| node).collect();
            for pool in &self.world.pools {
                let needed: FxHashSet<usize> =
                    needed_for_spread(&self.world, pool, &nodes, plan, self.policies).into_iter().collect();
                let why =
                    format!("without it, NodePool {} would be less even over zones than its policy allows", pool.name);
                unfit.extend(
                    by_node.iter().filter(|(node, _)| needed.contains(node)).map(|&(_, index)| (index, why.clone())),
                );
            }
        }
        unfit
    }

    /// Leaves EC2 only choices that still save. `margin` is what the first choices save beyond the tolls.
    fn drop_dear_options(&mut self, margin: f64) {
        let mut launches = std::mem::take(&mut self.plan.launch);
        let concerned = |launch: &Launch| self.sources(launch).next().is_some() && !self.has_min_values(launch);
        let total: u64 = launches.iter().filter(|launch| concerned(launch)).map(|launch| launch.first().price.0).sum();
        for launch in launches.iter_mut().filter(|launch| concerned(launch)) {
            let most = launch.first().price.0 as f64 * (1.0 + margin.max(0.0) / total as f64);
            let most_types =
                if self.sources(launch).any(|index| self.is_spot(index)) { SPOT_CHOICE } else { usize::MAX };
            let mut types = BTreeSet::new();
            launch.options.retain(|option| {
                let listed = types.contains(&option.instance_type);
                option.price.0 as f64 <= most
                    && (listed || (types.len() < most_types && types.insert(option.instance_type.clone())))
            });
        }
        self.plan.launch = launches;
    }
}
