//! Learns from the launches that EC2 refuses.

use std::collections::BTreeMap;
use std::time::Duration;

use plimsoll_model::cloud::{FleetChoice, FleetError, FleetRequest};
use plimsoll_model::{Shortage, Snapshot, Time};

use crate::Controller;
use crate::facts::COOL_OFF;

const UNSUPPORTED_FOR: Duration = Duration::from_secs(3600);
const FIRST_WAIT: Duration = Duration::from_secs(15);
const LONGEST_WAIT: Duration = Duration::from_secs(300);

/// By pool: refusals that no other plan would avoid.
#[derive(Default)]
pub struct Rejections(BTreeMap<String, Rejection>);

#[derive(Default)]
pub struct Rejection {
    why: String,
    in_a_row: u32,
    until: Time,
}

impl Rejections {
    pub fn note(&mut self, pool: &str, why: &str, now: Time) {
        let last = self.0.entry(pool.into()).or_default();
        if now >= last.until {
            let wait = (FIRST_WAIT * (1 << last.in_a_row.min(5))).min(LONGEST_WAIT);
            *last = Rejection { why: why.into(), in_a_row: last.in_a_row + 1, until: now + wait };
        }
    }

    pub fn clear(&mut self, pool: &str) {
        self.0.remove(pool);
    }

    pub fn cause(&self, pool: &str) -> Option<&str> {
        self.0.get(pool).map(|rejection| rejection.why.as_str())
    }

    pub fn in_force(&self, now: Time) -> impl Iterator<Item = (&String, &Rejection)> {
        self.0.iter().filter(move |(_, rejection)| now < rejection.until)
    }

    pub fn withhold_pools(&self, snapshot: &mut Snapshot, now: Time) {
        for (name, Rejection { why, until, .. }) in self.in_force(now) {
            snapshot.pools.retain(|pool| pool.name != *name);
            snapshot
                .broken_pools
                .insert(name.clone(), format!("its last launch failed, and the next waits until {until}: {why}"));
        }
    }
}

impl Controller {
    /// Returns whether another plan can avoid the error.
    pub(crate) fn learn_from(&mut self, error: &FleetError, request: &FleetRequest) -> bool {
        let concerns = |choice: &&FleetChoice| {
            error.subnet.as_ref().is_none_or(|subnet| *subnet == choice.subnet)
                && error.instance_type.as_ref().is_none_or(|kind| *kind == choice.instance_type)
        };
        for choice in request.choices.iter().filter(concerns) {
            let exact = Shortage {
                instance_type: Some(choice.instance_type.clone()),
                zone: Some(choice.zone.clone()),
                capacity_type: Some(request.capacity_type),
            };
            match error.code.as_str() {
                "InsufficientFreeAddressesInSubnet" => {
                    self.close_subnet(&choice.subnet);
                    self.facts.read_network_by(self.now);
                }
                "InsufficientInstanceCapacity"
                | "UnfulfillableCapacity"
                | "SpotMaxPriceTooLow"
                | "ReservationCapacityExceeded" => self.note_shortage(exact, COOL_OFF),
                "Unsupported" => self.note_shortage(Shortage { capacity_type: None, ..exact }, UNSUPPORTED_FOR),
                // A quota is the region's, so another zone won't help, but a smaller type may.
                "VcpuLimitExceeded" | "MaxSpotInstanceCountExceeded" | "InstanceLimitExceeded" => {
                    self.note_shortage(Shortage { zone: None, ..exact }, COOL_OFF)
                }
                "AuthFailure.ServiceLinkedRoleCreationNotPermitted" | "MaxFleetCountExceeded" => {
                    self.note_shortage(Shortage { instance_type: None, zone: None, ..exact }, COOL_OFF);
                }
                _ => return false,
            }
        }
        request.choices.iter().any(|choice| concerns(&choice))
    }
}
