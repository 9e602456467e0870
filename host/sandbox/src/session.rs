//! Answers one plan's questions. Its instances end with it, so no module keeps state between plans.

use std::sync::Arc;
use std::time::{Duration, Instant};

use plimsoll_model::policy::{
    AdmitQuery, Blocked, Delay, Departure, Hook, Identity, Mode, NodesQuery, OnFailure, OverheadAnswer, OverheadQuery,
    PlannedNode, Policies, Priced, ProposedMove, Revision, RunningNode, Settlement, SubnetLedger, Verdict, Veto,
    ZoneChoice,
};
use plimsoll_model::{Hardware, NodePool, Price, Time};

use crate::called::Called;
use crate::calls::Call;
use crate::wire::{self, ip_headroom, move_review};
use crate::{Policy, PolicySet, limits};

/// Nodes in one request for vetoes, which keeps it well inside a module's memory.
const VETOES_PER_CALL: usize = 100;

pub struct Session<'a> {
    set: &'a PolicySet,
    now: Time,
    called: Vec<Called<'a>>,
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
        Self { set, now, called: Vec::new(), usage: Usage::default() }
    }

    pub fn finish(self) -> Usage {
        for called in &self.called {
            called.finish();
        }
        self.usage
    }

    fn failure_of(&self, policy: &Policy, hook: Hook) -> Option<&String> {
        self.called.iter().find(|called| std::ptr::eq(called.policy, policy))?.failure(hook)
    }

    fn call<C: Call>(&mut self, policy: &'a Policy, request: &Arc<C>) -> Result<C::Answer, String> {
        let started = Instant::now();
        let index = self.called.iter().position(|called| std::ptr::eq(called.policy, policy)).unwrap_or_else(|| {
            self.called.push(Called::new(policy));
            self.called.len() - 1
        });
        let is_builtin = self.set.builtin(C::HOOK).is_some_and(|builtin| std::ptr::eq(&**builtin, policy));
        let answer = self.called[index].call(request, is_builtin, self.now);
        self.usage.calls += 1;
        self.usage.time += started.elapsed();
        answer
    }

    fn doubt(&self, pool: &NodePool) -> Option<Blocked> {
        let (policy, why) = pool.policies.iter().find_map(|name| self.set.doubts.get_key_value(name))?;
        Some(Blocked { policy: policy.clone(), error: why.clone() })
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
        for policy in self.set.answering(&pool.policies, C::HOOK) {
            match self.call(policy, request) {
                Ok(answer) => {
                    self.observe(pool, &policy.name, request, &answer);
                    return Ok((answer, policy));
                }
                Err(error) => blocked = self.note_failure(pool, policy, error),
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
        if let Some(policy) = self.set.answering(&pool.policies, C::HOOK).next() {
            match self.ask(pool, request) {
                Err(_) if policy.spec.on_failure == OnFailure::Fallback => {}
                answered => return answered.map(|(answer, _)| answer),
            }
        }
        self.observe(pool, "none", request, &unchanged);
        Ok(unchanged)
    }

    /// One no is enough. Nothing answers for a veto that fails: even its last version may lack the rule that matters.
    fn ask_every_veto(&mut self, pool: &NodePool, nodes: &[Departure]) -> Result<Vec<Option<Veto>>, Blocked> {
        let request = Arc::new(wire::veto_request(&pool.name, self.now, nodes));
        let (mut vetoes, mut combined, mut by) = (vec![None; nodes.len()], vec![None; nodes.len()], Vec::new());
        for policy in self.set.exporting(&pool.policies, Hook::DisruptionVeto, Mode::Enforce) {
            let answer = self.call(policy, &request).map_err(|error| self.note_failure(pool, policy, error))?;
            by.push(&*policy.name);
            for (index, why) in answer.into_iter().enumerate() {
                if let Some(why) = why.filter(|_| vetoes[index].is_none()) {
                    let tidy = limits::tidy(&why, limits::MESSAGE_BYTES);
                    vetoes[index] = Some(Veto { policy: policy.name.clone(), why: tidy });
                    combined[index] = Some(why);
                }
            }
        }
        self.observe(pool, &if by.is_empty() { "none".into() } else { by.join(",") }, &request, &combined);
        Ok(vetoes)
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
        if let Some(answer) = self
            .set
            .answering(&pool.policies, Hook::Overhead)
            .next()
            .filter(|_| !shadowed)
            .and_then(|policy| policy.cached(&request))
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

    fn veto(&mut self, pool: &NodePool, nodes: &[Departure]) -> Result<Vec<Option<Veto>>, Blocked> {
        self.unblocked(pool)?;
        if let Some(doubt) = self.doubt(pool) {
            return Err(doubt);
        }
        let mut vetoes = Vec::with_capacity(nodes.len());
        for nodes in nodes.chunks(VETOES_PER_CALL) {
            vetoes.extend(self.ask_every_veto(pool, nodes)?);
        }
        Ok(vetoes)
    }

    /// As with vetoes, one no is enough, and nothing answers for a policy that fails.
    fn review_move(&mut self, pool: &NodePool, proposal: &ProposedMove) -> Result<Option<Delay>, Blocked> {
        self.unblocked(pool)?;
        if let Some(doubt) = self.doubt(pool) {
            return Err(doubt);
        }
        let request = Arc::new(wire::move_request(&pool.name, self.now, proposal));
        let mut asked: Vec<_> = self.set.exporting(&pool.policies, Hook::MoveReview, Mode::Enforce).collect();
        if asked.is_empty() {
            asked.extend(self.set.builtin(Hook::MoveReview));
        }
        let mut delays = Vec::new();
        for &policy in &asked {
            let verdict = self.call(policy, &request).map_err(|error| self.note_failure(pool, policy, error))?;
            if let move_review::Verdict::Wait(delay) = verdict {
                delays.push((policy.name.clone(), delay));
            }
        }
        let longest = delays.into_iter().max_by_key(|(_, delay)| delay.seconds.unwrap_or(u64::MAX));
        let verdict = longest.clone().map_or(move_review::Verdict::Go, |(_, delay)| move_review::Verdict::Wait(delay));
        let by: Vec<&str> = asked.iter().map(|policy| &*policy.name).collect();
        self.observe(pool, &by.join(","), &request, &verdict);
        Ok(longest.map(|(policy, delay)| Delay {
            policy,
            why: limits::tidy(&delay.why, limits::MESSAGE_BYTES),
            until: delay.seconds.map(|seconds| self.now + Duration::from_secs(seconds)),
        }))
    }

    fn failure(&self, pool: &NodePool, hook: Hook) -> Option<Blocked> {
        let policy = self.set.exporting(&pool.policies, hook, Mode::Enforce).next()?;
        Some(Blocked { policy: policy.name.to_string(), error: self.failure_of(policy, hook)?.clone() })
    }

    fn is_named(&self, pool: &NodePool, hook: Hook) -> bool {
        let exported = |mode| self.set.exporting(&pool.policies, hook, mode).next().is_some();
        let doubted = hook == Hook::DisruptionVeto && self.doubt(pool).is_some();
        exported(Mode::Enforce) || exported(Mode::Shadow) || doubted || self.unblocked(pool).is_err()
    }

    fn revisions(&self, pool: &NodePool) -> Vec<Revision> {
        let named = pool.policies.iter().filter_map(|name| self.set.named.get(name));
        let revision = |policy: &Arc<Policy>| Revision {
            policy: policy.name.clone(),
            hash: policy.revision.clone(),
            // Otherwise the replacements would not be what the new version asks for.
            drifts_nodes: policy.spec.drift_nodes
                && policy.health().faults.is_empty()
                && !self.set.doubts.contains_key(&*policy.name),
        };
        named.filter(|policy| policy.spec.mode == Mode::Enforce).map(revision).collect()
    }

    fn identity(&self, pool: &NodePool, hook: Hook) -> Identity {
        let answering = || self.set.answering(&pool.policies, hook);
        let working = answering().find(|policy| self.failure_of(policy, hook).is_none());
        let blocking = answering().next().filter(|policy| policy.spec.on_failure == OnFailure::Block);
        working.or(blocking).map_or_else(
            || Identity { name: "none".into(), digest: "".into() },
            |policy| Identity { name: policy.name.clone(), digest: policy.module.digest.clone() },
        )
    }
}
