//! Nodes.

use plimsoll_model::{Resources, Taint};
use serde::Deserialize;

use super::{Conditions, Meta, Parts, Read, parse};

#[derive(Clone, Debug)]
pub struct Node {
    pub provider_id: String,
    pub cordoned: bool,
    pub taints: Vec<Taint>,
    pub capacity: Resources,
    pub allocatable: Resources,
    pub conditions: Conditions,
}

impl Node {
    pub fn is_ready(&self) -> bool {
        self.conditions.is_true("Ready")
    }

    pub fn has_taint(&self, key: &str) -> bool {
        self.taints.iter().any(|taint| taint.key == key)
    }
}

/// The instance id in `aws:///<zone>/<id>`.
pub fn instance_id(provider_id: &str) -> Option<&str> {
    provider_id.strip_prefix("aws://")?.rsplit('/').next().filter(|id| !id.is_empty())
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    #[serde(rename = "providerID")]
    provider_id: String,
    unschedulable: bool,
    taints: Vec<Taint>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    capacity: Resources,
    allocatable: Option<Resources>,
    conditions: Conditions,
}

impl Read for Node {
    fn read(json: &str) -> Result<(Meta, Self), String> {
        let Parts::<Option<Spec>, Status> { metadata, spec, status } = parse(json)?;
        let Spec { provider_id, unschedulable: cordoned, taints } = spec.unwrap_or_default();
        let allocatable = status.allocatable.unwrap_or_else(|| status.capacity.clone());
        Ok((
            metadata,
            Self {
                provider_id,
                cordoned,
                taints,
                capacity: status.capacity,
                allocatable,
                conditions: status.conditions,
            },
        ))
    }
}
