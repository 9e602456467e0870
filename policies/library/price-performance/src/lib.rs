//! Divides each price by how much work the type's vCPUs do.

use std::collections::BTreeMap;

use plimsoll_sdk::offering_price::{Offering, Request};
use plimsoll_sdk::{Hardware, OfferingPrice};

#[derive(serde::Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct PricePerformance {
    /// By instance family, such as m7i: the work that a vCPU does, where 1 is the baseline.
    #[serde(default)]
    families: BTreeMap<String, Speed>,
    /// The same by intel, amd or aws, for the families that are not listed.
    #[serde(default)]
    cpu_manufacturers: BTreeMap<String, Speed>,
}

#[derive(Clone, Copy, serde::Deserialize, schemars::JsonSchema)]
#[serde(try_from = "f64")]
struct Speed(f64);

impl TryFrom<f64> for Speed {
    type Error = &'static str;

    fn try_from(speed: f64) -> Result<Self, Self::Error> {
        (0.01..=100.0).contains(&speed).then_some(Self(speed)).ok_or("it must be from 0.01 to 100")
    }
}

impl OfferingPrice for PricePerformance {
    fn price(&self, request: &Request) -> Vec<u64> {
        let price = |(offering, hardware): (&Offering, Hardware)| {
            let family = offering.instance_type.split('.').next().unwrap_or_default();
            let speed = self.families.get(family).or_else(|| self.cpu_manufacturers.get(&hardware.cpu_manufacturer));
            speed.map_or(offering.list_price, |Speed(speed)| (offering.list_price as f64 / speed).round() as u64)
        };
        request.offerings.iter().zip(request.hardware()).map(price).collect()
    }
}

plimsoll_sdk::export!(PricePerformance: OfferingPrice, SettingsSchema);

#[test]
fn a_family_comes_before_its_manufacturer() {
    use plimsoll_sdk::testing::{attribute, configured, offering, price_request};
    let policy: PricePerformance = configured(r#"{"families": {"m7a": 2}, "cpuManufacturers": {"amd": 0.8}}"#).unwrap();
    let mut request = price_request(["m7a.large", "m5a.large", "m5.large"].map(|name| offering(name, 2, 0.1)), []);
    request.extra = vec![attribute("hardware", r#"[{"cpuManufacturer": "amd"}, {"cpuManufacturer": "amd"}, {}]"#)];
    assert_eq!(policy.price(&request), [50_000, 125_000, 100_000]);
}
