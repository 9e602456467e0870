//! The policies in force, and what a pool may not do while one that it names is not in force as written.

use std::collections::BTreeMap;
use std::sync::Arc;

use plimsoll_model::Snapshot;
use plimsoll_model::policy::{Hook, Mode, OnFailure};
use plimsoll_sandbox::PolicySet;

use crate::reason::{Problem, Reason};

pub struct PolicyState {
    pub set: PolicySet,
    pub standings: BTreeMap<Arc<str>, Standing>,
    /// Goes up whenever the set changes.
    pub generation: u64,
}

#[derive(Clone, PartialEq)]
pub struct Standing {
    /// It has yet to load or fail, with its last good version if that differs.
    pub is_pending: bool,
    pub is_loading: bool,
    /// Why the written version is not in force.
    pub error: Option<String>,
}

impl PolicyState {
    pub fn new(builtins: PolicySet) -> Self {
        Self { set: builtins, standings: BTreeMap::new(), generation: 0 }
    }

    pub fn is_pending(&self, name: &str) -> bool {
        self.standings.get(name).is_some_and(|standing| standing.is_pending)
    }

    /// Whether a version of the policy is about to load or fail.
    pub fn is_changing(&self, name: &str) -> bool {
        self.standings.get(name).is_some_and(|standing| standing.is_pending || standing.is_loading)
    }

    pub fn are_as_written(&self, names: &[String]) -> bool {
        names.iter().all(|name| !self.set.doubts.contains_key(name))
    }

    /// A pool launches nothing while its policy first loads, since the built-ins would decide wrongly.
    pub fn withhold_pools(&self, snapshot: &mut Snapshot) {
        for pool in std::mem::take(&mut snapshot.pools) {
            match pool.policies.iter().find(|name| self.is_pending(name) && self.set.doubts.contains_key(*name)) {
                Some(policy) => {
                    snapshot.broken_pools.insert(pool.name.clone(), format!("NodePolicy {policy} is loading"));
                }
                None => snapshot.pools.push(pool),
            }
        }
    }

    /// For a pool's `PoliciesReady` condition.
    pub fn readiness(&self, names: &[String]) -> Result<(), Problem> {
        names.iter().try_for_each(|name| self.readiness_of(name))
    }

    fn readiness_of(&self, name: &str) -> Result<(), Problem> {
        let doubt = self.set.doubts.get(name);
        let instead = |blocks| {
            let launches = if blocks { "the pool launches nothing" } else { "the built-ins answer" };
            format!("{launches}{}", if doubt.is_some() { " and no node is disrupted" } else { "" })
        };
        let Some(standing) = self.standings.get(name) else {
            return Err((Reason::PolicyNotFound, format!("there is no NodePolicy {name}, so {}", instead(false))));
        };
        let Some(policy) = self.set.named.get(name) else {
            let why = standing.error.as_deref().unwrap_or("it is loading");
            let instead = instead(self.set.blocking.contains_key(name));
            return Err((Reason::PolicyNotLoaded, format!("NodePolicy {name} is not loaded, so {instead}: {why}")));
        };
        if let Some((doubt, why)) = doubt.zip(standing.error.as_ref()) {
            return Err((
                Reason::PolicyNotLoaded,
                format!("NodePolicy {name} {doubt}, so no node is disrupted: {why}"),
            ));
        }
        let health = policy.health();
        let Some((&hook, fault)) = health.faults.last_key_value().filter(|_| policy.spec.mode == Mode::Enforce) else {
            return Ok(());
        };
        let instead = match self.set.previous.get(name).filter(|previous| previous.answers(hook)) {
            _ if hook == Hook::DisruptionVeto => "no node is disrupted".into(),
            _ if hook == Hook::MoveReview => "no node is consolidated".into(),
            Some(_) => "its last good version answers".into(),
            None => instead(policy.spec.on_failure == OnFailure::Block),
        };
        Err((Reason::PolicyFailing, format!("NodePolicy {name} {}, so {instead}", fault.error)))
    }
}
