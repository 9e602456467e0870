//! `ip-headroom`: which nodes a subnet can carry, and what they take from it.

use std::collections::HashMap;

use plimsoll_model::policy::{self as model, AddressDemand, Blocked, Hook, NodesQuery, SubnetLedger};
use plimsoll_model::{self as host, NodePool};

use super::wit::ip_headroom::{
    AdmitRequest, Debit, GuardRequest, Node, PlannedNode, RunningNode, SettleRequest, Settlement, Totals, Verdict,
};
use super::{Call, one_each};
use crate::sample::Sample;
use crate::wire::{InstanceType, Subnet, cni, counted, instance_type_with, subnets};
use crate::{Session, limits};

pub fn admit(
    session: &mut Session,
    pool: &NodePool,
    query: &model::AdmitQuery,
) -> Result<Vec<Vec<model::Verdict>>, Blocked> {
    let read = |verdict| match verdict {
        Verdict::Refused(why) => model::Verdict::Refused(limits::message(&why)),
        Verdict::Admitted(admission) => {
            model::Verdict::Admitted { most_pods: admission.most_pods, debits: read_debits(admission.debits) }
        }
    };
    let nodes = session.ask(pool, &session.prepare(pool, admit_request(query)))?;
    Ok(nodes.into_iter().map(|verdicts| verdicts.into_iter().map(read).collect()).collect())
}

pub fn settle(
    session: &mut Session,
    pool: &NodePool,
    query: &NodesQuery<model::PlannedNode>,
) -> Result<Vec<model::Settlement>, Blocked> {
    let read = |Settlement { max_pods, growth, reserve_growth }| model::Settlement {
        max_pods,
        growth: read_debits(growth),
        reserve_growth,
    };
    Ok(session.ask(pool, &session.prepare(pool, settle_request(query)))?.into_iter().map(read).collect())
}

pub fn guard(
    session: &mut Session,
    pool: &NodePool,
    query: &NodesQuery<model::RunningNode>,
) -> Result<Vec<bool>, Blocked> {
    session.ask(pool, &session.prepare(pool, guard_request(query)))
}

impl Call for AdmitRequest {
    const HOOK: Hook = Hook::IpHeadroom;
    const FUNCTION: &'static str = "admit";
    type Answer = Vec<Vec<Verdict>>;

    has_extra!();

    fn items(&self) -> usize {
        self.nodes.len() * self.candidates.len() + self.subnets.len()
    }

    fn validate(&self, answer: &Self::Answer) -> Result<(), String> {
        one_each(self.nodes.len(), answer.len(), "nodes")?;
        let find = |id: &str| self.subnets.iter().find(|subnet| subnet.id == id);
        let zone = self.subnets.first().map_or("", |subnet| &subnet.zone);
        for (node, verdicts) in self.nodes.iter().zip(answer) {
            one_each(self.candidates.len(), verdicts.len(), "subnets")?;
            for (candidate, verdict) in self.candidates.iter().zip(verdicts) {
                let Verdict::Admitted(admission) = verdict else { continue };
                let pays = admission.debits.iter().any(|debit| debit.subnet == *candidate && debit.addresses > 0);
                require!(pays, "it admits a node to {candidate} without debiting the node's own address");
                require!(
                    admission.most_pods >= node.pods,
                    "it admits {} pods where {} fit",
                    node.pods,
                    admission.most_pods
                );
                each_debit(&admission.debits, zone, find, |debit, subnet| {
                    affordable(debit.addresses.into(), debit.prefixes.into(), subnet)
                })?;
            }
        }
        Ok(())
    }

    fn trial(sample: &Sample) -> Self {
        let (nodes, subnets, cni) = (&[sample.demand()], &sample.ledgers(), &sample.cni);
        let candidates = &[sample.subnet.id.as_str()];
        admit_request(&model::AdmitQuery { nodes, candidates, pod_subnet: None, subnets, rest_of_zone: &[], cni })
    }
}

impl Call for SettleRequest {
    const HOOK: Hook = Hook::IpHeadroom;
    const FUNCTION: &'static str = "settle";
    type Answer = Vec<Settlement>;

    has_extra!();

    fn items(&self) -> usize {
        self.nodes.len() * (1 + self.subnets.len() / 20) + self.subnets.len()
    }

    fn validate(&self, answer: &Self::Answer) -> Result<(), String> {
        one_each(self.nodes.len(), answer.len(), "nodes")?;
        let subnets: HashMap<&str, &Subnet> = self.subnets.iter().map(|subnet| (subnet.id.as_str(), subnet)).collect();
        let mut reserved: HashMap<&str, (u64, u64)> = HashMap::new();
        for (planned, settlement) in self.nodes.iter().zip(answer) {
            let allowed = planned.node.pods + planned.node.host_network_pods..=planned.node.max_pods;
            require!(
                settlement.max_pods.is_none_or(|pods| allowed.contains(&pods)),
                "a maxPods is outside {allowed:?}"
            );
            let zone = subnets.get(planned.subnet.as_str()).map_or("", |subnet| &subnet.zone);
            each_debit(
                &settlement.growth,
                zone,
                |id| subnets.get(id).copied(),
                |debit, subnet| {
                    require!(debit.addresses <= subnet.usable, "a node's growth is more than {} holds", subnet.id);
                    if !settlement.reserve_growth {
                        return Ok(());
                    }
                    let (addresses, prefixes) = reserved.entry(&subnet.id).or_default();
                    *addresses += u64::from(debit.addresses);
                    *prefixes += u64::from(debit.prefixes);
                    affordable(*addresses, *prefixes, subnet)
                },
            )?;
        }
        Ok(())
    }

