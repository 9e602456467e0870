//! NodePools and their node classes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::policy::{Observation, Threshold};
use crate::{
    Architecture, AttachLimits, Catalog, ConnectionTracking, Disruption, GroupSelector, Hardware, Labels,
    NetworkInterface, PlacementGroup, Requirement, ReservationTerm, ResourceList, Strategy, Subnet, Taint, Text, Time,
    names,
};

#[derive(Clone, Debug, Default)]
pub struct NodePool {
    pub name: String,
    pub uid: String,
    pub weight: u32,
    pub class: Arc<NodeClass>,
    pub labels: Labels,
    pub annotations: Labels,
    pub requirements: Vec<Requirement>,
    pub taints: Vec<Taint>,
    pub startup_taints: Vec<Taint>,
    pub limits: ResourceList,
    /// A static pool keeps this many nodes, and launches none for pods.
    pub replicas: Option<u32>,
    pub expire_after: Option<Duration>,
    pub termination_grace_period: Option<Duration>,
    pub disruption: Disruption,
    /// Changes with anything in its template but the requirements.
    pub template_hash: String,
    /// NodePolicy names, in the order listed.
    pub policies: Vec<String>,
    /// The policy that chose its class's `images`, as `name@digest`.
    pub image_policy: Option<String>,
    pub attach_limits: AttachLimits,
}

impl NodePool {
    /// How many of a CSI driver's volumes a new node can attach. `None` if no limit is known.
    pub fn attach_limit(&self, driver: &str, hardware: &Hardware) -> Option<u32> {
        self.attach_limits.of(driver, hardware, self.class.own_disks())
    }

    /// The labels that every node of the pool has.
    pub fn common_labels(&self, region: &str) -> Labels {
        let mut labels = self.labels.clone();
        labels.retain(|key, _| !names::is_well_known(key));
        let (os, build) = match self.class.family {
            AmiFamily::Windows(year) => ("windows", windows_build(year)),
            _ => ("linux", None),
        };
        let own = [
            (names::NODE_POOL, self.name.as_str()),
            (names::NODE_CLASS, &self.class.name),
            (names::REGION, region),
            (names::OS, os),
        ];
        let build = build.map(|build| (names::WINDOWS_BUILD, build));
        let group = self.class.placement_id().map(|id| (names::PLACEMENT_GROUP, id));
        labels.extend(own.into_iter().chain(build).chain(group).map(|(key, value)| (key.into(), value.into())));
        labels
    }
}

fn windows_build(year: u16) -> Option<&'static str> {
    [(2019, "10.0.17763"), (2022, "10.0.20348"), (2025, "10.0.26100")]
        .into_iter()
        .find(|build| build.0 == year)
        .map(|build| build.1)
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum AmiFamily {
    #[default]
    Al2023,
    Al2,
    Bottlerocket,
    Windows(u16),
    /// Its user data is used as it is, so nothing can be written to its kubelet.
    Custom,
}

