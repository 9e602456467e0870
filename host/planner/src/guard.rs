//! Finds running nodes that can't give another pod an address.

use std::sync::Arc;

use plimsoll_model::policy::{AddressDemand, NodesQuery, Policies, RunningNode};
use plimsoll_model::{Node, Phase, Pod, Region, Snapshot, names};
use rustc_hash::FxHashMap;

use crate::Ledger;

#[derive(Clone, Debug, PartialEq)]
pub struct Exhausted {
    pub node: Arc<str>,
    /// The subnet that would have to supply its next address.
    pub subnet: String,
    pub free: u32,
    /// Pods that need an address, and addresses that the node holds for them.
    pub pods: u32,
    pub held: u32,
    /// Whether the scheduler could bind another pod there.
    pub has_slots: bool,
}

/// A node's pods, by what they take of its addresses.
#[derive(Clone, Copy, Default)]
pub(crate) struct PodCounts {
    addressed: u32,
    branch: u32,
    host_network: u32,
}

impl PodCounts {
    pub fn add(&mut self, pod: &Pod) {
        *(if pod.shape.host_network { &mut self.host_network } else { &mut self.addressed }) += 1;
        self.branch += u32::from(!pod.shape.host_network && pod.shape.requests.get(names::POD_ENI) > 0);
    }

    /// `None` for a node of no known instance type.
    pub fn demand<'a>(self, node: &Node, snapshot: &'a Snapshot) -> Option<AddressDemand<'a>> {
        let max_pods = u32::try_from(node.allocatable.pods).ok()?;
        Some(AddressDemand {
            hardware: &snapshot.region.catalog.get(node.label(names::INSTANCE_TYPE)?)?.hardware,
            windows: node.label(names::OS) == Some("windows"),
            pods: self.addressed,
            branch_pods: self.branch,
            interfaces: snapshot.pool_of(node).map(|pool| pool.class.interface_counts()).unwrap_or_default(),
            host_network_pods: self.host_network,
            max_pods,
            pod_addresses: node.pod_addresses.unwrap_or(max_pods),
        })
    }
}

pub fn exhausted(snapshot: &Snapshot, policies: &mut dyn Policies) -> Vec<Exhausted> {
    // Closing a subnet stops our launches, not the CNI, so it is left out here.
    let region = Region { closed_subnets: Vec::new(), ..snapshot.region.clone() };
    let ledger = Ledger::new(&region, &snapshot.cni, &snapshot.nodes);
    let mut counts: FxHashMap<&str, PodCounts> = FxHashMap::default();
    for pod in &snapshot.pods {
        let Some(node) = &pod.node else { continue };
        counts.entry(node).or_default().add(pod);
    }

    let mut found = Vec::new();
    for pool in &snapshot.pools {
        let running = |node| {
            let node: &Node = node;
            let holding = region.network.holdings.get(node.instance.as_ref()?)?;
            let demand = counts.get(&*node.name).copied().unwrap_or_default().demand(node, snapshot)?;
            let pod_subnet = snapshot.cni.pod_subnet(|key| node.label(key), &pool.annotations);
            ledger.account(&holding.subnet)?;
            Some((node, RunningNode { demand, subnet: &holding.subnet, pod_subnet, held: holding.pod_addresses }))
        };
        let own = snapshot.nodes.iter().filter(|node| node.phase == Phase::Ready && node.pool() == Some(&pool.name));
        let (nodes, asked): (Vec<&Node>, Vec<RunningNode>) = own.filter_map(running).unzip();
        if asked.is_empty() {
            continue;
        }
        let mut reachable: Vec<usize> = Vec::new();
        let sites: std::collections::BTreeSet<_> = asked.iter().map(|node| (node.subnet, node.pod_subnet)).collect();
        for (subnet, pod_subnet) in sites {
            reachable.extend(ledger.reachable(ledger.index_of(subnet).as_slice(), pod_subnet));
        }
        reachable.sort_unstable();
        reachable.dedup();
        let query = NodesQuery { nodes: &asked, subnets: &ledger.select(&reachable), cni: &snapshot.cni };
        // A pool whose policy is blocked goes unguarded, since evicting on a guess would be worse.
        let answers = policies.guard(pool, &query).unwrap_or_default();
        for ((node, asked), _) in nodes.iter().zip(&asked).zip(answers).filter(|(_, exhausted)| *exhausted) {
            let subnet = asked.pod_subnet.unwrap_or(asked.subnet);
            found.push(Exhausted {
                node: node.name.clone(),
                subnet: subnet.into(),
                free: ledger.account(subnet).map_or(0, |account| account.free),
                pods: asked.demand.pods - asked.demand.branch_pods,
                held: asked.held,
                has_slots: asked.demand.pods + asked.demand.host_network_pods < asked.demand.max_pods,
            });
        }
    }
    found
}
