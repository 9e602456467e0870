//! The addresses that a node of the input holds. The input has only each subnet's total, so the CNI is run to tell.

use std::collections::BTreeMap;

use plimsoll_cluster::Index;
use plimsoll_cluster::objects::instance_id;
use plimsoll_model::{CapacityType, Cni, PodNetwork, Price, Subnet, names};

use crate::ec2::{Ec2, Interface, LiveSubnet, Machine};
use crate::ipamd::Ipamd;

#[derive(Clone, Copy)]
pub struct Footprint {
    /// The index of the subnet that its pods draw on.
    pub subnet: usize,
    pub addresses: u32,
    /// Those that need an address.
    pub pods: u32,
    /// How many pods the CNI could give an address, were the subnet endless.
    pub most_pods: u32,
}

/// By instance. Empty where pods take no IPv4 addresses of the VPC.
pub fn measure(index: &Index, ec2: &Ec2, cni: &Cni) -> BTreeMap<String, Footprint> {
    const ROOMY: u32 = 65_531;
    let mut scratch = [LiveSubnet::new(&Subnet { usable: ROOMY, available: ROOMY, ..Subnet::default() })];
    let mut footprints = BTreeMap::new();
    for (name, node) in index.nodes.iter().filter(|_| cni.network == PodNetwork::Ipv4) {
        let Some(real) = instance_id(&node.provider_id).and_then(|id| ec2.machines.get(id)) else { continue };
        let pods = index.pods_on(name).filter(|(_, pod)| !pod.finished && !pod.shape.host_network).count() as u32;
        let max_pods = node.capacity.pods.clamp(0, 4096) as u32;
        let ipamd =
            Ipamd { cni, windows: node.meta.label(names::OS) == Some("windows"), max_pods, pod_subnet: Some(0) };
        let mut copy = Machine::adopted("", real.hardware.clone(), (0, CapacityType::OnDemand, Price(0)), &[], ec2.now);
        copy.interfaces.extend(scratch[0].pool.take().map(|own| Interface::new(0, own, true)));
        ipamd.reconcile(&mut copy, &mut scratch, pods);
        let addresses = ROOMY - scratch[0].free();
        let most_pods = ipamd.reconcile(&mut copy, &mut scratch, max_pods);
        for interface in copy.interfaces {
            interface.release(&mut scratch);
        }
        let pod_subnet = cni.pod_subnet(|key| node.meta.label(key), &node.meta.annotations);
        let subnet = ec2.subnets.iter().position(|live| pod_subnet == Some(&live.subnet.id)).unwrap_or(real.subnet);
        footprints.insert(real.id.clone(), Footprint { subnet, addresses, pods, most_pods });
    }
    footprints
}
