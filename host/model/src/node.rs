//! Nodes that exist or are on their way.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use crate::policy::Priced;
use crate::{CapacityType, Catalog, Debit, Labels, NODE_NAME_FIELD, Origin, Resources, Taint, Time, names};

/// A Node, a NodeClaim whose Node hasn't come yet, or the two together.
#[derive(Clone, Debug, Default)]
pub struct Node {
    /// The Node's name, or the claim's until there is one.
    pub name: Arc<str>,
    pub claim: Option<Arc<str>>,
    pub instance: Option<String>,
    pub labels: Arc<Labels>,
    /// Leaves out those that a starting node will lose.
    pub taints: Vec<Taint>,
    pub capacity: Resources,
    pub allocatable: Resources,
    /// How many of its pods can have an address, where that is known.
    pub pod_addresses: Option<u32>,
    /// Volumes that can be attached, by CSI driver, where there is a limit.
    pub volume_limits: BTreeMap<String, u32>,
    pub phase: Phase,
    pub cordoned: bool,
    /// How many of the [`names::EMPTYING`] taints it has. They are not among `taints`.
    pub emptying: usize,
    /// Held in the ledger until the subnets' counts have caught up.
    pub debits: Vec<Debit>,
    /// What it could take beyond its debits.
    pub growth: Vec<Debit>,
    pub initialized_at: Option<Time>,
    /// It belongs to another controller that uses Karpenter's labels, such as EKS Auto Mode.
    pub foreign: bool,
    /// `None` unless Plimsoll manages it.
    pub disruption_state: Option<DisruptionState>,
}

/// What decides whether a managed node may be removed. With no times it is neither new nor expired.
#[derive(Clone, Debug, Default)]
pub struct DisruptionState {
    pub created: Option<Time>,
    pub lifetime: Option<Duration>,
    /// Its drain ends after a `terminationGracePeriod`.
    pub has_deadline: bool,
    /// Its claim is deleted, so its removal can no longer be called off.
    pub terminating: bool,
    /// When a pod last came or went, or else when the node started.
    pub last_pod_event: Option<Time>,
    /// It has `karpenter.sh/do-not-disrupt`.
    pub protected: bool,
    /// Its Node or one of its pods, by kind and name, if that can't be read.
    pub unreadable: Option<String>,
    /// The cluster is shifted away from its zone.
    pub is_shifted: bool,
    /// Until when it is left alone after a removal was called off, and why that was.
    pub hold: Option<(Time, String)>,
    pub origin: Option<Origin>,
    /// By the hashes that Karpenter left.
    pub outdated_pool: bool,
    pub outdated_class: bool,
    pub image: Option<String>,
    pub subnet: Option<String>,
    /// Its instance's, in order, once EC2 has listed them.
    pub security_groups: Option<Arc<[String]>>,
}

impl DisruptionState {
    /// Why it stays even if it has expired.
    pub fn doubt(&self) -> Option<String> {
        let unreadable = self.unreadable.as_ref().map(|what| format!("{what} can't be read"));
        unreadable.or_else(|| self.is_shifted.then(|| "its zone is under a zonal shift".into()))
    }

    pub fn expires(&self) -> Option<Time> {
        Some(self.created? + self.lifetime?)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Phase {
    /// Being launched, booting or losing its startup taints. It will take pods.
    Starting,
    #[default]
    Ready,
    NotReady,
    /// Being drained or deleted, so its pods need other nodes.
    Leaving,
}

impl Node {
    /// A label by any of its spellings, or the node's name for `matchFields`.
    pub fn label(&self, key: &str) -> Option<&str> {
        match self.labels.get(key).or_else(|| self.labels.get(names::canonical(key))) {
            None if key == NODE_NAME_FIELD || key == names::HOSTNAME => Some(&self.name),
            value => value.map(String::as_str),
        }
    }

    /// The NodePool that manages it.
    pub fn pool(&self) -> Option<&str> {
        self.label(names::NODE_POOL).filter(|_| !self.foreign)
    }

    /// Its instance type, zone and capacity type, where the catalog has them and their price is what it costs.
    pub fn offering<'a>(&'a self, catalog: &'a Catalog) -> Option<Priced<'a>> {
        if self.is_prepaid() {
            return None;
        }
        let (instance_type, zone) = (catalog.get(self.label(names::INSTANCE_TYPE)?)?, self.label(names::ZONE)?);
        let capacity_type = if self.is_spot() { CapacityType::Spot } else { CapacityType::OnDemand };
        Some(Priced {
            hardware: &instance_type.hardware,
            zone,
            capacity_type,
            list_price: instance_type.price(zone, capacity_type)?,
            on_demand_price: instance_type.price(zone, CapacityType::OnDemand),
        })
    }

    /// Whether it is, or may be, in a capacity reservation. That is billed whether or not the node runs.
    pub fn is_prepaid(&self) -> bool {
        self.label(names::RESERVATION).is_some()
            || self.label(names::CAPACITY_TYPE).is_some_and(|label| {
                CapacityType::from_label(label).is_none_or(|known| known == CapacityType::Reserved)
            })
    }

    pub fn is_spot(&self) -> bool {
        self.label(names::CAPACITY_TYPE) == Some(CapacityType::Spot.label())
    }

    pub fn takes_pods(&self) -> bool {
        matches!(self.phase, Phase::Starting | Phase::Ready) && !self.cordoned
    }
}
