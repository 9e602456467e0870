//! Offers refused pods a sample of the nodes that each pool could launch. The nodes are made without the planner.

use plimsoll_cluster::Kind;
use plimsoll_model::{InstanceType, Labels, NodePool, Snapshot, Unplaced, names};
use plimsoll_rig::{Rig, random};
use serde_json::{Value, json};

use super::cluster::{create, delete, nodes_are_up, provide_volumes};

const TYPES: [&str; 9] = [
    "m5.xlarge",
    "m5.4xlarge",
    "c5.2xlarge",
    "m6g.xlarge",
    "m6g.4xlarge",
    "c6g.2xlarge",
    "r5.large",
    "r5.4xlarge",
    "g5.4xlarge",
];

/// Returns how many kinds of pod were tried, and those that were bound, each with its node.
pub fn try_refused<'a>(
    rig: &Rig,
    seed: u64,
    snapshot: &Snapshot,
    refusals: &'a [Unplaced],
) -> (usize, Vec<(&'a Unplaced, String)>) {
    let objects = random::cluster(seed);
    let manifest = |refused: &Unplaced| {
        let name = refused.pod.split_once('/').unwrap().1;
        objects.iter().find(|object| object["kind"] == "Pod" && object["metadata"]["name"] == name).unwrap()
    };
    let mut pods: Vec<(&Unplaced, &Value)> = refusals.iter().map(|refused| (refused, manifest(refused))).collect();
    pods.dedup_by_key(|(_, pod)| &pod["spec"]);
    // Empty nodes would satisfy it, and nobody wants them launched.
    pods.retain(|(_, pod)| !pod["spec"].to_string().contains("minDomains"));
    for refused in refusals {
        delete(rig, Kind::Pod, &refused.pod);
    }
    let is_bounded =
        |pool: &&NodePool| !pool.limits.0.is_empty() || pool.requirements.iter().any(|each| each.min_values.is_some());
    let mut bound = Vec::new();
    // One pool at a time, since a node that a pod can't use still adds a domain to its spread.
    for pool in snapshot.pools.iter().filter(|pool| !pods.is_empty() && pool.name != "related" && !is_bounded(pool)) {
        let nodes = sample_nodes(snapshot, pool, seed);
        for node in &nodes {
            create(rig, node.clone());
        }
        let total = snapshot.nodes.len();
        rig.wait_until("the sample is up", |state| {
            state.index.nodes.len() == total + nodes.len() && nodes_are_up(state)
        });
        for &(refused, pod) in &pods {
            // A pod that fits a node of the cluster needs no launch: the scheduler had yet to try it again.
            let is_sampled = |name: &String| nodes.iter().any(|node| node["metadata"]["name"] == *name);
            bound.extend(node_for(rig, pod, &pool.name).filter(is_sampled).map(|node| (refused, node)));
        }
        for node in &nodes {
            delete(rig, Kind::Node, node["metadata"]["name"].as_str().unwrap());
        }
        rig.wait_until("the sample has gone", |state| state.index.nodes.len() == total);
    }
    (pods.len(), bound)
}

/// Where the scheduler binds a copy of the pod.
fn node_for(rig: &Rig, pod: &Value, suffix: &str) -> Option<String> {
    let mut pod = pod.clone();
    let name = format!("{}-{suffix}", pod["metadata"]["name"].as_str().unwrap());
    let key = format!("{}/{name}", pod["metadata"]["namespace"].as_str().unwrap());
    pod["metadata"]["name"] = name.into();
    create(rig, pod);
    rig.wait_until("the scheduler has tried the copy", |state| {
        provide_volumes(rig, state);
        state.index.pods.get(key.as_str()).is_some_and(|pod| pod.node.is_some() || pod.unschedulable.is_some())
    });
    let node = rig.state().index.pods[key.as_str()].node.as_deref().map(String::from);
    delete(rig, Kind::Pod, &key);
    rig.wait_until("the copy has gone", |state| !state.index.pods.contains_key(key.as_str()));
    node
}

fn sample_nodes(snapshot: &Snapshot, pool: &NodePool, seed: u64) -> Vec<Value> {
    let has_racks = pool.requirements.iter().any(|each| each.key == random::RACK);
    let mut nodes = Vec::new();
    for kind in TYPES.map(|name| snapshot.region.catalog.get(name).unwrap()) {
        for zone in random::ZONES.into_iter().filter(|&zone| Some(zone) != random::failed_zone(seed)) {
            let rack = (1 + nodes.len() % 2).to_string();
            let name = format!("{}-{zone}-{}-{seed}", kind.name().replace('.', "-"), pool.name);
            let mut labels = kind.labels.to_map();
            labels.extend(pool.labels.clone());
            let own = [(names::ZONE, zone), (names::CAPACITY_TYPE, "on-demand"), (names::HOSTNAME, &name)];
            let own = own.into_iter().chain(has_racks.then_some((random::RACK, rack.as_str())));
            labels.extend(own.map(|(key, value)| (key.into(), value.into())));
            if pool.requirements.iter().all(|each| each.allows(labels.get(&each.key).map(String::as_str))) {
                nodes.push(node(&name, kind, &labels, pool));
            }
        }
    }
    nodes
}

/// It has a little less room than a real one.
fn node(name: &str, kind: &InstanceType, labels: &Labels, pool: &NodePool) -> Value {
    let hardware = &kind.hardware;
    let room = json!({
        "cpu": format!("{}m", hardware.vcpus * 1000 - 200),
        "memory": format!("{}Mi", hardware.memory_mib * 3 / 4),
        "pods": "20",
        "nvidia.com/gpu": hardware.gpu.as_ref().map_or(0, |gpu| gpu.count).to_string(),
    });
    json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": labels}, "spec": {"taints": pool.taints},
           "status": {"capacity": room, "allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]}})
}
