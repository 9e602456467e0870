//! Checks a removal again just before its drain, since its replacements took minutes to start.

use std::collections::BTreeMap;
use std::sync::Arc;

use plimsoll_model::policy::Policies;
use plimsoll_model::{Phase, RemovalReason, Snapshot};
use rustc_hash::FxHashMap;

use super::Budgets;
use super::blockers::Blockers;
use super::stranding::stranded;
use crate::Options;

#[derive(Clone, Debug, PartialEq)]
pub enum Doubt {
    /// A node for one of its pods isn't ready yet, or nodes that are being terminated use up the budget.
    Wait,
    CallOff(String),
}

/// The doubts about these nodes, which the snapshot shows as leaving. One that is not listed may be drained.
pub fn confirm(
    snapshot: &Snapshot,
    removals: &BTreeMap<Arc<str>, RemovalReason>,
    policies: &mut dyn Policies,
    options: &Options,
) -> BTreeMap<Arc<str>, Doubt> {
    let (mut blockers, budgets) = (Blockers::new(snapshot), Budgets::new(snapshot));
    let plan = crate::provision(snapshot, policies, options);
    let phases: FxHashMap<&str, Phase> = snapshot.nodes.iter().map(|node| (&*node.name, node.phase)).collect();
    let homes: FxHashMap<&str, Phase> =
        plan.place.iter().filter_map(|each| Some((&*each.pod, *phases.get(&*each.node)?))).collect();
    let refusals: FxHashMap<&str, _> = plan.unschedulable.iter().map(|each| (&*each.pod, &each.refusal)).collect();
    let stranded = stranded(snapshot, &plan, policies);
    let mut terminating: FxHashMap<Option<&str>, u32> = FxHashMap::default();
    for node in snapshot.nodes.iter().filter(|node| node.initialized_at.is_some()) {
        *terminating.entry(node.pool()).or_default() +=
            u32::from(node.disruption_state.as_ref().is_some_and(|state| state.terminating));
    }
    let mut doubt = |index: usize, reason: RemovalReason| {
        let node = &snapshot.nodes[index];
        let found = snapshot.pools.iter().enumerate().find(|(_, pool)| node.pool() == Some(&pool.name));
        let (Some((pool_index, pool)), Some(state)) = (found, &node.disruption_state) else {
            return Some(Doubt::CallOff("its NodePool can no longer be used".into()));
        };
        let closed = || (budgets.most(pool_index, reason) == 0).then(|| budgets.describe(pool_index, reason));
        let obstacle = blockers.of(index, state, pool, reason).or_else(closed);
        if let Some(why) = obstacle.or_else(|| blockers.vetoes(pool, &[(index, reason)], policies).pop().flatten()) {
            return Some(Doubt::CallOff(why));
        }
        let going = terminating.entry(node.pool()).or_default();
        let mut waits = *going >= budgets.most(pool_index, reason);
        for pod in blockers.movable(index).into_iter().map(|pod| &snapshot.pods[pod]) {
            let why = match (refusals.get(&*pod.name), homes.get(&*pod.name)) {
                _ if reason == RemovalReason::Empty && pod.shape.disruption_cost() > 0.0 => "has come to it".into(),
                (Some(refusal), _) => format!("would have no node. {:?}: {refusal}", refusal.reason()),
                (None, Some(Phase::Ready)) => match stranded.get(&pod.name) {
                    Some(why) => why.clone(),
                    None => continue,
                },
                _ if reason.is_consolidation() => "no longer fits on the nodes that are ready".into(),
                _ => {
                    waits = true;
                    continue;
                }
            };
            return Some(Doubt::CallOff(format!("pod {} {why}", pod.name)));
        }
        *going += u32::from(!waits);
        waits.then_some(Doubt::Wait)
    };
    let asked =
        snapshot.nodes.iter().enumerate().filter_map(|(index, node)| Some((index, node, *removals.get(&node.name)?)));
    asked.filter_map(|(index, node, reason)| Some((node.name.clone(), doubt(index, reason)?))).collect()
}
