//! Capacity reservations and capacity blocks.

use aws_sdk_ec2::types as sdk;
use plimsoll_model::cloud::CloudError;
use plimsoll_model::{Reservation, ReservationKind};

use crate::{Aws, count, errors, filter, labels, time};

impl Aws {
    pub(crate) async fn read_capacity_reservations(&self) -> Result<Vec<Reservation>, CloudError> {
        let call = self.ec2.describe_capacity_reservations().filters(filter("state", ["active"]));
        let all = call.into_paginator().items().send().try_collect().await;
        Ok(all.map_err(errors::of("DescribeCapacityReservations"))?.iter().filter_map(read).collect())
    }
}

/// `None` for one that a launch could use only with a licence that a class can't give.
fn read(found: &sdk::CapacityReservation) -> Option<Reservation> {
    let windows = match found.instance_platform()? {
        sdk::CapacityReservationInstancePlatform::LinuxUnix => false,
        sdk::CapacityReservationInstancePlatform::Windows => true,
        _ => return None,
    };
    let is_block = found.reservation_type() == Some(&sdk::CapacityReservationType::CapacityBlock);
    Some(Reservation {
        id: found.capacity_reservation_id()?.into(),
        instance_type: found.instance_type()?.into(),
        zone: found.availability_zone()?.into(),
        available: count(found.available_instance_count()),
        kind: if is_block { ReservationKind::CapacityBlock } else { ReservationKind::Default },
        interruptible: found.interruptible() == Some(true),
        end_time: found.end_date().map(time),
        tags: labels(found.tags()),
        owner: found.owner_id().unwrap_or_default().into(),
        targeted: found.instance_match_criteria() == Some(&sdk::InstanceMatchCriteria::Targeted),
        windows,
        dedicated: found.tenancy() == Some(&sdk::CapacityReservationTenancy::Dedicated),
        placement_group: found
            .placement_group_arn()
            .map(|arn| arn.split_once('/').map_or(arn, |(_, name)| name).into()),
    })
}
