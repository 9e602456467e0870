//! EC2: subnets with real address accounting, and instances with their ENIs.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use plimsoll_model::cloud::{FleetOutcome, Instance, InstanceProblem, LaunchTemplate, ZonalShift};
use plimsoll_model::{
    Architecture, CapacityType, Catalog, Debit, Hardware, Holding, Image, Labels, Network, PlacementGroup, Price,
    Region, Shortage, Subnet, Time, names,
};

use crate::addresses::AddressPool;

pub struct Ec2 {
    pub catalog: Arc<Catalog>,
    pub subnets: Vec<LiveSubnet>,
    /// Terminated ones too.
    pub machines: BTreeMap<String, Machine>,
    pub shortages: Vec<Shortage>,
    /// Each with its whole size as `available`.
    pub reservations: Vec<plimsoll_model::Reservation>,
    /// `None` if the input doesn't say, and a class then has none.
    pub placement_groups: Option<Vec<PlacementGroup>>,
    pub shifted_zones: Vec<String>,
    /// Newest first.
    pub images: Vec<Image>,
    pub now: Time,
    /// From the call that terminates an instance until it is listed as terminated.
    pub shutdown_time: Duration,
    /// By instance.
    pub problems: BTreeMap<String, InstanceProblem>,
    /// By instance of the input. These addresses count as other tenants' until it is terminated.
    pub footprints: BTreeMap<String, crate::Footprint>,
    /// By client token: a hash of the request, and the answer.
    pub(crate) fleets: BTreeMap<String, (u64, FleetOutcome)>,
}

pub struct LiveSubnet {
    pub subnet: Subnet,
    pub(crate) pool: AddressPool,
    /// Offsets of the addresses that other tenants hold.
    pub strangers: Vec<u32>,
}

pub struct Machine {
    pub id: String,
    pub hardware: Hardware,
    /// An index into the subnets.
    pub subnet: usize,
    pub capacity_type: CapacityType,
    pub price: Price,
    pub template: LaunchTemplate,
    pub tags: Labels,
    pub launched_at: Time,
    /// EC2 has given notice on it.
    pub reclaimed_at: Option<Time>,
    pub terminated: bool,
    pub gone_at: Option<Time>,
    /// The primary one first.
    pub interfaces: Vec<Interface>,
}

/// Addresses are offsets in the subnet.
pub struct Interface {
    pub subnet: usize,
    pub own: u32,
    pub secondary: Vec<u32>,
    pub prefixes: Vec<u32>,
    pub carries_pods: bool,
    /// On another network card than the first, where the CNI leaves it alone.
    pub is_on_other_card: bool,
}

impl Interface {
    pub(crate) fn new(subnet: usize, own: u32, carries_pods: bool) -> Self {
        Self { subnet, own, secondary: Vec::new(), prefixes: Vec::new(), carries_pods, is_on_other_card: false }
    }

    pub fn pod_addresses(&self) -> u32 {
        (self.secondary.len() + 16 * self.prefixes.len()) as u32
    }

    pub(crate) fn release(self, subnets: &mut [LiveSubnet]) {
        let pool = &mut subnets[self.subnet].pool;
        for address in self.secondary.into_iter().chain([self.own]) {
            pool.release(address, 1);
        }
        for start in self.prefixes {
            pool.release(start, 16);
        }
    }
}

impl LiveSubnet {
    pub(crate) fn new(subnet: &Subnet) -> Self {
        let mut live = Self {
            subnet: subnet.clone(),
            pool: AddressPool::new(subnet.usable, subnet.reserved_prefixes),
            strangers: Vec::new(),
        };
        let used = live.free().saturating_sub(subnet.available);
        // Other tenants' addresses are scattered just enough to leave the stated number of whole blocks.
        let surplus = subnet
            .available_prefixes
            .map_or(0, |wanted| live.pool.free_blocks().count().saturating_sub(wanted as usize));
        live.strangers = live.pool.free_blocks().take(surplus.min(used as usize)).collect();
        for &address in &live.strangers {
            live.pool.claim(address, 1);
        }
        live.lend(used - live.strangers.len() as u32);
        live
    }

    pub fn free(&self) -> u32 {
        self.pool.free()
    }

    /// The offsets that are reserved for prefixes.
    pub fn reservation(&self) -> Range<u32> {
        self.pool.reserved()
    }

    pub fn free_with_reserved(&self) -> u32 {
        self.free() + 16 * self.pool.free_reserved_blocks().count() as u32
    }

