//! What a launch template says, as the SDK takes it.

use aws_sdk_ec2::types::{self as sdk, ResourceType};
use base64::Engine;
use plimsoll_model::cloud::LaunchTemplate;
use plimsoll_model::{ConnectionTracking, Disk, InterfaceKind, NetworkInterface, ReservationKind, ReservationTarget};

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
    let cpu_options = |is_nested| {
        use sdk::NestedVirtualizationSpecification::{Disabled, Enabled};
        let options = sdk::LaunchTemplateCpuOptionsRequest::builder();
        options.nested_virtualization(if is_nested { Enabled } else { Disabled }).build()
    };
    let enclaves = || sdk::LaunchTemplateEnclaveOptionsRequest::builder().enabled(true).build();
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
        .set_placement(placement(template))
        .set_cpu_options(template.nested_virtualization.map(cpu_options))
        .set_enclave_options(template.enclaves.then(enclaves))
        .set_tag_specifications(Some(tagged.map(tags).collect()))
        .monitoring(sdk::LaunchTemplatesMonitoringRequest::builder().enabled(template.detailed_monitoring).build());
    // EC2 takes security groups on the instance or on its interfaces, not on both.
    if template.public_address.is_none()
        && !template.ipv6_address
        && template.interfaces.is_empty()
        && template.prefixes == 0
        && template.connection_tracking.is_none()
    {
        return data.set_security_group_ids(Some(template.security_groups.clone())).build();
    }
    let listed = template.interfaces.iter().copied().chain(template.interfaces.is_empty().then(Default::default));
    data.set_network_interfaces(Some(listed.map(|each| interface(template, each)).collect())).build()
}

fn placement(template: &LaunchTemplate) -> Option<sdk::LaunchTemplatePlacementRequest> {
    let target = template.placement.as_ref();
    let placement = sdk::LaunchTemplatePlacementRequest::builder()
        .set_tenancy(template.dedicated.then_some(sdk::Tenancy::Dedicated))
        .set_group_id(target.map(|target| target.group.clone()))
        .set_partition_number(target.and_then(|target| target.partition?.try_into().ok()));
    (template.dedicated || target.is_some()).then(|| placement.build())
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

fn interface(
    template: &LaunchTemplate,
    listed: NetworkInterface,
) -> sdk::LaunchTemplateInstanceNetworkInterfaceSpecificationRequest {
    let kind = match listed.kind {
        InterfaceKind::Interface => None,
        InterfaceKind::Efa => Some("efa"),
        InterfaceKind::EfaOnly => Some("efa-only"),
    };
    let interface = sdk::LaunchTemplateInstanceNetworkInterfaceSpecificationRequest::builder()
        .set_network_card_index(listed.card.try_into().ok().filter(|_| !template.interfaces.is_empty()))
        .set_device_index(listed.device.try_into().ok())
        .set_interface_type(kind.map(Into::into))
        .set_groups(Some(template.security_groups.clone()));
    if !listed.has_address() {
        return interface.build();
    }
    let (is_ipv6, prefixes) = (template.ipv6_address, template.prefixes.try_into().ok().filter(|&count| count > 0));
    interface
        .set_associate_public_ip_address(template.public_address.filter(|_| listed.is_primary()))
        .set_ipv4_prefix_count(prefixes.filter(|_| !is_ipv6))
        .set_ipv6_prefix_count(prefixes.filter(|_| is_ipv6))
        .set_ipv6_address_count(is_ipv6.then_some(1))
        .set_connection_tracking_specification(template.connection_tracking.map(tracking))
        .set_primary_ipv6(is_ipv6.then_some(true))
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
