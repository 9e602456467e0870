//! What policies do, and what happens to them.

use std::sync::atomic::AtomicU64;

use plimsoll_sandbox::Usage;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::registry::Registry;

use super::{By, add};

pub struct PolicyCounters {
    calls: By<Counter>,
    seconds: By<Counter<f64, AtomicU64>>,
    fuel: By<Counter>,
    failures: By<Counter>,
    fallbacks: By<Counter>,
    swaps: By<Counter>,
    refusals: By<Counter>,
    data_loads: By<Counter>,
    pull_failures: By<Counter>,
}

#[derive(Clone, Copy)]
pub enum PolicyChange {
    Swapped,
    Refused,
    DataLoaded,
    PullFailed,
}

impl PolicyCounters {
    pub(super) fn new(all: &mut Registry) -> Self {
        Self {
            calls: add(all, "plimsoll_policy_calls", "Calls to a policy's hook"),
            seconds: add(all, "plimsoll_policy_seconds", "Time in calls to a policy's hook"),
            fuel: add(all, "plimsoll_policy_fuel", "Fuel used by calls to a policy's hook"),
            failures: add(all, "plimsoll_policy_failures", "Plans in which a policy could not answer for a pool"),
            fallbacks: add(all, "plimsoll_policy_fallbacks", "The same, by hook and by what answered instead"),
            swaps: add(all, "plimsoll_policy_swaps", "Versions of a policy that were put in force"),
            refusals: add(all, "plimsoll_policy_refusals", "Versions of a policy, or of its data, that were refused"),
            data_loads: add(all, "plimsoll_policy_data_loads", "Changes to a policy's data that were put in force"),
            pull_failures: add(
                all,
                "plimsoll_policy_pull_failures",
                "Pulls of a policy's module that its registry failed",
            ),
        }
    }

    pub fn used(&self, usage: &Usage) {
        for each in &usage.hooks {
            let labels = vec![("policy", each.policy.to_string()), ("hook", each.hook.name().into())];
            self.calls.get_or_create(&labels).inc_by(each.calls);
            self.seconds.get_or_create(&labels).inc_by(each.time.as_secs_f64());
            self.fuel.get_or_create(&labels).inc_by(each.fuel);
        }
        for failure in &usage.failures {
            let mut labels = vec![("policy", failure.policy.to_string())];
            self.failures.get_or_create(&labels).inc();
            labels.extend([("hook", failure.hook.name().into()), ("instead", failure.instead.label().into())]);
            self.fallbacks.get_or_create(&labels).inc();
        }
    }

    pub fn changed(&self, policy: &str, change: PolicyChange) {
        let counters = match change {
            PolicyChange::Swapped => &self.swaps,
            PolicyChange::Refused => &self.refusals,
            PolicyChange::DataLoaded => &self.data_loads,
            PolicyChange::PullFailed => &self.pull_failures,
        };
        counters.get_or_create(&vec![("policy", policy.into())]).inc();
    }
}
