//! Calls each of a module's functions once on a made-up cluster, before it is trusted with a real one.

use plimsoll_model::policy::{
    AddressDemand, AdmitQuery, Departure, Hook, NodesQuery, OverheadQuery, PlannedNode, Priced, ProposedMove,
    RemovedNode, RunningNode, SubnetLedger, ZoneChoice,
};
use plimsoll_model::{
    CapacityType, Cni, Debit, Hardware, Node, NodeClass, PodShape, Price, RemovalReason, Subnet, Time,
};

use crate::calls::Call;
use crate::instance::Instance;
use crate::{LoadError, wire};

/// Returns the fuel that each function used.
pub(crate) fn run(instance: &mut Instance, hooks: &[Hook]) -> Result<Vec<(&'static str, u64)>, LoadError> {
    let hardware = Hardware {
        name: "m5.large".into(),
        vcpus: 2,
        memory_mib: 8192,
        network_interfaces: 3,
        addresses_per_interface: 10,
        ..Hardware::default()
    };
    let (id, zone, cni) = ("subnet-trial", "us-east-1a", &Cni::default());
    let subnet = Subnet { id: id.into(), zone: zone.into(), usable: 251, available: 200, ..Subnet::default() };
    let subnets = &[SubnetLedger {
        subnet: &subnet,
        free: 200,
        free_prefixes: None,
        reserved_prefixes: 0,
        in_flight: 0,
        promised: 0,
    }];
    let demand = AddressDemand {
        hardware: &hardware,
        windows: false,
        pods: 5,
        branch_pods: 0,
        efa_interfaces: 0,
        host_network_pods: 2,
        max_pods: 29,
        pod_addresses: 27,
    };
    let mut used = Vec::new();
    for hook in hooks {
        match hook {
            Hook::Overhead => {
                let query = OverheadQuery { types: &[&hardware], observations: &[], cni };
                used.push(attempt(instance, wire::overhead_request(&NodeClass::default(), &query))?);
            }
            Hook::IpHeadroom => {
                let query = AdmitQuery {
                    nodes: &[demand],
                    candidates: &[id],
                    pod_subnet: None,
                    subnets,
                    rest_of_zone: &[],
                    cni,
                };
                used.push(attempt(instance, wire::admit_request(&query))?);
                let debits = &[Debit { subnet: id.into(), addresses: 20, prefixes: 0 }];
                let nodes = &[PlannedNode { demand, subnet: id, pod_subnet: None, debits }];
                used.push(attempt(instance, wire::settle_request(&NodesQuery { nodes, subnets, cni }))?);
                let nodes = &[RunningNode { demand, subnet: id, pod_subnet: None, held: 9 }];
                used.push(attempt(instance, wire::guard_request(&NodesQuery { nodes, subnets, cni }))?);
            }
            Hook::ZoneSpread => {
                let choice = ZoneChoice {
                    name: zone,
                    price: Price(96_000),
                    free_addresses: 200,
                    usable_addresses: 251,
                    cramped: false,
                    nodes: 1,
                    vcpus: 2,
                };
                used.push(attempt(instance, wire::zone_request("trial", false, &[choice]))?);
            }
            Hook::SubnetRank => used.push(attempt(instance, wire::subnet_request("trial", &hardware, subnets))?),
            Hook::OfferingPrice => {
                let offering = Priced {
                    hardware: &hardware,
                    zone,
                    capacity_type: CapacityType::OnDemand,
                    list_price: Price(96_000),
                };
                used.push(attempt(instance, wire::price_request("trial", &[offering], &[(offering, 1)]))?);
            }
            Hook::DisruptionVeto => {
                let (node, shape) = (&Node { name: "trial".into(), ..Node::default() }, &PodShape::default());
                let nodes = [Departure { node, reason: RemovalReason::Underutilized, workloads: vec![(shape, 1)] }];
                used.push(attempt(instance, wire::veto_request("trial", Time(0), &nodes))?);
            }
            Hook::MoveReview => {
                let (node, shape) = (&Node { name: "trial".into(), ..Node::default() }, &PodShape::default());
                let proposal = ProposedMove {
                    nodes: vec![RemovedNode { node, price: Price(96_000), used: 0.25 }],
                    replacements: &[],
                    workloads: vec![(shape, vec![Some(Time(0))])],
                    saving: Price(96_000),
                    price_per_pod: Price(24_000),
                    waste_age: Some(std::time::Duration::ZERO),
                    leaving: 0,
                };
                used.push(attempt(instance, wire::move_request("trial", Time(0), &proposal))?);
            }
        }
    }
    Ok(used)
}

fn attempt<C: Call>(instance: &mut Instance, request: C) -> Result<(&'static str, u64), LoadError> {
    instance.call(&request.into()).map_err(|error| LoadError::Trial { function: C::FUNCTION, error })?;
    Ok((C::FUNCTION, instance.fuel_used))
}
