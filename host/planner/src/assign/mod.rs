//! Puts each pending pod on an existing node, or fixes its domains and hands it to the packer.
//!
//! Pods go one at a time under kube-scheduler's rules. What is left for the packer relates pods only within a node.

mod bundles;
mod candidate;
mod host_spread;
mod hosts;
mod partners;

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use plimsoll_model::{Effect, Preference, Refusal, names};
use rustc_hash::FxHashMap;

use crate::amounts;
use crate::explain;
use crate::groups::{Group, Rules, Waiting};
use crate::masks::Mask;
use crate::offerings::OfferingFilter;
use crate::pack::Item;
use crate::supply::Supply;
use crate::topology::{Counters, Footprint, Keys, Zoned};
use candidate::{Candidate, Cell};
pub use hosts::Hosts;
use partners::Follower;

/// A group of up to this many pods may be worth keeping on one node.
const FEW_PODS: usize = 32;

/// How one pod was sent to the packer. An attempt that can't launch all the pods with a quota key rations the next.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct QuotaKey {
    pub group: usize,
    /// The preferences given up and the cell chosen. `None` stands for all of the group's pods.
    pub route: Option<(usize, Mask)>,
}

/// How many pods may take each quota key, and why no more.
pub type Quotas = FxHashMap<QuotaKey, (u32, Arc<Refusal>)>;

#[derive(Default)]
pub struct Assignment {
    /// Pods and their nodes, as indices into the snapshot's.
    pub placed: Vec<(usize, usize)>,
    pub items: Vec<Item>,
    pub refused: Vec<(usize, Arc<Refusal>)>,
    /// For each pod that would change something by not getting its node: another's count, or its own preferences.
    pub quota_keys: FxHashMap<usize, QuotaKey>,
    /// Whether any pod had several cells to choose from.
    pub had_choice: bool,
}

/// Where a pod goes when its rules and the prices leave several cells equal. It decides how well small batches pack.
#[derive(Clone, Copy)]
pub enum Ties {
    /// To the cell with least in it, which makes nodes of one size.
    Level,
    /// To the first, which makes one large node and small ones.
    Gather,
    /// To any, by this seed.
    Shuffle(u64),
}

/// What stays the same from one attempt to the next.
pub struct Setting<'a> {
    pub groups: &'a [Group<'a>],
    pub dimensions: &'a amounts::Dimensions<'a>,
    pub counters: &'a Counters<'a>,
    pub keys: Rc<Keys>,
    /// By mask and topology keys.
    pub cells: RefCell<FxHashMap<(Mask, Vec<usize>), Partition>>,
    /// By offering group: the place of its zone in its pool's order of preference.
    pub zone_order: Vec<usize>,
    pub ignore_preferences: bool,
    /// A `launch-gate` may hold back one workload and not its equal, so they can't share an item.
    pub has_gates: bool,
    pub ties: Ties,
}

/// Cells, each with one of its offerings.
type Partition = Vec<(Mask, usize)>;

