//! Ends a deleted NodeClaim: drains its node, terminates its instance, and only then lets both objects go.

use std::sync::Arc;
use std::time::Duration;

use plimsoll_cluster::Kind;
use plimsoll_cluster::api::Patch;
use plimsoll_model::{names, some_of};
use serde_json::json;

use crate::Controller;
use crate::drain::Deadlines;
use crate::writes::without_finalizer;

const POLL: Duration = Duration::from_secs(2);

impl Controller {
    /// Returns whether the claim is now being deleted. `cause` labels the metric.
    pub(crate) async fn begin_termination(&mut self, claim: &Arc<str>, cause: &str) -> bool {
        let deleted = self.delete(Kind::NodeClaim, claim).await;
        if let Some(claim) = self.index.claims.get_mut(claim).filter(|claim| deleted && claim.meta.deleted.is_none()) {
            claim.meta.deleted = Some(self.now);
            self.metrics.disrupted(cause, &claim.meta);
            self.batch.extend(self.now);
        }
        deleted
    }

    /// Ends a claim that something has gone wrong with.
    pub(crate) async fn delete_claim(&mut self, claim: &Arc<str>, reason: &str, why: String) {
        if self.begin_termination(claim, reason).await {
            self.warn(Kind::NodeClaim, claim, reason, why);
        }
    }

    /// Ends a claim without waiting for its pods or its volumes.
    pub(crate) async fn force_out(&mut self, claim: &Arc<str>, reason: &str, why: String) {
        let ending = self.index.meta(Kind::NodeClaim, claim).is_none_or(|meta| meta.deleted.is_some());
        let deadline = Patch::Merge(json!({"metadata": {"annotations": {names::TERMINATION_DEADLINE: self.now}}}));
        if self.patch(Kind::NodeClaim, claim, "set its deadline", deadline).await && !ending {
            self.delete_claim(claim, reason, why).await;
        }
    }
    pub(crate) async fn terminate_claims(&mut self) {
        if !self.is_due("terminate", POLL) {
            return;
        }
        let (mut ending, mut orphans, mut deadlines) = (Vec::new(), Vec::new(), Deadlines::new());
        let holds = |finalizers: &[String]| finalizers.iter().any(|name| name == names::TERMINATION_FINALIZER);
        for (node, claim) in self.index.paired() {
            let node_name = node.map(|node| Arc::<str>::from(node.meta.name.as_str()));
            match (node, claim) {
                (_, Some(claim)) if claim.meta.deleted.is_some() && holds(&claim.meta.finalizers) => {
                    deadlines.extend(node_name.clone().map(|node| (node, claim.deadline)));
                    ending.push((Arc::<str>::from(claim.meta.name.as_str()), node_name))
                }
                (Some(node), None) if node.meta.deleted.is_some() && holds(&node.meta.finalizers) => {
                    deadlines.extend(node_name.clone().map(|node| (node, None)));
                    orphans.extend(node_name)
                }
                _ => {}
            }
        }
        let drained = self.drain(&deadlines).await;
        for (claim, node) in ending {
            if self.retries.allows(&claim, self.now) && node.as_ref().is_none_or(|node| drained.contains(node)) {
                self.terminate(&claim, node.as_ref()).await;
            }
        }
        // Its instance, if it is ours, is left for garbage collection.
        for node in orphans.iter().filter(|node| drained.contains(*node)) {
            self.remove_node(node).await;
        }
    }

    /// Goes as far as it can, and returns `None` where it has to wait.
    async fn terminate(&mut self, name: &Arc<str>, node: Option<&Arc<str>>) -> Option<()> {
        let claim = self.index.claims.get(name)?;
        if let Some(node) = node.filter(|_| !claim.status.conditions.is_true("InstanceTerminating")) {
            // A volume that is cut off uncleanly keeps its next pod waiting for minutes.
            let attached = self.attached_volumes(node);
            if !attached.is_empty() && claim.deadline.is_none_or(|deadline| self.now < deadline) {
                let message = format!("waiting for these volumes to be detached: {}", some_of(attached, 5, ", "));
                self.inform(Kind::Node, node, "AwaitingVolumeDetachment", message);
                return None;
            }
            let mut conditions = claim.status.conditions.clone();
            for reached in ["Drained", "VolumesDetached", "InstanceTerminating"] {
                conditions.set(reached, Ok(()), claim.meta.generation, self.now);
            }
            self.patch(
                Kind::NodeClaim,
                name,
                "update its status",
                Patch::Status(json!({"status": {"conditions": conditions}})),
            )
            .await;
        }
        let instances = match self.index.claims.get(name)?.instance() {
            Some(instance) => vec![instance.to_owned()],
            // The reply to its launch may have been lost.
            None => {
                let all = self.cloud.instances(&self.settings.cluster.name).await;
                let all = self.retries.note(name, "look for its instance", all, self.now)?;
                all.into_iter()
                    .filter(|instance| instance.tags.get(names::NODE_CLAIM).is_some_and(|claim| **claim == **name))
                    .map(|instance| instance.id)
                    .collect()
            }
        };
        for instance in &instances {
            let gone = self.cloud.terminate(instance).await;
            self.retries.note(name, "terminate its instance", gone, self.now)?.then_some(())?;
        }
        if let Some(node) = node {
            self.remove_node(node).await.then_some(())?;
        }
        let claim = self.index.claims.get(name)?;
        let (pool, patch) =
            (claim.meta.label(names::NODE_POOL).unwrap_or_default().to_owned(), without_finalizer(&claim.meta));
        self.inform(
            Kind::NodeClaim,
            name,
            "Terminated",
            format!("terminated {}", if instances.is_empty() { "no instance".into() } else { instances.join(", ") }),
        );
        self.patch(Kind::NodeClaim, name, "let it go", patch).await.then_some(())?;
        self.index.forget(Kind::NodeClaim, name);
        self.metrics.terminated(&pool, node.is_some());
        self.facts.read_network_by(self.now + Duration::from_secs(10));
        Some(())
    }

    async fn remove_node(&mut self, name: &Arc<str>) -> bool {
        let Some(node) = self.index.nodes.get(name) else { return true };
        let (deleted, patch) = (node.meta.deleted.is_some(), without_finalizer(&node.meta));
        self.patch(Kind::Node, name, "let it go", patch).await && (deleted || self.delete(Kind::Node, name).await)
    }
}
