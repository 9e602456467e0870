//! Every node that could be launched: a pool, an instance type, a zone and a capacity type.

mod filter;
mod overlays;
mod pools;
mod variants;

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use plimsoll_model::policy::{Blocked, Hook, OverheadAnswer, OverheadQuery, Policies, Prediction, Priced};
use plimsoll_model::{
    CapacityType, Hardware, Hypervisor, InstanceType, Labels, NODE_NAME_FIELD, NodePool, PodNetwork, Price,
    Requirement, Resources, Snapshot, names,
};
use rustc_hash::FxHashMap;

use crate::amounts::{self, Amounts, Dimension, Dimensions};
use crate::bill::Bill;
use crate::groups::Group;
use crate::ledger::Ledger;
pub use filter::OfferingFilter;
pub use pools::Pools;

/// Stands for the name of a node that doesn't exist yet. No selector can name it.
const UNNAMED: &str = "(new node)";

pub struct Offerings<'a> {
    pub all: Vec<Offering<'a>>,
    pub offering_groups: Vec<OfferingGroup<'a>>,
    pub daemon_profiles: Vec<DaemonProfile>,
    /// By pool.
    pub overheads: Vec<Result<Arc<OverheadAnswer>, Blocked>>,
    pub overhead_policies: Vec<Arc<str>>,
    /// Allocatable less DaemonSets, `stride` amounts for each offering.
    pub room: Vec<i64>,
    pub stride: usize,
    pub omits_pools: bool,
    /// For the offerings of a blocked pool, which have no prediction.
    unpredicted: Prediction,
}

#[derive(Clone)]
pub struct Offering<'a> {
    pub instance_type: &'a InstanceType,
    pub offering_group: usize,
    /// As its pool's policy has it.
    pub price: Price,
    pub list_price: Price,
    pub daemons: usize,
    /// EC2 has none right now.
    pub short: bool,
    /// An overlay has changed these.
    pub has_overlaid_price: bool,
    pub has_overlaid_capacity: bool,
    /// Its place in the catalog, and in its pool's overhead answer.
    catalog_index: usize,
    prediction: usize,
}

/// The offerings that differ only in instance type, cheapest first.
pub struct OfferingGroup<'a> {
    pub pool: usize,
    /// Offering groups of one variant share a pool and its custom labels.
    pub variant: usize,
    pub zone: &'a str,
    pub capacity_type: CapacityType,
    /// An index into the region's. The group then has that one type.
    pub reservation: Option<usize>,
    pub labels: Labels,
    pub offerings: Range<usize>,
    /// Ledger indices of the subnets that it launches in, and of all those that its nodes draw on.
    pub subnets: Vec<usize>,
    pub reachable: Vec<usize>,
    /// Those that the CNI may draw on whichever subnet a node is in.
    pub shared: Vec<usize>,
    pub pod_subnet: Option<&'a str>,
}

/// The DaemonSets that run on a node, as indices into the snapshot's.
pub struct DaemonProfile {
    pub members: Vec<usize>,
    pub demand: Amounts,
    pub requests: Resources,
}

impl Offering<'_> {
    pub fn is_discounted(&self) -> bool {
        self.price < self.list_price
    }

    /// A policy's price is a score, so money decides between equal ones.
    pub fn cheapness(&self) -> (Price, Price) {
        (self.price, self.list_price)
    }
}

impl OfferingGroup<'_> {
    pub fn label(&self, key: &str) -> Option<&str> {
        match key {
            names::HOSTNAME | NODE_NAME_FIELD => Some(UNNAMED),
            names::REGISTERED | names::INITIALIZED => Some("true"),
            _ => self.labels.get(key).map(String::as_str),
        }
    }
}

