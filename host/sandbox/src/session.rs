//! Answers one plan's questions. Its instances end with it, so no module keeps state between plans.

use std::sync::Arc;
use std::time::{Duration, Instant};

use plimsoll_model::policy::{
    AdmitQuery, Blocked, Departure, Hook, Identity, Mode, NodesQuery, OnFailure, OverheadAnswer, OverheadQuery,
    PlannedNode, Policies, Priced, Revision, RunningNode, Settlement, SubnetLedger, Verdict, ZoneChoice,
};
use plimsoll_model::{Hardware, NodePool, Price, Time};

use crate::calls::Call;
use crate::instance::Instance;
use crate::wire::{self, ip_headroom};
use crate::{Policy, PolicySet, limits};

/// Nodes in one request for vetoes, which keeps it well inside a module's memory.
const VETOES_PER_CALL: usize = 100;

pub struct Session<'a> {
    set: &'a PolicySet,
    now: Time,
    /// A policy that fails is not called again in this plan.
    instances: Vec<(&'a Policy, Result<Instance, String>)>,
    usage: Usage,
}

#[derive(Debug, Default)]
pub struct Usage {
    pub calls: u64,
    /// Spent starting and calling modules, and checking their answers.
    pub time: Duration,
    pub failures: Vec<Failure>,
}

/// A policy that could not answer for a pool.
#[derive(Clone, Debug, PartialEq)]
pub struct Failure {
    pub pool: String,
    pub policy: String,
    pub error: String,
}

impl<'a> Session<'a> {
    pub fn new(set: &'a PolicySet, now: Time) -> Self {
        Self { set, now, instances: Vec::new(), usage: Usage::default() }
    }

    pub fn finish(self) -> Usage {
        for (policy, _) in self.instances.iter().filter(|(_, instance)| instance.is_ok()) {
            policy.health().failures = 0;
        }
        self.usage
    }

