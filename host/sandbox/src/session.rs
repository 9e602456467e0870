//! Puts one plan's questions to the policies that its pools name. Its instances end with it, so no module keeps
//! state between plans.

use std::sync::Arc;

use plimsoll_model::policy::{Blocked, Hook, Mode, OnFailure};
use plimsoll_model::{History, Interrupted, NodePool, Snapshot, Time};

use crate::called::Called;
use crate::hooks::Call;
use crate::usage::{Failure, Instead, Said, Usage};
use crate::wire::{fact, seconds};
use crate::{Policy, PolicySet, limits};

pub struct Session<'a> {
    pub(crate) set: &'a PolicySet,
    pub(crate) now: Time,
    history: Arc<History>,
    /// Tells this plan's calls from others' in a recording.
    plan: String,
    called: Vec<Called<'a>>,
    failures: Vec<Failure>,
    traced: Option<Arc<str>>,
    said: Vec<Said>,
}

/// What becomes of a policy that fails, in a hook of which every listed one is asked.
#[derive(PartialEq)]
pub(crate) enum Asked {
    /// The question fails with it.
    AsWritten,
    /// Its last good version answers, and otherwise its `onFailure` holds.
    WithFallback,
}

impl<'a> Session<'a> {
    pub fn new(set: &'a PolicySet, now: Time) -> Self {
        let plan = set.recorder.as_ref().map(|recorder| recorder.next_plan(now)).unwrap_or_default();
        let (history, called, failures, traced, said) = Default::default();
        Self { set, now, history, plan, called, failures, traced, said }
    }

    pub fn on(set: &'a PolicySet, snapshot: &Snapshot) -> Self {
        Self { history: snapshot.history.clone(), ..Self::new(set, snapshot.now) }
    }

    /// Keeps each policy's last word on this node's removal.
    pub fn tracing(self, node: Option<Arc<str>>) -> Self {
        Self { traced: node, ..self }
    }

    pub fn finish(self) -> Usage {
        let hooks = self.called.into_iter().flat_map(Called::finish).collect();
        Usage { hooks, failures: self.failures, said: self.said }
    }

    pub(crate) fn trace(&mut self, node: &Arc<str>, hook: Hook, policy: &Policy, says: impl FnOnce() -> String) {
        if self.traced.as_ref() == Some(node) {
            self.said.retain(|said| (said.hook, &said.policy) != (hook, &policy.name));
            self.said.push(Said { hook, policy: policy.name.clone(), answer: limits::message(&says()) });
        }
    }

    pub(crate) fn failure_of(&self, policy: &Policy, hook: Hook) -> Option<&String> {
        self.called.iter().find(|called| std::ptr::eq(called.policy, policy))?.failure(hook)
    }

    pub(crate) fn doubt(&self, pool: &NodePool) -> Option<Blocked> {
        let (policy, why) = pool.policies.iter().find_map(|name| self.set.doubts.get_key_value(name))?;
        Some(Blocked { policy: policy.clone(), error: why.clone() })
    }

    pub(crate) fn unblocked(&self, pool: &NodePool) -> Result<(), Blocked> {
        match pool.policies.iter().find_map(|name| self.set.blocking.get_key_value(name)) {
            Some((policy, error)) => {
                Err(Blocked { policy: policy.clone(), error: format!("could not be loaded: {error}") })
            }
            None => Ok(()),
        }
    }

    /// Fails unless every policy that the pool names is in force as written.
    pub(crate) fn undoubted(&self, pool: &NodePool) -> Result<(), Blocked> {
        self.unblocked(pool)?;
        self.doubt(pool).map_or(Ok(()), Err)
    }

    /// Whether anything but a built-in sees the hook's requests. The built-ins need no context, and it takes time.
    pub(crate) fn is_overheard(&self, pool: &NodePool, hook: Hook) -> bool {
        self.set.recorder.is_some() || self.set.exports(&pool.policies, hook)
    }

    /// Adds what every hook is told.
    pub(crate) fn prepare<C: Call>(&self, pool: &NodePool, mut request: C) -> Arc<C> {
        if self.is_overheard(pool, C::HOOK) {
            let extra = request.extra();
            extra.extend([fact("pool", &pool.name), fact("pool-labels", &pool.labels)]);
            // Its answers are kept from plan to plan.
            extra.extend((C::HOOK != Hook::Overhead).then(|| fact("time", seconds(self.now))));
            if C::IS_TOLD_INTERRUPTIONS {
                let describe = |Interrupted { instance_type, zone, at, .. }: &Interrupted| {
                    let age = self.now.since(*at).as_secs();
                    serde_json::json!({"instanceType": instance_type, "zone": zone, "ageSeconds": age})
                };
                extra.push(fact("interruptions", Vec::from_iter(self.history.interruptions(self.now).map(describe))));
            }
        }
        Arc::new(request)
    }

    /// The answer in force, for a hook that has a built-in.
    pub(crate) fn ask<C: Call>(&mut self, pool: &NodePool, request: &Arc<C>) -> Result<C::Answer, Blocked> {
        self.ask_chain(pool, request, None)
    }

    /// For a hook with no built-in, where `unchanged` stands in for one.
    pub(crate) fn ask_or<C: Call>(
        &mut self,
        pool: &NodePool,
        request: &Arc<C>,
        unchanged: C::Answer,
    ) -> Result<C::Answer, Blocked> {
        self.ask_chain(pool, request, Some(unchanged))
    }

