//! Shares out what the subnets have left among the plan's nodes, and lowers maxPods where that is not enough.

use plimsoll_sdk::ip_headroom::{Node, PlannedNode, SettleRequest, Settlement};

use super::budget::{AtLaunch, Budget, Charge, Site};
use crate::cni::{Addressing, Holding};

struct Share<'a> {
    node: &'a Node,
    addressing: Addressing<'a>,
    site: Option<Site>,
    backed: Holding,
    full: Holding,
    growth: Vec<Charge>,
}

pub fn share_out(request: &SettleRequest, mut budget: Budget, reserve_growth: bool) -> Vec<Settlement> {
    let mut shares: Vec<Share> = request.nodes.iter().map(|planned| Share::new(request, planned, &budget)).collect();
    // Turns go round, so that nodes in a short subnet end up with like shares. Steps double to keep the turns few
    // where the CNI grows by single addresses, and halve again as a subnet runs out.
    let mut growing: Vec<(usize, u32)> = (0..shares.len()).map(|index| (index, 1)).collect();
    while !growing.is_empty() {
        growing.retain_mut(|(index, steps)| {
            let share = &mut shares[*index];
            let whole_blocks = share.addressing.step() > 1;
            *steps = match share.grow(&mut budget, *steps) {
                true if whole_blocks => 1,
                true => (*steps * 2).min(share.addressing.slots),
                false => *steps / 2,
            };
            *steps > 0 && share.backed.pods < share.full.pods
        });
    }
    let settle = |share: &Share| {
        let node = share.node;
        let lowered = share.backed.pods.max(node.pods + node.host_network_pods);
        let max_pods = (share.backed.pods < share.full.pods && lowered < node.max_pods).then_some(lowered);
        Settlement { max_pods, growth: budget.debits(&share.growth), reserve_growth }
    };
    shares.iter().map(settle).collect()
}

impl<'a> Share<'a> {
    fn new(request: &'a SettleRequest, planned: &'a PlannedNode, budget: &Budget) -> Self {
        let node = &planned.node;
        let addressing = Addressing::new(&request.cni, &node.instance_type, node.windows);
        Self {
            node,
            addressing,
            site: budget.site(&planned.subnet, planned.pod_subnet.as_deref()).ok(),
            backed: addressing.holding(node, node.pods, node.max_pods),
            full: addressing.holding(node, node.pod_addresses, node.max_pods),
            growth: Vec::new(),
        }
    }

    fn grow(&mut self, budget: &mut Budget, steps: u32) -> bool {
        let Some(site) = self.site.filter(|_| self.backed.pods < self.full.pods) else { return false };
        let pods = (self.backed.pods + steps * self.addressing.step()).min(self.full.pods);
        let next = self.addressing.holding(self.node, pods, pods - self.node.branch_pods);
        let more = Holding {
            addresses: next.addresses.saturating_sub(self.backed.addresses),
            prefixes: next.prefixes.saturating_sub(self.backed.prefixes),
            pods: next.pods.saturating_sub(self.backed.pods),
        };
        match budget.charge(&site, &self.addressing, more, AtLaunch::default()) {
            Ok(charges) if more.pods > 0 => {
                budget.spend(&charges);
                self.growth.extend(charges);
                self.backed = next;
                true
            }
            _ => false,
        }
    }
}
