//! The `ip-headroom` policy: a node, its pods and the CNI's warm pool must fit, and no slot goes unbacked.

mod budget;
mod floor;
mod settle;

use plimsoll_sdk::IpHeadroom;
use plimsoll_sdk::ip_headroom::{
    Admission, AdmitRequest, GuardRequest, Node, RunningNode, SettleRequest, Settlement, Verdict,
};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::cni::{Addressing, Holding, PREFIX};
use budget::{AtLaunch, Budget, Site};
use floor::Floor;

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct IpHeadroomPolicy {
    /// What must remain after a launch.
    floors: Vec<Floor>,
    /// Holds an address for every pod slot, of running nodes too.
    reserve_growth: bool,
}

impl IpHeadroom for IpHeadroomPolicy {
    fn admit(&self, request: &AdmitRequest) -> Vec<Vec<Verdict>> {
        let budget =
            Budget::new(&request.subnets, Some(request.rest_of_zone), &request.cni, &self.floors, self.reserve_growth);
        let sites: Vec<_> =
            request.candidates.iter().map(|id| budget.site(id, request.pod_subnet.as_deref())).collect();
        let judge = |node: &Node| {
            let addressing = Addressing::new(&request.cni, &node.instance_type, node.windows);
            let verdict = |site: &Result<Site, String>| match site {
                Ok(site) => {
                    admission(&budget, site, &addressing, node).map_or_else(Verdict::Refused, Verdict::Admitted)
                }
                Err(why) => Verdict::Refused(why.clone()),
            };
            sites.iter().map(verdict).collect()
        };
        request.nodes.iter().map(judge).collect()
    }

    fn settle(&self, request: &SettleRequest) -> Vec<Settlement> {
        let budget = Budget::new(&request.subnets, None, &request.cni, &self.floors, self.reserve_growth);
        settle::share_out(request, budget, self.reserve_growth)
    }

    fn guard(&self, request: &GuardRequest) -> Vec<bool> {
        // Floors hold back launches, not the CNI.
        let budget = Budget::new(&request.subnets, None, &request.cni, &[], false);
        let exhausted = |running: &RunningNode| {
            let node = &running.node;
            let addressing = Addressing::new(&request.cni, &node.instance_type, node.windows);
            if !addressing.draws_on_subnets() || node.pods.saturating_sub(node.branch_pods) < running.held {
                return false;
            }
            let can_grow = |site| {
                budget.charge(&site, &addressing, next_step(&addressing, running.held), AtLaunch::default()).is_ok()
            };
            running.held >= addressing.pod_addresses()
                || !budget.site(&running.subnet, running.pod_subnet.as_deref()).is_ok_and(can_grow)
        };
        request.nodes.iter().map(exhausted).collect()
    }
}

fn admission(budget: &Budget, site: &Site, addressing: &Addressing, node: &Node) -> Result<Admission, String> {
    let at_launch = AtLaunch { interfaces: node.launch_interfaces(), prefixes: node.launch_prefixes() };
    let charge = |pods| budget.charge(site, addressing, addressing.holding(node, pods, node.max_pods), at_launch);
    let charges = charge(node.pods).map_err(|shortfall| budget.explain(shortfall, node))?;
    let (mut fits, mut most) = (node.pods, node.pod_addresses);
    if charge(most).is_ok() {
        fits = fits.max(most);
    }
    while fits < most {
        let middle = fits + (most - fits).div_ceil(2);
        if charge(middle).is_ok() { fits = middle } else { most = middle - 1 }
    }
    Ok(Admission { most_pods: fits, debits: budget.debits(&charges) })
}

/// What the CNI asks EC2 for when a node that holds `held` pod addresses needs one more.
fn next_step(addressing: &Addressing, held: u32) -> Holding {
    let per_interface = addressing.slots * if addressing.prefixes { PREFIX } else { 1 };
    let new_interface = held.is_multiple_of(per_interface);
    let pods = addressing.step();
    Holding { addresses: pods + u32::from(new_interface), prefixes: addressing.prefixes.into(), pods }
}
