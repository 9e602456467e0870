//! Tells a zone that has failed from types that are short, so that each type needn't be refused in turn.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use plimsoll_model::cloud::{FleetError, FleetRequest, Instance};
use plimsoll_model::{CapacityType, Shortage, Time};

use super::fleet_errors::Fault;
use crate::world::World;

/// With no success in between. GPUs and the like don't count, since they are often short everywhere.
const LAUNCHES: u32 = 3;
const FAMILIES: usize = 4;
const MEMORY: Duration = Duration::from_secs(600);

#[derive(Default)]
pub struct ZoneFailures(BTreeMap<(String, CapacityType), Refusals>);

#[derive(Default)]
struct Refusals {
    launches: u32,
    families: BTreeSet<String>,
    last: Time,
}

impl ZoneFailures {
    /// Returns the zones to close.
    pub fn note(
        &mut self,
        request: &FleetRequest,
        instance: Option<&Instance>,
        errors: &[FleetError],
        world: &World,
    ) -> Vec<Shortage> {
        // A placement group runs out of room long before its zone does.
        if request.templates.iter().any(|template| template.placement.is_some()) {
            return Vec::new();
        }
        self.0.retain(|_, refusals| world.now < refusals.last + MEMORY);
        let key = |subnet: &str| {
            Some((request.choices.iter().find(|choice| choice.subnet == subnet)?.zone.clone(), request.capacity_type))
        };
        let mut refused = BTreeSet::new();
        for error in errors.iter().filter(|error| Fault::of(error) == Fault::Capacity) {
            let kind = error.instance_type.as_deref().and_then(|name| world.region.catalog.get(name));
            if let Some((kind, key)) =
                kind.filter(|kind| !kind.hardware.is_specialised()).zip(error.subnet.as_deref().and_then(key))
            {
                let refusals = self.0.entry(key.clone()).or_default();
                refusals.families.extend(kind.name().split('.').next().map(String::from));
                (refusals.launches, refusals.last) = (refusals.launches + u32::from(refused.insert(key)), world.now);
            }
        }
        if let Some(key) = instance.and_then(|instance| key(&instance.subnet)) {
            self.0.remove(&key);
        }
        refused.retain(|key| {
            self.0.get(key).is_some_and(|own| own.launches >= LAUNCHES && own.families.len() >= FAMILIES)
        });
        let close = |(zone, capacity_type)| Shortage {
            zone: Some(zone),
            capacity_type: Some(capacity_type),
            ..Shortage::default()
        };
        refused.into_iter().map(close).collect()
    }
}
