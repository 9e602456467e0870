//! What the planner asks of policies, and their answers once validated.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    CapacityType, Cni, Debit, Hardware, Launch, Node, NodePool, PodShape, Price, RemovalReason, Resources, Subnet,
    Time, quantity,
};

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
    fn prices(
        &mut self,
        pool: &NodePool,
        offerings: &[Priced],
        running: &[(Priced, u32)],
    ) -> Result<Vec<Price>, Blocked>;

    /// For each node, why it must stay. An error means that a veto could not be asked, so they all must.
    fn veto(&mut self, pool: &NodePool, nodes: &[Departure]) -> Result<Vec<Option<Veto>>, Blocked>;

    /// Why a move must wait, if it must. An error means that a policy could not be asked, so it must too.
    fn review_move(&mut self, pool: &NodePool, proposal: &ProposedMove) -> Result<Option<Delay>, Blocked>;

    /// Why the policy that the pool names for this hook has not answered, if it has been asked and failed.
    fn failure(&self, pool: &NodePool, hook: Hook) -> Option<Blocked>;

    /// The policy that answers this hook for the pool.
    fn identity(&self, pool: &NodePool, hook: Hook) -> Identity;

    /// Whether the pool names a policy for this hook.
    fn is_named(&self, pool: &NodePool, hook: Hook) -> bool;

    /// Each NodePolicy that the pool enforces.
    fn revisions(&self, pool: &NodePool) -> Vec<Revision>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Hook {
    Overhead,
    IpHeadroom,
    ZoneSpread,
    SubnetRank,
    OfferingPrice,
    DisruptionVeto,
    MoveReview,
}

impl Hook {
    pub const ALL: [Self; 7] = [
        Self::Overhead,
        Self::IpHeadroom,
        Self::ZoneSpread,
        Self::SubnetRank,
        Self::OfferingPrice,
        Self::DisruptionVeto,
        Self::MoveReview,
    ];
    /// The others have no module of their own: list prices hold, and nothing is vetoed.
    pub const BUILT_IN: [Self; 5] =
        [Self::Overhead, Self::IpHeadroom, Self::ZoneSpread, Self::SubnetRank, Self::MoveReview];
    /// Those that decide every launch.
    pub const OF_LAUNCH: [Self; 4] = [Self::Overhead, Self::IpHeadroom, Self::ZoneSpread, Self::SubnetRank];

    pub fn name(self) -> &'static str {
        match self {
            Self::Overhead => "overhead",
            Self::IpHeadroom => "ip-headroom",
            Self::ZoneSpread => "zone-spread",
            Self::SubnetRank => "subnet-rank",
            Self::OfferingPrice => "offering-price",
            Self::DisruptionVeto => "disruption-veto",
            Self::MoveReview => "move-review",
        }
    }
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

pub struct OverheadQuery<'a> {
    pub types: &'a [&'a Hardware],
    /// The class's observations, each with its type.
    pub observations: &'a [(&'a Hardware, &'a Observation)],
    pub cni: &'a Cni,
}

#[derive(Debug, Default)]
pub struct OverheadAnswer {
    /// One for each type asked about.
    pub nodes: Vec<Prediction>,
    pub notices: Vec<String>,
}

/// What a node of one type will report.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Prediction {
    pub capacity: Resources,
    pub allocatable: Resources,
    pub kubelet: KubeletValues,
    /// Held back by the image itself.
    pub unwritten: Resources,
    pub pod_addresses: u32,
    pub volume_gib: Option<u32>,
}

/// What is written into a node's user data.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct KubeletValues {
    pub max_pods: u32,
    pub kube_reserved: Resources,
    pub system_reserved: Resources,
    pub memory_eviction: Threshold,
    pub disk_eviction: Threshold,
}

impl KubeletValues {
    /// What a kubelet with these settings takes off this capacity.
    pub fn held_back(&self, capacity: &Resources) -> Resources {
        let mut held = Resources {
            memory_bytes: self.memory_eviction.of(capacity.memory_bytes),
            disk_bytes: self.disk_eviction.of(capacity.disk_bytes),
            ..Resources::default()
        };
        held += &self.kube_reserved;
        held += &self.system_reserved;
        held
    }
}

/// A hard eviction threshold. Reads and writes as the kubelet does: `100Mi` or `10%`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Threshold {
    Bytes(i64),
    Percent(f64),
}

impl Default for Threshold {
    fn default() -> Self {
        Self::Bytes(0)
    }
}

impl Threshold {
    /// The kubelet keeps a percentage as a 32-bit float.
    pub fn of(self, capacity: i64) -> i64 {
        match self {
            Self::Bytes(bytes) => bytes,
            Self::Percent(percent) => (capacity as f64 * f64::from(percent as f32 / 100.0)) as i64,
        }
    }
}