#[derive(Clone, Debug, Default)]
pub struct NodeClass {
    pub name: String,
    pub family: AmiFamily,
    pub subnet_terms: Vec<SelectorTerm>,
    pub security_group_terms: Vec<SelectorTerm>,
    pub image_terms: Vec<SelectorTerm>,
    pub reservation_terms: Vec<ReservationTerm>,
    pub role: Option<String>,
    pub instance_profile: Option<String>,
    pub user_data: String,
    /// The kubelet configuration found in `user_data`, under the class's own.
    pub kubelet_config: serde_json::Map<String, serde_json::Value>,
    /// The parts of `kubelet_config` that decide allocatable.
    pub kubelet: KubeletOverrides,
    /// The same by instance type, where the class has expressions.
    pub kubelet_by_type: Arc<BTreeMap<String, KubeletOverrides>>,
    /// The custom labels, and the huge pages of 2 MiB, that `user_data` gives a node.
    pub boot_labels: Labels,
    pub huge_pages: u32,
    pub disks: Vec<Disk>,
    /// The index in `disks` of the one that holds pod data, if it is there.
    pub data_disk: Option<usize>,
    pub use_instance_store: bool,
    pub tags: Labels,
    pub metadata_options: MetadataOptions,
    pub detailed_monitoring: bool,
    pub public_address: Option<bool>,
    pub fleet_context: Option<String>,
    pub connection_tracking: Option<ConnectionTracking>,
    /// Empty for one plain interface.
    pub interfaces: Vec<NetworkInterface>,
    /// Address prefixes that each interface is launched with.
    pub prefixes: u32,
    pub nested_virtualization: Option<bool>,
    pub placement_selector: Option<GroupSelector>,
    /// What that selects. Offline it is absent unless the Region lists the groups.
    pub placement_group: Option<PlacementGroup>,
    /// A hash of the certificate by which its nodes know the cluster. Empty offline.
    pub authority: String,
    /// Changes with anything that could change what a node reports.
    pub fingerprint: String,
    /// Changes with anything but its selectors.
    pub spec_hash: String,
    pub observations: Vec<Observation>,
    /// Empty offline, where images are not resolved.
    pub images: Vec<Image>,
    /// Older ones that it selects too, and those that are in use. Only a policy would choose one.
    pub other_images: Vec<Image>,
    pub security_groups: Vec<String>,
}

impl NodeClass {
    pub fn selects(&self, subnet: &Subnet) -> bool {
        subnet.matches_any_selector || self.subnet_terms.iter().any(|term| term.matches(&subnet.id, &subnet.tags))
    }

    pub fn supports(&self, hardware: &Hardware) -> bool {
        let boots = match self.family {
            AmiFamily::Windows(_) => hardware.architecture == Architecture::Amd64,
            // It needs instructions that the first Graviton lacks.
            AmiFamily::Al2023 => !hardware.name.starts_with("a1."),
            AmiFamily::Al2 | AmiFamily::Bottlerocket | AmiFamily::Custom => true,
        };
        let is_clustered = self.placement_group.as_ref().is_some_and(|group| group.strategy == Strategy::Cluster);
        boots
            && self.fits_interfaces(hardware)
            && (!is_clustered || !hardware.lacks_clustering)
            && (self.nested_virtualization != Some(true) || hardware.nested_virtualization)
            && (self.images.is_empty() || self.image_for(hardware).is_some())
    }

    pub fn placement_id(&self) -> Option<&str> {
        self.placement_group.as_ref().map(|group| group.id.as_str())
    }

    /// The one that this hardware is launched with.
    pub fn image_for(&self, hardware: &Hardware) -> Option<&Image> {
        self.images.iter().find(|image| image.suits(hardware))
    }