impl<'a> Offerings<'a> {
    pub fn new(
        snapshot: &'a Snapshot,
        groups: &[Group],
        dimensions: &Dimensions,
        ledger: &Ledger<'a>,
        pools: Pools,
        policies: &mut dyn Policies,
    ) -> Self {
        let mut offerings = Self {
            all: Vec::new(),
            offering_groups: Vec::new(),
            daemon_profiles: Vec::new(),
            overheads: Vec::new(),
            overhead_policies: Vec::new(),
            room: Vec::new(),
            stride: dimensions.len(),
            omits_pools: false,
            unpredicted: Prediction::default(),
        };
        let (wanted, bill) = (variants::Wanted::by(groups, snapshot), Bill::of(snapshot, policies));
        for (index, pool) in snapshot.pools.iter().enumerate() {
            offerings.overhead_policies.push(policies.identity(pool, Hook::Overhead).name);
            if !pools.include(pool, snapshot.region.catalog.region(), groups) {
                offerings.overheads.push(Ok(Arc::default()));
                offerings.omits_pools = true;
                continue;
            }
            let types = allowed_types(snapshot, pool);
            offerings.overheads.push(predict(snapshot, pool, &types, policies));
            for labels in variants::of(pool, snapshot.region.catalog.region(), &wanted) {
                let is_priced = policies.is_named(pool, Hook::OfferingPrice);
                let quote = |asked: &[Priced]| bill.quote(pool, asked, policies);
                offerings.stock(snapshot, index, &labels, &types, ledger, is_priced.then_some(quote));
            }
        }
        offerings.assign_daemons(snapshot, dimensions);
        offerings.measure_room(snapshot, dimensions);
        offerings
    }