impl FromStr for Threshold {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.strip_suffix('%').map(str::parse::<f64>) {
            None => quantity::parse(text).map(Self::Bytes).map_err(|error| error.to_string()),
            // The kubelet reads 100% as "off".
            Some(Ok(100.0)) => Ok(Self::Percent(0.0)),
            Some(Ok(percent)) if (0.0..100.0).contains(&percent) => Ok(Self::Percent(percent)),
            Some(_) => Err(format!("\"{text}\" is not a percentage from 0% to 100%")),
        }
    }
}

impl TryFrom<String> for Threshold {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Threshold> for String {
    fn from(threshold: Threshold) -> Self {
        threshold.to_string()
    }
}

impl fmt::Display for Threshold {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            // The kubelet refuses a quantity of zero.
            Self::Bytes(0) => formatter.write_str("0%"),
            Self::Bytes(bytes) => formatter.write_str(&quantity::format_bytes(bytes)),
            Self::Percent(percent) => write!(formatter, "{percent}%"),
        }
    }
}

/// What a real node reported. Stored on its node class, so fields are only ever added.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Observation {
    pub instance_type: String,
    pub capacity: Resources,
    pub allocatable: Resources,
    /// What its user data held back, with its maxPods as `pods`. Absent when something else launched it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub written: Option<Resources>,
}

/// A subnet as a policy sees it.
#[derive(Clone, Copy, Debug)]
pub struct SubnetLedger<'a> {
    pub subnet: &'a Subnet,
    pub free: u32,
    pub free_prefixes: Option<u32>,
    /// The part of both those figures, in /28 blocks, that only a prefix can take.
    pub reserved_prefixes: u32,
    pub in_flight: u32,
    pub promised: u32,
}

/// A node and its pods, for the `ip-headroom` hook.
#[derive(Clone, Copy, Debug)]
pub struct AddressDemand<'a> {
    pub hardware: &'a Hardware,
    pub windows: bool,
    /// Pods that need an address.
    pub pods: u32,
    pub branch_pods: u32,
    /// Those that a new node is launched with.
    pub efa_interfaces: u32,
    pub host_network_pods: u32,
    pub max_pods: u32,
    pub pod_addresses: u32,
}

pub struct AdmitQuery<'a> {
    pub nodes: &'a [AddressDemand<'a>],
    pub candidates: &'a [&'a str],
    pub pod_subnet: Option<&'a str>,
    pub subnets: &'a [SubnetLedger<'a>],
    /// The pool's other subnets in the zone. Policies are told only their sums.
    pub rest_of_zone: &'a [SubnetLedger<'a>],
    pub cni: &'a Cni,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    Admitted { most_pods: u32, debits: Vec<Debit> },
    Refused(String),
}

pub struct NodesQuery<'a, N> {
    pub nodes: &'a [N],
    pub subnets: &'a [SubnetLedger<'a>],
    pub cni: &'a Cni,
}

pub struct PlannedNode<'a> {
    pub demand: AddressDemand<'a>,
    pub subnet: &'a str,
    pub pod_subnet: Option<&'a str>,
    pub debits: &'a [Debit],
}

pub struct RunningNode<'a> {
    pub demand: AddressDemand<'a>,
    pub subnet: &'a str,
    pub pod_subnet: Option<&'a str>,
    pub held: u32,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Settlement {
    pub max_pods: Option<u32>,
    pub growth: Vec<Debit>,
    pub reserve_growth: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct ZoneChoice<'a> {
    pub name: &'a str,
    pub price: Price,
    pub free_addresses: u64,
    pub usable_addresses: u64,
    pub cramped: bool,
    pub nodes: u32,
    pub vcpus: u64,
}

/// An instance type in a zone, for the `offering-price` hook.
#[derive(Clone, Copy, Debug)]
pub struct Priced<'a> {
    pub hardware: &'a Hardware,
    pub zone: &'a str,
    pub capacity_type: CapacityType,
    pub list_price: Price,
}

/// A node that could be removed, for the `disruption-veto` hook.
pub struct Departure<'a> {
    pub node: &'a Node,
    pub reason: RemovalReason,
    /// Equal pods, and how many of each.
    pub workloads: Vec<(&'a PodShape, u32)>,
}

/// Nodes of one pool that could be removed to save money, for the `move-review` hook.
pub struct ProposedMove<'a> {
    pub nodes: Vec<RemovedNode<'a>>,
    pub replacements: &'a [Launch],
    /// Equal pods, and when each started.
    pub workloads: Vec<(&'a PodShape, Vec<Option<Time>>)>,
    pub saving: Price,
    pub price_per_pod: Price,
    /// How long the saving has been there to take, where that is known.
    pub waste_age: Option<Duration>,
    pub leaving: u32,
}

pub struct RemovedNode<'a> {
    pub node: &'a Node,
    pub price: Price,
    /// From 0 to 1.
    pub used: f64,
}

/// Why a move waits.
#[derive(Clone, Debug, PartialEq)]
pub struct Delay {
    pub policy: Arc<str>,
    pub why: String,
    /// When it could go if nothing changes.
    pub until: Option<Time>,
}