    /// Each observation with its instance type, where the catalog has it.
    pub fn observations_in<'a>(&'a self, catalog: &'a Catalog) -> Vec<(&'a Hardware, &'a Observation)> {
        self.observations.iter().filter_map(|seen| Some((&catalog.get(&seen.instance_type)?.hardware, seen))).collect()
    }

    /// How many EBS attachments a node boots with.
    pub fn own_disks(&self) -> u32 {
        self.disks.len().max(1) as u32
    }

    pub fn data_volume_bytes(&self) -> i64 {
        let default = if matches!(self.family, AmiFamily::Windows(_)) { 50 } else { 20 };
        i64::from(self.data_disk.and_then(|index| self.disks.get(index)?.size_gib).unwrap_or(default)) << 30
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Image {
    pub id: String,
    pub name: String,
    pub created: Option<Time>,
    pub is_deprecated: bool,
    /// Its class no longer selects it, so `serves` is not known.
    pub is_superseded: bool,
    pub architecture: Architecture,
    /// The types whose drivers it has. Empty for any.
    pub serves: Vec<Accelerator>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Accelerator {
    Plain,
    Nvidia,
    Neuron,
}

impl Image {
    /// Whether either can stand in for the other.
    pub fn is_like(&self, other: &Self) -> bool {
        (self.architecture, &self.serves) == (other.architecture, &other.serves)
    }

    pub fn suits(&self, hardware: &Hardware) -> bool {
        let needed = match (&hardware.gpu, &hardware.accelerator) {
            (Some(gpu), _) if gpu.manufacturer.eq_ignore_ascii_case("nvidia") => Accelerator::Nvidia,
            (_, Some(accelerator)) if accelerator.cores > 0 => Accelerator::Neuron,
            _ => Accelerator::Plain,
        };
        self.architecture == hardware.architecture && (self.serves.is_empty() || self.serves.contains(&needed))
    }
}

/// Picks EC2 resources. All of its fields must match.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SelectorTerm {
    pub id: Option<String>,
    pub name: Option<String>,
    #[serde(deserialize_with = "Text::string")]
    pub owner: String,
    pub alias: Option<String>,
    pub ssm_parameter: Option<String>,
    #[serde(deserialize_with = "Text::map")]
    pub tags: Labels,
}

impl SelectorTerm {
    /// Tag values take EC2's wildcards, `*` and `?`.
    pub fn matches(&self, id: &str, tags: &Labels) -> bool {
        match &self.id {
            Some(wanted) => wanted == id,
            None => {
                let tagged =
                    |(key, pattern): (&String, &String)| tags.get(key).is_some_and(|value| wildcard(pattern, value));
                !self.tags.is_empty() && self.tags.iter().all(tagged)
            }
        }
    }
}

fn wildcard(pattern: &str, text: &str) -> bool {
    if !pattern.contains(['*', '?']) {
        return pattern == text;
    }
    // `matched[n]` says whether the pattern so far matches the first `n` characters.
    let text: Vec<char> = text.chars().collect();
    let mut matched: Vec<bool> = (0..=text.len()).map(|length| length == 0).collect();
    for wanted in pattern.chars() {
        if wanted == '*' {
            for length in 1..=text.len() {
                matched[length] |= matched[length - 1];
            }
        } else {
            for length in (1..=text.len()).rev() {
                matched[length] = matched[length - 1] && (wanted == '?' || wanted == text[length - 1]);
            }
            matched[0] = false;
        }
    }
    matched[text.len()]
}

/// An EBS volume attached at launch.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Disk {
    pub device: String,
    pub size_gib: Option<u32>,
    pub volume_type: Option<String>,
    pub iops: Option<i32>,
    pub throughput: Option<i32>,
    pub encrypted: Option<bool>,
    pub kms_key: Option<String>,
    pub snapshot: Option<String>,
    pub delete_on_termination: Option<bool>,
    pub initialization_rate: Option<i32>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct MetadataOptions {
    /// Whether the service answers. It is enabled by default.
    pub http_endpoint: String,
    /// Whether it answers over IPv6. That is disabled by default.
    #[serde(rename = "httpProtocolIPv6")]
    pub http_protocol_ipv6: String,
    /// How many hops an answer may travel. The default, 1, keeps it from pods that aren't on the host's network.
    pub http_put_response_hop_limit: i32,
    /// Whether a request needs a session token. That is required by default.
    pub http_tokens: String,
}

impl Default for MetadataOptions {
    fn default() -> Self {
        Self {
            http_endpoint: "enabled".into(),
            http_protocol_ipv6: "disabled".into(),
            http_put_response_hop_limit: 1,
            http_tokens: "required".into(),
        }
    }
}

/// The kubelet settings that the user chose, of those that decide allocatable.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct KubeletOverrides {
    pub max_pods: Option<u32>,
    pub pods_per_core: Option<u32>,
    pub kube_reserved: ResourceList,
    pub system_reserved: ResourceList,
    pub memory_eviction: Option<Threshold>,
    pub disk_eviction: Option<Threshold>,
}

#[cfg(test)]
mod tests {
    use super::wildcard;

    #[test]
    fn tag_values_take_wildcards() {
        assert!(wildcard("*", "") && wildcard("*-private-?", "prod-private-a") && wildcard("a*b*c", "abbcbc"));
        assert!(!wildcard("*-private-?", "prod-private-ab") && !wildcard("?", "") && !wildcard("a", "ab"));
    }
}
