//! `zone-spread`: which zone a node goes to.

use plimsoll_model::NodePool;
use plimsoll_model::policy::{Blocked, Hook, ZoneChoice};

use super::wit::zone_spread::{Request, Zone};
use super::{Call, a_selection};
use crate::Session;
use crate::sample::{self, Sample};
use crate::wire::fact;

pub fn ask(
    session: &mut Session,
    pool: &NodePool,
    spot: bool,
    zones: &[ZoneChoice],
) -> Result<Vec<Vec<usize>>, Blocked> {
    let tiers = session.ask(pool, &session.prepare(pool, request(&pool.name, spot, zones)))?;
    let indices =
        |tier: &Vec<String>| tier.iter().filter_map(|name| zones.iter().position(|zone| zone.name == name)).collect();
    Ok(tiers.iter().filter(|tier| !tier.is_empty()).map(indices).collect())
}

impl Call for Request {
    const HOOK: Hook = Hook::ZoneSpread;
    const FUNCTION: &'static str = "spread";
    const IS_TOLD_INTERRUPTIONS: bool = true;
    type Answer = Vec<Vec<String>>;

    has_extra!();

    fn items(&self) -> usize {
        self.zones.len()
    }

    fn validate(&self, answer: &Self::Answer) -> Result<(), String> {
        require!(answer.len() <= self.zones.len(), "{} tiers for {} zones", answer.len(), self.zones.len());
        a_selection(self.zones.iter().map(|zone| &zone.name), answer.iter().flatten())
    }

    fn trial(sample: &Sample) -> Self {
        let zone = ZoneChoice {
            name: &sample.subnet.zone,
            price: sample::PRICE,
            free_addresses: 200,
            usable_addresses: 251,
            cramped: false,
            nodes: 1,
            vcpus: 2,
        };
        request(sample::POOL, false, &[zone])
    }

    fn after(&self, previous: &Self::Answer) -> Self {
        let mut zones = Vec::new();
        for (number, tier) in previous.iter().enumerate() {
            let own = tier.iter().filter_map(|name| self.zones.iter().find(|zone| zone.name == *name));
            zones.extend(own.map(|zone| Zone { extra: vec![fact("previous-tier", number)], ..zone.clone() }));
        }
        Self { zones, ..self.clone() }
    }

    fn is_moot(&self) -> bool {
        self.zones.is_empty()
    }
}

fn request(pool: &str, spot: bool, zones: &[ZoneChoice]) -> Request {
    let zone = |zone: &ZoneChoice| Zone {
        name: zone.name.into(),
        price: zone.price.0,
        free_addresses: zone.free_addresses,
        usable_addresses: zone.usable_addresses,
        cramped: zone.cramped,
        nodes: zone.nodes,
        vcpus: zone.vcpus,
        extra: Vec::new(),
    };
    Request { pool: pool.into(), spot, zones: zones.iter().map(zone).collect(), extra: Vec::new() }
}