pub struct Assigner<'s, 'a> {
    setting: &'s Setting<'a>,
    offering_filter: &'s mut OfferingFilter<'a>,
    supply: &'s mut Supply<'a>,
    quotas: &'s Quotas,
    hosts: &'s mut Hosts<'a>,
    issued: FxHashMap<QuotaKey, u32>,
    item_index: FxHashMap<(Mask, amounts::Amounts, Footprint, Option<&'a plimsoll_model::PodShape>), usize>,
    /// By cell: the size of the pods that were sent there.
    loads: FxHashMap<Mask, i64>,
    any_soft_taints: bool,
    followers: Vec<Follower>,
    /// By group: how many pods it has, if they are all to be evicted.
    evicted: FxHashMap<usize, u32>,
    done: Assignment,
}

pub fn assign<'a>(
    setting: &Setting<'a>,
    offering_filter: &mut OfferingFilter<'a>,
    (supply, hosts): (&mut Supply<'a>, &mut Hosts<'a>),
    mut waiting: Waiting,
    quotas: &Quotas,
) -> Assignment {
    let snapshot = offering_filter.snapshot;
    hosts.domain_counts.find_domains(&offering_filter.masks, &hosts.removed);
    let mut taints = snapshot.pools.iter().flat_map(|pool| &pool.taints);
    let any_soft_taints = taints.any(|taint| taint.effect == Effect::PreferNoSchedule);
    let (issued, item_index, loads, followers, done) = Default::default();
    let bound = waiting.iter().filter(|(_, pods)| pods.iter().all(|&pod| snapshot.pods[pod].node.is_some()));
    let evicted = bound.map(|(group, pods)| (*group, pods.len() as u32)).collect();
    let mut assigner = Assigner {
        setting,
        offering_filter,
        supply,
        quotas,
        hosts,
        issued,
        item_index,
        loads,
        any_soft_taints,
        followers,
        evicted,
        done,
    };
    // Only the launch-loop breaker leaves a pod the nodes that exist.
    let hopeless =
        |pod: usize| snapshot.pods[pod].held.clone().filter(|why| !matches!(**why, Refusal::LaunchLoop { .. }));
    for (_, pods) in &mut waiting {
        pods.retain(|&pod| hopeless(pod).map(|why| assigner.done.refused.push((pod, why))).is_none());
    }
    assigner.followers = assigner.find_followers(&waiting);
    assigner.put_constrained_first(&mut waiting);

    until_stuck(&mut waiting, |group, pods| assigner.keep_assignments(group, pods));
    // A pod that a rule turns away may be let in by pods that come after it.
    until_stuck(&mut waiting, |group, pods| assigner.place(group, pods));
    for (group, pods) in waiting {
        let refusal = assigner.explain(group);
        let held = |pod: usize| snapshot.pods[pod].held.clone();
        assigner.done.refused.extend(pods.into_iter().map(|pod| (pod, held(pod).unwrap_or_else(|| refusal.clone()))));
    }
    assigner.done.items.retain(|item| !item.pods.is_empty());
    assigner.done
}

/// `step` removes the pods that it finds a place for.
fn until_stuck(waiting: &mut Waiting, mut step: impl FnMut(usize, &mut Vec<usize>)) {
    loop {
        let mut moved = false;
        waiting.retain_mut(|(group, pods)| {
            let before = pods.len();
            step(*group, pods);
            moved |= pods.len() < before;
            !pods.is_empty()
        });
        if !moved {
            return;
        }
    }
}

