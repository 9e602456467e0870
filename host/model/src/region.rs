//! What an AWS region offers: instance types at prices, and subnets.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::iter::Sum;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Hardware, Labels, PlacementGroup, Reservations, Time, TypeLabels};

/// Millionths of a US dollar an hour. Reads and writes as dollars.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "f64", into = "f64")]
pub struct Price(pub u64);

impl TryFrom<f64> for Price {
    type Error = String;

    fn try_from(dollars: f64) -> Result<Self, String> {
        let valid = (0.0..=1e6).contains(&dollars);
        valid
            .then(|| Self((dollars * 1e6).round() as u64))
            .ok_or_else(|| format!("{dollars} is not a price in dollars an hour"))
    }
}

impl From<Price> for f64 {
    fn from(price: Price) -> Self {
        price.0 as f64 / 1e6
    }
}

impl Sum for Price {
    fn sum<I: Iterator<Item = Self>>(prices: I) -> Self {
        Self(prices.map(|price| price.0).sum())
    }
}

/// What a policy makes of a price, beside what AWS asks.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Cost {
    pub price: Price,
    pub list: Price,
}

impl Sum for Cost {
    fn sum<I: Iterator<Item = Self>>(costs: I) -> Self {
        let (price, list) = costs.fold((0, 0), |sum, cost| (sum.0 + cost.price.0, sum.1 + cost.list.0));
        Self { price: Price(price), list: Price(list) }
    }
}

impl fmt::Display for Cost {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let Self { price, list } = self;
        if price == list { list.fmt(formatter) } else { write!(formatter, "{list} ({price} by policy)") }
    }
}

impl fmt::Display for Price {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "${:.4}/h", f64::from(*self))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum CapacityType {
    Reserved,
    Spot,
    OnDemand,
}

impl CapacityType {
    /// Those that have a list price.
    pub const SOLD: [Self; 2] = [Self::Spot, Self::OnDemand];

    pub fn label(self) -> &'static str {
        match self {
            Self::Reserved => "reserved",
            Self::Spot => "spot",
            Self::OnDemand => "on-demand",
        }
    }

    pub fn from_label(label: &str) -> Option<Self> {
        Self::SOLD.into_iter().chain([Self::Reserved]).find(|capacity_type| capacity_type.label() == label)
    }
}

/// An instance type's prices in one zone. It is not sold there in a way that has no price.
#[derive(Clone, Debug, PartialEq)]
pub struct Offer {
    pub zone: Arc<str>,
    pub on_demand: Option<Price>,
    pub spot: Option<Price>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct InstanceType {
    pub hardware: Hardware,
    pub labels: TypeLabels,
    pub offers: Vec<Offer>,
}

impl InstanceType {
    pub fn new(hardware: Hardware, offers: Vec<Offer>) -> Self {
        Self { labels: hardware.labels(), hardware, offers }
    }

    pub fn name(&self) -> &str {
        &self.hardware.name
    }

    pub fn price(&self, zone: &str, capacity_type: CapacityType) -> Option<Price> {
        let offer = self.offers.iter().find(|offer| *offer.zone == *zone)?;
        match capacity_type {
            CapacityType::Reserved => None,
            CapacityType::Spot => offer.spot,
            CapacityType::OnDemand => offer.on_demand,
        }
    }
}

/// A region's instance types, in order of name.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Catalog {
    region: String,
    types: Vec<InstanceType>,
    /// Spot prices could not be read, so these are the last that were, or estimates.
    pub has_stale_prices: bool,
    /// It is EC2's own list, so a type that it lacks is not sold.
    pub is_complete: bool,
    /// Types that are sold at no known price. Their offers have none.
    pub unpriced: BTreeSet<String>,
}

impl Catalog {
    pub fn new(region: &str, mut types: Vec<InstanceType>) -> Self {
        types.sort_by(|a, b| a.name().cmp(b.name()));
        Self { region: region.into(), types, ..Self::default() }
    }

