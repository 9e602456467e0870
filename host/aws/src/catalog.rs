//! The region's instance types and where they are sold. The built-in catalog stands in for any price that can't be read.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use aws_sdk_ec2::types::{self as sdk, InstanceTypeInfo, LocationType};
use plimsoll_model::cloud::CloudError;
use plimsoll_model::{Architecture, Catalog, Device, Hardware, Hypervisor, InstanceType, Offer};

use crate::{Aws, count, errors};

impl Aws {
    pub(crate) async fn read_catalog(&self) -> Result<Catalog, CloudError> {
        let listed = futures::future::OptionFuture::from(self.price_list.as_ref().map(|list| list.current()));
        let (hardware, zones, spot, listed) =
            futures::join!(self.read_hardware(), self.read_zones(), self.spot_market(), listed);
        let listed = listed.unwrap_or_default();
        let (zones, mut unpriced, mut types) = (zones?, BTreeSet::new(), Vec::new());
        for hardware in hardware? {
            let estimate = || plimsoll_catalog::estimate(&self.region, &hardware.name);
            let price = listed.get(&hardware.name).copied().or_else(estimate);
            unpriced.extend(price.is_none().then(|| hardware.name.clone()));
            let offer = |zone: &Arc<str>| {
                let Some(price) = price else { return Offer { zone: zone.clone(), on_demand: None, spot: None } };
                let mut offer = plimsoll_catalog::offer(&hardware, zone.clone(), price);
                offer.spot = offer.spot.and_then(|estimate| spot.price(&hardware.name, zone, estimate));
                offer
            };
            let offers = zones.get(&hardware.name).into_iter().flatten().map(offer).collect();
            types.push(InstanceType::new(hardware, offers));
        }
        if !unpriced.is_empty() {
            tracing::warn!(
                types = plimsoll_model::some_of(&unpriced, 10, ", "),
                "types with no known price are launched only if a NodeOverlay gives them one"
            );
        }
        let mut catalog = Catalog::new(&self.region, types);
        (catalog.has_stale_prices, catalog.is_complete, catalog.unpriced) = (spot.is_stale, true, unpriced);
        Ok(catalog)
    }

    async fn read_hardware(&self) -> Result<Vec<Hardware>, CloudError> {
        let mut all = Vec::new();
        let mut types = self.ec2.describe_instance_types().into_paginator().page_size(100).items().send();
        while let Some(info) = types.try_next().await.map_err(errors::of("DescribeInstanceTypes"))? {
            all.extend(hardware(&info));
        }
        Ok(all)
    }

    async fn read_zones(&self) -> Result<BTreeMap<String, BTreeSet<Arc<str>>>, CloudError> {
        let mut zones: BTreeMap<String, BTreeSet<_>> = BTreeMap::new();
        let call = self.ec2.describe_instance_type_offerings().location_type(LocationType::AvailabilityZone);
        let mut offerings = call.into_paginator().page_size(1000).items().send();
        while let Some(offering) = offerings.try_next().await.map_err(errors::of("DescribeInstanceTypeOfferings"))? {
            if let Some((kind, zone)) = offering.instance_type().zip(offering.location()) {
                zones.entry(kind.as_str().into()).or_default().insert(zone.into());
            }
        }
        Ok(zones)
    }
}

