//! The gauges that describe the cluster as a snapshot shows it, under Karpenter's names.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::AtomicU64;

use plimsoll_model::{Node, Phase, Resources, Snapshot, names};
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use super::{By, add};

type Amounts = By<Gauge<f64, AtomicU64>>;

pub struct ClusterGauges {
    pub synced: Gauge,
    nodes: Gauge,
    pending: Gauge,
    allocatable: Amounts,
    requests: Amounts,
    usage: Amounts,
    limit: Amounts,
}

impl ClusterGauges {
    pub fn new(all: &mut Registry) -> Self {
        Self {
            synced: add(all, "karpenter_cluster_state_synced", "Whether the whole cluster has been seen"),
            nodes: add(all, "karpenter_cluster_state_node_count", "Nodes, and claims that have none yet"),
            pending: add(all, "karpenter_scheduler_queue_depth", "Pods that wait for a node"),
            allocatable: add(all, "karpenter_nodes_allocatable", "What a node offers to pods"),
            requests: add(all, "karpenter_nodes_total_pod_requests", "What a node's pods request"),
            usage: add(all, "karpenter_nodepools_usage", "The capacity of a pool's nodes"),
            limit: add(all, "karpenter_nodepools_limit", "A pool's limit"),
        }
    }

    pub fn describe(&self, snapshot: &Snapshot) {
        for gauges in [&self.allocatable, &self.requests, &self.usage, &self.limit] {
            gauges.clear();
        }
        self.nodes.set(snapshot.nodes.len() as i64);
        self.pending.set(snapshot.pods.iter().filter(|pod| pod.node.is_none()).count() as i64);
        let mut requested: HashMap<&str, Resources> = HashMap::with_capacity(snapshot.nodes.len());
        for (node, pod) in snapshot.pods.iter().filter_map(|pod| Some((pod.node.as_deref()?, pod))) {
            *requested.entry(node).or_default() += &pod.shape.requests;
        }
        let mut used: BTreeMap<&str, Resources> = BTreeMap::new();
        for node in &snapshot.nodes {
            let labels = node_labels(node);
            set(&self.allocatable, &labels, node.allocatable.iter());
            set(&self.requests, &labels, requested.get(&*node.name).into_iter().flat_map(Resources::iter));
            if let Some(pool) = node.pool().filter(|_| node.phase != Phase::Leaving) {
                let used = used.entry(pool).or_default();
                *used += &node.capacity;
                used.set(names::NODES, used.get(names::NODES) + 1);
            }
        }
        for (pool, used) in used {
            set(&self.usage, &[("nodepool", pool.into())], used.iter());
        }
        for pool in &snapshot.pools {
            set(
                &self.limit,
                &[("nodepool", pool.name.clone())],
                pool.limits.0.iter().map(|(name, &limit)| (name.as_str(), limit)),
            );
        }
    }
}

fn node_labels(node: &Node) -> [(&'static str, String); 5] {
    let keys = [
        ("node_name", names::HOSTNAME),
        ("nodepool", names::NODE_POOL),
        ("instance_type", names::INSTANCE_TYPE),
        ("capacity_type", names::CAPACITY_TYPE),
        ("zone", names::ZONE),
    ];
    keys.map(|(label, key)| {
        (label, if key == names::HOSTNAME { &node.name } else { node.label(key).unwrap_or_default() }.to_owned())
    })
}

fn set<'a>(gauges: &Amounts, labels: &[(&'static str, String)], amounts: impl Iterator<Item = (&'a str, i64)>) {
    for (name, amount) in amounts {
        let labels = [labels, &[("resource_type", name.replace('-', "_"))]].concat();
        gauges.get_or_create(&labels).set(amount as f64 / if name == names::CPU { 1000.0 } else { 1.0 });
    }
}
