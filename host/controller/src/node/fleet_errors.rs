//! Learns from the errors in EC2's answer to a launch.

use std::time::Duration;

use plimsoll_model::cloud::{FleetChoice, FleetError, FleetRequest};
use plimsoll_model::{Shortage, Time};

use crate::inventory::COOL_OFF;
use crate::signal::Signal;

const UNSUPPORTED_FOR: Duration = Duration::from_secs(3600);

/// What another plan should avoid. Empty if none could avoid the error.
pub fn lessons(error: &FleetError, request: &FleetRequest, now: Time) -> Vec<Signal> {
    let concerns = |choice: &&FleetChoice| {
        error.subnet.as_ref().is_none_or(|subnet| *subnet == choice.subnet)
            && error.instance_type.as_ref().is_none_or(|named| *named == choice.instance_type)
    };
    let avoid = |shortage| Signal::Unavailable { shortage, lasting: COOL_OFF };
    let mut lessons = Vec::new();
    for choice in request.choices.iter().filter(concerns) {
        let exact = Shortage {
            instance_type: Some(choice.instance_type.clone()),
            zone: Some(choice.zone.clone()),
            capacity_type: Some(request.capacity_type),
        };
        match error.code.as_str() {
            "InsufficientFreeAddressesInSubnet" => {
                lessons.extend([Signal::CloseSubnet(choice.subnet.clone()), Signal::ReadSubnetsBy(now)]);
            }
            "InsufficientInstanceCapacity"
            | "UnfulfillableCapacity"
            | "SpotMaxPriceTooLow"
            | "ReservationCapacityExceeded" => {
                lessons.push(avoid(exact));
            }
            "Unsupported" => {
                lessons.push(Signal::Unavailable {
                    shortage: Shortage { capacity_type: None, ..exact },
                    lasting: UNSUPPORTED_FOR,
                });
            }
            // A quota is the region's, so another zone won't help, but a smaller type may.
            "VcpuLimitExceeded" | "MaxSpotInstanceCountExceeded" | "InstanceLimitExceeded" => {
                lessons.push(avoid(Shortage { zone: None, ..exact }));
            }
            "AuthFailure.ServiceLinkedRoleCreationNotPermitted" | "MaxFleetCountExceeded" => {
                lessons.push(avoid(Shortage { instance_type: None, zone: None, ..exact }));
            }
            _ => {}
        }
    }
    lessons
}
