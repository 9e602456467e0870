//! Ends instances that have no NodeClaim, NodeClaims that have no instance, and launch templates that go unused.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use plimsoll_model::cloud::Instance;
use plimsoll_model::{Time, names};

use crate::Controller;
use crate::errand::Errand;

/// EC2's reads lag its writes, and our watch may lag another writer's claim.
const GRACE: Duration = Duration::from_secs(120);

/// A launch template is kept for this many collections after its last use.
const TEMPLATE_LIFE: u32 = 5;

#[derive(Default)]
pub struct Collection {
    instances: Errand<Vec<Instance>>,
    templates: Errand<usize>,
}

impl Controller {
    pub(crate) async fn collect_garbage(&mut self) {
        if self.is_due("collect", self.settings.collect_interval) {
            let (settings, now) = (&self.settings, self.now);
            let own = || (self.cloud.clone(), settings.cluster.name.clone());
            if self.collection.instances.is_idle() {
                let (cloud, cluster) = own();
                self.collection.instances =
                    Errand::start(settings, now, async move { cloud.instances(&cluster).await }).await;
            }
            if self.collection.templates.is_idle() {
                let ((cloud, cluster), unused_for) = (own(), settings.collect_interval * TEMPLATE_LIFE);
                let call = async move { cloud.collect_templates(&cluster, unused_for).await };
                self.collection.templates = Errand::start(settings, now, call).await;
            }
        }
        if let Some((_, deleted)) = self.collection.templates.finish()
            && let Some(deleted @ 1..) = self.retries.note("templates", "collect launch templates", deleted, self.now)
        {
            tracing::info!(deleted, "deleted unused launch templates");
        }
        if self.reread_unsure_claims().await
            && let Some((listed_at, instances)) = self.collection.instances.finish()
            && let Some(instances) = self.retries.note("instances", "list instances", instances, self.now)
        {
            self.end_leaked_instances(&instances).await;
            self.end_lost_claims(&instances, listed_at).await;
        }
    }

    async fn end_leaked_instances(&mut self, instances: &[Instance]) {
        let claimed: BTreeSet<&str> = self.index.claims.values().filter_map(|claim| claim.instance()).collect();
        let ownership = self.index.ownership();
        let is_leaked = |instance: &&Instance| {
            let tagged = instance.tags.get(names::NODE_CLAIM).map(String::as_str);
            let named = tagged.and_then(|name| self.index.claims.get(name));
            !ownership.may_be_claimed(&instance.id, tagged)
                && !claimed.contains(instance.id.as_str())
                && named.is_none_or(|claim| claim.instance().is_some())
                && instance.launched_at.is_some_and(|launched| self.now >= launched + GRACE)
        };
        let leaked = instances.iter().filter(is_leaked).map(|instance| instance.id.clone()).collect();
        for (instance, outcome) in self.terminate_instances(leaked).await {
            match outcome {
                Ok(_) => tracing::warn!(instance, "terminated an instance that has no NodeClaim"),
                Err(error) => tracing::warn!(instance, %error, "can't terminate an instance that has no NodeClaim"),
            }
        }
    }

    async fn end_lost_claims(&mut self, instances: &[Instance], listed_at: Time) {
        let running: BTreeSet<&str> = instances.iter().map(|instance| instance.id.as_str()).collect();
        let mut lost: Vec<(Arc<str>, String)> = Vec::new();
        for (node, claim) in self.index.paired() {
            let Some((claim, instance)) = claim.and_then(|claim| Some((claim, claim.instance()?))) else { continue };
            let old_enough =
                claim.status.conditions.true_since("Launched").is_some_and(|launched| listed_at >= launched + GRACE);
            if old_enough
                && claim.deadline.is_none_or(|deadline| self.now < deadline)
                && !running.contains(instance)
                && node.map_or(self.index.unreadable_node(claim).is_none(), |node| !node.is_ready())
            {
                lost.push((claim.meta.name.as_str().into(), format!("its instance {instance} no longer exists")));
            }
        }
        for (claim, why) in lost {
            self.force_out(&claim, "InstanceGone", why).await;
        }
    }
}
