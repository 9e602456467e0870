//! Reads kubelet settings out of users' user data, and writes the user data that nodes boot with.

mod al2023;
mod bottlerocket;
mod flags;
mod mime;
mod scripts;

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use plimsoll_model::policy::KubeletValues;
use plimsoll_model::{AmiFamily, Labels, NodeClass, Resources, Taint, names};
use serde_json::{Map, Value};

/// EC2's limit, before base64.
pub const MAX_BYTES: usize = 16 * 1024;

/// Part of a `KubeletConfiguration`.
pub type KubeletConfig = Map<String, Value>;

/// The settings that decide allocatable.
const ALLOCATABLE_KEYS: [&str; 6] =
    ["reservedSystemCPUs", "maxPods", "podsPerCore", "kubeReserved", "systemReserved", "evictionHard"];

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum UserDataError {
    #[error("a NodeConfig is not valid YAML: {0}")]
    Yaml(String),
    #[error("it is not valid TOML: {0}")]
    Toml(String),
    #[error("it starts as a MIME message but has no parts")]
    Mime,
    #[error("it would be {0} bytes, and EC2 takes {MAX_BYTES}")]
    TooLarge(usize),
}

/// How a node finds its cluster.
#[derive(Clone, Debug, Default)]
pub struct ClusterAccess {
    pub name: String,
    pub endpoint: String,
    /// Base64 of the PEM bundle.
    pub certificate_authority: String,
    pub service_cidr: String,
    /// The address of its DNS Service, if that is known.
    pub dns: Option<IpAddr>,
}

impl ClusterAccess {
    pub fn is_ipv6(&self) -> bool {
        self.service_cidr.contains(':')
    }

    /// EKS gives the DNS Service the tenth address of the service range.
    fn dns_address(&self) -> Option<String> {
        let tenth = || match self.service_cidr.split('/').next()?.parse().ok()? {
            IpAddr::V4(first) => Some(Ipv4Addr::from_bits(first.to_bits() | 10).into()),
            IpAddr::V6(first) => Some(Ipv6Addr::from_bits(first.to_bits() | 10).into()),
        };
        self.dns.or_else(tenth).as_ref().map(IpAddr::to_string)
    }
}

/// What one node boots with.
pub struct Bootstrap<'a> {
    pub cluster: &'a ClusterAccess,
    pub class: &'a NodeClass,
    pub labels: &'a Labels,
    pub taints: &'a [Taint],
    pub kubelet: &'a KubeletValues,
}

/// The settings in a user's user data that decide allocatable.
pub fn find_kubelet_config(family: AmiFamily, user_data: &str) -> Result<KubeletConfig, UserDataError> {
    let mut found = match family {
        AmiFamily::Al2023 => al2023::find(user_data)?,
        AmiFamily::Bottlerocket => bottlerocket::find(user_data)?,
        AmiFamily::Al2 | AmiFamily::Windows(_) => scripts::find(user_data)?,
        // It may be in any format, or in none that we know.
        AmiFamily::Custom => [al2023::find, bottlerocket::find, scripts::find]
            .iter()
            .filter_map(|find| find(user_data).ok())
            .find(|found| !found.is_empty())
            .unwrap_or_default(),
    };
    found.retain(|key, _| ALLOCATABLE_KEYS.contains(&key.as_str()));
    Ok(found)
}

/// What else a user's user data does to a node, where its format says so plainly.
#[derive(Default)]
pub struct NodeSettings {
    pub labels: Labels,
    /// Of 2 MiB.
    pub huge_pages: u32,
    /// They give way to the pool's.
    pub has_replaced_taints: bool,
}

pub fn find_node_settings(family: AmiFamily, user_data: &str) -> NodeSettings {
    let mut settings = match family {
        AmiFamily::Al2023 => al2023::find_node_settings(user_data),
        AmiFamily::Bottlerocket => bottlerocket::find_node_settings(user_data),
        AmiFamily::Al2 | AmiFamily::Windows(_) => None,
        AmiFamily::Custom => {
            bottlerocket::find_node_settings(user_data).or_else(|| al2023::find_node_settings(user_data))
        }
    }
    .unwrap_or_default();
    settings.has_replaced_taints &= family != AmiFamily::Custom;
    // A shell or a template may fill in a value that isn't one yet.
    let is_literal = |text: &str, more: &str| text.chars().all(|c| c.is_ascii_alphanumeric() || more.contains(c));
    settings.labels.retain(|key, value| {
        let is_ours = names::is_well_known(names::canonical(key)) || key.starts_with("karpenter.sh/");
        !is_ours && is_literal(key, "-_./") && is_literal(value, "-_.") && value.len() <= 63
    });
    settings
}

