//! Existing and in-flight nodes, and the room left on them.

use plimsoll_model::{Node, NodeTerms, Owner, Phase, PodShape, Toleration};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Setting;
use super::candidate::Candidate;
use crate::amounts::{self, Amounts};
use crate::offerings::OfferingFilter;
use crate::topology::{Counted, DomainCounts, Footprint, Tally, Zoned};

pub struct Hosts<'a> {
    nodes: &'a [Node],
    free: Vec<Amounts>,
    tallies: Vec<Tally>,
    by_claim: FxHashMap<&'a str, usize>,
    /// The nodes that take pods and have a slot, last choice first.
    order: Vec<usize>,
    suitable: FxHashMap<NodeFilter<'a>, Vec<usize>>,
}

/// A pod's node terms, its tolerations, and whether it avoids soft taints.
type NodeFilter<'a> = (Vec<&'a NodeTerms>, &'a [Toleration], bool);

impl<'a> Hosts<'a> {
    /// Also enters every pod that stays where it is into the domain counts.
    pub fn new(
        setting: &Setting<'a>,
        offering_filter: &mut OfferingFilter<'a>,
        domain_counts: &mut DomainCounts,
    ) -> Self {
        let snapshot = offering_filter.snapshot;
        let nodes = &snapshot.nodes;
        let allocatable = |node: &Node| {
            setting
                .dimensions
                .supply(&node.allocatable, node.pod_addresses, |driver| node.volume_limits.get(driver).copied())
                .collect()
        };
        let mut hosts = Self {
            nodes,
            free: nodes.iter().map(allocatable).collect(),
            tallies: vec![Tally::default(); nodes.len()],
            by_claim: nodes
                .iter()
                .enumerate()
                .filter_map(|(index, node)| Some((node.claim.as_deref()?, index)))
                .collect(),
            order: Vec::new(),
            suitable: FxHashMap::default(),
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
                .or_insert_with(|| setting.dimensions.demand(&pod.shape, volumes));
            amounts::add(&mut hosts.free[node], demand, -1);
            hosts.count(setting, offering_filter, domain_counts, &pod.shape, pod.terminating, node);
        }
        for daemon in &snapshot.daemon_sets {
            let demand = setting.dimensions.demand(&daemon.shape, None);
            for (index, node) in
                staying().filter(|&(index, _)| !running_daemons.contains(&(index, daemon.name.as_str())))
            {
                if suits(node, &daemon.shape.node_terms, &daemon.shape.tolerations, false) {
                    amounts::add(&mut hosts.free[index], &demand, -1);
                    hosts.count(setting, offering_filter, domain_counts, &daemon.shape, false, index);
                }
            }
        }
        hosts.order =
            (0..nodes.len()).filter(|&node| nodes[node].takes_pods() && hosts.free[node][amounts::SLOTS] > 0).collect();
        hosts.order.sort_by_key(|&node| std::cmp::Reverse((nodes[node].phase == Phase::Starting, &nodes[node].name)));
        hosts
    }

    fn count(
        &mut self,
        setting: &Setting<'a>,
        offering_filter: &mut OfferingFilter,
        domain_counts: &mut DomainCounts,
        shape: &'a PodShape,
        terminating: bool,
        node: usize,
    ) {
        let counters = setting.counters;
        let mut footprint = Footprint::default();
        for &counter in counters.marks(shape) {
            if !terminating || !matches!(counters.all[counter], Counted::Spread { .. }) {
                domain_counts.add(counter, Zoned::Node(node), &mut offering_filter.masks);
                footprint.adds.extend(counters.is_local(counter).then_some((counter, 1)));
            }
        }
        for counter in shape.anti_affinity.iter().map(|term| counters.id(&Counted::term(term))) {
            if counters.is_local(counter) {
                footprint.cap(counter, 0)
            } else {
                domain_counts.add_repeller(counter, Zoned::Node(node))
            }
        }
        self.tallies[node].add(&footprint, 1);
    }

    pub fn by_claim(&self, claim: &str) -> Option<usize> {
        self.by_claim.get(claim).copied()
    }

    /// The node, ranked as kube-scheduler's default scoring would: by its free shares of CPU and memory.
    pub fn emptiness(&self, node: usize) -> (i64, std::cmp::Reverse<usize>) {
        let (free, all) = (&self.free[node], &self.nodes[node].allocatable);
        let share = |free: i64, all: i64| (1000.0 * free as f64 / all.max(1) as f64) as i64;
        (
            share(free[amounts::CPU], all.millicores).saturating_add(share(free[amounts::MEMORY], all.memory_bytes)),
            std::cmp::Reverse(node),
        )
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
        amounts::fits(&candidate.group.demand, &self.free[node])
            && self.tallies[node].room_for(&candidate.footprint, 1) == 1
    }

    pub fn with_room(&mut self, candidate: &Candidate<'a>) -> Vec<usize> {
        let Some(terms) = terms(candidate).filter(|_| !self.order.is_empty()) else { return Vec::new() };
        let key = (terms, &candidate.group.shape.tolerations[..], candidate.avoid_soft_taints);
        let suitable = self.suitable.entry(key).or_insert_with_key(|(terms, tolerations, avoid_soft)| {
            self.order
                .iter()
                .copied()
                .filter(|&node| suits(&self.nodes[node], terms.iter().copied(), tolerations, *avoid_soft))
                .collect()
        });
        suitable.iter().copied().filter(|&node| amounts::fits(&candidate.group.demand, &self.free[node])).collect()
    }

    pub fn take(&mut self, candidate: &Candidate, node: usize) {
        amounts::add(&mut self.free[node], &candidate.group.demand, -1);
        self.tallies[node].add(&candidate.footprint, 1);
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
