//! Subnets, and what the ENIs in them hold.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::ops::Range;
use std::sync::Once;

use aws_sdk_ec2::types::{NetworkInterface, SubnetCidrReservationType};
use ipnet::Ipv4Net;
use plimsoll_model::cloud::CloudError;
use plimsoll_model::{Debit, Holding, Network, Subnet};

use crate::{Aws, MAX_FILTER_VALUES, count, errors, filter, labels};

const PREFIX: u32 = 16;

static UNCOUNTED: Once = Once::new();

/// What a subnet's ENIs take from it.
#[derive(Default)]
struct Taken {
    addresses: u32,
    /// The /28 blocks that they touch, each as its first address over 16.
    blocks: BTreeSet<u32>,
}

/// A subnet's CIDR reservations, as ranges of /28 blocks.
#[derive(Default)]
struct Reservations {
    /// Every block that any of them touches.
    all: Vec<Range<u32>>,
    for_prefixes: Vec<Range<u32>>,
}

impl Aws {
    /// ENIs are read first. One that is attached between the two reads is then counted twice, and never missed.
    pub(crate) async fn read_network(&self, in_detail: &[String]) -> Result<Network, CloudError> {
        let (mut network, mut taken) = (Network::default(), BTreeMap::new());
        for some in in_detail.chunks(MAX_FILTER_VALUES) {
            let call = self.ec2.describe_network_interfaces().filters(filter("subnet-id", some));
            let mut interfaces = call.into_paginator().page_size(1000).items().send();
            while let Some(interface) = interfaces.try_next().await.map_err(errors::of("DescribeNetworkInterfaces"))? {
                add_interface(&interface, &mut taken, &mut network.holdings);
            }
        }
        let mut subnets = self.ec2.describe_subnets().into_paginator().page_size(1000).items().send();
        while let Some(listed) = subnets.try_next().await.map_err(errors::of("DescribeSubnets"))? {
            let Some((mut subnet, cidr)) = read_subnet(&listed) else { continue };
            if in_detail.contains(&subnet.id) {
                let taken = taken.remove(&subnet.id).unwrap_or_default();
                // The subnet's own count can lag its ENIs.
                subnet.available = subnet.available.min(subnet.usable.saturating_sub(taken.addresses));
                let unexplained = subnet.usable.saturating_sub(subnet.available + taken.addresses);
                let reservations =
                    if unexplained > 0 { self.read_reservations(&subnet.id).await? } else { Reservations::default() };
                let (open, reserved) = free_blocks(cidr, &taken.blocks, &reservations);
                subnet.available_prefixes = Some(open.min(subnet.available / PREFIX));
                subnet.reserved_prefixes = reserved.min(unexplained / PREFIX);
            }
            network.subnets.push(subnet);
        }
        network.subnets.sort_by(|a, b| a.id.cmp(&b.id));
        Ok(network)
    }

    /// Without the right to ask, or in another account's subnet, none are counted.
    async fn read_reservations(&self, subnet: &str) -> Result<Reservations, CloudError> {
        let (mut reservations, mut token) = (Reservations::default(), None);
        loop {
            self.selector_reads.turn().await;
            let reply = self.ec2.get_subnet_cidr_reservations().subnet_id(subnet).set_next_token(token).send().await;
            let page = match reply.map_err(errors::of("GetSubnetCidrReservations")) {
                Err(error @ CloudError::Rejected(_)) => {
                    UNCOUNTED.call_once(|| tracing::warn!(%error, subnet, "CIDR reservations are taken to be full"));
                    return Ok(Reservations::default());
                }
                page => page?,
            };
            for each in page.subnet_ipv4_cidr_reservations() {
                let Some(cidr) = each.cidr().and_then(|cidr| cidr.parse::<Ipv4Net>().ok()) else { continue };
                let blocks = cidr.network().to_bits() / PREFIX..cidr.broadcast().to_bits() / PREFIX + 1;
                if each.reservation_type() == Some(&SubnetCidrReservationType::Prefix) && cidr.prefix_len() <= 28 {
                    reservations.for_prefixes.push(blocks.clone());
                }
                reservations.all.push(blocks);
            }
            token = page.next_token.filter(|token| !token.is_empty());
            if token.is_none() {
                return Ok(reservations);
            }
        }
    }
}

/// `None` for one with no IPv4 range.
fn read_subnet(listed: &aws_sdk_ec2::types::Subnet) -> Option<(Subnet, Ipv4Net)> {
    let cidr = listed.cidr_block()?.parse::<Ipv4Net>().ok().filter(|cidr| (1..=28).contains(&cidr.prefix_len()))?;
    let subnet = Subnet {
        id: listed.subnet_id()?.into(),
        zone: listed.availability_zone()?.into(),
        zone_id: listed.availability_zone_id().map(Into::into),
        vpc: listed.vpc_id().unwrap_or_default().into(),
        usable: (1 << (32 - cidr.prefix_len())) - 5,
        available: count(listed.available_ip_address_count()),
        tags: labels(listed.tags()),
        ..Subnet::default()
    };
    Some((subnet, cidr))
}

