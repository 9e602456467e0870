//! How much each subnet can still carry, if the cluster grows with nodes like today's.

use plimsoll_model::Snapshot;
use plimsoll_simulator::Footprint;
use plimsoll_simulator::ec2::Ec2;
use serde::Serialize;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Headroom {
    pub id: String,
    pub zone: String,
    pub free: u32,
    /// These two are `None` in a cluster with no node to go by.
    pub more_nodes: Option<u64>,
    pub more_pods: Option<u64>,
    /// By how much its own nodes can grow before it is dry. `None` if it has none.
    pub growth_percent: Option<u64>,
}

/// Those that the cluster uses, in the order in which they run dry.
pub fn headroom(snapshot: &Snapshot, ec2: &Ec2) -> Vec<Headroom> {
    let mut all = Vec::new();
    for (index, live) in ec2.subnets.iter().enumerate() {
        let subnet = &live.subnet;
        let own: Vec<&Footprint> = ec2.footprints.values().filter(|footprint| footprint.subnet == index).collect();
        let is_selected = snapshot.pools.iter().any(|pool| pool.class.selects(subnet))
            || snapshot.cni.eni_configs.values().any(|id| *id == subnet.id);
        // The roomy subnets that stand in for a Region say nothing of the real ones.
        if subnet.matches_any_selector || (own.is_empty() && !is_selected) {
            continue;
        }
        let free = match snapshot.cni.delegates_prefixes() {
            true => subnet
                .available_prefixes
                .map_or(subnet.available, |blocks| blocks.saturating_mul(16))
                .saturating_add(subnet.reserved_prefixes.saturating_mul(16)),
            false => subnet.available,
        };
        let sample = if own.is_empty() { ec2.footprints.values().collect() } else { own.clone() };
        let (nodes, addresses) =
            (sample.len() as u64, sample.iter().map(|footprint| u64::from(footprint.addresses)).sum());
        let pods: u64 = sample.iter().map(|footprint| u64::from(footprint.pods)).sum();
        let more_nodes = (u64::from(free) * nodes).checked_div(addresses);
        all.push(Headroom {
            id: subnet.id.clone(),
            zone: subnet.zone.clone(),
            free,
            more_nodes,
            more_pods: more_nodes.map(|more| more * pods / nodes),
            growth_percent: (100 * u64::from(free)).checked_div(addresses).filter(|_| !own.is_empty()),
        });
    }
    all.sort_by_key(|subnet| (subnet.growth_percent.unwrap_or(u64::MAX), subnet.free));
    all
}

impl Headroom {
    pub const HEADER: [&str; 6] = ["Subnet", "Zone", "Free addresses", "More nodes", "More pods", "Dry at growth of"];

    pub fn row(&self) -> [String; 6] {
        let known = |number: Option<u64>, unit| number.map_or("-".into(), |number| format!("{number}{unit}"));
        [
            self.id.clone(),
            self.zone.clone(),
            self.free.to_string(),
            known(self.more_nodes, ""),
            known(self.more_pods, ""),
            known(self.growth_percent, "%"),
        ]
    }
}
