//! The nodes that are paid for, as the `offering-price` hook is told of them.

use std::collections::BTreeMap;

use plimsoll_model::policy::{Blocked, Fleet, Hook, Policies, Priced};
use plimsoll_model::{CapacityType, NodePool, Phase, Price, Snapshot};

#[derive(Clone, Default)]
pub struct Bill<'a>(BTreeMap<(&'a str, &'a str, CapacityType), Fleet<'a>>);

impl<'a> Bill<'a> {
    /// The nodes that stay, managed or not, since a commitment covers both. Empty if no policy would read it.
    pub fn of(snapshot: &'a Snapshot, policies: &dyn Policies) -> Self {
        let mut bill = Self::default();
        if snapshot.pools.iter().any(|pool| policies.is_named(pool, Hook::OfferingPrice)) {
            let staying = snapshot.nodes.iter().filter(|node| node.phase != Phase::Leaving);
            for node in staying {
                if let Some(offering) = snapshot.offering_of(node) {
                    bill.add(offering, node.pool());
                }
            }
        }
        bill
    }

    pub fn add(&mut self, offering: Priced<'a>, pool: Option<&'a str>) {
        if offering.capacity_type == CapacityType::Reserved {
            return;
        }
        let key = (offering.hardware.name.as_str(), offering.zone, offering.capacity_type);
        let fleet = self.0.entry(key).or_insert_with(|| Fleet { offering, nodes: 0, pools: BTreeMap::new() });
        fleet.nodes += 1;
        if let Some(pool) = pool {
            *fleet.pools.entry(pool).or_default() += 1;
        }
    }

    /// What each offering would add to it.
    pub fn quote(
        &self,
        pool: &NodePool,
        offerings: &[Priced],
        policies: &mut dyn Policies,
    ) -> Result<Vec<Price>, Blocked> {
        if offerings.is_empty() || !policies.is_named(pool, Hook::OfferingPrice) {
            return Ok(offerings.iter().map(|offering| offering.list_price).collect());
        }
        policies.prices(pool, offerings, &self.0.values().collect::<Vec<_>>())
    }
}
