//! Pods, reduced to what scheduling needs.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use crate::{Labels, NodeTerms, Refusal, Resources, Selector, Time, Toleration};

#[derive(Clone, Debug, Default)]
pub struct Pod {
    /// `namespace/name`.
    pub name: Arc<str>,
    pub shape: Arc<PodShape>,
    /// The node that it is bound to.
    pub node: Option<Arc<str>>,
    /// For a pending pod, the NodeClaim that an earlier plan chose.
    pub assigned_claim: Option<Arc<str>>,
    pub volumes: Option<Arc<Volumes>>,
    /// It is being deleted, but still holds its room.
    pub terminating: bool,
    /// It has left the Pending phase, so a PodDisruptionBudget can keep it.
    pub running: bool,
    pub ready: bool,
    pub started: Option<Time>,
    /// Why no node may be launched for it now.
    pub held: Option<Arc<Refusal>>,
    /// It is moved by starting its successor first, and not by an eviction.
    pub surges: bool,
}

impl Pod {
    /// `namespace/name` of its Deployment, or else what its own name was made from. `None` if nothing replaces it.
    pub fn workload(&self) -> Option<String> {
        let deployment = self.shape.deployment.as_ref().map(|name| format!("{}/{name}", self.shape.namespace));
        let (namespace, name) = self.name.split_once('/').filter(|_| self.shape.owner == Owner::Controller)?;
        deployment.or_else(|| Some(format!("{namespace}/{}", name.rsplit_once('-')?.0)))
    }

    /// Whether it is being deleted for good. A StatefulSet makes a pod's successor only once that pod has gone, so
    /// until then the old one stands for it.
    pub fn is_ending(&self) -> bool {
        self.terminating && !self.shape.stateful
    }
}

/// What equal pods have in common. They share one copy.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct PodShape {
    pub namespace: String,
    pub labels: Labels,
    /// Includes one of `pods`.
    pub requests: Resources,
    /// Only for metrics.
    pub limits: Resources,
    pub priority: i32,
    /// `controller.kubernetes.io/pod-deletion-cost`.
    pub deletion_cost: i32,
    pub host_network: bool,
    pub resource_claims: Vec<ClaimSource>,
    pub is_gated: bool,
    pub host_ports: Vec<HostPort>,
    pub tolerations: Vec<Toleration>,
    /// The node selector and the required node affinity. Each entry must hold.
    pub node_terms: Vec<NodeTerms>,
    pub spread: Vec<Spread>,
    pub affinity: Vec<AffinityTerm>,
    pub anti_affinity: Vec<AffinityTerm>,
    /// In the order in which they are given up.
    pub preferences: Vec<Preference>,
    pub owner: Owner,
    /// Its owner is a StatefulSet.
    pub stateful: bool,
    /// The name of the Deployment that it belongs to.
    pub deployment: Option<String>,
    /// The kind and name of its owner, if that is a workload with a selector.
    pub replicated_by: Option<(&'static str, String)>,
    pub protection: Protection,
    /// The CapacityBuffer that it keeps room for. Such a pod doesn't exist, and is in no finished plan.
    pub buffer: Option<Arc<str>>,
}

impl PodShape {
    /// What moving it counts for. An ordinary pod counts for one.
    pub fn disruption_cost(&self) -> f64 {
        let cost =
            1.0 + f64::from(self.deletion_cost) / f64::from(1 << 27) + f64::from(self.priority) / f64::from(1 << 25);
        cost.clamp(0.0, 10.0)
    }

