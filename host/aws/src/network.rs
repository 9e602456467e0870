//! Subnets, and what the ENIs in them hold.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;

use aws_sdk_ec2::types::NetworkInterface;
use ipnet::Ipv4Net;
use plimsoll_model::cloud::CloudError;
use plimsoll_model::{Debit, Holding, Network, Subnet};

use crate::{Aws, count, errors, labels};

const PREFIX: u32 = 16;

/// What a subnet's ENIs take from it.
#[derive(Default)]
struct Taken {
    addresses: u32,
    /// The /28 blocks that they touch, each as its first address over 16.
    blocks: BTreeSet<u32>,
}

impl Aws {
    /// ENIs are read first. One that is attached between the two reads is then counted twice, and never missed.
    pub(crate) async fn read_network(&self) -> Result<Network, CloudError> {
        let (mut network, mut taken) = (Network::default(), BTreeMap::new());
        let mut interfaces = self.ec2.describe_network_interfaces().into_paginator().page_size(1000).items().send();
        while let Some(interface) = interfaces.try_next().await.map_err(errors::of("DescribeNetworkInterfaces"))? {
            add_interface(&interface, &mut taken, &mut network.holdings);
        }
        let mut subnets = self.ec2.describe_subnets().into_paginator().page_size(1000).items().send();
        while let Some(subnet) = subnets.try_next().await.map_err(errors::of("DescribeSubnets"))? {
            let cidr = subnet
                .cidr_block()
                .and_then(|cidr| cidr.parse::<Ipv4Net>().ok())
                .filter(|cidr| (1..=28).contains(&cidr.prefix_len()));
            let (Some(id), Some(zone), Some(cidr)) = (subnet.subnet_id(), subnet.availability_zone(), cidr) else {
                continue;
            };
            let Taken { addresses, blocks } = taken.remove(id).unwrap_or_default();
            let usable = (1 << (32 - cidr.prefix_len())) - 5;
            // The subnet's own count can lag its ENIs.
            let available = count(subnet.available_ip_address_count()).min(u32::saturating_sub(usable, addresses));
            network.subnets.push(Subnet {
                id: id.into(),
                zone: zone.into(),
                zone_id: subnet.availability_zone_id().map(Into::into),
                vpc: subnet.vpc_id().unwrap_or_default().into(),
                usable,
                available,
                available_prefixes: Some(free_blocks(cidr, &blocks).min(available / PREFIX)),
                tags: labels(subnet.tags()),
                matches_any_selector: false,
            });
        }
        network.subnets.sort_by(|a, b| a.id.cmp(&b.id));
        Ok(network)
    }
}

/// AWS keeps addresses in a subnet's first block and in its last.
fn free_blocks(cidr: Ipv4Net, touched: &BTreeSet<u32>) -> u32 {
    let inner = cidr.network().to_bits() / PREFIX + 1..cidr.broadcast().to_bits() / PREFIX;
    (inner.len() - touched.iter().filter(|block| inner.contains(block)).count()) as u32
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
        assert_eq!(free_blocks(cidr, &BTreeSet::new()), 14);
        assert_eq!(free_blocks(cidr, &taken["subnet-a"].blocks), 11);
        assert_eq!(free_blocks("10.0.0.0/28".parse().unwrap(), &BTreeSet::new()), 0);
        assert_eq!((holdings["i-1"].pod_addresses, holdings["i-1"].subnet.as_str()), (20, "subnet-a"));
    }
}