/// Those outside all reservations, and those reserved for prefixes. AWS keeps addresses in the first block and the last.
fn free_blocks(cidr: Ipv4Net, touched: &BTreeSet<u32>, reservations: &Reservations) -> (u32, u32) {
    let inner = cidr.network().to_bits() / PREFIX + 1..cidr.broadcast().to_bits() / PREFIX;
    let is_in = |ranges: &[Range<u32>], block| ranges.iter().any(|range| range.contains(&block));
    let (mut open, mut reserved) = (0, 0);
    for block in inner.filter(|block| !touched.contains(block)) {
        open += u32::from(!is_in(&reservations.all, block));
        reserved += u32::from(is_in(&reservations.for_prefixes, block));
    }
    (open, reserved)
}

fn add_interface(
    interface: &NetworkInterface,
    taken: &mut BTreeMap<String, Taken>,
    holdings: &mut BTreeMap<String, Holding>,
) {
    let Some(subnet) = interface.subnet_id() else { return };
    let singles =
        interface.private_ip_addresses().iter().filter_map(|each| each.private_ip_address()?.parse::<Ipv4Addr>().ok());
    let singles: BTreeSet<Ipv4Addr> =
        singles.chain(interface.private_ip_address().and_then(|own| own.parse().ok())).collect();
    let prefixes: Vec<Ipv4Net> =
        interface.ipv4_prefixes().iter().filter_map(|each| each.ipv4_prefix()?.parse().ok()).collect();
    let debit = Debit {
        subnet: subnet.into(),
        addresses: singles.len() as u32 + PREFIX * prefixes.len() as u32,
        prefixes: prefixes.len() as u32,
    };
    let taken = taken.entry(subnet.into()).or_default();
    taken.addresses += debit.addresses;
    taken.blocks.extend(
        singles.into_iter().chain(prefixes.iter().map(Ipv4Net::network)).map(|address| address.to_bits() / PREFIX),
    );

    let Some((attachment, instance)) =
        interface.attachment().and_then(|attachment| Some((attachment, attachment.instance_id()?)))
    else {
        return;
    };
    let holding = holdings.entry(instance.into()).or_default();
    if attachment.device_index() == Some(0) && count(attachment.network_card_index()) == 0 {
        holding.subnet = subnet.into();
    }
    holding.pod_addresses += debit.addresses.saturating_sub(1);
    match holding.taken.iter_mut().find(|own| own.subnet == subnet) {
        Some(own) => (own.addresses, own.prefixes) = (own.addresses + debit.addresses, own.prefixes + debit.prefixes),
        None => holding.taken.push(debit),
    }
}

#[cfg(test)]
mod tests {
    use aws_sdk_ec2::types::{Ipv4PrefixSpecification, NetworkInterfaceAttachment, NetworkInterfacePrivateIpAddress};

    use super::*;

    #[test]
    fn scattered_addresses_spoil_whole_blocks() {
        let mut interface = NetworkInterface::builder()
            .subnet_id("subnet-a")
            .attachment(NetworkInterfaceAttachment::builder().instance_id("i-1").device_index(0).build())
            .ipv4_prefixes(Ipv4PrefixSpecification::builder().ipv4_prefix("10.0.0.192/28").build());
        for host in [5, 17, 18, 40, 250] {
            let address = NetworkInterfacePrivateIpAddress::builder().private_ip_address(format!("10.0.0.{host}"));
            interface = interface.private_ip_addresses(address.build());
        }
        let (mut taken, mut holdings) = (BTreeMap::new(), BTreeMap::new());
        add_interface(&interface.build(), &mut taken, &mut holdings);

        let cidr = "10.0.0.0/24".parse().unwrap();
        let none = &Reservations::default();
        assert_eq!(free_blocks(cidr, &BTreeSet::new(), none), (14, 0));
        assert_eq!(free_blocks(cidr, &taken["subnet-a"].blocks, none), (11, 0));
        assert_eq!(free_blocks("10.0.0.0/28".parse().unwrap(), &BTreeSet::new(), none), (0, 0));
        let blocks = |from: u32, to: u32| (10 << 20) + from..(10 << 20) + to;
        let upper_half = Reservations { all: vec![blocks(4, 5), blocks(8, 16)], for_prefixes: vec![blocks(8, 16)] };
        assert_eq!(free_blocks(cidr, &taken["subnet-a"].blocks, &upper_half), (4, 6));
        assert_eq!((holdings["i-1"].pod_addresses, holdings["i-1"].subnet.as_str()), (20, "subnet-a"));
    }
}
