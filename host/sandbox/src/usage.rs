//! What the policies did in one plan.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use plimsoll_model::policy::Hook;

#[derive(Debug, Default)]
pub struct Usage {
    pub hooks: Vec<HookUsage>,
    pub failures: Vec<Failure>,
    /// Of the node that was traced.
    pub said: Vec<Said>,
}

#[derive(Debug)]
pub struct HookUsage {
    pub policy: Arc<str>,
    pub hook: Hook,
    pub calls: u64,
    /// Spent starting and calling the module, and checking its answers.
    pub time: Duration,
    pub fuel: u64,
}

/// A policy that could not answer for a pool.
#[derive(Clone, Debug, PartialEq)]
pub struct Failure {
    pub pool: String,
    pub policy: Arc<str>,
    pub hook: Hook,
    pub error: String,
    pub instead: Instead,
}

/// What answered in its place.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Instead {
    LastGood,
    /// The built-in, or the pool's other policies.
    Default,
    /// What depended on it is not done.
    Nothing,
    /// It is a shadow.
    Unneeded,
}

#[derive(Debug)]
pub struct Said {
    pub hook: Hook,
    pub policy: Arc<str>,
    pub answer: String,
}

impl Usage {
    pub fn time(&self) -> Duration {
        self.hooks.iter().map(|each| each.time).sum()
    }
}

impl Instead {
    pub fn label(self) -> &'static str {
        match self {
            Self::LastGood => "last_good",
            Self::Default => "default",
            Self::Nothing => "nothing",
            Self::Unneeded => "shadow",
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let outcome = match self.instead {
            Instead::LastGood => "its last good version answered",
            Instead::Default => "the pool went on without it",
            Instead::Nothing => "what needs its answer waits",
            Instead::Unneeded => "it is a shadow, so nothing waits",
        };
        write!(formatter, "policy {} {}; {outcome}", self.policy, self.error)
    }
}
