//! What [`DisruptionVeto`] is asked and answers.

use crate::bindings::DisruptionVeto::exports::plimsoll::policy::disruption_veto as generated;
use crate::facts::{fact, has_context};
use crate::glue::{Module, with_policy};
pub use generated::{Node, Reason, Request, Workload};

/// Keeps nodes that would otherwise be consolidated or drifted.
pub trait DisruptionVeto {
    /// For each node, in the order asked: why it must stay, or `None` if it may go.
    fn veto(&self, request: &Request) -> Vec<Option<String>>;
}

has_context!(Request);

/// What about a node is out of date.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize)]
#[non_exhaustive]
pub enum Drift {
    /// Its pool's template.
    #[serde(rename = "NodePoolDrifted")]
    Pool,
    /// It no longer meets its pool's requirements.
    #[serde(rename = "RequirementsDrifted")]
    Requirements,
    /// Its node class's settings.
    #[serde(rename = "NodeClassDrift")]
    Class,
    /// Its image.
    #[serde(rename = "AMIDrift")]
    Image,
    /// Its subnet is no longer selected.
    #[serde(rename = "SubnetDrift")]
    Subnet,
    /// Its security groups.
    #[serde(rename = "SecurityGroupDrift")]
    SecurityGroups,
    /// A NodePolicy that sets `driftNodes`.
    #[serde(rename = "NodePolicyDrifted")]
    Policy,
    /// A kind that is newer than this SDK.
    #[serde(other)]
    Other,
}

/// A pool's drifted nodes in one zone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Deserialize)]
#[non_exhaustive]
pub struct DriftedNodes {
    /// All of them, whether or not they can go now.
    pub nodes: u32,
    /// Those that are being replaced already.
    pub leaving: u32,
}

impl Node {
    /// `None` if it has not drifted.
    pub fn drift(&self) -> Option<Drift> {
        fact(&self.extra, "drift")
    }
}

impl Request {
    /// By zone, over the whole pool. A zone with none is left out.
    pub fn drifted_by_zone(&self) -> std::collections::BTreeMap<String, DriftedNodes> {
        fact(&self.extra, "drifted-by-zone").unwrap_or_default()
    }
}

impl<P: DisruptionVeto + 'static> generated::Guest for Module<P> {
    fn veto(request: Request) -> Vec<Option<String>> {
        with_policy(|policy: &mut P| policy.veto(&request))
    }
}
