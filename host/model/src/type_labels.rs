//! The node labels that follow from an instance type's hardware.

use crate::{Hardware, Hypervisor, Labels, names};

macro_rules! key {
    ($name:literal) => {
        concat!("karpenter.k8s.aws/instance-", $name)
    };
}

/// A region has over a thousand types, and as `Labels` theirs would take four times the memory.
#[derive(Clone, Debug, PartialEq)]
pub struct TypeLabels(Box<[(&'static str, Box<str>)]>);

impl TypeLabels {
    pub fn get(&self, key: &str) -> Option<&str> {
        self.iter().find(|(own, _)| *own == key).map(|(_, value)| value)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&'static str, &str)> {
        self.0.iter().map(|(key, value)| (*key, &**value))
    }

    pub fn to_map(&self) -> Labels {
        self.iter().map(|(key, value)| (key.into(), value.into())).collect()
    }
}

impl Hardware {
    /// The labels that Karpenter gives a node of this type.
    pub fn labels(&self) -> TypeLabels {
        let (family, size) = self.name.split_once('.').unwrap_or((&self.name, ""));
        let (category, rest) = family.split_at(family.find(|c: char| !c.is_ascii_lowercase()).unwrap_or(family.len()));
        // In `u-6tb1` the memory size comes before the generation.
        let rest = rest.strip_prefix('-').and_then(|rest| rest.split_once("tb")).map_or(rest, |(_, rest)| rest);
        let generation: String = rest.chars().take_while(char::is_ascii_digit).collect();
        let slug = |name: &str| name.to_lowercase().replace(' ', "-");
        let nonzero = |amount: u64| if amount > 0 { amount.to_string() } else { String::new() };
        let hypervisor = match self.hypervisor {
            Hypervisor::Nitro => "nitro",
            Hypervisor::Xen => "xen",
            Hypervisor::Metal => "",
        };
        let mut described = vec![
            (key!("category"), category.into()),
            (key!("family"), family.into()),
            (key!("generation"), generation),
            (key!("size"), size.into()),
            (key!("capability-flex"), family.ends_with("-flex").to_string()),
            (key!("cpu"), self.vcpus.to_string()),
            (key!("cpu-manufacturer"), slug(&self.cpu_manufacturer)),
            (key!("cpu-sustained-clock-speed-mhz"), self.clock_mhz.to_string()),
            (key!("memory"), self.memory_mib.to_string()),
            (key!("hypervisor"), hypervisor.into()),
            (key!("local-nvme"), nonzero(if self.instance_store_nvme { self.instance_store_gb } else { 0 })),
            (key!("ebs-bandwidth"), nonzero(self.ebs_mbps.into())),
            (key!("network-bandwidth"), nonzero(self.network_mbps.into())),
            (key!("encryption-in-transit-supported"), self.encryption_in_transit.to_string()),
        ];
        if let Some(gpu) = &self.gpu {
            described.extend([
                (key!("gpu-name"), slug(&gpu.name)),
                (key!("gpu-manufacturer"), slug(&gpu.manufacturer)),
                (key!("gpu-count"), gpu.count.to_string()),
                (key!("gpu-memory"), gpu.memory_mib.to_string()),
            ]);
        }
        if let Some(accelerator) = &self.accelerator {
            described.extend([
                (key!("accelerator-name"), slug(&accelerator.name)),
                (key!("accelerator-manufacturer"), slug(&accelerator.manufacturer)),
                (key!("accelerator-count"), accelerator.count.to_string()),
            ]);
        }
        described.retain(|(_, value)| !value.is_empty());
        described.extend([
            (names::INSTANCE_TYPE, self.name.clone()),
            (names::ARCH, self.architecture.label().into()),
            (names::HAS_ENCLAVES, self.enclaves.to_string()),
        ]);
        TypeLabels(described.into_iter().map(|(key, value)| (key, value.into())).collect())
    }
}
