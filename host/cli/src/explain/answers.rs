//! Each hook's answer about one node, and the policy that gave it.

use std::collections::BTreeMap;
use std::fmt;

use plimsoll_model::policy::{DrainQuery, Hook, Policies, Veto};
use plimsoll_model::{LaunchOption, Node, Resources, Snapshot, names, some_of};
use plimsoll_sandbox::Session;

use crate::offline::{Decision, Loaded};
use crate::output::table;

#[derive(Default)]
pub struct Answers(Vec<[String; 3]>);

impl Answers {
    fn add(&mut self, hook: Hook, policy: &str, answer: String) {
        self.0.push([hook.name().into(), policy.into(), answer]);
    }

    pub fn add_launch(&mut self, policies: &BTreeMap<Hook, String>, option: &LaunchOption, exclusions: &[Veto]) {
        let allocatable = |name| Resources::describe_amount(name, option.allocatable.get(name));
        let addresses: u32 = option.debits.iter().map(|debit| debit.addresses).sum();
        for (&hook, policy) in policies {
            let answer = match hook {
                Hook::Overhead => {
                    let pods = option.lowered_from.unwrap_or(option.kubelet.max_pods);
                    format!(
                        "{} cpu and {} memory are allocatable, for {pods} pods",
                        allocatable(names::CPU),
                        allocatable(names::MEMORY)
                    )
                }
                Hook::IpHeadroom => {
                    let lowered =
                        option.lowered_from.map(|_| format!(", and maxPods is lowered to {}", option.kubelet.max_pods));
                    format!("it is admitted and takes {addresses} addresses{}", lowered.unwrap_or_default())
                }
                Hook::ZoneSpread => option.zone.clone(),
                Hook::SubnetRank => option.subnet.clone(),
                Hook::OfferingPrice => option.cost().to_string(),
                Hook::LaunchGate => "it may be launched".into(),
                Hook::ImageChoice => option.image.clone().unwrap_or_default(),
                Hook::DisruptionVeto | Hook::MoveReview | Hook::DrainOrder => continue,
            };
            self.add(hook, policy.split('@').next().unwrap_or_default(), answer);
        }
        for Veto { policy, why } in exclusions {
            self.add(Hook::LaunchGate, policy, format!("some offerings are excluded: {why}"));
        }
    }

    /// What was answered when the node was launched, if its claim records that.
    pub fn add_origin(&mut self, loaded: &Loaded, snapshot: &Snapshot, node: &str) {
        let claim = snapshot.nodes.iter().find(|each| *each.name == *node).and_then(|node| node.claim.as_ref());
        let claim = claim.and_then(|claim| loaded.input.index.claims.get(claim));
        if let Some((record, option)) = claim.and_then(|claim| claim.record.as_ref().zip(claim.option())) {
            self.add_launch(&record.policies, option, &[]);
        }
    }

    pub fn add_removal(&mut self, loaded: &Loaded, Decision { snapshot, usage, .. }: &Decision, node: &Node) {
        for said in &usage.said {
            self.add(said.hook, &said.policy, said.answer.clone());
        }
        let mut session = Session::on(&loaded.policies, snapshot);
        let Some(pool) = snapshot.pool_of(node).filter(|pool| session.is_named(pool, Hook::DrainOrder)) else { return };
        let pods = snapshot.pods.iter().filter(|pod| pod.node.as_ref() == Some(&node.name) && pod.shape.is_movable());
        let pods = pods.map(|pod| (pod.name.clone(), pod.shape.clone())).collect();
        let query = DrainQuery { node: node.name.clone(), labels: node.labels.clone(), pods };
        let mut tiers: BTreeMap<u32, Vec<&str>> = BTreeMap::new();
        for ((pod, _), tier) in query.pods.iter().zip(session.order_drain(pool, &query)) {
            tiers.entry(tier).or_default().push(pod);
        }
        let order = some_of(tiers.into_values().map(|pods| some_of(pods, 3, ", ")), 9, "; then ");
        self.add(Hook::DrainOrder, &session.identity(pool, Hook::DrainOrder).name, order);
    }
}

impl fmt::Display for Answers {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        if self.0.is_empty() {
            Ok(())
        } else {
            write!(formatter, "\n{}", table(["HOOK", "POLICY", "ANSWER"], self.0.clone()))
        }
    }
}