    /// Another tenant takes up to this many addresses.
    pub fn lend(&mut self, count: u32) {
        self.strangers.extend(std::iter::from_fn(|| self.pool.take()).take(count as usize));
    }

    pub fn take_back(&mut self, count: u32) {
        let kept = self.strangers.len().saturating_sub(count as usize);
        for address in self.strangers.drain(kept..) {
            self.pool.release(address, 1);
        }
    }
}

impl Machine {
    /// Whether it has the tags by which the controller lists this cluster's instances.
    pub fn is_of(&self, cluster: &str) -> bool {
        self.tags.get(names::CLUSTER_NAME_TAG).is_some_and(|name| name == cluster)
            && self.tags.contains_key(names::NODE_CLASS)
    }

    /// An instance that something else launched. `offering` is its subnet's index, its capacity type and its price.
    pub fn adopted(
        id: &str,
        hardware: Hardware,
        offering: (usize, CapacityType, Price),
        tags: &[(&str, &str)],
        launched_at: Time,
    ) -> Self {
        let ((subnet, capacity_type, price), template) = (offering, LaunchTemplate::default());
        let tags = tags.iter().map(|&(key, value)| (key.into(), value.into())).collect();
        Self {
            id: id.into(),
            hardware,
            subnet,
            capacity_type,
            price,
            template,
            tags,
            launched_at,
            reclaimed_at: None,
            terminated: false,
            gone_at: None,
            interfaces: Vec::new(),
        }
    }

    /// Whether it was launched into this reservation.
    pub fn is_in(&self, reservation: &str) -> bool {
        self.template.reservation.as_ref().is_some_and(|target| target.id == reservation)
    }

    pub fn pod_addresses(&self) -> u32 {
        self.interfaces.iter().filter(|each| !each.is_on_other_card).map(Interface::pod_addresses).sum()
    }
}

impl Ec2 {
    pub fn new(region: &Region, now: Time) -> Self {
        Self {
            catalog: region.catalog.clone(),
            subnets: region.network.subnets.iter().map(LiveSubnet::new).collect(),
            machines: BTreeMap::new(),
            shortages: region.shortages.clone(),
            reservations: region.reservations.all.clone(),
            placement_groups: region.placement_groups.clone(),
            shifted_zones: region.shifted_zones.clone(),
            images: Self::first_images(),
            now,
            shutdown_time: Duration::ZERO,
            problems: BTreeMap::new(),
            footprints: BTreeMap::new(),
            fleets: BTreeMap::new(),
        }
    }

    /// One for each architecture, of no known age.
    pub fn first_images() -> Vec<Image> {
        let image = |architecture: Architecture| Image {
            id: format!("ami-{}", architecture.label()),
            architecture,
            ..Image::default()
        };
        [Architecture::Amd64, Architecture::Arm64].map(image).into()
    }

    /// As with an alias, classes then select it and none of the earlier ones.
    pub fn publish_image(&mut self, name: &str) {
        for image in &mut self.images {
            image.is_superseded = true;
        }
        let named = |first: Image| Image {
            id: format!("ami-{name}-{}", first.architecture.label()),
            name: name.into(),
            created: Some(self.now),
            ..first
        };
        let published: Vec<Image> = Self::first_images().into_iter().map(named).collect();
        self.images.retain(|image| image.name != name);
        self.images.splice(..0, published);
    }

    /// Each with the room that it has left.
    pub fn active_reservations(&self) -> impl Iterator<Item = plimsoll_model::Reservation> {
        self.reservations.iter().filter(|each| each.end_time.is_none_or(|end| self.now < end)).map(|each| {
            let used =
                self.machines.values().filter(|machine| machine.is_in(&each.id) && self.is_remaining(&machine.id));
            plimsoll_model::Reservation {
                available: each.available.saturating_sub(used.count() as u32),
                ..each.clone()
            }
        })
    }

    /// Where the input gives a zone no id, its name stands for one.
    pub fn zonal_shifts(&self) -> Vec<ZonalShift> {
        let shift = |zone: &String| {
            let known =
                self.subnets.iter().find(|live| live.subnet.zone == *zone).and_then(|live| live.subnet.zone_id.clone());
            ZonalShift { zone_id: known.unwrap_or_else(|| zone.clone()), ends: None }
        };
        self.shifted_zones.iter().map(shift).collect()
    }

    pub fn subnet(&mut self, id: &str) -> Option<&mut LiveSubnet> {
        self.subnets.iter_mut().find(|live| live.subnet.id == id)
    }

