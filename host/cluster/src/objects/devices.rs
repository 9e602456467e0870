//! The devices that drivers publish for Dynamic Resource Allocation, and the claims on them.

use std::collections::BTreeMap;
use std::sync::Arc;

use plimsoll_model::{NodeTerms, Selector, Text};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::pod_rules::NodeSelector;
use super::{Meta, Parts, Read, parse};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ResourceSlice {
    pub driver: String,
    pub pool: DevicePool,
    /// Empty unless its devices are part of one node.
    pub node_name: String,
    node_selector: Option<NodeSelector>,
    all_nodes: bool,
    pub devices: Vec<Device>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DevicePool {
    pub name: String,
    pub generation: i64,
    pub resource_slice_count: usize,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Device {
    pub name: String,
    pub(super) attributes: BTreeMap<String, Attribute>,
    pub(super) capacity: BTreeMap<String, DeviceCapacity>,
    taints: Vec<IgnoredAny>,
    consumes_counters: Vec<IgnoredAny>,
    /// The index fills these in.
    #[serde(skip)]
    pub classes: Vec<Arc<str>>,
}

#[derive(Clone, Debug, Deserialize)]
pub(super) struct Attribute {
    pub int: Option<i64>,
    pub bool: Option<bool>,
    pub string: Option<String>,
    pub version: Option<String>,
}

#[derive(Clone, Debug, Deserialize)]
pub(super) struct DeviceCapacity {
    pub value: Text,
}

impl ResourceSlice {
    /// For one that is not part of a node: the nodes that can reach it, if that is the same for all of its devices.
    pub fn reach(&self) -> Vec<Selector> {
        let selected = self.node_selector.iter().flat_map(|selector| selector.terms().0);
        selected.chain(self.all_nodes.then(|| Selector(Vec::new()))).collect()
    }
}

impl Device {
    /// Whether any claim of its class can have it, whatever else is allocated.
    pub fn is_whole(&self) -> bool {
        self.taints.is_empty() && self.consumes_counters.is_empty()
    }
}

/// The spec of a claim or of its template.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct DeviceWishes {
    devices: WrittenRequests,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct WrittenRequests {
    requests: Vec<WrittenRequest>,
    constraints: Vec<IgnoredAny>,
}

#[derive(Clone, Debug, Deserialize)]
struct WrittenRequest {
    name: String,
    exactly: Option<Exactly>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Exactly {
    device_class_name: String,
    /// Zero stands for one.
    count: u16,
    allocation_mode: Option<String>,
    selectors: Vec<IgnoredAny>,
    admin_access: bool,
    capacity: Option<IgnoredAny>,
}

pub struct DeviceRequest<'a> {
    pub name: &'a str,
    pub class: &'a str,
    pub count: u16,
}

impl DeviceWishes {
    /// `None` unless each request is for a number of whole devices of a class, and for nothing more.
    pub fn whole_devices(&self) -> Option<Vec<DeviceRequest<'_>>> {
        let requests = self.devices.requests.iter().map(|WrittenRequest { name, exactly }| {
            let own = exactly.as_ref()?;
            let is_counted = own.allocation_mode.as_deref().is_none_or(|mode| mode == "ExactCount");
            (is_counted && own.selectors.is_empty() && !own.admin_access && own.capacity.is_none())
                .then(|| DeviceRequest { name, class: &own.device_class_name, count: own.count.max(1) })
        });
        self.devices.constraints.is_empty().then(|| requests.collect()).flatten()
    }
}

#[derive(Clone, Debug)]
pub struct ResourceClaim {
    pub wishes: DeviceWishes,
    pub allocation: Option<Allocation>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Allocation {
    pub devices: AllocatedDevices,
    node_selector: Option<NodeSelector>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct AllocatedDevices {
    pub results: Vec<AllocatedDevice>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AllocatedDevice {
    pub request: String,
    driver: String,
    pool: String,
    device: String,
    /// It leaves the device free for others.
    pub admin_access: bool,
}

impl AllocatedDevice {
    pub fn id(&self) -> [&str; 3] {
        [&self.driver, &self.pool, &self.device]
    }
}

impl Allocation {
    pub fn node_terms(&self) -> Option<NodeTerms> {
        self.node_selector.as_ref().map(NodeSelector::terms)
    }
}

#[derive(Default, Deserialize)]
struct ClaimStatus {
    allocation: Option<Allocation>,
}

impl Read for ResourceClaim {
    fn read(json: &str) -> Result<(Meta, Self), String> {
        let Parts::<DeviceWishes, ClaimStatus> { metadata, spec, status } = parse(json)?;
        Ok((metadata, Self { wishes: spec, allocation: status.allocation }))
    }
}

#[derive(Clone, Debug, Deserialize)]
pub struct ResourceClaimTemplate {
    pub spec: DeviceWishes,
}
