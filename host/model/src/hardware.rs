//! What an instance type is made of.

use serde::{Deserialize, Serialize};

use crate::{Resources, names};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Architecture {
    #[default]
    Amd64,
    Arm64,
}

impl Architecture {
    pub fn label(self) -> &'static str {
        match self {
            Self::Amd64 => "amd64",
            Self::Arm64 => "arm64",
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Hypervisor {
    #[default]
    Nitro,
    Xen,
    Metal,
}

/// GPUs or accelerators of one model.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Device {
    pub manufacturer: String,
    pub name: String,
    pub count: u32,
    pub memory_mib: u64,
    /// Neuron cores on each.
    pub cores: u32,
}

/// An instance type as DescribeInstanceTypes gives it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Hardware {
    pub name: String,
    pub vcpus: u32,
    pub memory_mib: u64,
    pub architecture: Architecture,
    pub hypervisor: Hypervisor,
    pub cpu_manufacturer: String,
    pub clock_mhz: u32,
    /// On the default network card only.
    pub network_interfaces: u32,
    /// The same for each further card.
    pub other_cards: Vec<u32>,
    pub lacks_ena: bool,
    pub addresses_per_interface: u32,
    pub network_mbps: u32,
    pub encryption_in_transit: bool,
    pub efa_interfaces: u32,
    pub ebs_mbps: u32,
    pub ebs_attachments: u32,
    /// ENIs count against `ebs_attachments` too.
    pub ebs_attachments_shared: bool,
    pub instance_store_gb: u64,
    pub instance_store_nvme: bool,
    pub gpu: Option<Device>,
    pub accelerator: Option<Device>,
    pub on_demand_only: bool,
    /// It can't be in a placement group of the cluster strategy.
    pub lacks_clustering: bool,
    pub nested_virtualization: bool,
    pub enclaves: bool,
}

impl Hardware {
    /// The most ENIs on a network card. Zero if there is no such card.
    pub fn interfaces_on(&self, card: u32) -> u32 {
        match card.checked_sub(1) {
            None => self.network_interfaces,
            Some(other) => self.other_cards.get(other as usize).copied().unwrap_or(0),
        }
    }

    /// The extended resources that device plugins advertise on this type.
    pub fn devices(&self) -> Resources {
        let mut devices = Resources::default();
        if let Some(gpu) = &self.gpu {
            match gpu.manufacturer.to_lowercase().as_str() {
                // EC2 counts a fraction of a GPU as none.
                "nvidia" => devices.set("nvidia.com/gpu", gpu.count.max(1).into()),
                "amd" => devices.set("amd.com/gpu", gpu.count.into()),
                "habana" => devices.set("habana.ai/gaudi", gpu.count.into()),
                _ => {}
            }
        }
        if let Some(neuron) = self.accelerator.as_ref().filter(|accelerator| accelerator.cores > 0) {
            devices.set("aws.amazon.com/neuron", neuron.count.into());
            devices.set("aws.amazon.com/neuroncore", i64::from(neuron.count) * i64::from(neuron.cores));
        }
        devices.set(names::EFA, self.efa_interfaces.into());
        devices
    }

    /// Whether a resource is one that only hardware can provide.
    pub fn is_device(resource: &str) -> bool {
        [
            "nvidia.com/gpu",
            "amd.com/gpu",
            "habana.ai/gaudi",
            "aws.amazon.com/neuron",
            "aws.amazon.com/neuroncore",
            names::EFA,
        ]
        .contains(&resource)
    }

    /// Whether a device plugin can offer each device of this resource several times over.
    pub fn is_shareable(resource: &str) -> bool {
        resource.ends_with("/gpu") && Self::is_device(resource)
    }

    /// Whether the hardware, the image or the CNI gives a node this extended resource. Anyone can add the others.
    pub fn provides(resource: &str) -> bool {
        Self::is_device(resource) || resource.starts_with("vpc.amazonaws.com/") || resource.starts_with("hugepages-")
    }

    /// Metal, GPU and accelerator types are launched only for pods that nothing else suits.
    pub fn is_specialised(&self) -> bool {
        self.hypervisor == Hypervisor::Metal || self.gpu.is_some() || self.accelerator.is_some()
    }

    /// EBS volumes left for pods once the node's own disks are attached, and the ENIs that 110 pods and a warm one take.
    pub fn attachable_volumes(&self, own_disks: u32) -> u32 {
        let needed = 110u32.div_ceil(self.addresses_per_interface.saturating_sub(1).max(1)) + 1;
        // The first ENI is counted already.
        let further = (needed.min(self.network_interfaces).saturating_sub(1)).max(self.network_interfaces.min(2));
        self.ebs_attachments.saturating_sub(own_disks + if self.ebs_attachments_shared { further } else { 0 })
    }
}
