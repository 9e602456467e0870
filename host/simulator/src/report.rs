//! What happened in a run and how it ended. Others' scripts read this as JSON, so fields are only ever added.

use std::collections::BTreeMap;

use plimsoll_cluster::objects::instance_id;
use plimsoll_model::{CapacityType, Price, Time, names};
use serde::Serialize;

use crate::World;
use crate::ec2::{LiveSubnet, Machine};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub seconds: u64,
    pub events: Vec<Happening>,
    pub nodes: Vec<NodeSummary>,
    /// Over the whole run.
    pub instances_launched: usize,
    pub price_per_hour: Price,
    /// In dollars, over the whole run.
    pub cost: f64,
    /// By workload: the seconds for which it wanted a pod and had none that was Ready, once it had had one.
    pub downtime: BTreeMap<String, u64>,
    pub evictions: usize,
    pub pods_running: usize,
    pub pods_waiting: usize,
    pub pods_without_address: usize,
    pub pods_ever_without_address: usize,
    pub subnets: Vec<SubnetUse>,
    pub history: Vec<crate::Sample>,
    pub broken_promises: Vec<String>,
}

#[derive(Clone, Serialize)]
pub struct Happening {
    pub seconds: u64,
    pub reason: String,
    /// Its kind and name. Empty for a step of the scenario.
    pub object: String,
    pub message: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeSummary {
    /// The instance's id, until its Node has joined.
    pub name: String,
    pub node_pool: String,
    pub instance_type: String,
    pub capacity_type: CapacityType,
    pub zone: String,
    pub subnet: String,
    pub image: String,
    pub price_per_hour: Price,
    /// Not counting those of DaemonSets.
    pub pods: usize,
}

#[derive(Serialize)]
pub struct SubnetUse {
    pub id: String,
    pub zone: String,
    pub usable: u32,
    /// Held by the nodes that were launched, and by everything else.
    pub ours: u32,
    pub others: u32,
    pub free: u32,
}

impl Report {
    pub fn of(world: &World, start: Time) -> Self {
        let (index, ec2) = (&world.store.index, &world.ec2);
        let nodes: BTreeMap<_, _> = index
            .nodes
            .iter()
            .filter_map(|(name, node)| Some((instance_id(&node.provider_id)?, (name, node))))
            .collect();
        let node = |machine: &Machine| {
            let (joined, subnet) = (nodes.get(machine.id.as_str()), &ec2.subnets[machine.subnet].subnet);
            let pool = joined
                .and_then(|(_, node)| node.meta.labels.get(names::NODE_POOL))
                .or(machine.tags.get(names::NODE_POOL));
            NodeSummary {
                name: joined.map_or(machine.id.clone(), |(name, _)| name.to_string()),
                node_pool: pool.cloned().unwrap_or_default(),
                instance_type: machine.hardware.name.clone(),
                capacity_type: machine.capacity_type,
                zone: subnet.zone.clone(),
                subnet: subnet.id.clone(),
                image: machine.template.image.clone(),
                price_per_hour: machine.price,
                pods: joined
                    .map_or(0, |(name, _)| index.pods_on(name).filter(|(_, pod)| pod.shape.is_movable()).count()),
            }
        };
        let subnet = |live: &LiveSubnet| {
            let (usable, others, free) = (live.subnet.usable, live.strangers.len() as u32, live.free_with_reserved());
            SubnetUse {
                id: live.subnet.id.clone(),
                zone: live.subnet.zone.clone(),
                usable,
                ours: usable - others - free,
                others,
                free,
            }
        };
        let pods = || index.pods.values().filter(|pod| !pod.finished);
        Self {
            seconds: world.now.since(start).as_secs(),
            events: world.happenings.clone(),
            nodes: ec2.running().map(node).collect(),
            instances_launched: ec2.machines.values().filter(|machine| !machine.template.image.is_empty()).count(),
            price_per_hour: ec2.price(),
            cost: (world.cost * 1e6).round() / 1e6,
            downtime: world.workloads.downtime(world.now),
            evictions: world.happenings.iter().filter(|event| event.reason == "Evicted").count(),
            pods_running: pods().filter(|pod| pod.running && pod.shape.is_movable()).count(),
            pods_waiting: pods().filter(|pod| pod.node.is_none()).count(),
            pods_without_address: pods().filter(|pod| pod.node.is_some() && !pod.running).count(),
            pods_ever_without_address: world.kubelets.ever_stranded.len(),
            subnets: ec2.subnets.iter().map(subnet).collect(),
            history: Vec::new(),
            broken_promises: world.promises.broken.iter().cloned().collect(),
        }
    }
}
