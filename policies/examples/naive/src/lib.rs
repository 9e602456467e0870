//! Repeats the mistakes that the built-in policies avoid, so that the scenarios in `examples/` can show them.

use plimsoll_builtin::OverheadPolicy;
use plimsoll_sdk::ip_headroom::{Admission, AdmitRequest, Debit, Node, Verdict};
use plimsoll_sdk::{IpHeadroom, Overhead, SubnetRank, ZoneSpread, overhead, subnet_rank, zone_spread};

#[derive(Default, serde::Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Naive {
    overhead: OverheadPolicy,
}

/// Ignores the CNI's settings, and what real nodes reported.
impl Overhead for Naive {
    fn predict(&self, request: &overhead::Request) -> overhead::Answer {
        let cni = plimsoll_sdk::testing::cni();
        self.overhead.predict(&overhead::Request { cni, observations: Vec::new(), ..request.clone() })
    }
}

/// Launches wherever the node itself can get an address.
impl IpHeadroom for Naive {
    fn admit(&self, request: &AdmitRequest) -> Vec<Vec<Verdict>> {
        let verdict = |node: &Node, id: &String| {
            if !request.subnets.iter().any(|subnet| subnet.id == *id && subnet.free > 0) {
                return Verdict::Refused(format!("{id} is full"));
            }
            let debits = vec![Debit { subnet: id.clone(), addresses: 1, prefixes: 0 }];
            Verdict::Admitted(Admission { most_pods: node.pod_addresses.max(node.pods), debits })
        };
        request.nodes.iter().map(|node| request.candidates.iter().map(|id| verdict(node, id)).collect()).collect()
    }
}

/// Always takes the cheapest zone.
impl ZoneSpread for Naive {
    fn spread(&self, request: &zone_spread::Request) -> Vec<Vec<String>> {
        let mut zones: Vec<_> = request.zones.iter().map(|zone| (zone.price, zone.name.clone())).collect();
        zones.sort();
        zones.into_iter().map(|(_, name)| vec![name]).collect()
    }
}

/// Always takes the first subnet.
impl SubnetRank for Naive {
    fn rank(&self, request: &subnet_rank::Request) -> Vec<String> {
        request.subnets.iter().map(|subnet| subnet.id.clone()).collect()
    }
}

plimsoll_sdk::export!(Naive: Overhead, IpHeadroom, ZoneSpread, SubnetRank, SettingsSchema);
