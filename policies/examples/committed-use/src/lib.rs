//! Prices on-demand nodes by what has been paid for already.
//!
//! A commitment is owed whether it is used or not, so the part of a node that it covers adds nothing to the bill.

use std::collections::BTreeMap;

use plimsoll_sdk::OfferingPrice;
use plimsoll_sdk::offering_price::{Offering, Request};

#[derive(Default, serde::Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct CommittedUse {
    /// By instance family: the vCPUs that reserved instances or an EC2 Instance Savings Plan cover.
    committed_vcpus: BTreeMap<String, u64>,
    /// Off everything else on demand.
    discount_percent: u8,
}

fn family(offering: &Offering) -> &str {
    offering.instance_type.split('.').next().unwrap_or_default()
}

impl OfferingPrice for CommittedUse {
    fn price(&self, request: &Request) -> Vec<u64> {
        let mut unused = self.committed_vcpus.clone();
        for fleet in request.running.iter().filter(|fleet| !fleet.offering.spot) {
            if let Some(left) = unused.get_mut(family(&fleet.offering)) {
                *left = left.saturating_sub(u64::from(fleet.offering.vcpus) * u64::from(fleet.nodes));
            }
        }
        let price = |offering: &Offering| {
            let vcpus = u64::from(offering.vcpus).max(1);
            let uncovered = vcpus.saturating_sub(unused.get(family(offering)).copied().unwrap_or(0));
            let owed =
                offering.list_price * uncovered / vcpus * u64::from(100u8.saturating_sub(self.discount_percent)) / 100;
            // A token price makes the planner use a commitment sparingly, and not spend it on one oversized node.
            if offering.spot { offering.list_price } else { owed.max(offering.list_price / 100) }
        };
        request.offerings.iter().map(price).collect()
    }
}

plimsoll_sdk::export!(CommittedUse: OfferingPrice, SettingsSchema);

#[test]
fn only_what_the_commitment_leaves_uncovered_is_paid_for() {
    use plimsoll_sdk::testing::{configured, offering, price_request};
    let policy: CommittedUse = configured(r#"{"committedVcpus": {"m5": 8}, "discountPercent": 10}"#).unwrap();
    let (small, large, other) =
        (offering("m5.large", 2, 0.1), offering("m5.xlarge", 4, 0.2), offering("c5.large", 2, 0.1));
    let request = price_request([small.clone(), large, other], [(small, 3)]);
    assert_eq!(policy.price(&request), [1000, 90_000, 90_000]);
}
