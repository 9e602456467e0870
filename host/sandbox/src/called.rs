//! A policy that one plan has turned to, and how each of its hooks has done in that plan.

use std::sync::Arc;
use std::time::{Duration, Instant};

use plimsoll_model::Time;
use plimsoll_model::policy::Hook;

use crate::hooks::Call;
use crate::instance::Instance;
use crate::usage::HookUsage;
use crate::{CallError, Policy};

pub(crate) struct Called<'a> {
    pub policy: &'a Policy,
    /// A failure ends it, and the policy's other hooks get a new one.
    instance: Option<Instance>,
    /// A hook that fails is not called again in this plan.
    failed: Vec<(Hook, String)>,
    answered: Vec<(Hook, &'static str)>,
    usage: Vec<HookUsage>,
}

impl<'a> Called<'a> {
    pub fn new(policy: &'a Policy) -> Self {
        Self { policy, instance: None, failed: Vec::new(), answered: Vec::new(), usage: Vec::new() }
    }

    pub fn finish(self) -> Vec<HookUsage> {
        for (_, function) in self.answered.iter().filter(|(hook, _)| self.failure(*hook).is_none()) {
            self.policy.health().note_success(function);
        }
        self.usage
    }

    pub fn failure(&self, hook: Hook) -> Option<&String> {
        self.failed.iter().find(|(failed, _)| *failed == hook).map(|(_, error)| error)
    }

    /// Nothing stands in for a built-in, so it is never rested.
    pub fn call<C: Call>(&mut self, request: &Arc<C>, is_builtin: bool, now: Time) -> Result<C::Answer, String> {
        if let Some(error) = self.failure(C::HOOK) {
            return Err(error.clone());
        }
        let is_first = !self.answered.contains(&(C::HOOK, C::FUNCTION));
        let benched = if is_first && !is_builtin { self.policy.health().benched(C::HOOK, now) } else { None };
        let answer = match benched {
            Some(error) => Err(error),
            None => self.run(request).map_err(|error| {
                let error = format!("{error}, in {}", C::HOOK.name());
                self.instance = None;
                self.policy.health().note_failure(C::HOOK, C::FUNCTION, &error, now);
                error
            }),
        };
        match &answer {
            Ok(_) if is_first => self.answered.push((C::HOOK, C::FUNCTION)),
            Ok(_) => {}
            Err(error) => self.failed.push((C::HOOK, error.clone())),
        }
        answer
    }

    fn run<C: Call>(&mut self, request: &Arc<C>) -> Result<C::Answer, CallError> {
        let started = Instant::now();
        let answer = match &mut self.instance {
            Some(instance) => instance.call(request),
            None => self.policy.start().and_then(|instance| self.instance.insert(instance).call(request)),
        };
        let index = self.usage.iter().position(|usage| usage.hook == C::HOOK).unwrap_or_else(|| {
            let policy = self.policy.name.clone();
            self.usage.push(HookUsage { policy, hook: C::HOOK, calls: 0, time: Duration::ZERO, fuel: 0 });
            self.usage.len() - 1
        });
        let usage = &mut self.usage[index];
        usage.calls += 1;
        usage.time += started.elapsed();
        usage.fuel += self.instance.as_ref().map_or(0, |instance| instance.fuel_used);
        answer
    }
}
