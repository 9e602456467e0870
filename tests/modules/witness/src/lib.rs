//! Fails with what the SDK's accessors give it, in the one hook that its settings name.

use plimsoll_sdk::{Context, DisruptionVeto, OfferingPrice, SubnetRank, ZoneSpread};
use plimsoll_sdk::{disruption_veto, offering_price, subnet_rank, zone_spread};

#[derive(serde::Deserialize)]
struct Witness {
    hook: String,
}

impl Witness {
    fn tell(&self, hook: &str, request: &impl Context, facts: &dyn std::fmt::Debug) {
        let pool = request.pool_name().filter(|pool| self.hook == hook && pool != "trial");
        assert!(pool.is_none(), "{pool:?} {:?} {:?} {facts:?}", request.time(), request.pool_labels());
    }
}

impl OfferingPrice for Witness {
    fn price(&self, request: &offering_price::Request) -> Vec<u64> {
        let memory: Vec<u64> = request.hardware().iter().map(|hardware| hardware.memory_mib).collect();
        let facts = (memory, request.on_demand_prices(), request.list_prices(), request.running_pools());
        self.tell("offering-price", request, &facts);
        request.offerings.iter().map(|offering| offering.list_price).collect()
    }
}

impl ZoneSpread for Witness {
    fn spread(&self, request: &zone_spread::Request) -> Vec<Vec<String>> {
        let tiers: Vec<_> = request.zones.iter().map(|zone| (&zone.name, zone.previous_tier())).collect();
        self.tell("zone-spread", request, &tiers);
        request.zones.iter().map(|zone| vec![zone.name.clone()]).collect()
    }
}

impl SubnetRank for Witness {
    fn rank(&self, request: &subnet_rank::Request) -> Vec<String> {
        self.tell("subnet-rank", request, &request.hardware().map(|hardware| hardware.cpu_manufacturer));
        request.subnets.iter().map(|subnet| subnet.id.clone()).collect()
    }
}

impl DisruptionVeto for Witness {
    fn veto(&self, request: &disruption_veto::Request) -> Vec<Option<String>> {
        self.tell("disruption-veto", request, &request.nodes[0].drift());
        vec![None; request.nodes.len()]
    }
}

plimsoll_sdk::export!(Witness: OfferingPrice, ZoneSpread, SubnetRank, DisruptionVeto);
