//! Chooses the nodes that a static pool has too many of.

use plimsoll_model::{Node, NodePool, Snapshot};

use crate::standing::staying;

/// `movable` has each node's pods, and `going` the nodes that go anyway. Budgets don't apply.
pub fn surplus(snapshot: &Snapshot, pool: &NodePool, movable: &[Vec<usize>], going: &[usize]) -> Vec<usize> {
    let Some(replicas) = pool.replicas.filter(|_| !pool.disruption.paused) else { return Vec::new() };
    let own: Vec<(usize, &Node)> = staying(snapshot, pool).filter(|(index, _)| !going.contains(index)).collect();
    let rank = |&(index, node): &(usize, &Node)| {
        let state = node.disruption_state.as_ref().filter(|state| !state.protected && state.doubt().is_none())?;
        let pods = || movable[index].iter().map(|&pod| &snapshot.pods[pod]);
        let life_left =
            state.expires().zip(state.lifetime).map_or(1.0, |(end, all)| end.since(snapshot.now).div_duration_f64(all));
        let cost = pods().map(|pod| pod.shape.disruption_cost()).sum::<f64>() * life_left;
        let is_protected = pods().any(|pod| pod.shape.protection.holds(pod.started, snapshot.now));
        Some((node.instance.is_some(), is_protected, !movable[index].is_empty(), (cost * 1000.0) as u64, index))
    };
    let mut ranked: Vec<_> = own.iter().filter_map(rank).collect();
    ranked.sort_unstable();
    ranked.into_iter().take(own.len().saturating_sub(replicas as usize)).map(|(.., index)| index).collect()
}
