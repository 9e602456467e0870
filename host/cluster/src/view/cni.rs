//! The CNI's settings, read from the aws-node DaemonSet as the CNI itself would read them.

use plimsoll_model::{Cni, PodNetwork};

use super::View;
use crate::objects::{ConfigMap, ConfigMapReference, Container};

pub const AWS_NODE: &str = "kube-system/aws-node";
/// Holds the settings of Windows nodes, which don't run aws-node.
const WINDOWS_SETTINGS: &str = "amazon-vpc-cni";
pub const WINDOWS_PREFIXES: &str = "enable-windows-prefix-delegation";
/// All that is read of aws-node's environment.
pub const CNI_VARIABLES: [&str; 13] = [
    "ENABLE_IPv6",
    "WARM_ENI_TARGET",
    "WARM_IP_TARGET",
    "MINIMUM_IP_TARGET",
    "WARM_PREFIX_TARGET",
    "MAX_ENI",
    "ENABLE_PREFIX_DELEGATION",
    "AWS_VPC_K8S_CNI_CUSTOM_NETWORK_CFG",
    "ENABLE_POD_ENI",
    "ENABLE_SUBNET_DISCOVERY",
    "CLUSTER_NAME",
    "ENI_CONFIG_LABEL_DEF",
    "ENI_CONFIG_ANNOTATION_DEF",
];

impl View<'_> {
    pub fn cni(&self, notices: &mut Vec<String>) -> Cni {
        let mut cni = Cni::default();
        if self.overlay {
            return Cni { network: PodNetwork::Overlay, ..cni };
        }
        let windows = self.config_map(WINDOWS_SETTINGS).and_then(|map| map.data.get(WINDOWS_PREFIXES));
        cni.windows_prefix_delegation = windows.is_some_and(|enabled| enabled == "true");
        let Some(container) = self.aws_node() else {
            notices.push(format!(
                "there is no {AWS_NODE} DaemonSet, so the VPC CNI's defaults are assumed; see --pod-network"
            ));
            return cni;
        };
        let mut environment = Environment { view: self, container, notices };
        let flag = |text: &str| match text.to_lowercase().as_str() {
            "true" | "t" | "1" => Some(true),
            "false" | "f" | "0" => Some(false),
            _ => None,
        };
        let number = |text: &str| text.parse::<u32>().ok();
        let text = |text: &str| Some(text.to_owned());
        Cni {
            network: if environment.read("ENABLE_IPv6", flag) == Some(true) {
                PodNetwork::Ipv6
            } else {
                PodNetwork::Ipv4
            },
            warm_eni_target: environment.read("WARM_ENI_TARGET", number),
            warm_ip_target: environment.read("WARM_IP_TARGET", number),
            minimum_ip_target: environment.read("MINIMUM_IP_TARGET", number),
            warm_prefix_target: environment.read("WARM_PREFIX_TARGET", number),
            max_eni: environment.read("MAX_ENI", number),
            prefix_delegation: environment.read("ENABLE_PREFIX_DELEGATION", flag).unwrap_or(false),
            custom_networking: environment.read("AWS_VPC_K8S_CNI_CUSTOM_NETWORK_CFG", flag).unwrap_or(false),
            pod_eni: environment.read("ENABLE_POD_ENI", flag).unwrap_or(false),
            subnet_discovery: environment.read("ENABLE_SUBNET_DISCOVERY", flag).unwrap_or(cni.subnet_discovery),
            cluster_name: environment.read("CLUSTER_NAME", text).unwrap_or_default(),
            eni_config_label: environment.read("ENI_CONFIG_LABEL_DEF", text).unwrap_or(cni.eni_config_label),
            eni_config_annotation: environment
                .read("ENI_CONFIG_ANNOTATION_DEF", text)
                .unwrap_or(cni.eni_config_annotation),
            eni_configs: self
                .index
                .eni_configs
                .iter()
                .map(|(name, config)| (name.to_string(), config.subnet.clone()))
                .collect(),
            windows_prefix_delegation: cni.windows_prefix_delegation,
        }
    }

    /// The keys of the ConfigMaps that the CNI's settings may come from.
    pub fn cni_config_maps(&self) -> Vec<String> {
        let container = self.aws_node().into_iter();
        let sources = container.flat_map(|aws_node| {
            aws_node.env.iter().flat_map(|variable| &variable.value_from).chain(&aws_node.env_from)
        });
        let names = sources.filter_map(|source| Some(source.config_map_ref.as_ref()?.name.as_str()));
        names.chain([WINDOWS_SETTINGS]).map(|name| format!("kube-system/{name}")).collect()
    }

    fn aws_node(&self) -> Option<&Container> {
        let containers = &self.index.daemon_sets.get(AWS_NODE)?.template.spec.containers;
        containers.iter().find(|container| container.name == "aws-node").or(containers.first())
    }

    fn config_map(&self, name: &str) -> Option<&ConfigMap> {
        self.index.config_maps.get(format!("kube-system/{name}").as_str()).map(|object| &object.value)
    }
}

struct Environment<'a> {
    view: &'a View<'a>,
    container: &'a Container,
    notices: &'a mut Vec<String>,
}

impl Environment<'_> {
    fn read<T>(&mut self, name: &str, parse: impl Fn(&str) -> Option<T>) -> Option<T> {
        debug_assert!(CNI_VARIABLES.contains(&name), "a snapshot would lose {name}");
        let look_up = |reference: &ConfigMapReference, key: &str| self.view.config_map(&reference.name)?.data.get(key);
        let text = match self.container.env.iter().rfind(|variable| variable.name.0 == name) {
            None => self
                .container
                .env_from
                .iter()
                .rev()
                .find_map(|source| look_up(source.config_map_ref.as_ref()?, name))?,
            Some(variable) => match &variable.value_from {
                None => &variable.value.0,
                Some(source) => {
                    let found = source.config_map_ref.as_ref().and_then(|reference| look_up(reference, &reference.key));
                    if found.is_none() {
                        self.notices.push(format!(
                            "{AWS_NODE} takes {name} from a source that can't be read, so its default is assumed"
                        ));
                    }
                    found?
                }
            },
        };
        let parsed = parse(Some(text.as_str()).filter(|text| !text.is_empty())?);
        if parsed.is_none() {
            self.notices
                .push(format!("{AWS_NODE} sets {name} to \"{text}\", which is not valid, so its default is assumed"));
        }
        parsed
    }
}
