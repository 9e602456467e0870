//! DaemonSets, Deployments, ReplicaSets, StatefulSets and Jobs: a pod template and a count.

use plimsoll_model::Selector;
use serde::Deserialize;

use super::{ClaimTemplate, Conditions, Meta, Parts, PodSpec, Read, parse};

#[derive(Clone, Debug)]
pub struct Workload {
    /// How many pods should be running now.
    pub replicas: u32,
    pub selector: Option<Selector>,
    pub template: Template,
    pub claim_templates: Vec<ClaimTemplate>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Template {
    #[serde(default)]
    pub metadata: Meta,
    pub spec: PodSpec,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    #[serde(alias = "parallelism")]
    replicas: Option<u32>,
    completions: Option<u32>,
    #[serde(default)]
    suspend: bool,
    selector: Option<Selector>,
    template: Template,
    #[serde(default)]
    volume_claim_templates: Vec<ClaimTemplate>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    succeeded: u32,
    conditions: Conditions,
}

impl Read for Workload {
    fn read(json: &str) -> Result<(Meta, Self), String> {
        let Parts::<Spec, Status> { metadata, spec, status } = parse(json)?;
        let ended = spec.suspend || status.conditions.is_true("Complete") || status.conditions.is_true("Failed");
        let unfinished = spec.completions.map_or(u32::MAX, |completions| completions.saturating_sub(status.succeeded));
        let replicas = if ended { 0 } else { spec.replicas.unwrap_or(1).min(unfinished) };
        let (selector, template, claim_templates) = (spec.selector, spec.template, spec.volume_claim_templates);
        Ok((metadata, Self { replicas, selector, template, claim_templates }))
    }
}
