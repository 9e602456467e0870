//! GKE-style reservations, on a root volume that grows with the node's memory.

use plimsoll_builtin::OverheadPolicy;
use plimsoll_sdk::Overhead;
use plimsoll_sdk::overhead::{Answer, Request};

#[derive(serde::Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct GkeOverhead {
    /// GiB of disk for each GiB of memory.
    disk_per_memory: u32,
    least_gib: u32,
    most_gib: u32,
}

impl Default for GkeOverhead {
    fn default() -> Self {
        Self { disk_per_memory: 2, least_gib: 40, most_gib: 1000 }
    }
}

impl Overhead for GkeOverhead {
    fn predict(&self, request: &Request) -> Answer {
        let (formulas, mut nodes) = (OverheadPolicy::gke(), Vec::new());
        // GKE's reservation of disk depends on the volume, so each type is worked out on its own.
        let mut one = Request { instance_types: Vec::new(), observations: Vec::new(), ..request.clone() };
        for kind in &request.instance_types {
            let wanted = u32::try_from(kind.memory_mib / 1024).unwrap_or(u32::MAX).saturating_mul(self.disk_per_memory);
            let gib = wanted.min(self.most_gib).max(self.least_gib);
            (one.instance_types, one.volume_bytes) = (vec![kind.clone()], u64::from(gib) << 30);
            one.observations =
                request.observations.iter().filter(|seen| seen.instance_type.name == kind.name).cloned().collect();
            let mut predicted = formulas.predict(&one).nodes;
            predicted.iter_mut().for_each(|node| node.volume_gib = Some(gib));
            nodes.extend(predicted);
        }
        Answer { nodes, notices: Vec::new() }
    }
}

plimsoll_sdk::export!(GkeOverhead: Overhead, SettingsSchema);

#[test]
fn the_volume_follows_memory_within_its_bounds() {
    use plimsoll_sdk::testing::{instance_type, overhead_request};
    let types = [8, 64, 768].map(|gib| instance_type("m5.any", 4, gib, 4, 15));
    let nodes = GkeOverhead::default().predict(&overhead_request(types)).nodes;
    assert_eq!(nodes.iter().map(|node| node.volume_gib.unwrap()).collect::<Vec<_>>(), [40, 128, 1000]);
    // A quarter of the first 4 GiB, and a fifth of the next.
    assert_eq!(nodes[0].kube_reserved.memory_bytes >> 20, 1843);
}
