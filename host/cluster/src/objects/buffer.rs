//! CapacityBuffers, and the PodTemplates that they name. The comments on fields are their descriptions in the CRD.

use std::collections::BTreeMap;

use plimsoll_model::ResourceList;
use schemars::JsonSchema;
use serde::Deserialize;

use super::workload::Template;
use super::{Conditions, Meta, OnlyConditions, Parts, Read, parse};
use crate::schema::scalars::Quantity;

#[derive(Clone, Debug)]
pub struct CapacityBuffer {
    pub spec: BufferSpec,
    pub conditions: Conditions,
}

/// Room that is kept for pods that don't exist yet. It needs the CapacityBuffer feature gate.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct BufferSpec {
    /// A PodTemplate of this namespace that gives the pods' shape. Give this or scalableRef.
    pub pod_template_ref: Option<TemplateReference>,
    /// A workload of this namespace whose pods give the shape.
    pub scalable_ref: Option<WorkloadReference>,
    /// How many pods to keep room for.
    pub replicas: Option<u32>,
    /// The same as a share of the workload's replicas. The larger of the two counts.
    pub percentage: Option<u32>,
    /// The most that those pods may request in all.
    #[serde(deserialize_with = "ResourceList::limits")]
    #[schemars(with = "BTreeMap<String, Quantity>")]
    pub limits: ResourceList,
    /// Only buffer.x-k8s.io/active-capacity, the default, is acted on.
    pub provisioning_strategy: Option<String>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct TemplateReference {
    /// Its name.
    pub name: String,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct WorkloadReference {
    /// It is apps.
    pub api_group: Option<String>,
    /// Deployment, StatefulSet or ReplicaSet.
    pub kind: String,
    /// Its name.
    pub name: String,
}

impl Read for CapacityBuffer {
    fn read(json: &str) -> Result<(Meta, Self), String> {
        let Parts::<Option<BufferSpec>, OnlyConditions> { metadata, spec, status } = parse(json)?;
        Ok((metadata, Self { spec: spec.unwrap_or_default(), conditions: status.conditions }))
    }
}

#[derive(Clone, Debug)]
pub struct PodTemplate(pub Option<Template>);

impl Read for PodTemplate {
    fn read(json: &str) -> Result<(Meta, Self), String> {
        #[derive(Deserialize)]
        struct Written {
            metadata: Meta,
            template: Option<Template>,
        }
        parse::<Written>(json).map(|written| (written.metadata, Self(written.template)))
    }
}
