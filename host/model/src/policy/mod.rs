//! What the planner asks of policies, and their answers once validated.

mod addresses;
mod launch;
mod overhead;
mod removal;

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Hardware, NodePool, Price};
pub use addresses::*;
pub use launch::*;
pub use overhead::*;
pub use removal::*;

/// The policies in force for one plan. Every answer has been validated against its question.
pub trait Policies {
    fn overhead(&mut self, pool: &NodePool, query: &OverheadQuery) -> Result<Arc<OverheadAnswer>, Blocked>;

    /// For each node, a verdict for each candidate subnet.
    fn admit(&mut self, pool: &NodePool, query: &AdmitQuery) -> Result<Vec<Vec<Verdict>>, Blocked>;

    fn settle(&mut self, pool: &NodePool, query: &NodesQuery<PlannedNode>) -> Result<Vec<Settlement>, Blocked>;

    /// For each node, whether one more pod would go without an address.
    fn guard(&mut self, pool: &NodePool, query: &NodesQuery<RunningNode>) -> Result<Vec<bool>, Blocked>;

    /// Indices into `zones`, in tiers.
    fn zone_spread(&mut self, pool: &NodePool, spot: bool, zones: &[ZoneChoice]) -> Result<Vec<Vec<usize>>, Blocked>;

    /// Indices into `subnets`, best first.
    fn subnet_rank(
        &mut self,
        pool: &NodePool,
        instance_type: &Hardware,
        subnets: &[SubnetLedger],
    ) -> Result<Vec<usize>, Blocked>;

    /// What each offering would add to the bill, beside the nodes that run.
    fn prices(&mut self, pool: &NodePool, offerings: &[Priced], running: &[&Fleet]) -> Result<Vec<Price>, Blocked>;

    fn gate(&mut self, pool: &NodePool, query: &GateQuery) -> Result<GateAnswer, Blocked>;

    /// An index into `images`.
    fn choose_image(&mut self, pool: &NodePool, images: &[ImageUse]) -> Result<usize, Blocked>;

    /// A tier for each pod. A drain goes on whatever fails.
    fn order_drain(&mut self, pool: &NodePool, query: &DrainQuery) -> Vec<u32>;

    /// For each node, why it must stay. An error means that a veto could not be asked, so they all must.
    fn veto(
        &mut self,
        pool: &NodePool,
        nodes: &[Departure],
        drifted: &DriftedByZone,
    ) -> Result<Vec<Option<Veto>>, Blocked>;

    /// Why a move must wait, if it must. An error means that a policy could not be asked, so it must too.
    fn review_move(&mut self, pool: &NodePool, proposal: &ProposedMove) -> Result<Option<Delay>, Blocked>;

    /// Why a policy that the pool names for this hook has not answered, if it has been asked and failed.
    fn failure(&self, pool: &NodePool, hook: Hook) -> Option<Blocked>;

    /// The policy that answers this hook for the pool. Several are joined by `+`.
    fn identity(&self, pool: &NodePool, hook: Hook) -> Identity;

    /// Whether the pool names a policy for this hook.
    fn is_named(&self, pool: &NodePool, hook: Hook) -> bool;

    /// Each NodePolicy that the pool enforces.
    fn revisions(&self, pool: &NodePool) -> Vec<Revision>;
}

/// Whose answer counts when a pool lists several policies for one hook.
#[derive(Clone, Copy, PartialEq)]
pub enum Rule {
    Last,
    /// The last, which may be given the answer of the one before it.
    Chainable,
    /// The hook can only say no, so all are asked.
    Every,
}

macro_rules! hooks {
    ($($hook:ident $name:literal $rule:ident,)+) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub enum Hook {
            $(#[serde(rename = $name)] $hook,)+
        }

        impl Hook {
            pub const ALL: &[Self] = &[$(Self::$hook),+];

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$hook => $name,)+
                }
            }

            pub fn rule(self) -> Rule {
                match self {
                    $(Self::$hook => Rule::$rule,)+
                }
            }
        }
    };
}

hooks! {
    Overhead "overhead" Chainable,
    IpHeadroom "ip-headroom" Last,
    ZoneSpread "zone-spread" Chainable,
    SubnetRank "subnet-rank" Chainable,
    OfferingPrice "offering-price" Chainable,
    DisruptionVeto "disruption-veto" Every,
    MoveReview "move-review" Every,
    LaunchGate "launch-gate" Every,
    ImageChoice "image-choice" Last,
    DrainOrder "drain-order" Last,
}

impl Hook {
    /// The others are not asked unless a pool names a policy for them.
    pub const BUILT_IN: [Self; 5] =
        [Self::Overhead, Self::IpHeadroom, Self::ZoneSpread, Self::SubnetRank, Self::MoveReview];
    /// Those that decide every launch.
    pub const OF_LAUNCH: [Self; 4] = [Self::Overhead, Self::IpHeadroom, Self::ZoneSpread, Self::SubnetRank];
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Combine {
    /// It answers in place of the policies before it.
    #[default]
    Replace,
    /// It is given the answer of the policy before it.
    Chain,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Mode {
    #[default]
    Enforce,
    /// Evaluated and compared, never acted on.
    Shadow,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum OnFailure {
    /// The built-in answers.
    #[default]
    Fallback,
    /// The pool launches nothing.
    Block,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Identity {
    pub name: Arc<str>,
    /// The module's SHA-256, in hex.
    pub digest: Arc<str>,
}

pub struct Revision {
    pub policy: Arc<str>,
    /// Changes with the module and with the settings.
    pub hash: Arc<str>,
    /// Nodes that were launched under another revision are drifted.
    pub drifts_nodes: bool,
}

/// A policy's no.
#[derive(Clone, Debug, PartialEq)]
pub struct Veto {
    pub policy: Arc<str>,
    pub why: String,
}

/// A policy failed, and nothing may answer in its place.
#[derive(Clone, Debug, PartialEq)]
pub struct Blocked {
    pub policy: String,
    pub error: String,
}
