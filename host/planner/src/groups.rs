//! Pending pods in groups of equals, and the rules that each group keeps as its preferences are given up.

use std::cmp::Reverse;
use std::sync::Arc;

use plimsoll_model::{AffinityTerm, NodeTerms, Phase, Pod, PodShape, Preference, Snapshot, Spread, Volumes};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::amounts::{Amounts, Dimensions};

pub struct Group<'a> {
    pub shape: &'a PodShape,
    pub volumes: Option<&'a Volumes>,
    /// Indices into the snapshot's pods.
    pub pods: Vec<usize>,
    pub demand: Amounts,
}

/// Groups, in order, each with those of its pods that need a node.
pub type Waiting = Vec<(usize, Vec<usize>)>;

/// Whether the plan has to find this pod a node: it has none, or its node is leaving.
pub fn needs_node<'a>(snapshot: &'a Snapshot) -> impl Fn(&Pod) -> bool + 'a {
    let leaving: FxHashSet<&str> =
        snapshot.nodes.iter().filter(|node| node.phase == Phase::Leaving).map(|node| &*node.name).collect();
    move |pod| {
        pod.node.as_ref().is_none_or(|node| leaving.contains(&**node) && pod.shape.is_movable() && !pod.is_ending())
    }
}

/// In the order in which they choose: by priority, then largest first. Those with affinity wait for their targets.
pub fn gather<'a>(snapshot: &'a Snapshot, needs_node: impl Fn(&Pod) -> bool) -> (Vec<Group<'a>>, Dimensions<'a>) {
    let mut groups: Vec<Group> = Vec::new();
    let mut known = FxHashMap::default();
    for (index, pod) in snapshot.pods.iter().enumerate().filter(|(_, pod)| needs_node(pod)) {
        let volumes = pod.volumes.as_deref();
        let group = *known.entry((Arc::as_ptr(&pod.shape), volumes)).or_insert_with(|| {
            groups.push(Group { shape: &pod.shape, volumes, pods: Vec::new(), demand: Amounts::new() });
            groups.len() - 1
        });
        groups[group].pods.push(index);
    }
    let dimensions = Dimensions::of(groups.iter().map(|group| (group.shape, group.volumes)));
    for group in &mut groups {
        group.demand = dimensions.demand(group.shape, group.volumes);
    }
    groups.sort_by_cached_key(|group| turn(group.shape, group.volumes));
    (groups, dimensions)
}

/// Pods choose their nodes in this order, and so are evicted in it.
pub fn turn(shape: &PodShape, volumes: Option<&Volumes>) -> impl Ord + use<> {
    // A pod tied to a volume has fewer domains to choose from than its siblings.
    let free_to_move = volumes.is_none_or(|volumes| volumes.node_terms.is_empty());
    // A spread may count pods that don't keep it. It holds in whatever order they are bound if it sees them first.
    let spreads = !shape.spread.is_empty();
    (rank(shape), spreads, free_to_move, Reverse((shape.requests.millicores, shape.requests.memory_bytes)))
}

/// The part of a pod's turn that nothing else overrides.
pub fn rank(shape: &PodShape) -> (bool, Reverse<i32>) {
    let prefers_company = shape.preferences.iter().any(|preference| matches!(preference, Preference::Affinity(_)));
    (prefers_company || !shape.affinity.is_empty(), Reverse(shape.priority))
}

/// A pod's required rules, and those of its preferences that still count as required.
pub struct Rules<'a> {
    pub preferred_nodes: Vec<&'a NodeTerms>,
    pub spread: Vec<&'a Spread>,
    /// The scheduler wants one pod to match every term of a set.
    pub affinity: Vec<&'a [AffinityTerm]>,
    pub anti_affinity: Vec<&'a AffinityTerm>,
    pub avoid_soft_taints: bool,
}

impl<'a> Rules<'a> {
    pub fn new(shape: &'a PodShape, kept: &[&'a Preference], avoid_soft_taints: bool) -> Self {
        let mut rules = Self {
            preferred_nodes: Vec::new(),
            spread: shape.spread.iter().collect(),
            affinity: Some(shape.affinity.as_slice()).filter(|terms| !terms.is_empty()).into_iter().collect(),
            anti_affinity: shape.anti_affinity.iter().collect(),
            avoid_soft_taints,
        };
        for preference in kept {
            match preference {
                Preference::Affinity(term) => rules.affinity.push(std::slice::from_ref(term)),
                Preference::AntiAffinity(term) => rules.anti_affinity.push(term),
                Preference::Node(terms) => rules.preferred_nodes.push(terms),
                Preference::Spread(spread) => rules.spread.push(spread),
            }
        }
        rules
    }
}
