//! What a launch template says, as the SDK takes it.

use aws_sdk_ec2::types::{self as sdk, ResourceType};
use base64::Engine;
use plimsoll_model::cloud::LaunchTemplate;
use plimsoll_model::{ConnectionTracking, Disk, ReservationKind, ReservationTarget};

use crate::tag_list;

pub fn data(template: &LaunchTemplate) -> sdk::RequestLaunchTemplateData {
    let options = &template.metadata_options;
    let metadata = sdk::LaunchTemplateInstanceMetadataOptionsRequest::builder()
        .http_endpoint(options.http_endpoint.as_str().into())
        .http_protocol_ipv6(options.http_protocol_ipv6.as_str().into())
        .http_put_response_hop_limit(options.http_put_response_hop_limit)
        .http_tokens(options.http_tokens.as_str().into())
        // An account may turn these on by default, and they can't have a slash in their keys.
        .instance_metadata_tags(sdk::LaunchTemplateInstanceMetadataTagsState::Disabled);
    let profile =
        |name: &String| sdk::LaunchTemplateIamInstanceProfileSpecificationRequest::builder().name(name).build();
    let reservations = sdk::LaunchTemplateCapacityReservationSpecificationRequest::builder();
    let reservations = match &template.reservation {
        // By default a launch would use up an open reservation that was bought for something else.
        None => reservations.capacity_reservation_preference(sdk::CapacityReservationPreference::None),
        Some(target) => reservations
            .capacity_reservation_preference(sdk::CapacityReservationPreference::CapacityReservationsOnly)
            .capacity_reservation_target(
                sdk::CapacityReservationTarget::builder().capacity_reservation_id(&target.id).build(),
            ),
    };
    let market_options =
        |market: &str| sdk::LaunchTemplateInstanceMarketOptionsRequest::builder().market_type(market.into()).build();
    let dedicated = || sdk::LaunchTemplatePlacementRequest::builder().tenancy(sdk::Tenancy::Dedicated).build();
    // Tags for a resource that the launch doesn't make would fail it.
    let tagged =
        [ResourceType::NetworkInterface].into_iter().chain(template.spot.then_some(ResourceType::SpotInstancesRequest));
    let tags = |resource| {
        let specification = sdk::LaunchTemplateTagSpecificationRequest::builder().resource_type(resource);
        specification.set_tags(Some(tag_list(&template.tags))).build()
    };
    let data = sdk::RequestLaunchTemplateData::builder()
        .image_id(&template.image)
        .user_data(base64::engine::general_purpose::STANDARD.encode(&template.user_data))
        .set_iam_instance_profile(template.instance_profile.as_ref().map(profile))
        .set_block_device_mappings((!template.disks.is_empty()).then(|| template.disks.iter().map(mapping).collect()))
        .metadata_options(metadata.build())
        .capacity_reservation_specification(reservations.build())
        .set_instance_market_options(template.reservation.as_ref().and_then(market).map(market_options))
        .set_placement(template.dedicated.then(dedicated))
        .set_tag_specifications(Some(tagged.map(tags).collect()))
        .monitoring(sdk::LaunchTemplatesMonitoringRequest::builder().enabled(template.detailed_monitoring).build());
    // EC2 takes security groups on the instance or on its interfaces, not on both.
    if template.public_address.is_none()
        && !template.ipv6_address
        && template.efa_interfaces == 0
        && template.connection_tracking.is_none()
    {
        return data.set_security_group_ids(Some(template.security_groups.clone())).build();
    }
    let cards = (0..).take(template.efa_interfaces.max(1) as usize);
    data.set_network_interfaces(Some(cards.map(|card| interface(template, card)).collect())).build()
}

pub fn market(reservation: &ReservationTarget) -> Option<&'static str> {
    match reservation.kind {
        ReservationKind::CapacityBlock => Some("capacity-block"),
        ReservationKind::Default => reservation.interruptible.then_some("interruptible-capacity-reservation"),
    }
}

fn tracking(timeouts: ConnectionTracking) -> sdk::ConnectionTrackingSpecificationRequest {
    sdk::ConnectionTrackingSpecificationRequest::builder()
        .set_tcp_established_timeout(timeouts.tcp_established_timeout)
        .set_udp_stream_timeout(timeouts.udp_stream_timeout)
        .set_udp_timeout(timeouts.udp_timeout)
        .build()
}

fn interface(template: &LaunchTemplate, card: i32) -> sdk::LaunchTemplateInstanceNetworkInterfaceSpecificationRequest {
    let (is_primary, is_efa) = (card == 0, template.efa_interfaces > 0);
    sdk::LaunchTemplateInstanceNetworkInterfaceSpecificationRequest::builder()
        .set_network_card_index(is_efa.then_some(card))
        .device_index(i32::from(!is_primary))
        .set_interface_type(is_efa.then(|| "efa".into()))
        .set_groups(Some(template.security_groups.clone()))
        .set_associate_public_ip_address(template.public_address.filter(|_| is_primary))
        .set_ipv6_address_count(template.ipv6_address.then_some(1))
        .set_connection_tracking_specification(template.connection_tracking.map(tracking))
        .set_primary_ipv6(template.ipv6_address.then_some(true))
        .build()
}

fn mapping(disk: &Disk) -> sdk::LaunchTemplateBlockDeviceMappingRequest {
    let ebs = sdk::LaunchTemplateEbsBlockDeviceRequest::builder()
        .set_volume_size(disk.size_gib.and_then(|size| size.try_into().ok()))
        .set_volume_type(disk.volume_type.as_deref().map(Into::into))
        .set_iops(disk.iops)
        .set_throughput(disk.throughput)
        .set_encrypted(disk.encrypted)
        .set_kms_key_id(disk.kms_key.clone())
        .set_volume_initialization_rate(disk.initialization_rate)
        .set_snapshot_id(disk.snapshot.clone())
        .set_delete_on_termination(disk.delete_on_termination);
    sdk::LaunchTemplateBlockDeviceMappingRequest::builder().device_name(&disk.device).ebs(ebs.build()).build()
}
