//! What a pool may not do while a policy that it names is not in force as written.

use std::collections::BTreeMap;

use plimsoll_cluster::Index;
use plimsoll_model::Snapshot;
use plimsoll_model::policy::{Mode, OnFailure};

use super::Registry;

impl Registry {
    /// Whether a version of the policy is about to load or fail.
    pub fn is_changing(&self, name: &str) -> bool {
        self.is_pending(name) || self.entries.get(name).is_some_and(|entry| entry.loading.is_some())
    }

    pub fn are_as_written(&self, names: &[String]) -> bool {
        names.iter().all(|name| !self.set.doubts.contains_key(name))
    }

    /// A pool launches nothing while its policy first loads, since the built-ins would decide wrongly.
    pub fn withhold_pools(&self, snapshot: &mut Snapshot) {
        snapshot.pools.retain(|pool| {
            let awaited =
                pool.policies.iter().find(|name| self.is_pending(name) && self.set.doubts.contains_key(*name));
            if let Some(policy) = awaited {
                snapshot.broken_pools.insert(pool.name.clone(), format!("NodePolicy {policy} is loading"));
            }
            awaited.is_none()
        });
    }

    /// Returns whether the doubts have changed.
    pub(super) fn note_doubts(&mut self, index: &Index) -> bool {
        let (mut doubts, mut blocking) = (BTreeMap::new(), BTreeMap::new());
        for name in index.pools.values().flat_map(|pool| &pool.policies) {
            doubts.extend(self.doubt(index, name).map(|why| (name.clone(), why.to_string())));
            let written = index.policies.get(name.as_str()).map(|policy| &policy.spec);
            let blocks = written.is_some_and(|spec| spec.on_failure == OnFailure::Block && spec.mode == Mode::Enforce);
            if let Some(entry) = self.entries.get(name.as_str()).filter(|entry| blocks && entry.in_force.is_none()) {
                blocking.insert(name.clone(), entry.error.clone().unwrap_or_else(|| "it is loading".into()));
            }
        }
        let changed = doubts != self.set.doubts;
        (self.set.doubts, self.set.blocking) = (doubts, blocking);
        changed
    }

    /// Why the policy may hold a veto that can't be asked. A module that fails to load leaves no doubt, if the last
    /// good one runs with the settings that are written.
    fn doubt(&self, index: &Index, name: &str) -> Option<&'static str> {
        let Some(entry) = self.entries.get(name) else { return Some("does not exist") };
        let Some(written) = index.policies.get(name).map(|policy| &policy.spec) else { return Some("can't be read") };
        match entry.in_force.as_ref().map(|in_force| &in_force.version.0) {
            _ if written.mode == Mode::Shadow => None,
            _ if self.is_changing(name) => Some("is loading"),
            None => Some("is not loaded"),
            Some(spec) if spec.settings != written.settings || spec.mode != written.mode => {
                Some("is not in force with the settings that are written")
            }
            Some(_) => None,
        }
    }
}
