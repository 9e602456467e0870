//! The questions and answers of `ip-headroom`.

use crate::{Cni, Debit, Hardware, InterfaceCounts, Subnet};

/// A subnet as a policy sees it.
#[derive(Clone, Copy, Debug)]
pub struct SubnetLedger<'a> {
    pub subnet: &'a Subnet,
    pub free: u32,
    pub free_prefixes: Option<u32>,
    /// The part of both those figures, in /28 blocks, that only a prefix can take.
    pub reserved_prefixes: u32,
    pub in_flight: u32,
    pub promised: u32,
}

/// A node and its pods, for the `ip-headroom` hook.
#[derive(Clone, Copy, Debug)]
pub struct AddressDemand<'a> {
    pub hardware: &'a Hardware,
    pub windows: bool,
    /// Pods that need an address.
    pub pods: u32,
    pub branch_pods: u32,
    pub interfaces: InterfaceCounts,
    pub host_network_pods: u32,
    pub max_pods: u32,
    pub pod_addresses: u32,
}

pub struct AdmitQuery<'a> {
    pub nodes: &'a [AddressDemand<'a>],
    pub candidates: &'a [&'a str],
    pub pod_subnet: Option<&'a str>,
    pub subnets: &'a [SubnetLedger<'a>],
    /// The pool's other subnets in the zone. Policies are told only their sums.
    pub rest_of_zone: &'a [SubnetLedger<'a>],
    pub cni: &'a Cni,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    Admitted { most_pods: u32, debits: Vec<Debit> },
    Refused(String),
}

pub struct NodesQuery<'a, N> {
    pub nodes: &'a [N],
    pub subnets: &'a [SubnetLedger<'a>],
    pub cni: &'a Cni,
}

pub struct PlannedNode<'a> {
    pub demand: AddressDemand<'a>,
    pub subnet: &'a str,
    pub pod_subnet: Option<&'a str>,
    pub debits: &'a [Debit],
}

pub struct RunningNode<'a> {
    pub demand: AddressDemand<'a>,
    pub subnet: &'a str,
    pub pod_subnet: Option<&'a str>,
    pub held: u32,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Settlement {
    pub max_pods: Option<u32>,
    pub growth: Vec<Debit>,
    pub reserve_growth: bool,
}