    pub fn region(&self) -> &str {
        &self.region
    }

    pub fn types(&self) -> &[InstanceType] {
        &self.types
    }

    pub fn into_types(self) -> Vec<InstanceType> {
        self.types
    }

    pub fn set_on_demand_price(&mut self, name: &str, price: Price) {
        for offer in self.types.iter_mut().filter(|kind| kind.name() == name).flat_map(|kind| &mut kind.offers) {
            offer.on_demand = Some(price);
        }
    }

    pub fn get(&self, name: &str) -> Option<&InstanceType> {
        self.types.binary_search_by(|instance_type| instance_type.name().cmp(name)).ok().map(|index| &self.types[index])
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Subnet {
    pub id: String,
    pub zone: String,
    pub zone_id: Option<String>,
    /// The CNI discovers subnets only in a node's own VPC.
    pub vpc: String,
    /// Its size, less the five addresses that AWS keeps.
    pub usable: u32,
    /// As EC2 counts, which leaves out CIDR reservations.
    pub available: u32,
    /// Wholly free /28 blocks among those, where they were counted.
    pub available_prefixes: Option<u32>,
    /// Free /28 blocks in prefix reservations. Prefixes come from these first, and single addresses never do.
    pub reserved_prefixes: u32,
    pub tags: Labels,
    /// Stands in for unknown subnets offline, so every selector picks it.
    pub matches_any_selector: bool,
}

/// Addresses taken from one subnet. `addresses` counts them all, and `prefixes` the whole /28 blocks that they use up.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Debit {
    pub subnet: String,
    pub addresses: u32,
    #[serde(default)]
    pub prefixes: u32,
}

/// What one instance's ENIs hold.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Holding {
    /// The subnet of its primary ENI.
    pub subnet: String,
    pub taken: Vec<Debit>,
    /// Addresses that pods can use.
    pub pod_addresses: u32,
}

/// One reading of the subnets and their ENIs.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Network {
    pub subnets: Vec<Subnet>,
    /// By instance id.
    pub holdings: BTreeMap<String, Holding>,
    /// When the reading began.
    pub read_at: Time,
}

/// Offerings that EC2 can't supply now. An absent field means any.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Shortage {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instance_type: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub zone: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub capacity_type: Option<CapacityType>,
    /// With one, launches outside that group are not concerned.
    #[serde(skip)]
    pub placement_group: Option<String>,
}

impl Shortage {
    pub fn covers(&self, instance_type: &str, zone: &str, capacity_type: CapacityType) -> bool {
        // A reservation holds while its type is short, but not while its whole zone is.
        self.capacity_type.map_or(capacity_type != CapacityType::Reserved || self.instance_type.is_none(), |short| {
            short == capacity_type
        }) && self.instance_type.as_ref().is_none_or(|short| short == instance_type)
            && self.zone.as_ref().is_none_or(|short| short == zone)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Region {
    pub catalog: Arc<Catalog>,
    pub network: Arc<Network>,
    pub reservations: Arc<Reservations>,
    pub shortages: Vec<Shortage>,
    /// Subnets that take no launch for now, whatever their count says.
    pub closed_subnets: Vec<String>,
    /// Zones that AWS has shifted the cluster away from.
    pub shifted_zones: Vec<String>,
    /// Offline, where the input lists them.
    pub placement_groups: Option<Vec<PlacementGroup>>,
}

impl Region {
    /// Whether such a launch must not be asked for now.
    pub fn is_short(&self, instance_type: &str, zone: &str, capacity_type: CapacityType, group: Option<&str>) -> bool {
        let covers = |shortage: &Shortage| {
            shortage.covers(instance_type, zone, capacity_type)
                && shortage.placement_group.as_deref().is_none_or(|own| group == Some(own))
        };
        self.shortages.iter().any(covers) || self.is_shifted(zone)
    }

    pub fn is_shifted(&self, zone: &str) -> bool {
        self.shifted_zones.iter().any(|shifted| shifted == zone)
    }
}
