//! The model's values in the WIT types that hooks share.

use plimsoll_model as host;
use plimsoll_model::policy::SubnetLedger;
use serde::Serialize;

pub use crate::hooks::generated::plimsoll::policy::host::Level;
pub use crate::hooks::generated::plimsoll::policy::types::*;

/// An entry of an `extra` list.
pub fn fact(key: &str, value: impl Serialize) -> Attribute {
    Attribute { key: key.into(), value: serde_json::to_string(&value).unwrap_or_default() }
}

pub fn seconds(time: host::Time) -> i64 {
    time.0.div_euclid(1000)
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Hardware<'a> {
    architecture: host::Architecture,
    cpu_manufacturer: String,
    clock_mhz: u32,
    memory_mib: u64,
    network_mbps: u32,
    ebs_mbps: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    gpus: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    gpu_name: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    accelerators: Option<u32>,
}

pub fn hardware(hardware: &host::Hardware) -> Hardware<'_> {
    Hardware {
        architecture: hardware.architecture,
        cpu_manufacturer: hardware.cpu_manufacturer.to_lowercase(),
        clock_mhz: hardware.clock_mhz,
        memory_mib: hardware.memory_mib,
        network_mbps: hardware.network_mbps,
        ebs_mbps: hardware.ebs_mbps,
        gpus: hardware.gpu.as_ref().map(|gpu| gpu.count),
        gpu_name: hardware.gpu.as_ref().map(|gpu| gpu.name.as_str()),
        accelerators: hardware.accelerator.as_ref().map(|accelerator| accelerator.count),
    }
}

pub fn architecture(architecture: host::Architecture) -> Architecture {
    match architecture {
        host::Architecture::Amd64 => Architecture::Amd64,
        host::Architecture::Arm64 => Architecture::Arm64,
    }
}

pub fn instance_type(hardware: &host::Hardware) -> InstanceType {
    InstanceType {
        name: hardware.name.clone(),
        vcpus: hardware.vcpus,
        memory_mib: hardware.memory_mib,
        architecture: architecture(hardware.architecture),
        hypervisor: match hardware.hypervisor {
            host::Hypervisor::Nitro => Hypervisor::Nitro,
            host::Hypervisor::Xen => Hypervisor::Xen,
            host::Hypervisor::Metal => Hypervisor::BareMetal,
        },
        network_interfaces: hardware.network_interfaces,
        addresses_per_interface: hardware.addresses_per_interface,
        instance_store_gb: if hardware.instance_store_nvme { hardware.instance_store_gb } else { 0 },
        extra: Vec::new(),
    }
}

/// The same, less the ENIs that are of no use to the CNI.
pub fn instance_type_with(hardware: &host::Hardware, interfaces: host::InterfaceCounts) -> InstanceType {
    let network_interfaces = hardware.network_interfaces.saturating_sub(interfaces.unaddressed);
    InstanceType { network_interfaces, ..instance_type(hardware) }
}

pub fn cni(cni: &host::Cni) -> Cni {
    Cni {
        network: match cni.network {
            host::PodNetwork::Ipv4 => PodNetwork::Ipv4,
            host::PodNetwork::Ipv6 => PodNetwork::Ipv6,
            host::PodNetwork::Overlay => PodNetwork::Overlay,
        },
        warm_eni_target: cni.warm_eni_target,
        warm_ip_target: cni.warm_ip_target,
        minimum_ip_target: cni.minimum_ip_target,
        warm_prefix_target: cni.warm_prefix_target,
        max_eni: cni.max_eni,
        prefix_delegation: cni.prefix_delegation,
        windows_prefix_delegation: cni.windows_prefix_delegation,
        custom_networking: cni.custom_networking,
        pod_eni: cni.pod_eni,
        subnet_discovery: cni.subnet_discovery,
        cluster_name: cni.cluster_name.clone(),
        extra: Vec::new(),
    }
}

pub fn attributes(labels: &host::Labels) -> Vec<Attribute> {
    labels.iter().map(|(key, value)| Attribute { key: key.clone(), value: value.clone() }).collect()
}

/// An `extra` list with one count, which is left out when it is zero.
pub fn counted(key: &str, count: u32) -> Vec<Attribute> {
    Vec::from_iter((count > 0).then(|| Attribute { key: key.into(), value: count.to_string() }))
}

pub fn subnets(ledgers: &[SubnetLedger]) -> Vec<Subnet> {
    let subnet = |ledger: &SubnetLedger| Subnet {
        id: ledger.subnet.id.clone(),
        zone: ledger.subnet.zone.clone(),
        usable: ledger.subnet.usable,
        free: ledger.free,
        in_flight: ledger.in_flight,
        promised: ledger.promised,
        free_prefixes: ledger.free_prefixes,
        tags: attributes(&ledger.subnet.tags),
        extra: counted("reserved-prefixes", ledger.reserved_prefixes),
    };
    ledgers.iter().map(subnet).collect()
}
