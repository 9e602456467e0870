//! What the nodes of all pools add up to, as the `launch-gate` hook is told of it.

use std::rc::Rc;
use std::sync::Arc;

use plimsoll_model::policy::{Hook, Policies, Priced, Total, Totals};
use plimsoll_model::{CapacityType, History, Phase, PodShape, Snapshot};
use rustc_hash::FxHashMap;

#[derive(Clone)]
pub struct Charges<'a> {
    snapshot: &'a Snapshot,
    pub totals: Totals<'a>,
    /// By node: the pods that it is charged to.
    pods: Rc<[Vec<usize>]>,
}

impl<'a> Charges<'a> {
    /// `None` if no policy would read them.
    pub fn of(snapshot: &'a Snapshot, policies: &dyn Policies) -> Option<Self> {
        snapshot.pools.iter().find(|pool| policies.is_named(pool, Hook::LaunchGate))?;
        let names = snapshot.nodes.iter().enumerate().flat_map(|(index, node)| {
            [Some(&node.name), node.claim.as_ref()].into_iter().flatten().map(move |name| (name, index))
        });
        let by_name: FxHashMap<&Arc<str>, usize> = names.collect();
        let mut pods = vec![Vec::new(); snapshot.nodes.len()];
        for (index, pod) in
            snapshot.pods.iter().enumerate().filter(|(_, pod)| pod.shape.is_movable() && !pod.is_ending())
        {
            // A pod that has yet to move to its replacement is charged with that.
            let homes = [&pod.node, &pod.assigned_claim].into_iter().flatten().filter_map(|name| by_name.get(name));
            if let Some(&node) = homes.into_iter().find(|&&node| snapshot.nodes[node].phase != Phase::Leaving) {
                pods[node].push(index);
            }
        }
        let mut charges = Self { snapshot, totals: Totals::default(), pods: pods.into() };
        for node in (0..snapshot.nodes.len()).filter(|&node| snapshot.nodes[node].phase != Phase::Leaving) {
            charges.count_node(node, 1.0);
        }
        let remembered = &snapshot.history.launches;
        let unknown = snapshot
            .nodes
            .iter()
            .filter(|node| node.claim.as_ref().is_none_or(|claim| !remembered.contains_key(claim)));
        let running = unknown.filter_map(|node| Some((node.pool()?, node.disruption_state.as_ref()?.created?)));
        for launch in remembered.values().map(|(pool, at)| (&**pool, *at)).chain(running) {
            if snapshot.now < launch.1 + History::LAUNCHES_KEPT {
                *charges.totals.launches.entry(launch).or_default() += 1;
            }
        }
        Some(charges)
    }

    pub fn launch(&mut self, pool: &'a str, offering: Priced, pods: &[usize]) {
        let node = Total { nodes: 1.0, vcpus: offering.hardware.vcpus.into(), price: offering.list_price.0 as f64 };
        let capacity_type = offering.capacity_type;
        self.charge(
            (pool, if capacity_type == CapacityType::Spot { capacity_type } else { CapacityType::OnDemand }),
            node,
            pods,
            1.0,
        );
        *self.totals.launches.entry((pool, self.snapshot.now)).or_default() += 1;
    }

    pub fn remove_node(&mut self, node: usize) {
        self.count_node(node, -1.0);
    }

    fn count_node(&mut self, index: usize, times: f64) {
        let node = &self.snapshot.nodes[index];
        let Some(pool) = node.pool() else { return };
        let price = self.snapshot.offering_of(node).map_or(0, |offering| offering.list_price.0);
        let total = Total { nodes: 1.0, vcpus: node.capacity.millicores as f64 / 1000.0, price: price as f64 };
        let capacity_type = if node.is_spot() { CapacityType::Spot } else { CapacityType::OnDemand };
        self.charge((pool, capacity_type), total, &self.pods.clone()[index], times);
    }

    fn charge(&mut self, pool: (&'a str, CapacityType), node: Total, pods: &[usize], times: f64) {
        let add = |total: &mut Total, share: f64| {
            total.nodes += node.nodes * share * times;
            total.vcpus += node.vcpus * share * times;
            total.price += node.price * share * times;
        };
        add(self.totals.pools.entry(pool).or_default(), 1.0);
        for (shape, _, share) in workloads(self.snapshot, pods) {
            add(self.totals.namespaces.entry(&shape.namespace).or_default(), share);
        }
    }
}

/// Equal pods of one node, how many there are, and their share of it: the mean of their shares of its pods' CPU and
/// memory.
pub fn workloads<'a>(snapshot: &'a Snapshot, pods: &[usize]) -> Vec<(&'a PodShape, u32, f64)> {
    // A pod that asks for nothing still takes a part.
    let weights =
        |shape: &PodShape| [shape.requests.millicores, shape.requests.memory_bytes].map(|amount| amount.max(1) as f64);
    let shapes = || pods.iter().map(|&pod| &*snapshot.pods[pod].shape);
    let sums = [0, 1].map(|at| shapes().map(|shape| weights(shape)[at]).sum::<f64>());
    let mut workloads: Vec<(&PodShape, u32, f64)> = Vec::new();
    for shape in shapes() {
        let share = f64::midpoint(weights(shape)[0] / sums[0], weights(shape)[1] / sums[1]);
        match workloads.iter_mut().rfind(|(known, ..)| std::ptr::eq(*known, shape)) {
            Some((_, count, sum)) => (*count, *sum) = (*count + 1, *sum + share),
            None => workloads.push((shape, 1, share)),
        }
    }
    workloads
}
