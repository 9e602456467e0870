//! Keeps consolidation from flapping when kube-scheduler doesn't put pods where they were planned.
//!
//! Each move is held against the price that it promised. One that falls well short doubles what the next must save,
//! until the load changes. So under a steady load every move lowers the price or raises the bar, and moves end.

use std::collections::BTreeSet;

use plimsoll_model::{Phase, Plan, Price, RemovalReason, Snapshot};

/// A change in requests beyond this share is a new load, of which past moves say nothing.
const NEW_LOAD: f64 = 0.02;

#[derive(Default)]
pub struct ConsolidationDamper {
    doublings: u32,
    load: [f64; 2],
    /// The highest list price at which the last move counts as having paid.
    promise: Option<f64>,
}

impl ConsolidationDamper {
    /// For a cluster in which no move is under way. Returns how often to double the least saving.
    pub fn judge(&mut self, snapshot: &Snapshot) -> u32 {
        let (load, promise) = (load(snapshot), self.promise.take());
        if load.iter().zip(self.load).any(|(now, before)| (now - before).abs() > before * NEW_LOAD) {
            (self.doublings, self.load) = (0, load);
        } else if promise.is_some_and(|promise| list_price(snapshot, |_| true) > promise) {
            self.doublings += 1;
            tracing::info!(
                doublings = self.doublings,
                "a consolidation saved much less than planned, so the next must promise more"
            );
        }
        self.doublings
    }

    pub fn note(&mut self, snapshot: &Snapshot, plan: &Plan) {
        if plan.remove.iter().all(|removal| removal.reason != RemovalReason::Underutilized) {
            return;
        }
        let removed: BTreeSet<&str> = plan.remove.iter().map(|removal| &*removal.node).collect();
        let catalog = &snapshot.region.catalog;
        let launched = plan.launch.iter().filter_map(|launch| {
            catalog.get(&launch.first().instance_type)?.price(&launch.first().zone, launch.capacity_type)
        });
        let saving =
            f64::from(plan.remove.iter().filter_map(|removal| removal.price).sum::<Price>()) - f64::from(plan.price());
        self.promise = Some(
            list_price(snapshot, |node| !removed.contains(node))
                + f64::from(launched.sum::<Price>())
                + saving.abs() * 0.75,
        );
    }
}

fn list_price(snapshot: &Snapshot, counts: impl Fn(&str) -> bool) -> f64 {
    let staying = snapshot
        .nodes
        .iter()
        .filter(|node| node.disruption_state.is_some() && node.phase != Phase::Leaving && counts(&node.name));
    staying
        .filter_map(|node| node.offering(&snapshot.region.catalog))
        .map(|offering| offering.list_price)
        .sum::<Price>()
        .into()
}

/// CPU and memory.
fn load(snapshot: &Snapshot) -> [f64; 2] {
    let requests =
        snapshot.pods.iter().filter(|pod| pod.shape.is_movable() && !pod.terminating).map(|pod| &pod.shape.requests);
    requests.fold([0.0; 2], |[cpu, memory], each| [cpu + each.millicores as f64, memory + each.memory_bytes as f64])
}