    fn enforced(&self, pool: &NodePool, hook: Hook) -> Option<&'a Policy> {
        self.set.exporting(&pool.policies, hook, Mode::Enforce).next().or(self.set.builtin(hook)).map(Arc::as_ref)
    }

    fn has_failed(&self, policy: &Policy) -> bool {
        self.instances.iter().any(|(known, instance)| std::ptr::eq(*known, policy) && instance.is_err())
    }

    fn call<C: Call>(&mut self, policy: &'a Policy, request: &Arc<C>) -> Result<C::Answer, String> {
        let started = Instant::now();
        let now = self.now;
        let fail = |error| {
            let error = format!("{error}, in {}", C::HOOK.name());
            policy.bench(&error, now);
            error
        };
        let index = self.instances.iter().position(|(known, _)| std::ptr::eq(*known, policy)).unwrap_or_else(|| {
            let health = policy.health().clone();
            // Nothing stands in for a built-in, so it is tried in every plan.
            let builtin = self.set.builtin(C::HOOK).is_some_and(|builtin| std::ptr::eq(&**builtin, policy));
            let benched = health.last_error.filter(|_| now < health.benched_until && !builtin);
            self.instances.push((policy, benched.map_or_else(|| policy.start().map_err(fail), Err)));
            self.instances.len() - 1
        });
        let slot = &mut self.instances[index].1;
        let answer =
            slot.as_mut().map_err(|error| error.clone()).and_then(|instance| instance.call(request).map_err(fail));
        if let Err(error) = &answer {
            *slot = Err(error.clone());
        }
        self.usage.calls += 1;
        self.usage.time += started.elapsed();
        answer
    }

    fn unblocked(&self, pool: &NodePool) -> Result<(), Blocked> {
        match pool.policies.iter().find_map(|name| self.set.blocking.get_key_value(name)) {
            Some((policy, error)) => {
                Err(Blocked { policy: policy.clone(), error: format!("could not be loaded: {error}") })
            }
            None => Ok(()),
        }
    }

    /// The answer in force, and the policy that gave it.
    fn ask<C: Call>(&mut self, pool: &NodePool, request: &Arc<C>) -> Result<(C::Answer, &'a Policy), Blocked> {
        self.unblocked(pool)?;
        let mut blocked = Blocked { policy: C::HOOK.name().into(), error: "has no module".into() };
        let chosen = self.set.exporting(&pool.policies, C::HOOK, Mode::Enforce).next();
        for policy in chosen.into_iter().chain(self.set.builtin(C::HOOK)) {
            match self.call(policy, request) {
                Ok(answer) => {
                    self.observe(pool, &policy.name, request, &answer);
                    return Ok((answer, policy));
                }
                Err(error) => blocked = self.note_failure(pool, policy, error),
            }
            if policy.spec.on_failure == OnFailure::Block {
                break;
            }
        }
        Err(blocked)
    }

    /// For a hook with no built-in, where `unchanged` stands in for one.
    fn ask_or<C: Call>(
        &mut self,
        pool: &NodePool,
        request: &Arc<C>,
        unchanged: C::Answer,
    ) -> Result<C::Answer, Blocked> {
        self.unblocked(pool)?;
        if let Some(policy) = self.enforced(pool, C::HOOK) {
            match self.ask(pool, request) {
                Err(_) if policy.spec.on_failure == OnFailure::Fallback => {}
                answered => return answered.map(|(answer, _)| answer),
            }
        }
        self.observe(pool, "none", request, &unchanged);
        Ok(unchanged)
    }

    fn note_failure(&mut self, pool: &NodePool, policy: &Policy, error: String) -> Blocked {
        if !self.usage.failures.iter().any(|failure| failure.pool == pool.name && *failure.policy == *policy.name) {
            self.usage.failures.push(Failure {
                pool: pool.name.clone(),
                policy: policy.name.to_string(),
                error: error.clone(),
            });
        }
        Blocked { policy: policy.name.to_string(), error }
    }

    /// Shows an answer that is acted on to the recorder, and compares it with those of the shadow policies.
    fn observe<C: Call>(&mut self, pool: &NodePool, by: &str, request: &Arc<C>, enforced: &C::Answer) {
        if let Some(recorder) = &self.set.recorder {
            recorder.record(self.now, &pool.name, by, &**request, enforced);
        }
        for policy in self.set.exporting(&pool.policies, C::HOOK, Mode::Shadow) {
            let Ok(answer) = self.call(policy, request) else { continue };
            let mut health = policy.health();
            health.compared += 1;
            if answer != *enforced {
                health.differed += 1;
                health.last_difference = Some(format!(
                    "{} for NodePool {}: {}",
                    C::FUNCTION,
                    pool.name,
                    crate::difference(enforced, &answer)
                ));
            }
        }
    }
}