    pub fn offering_group(&self, offering: usize) -> &OfferingGroup<'a> {
        &self.offering_groups[self.all[offering].offering_group]
    }

    pub fn hardware(&self, offering: usize) -> &'a Hardware {
        &self.all[offering].instance_type.hardware
    }

    pub fn priced(&self, offering: usize) -> Priced<'a> {
        let (OfferingGroup { zone, capacity_type, .. }, list_price) =
            (self.offering_group(offering), self.all[offering].list_price);
        let on_demand_price = self.all[offering].instance_type.price(zone, CapacityType::OnDemand);
        Priced { hardware: self.hardware(offering), zone, capacity_type: *capacity_type, list_price, on_demand_price }
    }

    pub fn daemons(&self, offering: usize) -> &DaemonProfile {
        &self.daemon_profiles[self.all[offering].daemons]
    }

    pub fn prediction(&self, offering: usize) -> &Prediction {
        let answer = self.overheads[self.offering_group(offering).pool].as_ref();
        answer.map_or(&self.unpredicted, |answer| &answer.nodes[self.all[offering].prediction])
    }

    pub fn room(&self, offering: usize) -> &[i64] {
        &self.room[offering * self.stride..][..self.stride]
    }

    pub fn label(&self, offering: usize, key: &str) -> Option<&str> {
        let key = names::canonical(key);
        if names::describes_type(key) {
            self.all[offering].instance_type.labels.get(key)
        } else {
            self.offering_group(offering).label(key)
        }
    }

    /// Adds a variant's offering groups.
    fn stock(
        &mut self,
        snapshot: &'a Snapshot,
        pool_index: usize,
        labels: &Labels,
        types: &[usize],
        ledger: &Ledger<'a>,
        mut quote: Option<impl FnMut(&[Priced]) -> Result<Vec<Price>, Blocked>>,
    ) {
        let (pool, region) = (&snapshot.pools[pool_index], &snapshot.region);
        let variant = self.offering_groups.last().map_or(0, |offering_group| offering_group.variant + 1);
        let all_subnets = &region.network.subnets;
        let selected: Vec<usize> =
            (0..all_subnets.len()).filter(|&index| pool.class.selects(&all_subnets[index])).collect();
        let zones: BTreeSet<&str> = selected.iter().map(|&index| all_subnets[index].zone.as_str()).collect();
        let pinned = pinned_labels(pool);
        let is_dedicated = labels.get(names::TENANCY).is_some_and(|tenancy| tenancy == names::DEDICATED_TENANCY);
        let usable = region.reservations.all.iter().enumerate().filter(|(_, each)| {
            pool.class.can_launch_into(each)
                && each.takes_launches(snapshot.now)
                && each.dedicated == is_dedicated
                && zones.contains(each.zone.as_str())
        });
        let reserved = usable.map(|(index, each)| (each.zone.as_str(), CapacityType::Reserved, Some(index)));
        let sold = zones.iter().flat_map(|&zone| CapacityType::SOLD.map(|capacity_type| (zone, capacity_type, None)));
        for (zone, capacity_type, reservation) in sold.chain(reserved) {
            let reserved = reservation.map(|index| &region.reservations.all[index]);
            let subnets: Vec<usize> =
                selected.iter().copied().filter(|&index| all_subnets[index].zone == zone).collect();
            let mut labels = labels.clone();
            labels.insert(names::ZONE.into(), zone.into());
            labels.insert(names::CAPACITY_TYPE.into(), capacity_type.label().into());
            labels.extend(all_subnets[subnets[0]].zone_id.clone().map(|id| (names::ZONE_ID.into(), id)));
            labels.extend(reserved.into_iter().flat_map(|reserved| reserved.labels()));
            let pod_subnet =
                snapshot.cni.pod_subnet(|key| labels.get(names::canonical(key)).map(String::as_str), &pool.annotations);
            let reachable = ledger.reachable(&subnets, pod_subnet);
            let shared = reachable.iter().copied().filter(|&subnet| ledger.is_shared(subnet, pod_subnet)).collect();
            let start = self.all.len();
            let offering_group = OfferingGroup {
                pool: pool_index,
                variant,
                zone,
                capacity_type,
                reservation,
                labels,
                offerings: start..start,
                subnets,
                reachable,
                shared,
                pod_subnet,
            };
            let keys = pool
                .requirements
                .iter()
                .chain(&pinned)
                .map(|requirement| (names::canonical(&requirement.key), requirement));
            if !keys
                .filter(|(key, _)| !names::describes_type(key))
                .all(|(key, requirement)| requirement.allows(offering_group.label(key)))
            {
                continue;
            }
            for (prediction, &catalog_index) in types.iter().enumerate() {
                let instance_type = &region.catalog.types()[catalog_index];
                // A reservation is paid for already.
                let of_reservation =
                    reserved.filter(|reserved| reserved.instance_type == instance_type.name()).map(|_| Price(0));
                let Some(price) = instance_type.price(zone, capacity_type).or(of_reservation) else { continue };
                let short = region.is_short(instance_type.name(), zone, capacity_type, pool.class.placement_id());
                self.all.push(Offering {
                    instance_type,
                    offering_group: self.offering_groups.len(),
                    price,
                    list_price: price,
                    daemons: 0,
                    short,
                    has_overlaid_price: false,
                    has_overlaid_capacity: false,
                    catalog_index,
                    prediction,
                });
            }
            self.offering_groups.push(offering_group);
            self.apply_overlays(&snapshot.overlays, start);
            if let Some(Err(blocked)) =
                quote.as_mut().filter(|_| reserved.is_none()).map(|quote| self.apply_prices(start, quote))
            {
                self.overheads[pool_index] = Err(blocked);
            }
            self.all[start..].sort_by_key(Offering::cheapness);
            let last = self.offering_groups.len() - 1;
            self.offering_groups[last].offerings.end = self.all.len();
        }
    }

    /// Prices the offerings from `start` on, and gives each that is discounted a twin at list price.
    fn apply_prices(
        &mut self,
        start: usize,
        quote: &mut impl FnMut(&[Priced]) -> Result<Vec<Price>, Blocked>,
    ) -> Result<(), Blocked> {
        let asked: Vec<Priced> = (start..self.all.len()).map(|offering| self.priced(offering)).collect();
        for (offering, price) in (start..).zip(quote(&asked)?) {
            if price < self.all[offering].list_price {
                self.all.push(self.all[offering].clone());
            }
            self.all[offering].price = price;
        }
        Ok(())
    }

    fn assign_daemons(&mut self, snapshot: &Snapshot, dimensions: &Dimensions) {
        let mut members: Vec<Vec<usize>> = vec![Vec::new()];
        for (index, daemon) in snapshot.daemon_sets.iter().enumerate() {
            let mut runs = self.tolerating(snapshot, &daemon.shape.tolerations, false);
            for terms in &daemon.shape.node_terms {
                runs.intersect_with(&self.matching(terms));
            }
            // Each profile splits in two: with this DaemonSet and without.
            let mut joined = FxHashMap::default();
            for offering in runs.ones() {
                let before = self.all[offering].daemons;
                self.all[offering].daemons = *joined.entry(before).or_insert_with(|| {
                    members.push([&members[before][..], &[index]].concat());
                    members.len() - 1
                });
            }
        }
        let profile = |members: Vec<usize>| {
            let (mut demand, mut requests) = (vec![0; dimensions.len()], Resources::default());
            for shape in members.iter().map(|&member| &snapshot.daemon_sets[member].shape) {
                amounts::add(&mut demand, &dimensions.demand(shape, None), 1);
                requests += &shape.requests;
            }
            DaemonProfile { members, demand, requests }
        };
        self.daemon_profiles = members.into_iter().map(profile).collect();
    }

    fn measure_room(&mut self, snapshot: &Snapshot, dimensions: &Dimensions) {
        let sandboxes = dimensions.0.iter().position(|each| *each == Dimension::Resource(names::SANDBOX));
        let mut room = Vec::with_capacity(self.all.len() * self.stride);
        for offering in 0..self.all.len() {
            let (prediction, daemons, pool) =
                (self.prediction(offering), self.daemons(offering), self.offering_group(offering).pool);
            if self.overheads[pool].is_err() {
                // Nothing is known of it, so a pod should be told of the policy and not of a shortfall.
                room.extend(std::iter::repeat_n(amounts::UNLIMITED, self.stride));
                continue;
            }
            let attachments = |driver: &str| snapshot.pools[pool].attach_limit(driver, self.hardware(offering));
            let supply = dimensions.supply(&prediction.allocatable, Some(prediction.pod_addresses), attachments);
            room.extend(supply.zip(&daemons.demand).map(|(supply, taken)| supply - taken));
            if let Some(sandboxes) = sandboxes.filter(|_| !self.hardware(offering).enclaves) {
                room[offering * self.stride + sandboxes] = 0;
            }
            let overdrawn = |name| daemons.requests.get(name) > prediction.allocatable.get(name);
            if [names::CPU, names::MEMORY, names::DISK].into_iter().any(overdrawn) {
                // Its DaemonSets can't all run, so it is no use even to a pod that asks for nothing.
                room[offering * self.stride + amounts::SLOTS] = 0;
            }
        }
        self.room = room;
    }
}

