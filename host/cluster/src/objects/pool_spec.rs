//! A NodePool's spec as it is written, and the node spec that it shares with NodeClaims.
//! The comments on fields are their descriptions in the CRDs.

use std::collections::BTreeMap;
use std::time::Duration;

use plimsoll_model::{
    ConsolidationPolicy, Labels, RemovalReason, Requirement, ResourceList, Resources, Schedule, Share, Taint, Text,
    parse_duration,
};
use schemars::JsonSchema;
use serde::Deserialize;

use super::Meta;
use crate::schema::pool_rules as rules;
use crate::schema::scalars::{self, Quantity};

const DEFAULT_LIFETIME: Duration = Duration::from_secs(720 * 3600);

/// Which nodes may be launched for pending pods, and when they may be removed.
#[derive(Deserialize, JsonSchema)]
#[schemars(transform = rules::pool)]
pub(crate) struct PoolSpec {
    /// What each node is made from. A change to it replaces the pool's nodes.
    pub(super) template: Template,
    /// A pool with a higher weight is tried first.
    #[serde(default)]
    pub(super) weight: u32,
    /// The most that the pool's nodes may have in all, by resource. `nodes` limits their number.
    #[serde(default, deserialize_with = "ResourceList::limits")]
    #[schemars(with = "BTreeMap<String, Quantity>")]
    pub(super) limits: ResourceList,
    /// Makes it a static pool, which keeps this many nodes whatever pods there are. It needs the StaticCapacity gate.
    pub(super) replicas: Option<u32>,
    /// When nodes may be removed or replaced.
    #[serde(default)]
    #[schemars(transform = rules::disruption)]
    pub(super) disruption: WrittenDisruption,
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct Template {
    /// What each node is labelled and annotated with.
    #[serde(default)]
    #[schemars(with = "TemplateMeta")]
    pub metadata: Meta,
    /// What each node's NodeClaim asks for.
    #[schemars(transform = rules::template)]
    pub spec: NodeSpec,
}

/// The part of [`Meta`] that a template has.
#[derive(JsonSchema)]
#[expect(dead_code, reason = "only its schema is used")]
struct TemplateMeta {
    /// Labels for each node.
    #[schemars(transform = rules::labels)]
    labels: Option<Labels>,
    /// Annotations for each node.
    annotations: Option<Labels>,
}

/// One node, from before its launch until it has gone.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = rules::node)]
pub struct NodeSpec {
    /// The EC2NodeClass that gives the node its image, subnets and disks.
    pub node_class_ref: ClassReference,
    /// What the node's labels must satisfy, such as its instance type, zone and capacity type.
    #[serde(default)]
    #[schemars(transform = rules::requirements)]
    pub requirements: Vec<Requirement>,
    /// Taints that stay on the node.
    #[serde(default)]
    #[schemars(transform = rules::taints)]
    pub taints: Vec<Taint>,
    /// Taints that an agent removes as the node starts. Pods needn't tolerate them.
    #[serde(default)]
    #[schemars(transform = rules::taints)]
    pub startup_taints: Vec<Taint>,
    /// The age at which the node is replaced, or Never.
    #[serde(default = "default_lifetime")]
    #[schemars(extend("default" = "720h"))]
    pub expire_after: Period,
    /// How long a drain may take before the pods that are left are deleted. Without it a drain waits for ever.
    #[serde(default)]
    pub termination_grace_period: Period,
    /// What the node was launched to hold.
    #[serde(default)]
    pub resources: ClaimResources,
}

fn default_lifetime() -> Period {
    Period(Some(DEFAULT_LIFETIME))
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct ClassReference {
    /// The class's name.
    pub name: String,
    /// EC2NodeClass. Plimsoll leaves alone whatever names another kind.
    pub kind: Option<String>,
    /// karpenter.k8s.aws.
    pub group: Option<String>,
}

impl ClassReference {
    /// Whether it names another controller's kind of class. A bare name is an EC2NodeClass's.
    pub fn is_foreign(&self) -> bool {
        let differs =
            |written: &Option<String>, own: &str| written.as_ref().is_some_and(|text| !text.is_empty() && text != own);
        differs(&self.kind, "EC2NodeClass") || differs(&self.group, "karpenter.k8s.aws")
    }
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ClaimResources {
    /// The sum of its pods' requests.
    #[schemars(with = "BTreeMap<String, Quantity>")]
    pub requests: Resources,
}

/// A duration, or `Never`.
#[derive(Clone, Copy, Debug, Default, Deserialize, JsonSchema)]
#[serde(try_from = "Text")]
#[schemars(transform = scalars::period)]
pub struct Period(pub Option<Duration>);

impl TryFrom<Text> for Period {
    type Error = String;

    fn try_from(Text(text): Text) -> Result<Self, String> {
        if text == "Never" { Ok(Self(None)) } else { parse_duration(&text).map(|duration| Self(Some(duration))) }
    }
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct WrittenDisruption {
    /// Whether only empty nodes go to save money, or also those whose pods would cost less elsewhere.
    #[schemars(extend("default" = "WhenEmptyOrUnderutilized"))]
    pub consolidation_policy: ConsolidationPolicy,
    /// How long no pod must have come to a node or left it before it is consolidated, or Never.
    #[schemars(extend("default" = "0s"))]
    pub consolidate_after: Option<Period>,
    /// Limits on how many nodes may be leaving at once. The lowest that applies holds.
    #[schemars(extend("default" = [{"nodes": "10%"}]), transform = rules::budgets)]
    pub budgets: Option<Vec<WrittenBudget>>,
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct WrittenBudget {
    /// A number of nodes, or a percentage of the pool's.
    #[schemars(with = "Option<scalars::Share>", extend("default" = "10%"))]
    pub nodes: Option<Share>,
    /// The removals that it limits. Without any it limits all.
    #[serde(default)]
    #[schemars(with = "Vec<String>")]
    pub reasons: Vec<RemovalReason>,
    /// When it starts to apply, as a cron schedule in UTC. Without one it always applies.
    #[schemars(with = "Option<String>")]
    pub schedule: Option<Schedule>,
    /// How long it applies each time.
    pub duration: Option<Period>,
}
