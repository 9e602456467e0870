//! Volumes, their claims and classes, and nodes' attach limits.

use std::collections::BTreeMap;

use plimsoll_model::{NodeTerms, Operator, Requirement, ResourceList, Selector, names};
use serde::Deserialize;

use super::pod_rules::NodeSelector;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Volume {
    node_affinity: VolumeAffinity,
    csi: Option<Csi>,
    aws_elastic_block_store: Option<serde_json::Value>,
    pub storage_class_name: String,
    access_modes: Vec<String>,
    #[serde(deserialize_with = "ResourceList::unchecked")]
    capacity: ResourceList,
    claim_ref: Option<ClaimReference>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct ClaimReference {
    namespace: String,
    name: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
struct VolumeAffinity {
    required: Option<NodeSelector>,
}

#[derive(Clone, Debug, Deserialize)]
struct Csi {
    driver: String,
}

impl Volume {
    /// Whether the claim with this key could be bound to it.
    pub fn could_serve(&self, key: &str, claim: &VolumeClaim) -> bool {
        self.claim_ref.as_ref().is_none_or(|own| key.split_once('/') == Some((&own.namespace, &own.name)))
            && claim.access_modes.iter().all(|mode| self.access_modes.contains(mode))
            && claim.resources.requests.0.get("storage") <= self.capacity.0.get("storage")
    }

    pub fn node_terms(&self) -> Option<NodeTerms> {
        self.node_affinity.required.as_ref().map(NodeSelector::terms)
    }

    pub fn driver(&self) -> Option<&str> {
        let migrated = self.aws_elastic_block_store.as_ref().map(|_| names::EBS_DRIVER);
        self.csi.as_ref().map(|csi| csi.driver.as_str()).or(migrated)
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct VolumeClaim {
    pub volume_name: String,
    /// Absent for the default class, and empty for none.
    pub storage_class_name: Option<String>,
    access_modes: Vec<String>,
    resources: ClaimResources,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct ClaimResources {
    #[serde(deserialize_with = "ResourceList::unchecked")]
    requests: ResourceList,
}

impl VolumeClaim {
    pub fn is_for_one_pod(&self) -> bool {
        self.access_modes.iter().any(|mode| mode == "ReadWriteOncePod")
    }

    /// Whether pods on two nodes can mount it at once.
    pub fn is_shareable(&self) -> bool {
        self.access_modes.iter().any(|mode| mode == "ReadWriteMany" || mode == "ReadOnlyMany")
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct StorageClass {
    provisioner: String,
    volume_binding_mode: String,
    allowed_topologies: Vec<Topology>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Topology {
    match_label_expressions: Vec<TopologyLabel>,
}

#[derive(Clone, Debug, Deserialize)]
struct TopologyLabel {
    key: String,
    values: Vec<String>,
}

impl StorageClass {
    pub fn waits_for_pod(&self) -> bool {
        self.volume_binding_mode == "WaitForFirstConsumer"
    }

    /// `None` for a class whose volumes are made by hand.
    pub fn driver(&self) -> Option<&str> {
        match self.provisioner.as_str() {
            "kubernetes.io/no-provisioner" => None,
            "kubernetes.io/aws-ebs" => Some(names::EBS_DRIVER),
            driver => Some(driver),
        }
    }

    pub fn node_terms(&self) -> Option<NodeTerms> {
        let requirement = |label: &TopologyLabel| Requirement::new(&label.key, Operator::In, &label.values);
        let term = |topology: &Topology| Selector(topology.match_label_expressions.iter().map(requirement).collect());
        (!self.allowed_topologies.is_empty()).then(|| NodeTerms(self.allowed_topologies.iter().map(term).collect()))
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct CsiNode {
    drivers: Option<Vec<Driver>>,
}

#[derive(Clone, Debug, Deserialize)]
struct Driver {
    name: String,
    allocatable: Option<Allocatable>,
}

#[derive(Clone, Debug, Deserialize)]
struct Allocatable {
    count: Option<u32>,
}

impl CsiNode {
    pub fn limits(&self) -> BTreeMap<String, u32> {
        let limit = |driver: &Driver| Some((driver.name.clone(), driver.allocatable.as_ref()?.count?));
        self.drivers.iter().flatten().filter_map(limit).collect()
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Attachment {
    pub node_name: String,
    pub source: AttachmentSource,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AttachmentSource {
    pub persistent_volume_name: String,
}
