//! Chooses the nodes that new pods should avoid, so that ordinary turnover empties them.
//!
//! kube-scheduler prefers the emptiest node, which is the one that should go. It weighs soft taints above that, so the
//! emptier a node is, the more of them it gets.

use plimsoll_model::{DisruptionState, Node, Phase, Snapshot, names};

use super::waste::Usage;

/// A node has one soft taint for each of these that its use is below.
const THRESHOLDS: [f64; names::EMPTYING.len()] = [0.8, 0.6, 0.35];
/// A taint stays until the use is this far above its threshold, so that one pod doesn't keep changing it.
const MARGIN: f64 = 0.05;

/// By node: how many soft taints it should have.
pub fn emptying(snapshot: &Snapshot) -> Vec<usize> {
    let usage = Usage::of(snapshot);
    let taints = |(index, node): (usize, &Node)| {
        if !node.disruption_state.as_ref().is_some_and(|state| may_empty(snapshot, node, state)) {
            return 0;
        }
        let used = usage.shares[index][0].max(usage.shares[index][1]);
        let is_below =
            |&(place, threshold): &(usize, &f64)| used < threshold + if place < node.emptying { MARGIN } else { 0.0 };
        THRESHOLDS.iter().enumerate().filter(is_below).count()
    };
    snapshot.nodes.iter().enumerate().map(taints).collect()
}

/// Whether it would be removed once it is empty.
fn may_empty(snapshot: &Snapshot, node: &Node, state: &DisruptionState) -> bool {
    let consolidates = snapshot.pool_of(node).is_some_and(|pool| {
        pool.disruption.consolidate_after.is_some() && pool.replicas.is_none() && !pool.disruption.paused
    });
    consolidates && node.phase == Phase::Ready && !state.protected && !node.is_prepaid()
}
