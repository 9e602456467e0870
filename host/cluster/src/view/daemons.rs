//! What running nodes and pods show of DaemonSets that their templates don't.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use plimsoll_model::{DaemonSet, Node, NodePool, Operator, Owner, Phase, Pod, Requirement, Resources, Selector, names};
use rustc_hash::FxHashMap;

use super::View;

impl View<'_> {
    pub(super) fn daemon_sets_as_run(&self, pods: &[Pod], nodes: &[Node], pools: &[NodePool]) -> Vec<DaemonSet> {
        let mut running: FxHashMap<&str, Vec<&Resources>> = FxHashMap::default();
        for pod in pods.iter().filter(|pod| !pod.terminating) {
            if let Owner::DaemonSet(name) = &pod.shape.owner {
                running.entry(name).or_default().push(&pod.shape.requests);
            }
        }
        let mut daemons = self.daemon_sets();
        for daemon in &mut daemons {
            let shape = Arc::make_mut(&mut daemon.shape);
            if let Some(requests) = running.get(daemon.name.as_str()) {
                shape.requests.raise_to(&median(requests));
            }
            for terms in &mut shape.node_terms {
                let late: Vec<Selector> = terms.0.iter().flat_map(|term| by_late_labels(term, nodes, pools)).collect();
                terms.0.extend(late);
            }
        }
        daemons
    }
}

/// Admission or a VPA changes most of a DaemonSet's pods, and one that was resized by hand says nothing of the next.
fn median(requests: &[&Resources]) -> Resources {
    let names: BTreeSet<&str> = requests.iter().flat_map(|each| each.iter()).map(|(name, _)| name).collect();
    let mut median = Resources::default();
    for name in names {
        let mut amounts: Vec<i64> = requests.iter().map(|each| each.get(name)).collect();
        median.set(name, *amounts.select_nth_unstable(requests.len() / 2).1);
    }
    median
}

/// A label that all of a pool's nodes, or all of one type, got after joining will come to the next one too. Returns
/// terms that name those nodes in place of such labels.
fn by_late_labels(term: &Selector, nodes: &[Node], pools: &[NodePool]) -> Vec<Selector> {
    let is_custom = |requirement: &Requirement| {
        !names::is_well_known(names::canonical(&requirement.key)) && !requirement.allows(None)
    };
    let mut terms = Vec::new();
    for pool in pools.iter().filter(|_| term.0.iter().any(is_custom)) {
        let is_set =
            |key: &String| pool.labels.contains_key(key) || pool.requirements.iter().any(|own| own.key == *key);
        let (late, mut rest): (Vec<_>, Vec<_>) =
            term.0.iter().cloned().partition(|each| is_custom(each) && !is_set(&each.key));
        let mut by_type: BTreeMap<&str, bool> = BTreeMap::new();
        let is_witness =
            |node: &&Node| !late.is_empty() && node.phase == Phase::Ready && node.pool() == Some(&pool.name);
        for node in nodes.iter().filter(is_witness) {
            let has_them = late.iter().all(|requirement| requirement.allows(node.label(&requirement.key)));
            *by_type.entry(node.label(names::INSTANCE_TYPE).unwrap_or_default()).or_insert(true) &= has_them;
        }
        let types: Vec<&str> = by_type.iter().filter(|(_, all)| **all).map(|(name, _)| *name).collect();
        if !types.is_empty() {
            rest.push(Requirement::equals(names::NODE_POOL, &pool.name));
            rest.extend(
                (types.len() < by_type.len()).then(|| Requirement::new(names::INSTANCE_TYPE, Operator::In, types)),
            );
            terms.push(Selector(rest));
        }
    }
    terms
}
