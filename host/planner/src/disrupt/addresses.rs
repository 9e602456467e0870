//! Checks that the nodes which a plan puts more pods on can give each an address.
//!
//! The policy is asked about subnets with room to spare, which tells what a node would take and not whether it may.
//! Floors and reserves hold back launches, and the CNI knows nothing of them.

use std::collections::BTreeMap;

use plimsoll_model::policy::{
    AddressDemand, AdmitQuery, Blocked, NodesQuery, Policies, RunningNode, SubnetLedger, Verdict,
};
use plimsoll_model::{Debit, Holding, Node, NodePool, Phase, Plan, Pod, PodNetwork, Snapshot, names};
use rustc_hash::FxHashMap;

use crate::Ledger;
use crate::guard::PodCounts;
use crate::ledger::{combine, less};

const SPARE_PREFIXES: u32 = 1 << 16;
/// Keeps a request well inside a module's memory.
const NODES_PER_CALL: usize = 200;

struct Target<'a> {
    node: &'a Node,
    holding: Option<&'a Holding>,
    before: AddressDemand<'a>,
    after: AddressDemand<'a>,
}

/// A pool's index, a subnet's index and a pod subnet.
type Site<'a> = (Option<usize>, usize, Option<&'a str>);

/// By node, why it can't. That reads on from the node's name. `planned` holds the pods that the plan places.
pub fn short_of_addresses<'a>(
    world: &'a Snapshot,
    plan: &Plan,
    planned: &FxHashMap<&str, &Pod>,
    policies: &mut dyn Policies,
) -> FxHashMap<&'a str, String> {
    let mut short = FxHashMap::default();
    let Some(any_pool) = world.pools.first().filter(|_| world.cni.network != PodNetwork::Overlay) else { return short };
    let with_built_ins = NodePool { policies: Vec::new(), ..any_pool.clone() };
    let mut ledger = Ledger::new(&world.region, &world.cni, &world.nodes);
    for launch in &plan.launch {
        ledger.debit(&launch.debits);
    }
    for (site, targets) in targets(world, plan, planned, &ledger) {
        let pool = site.0.map_or(&with_built_ins, |pool| &world.pools[pool]);
        for targets in targets.chunks(NODES_PER_CALL) {
            let costs = costs(world, pool, site, targets, &ledger, policies).unwrap_or_else(|blocked| {
                vec![Err(format!("for which policy {} {}", blocked.policy, blocked.error)); targets.len()]
            });
            for (target, cost) in targets.iter().zip(costs) {
                match cost.and_then(|cost| affordable(&ledger, target, cost)) {
                    Ok(cost) => ledger.debit(&cost),
                    Err(why) => drop(short.insert(&*target.node.name, why)),
                }
            }
        }
    }
    short
}

/// The EC2 nodes that get more pods than they are known to hold addresses for.
fn targets<'a>(
    world: &'a Snapshot,
    plan: &Plan,
    planned: &FxHashMap<&str, &Pod>,
    ledger: &Ledger,
) -> BTreeMap<Site<'a>, Vec<Target<'a>>> {
    let mut counts: FxHashMap<&str, [PodCounts; 2]> = FxHashMap::default();
    for placed in &plan.place {
        if let Some(pod) = planned.get(&*placed.pod) {
            counts.entry(&placed.node).or_default()[1].add(pod);
        }
    }
    for pod in &world.pods {
        for count in pod.node.as_deref().and_then(|node| counts.get_mut(node)).into_iter().flatten() {
            count.add(pod);
        }
    }
    let target = |node: &'a Node| {
        let [before, after] = counts.get(&*node.name)?.map(|count| count.demand(node, world));
        let (before, after) = before.zip(after)?;
        let holding = node.instance.as_ref().and_then(|instance| world.region.network.holdings.get(instance));
        let is_held = holding.is_some_and(|held| after.branch_pods == 0 && after.pods <= held.pod_addresses);
        if is_held || after.pods == before.pods {
            return None;
        }
        let pool = world.pools.iter().position(|pool| node.pool() == Some(&pool.name));
        let annotations = pool.map(|pool| &world.pools[pool].annotations);
        let pod_subnet = world.cni.pod_subnet(|key| node.label(key), annotations.unwrap_or(&Default::default()));
        let known = holding.map(|holding| &holding.subnet).or_else(|| node.disruption_state.as_ref()?.subnet.as_ref());
        let subnet = known.and_then(|subnet| ledger.index_of(subnet)).or_else(|| {
            // Offline it may be in any of these, so the fullest is assumed.
            let possible = ledger.accounts().iter().enumerate().filter(|(_, account)| {
                node.label(names::ZONE) == Some(&account.subnet.zone)
                    && pool.is_none_or(|pool| world.pools[pool].class.selects(account.subnet))
            });
            possible.min_by_key(|(_, account)| account.free).map(|(index, _)| index)
        })?;
        Some(((pool, subnet, pod_subnet), Target { node, holding, before, after }))
    };
    let mut by_site: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (site, target) in world.nodes.iter().filter_map(target) {
        by_site.entry(site).or_default().push(target);
    }
    by_site
}

