//! How a policy has fared since it was loaded. A fault in one hook says nothing of the others.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use plimsoll_model::Time;
use plimsoll_model::policy::Hook;

const FIRST_BENCH: Duration = Duration::from_secs(10);
const LONGEST_BENCH: Duration = Duration::from_secs(600);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Health {
    /// The hooks that are failing now.
    pub faults: BTreeMap<Hook, Fault>,
    /// Outlasts its fault.
    pub last_error: Option<String>,
    /// The functions that have answered a real call.
    pub answered: BTreeSet<&'static str>,
    /// In shadow mode: answers compared with the enforced policy's, and how many of them differed.
    pub compared: u64,
    pub differed: u64,
    pub last_difference: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Fault {
    /// Plans in a row in which it failed.
    pub failures: u32,
    pub error: String,
    pub benched_until: Time,
    /// Only an answer from this function ends the fault.
    function: &'static str,
}

impl Health {
    /// Rests the hook for twice as long as the last time.
    pub(crate) fn note_failure(&mut self, hook: Hook, function: &'static str, error: &str, now: Time) {
        let earlier = self.faults.get(&hook).map_or(0, |fault| fault.failures);
        let benched_until = now + (FIRST_BENCH * (1 << earlier.min(10))).min(LONGEST_BENCH);
        self.faults.insert(hook, Fault { failures: earlier + 1, error: error.into(), benched_until, function });
        self.last_error = Some(error.into());
    }

    /// For a function that has answered throughout a plan.
    pub(crate) fn note_success(&mut self, function: &'static str) {
        self.faults.retain(|_, fault| fault.function != function);
        self.answered.insert(function);
    }

    pub(crate) fn note_comparison(&mut self, difference: Option<String>) {
        self.compared += 1;
        self.differed += u64::from(difference.is_some());
        self.last_difference = difference.or(self.last_difference.take());
    }

    /// The error for which a hook is being rested.
    pub(crate) fn benched(&self, hook: Hook, now: Time) -> Option<String> {
        self.faults.get(&hook).filter(|fault| now < fault.benched_until).map(|fault| fault.error.clone())
    }
}