impl<'a> Assigner<'_, 'a> {
    /// Keeps pods on the nodes that an earlier plan chose for them, since first fit would not find that packing again.
    fn keep_assignments(&mut self, group: usize, pods: &mut Vec<usize>) {
        let all = &self.offering_filter.snapshot.pods;
        if pods.iter().all(|&pod| all[pod].assigned_claim.is_none()) {
            return;
        }
        let candidate = self.candidate(group, Rules::new(self.setting.groups[group].shape, &[], false), None);
        let mut before = usize::MAX;
        while pods.len() < before {
            before = pods.len();
            pods.retain(|&pod| {
                let assigned_claim = all[pod].assigned_claim.as_ref().and_then(|claim| self.hosts.by_claim(claim));
                let assigned_claim =
                    assigned_claim.filter(|&node| self.hosts.suits(&candidate, node) && self.takes(&candidate, node));
                assigned_claim.inspect(|&node| self.put_on_node(&candidate, pod, node)).is_none()
            });
        }
    }

    fn place(&mut self, group: usize, pods: &mut Vec<usize>) {
        let are_evicted = pods.iter().all(|&pod| self.offering_filter.snapshot.pods[pod].node.is_some());
        let mut preferences = self.attainable_preferences(group);
        // No replacement is launched for a soft spread. A move that saves money keeps it, or would save by undoing it.
        if are_evicted && self.hosts.removed.is_clear() {
            preferences.retain(|each| !matches!(each, Preference::Spread(spread) if spread.key == names::HOSTNAME));
        }
        let last = preferences.len() + usize::from(self.any_soft_taints);
        let mut levels: Vec<Candidate> = Vec::new();
        let mut stuck = false;
        pods.retain(|&pod| {
            let held = self.offering_filter.snapshot.pods[pod].held.is_some();
            let placed = !stuck
                && (0..=last).any(|level| {
                    if level == levels.len() {
                        let kept = preferences.get(level..).unwrap_or_default();
                        let rules = Rules::new(self.setting.groups[group].shape, kept, level < last);
                        let mut candidate = self.candidate(group, rules, Some((level, level < last)));
                        if are_evicted {
                            candidate.emptiest = candidate.nodes.drain(..).map(|node| self.hosts.score(node)).collect();
                        }
                        levels.push(candidate);
                    }
                    let candidate = &mut levels[level];
                    self.try_emptiest(candidate, pod)
                        || self.try_nodes(candidate, pod)
                        || (!held && self.try_new_node(candidate, pod))
                });
            // The pods are equal, so the rest would fail in the same way.
            stuck |= !placed && !held;
            !placed
        });
    }

    /// A preference for nodes that can't be had is dropped at once, so that lighter ones aren't given up for it.
    fn attainable_preferences(&mut self, group: usize) -> Vec<&'a Preference> {
        let Group { shape, demand, .. } = &self.setting.groups[group];
        if self.setting.ignore_preferences || shape.preferences.is_empty() {
            return Vec::new();
        }
        let tolerated = self.offering_filter.tolerated(&shape.tolerations, false);
        let mut mask = self.offering_filter.narrow(tolerated, &shape.node_terms);
        let mut kept: Vec<&Preference> = shape.preferences.iter().rev().collect();
        kept.retain(|preference| {
            let Preference::Node(terms) = preference else { return true };
            let narrowed = self.offering_filter.narrow(mask, [terms]);
            let launchable = self.supply.choose(&mut self.offering_filter.masks, narrowed, demand).is_some();
            mask = if launchable { narrowed } else { mask };
            launchable
                || self.offering_filter.snapshot.nodes.iter().any(|node| terms.matches_with(|key| node.label(key)))
        });
        kept.reverse();
        kept
    }

    fn takes(&self, candidate: &Candidate, node: usize) -> bool {
        self.hosts.has_room(candidate, node)
            && self.hosts.keeps_host_spreads(candidate, node)
            && candidate
                .objection(&self.hosts.domain_counts, Zoned::Node(node), self.hosts.tally(node), false)
                .is_none()
    }

    /// An evicted pod's successor can't be nominated, so the plan counts only on what the scheduler would do with it.
    fn try_emptiest(&mut self, candidate: &mut Candidate, pod: usize) -> bool {
        let (mut passed_over, mut placed) = (Vec::new(), false);
        while let Some((.., std::cmp::Reverse(node))) = (!placed).then(|| candidate.emptiest.pop()).flatten() {
            if self.hosts.has_room(candidate, node) {
                placed = self.takes(candidate, node);
                if placed {
                    self.put_on_node(candidate, pod, node);
                }
                passed_over.push(self.hosts.score(node));
            }
        }
        candidate.emptiest.extend(passed_over);
        placed
    }

    fn try_nodes(&mut self, candidate: &mut Candidate, pod: usize) -> bool {
        // Room only shrinks, so a node without it is dropped for good. The list is kept last choice first.
        let mut index = candidate.nodes.len();
        while index > 0 {
            index -= 1;
            let node = candidate.nodes[index];
            if !self.hosts.has_room(candidate, node) {
                candidate.nodes.remove(index);
            } else if self.takes(candidate, node) {
                self.put_on_node(candidate, pod, node);
                return true;
            }
        }
        false
    }

    fn put_on_node(&mut self, candidate: &Candidate, pod: usize, node: usize) {
        self.hosts.take(candidate, node);
        candidate.record(&mut self.hosts.domain_counts, Zoned::Node(node), &mut self.offering_filter.masks);
        self.done.placed.push((pod, node));
    }

    /// Why the quotas allow no more pods of the group in this cell.
    fn rationed(&self, candidate: &Candidate, cell: &Cell) -> Option<&Arc<Refusal>> {
        candidate.quota_keys(cell).into_iter().find_map(|quota_key| {
            let (most, why) = self.quotas.get(&quota_key)?;
            (self.issued.get(&quota_key).copied().unwrap_or(0) >= *most).then_some(why)
        })
    }

    fn try_new_node(&mut self, candidate: &mut Candidate<'a>, pod: usize) -> bool {
        let found = if candidate.needs_company(&self.hosts.domain_counts) {
            self.join_company(candidate, pod)
        } else {
            self.best_cell(candidate)
        };
        let Some(index) = found else { return false };
        let cell = &candidate.cells[index];
        if !candidate.needs_company(&self.hosts.domain_counts) {
            let Group { demand, shape, .. } = candidate.group;
            let item = cell.item.unwrap_or_else(|| {
                let workload = self.setting.has_gates.then_some(*shape);
                *self
                    .item_index
                    .entry((cell.mask, demand.clone(), candidate.footprint.clone(), workload))
                    .or_insert_with(|| {
                        self.done.items.push(Item::new(cell.mask, demand.clone(), candidate.footprint.clone()));
                        self.done.items.len() - 1
                    })
            });
            self.done.items[item].push(pod, shape.priority);
            candidate.cells[index].item = Some(item);
        }
        let cell = &candidate.cells[index];
        candidate.record(&mut self.hosts.domain_counts, cell.place(), &mut self.offering_filter.masks);
        if candidate.matters {
            let quota_keys = candidate.quota_keys(cell);
            for quota_key in quota_keys {
                *self.issued.entry(quota_key).or_default() += 1;
            }
            self.done.quota_keys.insert(pod, quota_keys[0]);
        }
        if candidate.cells.len() > 1 {
            // A core is worth about as much as 8 GiB.
            let demand = &candidate.group.demand;
            let load = self.loads.entry(cell.mask).or_default();
            *load = load.saturating_add(demand[amounts::CPU] + (demand[amounts::MEMORY] >> 23));
            self.done.had_choice = true;
        }
        candidate.cells[index].taken += 1;
        true
    }

    /// Where its followers can come, then the heaviest pool, then the emptiest domain, then the lowest price, and last the zone that the policy prefers.
    fn best_cell(&self, candidate: &Candidate) -> Option<usize> {
        let rank = |(index, cell): (usize, &Cell)| {
            let choice = cell.choice?;
            let open = candidate.objection_to_new(&self.hosts.domain_counts, cell.place()).is_none()
                && self.rationed(candidate, cell).is_none();
            // A group that must stay together starts where it was not cut short before.
            let quota = self
                .quotas
                .get(&candidate.quota_keys(cell)[0])
                .filter(|_| candidate.gathers())
                .map_or(u32::MAX, |quota| quota.0);
            let order = self.setting.zone_order[self.offering_filter.offerings.all[cell.example].offering_group];
            let crowding = candidate.crowding(&self.hosts.domain_counts, cell.place());
            let tie = match self.setting.ties {
                Ties::Level => self.loads.get(&cell.mask).copied().unwrap_or(0),
                Ties::Gather => 0,
                Ties::Shuffle(seed) => {
                    fastrand::Rng::with_seed(seed << 48 ^ (candidate.index as u64) << 24 ^ index as u64).i64(..)
                }
            };
            let (excluded, stranded) = (order == usize::MAX, self.stranded_followers(candidate, cell));
            let may_gather = matches!(self.setting.ties, Ties::Gather) && candidate.group.pods.len() <= FEW_PODS;
            let taken = if may_gather { 0 } else { cell.taken };
            open.then_some((
                (std::cmp::Reverse(quota), excluded, stranded, choice.rank, crowding, choice.price, taken, tie, order),
                index,
            ))
        };
        candidate.cells.iter().enumerate().filter_map(rank).min().map(|(_, index)| index)
    }

    fn explain(&mut self, group: usize) -> Arc<Refusal> {
        let candidate = self.candidate(group, Rules::new(self.setting.groups[group].shape, &[], false), None);
        let rationed = self.quotas.iter().filter(|(quota_key, (most, _))| {
            quota_key.group == group && self.issued.get(quota_key).unwrap_or(&0) >= most
        });
        let mut allowed = Mask::NONE;
        let mut objection = candidate.daemon_objection.clone();
        for cell in &candidate.cells {
            let lonely = candidate.needs_company(&self.hosts.domain_counts).then(|| candidate.company_rule()).flatten();
            match candidate.objection_to_new(&self.hosts.domain_counts, cell.place()).or(lonely) {
                Some(rule) => {
                    objection = Some(rule.describe(&self.hosts.domain_counts, cell.place(), self.setting.counters))
                }
                None => allowed = self.offering_filter.masks.or(allowed, cell.mask),
            }
        }
        let relevant = rationed.filter(|(quota_key, _)| {
            quota_key.route.is_none_or(|(_, cell)| {
                !self.offering_filter.masks[cell].is_disjoint(&self.offering_filter.masks[allowed])
            })
        });
        match relevant.max_by_key(|(quota_key, (_, why))| (why.reason(), **quota_key)) {
            Some((_, (_, why))) => why.clone(),
            None => explain::refusal(
                self.offering_filter,
                self.supply,
                self.setting.dimensions,
                candidate.group,
                (allowed, objection),
            ),
        }
    }
}