    fn ask_chain<C: Call>(
        &mut self,
        pool: &NodePool,
        request: &Arc<C>,
        mut answer: Option<C::Answer>,
    ) -> Result<C::Answer, Blocked> {
        self.unblocked(pool)?;
        let mut by = Vec::new();
        for policy in self.set.chain(&pool.policies, C::HOOK) {
            let chained = answer.as_ref().filter(|_| !by.is_empty()).map(|previous| Arc::new(request.after(previous)));
            if chained.as_ref().is_some_and(|chained| chained.is_moot()) {
                break;
            }
            let mut given = self.call_with_fallback(pool, policy, chained.as_ref().unwrap_or(request))?;
            if let Some(builtin) = self.set.builtin(C::HOOK).filter(|_| given.is_none() && answer.is_none()) {
                given = Some((builtin, self.call_as_written(pool, builtin, request)?));
            }
            if let Some((policy, given)) = given {
                by.push(policy);
                answer = Some(given);
            }
        }
        let answer = answer.ok_or_else(|| Blocked { policy: C::HOOK.name().into(), error: "has no module".into() })?;
        self.observe(pool, by.into_iter(), request, &answer);
        Ok(answer)
    }

    /// For a hook that can only say no.
    pub(crate) fn ask_every<C: Call>(
        &mut self,
        pool: &NodePool,
        request: &Arc<C>,
        asked: Asked,
    ) -> Result<Vec<(&'a Policy, C::Answer)>, Blocked> {
        let mut answers = Vec::new();
        for policy in self.set.chain(&pool.policies, C::HOOK) {
            if asked == Asked::AsWritten {
                answers.push((policy, self.call_as_written(pool, policy, request)?));
            } else {
                answers.extend(self.call_with_fallback(pool, policy, request)?);
            }
        }
        Ok(answers)
    }

    fn call_as_written<C: Call>(
        &mut self,
        pool: &NodePool,
        policy: &'a Policy,
        request: &Arc<C>,
    ) -> Result<C::Answer, Blocked> {
        self.call(policy, request).map_err(|error| self.note_failure(pool, policy, C::HOOK, error, Instead::Nothing))
    }

    /// `None` if it has failed, and the plan goes on without it.
    fn call_with_fallback<C: Call>(
        &mut self,
        pool: &NodePool,
        policy: &'a Policy,
        request: &Arc<C>,
    ) -> Result<Option<(&'a Policy, C::Answer)>, Blocked> {
        let error = match self.call(policy, request) {
            Ok(answer) => return Ok(Some((policy, answer))),
            Err(error) => error,
        };
        let previous = self.set.previous_of(policy, C::HOOK);
        let answer = previous.and_then(|previous| Some((previous, self.call(previous, request).ok()?)));
        let instead = match policy.spec.on_failure {
            _ if answer.is_some() => Instead::LastGood,
            OnFailure::Fallback if !self.set.is_builtin(policy, C::HOOK) => Instead::Default,
            _ => Instead::Nothing,
        };
        let blocked = self.note_failure(pool, policy, C::HOOK, error, instead);
        if instead == Instead::Nothing { Err(blocked) } else { Ok(answer) }
    }

    fn call<C: Call>(&mut self, policy: &'a Policy, request: &Arc<C>) -> Result<C::Answer, String> {
        let index = self.called.iter().position(|called| std::ptr::eq(called.policy, policy)).unwrap_or_else(|| {
            self.called.push(Called::new(policy));
            self.called.len() - 1
        });
        self.called[index].call(request, self.set.is_builtin(policy, C::HOOK), self.now)
    }

    fn note_failure(
        &mut self,
        pool: &NodePool,
        policy: &Policy,
        hook: Hook,
        error: String,
        instead: Instead,
    ) -> Blocked {
        let is_known = |known: &Failure| known.pool == pool.name && known.policy == policy.name && known.hook == hook;
        if !self.failures.iter().any(is_known) {
            let (pool, policy, error) = (pool.name.clone(), policy.name.clone(), error.clone());
            self.failures.push(Failure { pool, policy, hook, error, instead });
        }
        Blocked { policy: policy.name.to_string(), error }
    }

    /// Shows an answer that is acted on to the recorder, and compares it with those of the shadow policies.
    pub(crate) fn observe<C: Call>(
        &mut self,
        pool: &NodePool,
        by: impl Iterator<Item = &'a Policy>,
        request: &Arc<C>,
        enforced: &C::Answer,
    ) {
        if let Some(recorder) = &self.set.recorder {
            recorder.record((self.now, &self.plan), &pool.name, &by.collect::<Vec<_>>(), &**request, enforced);
        }
        for policy in self.set.exporting(&pool.policies, C::HOOK, Mode::Shadow) {
            let chained = policy.chains(C::HOOK).then(|| Arc::new(request.after(enforced)));
            if chained.as_ref().is_some_and(|chained| chained.is_moot()) {
                continue;
            }
            match self.call(policy, chained.as_ref().unwrap_or(request)) {
                Ok(answer) => {
                    let describe = || {
                        format!("{} for NodePool {}: {}", C::FUNCTION, pool.name, crate::difference(enforced, &answer))
                    };
                    policy.health().note_comparison((answer != *enforced).then(describe));
                }
                Err(error) => drop(self.note_failure(pool, policy, C::HOOK, error, Instead::Unneeded)),
            }
        }
    }
}