/// The user's user data, followed by what makes the node that was predicted.
pub fn render(bootstrap: &Bootstrap) -> Result<String, UserDataError> {
    let text = match bootstrap.class.family {
        AmiFamily::Al2023 => al2023::render(bootstrap)?,
        AmiFamily::Al2 => scripts::render_al2(bootstrap)?,
        AmiFamily::Bottlerocket => bottlerocket::render(bootstrap)?,
        AmiFamily::Windows(_) => scripts::render_windows(bootstrap),
        AmiFamily::Custom => bootstrap.class.user_data.clone(),
    };
    if text.len() > MAX_BYTES { Err(UserDataError::TooLarge(text.len())) } else { Ok(text) }
}

/// Whether a node's user data gives it one of its pool's taints.
pub fn carries_taint(class: &NodeClass, taint: &Taint) -> bool {
    let users_list_wins = match class.family {
        AmiFamily::Custom => true,
        // The flag replaces the list in the config file.
        AmiFamily::Al2023 => class.user_data.contains("--register-with-taints"),
        AmiFamily::Al2 | AmiFamily::Bottlerocket | AmiFamily::Windows(_) => false,
    };
    let mut words = class.user_data.split(|c: char| !c.is_ascii_alphanumeric() && !"-_./".contains(c));
    !users_list_wins || words.any(|word| word == taint.key)
}

/// Merges maps key by key. Any other value of `over` replaces that of `base`.
pub fn merge(base: &mut KubeletConfig, over: &KubeletConfig) {
    for (key, value) in over {
        match (base.get_mut(key), value) {
            (Some(Value::Object(base)), Value::Object(over)) => merge(base, over),
            _ => drop(base.insert(key.clone(), value.clone())),
        }
    }
}

impl Bootstrap<'_> {
    /// The class's kubelet settings, under the policy's values.
    fn kubelet_config(&self) -> KubeletConfig {
        let reserved = |amounts: &Resources| -> Value {
            let entry = |name: &str| (name.to_owned(), Resources::format_amount(name, amounts.get(name)).into());
            Map::from_iter([names::CPU, names::MEMORY, names::DISK].map(entry)).into()
        };
        let mut eviction = Map::from_iter([
            ("memory.available".to_owned(), self.kubelet.memory_eviction.to_string().into()),
            ("nodefs.available".to_owned(), self.kubelet.disk_eviction.to_string().into()),
        ]);
        let mut config = self.class.kubelet_config.clone();
        // A partial `evictionHard` turns the other signals off. Windows has no inodes.
        let chosen = config.get("evictionHard").and_then(|signals| signals.get("nodefs.inodesFree"));
        if chosen.is_none() && !matches!(self.class.family, AmiFamily::Windows(_)) {
            eviction.insert("nodefs.inodesFree".into(), "5%".into());
        }
        let decided = Map::from_iter([
            ("maxPods".to_owned(), self.kubelet.max_pods.into()),
            ("kubeReserved".to_owned(), reserved(&self.kubelet.kube_reserved)),
            ("systemReserved".to_owned(), reserved(&self.kubelet.system_reserved)),
            ("evictionHard".to_owned(), eviction.into()),
        ]);
        merge(&mut config, &decided);
        config
    }

    /// The class's choice, or else the cluster's. An image that is told neither guesses.
    fn dns_address(&self) -> Option<String> {
        let chosen = self.class.kubelet_config.get("clusterDNS").and_then(|servers| servers.get(0));
        chosen.map(plain).or_else(|| self.cluster.dns_address())
    }

    /// A kubelet refuses to start with most labels of Kubernetes' own domains. Registration adds those.
    fn kubelet_labels(&self) -> impl Iterator<Item = (&String, &String)> {
        self.labels.iter().filter(|(key, _)| {
            let domain = key.split_once('/').map_or("", |(domain, _)| domain);
            !["kubernetes.io", "k8s.io"].iter().any(|own| domain == *own || domain.ends_with(&format!(".{own}")))
        })
    }

    fn labels_flag(&self) -> String {
        let labels: Vec<String> = self.kubelet_labels().map(|(key, value)| format!("{key}={value}")).collect();
        format!("--node-labels={}", labels.join(","))
    }
}

/// A JSON scalar without its quotes.
fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), Into::into)
}
