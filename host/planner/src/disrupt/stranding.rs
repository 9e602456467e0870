//! Finds the running pods that a plan would move to where they may not be able to run.

use std::collections::BTreeMap;
use std::sync::Arc;

use plimsoll_model::policy::{OverheadQuery, Policies};
use plimsoll_model::{Hardware, Launch, Phase, Plan, Snapshot};
use rustc_hash::FxHashMap;

use super::addresses::short_of_addresses;

/// One node's word for a resource may be a patch by hand.
const MIN_WITNESSES: usize = 2;

/// By pod, the reason. It reads on from the pod's name.
pub fn stranded(world: &Snapshot, plan: &Plan, policies: &mut dyn Policies) -> BTreeMap<Arc<str>, String> {
    let mut found = BTreeMap::new();
    if plan.place.is_empty() && plan.launch.is_empty() {
        return found;
    }
    let needs_node = crate::groups::needs_node(world);
    let planned: FxHashMap<&str, _> =
        world.pods.iter().filter(|pod| needs_node(pod)).map(|pod| (&*pod.name, pod)).collect();
    let moved = |name: &str| planned.get(name).filter(|pod| pod.node.is_some());
    let short = short_of_addresses(world, plan, &planned, policies);
    for placed in plan.place.iter().filter(|each| moved(&each.pod).is_some_and(|pod| !pod.shape.host_network)) {
        if let Some(why) = short.get(&*placed.node) {
            found.insert(placed.pod.clone(), format!("would go to {}, {why}", placed.node));
        }
    }
    for launch in &plan.launch {
        for resource in launch.requests.extended.keys().filter(|name| !is_certain(world, launch, name, policies)) {
            for pod in
                launch.pods.iter().filter_map(|pod| moved(pod)).filter(|pod| pod.shape.requests.get(resource) > 0)
            {
                let why = format!("needs {resource}, which too few nodes have to show that a new one would");
                found.insert(pod.name.clone(), why);
            }
        }
    }
    found
}

/// Whether the launched node is sure to have an extended resource that it is predicted to.
fn is_certain(world: &Snapshot, launch: &Launch, resource: &str, policies: &mut dyn Policies) -> bool {
    let mut witnesses = world.nodes.iter().filter(|node| {
        node.pool() == Some(&launch.pool) && node.allocatable.get(resource) > 0 && node.phase != Phase::Starting
    });
    if Hardware::provides(resource) || witnesses.nth(MIN_WITNESSES - 1).is_some() {
        return true;
    }
    // A policy may know of it without having seen it.
    let pool = world.pools.iter().find(|pool| pool.name == launch.pool);
    let Some((pool, instance_type)) = pool.zip(world.region.catalog.get(&launch.first().instance_type)) else {
        return false;
    };
    let query = OverheadQuery { types: &[&instance_type.hardware], observations: &[], cni: &world.cni };
    policies
        .overhead(pool, &query)
        .is_ok_and(|answer| answer.nodes.iter().all(|node| node.allocatable.get(resource) > 0))
}
