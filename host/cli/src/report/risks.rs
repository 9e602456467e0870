//! What could hurt in a cluster as it stands, whichever autoscaler runs it.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use plimsoll_model::{Node, Snapshot, names};
use plimsoll_simulator::World;
use serde::Serialize;

/// Kubelets count this many slots for pods that use the node's own address.
const HOST_NETWORK_SLOTS: i64 = 2;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Kind {
    UnbackedMaxPods,
    ClosedBudget,
    OneNode,
    OneZone,
    SingleReplica,
}

#[derive(Serialize)]
pub struct Risk {
    pub kind: Kind,
    /// A node, a PodDisruptionBudget or a workload.
    pub subject: String,
}

impl Kind {
    pub fn describe(self) -> &'static str {
        match self {
            Self::UnbackedMaxPods => "Nodes that admit more pods than can get an address",
            Self::ClosedBudget => "PodDisruptionBudgets that never allow an eviction",
            Self::OneNode => "Services with every replica on one node",
            Self::OneZone => "Services with every replica in one zone",
            Self::SingleReplica => "Services with a single replica",
        }
    }
}

/// Sorted by kind.
pub fn find(snapshot: &Snapshot, world: &World) -> Vec<Risk> {
    let mut found: BTreeSet<(Kind, String)> = BTreeSet::new();
    for node in &snapshot.nodes {
        let footprint = node.instance.as_ref().and_then(|instance| world.ec2.footprints.get(instance));
        if footprint
            .is_some_and(|footprint| node.allocatable.pods > i64::from(footprint.most_pods) + HOST_NETWORK_SLOTS)
        {
            found.insert((Kind::UnbackedMaxPods, node.name.to_string()));
        }
    }
    for (key, budget) in &world.store.index.pod_budgets {
        let Some(selector) = &budget.selector else { continue };
        let covered = snapshot
            .pods
            .iter()
            .filter(|pod| pod.shape.namespace == budget.meta.namespace && selector.matches(&pod.shape.labels));
        let pods = covered.count() as u32;
        if pods > 0 && (budget.never_allows() || budget.min_available.is_some_and(|least| least.of(pods) >= pods)) {
            found.insert((Kind::ClosedBudget, key.to_string()));
        }
    }
    let nodes: HashMap<_, _> = snapshot.nodes.iter().map(|node| (&node.name, node)).collect();
    let mut services: BTreeMap<String, Vec<&Node>> = BTreeMap::new();
    for pod in
        snapshot.pods.iter().filter(|pod| !pod.terminating && (pod.shape.deployment.is_some() || pod.shape.stateful))
    {
        if let Some((workload, node)) = pod.workload().zip(pod.node.as_ref().and_then(|name| nodes.get(name))) {
            services.entry(workload).or_default().push(node);
        }
    }
    for (service, homes) in services {
        let share = |key| homes.iter().all(|node| node.label(key) == homes[0].label(key));
        let kinds = [
            (homes.len() == 1, Kind::SingleReplica),
            (share(names::HOSTNAME), Kind::OneNode),
            (share(names::ZONE), Kind::OneZone),
        ];
        found.extend(kinds.into_iter().find(|(holds, _)| *holds).map(|(_, kind)| (kind, service)));
    }
    found.into_iter().map(|(kind, subject)| Risk { kind, subject }).collect()
}

/// For each kind: what it is, how many there are, and the first few.
pub fn rows(risks: &[Risk], named: usize) -> impl Iterator<Item = [String; 3]> {
    risks.chunk_by(|a, b| a.kind == b.kind).map(move |alike| {
        let subjects = plimsoll_model::some_of(alike.iter().map(|risk| &risk.subject), named, ", ");
        [alike[0].kind.describe().into(), alike.len().to_string(), subjects]
    })
}
