//! The cluster's pod networking.

use std::collections::BTreeMap;

use crate::Labels;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PodNetwork {
    #[default]
    Ipv4,
    Ipv6,
    Overlay,
}

/// The settings of the aws-node DaemonSet, and the ENIConfigs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cni {
    pub network: PodNetwork,
    pub warm_eni_target: Option<u32>,
    pub warm_ip_target: Option<u32>,
    pub minimum_ip_target: Option<u32>,
    pub warm_prefix_target: Option<u32>,
    pub max_eni: Option<u32>,
    pub prefix_delegation: bool,
    pub windows_prefix_delegation: bool,
    pub custom_networking: bool,
    pub pod_eni: bool,
    pub subnet_discovery: bool,
    pub cluster_name: String,
    /// The node label and annotation that name a node's ENIConfig.
    pub eni_config_label: String,
    pub eni_config_annotation: String,
    /// Each ENIConfig's subnet.
    pub eni_configs: BTreeMap<String, String>,
}

impl Default for Cni {
    fn default() -> Self {
        const ENI_CONFIG: &str = "k8s.amazonaws.com/eniConfig";
        Self {
            network: PodNetwork::Ipv4,
            warm_eni_target: None,
            warm_ip_target: None,
            minimum_ip_target: None,
            warm_prefix_target: None,
            max_eni: None,
            prefix_delegation: false,
            windows_prefix_delegation: false,
            custom_networking: false,
            pod_eni: false,
            subnet_discovery: true,
            cluster_name: String::new(),
            eni_config_label: ENI_CONFIG.into(),
            eni_config_annotation: ENI_CONFIG.into(),
            eni_configs: BTreeMap::new(),
        }
    }
}

impl Cni {
    pub fn delegates_prefixes(&self) -> bool {
        self.network == PodNetwork::Ipv4 && (self.prefix_delegation || self.windows_prefix_delegation)
    }

    /// Under custom networking, the subnet that a node's pods draw on.
    pub fn pod_subnet<'a>(&self, label: impl Fn(&str) -> Option<&'a str>, annotations: &'a Labels) -> Option<&str> {
        if !self.custom_networking {
            return None;
        }
        let name = label("vpc.amazonaws.com/externalEniConfig")
            .or_else(|| annotations.get(&self.eni_config_annotation).map(String::as_str))
            .or_else(|| label(&self.eni_config_label));
        self.eni_configs.get(name.unwrap_or("default")).map(String::as_str)
    }
}