    /// Whether a drain evicts it. One that tolerates the drain's taint would only be started there again.
    pub fn is_drained(&self) -> bool {
        let taint = crate::Taint::new(crate::names::DISRUPTED, "", crate::Effect::NoSchedule);
        self.owner != Owner::Node && !taint.tolerated_by(&self.tolerations)
    }
    /// Whether it needs a node of its own choosing, and so another when its node goes.
    pub fn is_movable(&self) -> bool {
        !matches!(self.owner, Owner::DaemonSet(_) | Owner::Node)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub enum Owner {
    /// Nothing makes another if it is evicted.
    #[default]
    Nobody,
    Controller,
    /// By `namespace/name`.
    DaemonSet(String),
    /// A static pod.
    Node,
}

/// An entry of a pod's `resourceClaims`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, serde::Deserialize)]
#[serde(default)]
pub struct ClaimSource {
    pub name: String,
    #[serde(rename = "resourceClaimName")]
    pub claim: Option<String>,
    #[serde(rename = "resourceClaimTemplateName")]
    pub template: Option<String>,
}

/// The `karpenter.sh/do-not-disrupt` annotation.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Protection {
    #[default]
    None,
    Always,
    /// From the pod's start.
    For(std::time::Duration),
}

impl Protection {
    /// Whether a pod that started then may not be evicted now.
    pub fn holds(self, started: Option<Time>, now: Time) -> bool {
        match self {
            Self::None => false,
            Self::Always => true,
            Self::For(duration) => started.is_none_or(|started| now < started + duration),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct HostPort {
    pub protocol: String,
    pub port: u16,
    /// `None` for every address.
    pub address: Option<String>,
}

impl HostPort {
    pub fn conflicts_with(&self, other: &Self) -> bool {
        let same_address = self.address.is_none() || other.address.is_none() || self.address == other.address;
        self.port == other.port && self.protocol == other.protocol && same_address
    }
}

impl fmt::Display for HostPort {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}/{}", self.port, self.protocol)
    }
}

/// Picks pods by their labels and their namespaces.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PodSelector {
    /// `None` picks no pod.
    pub labels: Option<Selector>,
    pub namespaces: Vec<String>,
    pub namespace_selector: Option<Selector>,
}

impl PodSelector {
    /// `namespaces` holds each namespace's labels.
    pub fn matches(&self, pod: &PodShape, namespaces: &BTreeMap<String, Labels>) -> bool {
        let label = |key: &str| match key {
            crate::names::NAMESPACE_NAME => Some(pod.namespace.as_str()),
            _ => namespaces.get(&pod.namespace)?.get(key).map(String::as_str),
        };
        self.labels.as_ref().is_some_and(|selector| selector.matches(&pod.labels))
            && (self.namespaces.contains(&pod.namespace)
                || self.namespace_selector.as_ref().is_some_and(|selector| selector.matches_with(label)))
    }
}

impl fmt::Display for PodSelector {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match &self.labels {
            None => return formatter.write_str("no pods"),
            Some(labels) if labels.0.is_empty() => formatter.write_str("all pods")?,
            Some(labels) => write!(formatter, "pods with {labels}")?,
        }
        match self.namespace_selector {
            None => write!(formatter, " in {}", self.namespaces.join(", ")),
            Some(_) => formatter.write_str(" in the selected namespaces"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct AffinityTerm {
    pub pods: PodSelector,
    pub key: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Spread {
    pub pods: PodSelector,
    pub key: String,
    pub max_skew: u32,
    pub min_domains: u32,
    pub honor_node_affinity: bool,
    pub honor_taints: bool,
}

/// A spread whose selector is yet to be filled in.
#[derive(Clone, Debug)]
pub struct DefaultSpread {
    pub rule: Spread,
    pub is_required: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Preference {
    Affinity(AffinityTerm),
    AntiAffinity(AffinityTerm),
    Node(NodeTerms),
    Spread(Spread),
}

/// What a pod's persistent volumes, and any devices that it has been given, ask of its node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Volumes {
    /// Each entry must hold.
    pub node_terms: Vec<NodeTerms>,
    /// Volumes to attach, by CSI driver.
    pub attachments: BTreeMap<String, u32>,
    /// Why no node would help, such as a missing claim.
    pub problem: Option<ClaimProblem>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum ClaimProblem {
    Volume(String),
    Devices(String),
}

impl From<ClaimProblem> for Refusal {
    fn from(problem: ClaimProblem) -> Self {
        match problem {
            ClaimProblem::Volume(why) => Self::VolumeProblem(why),
            ClaimProblem::Devices(why) => Self::Devices(why),
        }
    }
}

#[derive(Clone, Debug)]
pub struct DaemonSet {
    /// `namespace/name`.
    pub name: String,
    /// With the tolerations that the DaemonSet controller adds.
    pub shape: Arc<PodShape>,
}