/// A well-known label in a pool's template narrows what it launches, as a requirement would.
fn pinned_labels(pool: &NodePool) -> Vec<Requirement> {
    let well_known = pool.labels.iter().filter(|(key, _)| names::is_well_known(names::canonical(key)));
    well_known.map(|(key, value)| Requirement::equals(key, value)).collect()
}

/// Catalog indices.
fn allowed_types(snapshot: &Snapshot, pool: &NodePool) -> Vec<usize> {
    let pinned = pinned_labels(pool);
    let keyed =
        pool.requirements.iter().chain(&pinned).map(|requirement| (names::canonical(&requirement.key), requirement));
    let on_types: Vec<_> = keyed.filter(|(key, _)| names::describes_type(key)).collect();
    let allowed = |instance_type: &InstanceType| {
        !instance_type.offers.is_empty()
            && pool.class.supports(&instance_type.hardware)
            // IPv6 needs prefixes, which only Nitro has.
            && (snapshot.cni.network != PodNetwork::Ipv6 || instance_type.hardware.hypervisor != Hypervisor::Xen)
            && on_types
                .iter()
                .all(|(key, requirement)| requirement.allows(instance_type.labels.get(key)))
    };
    snapshot
        .region
        .catalog
        .types()
        .iter()
        .enumerate()
        .filter(|(_, instance_type)| allowed(instance_type))
        .map(|(index, _)| index)
        .collect()
}

fn predict(
    snapshot: &Snapshot,
    pool: &NodePool,
    types: &[usize],
    policies: &mut dyn Policies,
) -> Result<Arc<OverheadAnswer>, Blocked> {
    let catalog = &snapshot.region.catalog;
    let types: Vec<&Hardware> = types.iter().map(|&index| &catalog.types()[index].hardware).collect();
    let observations = &pool.class.observations_in(catalog);
    let mut answer = policies.overhead(pool, &OverheadQuery { types: &types, observations, cni: &snapshot.cni })?;
    if let Some(efas) = pool.class.listed_efas() {
        for node in &mut Arc::make_mut(&mut answer).nodes {
            node.capacity.set(names::EFA, efas.into());
            node.allocatable.set(names::EFA, efas.into());
        }
    }
    Ok(answer)
}
