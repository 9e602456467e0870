//! Everything that one decision is made from.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::policy::Priced;
use crate::{
    CapacityType, Cni, DaemonSet, Features, History, InstanceType, Labels, Node, NodePool, Overlays, Pod, PodBudget,
    Region, Reservation, ResourceList, Resources, Time, names,
};

#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    pub now: Time,
    pub region: Region,
    pub cni: Cni,
    /// Those that can launch, in order of name.
    pub pools: Vec<NodePool>,
    /// Why each of the others can't.
    pub broken_pools: BTreeMap<String, String>,
    pub nodes: Vec<Node>,
    /// Bound pods that haven't finished, and pending pods that want a node.
    pub pods: Vec<Pod>,
    pub daemon_sets: Vec<DaemonSet>,
    pub pod_budgets: Vec<PodBudget>,
    /// On the nodes of all pools together.
    pub limits: ResourceList,
    /// Each namespace's labels.
    pub namespaces: BTreeMap<String, Labels>,
    pub history: Arc<History>,
    pub features: Features,
    pub overlays: Overlays,
    /// By name: the NodeClaims of no pool that have yet to be planned, or why they can't be.
    pub standalone: BTreeMap<Arc<str>, Result<Standalone, String>>,
}

#[derive(Clone, Debug)]
pub struct Standalone {
    /// One that would launch just what the claim asks for.
    pub pool: NodePool,
    pub requests: Resources,
}

impl Snapshot {
    /// A node's offering, at the price that the overlays give it.
    pub fn offering_of<'a>(&'a self, node: &'a Node) -> Option<Priced<'a>> {
        let (catalog, listed) = (&self.region.catalog, node.offering(&self.region.catalog)?);
        let of_type = |key: &str| catalog.get(&listed.hardware.name)?.labels.get(names::canonical(key));
        let price = self.overlays.price(listed.list_price, |key| node.label(key).or_else(|| of_type(key)));
        Some(Priced { list_price: price.unwrap_or(listed.list_price), ..listed })
    }

    /// Why a pool could launch nothing for any pod, even with no shortage and no limit.
    pub fn why_no_offering(&self, pool: &NodePool) -> Option<&'static str> {
        let region = &self.region;
        let allows = |key: &str, value: &str| {
            pool.requirements
                .iter()
                .filter(|each| names::canonical(&each.key) == key)
                .all(|each| each.allows(Some(value)))
        };
        let suits = |kind: &&InstanceType| {
            let mut on_types =
                pool.requirements.iter().filter(|each| names::describes_type(names::canonical(&each.key)));
            pool.class.supports(&kind.hardware)
                && on_types.all(|each| each.allows(kind.labels.get(names::canonical(&each.key))))
        };
        let subnets = region
            .network
            .subnets
            .iter()
            .filter(|subnet| pool.class.selects(subnet) && allows(names::ZONE, &subnet.zone));
        let zones: Vec<&String> = subnets.map(|subnet| &subnet.zone).collect();
        let is_offered = |kind: &InstanceType, zone: &String| {
            let is_reserved = |each: &Reservation| {
                each.instance_type == kind.name() && each.zone == *zone && pool.class.can_launch_into(each)
            };
            CapacityType::SOLD
                .into_iter()
                .any(|way| allows(names::CAPACITY_TYPE, way.label()) && kind.price(zone, way).is_some())
                || (allows(names::CAPACITY_TYPE, CapacityType::Reserved.label())
                    && region.reservations.all.iter().any(is_reserved))
        };
        let mut types = region.catalog.types().iter().filter(suits).peekable();
        if types.peek().is_none() {
            Some("no instance type meets its requirements and has an image")
        } else if zones.is_empty() {
            Some("its class selects no subnet in a zone that it allows")
        } else if !types.any(|kind| zones.iter().any(|zone| is_offered(kind, zone))) {
            Some("none of its types is sold or reserved in its zones with a capacity type that it allows")
        } else {
            None
        }
    }

    /// `None` for a node of no pool, or of one that can't launch.
    pub fn pool_of(&self, node: &Node) -> Option<&NodePool> {
        let name = node.pool()?;
        self.pools.iter().find(|pool| pool.name == name)
    }
}
