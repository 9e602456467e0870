//! Ends a deleted NodeClaim: drains its node, terminates its instance, and only then lets both objects go.

use std::sync::Arc;
use std::time::Duration;

use plimsoll_cluster::Kind;
use plimsoll_cluster::api::{ApiError, Patch};
use plimsoll_cluster::objects::{Object, Pod};
use plimsoll_model::{Effect, Owner, Taint, names, some_of};
use serde_json::json;

use crate::Controller;
use crate::writes::{concurrently, without_finalizer};

const POLL: Duration = Duration::from_secs(2);
/// A pod that lingers this long past its deletion is taken to be on a kubelet that has gone.
const STUCK_AFTER: Duration = Duration::from_secs(60);
/// The priority of `system-cluster-critical`.
const CRITICAL: i32 = 2_000_000_000;
const NO_LOAD_BALANCERS: &str = "node.kubernetes.io/exclude-from-external-load-balancers";

impl Controller {
    pub(crate) async fn terminate_claims(&mut self) {
        if !self.is_due("terminate", POLL) {
            return;
        }
        let (mut ending, mut orphans) = (Vec::new(), Vec::new());
        let holds = |finalizers: &[String]| finalizers.iter().any(|name| name == names::TERMINATION_FINALIZER);
        for (node, claim) in self.index.paired() {
            let node_name = node.map(|node| Arc::<str>::from(node.meta.name.as_str()));
            match (node, claim) {
                (_, Some(claim)) if claim.meta.deleted.is_some() && holds(&claim.meta.finalizers) => {
                    ending.push((Arc::<str>::from(claim.meta.name.as_str()), node_name))
                }
                (Some(node), None) if node.meta.deleted.is_some() && holds(&node.meta.finalizers) => {
                    orphans.extend(node_name)
                }
                _ => {}
            }
        }
        for (claim, node) in ending {
            if self.retries.allows(&claim, self.now) {
                self.terminate(&claim, node.as_ref()).await;
            }
        }
        // Its instance, if it is ours, is left for garbage collection.
        for node in orphans {
            if self.drain(&node).await {
                self.remove_node(&node).await;
            }
        }
    }

    /// Goes as far as it can, and returns `None` where it has to wait.
    async fn terminate(&mut self, name: &Arc<str>, node: Option<&Arc<str>>) -> Option<()> {
        if let Some(node) = node {
            self.drain(node).await.then_some(())?;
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
        self.metrics.terminated(&pool);
        self.facts.read_network_by(self.now + Duration::from_secs(10));
        Some(())
    }

    async fn remove_node(&mut self, name: &Arc<str>) -> bool {
        let Some(node) = self.index.nodes.get(name) else { return true };
        let (deleted, patch) = (node.meta.deleted.is_some(), without_finalizer(&node.meta));
        self.patch(Kind::Node, name, "let it go", patch).await && (deleted || self.delete(Kind::Node, name).await)
    }

    /// Evicts the first tier of pods that is left, and returns whether the node is empty.
    async fn drain(&mut self, node: &Arc<str>) -> bool {
        let taint = Taint::new(names::DISRUPTED, "", Effect::NoSchedule);
        if !self.set_taint(node, names::DISRUPTED, Some(taint.clone())).await {
            return false;
        }
        if self.index.nodes.get(node).is_some_and(|node| node.meta.label(NO_LOAD_BALANCERS).is_none()) {
            let label = Patch::Merge(json!({"metadata": {"labels": {NO_LOAD_BALANCERS: "karpenter"}}}));
            self.patch(Kind::Node, node, "take it out of load balancers", label).await;
            self.batch.extend(self.now);
        }
        let now = self.now;
        let must_go = |pod: &Object<Pod>| {
            let stuck = pod.meta.deleted.is_some_and(|deleted| now >= deleted + STUCK_AFTER);
            // One that tolerates the taint would only be started here again.
            !pod.finished
                && !stuck
                && pod.shape.owner != Owner::Node
                && (pod.meta.deleted.is_some() || !taint.tolerated_by(&pod.shape.tolerations))
        };
        let tier = |pod: &Pod| (pod.shape.priority >= CRITICAL, matches!(pod.shape.owner, Owner::DaemonSet(_)));
        let left: Vec<_> = self.index.pods_on(node).filter(|(_, pod)| must_go(pod)).collect();
        let Some(first) = left.iter().map(|(_, pod)| tier(pod)).min() else { return true };
        let due = left.into_iter().filter(|(_, pod)| tier(pod) == first && pod.meta.deleted.is_none());
        let (kept, evictable): (Vec<_>, Vec<_>) =
            due.partition(|(_, pod)| pod.shape.protection.holds(pod.started, now));
        let mut obstacles: Vec<String> =
            kept.iter().map(|(key, _)| format!("{key} has {}", names::DO_NOT_DISRUPT)).collect();
        let replies = concurrently(evictable.iter().map(|(key, pod)| self.cluster.evict(key, &pod.meta.uid))).await;
        let keys: Vec<Arc<str>> = evictable.into_iter().map(|(key, _)| key.clone()).collect();
        for (pod, reply) in keys.iter().zip(replies) {
            match reply {
                Ok(()) => {
                    self.inform(Kind::Pod, pod, "Evicted", format!("Evicted pod: Node {node} is being terminated"))
                }
                Err(ApiError::NotFound | ApiError::Conflict) => {}
                Err(error) => obstacles.push(format!("{pod}: {error}")),
            }
        }
        if !obstacles.is_empty() {
            self.warn(Kind::Node, node, "FailedDraining", some_of(obstacles, 3, "; "));
        }
        false
    }
}
