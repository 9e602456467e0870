//! The Region document, which describes AWS to the offline commands.

use std::collections::BTreeMap;

use ipnet::Ipv4Net;
use plimsoll_model::{Labels, PlacementGroup, Price, Reservation, Shortage, Strategy, Text};
use serde::Deserialize;

use super::{Meta, Parts, Read, parse};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Region {
    pub subnets: Vec<RegionSubnet>,
    pub on_demand_prices: BTreeMap<String, Price>,
    pub spot_prices: Option<Vec<SpotPrice>>,
    pub unavailable: Vec<Shortage>,
    pub capacity_reservations: Vec<Reservation>,
    pub placement_groups: Option<Vec<PlacementGroup>>,
    pub shifted_zones: Vec<String>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct RegionSubnet {
    pub id: String,
    pub zone: String,
    #[serde(rename = "zoneID")]
    pub zone_id: Option<String>,
    #[serde(default)]
    pub vpc: String,
    pub cidr: Option<Cidr>,
    /// In place of a `cidr`.
    #[serde(rename = "usableIPs")]
    pub usable_ips: Option<u32>,
    #[serde(rename = "availableIPs")]
    pub available_ips: Option<u32>,
    pub available_prefixes: Option<u32>,
    /// Free /28 blocks in prefix reservations, which `availableIPs` leaves out.
    #[serde(default)]
    pub reserved_prefixes: u16,
    #[serde(default, deserialize_with = "Text::map")]
    pub tags: Labels,
}

impl RegionSubnet {
    pub fn size(&self) -> Option<u32> {
        self.cidr.map(Cidr::usable).or(self.usable_ips)
    }

    pub fn reserved_addresses(&self) -> u32 {
        16 * u32::from(self.reserved_prefixes)
    }
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct Cidr(pub Ipv4Net);

impl TryFrom<String> for Cidr {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let subnet = text.parse::<Ipv4Net>().ok().filter(|net| (8..=28).contains(&net.prefix_len()));
        subnet.map(Self).ok_or_else(|| format!("\"{text}\" is not a subnet such as 10.0.0.0/24, of /28 or larger"))
    }
}

impl Cidr {
    pub fn usable(self) -> u32 {
        (1 << (32 - self.0.prefix_len())) - 5
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct SpotPrice {
    pub instance_type: String,
    pub zone: String,
    pub price: Price,
}

impl Read for Region {
    fn read(json: &str) -> Result<(Meta, Self), String> {
        let Parts::<Option<Self>> { metadata, spec, .. } = parse(json)?;
        let region = spec.unwrap_or_default();
        for (index, subnet) in region.subnets.iter().enumerate() {
            let path = format!("spec.subnets[{index}]");
            if region.subnets[..index].iter().any(|earlier| earlier.id == subnet.id) {
                return Err(format!("{path}.id: {} is listed twice", subnet.id));
            }
            match (subnet.cidr, subnet.available_ips) {
                _ if subnet.usable_ips.is_some_and(|usable| usable > 1 << 24) => {
                    return Err(format!("{path}.usableIPs: it is more than a /8 holds"));
                }
                (None, None) => return Err(format!("{path}: it needs a cidr or availableIPs")),
                (Some(cidr), Some(available)) if available > cidr.usable() + 5 => {
                    return Err(format!("{path}.availableIPs: {available} is more than {} holds", cidr.0));
                }
                _ => {}
            }
            let listed = subnet.available_ips.unwrap_or(0).saturating_add(subnet.reserved_addresses());
            if subnet.reserved_prefixes > 0 && subnet.size().is_none_or(|size| listed > size) {
                return Err(format!(
                    "{path}.reservedPrefixes: they need a cidr with room for them beside availableIPs"
                ));
            }
        }
        for (index, group) in region.placement_groups.iter().flatten().enumerate() {
            let allowed = if group.strategy == Strategy::Partition { 1..=PlacementGroup::MAX_APART } else { 0..=0 };
            if !allowed.contains(&group.partitions) {
                return Err(format!(
                    "spec.placementGroups[{index}].partitions: a partition group has 1 to 7, and any other has none"
                ));
            }
        }
        let mut ids = std::collections::BTreeSet::new();
        match region.capacity_reservations.iter().position(|each| !ids.insert(&each.id)) {
            Some(index) => Err(format!("spec.capacityReservations[{index}].id: it is listed twice")),
            None => Ok((metadata, region)),
        }
    }
}
