//! One decision: what to launch and remove, where pods go, and why the rest stays as it is.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::policy::{Hook, KubeletValues, Veto};
use crate::{CapacityType, Cost, Debit, Labels, Price, Refusal, RemovalReason, Resources, Time};

#[derive(Clone, Debug, Default)]
pub struct Plan {
    /// Why a static pool or a standalone claim gets no node.
    pub unfilled: BTreeMap<Purpose, String>,
    /// By CapacityBuffer: whether the nodes that exist have all of its room.
    pub buffers: BTreeMap<Arc<str>, bool>,
    pub launch: Vec<Launch>,
    pub place: Vec<Placement>,
    pub remove: Vec<Removal>,
    /// Each removal is in one.
    pub moves: Vec<Move>,
    /// When a move that waits could go.
    pub next_move: Option<Time>,
    /// Every other managed node that isn't leaving already.
    pub keep: Vec<Keep>,
    pub unschedulable: Vec<Unplaced>,
    /// What the operator should know, though it stopped nothing.
    pub notices: Vec<String>,
    /// What the audit struck from it.
    pub audit_faults: Vec<String>,
}

impl Plan {
    pub fn price(&self) -> Price {
        self.launch.iter().map(|launch| launch.first().price).sum()
    }

    pub fn cost(&self) -> Cost {
        self.launch.iter().map(|launch| launch.first().cost()).sum()
    }

    /// By removed node: the index of its move.
    pub fn move_numbers(&self) -> BTreeMap<Arc<str>, usize> {
        let moves = self.moves.iter().enumerate();
        moves.flat_map(|(number, each)| each.remove.iter().map(move |node| (node.clone(), number))).collect()
    }
}

#[derive(Clone, Debug)]
pub struct Launch {
    pub purpose: Purpose,
    /// For its claim, beside the pool's own.
    pub annotations: Labels,
    pub name: String,
    pub pool: String,
    pub capacity_type: CapacityType,
    /// Those that the node has whichever option EC2 picks.
    pub labels: Labels,
    /// What EC2 Fleet may choose from, best first. There is at least one, and each holds the pods.
    pub options: Vec<LaunchOption>,
    /// The most that any option takes from each subnet.
    pub debits: Vec<Debit>,
    pub pods: Vec<Arc<str>>,
    pub daemon_sets: Vec<String>,
    /// Of the pods and the DaemonSets.
    pub requests: Resources,
    /// The policy that answered each hook, as `name@digest`.
    pub policies: BTreeMap<Hook, String>,
    /// Why gates kept some offerings out of its options.
    pub exclusions: Vec<Veto>,
}

/// Why a node is launched. Stored on its claim.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Purpose {
    #[default]
    Pods,
    /// The rest name a static pool, a standalone NodeClaim and a CapacityBuffer.
    Replicas(Arc<str>),
    Claim(Arc<str>),
    Buffer(Arc<str>),
}

impl Purpose {
    pub fn is_pods(&self) -> bool {
        *self == Self::Pods
    }
}

impl std::fmt::Display for Purpose {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Pods => formatter.write_str("pods"),
            Self::Replicas(pool) => write!(formatter, "the replicas of NodePool {pool}"),
            Self::Claim(claim) => write!(formatter, "NodeClaim {claim}"),
            Self::Buffer(buffer) => write!(formatter, "CapacityBuffer {buffer}"),
        }
    }
}

impl Launch {
    pub fn first(&self) -> &LaunchOption {
        &self.options[0]
    }
}

/// An instance type in a subnet, and the node that it would be. Stored in NodeClaims, so fields are only ever added.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LaunchOption {
    pub instance_type: String,
    pub zone: String,
    pub subnet: String,
    /// As its pool's policy has it.
    pub price: Price,
    /// Where that is another.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub list_price: Option<Price>,
    /// Where a policy chose it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
    pub capacity: Resources,
    pub allocatable: Resources,
    pub kubelet: KubeletValues,
    pub pod_addresses: u32,
    /// The maxPods that it would have had with more addresses.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lowered_from: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub volume_gib: Option<u32>,
    pub debits: Vec<Debit>,
    /// What it could take beyond its debits.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub growth: Vec<Debit>,
}

impl LaunchOption {
    pub fn cost(&self) -> Cost {
        Cost { price: self.price, list: self.list_price.unwrap_or(self.price) }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Placement {
    pub pod: Arc<str>,
    pub node: Arc<str>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Removal {
    pub node: Arc<str>,
    pub reason: RemovalReason,
    pub message: String,
    /// What it cost, where that is known.
    #[serde(rename = "pricePerHour", skip_serializing_if = "Option::is_none")]
    pub price: Option<Price>,
    #[serde(rename = "listPricePerHour", skip_serializing_if = "Option::is_none")]
    pub list_price: Option<Price>,
    /// It goes without waiting for nodes for its pods.
    #[serde(skip)]
    pub at_once: bool,
}

impl Removal {
    pub fn cost(&self) -> Option<Cost> {
        Some(Cost { price: self.price?, list: self.list_price? })
    }
}

/// Removals and the launches that they need. It doesn't wait for any other move.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Move {
    pub remove: Vec<Arc<str>>,
    pub launch: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Keep {
    pub node: Arc<str>,
    pub message: String,
    /// Something stands in the way, as opposed to there being nothing to gain.
    #[serde(skip)]
    pub blocked: bool,
}

#[derive(Clone, Debug)]
pub struct Unplaced {
    pub pod: Arc<str>,
    pub refusal: Arc<Refusal>,
}
