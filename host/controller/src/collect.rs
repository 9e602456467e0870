//! Ends instances that have no NodeClaim, NodeClaims that have no instance, and launch templates that go unused.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use plimsoll_cluster::Kind;
use plimsoll_model::cloud::Instance;
use plimsoll_model::names;

use crate::Controller;

/// EC2's reads lag its writes, and our watch may lag another writer's claim.
const GRACE: Duration = Duration::from_secs(120);

/// A launch template is kept for this many collections after its last use.
const TEMPLATE_LIFE: u32 = 5;

impl Controller {
    pub(crate) async fn collect_templates(&mut self) {
        let unused_for = self.settings.collect_interval * TEMPLATE_LIFE;
        let deleted = self.cloud.collect_templates(&self.settings.cluster.name, unused_for).await;
        if let Some(deleted @ 1..) = self.retries.note("templates", "collect launch templates", deleted, self.now) {
            tracing::info!(deleted, "deleted unused launch templates");
        }
    }
    pub(crate) async fn collect_garbage(&mut self) {
        let instances = self.cloud.instances(&self.settings.cluster.name).await;
        let Some(instances) = self.retries.note("instances", "list instances", instances, self.now) else { return };
        let claimed: BTreeSet<&str> = self.index.claims.values().filter_map(|claim| claim.instance()).collect();
        // A claim that can't be read may own any of them.
        let whole_view = self.index.invalid.keys().all(|(kind, _)| *kind != Kind::NodeClaim);
        let is_leaked = |instance: &&Instance| {
            let named = instance.tags.get(names::NODE_CLAIM).and_then(|name| self.index.claims.get(name.as_str()));
            whole_view
                && !claimed.contains(instance.id.as_str())
                && named.is_none_or(|claim| claim.instance().is_some())
                && instance.launched_at.is_some_and(|launched| self.now >= launched + GRACE)
        };
        for instance in instances.iter().filter(is_leaked) {
            match self.cloud.terminate(&instance.id).await {
                Ok(_) => tracing::warn!(instance = instance.id, "terminated an instance that has no NodeClaim"),
                Err(error) => {
                    tracing::warn!(instance = instance.id, %error, "can't terminate an instance that has no NodeClaim")
                }
            }
        }

        let running: BTreeSet<&str> = instances.iter().map(|instance| instance.id.as_str()).collect();
        let mut lost: Vec<(Arc<str>, String)> = Vec::new();
        for (node, claim) in self.index.paired() {
            let Some((claim, instance)) = claim.and_then(|claim| Some((claim, claim.instance()?))) else { continue };
            let old_enough =
                claim.status.conditions.true_since("Launched").is_some_and(|launched| self.now >= launched + GRACE);
            if old_enough
                && claim.deadline.is_none_or(|deadline| self.now < deadline)
                && !running.contains(instance)
                && node.is_none_or(|node| !node.is_ready())
            {
                lost.push((claim.meta.name.as_str().into(), format!("its instance {instance} no longer exists")));
            }
        }
        for (claim, why) in lost {
            self.force_out(&claim, "InstanceGone", why).await;
        }
    }
}
