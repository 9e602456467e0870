//! Learns from the errors in EC2's answer to a launch.

use std::time::Duration;

use plimsoll_model::cloud::{FleetChoice, FleetError, FleetRequest};
use plimsoll_model::{Shortage, Time};

use crate::inventory::COOL_OFF;
use crate::signal::Signal;

const UNSUPPORTED_FOR: Duration = Duration::from_secs(3600);

/// What an error is about. Of several, the first in this order decides what becomes of the claim.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    /// The same launch may work in a moment.
    Passing,
    Subnet,
    Capacity,
    /// The type isn't sold in that way in that zone.
    NotSold,
    Unsupported,
    /// It is the region's, so another zone won't help, but a smaller type may.
    Quota,
    CapacityType,
    /// It names an offering, and its code is not known.
    Unknown,
    /// No other offering would avoid it.
    Setup,
}

impl Fault {
    pub fn of(error: &FleetError) -> Self {
        match error.code.as_str() {
            "RequestLimitExceeded" | "InternalError" | "InternalFailure" | "ServiceUnavailable" | "Unavailable" => {
                Self::Passing
            }
            // The next try creates it again.
            "InvalidLaunchTemplateName.NotFoundException" | "InvalidLaunchTemplateId.NotFound" => Self::Passing,
            "InsufficientFreeAddressesInSubnet" | "InsufficientCidrBlocks" | "InvalidSubnetID.NotFound" => Self::Subnet,
            "InsufficientInstanceCapacity"
            | "UnfulfillableCapacity"
            | "SpotMaxPriceTooLow"
            | "ReservationCapacityExceeded" => Self::Capacity,
            "InvalidFleetConfiguration" => Self::NotSold,
            "Unsupported" => Self::Unsupported,
            "VcpuLimitExceeded" | "MaxSpotInstanceCountExceeded" | "InstanceLimitExceeded" => Self::Quota,
            "AuthFailure.ServiceLinkedRoleCreationNotPermitted" | "MaxFleetCountExceeded" => Self::CapacityType,
            "UnauthorizedOperation"
            | "AuthFailure"
            | "PendingVerification"
            | "InvalidUserData.Malformed"
            | "InvalidGroup.NotFound" => Self::Setup,
            _ if error.instance_type.is_none() => Self::Setup,
            _ => Self::Unknown,
        }
    }
}

/// What another plan should avoid.
pub fn lessons(error: &FleetError, request: &FleetRequest, now: Time) -> Vec<Signal> {
    let concerns = |choice: &&FleetChoice| {
        error.subnet.as_ref().is_none_or(|subnet| *subnet == choice.subnet)
            && error.instance_type.as_ref().is_none_or(|named| *named == choice.instance_type)
    };
    let avoid = |shortage, lasting| Signal::Unavailable { shortage, lasting };
    let mut lessons = Vec::new();
    for choice in request.choices.iter().filter(concerns) {
        let exact = Shortage {
            instance_type: Some(choice.instance_type.clone()),
            zone: Some(choice.zone.clone()),
            capacity_type: Some(request.capacity_type),
            placement_group: request.templates[choice.template].placement.as_ref().map(|target| target.group.clone()),
        };
        match Fault::of(error) {
            Fault::Subnet => lessons.extend([Signal::CloseSubnet(choice.subnet.clone()), Signal::ReadSubnetsBy(now)]),
            Fault::Capacity | Fault::Unknown => lessons.push(avoid(exact, COOL_OFF)),
            Fault::NotSold => lessons.push(avoid(exact, UNSUPPORTED_FOR)),
            // A type that can't be dedicated can still be shared.
            Fault::Unsupported if request.templates[choice.template].dedicated => lessons.push(avoid(exact, COOL_OFF)),
            Fault::Unsupported => lessons.push(avoid(Shortage { capacity_type: None, ..exact }, UNSUPPORTED_FOR)),
            Fault::Quota => lessons.push(avoid(Shortage { zone: None, ..exact }, COOL_OFF)),
            Fault::CapacityType => lessons.push(avoid(Shortage { instance_type: None, zone: None, ..exact }, COOL_OFF)),
            Fault::Passing | Fault::Setup => {}
        }
    }
    lessons
}
