//! The built-in instance catalog, which `generate.py` makes from moto and Apache Libcloud. Its prices are estimates.

use std::collections::BTreeMap;
use std::io::Read;
use std::sync::{Arc, LazyLock};

use plimsoll_model::{Catalog, Hardware, InstanceType, Offer, Price};
use serde::Deserialize;

pub const DEFAULT_REGION: &str = "us-east-1";

/// Spot prices move, and this share of the on-demand price is typical of them.
const SPOT_PERCENT: u64 = 40;

#[derive(Deserialize)]
struct Stored {
    types: Vec<Hardware>,
    regions: BTreeMap<String, StoredRegion>,
}

/// `zone_bits` and `prices` have an entry for each type.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct StoredRegion {
    zones: Vec<Arc<str>>,
    zone_bits: Vec<u32>,
    prices: Vec<Price>,
}

static STORED: LazyLock<Stored> = LazyLock::new(|| {
    let mut json = Vec::new();
    let packed: &[u8] = include_bytes!("../catalog.json.gz");
    flate2::read::GzDecoder::new(packed).read_to_end(&mut json).expect("the built-in catalog is gzip");
    serde_json::from_slice(&json).expect("the built-in catalog matches its types")
});

pub fn regions() -> impl Iterator<Item = &'static str> {
    STORED.regions.keys().map(String::as_str)
}

/// Empty for a region that the catalog lacks.
pub fn zones(region: &str) -> &'static [Arc<str>] {
    STORED.regions.get(region).map_or(&[], |region| &region.zones)
}

/// What the catalog knows of a region, with estimated spot prices. Types that the region lacks have no offers.
pub fn catalog(region: &str) -> Option<Catalog> {
    let stored = STORED.regions.get(region)?;
    let types = STORED.types.iter().zip(&stored.zone_bits).zip(&stored.prices).map(|((hardware, bits), &price)| {
        let zones = stored.zones.iter().enumerate().filter(|(index, _)| bits & (1 << index) != 0);
        InstanceType::new(hardware.clone(), zones.map(|(_, zone)| offer(hardware, zone.clone(), price)).collect())
    });
    Some(Catalog::new(region, types.collect()))
}

/// The on-demand price of a type, taken from the default region where the catalog lacks this one.
pub fn estimate(region: &str, instance_type: &str) -> Option<Price> {
    let index = STORED.types.binary_search_by(|hardware| hardware.name.as_str().cmp(instance_type)).ok()?;
    STORED.regions.get(region).or(STORED.regions.get(DEFAULT_REGION))?.prices.get(index).copied()
}

/// An offer at this on-demand price, with spot estimated from it.
pub fn offer(hardware: &Hardware, zone: Arc<str>, on_demand: Price) -> Offer {
    let spot = (!hardware.on_demand_only).then_some(Price(on_demand.0 * SPOT_PERCENT / 100));
    Offer { zone, on_demand: Some(on_demand), spot }
}

#[cfg(test)]
mod tests {
    use plimsoll_model::CapacityType;

    use super::*;

    #[test]
    fn every_region_prices_every_type_that_it_offers() {
        assert_eq!(regions().count(), 30);
        for region in regions() {
            let catalog = catalog(region).unwrap();
            let offers: Vec<_> = catalog.types().iter().flat_map(|kind| &kind.offers).collect();
            assert!(offers.len() > 100, "{region} has {} offers", offers.len());
            assert!(offers.iter().all(|offer| offer.on_demand > Some(Price(0)) && offer.zone.starts_with(region)));
        }
    }

    #[test]
    fn zero_and_stray_prices_are_repaired_from_their_family() {
        let catalog = catalog(DEFAULT_REGION).unwrap();
        for (name, dollars) in
            [("m5.large", 0.096), ("t3.medium", 0.0416), ("c6i.4xlarge", 0.68), ("c7g.xlarge", 0.145)]
        {
            let price = f64::from(catalog.get(name).unwrap().price("us-east-1a", CapacityType::OnDemand).unwrap());
            assert!((price / dollars - 1.0).abs() < 0.01, "{name} costs {price}");
        }
    }

    #[test]
    fn types_carry_karpenters_labels_and_their_devices() {
        let catalog = catalog(DEFAULT_REGION).unwrap();
        let label =
            |name, key: &str| catalog.get(name).unwrap().labels.get(&format!("karpenter.k8s.aws/instance-{key}"));
        assert_eq!(label("g5.xlarge", "gpu-name"), Some("a10g"));
        assert_eq!(label("u-3tb1.56xlarge", "generation"), Some("1"));
        assert_eq!(label("m7i-flex.large", "capability-flex"), Some("true"));
        assert_eq!(label("m5.metal", "hypervisor"), None);
        assert_eq!(catalog.get("inf2.xlarge").unwrap().hardware.devices().get("aws.amazon.com/neuroncore"), 2);
        assert_eq!(catalog.get("p5.48xlarge").unwrap().hardware.network_interfaces, 2);
    }
}
