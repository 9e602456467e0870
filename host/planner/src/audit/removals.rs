//! Checks that a plan removes only what it may.

use plimsoll_model::{Node, Phase, Plan, Pod, Removal, RemovalReason, Snapshot};
use rustc_hash::FxHashMap;

/// `snapshot` is as it was before the plan.
pub fn removals(snapshot: &Snapshot, plan: &Plan) -> Vec<String> {
    let nodes: FxHashMap<&str, &Node> = snapshot.nodes.iter().map(|node| (&*node.name, node)).collect();
    let mut faults = Vec::new();
    let mut voluntary: FxHashMap<&str, (&Removal, bool)> = FxHashMap::default();
    let surplus = plan.remove.iter().filter(|removal| removal.reason == RemovalReason::Surplus);
    let surplus: rustc_hash::FxHashSet<&str> = surplus.map(|removal| &*removal.node).collect();
    for removal in &plan.remove {
        let Some(state) = nodes.get(&*removal.node).and_then(|node| node.disruption_state.as_ref()) else {
            faults.push(format!("{} is not a node of ours", removal.node));
            continue;
        };
        faults.extend(state.doubt().map(|doubt| format!("{} goes although {doubt}", removal.node)));
        if removal.reason.is_consolidation() && nodes[&*removal.node].is_prepaid() {
            faults.push(format!("{} is prepaid, so removing it saves nothing", removal.node));
        }
        if removal.reason == RemovalReason::Expired && state.expires().is_none_or(|expires| snapshot.now < expires) {
            faults.push(format!("{} has not expired", removal.node));
        }
        if removal.reason == RemovalReason::Surplus {
            let pool = snapshot.pool_of(nodes[&*removal.node]);
            let stays = |node: &&Node| {
                node.phase != Phase::Leaving
                    && node.pool() == pool.map(|pool| pool.name.as_str())
                    && !surplus.contains(&*node.name)
            };
            let is_needed = pool
                .and_then(|pool| pool.replicas)
                .is_none_or(|replicas| snapshot.nodes.iter().filter(stays).count() < replicas as usize);
            faults.extend((is_needed || state.protected).then(|| format!("{} is not surplus", removal.node)));
        } else if !(removal.reason == RemovalReason::Expired && removal.at_once) {
            faults.extend(state.protected.then(|| format!("{} may not be disrupted", removal.node)));
            voluntary.insert(&removal.node, (removal, removal.reason.is_consolidation() || !state.has_deadline));
        }
    }
    let mut exhausted: FxHashMap<&str, Vec<_>> = FxHashMap::default();
    for budget in snapshot.pod_budgets.iter().filter(|budget| budget.allowed == 0) {
        exhausted.entry(&budget.namespace).or_default().push(budget);
    }
    let homeless: rustc_hash::FxHashSet<&str> = plan.unschedulable.iter().map(|each| &*each.pod).collect();
    let is_kept = |pod: &Pod| {
        let mut budgets = exhausted.get(pod.shape.namespace.as_str()).into_iter().flatten();
        pod.shape.protection.holds(pod.started, snapshot.now)
            || (pod.ready
                && !pod.surges
                && budgets.any(|budget| budget.selector.matches(&pod.shape.labels))
                && pod.shape.is_drained())
    };
    for pod in snapshot.pods.iter().filter(|pod| !pod.is_ending()) {
        let Some((removal, pods_can_block)) = pod.node.as_deref().and_then(|node| voluntary.get(node)) else {
            continue;
        };
        if *pods_can_block && is_kept(pod) {
            faults.push(format!("{} may not be evicted from {}", pod.name, removal.node));
        }
        if !removal.at_once && homeless.contains(&*pod.name) {
            faults.push(format!("{} has nowhere to go from {}", pod.name, removal.node));
        }
    }
    for pool in &snapshot.pools {
        let own = || {
            snapshot.nodes.iter().filter(|node| {
                node.disruption_state.is_some() && node.phase != Phase::Starting && node.pool() == Some(&pool.name)
            })
        };
        let going: Vec<RemovalReason> = own().filter_map(|node| Some(voluntary.get(&*node.name)?.0.reason)).collect();
        let total = own().count() as u32;
        for budget in &pool.disruption.budgets {
            let applying: Vec<_> = [RemovalReason::Expired]
                .into_iter()
                .chain(RemovalReason::VOLUNTARY)
                .filter(|&reason| budget.applies(reason, snapshot.now))
                .collect();
            let counted = going.iter().filter(|reason| applying.contains(reason)).count();
            if counted > budget.nodes.of(total) as usize {
                faults.push(format!("{counted} nodes of {} go, and a budget allows {}", pool.name, budget.nodes));
            }
        }
        faults.extend(
            (pool.disruption.paused && !going.is_empty()).then(|| format!("disruption of {} is paused", pool.name)),
        );
    }
    faults
}