impl Policies for Session<'_> {
    fn overhead(&mut self, pool: &NodePool, query: &OverheadQuery) -> Result<Arc<OverheadAnswer>, Blocked> {
        self.unblocked(pool)?;
        let request = Arc::new(wire::overhead_request(&pool.class, query));
        let shadowed = self.set.exporting(&pool.policies, Hook::Overhead, Mode::Shadow).next().is_some();
        if let Some(answer) =
            self.enforced(pool, Hook::Overhead).filter(|_| !shadowed).and_then(|policy| policy.cached(&request))
        {
            return Ok(answer);
        }
        let (answer, policy) = self.ask(pool, &request)?;
        let answer = Arc::new(OverheadAnswer {
            nodes: query
                .types
                .iter()
                .zip(answer.nodes)
                .map(|(hardware, node)| wire::read_prediction(hardware, node))
                .collect(),
            notices: answer.notices.iter().map(|notice| limits::tidy(notice, limits::MESSAGE_BYTES)).collect(),
        });
        if policy.cached(&request).is_none() {
            policy.remember(request, answer.clone());
        }
        Ok(answer)
    }

    fn admit(&mut self, pool: &NodePool, query: &AdmitQuery) -> Result<Vec<Vec<Verdict>>, Blocked> {
        let read = |verdict| match verdict {
            ip_headroom::Verdict::Refused(why) => Verdict::Refused(limits::tidy(&why, limits::MESSAGE_BYTES)),
            ip_headroom::Verdict::Admitted(admission) => {
                Verdict::Admitted { most_pods: admission.most_pods, debits: wire::read_debits(admission.debits) }
            }
        };
        let (nodes, _) = self.ask(pool, &Arc::new(wire::admit_request(query)))?;
        Ok(nodes.into_iter().map(|verdicts| verdicts.into_iter().map(read).collect()).collect())
    }

    fn settle(&mut self, pool: &NodePool, query: &NodesQuery<PlannedNode>) -> Result<Vec<Settlement>, Blocked> {
        let read = |ip_headroom::Settlement { max_pods, growth, reserve_growth }| Settlement {
            max_pods,
            growth: wire::read_debits(growth),
            reserve_growth,
        };
        Ok(self.ask(pool, &Arc::new(wire::settle_request(query)))?.0.into_iter().map(read).collect())
    }

    fn guard(&mut self, pool: &NodePool, query: &NodesQuery<RunningNode>) -> Result<Vec<bool>, Blocked> {
        Ok(self.ask(pool, &Arc::new(wire::guard_request(query)))?.0)
    }

    fn zone_spread(&mut self, pool: &NodePool, spot: bool, zones: &[ZoneChoice]) -> Result<Vec<Vec<usize>>, Blocked> {
        let (tiers, _) = self.ask(pool, &Arc::new(wire::zone_request(&pool.name, spot, zones)))?;
        let indices = |tier: &Vec<String>| {
            tier.iter().filter_map(|name| zones.iter().position(|zone| zone.name == name)).collect()
        };
        Ok(tiers.iter().filter(|tier| !tier.is_empty()).map(indices).collect())
    }

    fn subnet_rank(
        &mut self,
        pool: &NodePool,
        kind: &Hardware,
        subnets: &[SubnetLedger],
    ) -> Result<Vec<usize>, Blocked> {
        let (ranked, _) = self.ask(pool, &Arc::new(wire::subnet_request(&pool.name, kind, subnets)))?;
        Ok(ranked.iter().filter_map(|id| subnets.iter().position(|ledger| ledger.subnet.id == *id)).collect())
    }

    fn prices(
        &mut self,
        pool: &NodePool,
        offerings: &[Priced],
        running: &[(Priced, u32)],
    ) -> Result<Vec<Price>, Blocked> {
        let listed = offerings.iter().map(|offering| offering.list_price.0).collect();
        let prices = self.ask_or(pool, &Arc::new(wire::price_request(&pool.name, offerings, running)), listed)?;
        // The packer divides by prices.
        Ok(prices.into_iter().map(|price| Price(price.max(1))).collect())
    }

    fn veto(&mut self, pool: &NodePool, nodes: &[Departure]) -> Result<Vec<Option<String>>, Blocked> {
        let mut vetoes = Vec::with_capacity(nodes.len());
        for nodes in nodes.chunks(VETOES_PER_CALL) {
            let request = Arc::new(wire::veto_request(&pool.name, self.now, nodes));
            let answer = self.ask_or(pool, &request, vec![None; nodes.len()])?;
            vetoes.extend(answer.into_iter().map(|veto| veto.map(|why| limits::tidy(&why, limits::MESSAGE_BYTES))));
        }
        Ok(vetoes)
    }

    fn is_named(&self, pool: &NodePool, hook: Hook) -> bool {
        let exported = |mode| self.set.exporting(&pool.policies, hook, mode).next().is_some();
        exported(Mode::Enforce) || exported(Mode::Shadow) || self.unblocked(pool).is_err()
    }

    fn revisions(&self, pool: &NodePool) -> Vec<Revision> {
        let named = pool.policies.iter().filter_map(|name| self.set.named.get(name));
        let revision = |policy: &Arc<Policy>| Revision {
            policy: policy.name.clone(),
            hash: policy.revision.clone(),
            drifts_nodes: policy.spec.drift_nodes,
        };
        named.filter(|policy| policy.spec.mode == Mode::Enforce).map(revision).collect()
    }

    fn identity(&self, pool: &NodePool, hook: Hook) -> Identity {
        let replaced = |policy: &Policy| policy.spec.on_failure == OnFailure::Fallback && self.has_failed(policy);
        let policy =
            self.enforced(pool, hook).filter(|policy| !replaced(policy)).or(self.set.builtin(hook).map(Arc::as_ref));
        policy.map_or_else(
            || Identity { name: "none".into(), digest: "".into() },
            |policy| Identity { name: policy.name.clone(), digest: policy.module.digest.clone() },
        )
    }
}
