//! Each subnet's addresses: EC2's count, less what launches will take that it doesn't show yet.

use std::time::Duration;

use plimsoll_model::policy::SubnetLedger;
use plimsoll_model::{Cni, Debit, Node, Phase, Region, Subnet, names};
use rustc_hash::FxHashMap;

/// How long after a node is initialized its pods are taken to have their addresses, and EC2 to have counted them.
const CATCH_UP: Duration = Duration::from_secs(180);
const PREFIX: u32 = 16;

#[derive(Clone)]
pub struct Ledger<'a> {
    accounts: Vec<SubnetLedger<'a>>,
    by_id: FxHashMap<&'a str, usize>,
}

impl<'a> Ledger<'a> {
    /// Rebuilt from the nodes each time, so it is right after any refresh or restart.
    pub fn new(region: &'a Region, cni: &Cni, nodes: &[Node]) -> Self {
        let network = &region.network;
        let open = |subnet: &'a Subnet| {
            let empty = SubnetLedger {
                subnet,
                free: 0,
                free_prefixes: Some(0),
                reserved_prefixes: 0,
                in_flight: 0,
                promised: 0,
            };
            if region.closed_subnets.contains(&subnet.id) {
                return empty;
            }
            let reserved_prefixes = if cni.delegates_prefixes() { subnet.reserved_prefixes } else { 0 };
            SubnetLedger {
                free: subnet.available.saturating_add(reserved_prefixes.saturating_mul(PREFIX)),
                free_prefixes: subnet.available_prefixes.map(|blocks| blocks.saturating_add(reserved_prefixes)),
                reserved_prefixes,
                ..empty
            }
        };
        let mut ledger = Self {
            accounts: network.subnets.iter().map(open).collect(),
            by_id: network.subnets.iter().enumerate().map(|(index, subnet)| (subnet.id.as_str(), index)).collect(),
        };
        for node in nodes.iter().filter(|node| node.phase != Phase::Leaving) {
            let holding = node.instance.as_ref().and_then(|instance| network.holdings.get(instance));
            let taken = holding.map_or(&[][..], |holding| &holding.taken);
            let caught_up = node.initialized_at.is_some_and(|initialized| network.read_at >= initialized + CATCH_UP);
            let outstanding: Vec<Debit> = node.debits.iter().map(|debit| less(debit, taken)).collect();
            // A debit that lapses unspent is still something that the node could take.
            if caught_up {
                ledger.promise(&outstanding)
            } else {
                ledger.debit(&outstanding)
            }
            let grown: Vec<Debit> = taken.iter().map(|taken| less(taken, &node.debits)).collect();
            ledger.promise(&node.growth.iter().map(|growth| less(growth, &grown)).collect::<Vec<_>>());
        }
        ledger
    }

    pub fn accounts(&self) -> &[SubnetLedger<'a>] {
        &self.accounts
    }

    pub fn account(&self, id: &str) -> Option<&SubnetLedger<'a>> {
        self.by_id.get(id).map(|&index| &self.accounts[index])
    }

    pub(crate) fn select(&self, indices: &[usize]) -> Vec<SubnetLedger<'a>> {
        indices.iter().map(|&index| self.accounts[index]).collect()
    }

    /// The subnets that a node in one of `own` may draw on: those, its pod subnet, and any that the CNI discovers.
    pub(crate) fn reachable(&self, own: &[usize], pod_subnet: Option<&str>) -> Vec<usize> {
        let reaches = |&(index, account): &(usize, &SubnetLedger)| {
            let subnet = account.subnet;
            let beside = |&own: &usize| {
                self.accounts[own].subnet.zone == subnet.zone && self.accounts[own].subnet.vpc == subnet.vpc
            };
            own.contains(&index) || (self.is_shared(index, pod_subnet) && own.iter().any(beside))
        };
        self.accounts.iter().enumerate().filter(reaches).map(|(index, _)| index).collect()
    }

    /// Whether the CNI may put other subnets' nodes' ENIs here.
    pub(crate) fn is_shared(&self, index: usize, pod_subnet: Option<&str>) -> bool {
        let subnet = self.accounts[index].subnet;
        pod_subnet == Some(&subnet.id) || subnet.tags.contains_key(names::CNI_ROLE_TAG)
    }

    pub(crate) fn index_of(&self, id: &str) -> Option<usize> {
        self.by_id.get(id).copied()
    }

    pub(crate) fn debit(&mut self, debits: &[Debit]) {
        for debit in debits {
            let Some(&index) = self.by_id.get(debit.subnet.as_str()) else { continue };
            let account = &mut self.accounts[index];
            account.free = account.free.saturating_sub(debit.addresses);
            account.free_prefixes = account.free_prefixes.map(|free| free.saturating_sub(debit.prefixes));
            // A debit's blocks include any that its single addresses spoil.
            let delegated = debit.prefixes.min(debit.addresses / PREFIX);
            account.reserved_prefixes = account.reserved_prefixes.saturating_sub(delegated).min(account.free / PREFIX);
            account.in_flight = account.in_flight.saturating_add(debit.addresses);
        }
    }

    pub(crate) fn promise(&mut self, growth: &[Debit]) {
        for debit in growth {
            let Some(&index) = self.by_id.get(debit.subnet.as_str()) else { continue };
            self.accounts[index].promised = self.accounts[index].promised.saturating_add(debit.addresses);
        }
    }

    pub(crate) fn can_afford(&self, debits: &[Debit]) -> bool {
        debits.iter().all(|debit| {
            self.account(&debit.subnet).is_some_and(|account| {
                debit.addresses <= account.free && account.free_prefixes.is_none_or(|free| debit.prefixes <= free)
            })
        })
    }
}

/// What is left of a debit once the entry for its subnet in `others` is taken off.
pub(crate) fn less(debit: &Debit, others: &[Debit]) -> Debit {
    let (addresses, prefixes) = others
        .iter()
        .find(|other| other.subnet == debit.subnet)
        .map_or((0, 0), |other| (other.addresses, other.prefixes));
    Debit {
        subnet: debit.subnet.clone(),
        addresses: debit.addresses.saturating_sub(addresses),
        prefixes: debit.prefixes.saturating_sub(prefixes),
    }
}

/// Folds `more` into `debits` subnet by subnet, with `u32::max` or `u32::saturating_add`.
pub(crate) fn combine(debits: &mut Vec<Debit>, more: &[Debit], by: fn(u32, u32) -> u32) {
    for debit in more {
        match debits.iter_mut().find(|own| own.subnet == debit.subnet) {
            Some(own) => {
                (own.addresses, own.prefixes) = (by(own.addresses, debit.addresses), by(own.prefixes, debit.prefixes))
            }
            None => debits.push(debit.clone()),
        }
    }
}