    pub fn running(&self) -> impl Iterator<Item = &Machine> {
        self.machines.values().filter(|machine| !machine.terminated)
    }

    pub fn price(&self) -> Price {
        self.running().map(|machine| machine.price).sum()
    }

    /// Whether it is listed as anything but terminated.
    pub fn is_remaining(&self, id: &str) -> bool {
        self.machines.get(id).is_some_and(|machine| machine.gone_at.is_none_or(|gone| self.now < gone))
    }

    /// ENIs and reservations are seen only in the subnets `in_detail`.
    pub fn network(&self, in_detail: &[String]) -> Network {
        let is_seen = |subnet: usize| in_detail.contains(&self.subnets[subnet].subnet.id);
        let subnet = |(index, live): (usize, &LiveSubnet)| Subnet {
            available: live.free(),
            available_prefixes: is_seen(index).then(|| live.pool.free_blocks().count() as u32),
            reserved_prefixes: if is_seen(index) { live.pool.free_reserved_blocks().count() as u32 } else { 0 },
            ..live.subnet.clone()
        };
        let holding = |machine: &Machine| {
            let mut taken: BTreeMap<usize, (u32, u32)> = BTreeMap::new();
            for interface in machine.interfaces.iter().filter(|interface| is_seen(interface.subnet)) {
                let (addresses, prefixes) = taken.entry(interface.subnet).or_default();
                (*addresses, *prefixes) =
                    (*addresses + 1 + interface.pod_addresses(), *prefixes + interface.prefixes.len() as u32);
            }
            let id = |subnet: usize| self.subnets[subnet].subnet.id.clone();
            let taken = taken
                .into_iter()
                .map(|(subnet, (addresses, prefixes))| Debit { subnet: id(subnet), addresses, prefixes })
                .collect();
            (machine.id.clone(), Holding { subnet: id(machine.subnet), taken, pod_addresses: machine.pod_addresses() })
        };
        let attached = self.running().filter(|machine| !machine.interfaces.is_empty() && is_seen(machine.subnet));
        Network {
            subnets: self.subnets.iter().enumerate().map(subnet).collect(),
            holdings: attached.map(holding).collect(),
            read_at: self.now,
        }
    }

    pub fn describe(&self, machine: &Machine) -> Instance {
        Instance {
            id: machine.id.clone(),
            instance_type: machine.hardware.name.clone(),
            subnet: self.subnets[machine.subnet].subnet.id.clone(),
            tags: machine.tags.clone(),
            launched_at: Some(machine.launched_at),
            security_groups: machine.template.security_groups.clone(),
            reservation: self.active_reservations().map(|each| each.id).find(|id| machine.is_in(id)),
        }
    }

    /// Sets on-demand prices, for new instances and running ones alike.
    pub(crate) fn reprice(&mut self, prices: &BTreeMap<String, Price>) {
        let mut types = self.catalog.types().to_vec();
        for instance_type in &mut types {
            let Some(&price) = prices.get(instance_type.name()) else { continue };
            for listed in instance_type.offers.iter_mut().flat_map(|offer| &mut offer.on_demand) {
                *listed = price;
            }
        }
        self.catalog = Arc::new(Catalog::new(self.catalog.region(), types));
        for machine in self.machines.values_mut().filter(|machine| machine.capacity_type == CapacityType::OnDemand) {
            machine.price = prices.get(&machine.hardware.name).copied().unwrap_or(machine.price);
        }
    }

    /// Its instances go without warning, and it has no more to give. Returns how many went.
    pub(crate) fn fail_zone(&mut self, zone: &str) -> usize {
        self.shortages.push(Shortage { zone: Some(zone.into()), ..Shortage::default() });
        let there = self.running().filter(|machine| self.subnets[machine.subnet].subnet.zone == zone);
        let lost: Vec<String> = there.map(|machine| machine.id.clone()).collect();
        for id in lost.iter() {
            _ = self.terminate(id);
        }
        lost.len()
    }

    /// Returns whether it was gone already.
    pub fn terminate(&mut self, id: &str) -> bool {
        let Some(machine) = self.machines.get_mut(id).filter(|machine| !machine.terminated) else {
            return !self.is_remaining(id);
        };
        (machine.terminated, machine.gone_at) = (true, Some(self.now + self.shutdown_time));
        for interface in machine.interfaces.drain(..) {
            interface.release(&mut self.subnets);
        }
        if let Some(footprint) = self.footprints.remove(id) {
            self.subnets[footprint.subnet].take_back(footprint.addresses);
        }
        false
    }
}
