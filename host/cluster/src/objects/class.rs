//! EC2NodeClasses, and what Plimsoll has learned about their nodes.

use plimsoll_model::policy::{Observation, Threshold};
use plimsoll_model::{self as model, AmiFamily, Disk, KubeletOverrides, NetworkInterface, ResourceList, names};
use plimsoll_userdata::KubeletConfig;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::class_hash::spec_hash;
use super::class_spec::Mapping;
use super::expressions::Expressions;
use super::{ClassSpec, Conditions, Meta, Parts, RawHashes, Read, drop_nulls, parse, parse_value, short_hash};

#[derive(Clone, Debug)]
pub struct NodeClass {
    /// Without images, security groups or observations.
    pub unresolved: model::NodeClass,
    pub expressions: Expressions,
    pub observed: Option<Observed>,
    pub raw_hashes: RawHashes,
    /// What it asks for that Plimsoll doesn't act on.
    pub ignored: Option<&'static str>,
    pub status: ClassStatus,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClassStatus {
    pub instance_profile: Option<String>,
    pub conditions: Conditions,
}

/// What real nodes reported, kept in an annotation so that it outlives them and the controller.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Observed {
    pub version: u32,
    /// It holds only while the class's fingerprint and images stay the same.
    pub class: String,
    pub images: Vec<String>,
    pub nodes: Vec<Observation>,
}

impl Observed {
    pub const VERSION: u32 = 1;
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Kubelet {
    max_pods: Option<u32>,
    pods_per_core: Option<u32>,
    kube_reserved: ResourceList,
    system_reserved: ResourceList,
    eviction_hard: Signals,
    #[serde(rename = "reservedSystemCPUs", deserialize_with = "model::Text::string")]
    reserved_system_cpus: String,
}

#[derive(Default, Deserialize)]
struct Signals {
    #[serde(rename = "memory.available")]
    memory: Option<Threshold>,
    #[serde(rename = "nodefs.available")]
    disk: Option<Threshold>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct CpuOptions {
    nested_virtualization: Option<Switch>,
}

#[derive(PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Switch {
    Enabled,
    Disabled,
}

impl Read for NodeClass {
    fn read(json: &str) -> Result<(Meta, Self), String> {
        let Parts::<Value, ClassStatus> { metadata: meta, spec: mut written, status } = parse(json)?;
        drop_nulls(&mut written);
        let spec: ClassSpec = parse_value(&written, "spec")?;
        if spec.subnet_selector_terms.is_empty() {
            return Err("spec.subnetSelectorTerms: at least one term is needed".into());
        }
        let family = family(&spec)?;
        let mut own_kubelet = spec.kubelet.clone();
        let expressions = Expressions::take(&mut own_kubelet)?;
        let (kubelet_config, kubelet) = kubelet(family, &spec, &own_kubelet)?;
        let (disks, data_disk) = disks(family, &spec.block_device_mappings);
        let settings = plimsoll_userdata::find_node_settings(family, &spec.user_data);
        let affects_nodes =
            ["amiFamily", "amiSelectorTerms", "userData", "kubelet", "blockDeviceMappings", "instanceStorePolicy"];
        let mut fingerprinted = Vec::from(affects_nodes.map(|field| &written[field]));
        // Only where it is set, so that other classes keep the fingerprint that their claims hold.
        fingerprinted.extend(written.get("networkInterfaces"));
        let cpu_options: Option<CpuOptions> = parse_value(&spec.cpu_options, "spec.cpuOptions")?;
        let unresolved = model::NodeClass {
            spec_hash: spec_hash(family, &spec, &disks, data_disk),
            name: meta.name.clone(),
            family,
            subnet_terms: spec.subnet_selector_terms.into_iter().map(Into::into).collect(),
            security_group_terms: spec.security_group_selector_terms.into_iter().map(Into::into).collect(),
            image_terms: spec.ami_selector_terms.into_iter().map(Into::into).collect(),
            reservation_terms: spec.capacity_reservation_selector_terms.into_iter().map(Into::into).collect(),
            fleet_context: spec.context,
            connection_tracking: parse_value(&spec.connection_tracking, "spec.connectionTracking")?,
            interfaces: interfaces(&spec.network_interfaces)?,
            prefixes: spec.ip_prefix_count,
            nested_virtualization: cpu_options
                .and_then(|options| Some(options.nested_virtualization? == Switch::Enabled)),
            placement_selector: parse_value(&spec.placement_group_selector, "spec.placementGroupSelector")?,
            role: spec.role.filter(|role| !role.is_empty()),
            instance_profile: spec.instance_profile.filter(|profile| !profile.is_empty()),
            user_data: spec.user_data,
            kubelet_config,
            kubelet,
            boot_labels: settings.labels,
            huge_pages: settings.huge_pages,
            disks,
            data_disk,
            use_instance_store: spec.instance_store_policy.is_some(),
            tags: spec.tags,
            metadata_options: spec.metadata_options,
            detailed_monitoring: spec.detailed_monitoring,
            public_address: spec.associate_public_ip_address,
            fingerprint: short_hash(&json!(fingerprinted)),
            ..model::NodeClass::default()
        };
        let observed = meta.annotation(names::OBSERVED).and_then(|text| serde_json::from_str::<Observed>(text).ok());
        let observed = observed.filter(|observed| observed.version == Observed::VERSION);
        let ignored = settings.has_replaced_taints.then_some("the taints in spec.userData, which belong on a NodePool");
        Ok((
            meta,
            Self { unresolved, expressions, observed, raw_hashes: RawHashes::new(family, written), ignored, status },
        ))
    }
}

fn family(spec: &ClassSpec) -> Result<AmiFamily, String> {
    let alias = spec.ami_selector_terms.iter().find_map(|term| term.alias.as_deref());
    let (path, name) = match (&spec.ami_family, alias) {
        (Some(name), _) => ("spec.amiFamily", name.as_str()),
        (None, Some(alias)) => ("spec.amiSelectorTerms[0].alias", alias.split('@').next().unwrap_or(alias)),
        (None, None) => return Err("spec.amiFamily: it is needed unless spec.amiSelectorTerms has an alias".into()),
    };
    Ok(match name.to_lowercase().as_str() {
        "al2023" => AmiFamily::Al2023,
        "al2" => AmiFamily::Al2,
        "bottlerocket" => AmiFamily::Bottlerocket,
        "windows2019" => AmiFamily::Windows(2019),
        "windows2022" => AmiFamily::Windows(2022),
        "windows2025" => AmiFamily::Windows(2025),
        "custom" => AmiFamily::Custom,
        _ => {
            return Err(format!(
                "{path}: \"{name}\" is not AL2023, AL2, Bottlerocket, Windows2019, 2022 or 2025, or Custom"
            ));
        }
    })
}

/// In order, so that the same interfaces always give the same launch template.
fn interfaces(written: &Value) -> Result<Vec<NetworkInterface>, String> {
    let listed: Option<Vec<NetworkInterface>> = parse_value(written, "spec.networkInterfaces")?;
    let mut listed = listed.unwrap_or_default();
    listed.sort_unstable();
    if listed.first().is_some_and(|first| !first.is_primary() || !first.has_address()) {
        return Err("spec.networkInterfaces: device 0 of card 0 must be an ordinary interface".into());
    }
    if listed.windows(2).any(|pair| (pair[0].card, pair[0].device) == (pair[1].card, pair[1].device)) {
        return Err("spec.networkInterfaces: a card has a device index twice".into());
    }
    Ok(listed)
}

/// The settings in the user data, under the class's own.
fn kubelet(
    family: AmiFamily,
    spec: &ClassSpec,
    own: &KubeletConfig,
) -> Result<(KubeletConfig, KubeletOverrides), String> {
    let found = plimsoll_userdata::find_kubelet_config(family, &spec.user_data);
    let mut config = found.map_err(|error| format!("spec.userData: {error}"))?;
    parse_value::<Kubelet>(&config.clone().into(), "spec.userData")?;
    plimsoll_userdata::merge(&mut config, own);
    let mut read: Kubelet = parse_value(&config.clone().into(), "spec.kubelet")?;
    // The kubelet lets these stand for both reservations of CPU.
    if let Some(cores @ 1..) = count_cores(&read.reserved_system_cpus) {
        read.kube_reserved.0.insert(names::CPU.into(), 0);
        read.system_reserved.0.insert(names::CPU.into(), 1000 * cores as i64);
    }
    let overrides = KubeletOverrides {
        max_pods: read.max_pods.filter(|&pods| pods > 0),
        pods_per_core: read.pods_per_core,
        kube_reserved: read.kube_reserved,
        system_reserved: read.system_reserved,
        memory_eviction: read.eviction_hard.memory,
        disk_eviction: read.eviction_hard.disk,
    };
    Ok((config, overrides))
}

/// Of a list such as `0,2-3`.
fn count_cores(list: &str) -> Option<usize> {
    let mut cores = std::collections::BTreeSet::<u16>::new();
    for range in list.split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        cores.extend(first.trim().parse::<u16>().ok()?..=last.trim().parse::<u16>().ok()?.min(4096));
    }
    Some(cores.len())
}

