//! DaemonSets, Deployments, ReplicaSets, StatefulSets and Jobs: a pod template and a count.

use plimsoll_model::{Selector, Share, Text};
use serde::Deserialize;

use super::{ClaimTemplate, Conditions, Meta, Parts, PodSpec, Read, parse};

#[derive(Clone, Debug)]
pub struct Workload {
    /// How many pods should be running now.
    pub replicas: u32,
    pub selector: Option<Selector>,
    pub template: Template,
    pub claim_templates: Vec<ClaimTemplate>,
    /// These two are a Deployment's.
    pub rollout: Rollout,
    pub is_paused: bool,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Rollout {
    #[serde(rename = "type")]
    kind: String,
    rolling_update: RollingUpdate,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RollingUpdate {
    max_surge: Option<Text>,
    max_unavailable: Option<Text>,
}

pub struct RolloutLimits {
    pub max_surge: u32,
    pub max_unavailable: u32,
}

impl Rollout {
    /// `None` if all the old pods go before any new one is made.
    pub fn limits(&self, replicas: u32) -> Option<RolloutLimits> {
        // Only maxSurge may be over 100%, which is not a share.
        let share = |text: &Option<Text>| {
            text.clone().map_or(Share::Percent(25), |text| text.try_into().unwrap_or(Share::Percent(100)))
        };
        let max_surge = share(&self.rolling_update.max_surge).of(replicas);
        let max_unavailable = match share(&self.rolling_update.max_unavailable) {
            Share::Count(count) => count,
            Share::Percent(percent) => (u64::from(replicas) * u64::from(percent) / 100) as u32,
        };
        let max_unavailable = max_unavailable.max(u32::from(max_surge == 0));
        (self.kind != "Recreate").then_some(RolloutLimits { max_surge, max_unavailable })
    }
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
    #[serde(default)]
    strategy: Rollout,
    #[serde(default)]
    paused: bool,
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
        Ok((
            metadata,
            Self { replicas, selector, template, claim_templates, rollout: spec.strategy, is_paused: spec.paused },
        ))
    }
}
