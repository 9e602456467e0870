//! Looks for the moves that save most for the fewest pods.
//!
//! A move grows from its best node while each further one saves enough for its pods. The largest stage of it that
//! the pool's policy lets go is taken, and the next move starts from the state that this one leaves.

use std::collections::{BTreeMap, VecDeque};

use plimsoll_model::{ConsolidationPolicy, Phase, Plan, Price, RemovalReason, Snapshot};
use rustc_hash::{FxHashMap, FxHashSet};

use super::balance::needed_for_spread;
use super::search::Search;
use super::stranding::stranded;
use super::survey::survey;
use super::trial::{Objections, Trial};
use super::waste::Usage;
use crate::groups::needs_node;
use crate::offerings::Pools;
use crate::prepare::{Planner, State, Tables};
use crate::provision::Effort;

/// A move must save this share of what its nodes cost. Packing is not exact, and less could be its noise.
const MIN_SAVING: f64 = 0.03;
/// A further node, or a further move, must save at least this share as much for each pod as those before it.
/// What saves less is left to a later pass, which sees where the pods really went.
const MIN_EFFICIENCY: f64 = 0.5;
/// Nodes that may fail to add to a move before it stops growing.
const MAX_MISSES: usize = 3;
/// After this many grown moves are held back, the rest of a pool's nodes are tried only by themselves.
const REFUSED_GROWTHS: usize = 2;
/// Of each pool in one pass. The work depends on nothing but counts, which makes the search repeatable.
const FURTHER_TRIALS: usize = 64;
/// Pods in the cluster, times the moves that one pass may check in full.
const CHECKING_WORK: usize = 600_000;

pub struct Consolidation<'s, 'r, 'a, 'p> {
    pub(super) search: &'s mut Search<'r, 'a>,
    /// As it was before any move.
    pub(super) snapshot: &'p Snapshot,
    pub(super) tables: &'p Tables<'p>,
    pub(super) planner: Planner<'p>,
    /// After the moves so far.
    pub(super) state: State<'p>,
    plan: Plan,
    pub(super) usage: Usage<'p>,
    /// By name.
    pub(super) nodes: FxHashMap<&'p str, usize>,
    /// By node.
    candidates: FxHashMap<usize, usize>,
    /// By candidate: why it stays so far. Unlike a reason in the search, that doesn't keep it from a later move.
    pub(super) verdicts: BTreeMap<usize, (String, bool)>,
    checks_left: usize,
    /// These four are of the pool in hand.
    pub(super) trials_left: usize,
    pub(super) saved: f64,
    least_saving_per_pod: f64,
    /// Under `Balanced`, what a move must save for each unit of disruption.
    balanced_rate: f64,
}

impl Search<'_, '_> {
    pub fn consolidate(&mut self) {
        self.keep_receivers();
        let mut order = self.open(|candidate| candidate.reason.is_consolidation());
        order.retain(|&index| !self.pods_of(index).is_empty());
        for index in order.extract_if(.., |index| self.prices[self.review.candidates[*index].node].is_none()) {
            self.keep_reasons.insert(index, ("its price is not known, so no move can be shown to save".into(), false));
        }
        let order = self.with_budget(order);
        if order.is_empty() {
            return;
        }
        let pending: FxHashSet<&str> =
            self.world.pods.iter().filter(|pod| pod.node.is_none()).map(|pod| &*pod.name).collect();
        let mut launches = self.plan.launch.iter();
        if launches.any(|launch| !launch.purpose.is_pods() || launch.pods.iter().any(|pod| pending.contains(&**pod))) {
            let why = ("it is not consolidated while nodes are being launched for pending pods".to_owned(), false);
            return self.keep_reasons.extend(order.into_iter().map(|index| (index, why.clone())));
        }
        let snapshot = self.world.clone();
        let needs_node = needs_node(&snapshot);
        let may_move = |pod: &plimsoll_model::Pod| needs_node(pod) || self.source.contains_key(&*pod.name);
        let Some(tables) = Tables::new(&snapshot, may_move, Pools::Reachable, self.policies) else { return };
        let (mut planner, state) = Planner::new(&snapshot, &tables, self.policies, self.options);
        let findings = survey(&mut planner, &tables, state.clone(), self, &order);
        self.findings = order.iter().copied().zip(findings).collect();
        let displaced = tables.waiting((0..snapshot.pods.len()).filter(|&pod| needs_node(&snapshot.pods[pod])));
        let (plan, state) = planner.place(state, &displaced, Effort::Full, self.policies);
        if plan.unschedulable.len() > self.plan.unschedulable.len() {
            return;
        }
        let mut consolidation = Consolidation {
            snapshot: &snapshot,
            tables: &tables,
            planner,
            state,
            // Those were explained with every pool in view.
            plan: Plan { unschedulable: self.explained(plan.unschedulable), ..plan },
            usage: Usage::of(&snapshot),
            nodes: snapshot.nodes.iter().map(|node| &*node.name).zip(0..).collect(),
            candidates: self.review.candidates.iter().map(|candidate| candidate.node).zip(0..).collect(),
            verdicts: BTreeMap::new(),
            checks_left: (CHECKING_WORK / snapshot.pods.len().max(1)).max(4),
            trials_left: 0,
            saved: 0.0,
            least_saving_per_pod: 0.0,
            balanced_rate: 0.0,
            search: self,
        };
        consolidation.run(order);
    }