/// `None` for a type that can't be a Kubernetes node, such as a Mac.
fn hardware(info: &InstanceTypeInfo) -> Option<Hardware> {
    let (processor, network, ebs) = (info.processor_info()?, info.network_info()?, info.ebs_info());
    let architecture = processor.supported_architectures().iter().find_map(|architecture| match architecture {
        sdk::ArchitectureType::X8664 => Some(Architecture::Amd64),
        sdk::ArchitectureType::Arm64 => Some(Architecture::Arm64),
        _ => None,
    })?;
    let virtualizations = info.supported_virtualization_types();
    if !virtualizations.is_empty() && !virtualizations.contains(&sdk::VirtualizationType::Hvm) {
        return None;
    }
    let cards = network.network_cards();
    let default_card = cards.iter().find(|card| card.network_card_index() == network.default_network_card_index());
    let advertised_gbps =
        network.network_performance().and_then(|text| text.strip_suffix(" Gigabit")?.parse::<f64>().ok());
    let gbps = advertised_gbps
        .filter(|_| cards.len() > 1)
        .unwrap_or_else(|| cards.iter().filter_map(|card| card.baseline_bandwidth_in_gbps()).sum());
    let optimized = ebs
        .filter(|ebs| ebs.ebs_optimized_support() == Some(&sdk::EbsOptimizedSupport::Default))
        .and_then(|ebs| ebs.ebs_optimized_info());
    let store = info.instance_storage_info();
    let device = |manufacturer: Option<&str>, name: Option<&str>, number: Option<i32>| Device {
        manufacturer: manufacturer.unwrap_or("AWS").into(),
        name: name.unwrap_or_default().into(),
        count: count(number),
        ..Device::default()
    };
    let gpu = info.gpu_info().and_then(|all| all.gpus().first()).map(|gpu| Device {
        memory_mib: count(gpu.memory_info().and_then(|memory| memory.size_in_mib())).into(),
        ..device(gpu.manufacturer(), gpu.name(), gpu.count())
    });
    let neuron = info.neuron_info().and_then(|all| all.neuron_devices().first());
    let neuron = neuron.map(|neuron| Device {
        cores: count(neuron.core_info().and_then(|cores| cores.count())),
        ..device(None, neuron.name(), neuron.count())
    });
    let other = info.inference_accelerator_info().and_then(|all| all.accelerators().first());
    Some(Hardware {
        name: info.instance_type()?.as_str().into(),
        vcpus: count(info.v_cpu_info()?.default_v_cpus()),
        memory_mib: count(info.memory_info()?.size_in_mib()).into(),
        architecture,
        hypervisor: match info.hypervisor().map(sdk::InstanceTypeHypervisor::as_str) {
            Some("xen") => Hypervisor::Xen,
            Some("nitro") => Hypervisor::Nitro,
            _ => Hypervisor::Metal,
        },
        cpu_manufacturer: processor.manufacturer().unwrap_or_default().into(),
        clock_mhz: (processor.sustained_clock_speed_in_ghz().unwrap_or(0.0) * 1000.0).round() as u32,
        network_interfaces: count(
            default_card.and_then(|card| card.maximum_network_interfaces()).or(network.maximum_network_interfaces()),
        ),
        other_cards: cards.iter().skip(1).map(|card| count(card.maximum_network_interfaces())).collect(),
        lacks_ena: network.ena_support() == Some(&sdk::EnaSupport::Unsupported),
        addresses_per_interface: count(network.ipv4_addresses_per_interface()),
        network_mbps: (gbps * 1000.0).round() as u32,
        encryption_in_transit: network.encryption_in_transit_supported().unwrap_or(false),
        efa_interfaces: count(network.efa_info().and_then(|efa| efa.maximum_efa_interfaces())),
        ebs_mbps: count(optimized.and_then(|optimized| optimized.maximum_bandwidth_in_mbps())),
        // Where EC2 doesn't say, most Nitro types share 28 attachments, of which the first ENI takes one.
        ebs_attachments: count(ebs.and_then(|ebs| ebs.maximum_ebs_attachments()).or(Some(27))),
        ebs_attachments_shared: ebs
            .and_then(|ebs| ebs.attachment_limit_type())
            .is_none_or(|limit| limit.as_str() == "shared"),
        instance_store_gb: count(store.and_then(|store| store.total_size_in_gb())).into(),
        instance_store_nvme: store
            .and_then(|store| store.nvme_support())
            .is_some_and(|nvme| nvme.as_str() != "unsupported"),
        gpu,
        accelerator: neuron.or_else(|| other.map(|other| device(other.manufacturer(), other.name(), other.count()))),
        on_demand_only: !info.supported_usage_classes().contains(&sdk::UsageClassType::Spot),
        lacks_clustering: info
            .placement_group_info()
            .is_some_and(|groups| !groups.supported_strategies().contains(&sdk::PlacementGroupStrategy::Cluster)),
        nested_virtualization: processor
            .supported_features()
            .contains(&sdk::SupportedAdditionalProcessorFeature::NestedVirtualization),
        enclaves: info.nitro_enclaves_support() == Some(&sdk::NitroEnclavesSupport::Supported),
    })
}
