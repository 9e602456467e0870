//! NodePools, and the node spec that they share with NodeClaims.

use std::time::Duration;

use plimsoll_model::{
    Budget, ConsolidationPolicy, Disruption, Labels, RemovalReason, Requirement, ResourceList, Resources, Schedule,
    Share, Taint, Text, names, parse_duration,
};
use serde::Deserialize;
use serde_json::json;

use super::{Conditions, Meta, Parts, Read, parse, short_hash};

const DEFAULT_LIFETIME: Duration = Duration::from_secs(720 * 3600);
const DEFAULT_BUDGET: Share = Share::Percent(10);

#[derive(Clone, Debug)]
pub struct NodePool {
    pub weight: u32,
    pub limits: ResourceList,
    pub labels: Labels,
    pub annotations: Labels,
    pub node: NodeSpec,
    pub disruption: Disruption,
    pub template_hash: String,
    /// It is a fixed-size pool.
    pub is_static: bool,
    pub policies: Vec<String>,
    pub status: PoolStatus,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct PoolStatus {
    pub conditions: Conditions,
    pub resources: Resources,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeSpec {
    pub node_class_ref: ClassReference,
    #[serde(default)]
    pub requirements: Vec<Requirement>,
    #[serde(default)]
    pub taints: Vec<Taint>,
    #[serde(default)]
    pub startup_taints: Vec<Taint>,
    #[serde(default = "default_lifetime")]
    pub expire_after: Period,
    #[serde(default)]
    pub termination_grace_period: Period,
    #[serde(default)]
    pub resources: ClaimResources,
}

fn default_lifetime() -> Period {
    Period(Some(DEFAULT_LIFETIME))
}

#[derive(Clone, Debug, Deserialize)]
pub struct ClassReference {
    pub name: String,
    pub kind: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ClaimResources {
    pub requests: Resources,
}

/// A duration, or `Never`.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(try_from = "Text")]
pub struct Period(pub Option<Duration>);

impl TryFrom<Text> for Period {
    type Error = String;

    fn try_from(Text(text): Text) -> Result<Self, String> {
        if text == "Never" { Ok(Self(None)) } else { parse_duration(&text).map(|duration| Self(Some(duration))) }
    }
}

#[derive(Deserialize)]
struct Spec {
    template: Template,
    #[serde(default)]
    weight: u32,
    #[serde(default)]
    limits: ResourceList,
    replicas: Option<u32>,
    #[serde(default)]
    disruption: WrittenDisruption,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WrittenDisruption {
    consolidation_policy: ConsolidationPolicy,
    consolidate_after: Option<Period>,
    budgets: Option<Vec<WrittenBudget>>,
}

#[derive(Deserialize)]
struct WrittenBudget {
    nodes: Option<Share>,
    #[serde(default)]
    reasons: Vec<RemovalReason>,
    schedule: Option<Schedule>,
    duration: Option<Period>,
}

impl WrittenDisruption {
    fn read(self, meta: &Meta) -> Result<Disruption, String> {
        let budget = |(index, written): (usize, WrittenBudget)| {
            let window = match (written.schedule, written.duration) {
                (Some(schedule), Some(Period(Some(duration)))) => Some((schedule, duration)),
                (None, None) => None,
                _ => return Err(format!("spec.disruption.budgets[{index}]: schedule and duration go together")),
            };
            if written.reasons.contains(&RemovalReason::Expired) {
                return Err(format!("spec.disruption.budgets[{index}].reasons: use Empty, Underutilized or Drifted"));
            }
            Ok(Budget { nodes: written.nodes.unwrap_or(DEFAULT_BUDGET), reasons: written.reasons, window })
        };
        Ok(Disruption {
            policy: self.consolidation_policy,
            consolidate_after: self.consolidate_after.map_or(Some(Duration::ZERO), |period| period.0),
            budgets: match self.budgets {
                Some(budgets) => budgets.into_iter().enumerate().map(budget).collect::<Result<_, _>>()?,
                None => vec![Budget { nodes: DEFAULT_BUDGET, reasons: Vec::new(), window: None }],
            },
            paused: meta.annotation(names::PAUSE_DISRUPTION).is_some_and(|value| value != "false"),
        })
    }
}

#[derive(Deserialize)]
struct Template {
    #[serde(default)]
    metadata: Meta,
    spec: NodeSpec,
}

impl Read for NodePool {
    fn read(json: &str) -> Result<(Meta, Self), String> {
        let Parts::<Spec, PoolStatus> { metadata: meta, spec, status } = parse(json)?;
        let Template { metadata: template, spec: node } = spec.template;
        check_words(&template.labels, &node)?;
        let listed = meta.annotation(names::POLICIES).unwrap_or_default().split(',').map(str::trim);
        let pool = Self {
            disruption: spec.disruption.read(&meta)?,
            template_hash: template_hash(&template, &node),
            weight: spec.weight,
            limits: spec.limits,
            labels: (*template.labels).clone(),
            annotations: template.annotations,
            node,
            is_static: spec.replicas.is_some(),
            policies: listed.filter(|name| !name.is_empty()).map(Into::into).collect(),
            status,
        };
        Ok((meta, pool))
    }
}

/// Claims store this, so a change to what is hashed would drift every node.
fn template_hash(template: &Meta, node: &NodeSpec) -> String {
    let sorted = |taints: &[Taint]| {
        let mut taints: Vec<String> =
            taints.iter().map(|taint| json!([taint.key, taint.value, taint.effect]).to_string()).collect();
        taints.sort();
        taints
    };
    let seconds = [node.expire_after, node.termination_grace_period].map(|period| period.0.map(|span| span.as_secs()));
    let taints = [sorted(&node.taints), sorted(&node.startup_taints)];
    short_hash(&json!([template.labels, template.annotations, taints, node.node_class_ref.name, seconds]))
}

/// Labels and taints end up on a kubelet's command line, so they must be what Kubernetes allows and nothing more.
fn check_words(labels: &Labels, node: &NodeSpec) -> Result<(), String> {
    let check = |path: &str, word: &String, also: &str| match word
        .chars()
        .find(|&c| !c.is_ascii_alphanumeric() && !"-_.".contains(c) && !also.contains(c))
    {
        Some(bad) => {
            Err(format!("spec.template.{path}: {word:?} contains {bad:?}, which Kubernetes doesn't allow there"))
        }
        None => Ok(()),
    };
    let labels = labels.iter().map(|(key, value)| ("metadata.labels", key, value));
    let taints = [("spec.taints", &node.taints), ("spec.startupTaints", &node.startup_taints)];
    let taints =
        taints.into_iter().flat_map(|(path, taints)| taints.iter().map(move |taint| (path, &taint.key, &taint.value)));
    let required = node
        .requirements
        .iter()
        .flat_map(|each| each.values.iter().map(|value| ("spec.requirements", &each.key, value)));
    labels
        .chain(taints)
        .chain(required)
        .try_for_each(|(path, key, value)| check(path, key, "/").and(check(path, value, "")))
}