    fn with_budget(&self, mut candidates: Vec<usize>) -> Vec<usize> {
        candidates.retain(|&index| self.budgets.left(self.candidate(index).pool, self.candidate(index).reason) > 0);
        candidates
    }

    pub(super) fn price(&self, candidate: usize) -> Price {
        self.prices[self.candidate(candidate).node].unwrap_or_default()
    }

    pub(super) fn disruption(&self, candidate: usize) -> f64 {
        self.disruption_of(self.candidate(candidate).node)
    }

    fn disruption_of(&self, node: usize) -> f64 {
        1.0 + self.review.movable[node].iter().map(|&pod| self.world.pods[pod].shape.disruption_cost()).sum::<f64>()
    }
}

impl<'p> Consolidation<'_, '_, '_, 'p> {
    fn run(&mut self, mut order: Vec<usize>) {
        self.keep_receivers(&self.plan.place.iter().map(|placed| self.nodes[&*placed.node]).collect::<Vec<_>>());
        let search = &*self.search;
        // What it saves lies between its waste, if it is replaced, and its price, if others take its pods.
        let promise = |index: usize| {
            f64::midpoint(search.findings[&index].waste, search.price(index).0 as f64) / search.disruption(index)
        };
        order.sort_by_cached_key(|&index| {
            (search.candidate(index).pool, std::cmp::Reverse((promise(index) * 1e3) as i64))
        });
        let pools: Vec<Vec<usize>> =
            order.chunk_by(|&a, &b| search.candidate(a).pool == search.candidate(b).pool).map(Vec::from).collect();
        for order in pools {
            self.search_pool(order);
        }
        for (index, verdict) in std::mem::take(&mut self.verdicts) {
            self.search.keep_reasons.entry(index).or_insert(verdict);
        }
    }

    fn search_pool(&mut self, order: Vec<usize>) {
        self.balanced_rate = self.balanced_rate(self.search.candidate(order[0]).pool);
        (self.saved, self.least_saving_per_pod) = (0.0, 0.0);
        let (order, savers) = self.try_singly(order);
        self.trials_left = FURTHER_TRIALS;
        let (mut within_reach, mut growths_left) = (0.0f64, REFUSED_GROWTHS);
        let mut seeds: VecDeque<usize> = order.iter().copied().take(savers.max(1)).collect();
        while let Some(seed) = seeds.pop_front().filter(|_| self.trials_left > 0 && self.checks_left > 0) {
            if self.free_to_go([seed]).is_empty() {
                continue;
            }
            let stages = self.grow(seed, if growths_left > 0 { &order } else { &[] });
            within_reach = stages.iter().map(|stage| self.saved + stage.saving).fold(within_reach, f64::max);
            match self.take_largest(stages, within_reach) {
                Ok(true) => {}
                Ok(false) => growths_left = growths_left.saturating_sub(1),
                Err(()) => seeds.push_front(seed),
            }
        }
        // Some savings show only when many nodes are packed afresh.
        let mut all = if within_reach == 0.0 { self.free_to_go(order) } else { Vec::new() };
        while all.len() > 1 && self.trials_left > 0 && self.checks_left > 0 && self.saved == 0.0 {
            if let Ok(trial) = self.attempt(all.clone(), Effort::Full) {
                let saving = trial.saving;
                let _ = self.take_largest(vec![trial], saving);
            }
            all.truncate(all.len() / 2);
        }
    }

    /// Tries the most promising nodes, and others in turn. Returns the order with those that save first, and their
    /// number.
    fn try_singly(&mut self, mut order: Vec<usize>) -> (Vec<usize>, usize) {
        let options = self.search.options;
        let trials = options.max_single_trials.min(order.len());
        let (best, rest) = order.split_at(trials / 2);
        let in_turn = rest.iter().cycle().skip((options.round as usize).wrapping_mul(trials / 2) % rest.len().max(1));
        let chosen: Vec<usize> = best.iter().chain(in_turn).copied().take(trials).collect();
        let mut savings = FxHashMap::default();
        for index in chosen {
            if self.free_to_go([index]).is_empty() {
                continue;
            }
            match self.attempt(vec![index], Effort::Quick) {
                Ok(trial) if trial.saves() => drop(savings.insert(index, (trial.saving_per_pod() * 1e3) as i64)),
                Ok(trial) => drop(self.verdicts.insert(index, (self.describe_loss(&trial), false))),
                Err(objections) => {
                    self.verdicts.extend(objections.into_iter().map(|(index, why)| (index, (why, false))))
                }
            }
        }
        order.sort_by_key(|index| std::cmp::Reverse(savings.get(index)));
        (order, savings.len())
    }

    /// Those that nothing keeps, as far as the budget goes.
    fn free_to_go(&self, candidates: impl IntoIterator<Item = usize>) -> Vec<usize> {
        let search = &*self.search;
        let is_open = |index: &usize| {
            !search.keep_reasons.contains_key(index)
                && search.world.nodes[search.candidate(*index).node].phase != Phase::Leaving
        };
        search.affordable(candidates.into_iter().filter(is_open))
    }

    /// Each stage has the last one's nodes and more. They come in doubling numbers, and then in halving ones.
    fn grow(&mut self, seed: usize, order: &[usize]) -> Vec<Trial<'p>> {
        let Ok(first) = self.attempt(vec![seed], Effort::Quick) else { return Vec::new() };
        // A pod should go straight to where it will stay, so the node that it would go to is the first to try.
        let receiver = first.receivers.first().filter(|_| first.receivers.len() == 1);
        let receiver =
            receiver.and_then(|node| self.candidates.get(node)).copied().filter(|index| order.contains(index));
        let others = order.iter().copied().filter(|&index| index != seed && Some(index) != receiver);
        let mut rest: Vec<usize> = receiver.into_iter().chain(others).collect();
        let (mut stages, mut step, mut is_narrowing, mut misses) = (vec![first], 1, false, 0);
        while let Some(last) = stages.last().filter(|_| misses < MAX_MISSES && self.trials_left > 0) {
            let mut going = self.free_to_go(last.going.iter().chain(&rest).copied());
            going.truncate(last.going.len() + step);
            let added = going[last.going.len().min(going.len())..].to_vec();
            if added.is_empty() || step * 32 < last.going.len() {
                break;
            }
            let tried = match self.attempt(going, Effort::Quick) {
                Ok(trial) if pays(last, &trial) => {
                    stages.push(trial);
                    step = if is_narrowing { step.div_ceil(2) } else { step * 2 };
                    added
                }
                Err(objections) if added.len() > 1 && added.iter().any(|index| objections.contains_key(index)) => {
                    objections.into_keys().collect()
                }
                _ if added.len() > 1 => {
                    (step, is_narrowing) = (added.len() / 2, true);
                    continue;
                }
                _ => {
                    misses += 1;
                    added
                }
            };
            let tried: FxHashSet<usize> = tried.into_iter().collect();
            rest.retain(|index| !tried.contains(index));
        }
        stages
    }

    /// Returns whether a stage was taken, or an error if the checks have ruled out some of its nodes.
    fn take_largest(&mut self, mut stages: Vec<Trial<'p>>, within_reach: f64) -> Result<bool, ()> {
        stages.retain(|stage| stage.saves() && stage.saving_per_pod() >= self.least_saving_per_pod);
        while let Some(mut trial) = stages.pop() {
            if let Some(why) = self.passing_receiver(&trial) {
                self.verdicts.extend(trial.going.iter().map(|&index| (index, (why.clone(), false))));
                continue;
            }
            if !self.passes_review(&trial, within_reach) {
                continue;
            }
            if !trial.plan.launch.is_empty() {
                let thorough = self.attempt(trial.going.clone(), Effort::Full).ok();
                trial = thorough.filter(|thorough| thorough.saving >= trial.saving).unwrap_or(trial);
            }
            self.drop_dear_options(&mut trial);
            return self.take(trial).map(|()| true);
        }
        Ok(false)
    }

    /// Why the pods would not stay where they go.
    fn passing_receiver(&self, trial: &Trial) -> Option<String> {
        let search = &*self.search;
        let is_due = |node: &&usize| {
            self.candidates.get(*node).is_some_and(|index| {
                search.candidate(*index).reason != RemovalReason::Underutilized
                    && !search.keep_reasons.contains_key(index)
            })
        };
        let node = &self.snapshot.nodes[*trial.receivers.iter().find(is_due)?];
        Some(format!("its pods would go to {}, which is about to go itself", node.name))
    }

    fn take(&mut self, trial: Trial<'p>) -> Result<(), ()> {
        let Trial { going, plan: added, state, receivers, saving, disruption, .. } = trial;
        let mut plan = self.plan.clone();
        plan.launch.extend(added.launch);
        plan.place.extend(added.place);
        self.checks_left -= 1;
        self.search.mark(&going, true);
        let objections = self.check(&going, &plan);
        self.search.mark(&going, false);
        if !objections.is_empty() {
            let own: Vec<usize> = going.iter().copied().filter(|index| objections.contains_key(index)).collect();
            // Otherwise they took the room of an earlier move's pods.
            let any = objections.values().next().cloned().unwrap_or_default();
            for index in if own.is_empty() { going } else { own } {
                self.search.keep_reasons.insert(index, (objections.get(&index).unwrap_or(&any).clone(), false));
            }
            return Err(());
        }
        self.search.accept(going, plan.clone());
        self.keep_receivers(&Vec::from_iter(receivers));
        (self.plan, self.state, self.saved) = (plan, state, self.saved + saving);
        self.least_saving_per_pod = self.least_saving_per_pod.max(MIN_EFFICIENCY * saving / disruption);
        Ok(())
    }

    /// The checks that look at the whole cluster, and so are made only of a move that would go.
    fn check(&mut self, going: &[usize], plan: &Plan) -> Objections {
        let search = &mut *self.search;
        let pool = &search.world.pools[search.candidate(going[0]).pool];
        let moved = search.moves.iter().flatten().chain(going).map(|&index| search.candidate(index));
        let moved = moved.filter(|each| each.reason.is_consolidation() && !search.review.movable[each.node].is_empty());
        let nodes: Vec<usize> = moved.map(|candidate| candidate.node).collect();
        let why = format!("without it, NodePool {} would be less even over zones than its policy allows", pool.name);
        let needed = needed_for_spread(&search.world, pool, &nodes, plan, search.policies);
        let mut objections: Objections = needed.into_iter().map(|node| (self.candidates[&node], why.clone())).collect();
        if objections.is_empty() {
            for (pod, why) in stranded(&search.world, plan, search.policies) {
                if let Some(&index) = search.source.get(&*pod) {
                    objections.entry(index).or_insert_with(|| format!("pod {pod} {why}"));
                }
            }
            objections.extend(going.iter().filter_map(|&index| Some((index, search.unanswered(index)?))));
        }
        objections
    }

    fn keep_receivers(&mut self, nodes: &[usize]) {
        for index in nodes.iter().filter_map(|node| self.candidates.get(node)) {
            self.search.keep_reasons.entry(*index).or_insert(("other nodes' pods are moving to it".into(), false));
        }
    }

    pub(super) fn least_saving(&self, index: usize) -> f64 {
        (self.search.price(index).0 as f64 * MIN_SAVING).max(self.balanced_rate * self.search.disruption(index))
    }

    fn balanced_rate(&self, pool: usize) -> f64 {
        let (search, pool) = (&*self.search, &self.snapshot.pools[pool]);
        if pool.disruption.policy != ConsolidationPolicy::Balanced {
            return 0.0;
        }
        let (mut price, mut disruption) = (0.0, 0.0);
        for (index, node) in search.review.snapshot.nodes.iter().enumerate() {
            if node.phase != Phase::Leaving && node.pool() == Some(&pool.name) {
                price += search.prices[index].unwrap_or_default().0 as f64;
                disruption += search.disruption_of(index);
            }
        }
        0.5 * price / disruption.max(1.0)
    }
}

/// Whether what a stage adds to the last saves enough for its pods.
fn pays(last: &Trial, next: &Trial) -> bool {
    let (saving, disruption) = (next.saving - last.saving, next.disruption - last.disruption);
    saving > next.least_saving - last.least_saving && saving / disruption >= MIN_EFFICIENCY * last.saving_per_pod()
}
