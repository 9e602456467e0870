//! Ends a deleted NodeClaim: drains its node, terminates its instance, and only then lets both objects go.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use plimsoll_cluster::Kind;
use plimsoll_cluster::api::Patch;
use plimsoll_model::cloud::CloudError;
use plimsoll_model::pace::Bucket;
use plimsoll_model::{Time, names, some_of};
use serde_json::json;

use crate::Controller;
use crate::drain::Deadlines;
use crate::writes::{guarded_status, without_finalizer};

pub struct Terminations {
    /// Four fifths of the instances that EC2 lets an account name in calls to terminate them.
    pace: Bucket,
    /// By claim: when EC2 was last asked about it.
    asked: BTreeMap<Arc<str>, Time>,
}

impl Default for Terminations {
    fn default() -> Self {
        Self { pace: Bucket::new(800, 16), asked: BTreeMap::new() }
    }
}

/// A claim's name and its node's.
type Ending = (Arc<str>, Option<Arc<str>>);

impl Controller {
    /// Returns whether the claim is now being deleted. `cause` labels the metric.
    pub(crate) async fn begin_termination(&mut self, claim: &Arc<str>, cause: &str, version: Option<&str>) -> bool {
        let deleted = self.delete(Kind::NodeClaim, claim, version).await;
        if let Some(claim) = self.index.claims.get_mut(claim).filter(|claim| deleted && claim.meta.deleted.is_none()) {
            claim.meta.deleted = Some(self.now);
            self.metrics.disrupted(cause, &claim.meta);
            self.batch.extend(self.now);
        }
        deleted
    }

    /// Ends a claim that something has gone wrong with.
    pub(crate) async fn delete_claim(&mut self, claim: &Arc<str>, reason: &str, why: String) {
        if self.begin_termination(claim, reason, None).await {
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
        if !self.is_due("terminate", self.settings.timers.drain) {
            return;
        }
        let (mut ending, mut orphans, mut deadlines) = (Vec::new(), Vec::new(), Deadlines::new());
        let holds = |finalizers: &[String]| finalizers.iter().any(|name| name == names::TERMINATION_FINALIZER);
        let mut metas =
            self.index.claims.values().map(|claim| &claim.meta).chain(self.index.nodes.values().map(|node| &node.meta));
        let pairs = if metas.any(|meta| meta.deleted.is_some()) { self.index.paired() } else { Vec::new() };
        let ownership = self.index.ownership();
        for (node, claim) in pairs {
            let node_name = node.map(|node| Arc::<str>::from(node.meta.name.as_str()));
            match (node, claim) {
                // A Node that can't be read can't be drained.
                (None, Some(claim))
                    if self.index.unreadable_node(claim).is_some()
                        && claim.deadline.is_none_or(|end| self.now < end) => {}
                (_, Some(claim)) if claim.meta.deleted.is_some() && holds(&claim.meta.finalizers) => {
                    deadlines.extend(node_name.clone().map(|node| (node, claim.deadline)));
                    ending.push((Arc::<str>::from(claim.meta.name.as_str()), node_name))
                }
                (Some(node), None)
                    if node.meta.deleted.is_some() && holds(&node.meta.finalizers) && ownership.is_orphan(node) =>
                {
                    deadlines.extend(node_name.clone().map(|node| (node, None)));
                    orphans.extend(node_name)
                }
                _ => {}
            }
        }
        let drained = self.drain(&deadlines).await;
        let mut due = Vec::new();
        for (claim, node) in ending {
            let empty = node.as_ref().is_none_or(|node| drained.contains(node));
            if self.retries.allows(&claim, self.now) && empty && self.detach(&claim, node.as_ref()).await.is_some() {
                due.push((claim, node));
            }
        }
        self.end_instances(due).await;
        // Its instance, if it is ours, is left for garbage collection.
        for node in orphans.iter().filter(|node| drained.contains(*node)) {
            self.remove_node(node).await;
        }
    }

    /// Returns `None` while it has to wait for volumes.
    async fn detach(&mut self, name: &Arc<str>, node: Option<&Arc<str>>) -> Option<()> {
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
            let status = guarded_status(&claim.meta, json!({"conditions": conditions}));
            self.patch(Kind::NodeClaim, name, "update its status", status).await;
        }
        Some(())
    }

    /// Asks EC2 about all of them at once, and lets go of those whose instances have gone.
    async fn end_instances(&mut self, mut due: Vec<Ending>) {
        self.terminations.asked.retain(|claim, _| self.index.claims.contains_key(claim));
        // Where the pace leaves some out, those that have waited longest go first.
        due.sort_by_key(|(claim, _)| self.terminations.asked.get(claim).copied());
        let owned = self.find_instances(&due).await;
        let all = due.iter().filter_map(|(claim, _)| owned.get(claim)).flatten().cloned().collect();
        let outcomes = self.terminate_instances(all).await;
        for (claim, node) in &due {
            let Some(instances) = owned.get(claim) else { continue };
            let Some(own) = instances.iter().map(|id| outcomes.get(id)).collect::<Option<Vec<_>>>() else { continue };
            self.terminations.asked.insert(claim.clone(), self.now);
            let gone = own.into_iter().try_fold(true, |all, outcome| outcome.as_ref().map(|&gone| all && gone));
            if self.retries.note(claim, "terminate its instance", gone, self.now) == Some(true) {
                self.let_go(claim, node.as_ref(), instances).await;
            }
        }
    }

    /// By claim. One that may have an instance which can't be looked for now is left out.
    async fn find_instances(&mut self, due: &[Ending]) -> BTreeMap<Arc<str>, Vec<String>> {
        let recorded = |name: &Arc<str>| {
            Some((name.clone(), Vec::from_iter(self.index.claims.get(name)?.instance().map(String::from))))
        };
        let (mut known, mut unknown): (BTreeMap<_, _>, BTreeMap<_, _>) =
            due.iter().filter_map(|(name, _)| recorded(name)).partition(|(_, instances)| !instances.is_empty());
        if unknown.is_empty() || !self.retries.allows("instances", self.now) {
            return known;
        }
        // The reply to a launch may have been lost.
        let listed = self.cloud.instances(&self.settings.cluster.name).await;
        if let Some(listed) = self.retries.note("instances", "list instances", listed, self.now) {
            for instance in listed {
                let own = instance.tags.get(names::NODE_CLAIM).and_then(|claim| unknown.get_mut(claim.as_str()));
                own.into_iter().for_each(|own| own.push(instance.id.clone()));
            }
            known.append(&mut unknown);
        }
        known
    }

    /// By instance: whether it is gone. Those beyond the pace are left out.
    pub(crate) async fn terminate_instances(
        &mut self,
        mut instances: Vec<String>,
    ) -> BTreeMap<String, Result<bool, CloudError>> {
        instances.truncate(self.terminations.pace.available(self.now));
        if instances.is_empty() {
            return BTreeMap::new();
        }
        self.terminations.pace.take(instances.len(), self.now);
        let outcomes = self.cloud.terminate(&instances).await;
        instances.into_iter().zip(outcomes).collect()
    }

    async fn let_go(&mut self, name: &Arc<str>, node: Option<&Arc<str>>, instances: &[String]) -> Option<()> {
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
        self.patch(Kind::Node, name, "let it go", patch).await && (deleted || self.delete(Kind::Node, name, None).await)
    }
}
