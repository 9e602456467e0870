//! Says how each policy is doing, on the NodePolicy and on the pools that name it.

use std::sync::Arc;

use plimsoll_cluster::Kind;
use plimsoll_model::policy::{Hook, Mode, OnFailure};
use plimsoll_sandbox::Usage;
use serde_json::json;

use super::Registry;
use crate::Controller;

impl Registry {
    /// A pool's `PoliciesReady` condition.
    pub fn readiness(&self, names: &[String]) -> Result<(), (&'static str, String)> {
        for name in names {
            let doubt = self.set.doubts.get(name);
            let instead = |blocks| {
                let launches = if blocks { "the pool launches nothing" } else { "the built-ins answer" };
                format!("{launches}{}", if doubt.is_some() { " and no node is disrupted" } else { "" })
            };
            let Some(entry) = self.entries.get(name.as_str()) else {
                return Err(("PolicyNotFound", format!("there is no NodePolicy {name}, so {}", instead(false))));
            };
            let Some(policy) = self.set.named.get(name) else {
                let why = entry.error.as_deref().unwrap_or("it is loading");
                let instead = instead(self.set.blocking.contains_key(name));
                return Err(("PolicyNotLoaded", format!("NodePolicy {name} is not loaded, so {instead}: {why}")));
            };
            if let Some((doubt, why)) = doubt.zip(entry.error.as_ref()) {
                return Err(("PolicyNotLoaded", format!("NodePolicy {name} {doubt}, so no node is disrupted: {why}")));
            }
            let health = policy.health();
            if let Some((&hook, fault)) = health.faults.last_key_value().filter(|_| policy.spec.mode == Mode::Enforce) {
                let previous = self.set.previous.get(name).filter(|previous| previous.answers(hook));
                let instead = match previous {
                    _ if hook == Hook::DisruptionVeto => "no node is disrupted".into(),
                    Some(_) => "its last good version answers".into(),
                    None => instead(policy.spec.on_failure == OnFailure::Block),
                };
                return Err(("PolicyFailing", format!("NodePolicy {name} {}, so {instead}", fault.error)));
            }
        }
        Ok(())
    }
}

impl Controller {
    pub(crate) fn report_policy_failures(&mut self, usage: Usage) {
        for failure in usage.failures {
            self.metrics.policy_failed(&failure.policy);
            self.warn(
                Kind::NodePool,
                &failure.pool,
                "PolicyFailed",
                format!("policy {} {}", failure.policy, failure.error),
            );
        }
    }

    pub(crate) async fn write_policy_statuses(&mut self) {
        for name in self.policies.entries.keys().cloned().collect::<Vec<Arc<str>>>() {
            let policy = self.policies.set.named.get(&*name);
            let health = policy.map(|policy| policy.health().clone()).unwrap_or_default();
            let load_error = self.policies.entries.get(&name).and_then(|entry| entry.error.clone());
            let ready = match (&load_error, policy, health.faults.values().next()) {
                (Some(error), Some(_), _) => {
                    Err(("UpgradeFailed", format!("the last good version stays in force: {error}")))
                }
                (Some(error), None, _) => Err(("LoadFailed", error.clone())),
                (None, None, _) => Err(("Loading", "it is being compiled".into())),
                (None, Some(_), Some(fault)) => {
                    Err(("Failing", format!("it {}, and is rested until {}", fault.error, fault.benched_until)))
                }
                (None, Some(_), None) => Ok(()),
            };
            let users =
                self.index.pools.iter().filter(|(_, pool)| pool.policies.iter().any(|listed| **listed == *name));
            let shadow = policy.filter(|policy| policy.spec.mode == Mode::Shadow);
            let fields = json!({
                "digest": policy.map(|policy| &policy.module.digest),
                "shortDigest": policy.and_then(|policy| policy.module.digest.get(..12)),
                "hooks": policy.map(|policy| &policy.module.hooks),
                "mode": policy.map(|policy| policy.spec.mode),
                "pools": users.map(|(pool, _)| pool).collect::<Vec<_>>(),
                "lastError": load_error.or(health.last_error),
                "shadow": shadow.map(|_| json!({"compared": health.compared, "differed": health.differed, "lastDifference": health.last_difference})),
            });
            let stored = self.index.policies.get(&name).map(|policy| policy.conditions.clone()).unwrap_or_default();
            self.write_status(Kind::NodePolicy, &name, &stored, vec![("Ready", ready)], fields).await;
        }
    }
}