    fn trial(sample: &Sample) -> Self {
        let (demand, subnet) = (sample.demand(), sample.subnet.id.as_str());
        let debits = &[host::Debit { subnet: subnet.into(), addresses: 20, prefixes: 0 }];
        let nodes = &[model::PlannedNode { demand, subnet, pod_subnet: None, debits }];
        settle_request(&NodesQuery { nodes, subnets: &sample.ledgers(), cni: &sample.cni })
    }
}

impl Call for GuardRequest {
    const HOOK: Hook = Hook::IpHeadroom;
    const FUNCTION: &'static str = "guard";
    const IS_SELDOM: bool = true;
    type Answer = Vec<bool>;

    has_extra!();

    fn items(&self) -> usize {
        self.nodes.len() + self.subnets.len()
    }

    fn validate(&self, answer: &Self::Answer) -> Result<(), String> {
        one_each(self.nodes.len(), answer.len(), "nodes")
    }

    fn trial(sample: &Sample) -> Self {
        let nodes =
            &[model::RunningNode { demand: sample.demand(), subnet: &sample.subnet.id, pod_subnet: None, held: 9 }];
        guard_request(&NodesQuery { nodes, subnets: &sample.ledgers(), cni: &sample.cni })
    }
}

/// Checks that debits name distinct subnets of one zone, and passes each with its subnet to `check`.
fn each_debit<'a>(
    debits: &[Debit],
    zone: &str,
    find: impl Fn(&str) -> Option<&'a Subnet>,
    mut check: impl FnMut(&Debit, &'a Subnet) -> Result<(), String>,
) -> Result<(), String> {
    for (index, debit) in debits.iter().enumerate() {
        let subnet = find(&debit.subnet).filter(|subnet| subnet.zone == zone);
        let subnet = subnet.ok_or_else(|| format!("\"{}\" is not a subnet of {zone}", debit.subnet))?;
        require!(
            debits[..index].iter().all(|earlier| earlier.subnet != debit.subnet),
            "{} is debited twice",
            subnet.id
        );
        require!(debit.prefixes <= debit.addresses, "a debit has more prefixes than addresses");
        check(debit, subnet)?;
    }
    Ok(())
}

fn affordable(addresses: u64, prefixes: u64, subnet: &Subnet) -> Result<(), String> {
    require!(
        addresses <= subnet.free.into(),
        "it debits {addresses} addresses of {}, which has {}",
        subnet.id,
        subnet.free
    );
    let free = subnet.free_prefixes.unwrap_or(u32::MAX);
    require!(prefixes <= free.into(), "it debits {prefixes} prefixes of {}, which has {free}", subnet.id);
    Ok(())
}

fn node(demand: &AddressDemand) -> Node {
    let host::InterfaceCounts { efa, addressed, prefixes, .. } = demand.interfaces;
    let counts = [("launch-efa-interfaces", efa), ("launch-interfaces", addressed), ("launch-prefixes", prefixes)];
    let extra = counts.into_iter().flat_map(|(key, count)| counted(key, count)).collect();
    Node {
        instance_type: InstanceType { extra, ..instance_type_with(demand.hardware, demand.interfaces) },
        windows: demand.windows,
        pods: demand.pods,
        branch_pods: demand.branch_pods,
        host_network_pods: demand.host_network_pods,
        max_pods: demand.max_pods,
        pod_addresses: demand.pod_addresses,
    }
}

fn admit_request(query: &model::AdmitQuery) -> AdmitRequest {
    let sum = |field: fn(&SubnetLedger) -> u32| query.rest_of_zone.iter().map(|ledger| u64::from(field(ledger))).sum();
    AdmitRequest {
        rest_of_zone: Totals {
            usable: sum(|each| each.subnet.usable),
            free: sum(|each| each.free),
            promised: sum(|each| each.promised),
        },
        nodes: query.nodes.iter().map(node).collect(),
        candidates: query.candidates.iter().map(|&id| id.into()).collect(),
        pod_subnet: query.pod_subnet.map(Into::into),
        subnets: subnets(query.subnets),
        cni: cni(query.cni),
        extra: Vec::new(),
    }
}

fn settle_request(query: &NodesQuery<model::PlannedNode>) -> SettleRequest {
    let debit = |debit: &host::Debit| Debit {
        subnet: debit.subnet.clone(),
        addresses: debit.addresses,
        prefixes: debit.prefixes,
    };
    let planned = |planned: &model::PlannedNode| PlannedNode {
        node: node(&planned.demand),
        subnet: planned.subnet.into(),
        pod_subnet: planned.pod_subnet.map(Into::into),
        debits: planned.debits.iter().map(debit).collect(),
    };
    let nodes = query.nodes.iter().map(planned).collect();
    SettleRequest { nodes, subnets: subnets(query.subnets), cni: cni(query.cni), extra: Vec::new() }
}

fn guard_request(query: &NodesQuery<model::RunningNode>) -> GuardRequest {
    let running = |running: &model::RunningNode| RunningNode {
        node: node(&running.demand),
        subnet: running.subnet.into(),
        pod_subnet: running.pod_subnet.map(Into::into),
        held: running.held,
    };
    let nodes = query.nodes.iter().map(running).collect();
    GuardRequest { nodes, subnets: subnets(query.subnets), cni: cni(query.cni), extra: Vec::new() }
}

fn read_debits(debits: Vec<Debit>) -> Vec<host::Debit> {
    let read = |Debit { subnet, addresses, prefixes }| host::Debit { subnet, addresses, prefixes };
    debits.into_iter().map(read).collect()
}