/// For each node, what it would take beyond what it has, or why no subnet would be enough.
fn costs(
    world: &Snapshot,
    pool: &NodePool,
    (_, subnet, pod_subnet): Site,
    targets: &[Target],
    ledger: &Ledger,
    policies: &mut dyn Policies,
) -> Result<Vec<Result<Vec<Debit>, String>>, Blocked> {
    let mut subnets: Vec<SubnetLedger> = ledger.select(&ledger.reachable(&[subnet], pod_subnet));
    for account in &mut subnets {
        account.free = account.free.saturating_add(SPARE_PREFIXES * 16);
        account.free_prefixes = account.free_prefixes.map(|free| free.saturating_add(SPARE_PREFIXES));
    }
    let (subnet, subnets, cni) = (ledger.accounts()[subnet].subnet.id.as_str(), &subnets, &world.cni);
    let but_one = |target: &Target<'_>| target.after.pods - 1;
    let nearly_full: Vec<_> = (targets.iter())
        .map(|target| RunningNode {
            demand: AddressDemand { pods: but_one(target), ..target.after },
            subnet,
            pod_subnet,
            held: but_one(target).saturating_sub(target.after.branch_pods),
        })
        .collect();
    let full = policies.guard(pool, &NodesQuery { nodes: &nearly_full, subnets, cni })?;
    let nodes: Vec<_> = targets.iter().flat_map(|target| [target.before, target.after]).collect();
    let query = AdmitQuery { nodes: &nodes, candidates: &[subnet], pod_subnet, subnets, rest_of_zone: &[], cni };
    let verdicts = policies.admit(pool, &query)?.concat();
    let cost = |((target, is_full), verdicts): ((&Target, bool), &[Verdict])| match verdicts {
        _ if is_full => Err(format!("which can't give {} pods an address", target.after.pods)),
        [Verdict::Admitted { debits: before, .. }, Verdict::Admitted { debits: after, .. }] => {
            let mut has = target.holding.map_or(before, |holding| &holding.taken).clone();
            if target.node.phase == Phase::Starting {
                // The ledger holds these for it.
                combine(&mut has, &target.node.debits, u32::max);
            }
            Ok(after.iter().map(|debit| less(debit, &has)).collect())
        }
        [Verdict::Refused(why), _] | [_, Verdict::Refused(why)] => {
            Err(format!("which may have no address for it: {why}"))
        }
        _ => Err("for which the policy gave no answer".into()),
    };
    Ok(targets.iter().zip(full).zip(verdicts.chunks(2)).map(cost).collect())
}

fn affordable(ledger: &Ledger, target: &Target, cost: Vec<Debit>) -> Result<Vec<Debit>, String> {
    let Some(debit) = cost.iter().find(|&debit| !ledger.can_afford(std::slice::from_ref(debit))) else {
        return Ok(cost);
    };
    let free = ledger.account(&debit.subnet).map_or(0, |account| account.free);
    Err(format!(
        "which would need {} more addresses of {} for {} pods, and that has {free}",
        debit.addresses, debit.subnet, target.after.pods
    ))
}
