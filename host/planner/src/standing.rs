//! Nodes that are wanted whether or not any pod is: a static pool's replicas, and standalone claims.
//!
//! Each is planned as a made-up pod that needs a new node of its pool to itself, so it obeys every policy and quota.

use std::collections::BTreeMap;
use std::sync::Arc;

use plimsoll_model::policy::Policies;
use plimsoll_model::{
    HostPort, Launch, Node, NodePool, NodeTerms, Phase, Plan, Pod, PodShape, Purpose, Requirement, Resources, Selector,
    Snapshot, Toleration, names,
};

use crate::provision::for_pods;
use crate::{Options, audit};

/// Of one pool in one plan. A later plan launches the rest.
const MAX_LAUNCHES: usize = 5000;

/// The pool's nodes that are not leaving.
pub fn staying<'a>(snapshot: &'a Snapshot, pool: &'a NodePool) -> impl Iterator<Item = (usize, &'a Node)> {
    snapshot
        .nodes
        .iter()
        .enumerate()
        .filter(|(_, node)| node.phase != Phase::Leaving && node.pool() == Some(&pool.name))
}

pub fn plan(snapshot: &Snapshot, policies: &mut dyn Policies, options: &Options) -> Plan {
    let (mut pools, mut pods, mut purposes, mut unfilled) = (Vec::new(), Vec::new(), BTreeMap::new(), BTreeMap::new());
    let mut want = |purpose: Purpose, pool: &NodePool, requests: &Resources, nodes: usize| {
        let shape = Arc::new(alone_in(pool, requests));
        for name in (0..nodes.min(MAX_LAUNCHES)).map(|number| Arc::<str>::from(format!("{}/{number}", pool.name))) {
            purposes.insert(name.clone(), purpose.clone());
            pods.push(Pod { name, shape: shape.clone(), ..Pod::default() });
        }
        pools.push(NodePool { replicas: None, ..pool.clone() });
    };
    for (pool, replicas) in snapshot.pools.iter().filter_map(|pool| Some((pool, pool.replicas? as usize))) {
        let missing = replicas.saturating_sub(staying(snapshot, pool).count());
        want(Purpose::Replicas(pool.name.as_str().into()), pool, &Resources::default(), missing);
    }
    for (name, claim) in &snapshot.standalone {
        match claim {
            Ok(claim) => want(Purpose::Claim(name.clone()), &claim.pool, &claim.requests, 1),
            Err(why) => drop(unfilled.insert(Purpose::Claim(name.clone()), why.clone())),
        }
    }
    if pods.is_empty() {
        return Plan { unfilled, ..Plan::default() };
    }
    let nodes = snapshot.nodes.iter().map(|node| Node { cordoned: true, ..node.clone() }).collect();
    let made_up = Snapshot { pools, pods, nodes, broken_pools: BTreeMap::new(), ..snapshot.clone() };
    let mut plan = for_pods(&made_up, policies, options);
    audit::strike_faults(&made_up, &mut plan);
    for launch in &mut plan.launch {
        launch.purpose = purposes[&launch.pods[0]].clone();
        launch.pods.clear();
        launch.requests.pods -= 1;
        if let Purpose::Claim(name) = &launch.purpose {
            (launch.name, launch.pool) = (name.to_string(), String::new());
            launch.labels.remove(names::NODE_POOL);
        }
    }
    unfilled.extend(
        plan.unschedulable
            .drain(..)
            .map(|each| (purposes[&each.pod].clone(), format!("{:?}: {}", each.refusal.reason(), each.refusal))),
    );
    Plan { unfilled, ..plan }
}

fn alone_in(pool: &NodePool, requests: &Resources) -> PodShape {
    PodShape {
        requests: Resources { pods: 1, ..requests.clone() },
        node_terms: vec![NodeTerms(vec![Selector(vec![Requirement::equals(names::NODE_POOL, &pool.name)])])],
        tolerations: vec![Toleration { key: String::new(), value: None, effect: None }],
        // No DaemonSet can hold this port, and no node can hold it twice.
        host_ports: vec![HostPort { protocol: String::new(), port: 0, address: None }],
        ..PodShape::default()
    }
}

/// No node can have such a name.
fn node_name(launch: &Launch) -> Arc<str> {
    format!("(new) {}", launch.name).into()
}

/// The snapshot once these launches have been made.
pub fn with_launched(snapshot: &Snapshot, standing: &Plan) -> Snapshot {
    let mut snapshot = snapshot.clone();
    for launch in &standing.launch {
        let (first, pool) = (launch.first(), snapshot.pools.iter().find(|pool| pool.name == launch.pool));
        let Some(kind) = snapshot.region.catalog.get(&first.instance_type) else { continue };
        let mut labels = launch.labels.clone();
        labels.extend(kind.labels.to_map().into_iter().chain([(names::ZONE.into(), first.zone.clone())]));
        let volumes = pool.and_then(|pool| pool.attach_limit(names::EBS_DRIVER, &kind.hardware));
        let node = Node {
            name: node_name(launch),
            labels: labels.into(),
            taints: pool.map(|pool| pool.taints.clone()).unwrap_or_default(),
            capacity: first.capacity.clone(),
            allocatable: first.allocatable.clone(),
            pod_addresses: Some(first.pod_addresses),
            volume_limits: volumes.map(|most| (names::EBS_DRIVER.into(), most)).into_iter().collect(),
            phase: Phase::Starting,
            cordoned: pool.is_none(),
            debits: launch.debits.clone(),
            growth: first.growth.clone(),
            ..Node::default()
        };
        snapshot.nodes.push(node);
    }
    snapshot
}

/// `plan` was made on `with_launched`.
pub fn merge(mut standing: Plan, mut plan: Plan, snapshot: &Snapshot) -> Plan {
    for launch in &mut standing.launch {
        let name = node_name(launch);
        launch.pods.extend(plan.place.extract_if(.., |each| each.node == name).map(|each| each.pod));
        if !launch.pods.is_empty() {
            // The others may not hold them.
            launch.options.truncate(1);
            for pod in snapshot.pods.iter().filter(|pod| launch.pods.contains(&pod.name)) {
                launch.requests += &pod.shape.requests;
            }
        }
    }
    plan.launch.splice(..0, standing.launch);
    plan.notices.extend(standing.notices);
    plan.audit_faults.extend(standing.audit_faults);
    Plan { unfilled: standing.unfilled, ..plan }
}