/// The class's disks or its family's defaults, and which of them holds pod data.
fn disks(family: AmiFamily, mappings: &[Mapping]) -> (Vec<Disk>, Option<usize>) {
    // The last of each holds pod data.
    let defaults: &[(&str, u32)] = match family {
        AmiFamily::Al2023 | AmiFamily::Al2 => &[("/dev/xvda", 20)],
        AmiFamily::Bottlerocket => &[("/dev/xvda", 4), ("/dev/xvdb", 20)],
        AmiFamily::Windows(_) => &[("/dev/sda1", 50)],
        AmiFamily::Custom => &[],
    };
    if mappings.is_empty() {
        let disk = |&(device, size): &(&str, u32)| Disk {
            device: device.into(),
            size_gib: Some(size),
            volume_type: Some("gp3".into()),
            encrypted: Some(true),
            ..Disk::default()
        };
        return (defaults.iter().map(disk).collect(), defaults.len().checked_sub(1));
    }
    let data_disk = mappings.iter().position(|mapping| mapping.root_volume).or_else(|| match defaults.last() {
        Some((device, _)) => mappings.iter().position(|mapping| mapping.device_name == *device),
        None => Some(mappings.len() - 1),
    });
    let disk = |Mapping { device_name, ebs, .. }: &Mapping| Disk {
        device: device_name.clone(),
        size_gib: ebs.volume_size.as_ref().map(|size| size.0),
        volume_type: ebs.volume_type.clone(),
        iops: ebs.iops,
        throughput: ebs.throughput,
        encrypted: ebs.encrypted,
        kms_key: ebs.kms_key_id.clone(),
        snapshot: ebs.snapshot_id.clone(),
        delete_on_termination: ebs.delete_on_termination,
        initialization_rate: ebs.volume_initialization_rate,
    };
    (mappings.iter().map(disk).collect(), data_disk)
}
