//! Existing and in-flight nodes, and the room left on them.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::rc::Rc;

use fixedbitset::FixedBitSet;
use plimsoll_model::{Node, NodeTerms, Owner, Phase, PodShape, Toleration};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Setting;
use super::candidate::Candidate;
use super::host_spread::HostSpread;
use crate::amounts::{self, Amounts};
use crate::masks::Masks;
use crate::offerings::OfferingFilter;
use crate::topology::{Counted, Counter, Counters, DomainCounts, Footprint, Tally, Zoned};

/// Cheap to clone, which is how a trial is undone.
#[derive(Clone)]
pub struct Hosts<'a> {
    nodes: &'a [Node],
    /// `stride` amounts for each node.
    free: Vec<i64>,
    stride: usize,
    tallies: Vec<Tally>,
    pub(super) removed: FixedBitSet,
    pub domain_counts: DomainCounts,
    /// A spread over the hostname takes the emptiest node to be empty.
    pub counts_from_zero: bool,
    /// By the counter of each such spread that doesn't: its skew, and the most pods that a node which got one has.
    pub host_spreads: BTreeMap<Counter, (u32, u32)>,
    /// A launch adds a domain that an earlier placement did not count on.
    pub breaks_spread: bool,
    fixed: Rc<Fixed<'a>>,
}

/// What no placement or removal changes.
#[derive(Default)]
struct Fixed<'a> {
    by_claim: FxHashMap<&'a str, usize>,
    /// The nodes that take pods and have a slot, last choice first.
    order: Vec<usize>,
    suitable: RefCell<FxHashMap<NodeFilter<'a>, Vec<usize>>>,
    /// By node: the counters that its pods add to, and those whose pods they repel.
    counted: Vec<Vec<Counter>>,
    repelled: Vec<Vec<Counter>>,
}

/// A pod's node terms, its tolerations, and whether it avoids soft taints.
type NodeFilter<'a> = (Vec<&'a NodeTerms>, &'a [Toleration], bool);

/// How kube-scheduler's default scoring ranks a node: by fewest of our soft taints, then by its free CPU and memory.
pub type Score = (Reverse<usize>, i64, Reverse<usize>);

impl<'a> Hosts<'a> {
    /// With every pod that stays where it is.
    pub fn new(setting: &Setting<'a>, offering_filter: &mut OfferingFilter<'a>) -> Self {
        let (snapshot, masks) = (offering_filter.snapshot, &mut offering_filter.masks);
        let (nodes, dimensions) = (&snapshot.nodes, setting.dimensions);
        let allocatable = |node: &'a Node| {
            dimensions.supply(&node.allocatable, node.pod_addresses, |driver| node.volume_limits.get(driver).copied())
        };
        let mut hosts = Self {
            nodes,
            free: nodes.iter().flat_map(allocatable).collect(),
            stride: dimensions.len(),
            tallies: vec![Tally::default(); nodes.len()],
            removed: FixedBitSet::with_capacity(nodes.len()),
            domain_counts: DomainCounts::new(setting.keys.clone()),
            counts_from_zero: false,
            breaks_spread: false,
            host_spreads: BTreeMap::new(),
            fixed: Rc::default(),
        };
        let mut fixed = Fixed {
            by_claim: nodes.iter().zip(0..).filter_map(|(node, index)| Some((node.claim.as_deref()?, index))).collect(),
            counted: vec![Vec::new(); nodes.len()],
            repelled: vec![Vec::new(); nodes.len()],
            ..Fixed::default()
        };
        let staying = || nodes.iter().enumerate().filter(|(_, node)| node.phase != Phase::Leaving);
        let by_name: FxHashMap<&str, usize> = staying().map(|(index, node)| (&*node.name, index)).collect();
        let mut running_daemons = FxHashSet::default();
        let mut demands: FxHashMap<_, Amounts> = FxHashMap::default();
        for pod in &snapshot.pods {
            let Some(&node) = pod.node.as_deref().and_then(|name| by_name.get(name)) else { continue };
            if let Owner::DaemonSet(name) = &pod.shape.owner {
                running_daemons.insert((node, name.as_str()));
            }
            let volumes = pod.volumes.as_deref();
            let demand = demands
                .entry((std::sync::Arc::as_ptr(&pod.shape), volumes))
                .or_insert_with(|| dimensions.demand(&pod.shape, volumes));
            hosts.use_up(node, demand);
            hosts.count(&mut fixed, setting.counters, masks, (&pod.shape, pod.terminating), node);
        }
        for daemon in &snapshot.daemon_sets {
            let demand = dimensions.demand(&daemon.shape, None);
            for (index, node) in
                staying().filter(|&(index, _)| !running_daemons.contains(&(index, daemon.name.as_str())))
            {
                if suits(node, &daemon.shape.node_terms, &daemon.shape.tolerations, false) {
                    hosts.use_up(index, &demand);
                    hosts.count(&mut fixed, setting.counters, masks, (&daemon.shape, false), index);
                }
            }
        }
        fixed.order =
            (0..nodes.len()).filter(|&node| nodes[node].takes_pods() && hosts.free(node)[amounts::SLOTS] > 0).collect();
        fixed.order.sort_by_key(|&index| {
            let node = &nodes[index];
            Reverse((node.phase == Phase::Starting, node.emptying, &node.name))
        });
        Self { fixed: fixed.into(), ..hosts }
    }

    fn count(
        &mut self,
        fixed: &mut Fixed,
        counters: &Counters<'a>,
        masks: &mut Masks,
        (shape, terminating): (&'a PodShape, bool),
        node: usize,
    ) {
        let mut footprint = Footprint::default();
        for &counter in counters.marks(shape) {
            if !terminating || !matches!(counters.all[counter], Counted::Spread { .. }) {
                self.domain_counts.add(counter, Zoned::Node(node), masks);
                fixed.counted[node].push(counter);
                footprint.adds.extend(counters.is_local(counter).then_some((counter, 1)));
            }
        }
        for counter in shape.anti_affinity.iter().map(|term| counters.id(&Counted::term(term))) {
            if counters.is_local(counter) {
                footprint.cap(counter, 0)
            } else {
                self.domain_counts.add_repeller(counter, Zoned::Node(node));
                fixed.repelled[node].push(counter);
            }
        }
        self.tallies[node].add(&footprint, 1);
    }

    /// Takes out a node, with its pods. No pod may have been placed on it.
    pub fn remove(&mut self, node: usize) {
        self.removed.insert(node);
        for &counter in &self.fixed.counted[node] {
            self.domain_counts.remove(counter, node);
        }
        for &counter in &self.fixed.repelled[node] {
            self.domain_counts.remove_repeller(counter, node);
        }
    }

    fn free(&self, node: usize) -> &[i64] {
        &self.free[node * self.stride..][..self.stride]
    }

    fn use_up(&mut self, node: usize, demand: &[i64]) {
        amounts::add(&mut self.free[node * self.stride..][..self.stride], demand, -1);
    }

    pub fn by_claim(&self, claim: &str) -> Option<usize> {
        self.fixed.by_claim.get(claim).copied()
    }

    pub fn score(&self, index: usize) -> Score {
        let (free, node) = (self.free(index), &self.nodes[index]);
        let share = |free: i64, all: i64| (1000.0 * free as f64 / all.max(1) as f64) as i64;
        let emptiness = share(free[amounts::CPU], node.allocatable.millicores)
            .saturating_add(share(free[amounts::MEMORY], node.allocatable.memory_bytes));
        (Reverse(node.emptying), emptiness, Reverse(index))
    }

    pub fn tally(&self, node: usize) -> &Tally {
        &self.tallies[node]
    }

    pub fn suits(&self, candidate: &Candidate<'a>, node: usize) -> bool {
        let node = &self.nodes[node];
        let terms = terms(candidate);
        node.takes_pods()
            && terms.is_some_and(|terms| {
                suits(node, terms, &candidate.group.shape.tolerations, candidate.avoid_soft_taints)
            })
    }

    pub fn has_room(&self, candidate: &Candidate, node: usize) -> bool {
        amounts::fits(&candidate.group.demand, self.free(node))
            && !self.removed.contains(node)
            && self.tallies[node].room_for(&candidate.node_footprint, 1) == 1
    }

    /// The count on the emptiest node that the spread sees, if it sees any.
    pub fn floor(&self, shape: &PodShape, HostSpread { counter, rule, max_floor }: &HostSpread) -> Option<u32> {
        let is_seen = |node: &Node| {
            node.phase != Phase::Leaving
                && (!rule.honor_node_affinity
                    || shape.node_terms.iter().all(|terms| terms.matches_with(|key| node.label(key))))
                && (!rule.honor_taints || OfferingFilter::tolerates(&node.taints, &shape.tolerations, false))
        };
        let mut floor = (*max_floor == 0).then_some(0);
        for node in self.removed.zeroes() {
            if floor == Some(0) {
                break;
            }
            let count = self.tallies[node].count(*counter).min(*max_floor);
            if floor.is_none_or(|floor| count < floor) && is_seen(&self.nodes[node]) {
                floor = Some(count);
            }
        }
        floor
    }

    pub fn keeps_host_spreads(&self, candidate: &Candidate, node: usize) -> bool {
        candidate.host_spreads.iter().all(|spread| {
            let count = self.tallies[node].count(spread.counter) + candidate.node_footprint.added_to(spread.counter);
            let excess = count.saturating_sub(spread.rule.max_skew);
            excess == 0 || self.floor(candidate.group.shape, spread).is_some_and(|floor| excess <= floor)
        })
    }

    pub fn note_spread(&mut self, counter: Counter, max_skew: u32) {
        let (skew, _) = self.host_spreads.entry(counter).or_insert((max_skew, 0));
        *skew = max_skew.min(*skew);
    }

    pub fn with_room(&self, candidate: &Candidate<'a>) -> Vec<usize> {
        let order = &self.fixed.order;
        let Some(terms) = terms(candidate).filter(|_| !order.is_empty()) else { return Vec::new() };
        let key = (terms, &candidate.group.shape.tolerations[..], candidate.avoid_soft_taints);
        let mut known = self.fixed.suitable.borrow_mut();
        let suitable = known.entry(key).or_insert_with_key(|(terms, tolerations, avoid_soft)| {
            let is_suitable = |&node: &usize| suits(&self.nodes[node], terms.iter().copied(), tolerations, *avoid_soft);
            order.iter().copied().filter(is_suitable).collect()
        });
        let fits =
            |&node: &usize| !self.removed.contains(node) && amounts::fits(&candidate.group.demand, self.free(node));
        suitable.iter().copied().filter(fits).collect()
    }

    pub fn take(&mut self, candidate: &Candidate, node: usize) {
        self.use_up(node, &candidate.group.demand);
        self.tallies[node].add(&candidate.node_footprint, 1);
        for spread in &candidate.host_spreads {
            if let Some((_, most)) = self.host_spreads.get_mut(&spread.counter) {
                *most = self.tallies[node].count(spread.counter).max(*most);
            }
        }
    }
}

/// `None` if its volumes rule out every node.
fn terms<'a>(candidate: &Candidate<'a>) -> Option<Vec<&'a NodeTerms>> {
    let group = candidate.group;
    let of_volumes = group.volumes.into_iter().flat_map(|volumes| &volumes.node_terms);
    let all = group.shape.node_terms.iter().chain(of_volumes).chain(candidate.preferred_nodes.iter().copied());
    group.volumes.is_none_or(|volumes| volumes.problem.is_none()).then(|| all.collect())
}

fn suits<'t>(
    node: &Node,
    terms: impl IntoIterator<Item = &'t NodeTerms>,
    tolerations: &[Toleration],
    avoid_soft: bool,
) -> bool {
    OfferingFilter::tolerates(&node.taints, tolerations, avoid_soft)
        && terms.into_iter().all(|terms| terms.matches_with(|key| node.label(key)))
}
