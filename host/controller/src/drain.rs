//! Evicts the pods of nodes that are being terminated, a tier at a time.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use plimsoll_cluster::Kind;
use plimsoll_cluster::api::{ApiError, Patch};
use plimsoll_cluster::objects::{Object, Pod};
use plimsoll_model::{Effect, Owner, Taint, Time, names, some_of};
use serde_json::json;

use crate::Controller;
use crate::writes::concurrently;

/// A pod that lingers this long past its deletion is taken to be on a kubelet that has gone.
const STUCK_AFTER: Duration = Duration::from_secs(60);
/// The priority of `system-cluster-critical`.
const CRITICAL: i32 = 2_000_000_000;
const NO_LOAD_BALANCERS: &str = "node.kubernetes.io/exclude-from-external-load-balancers";

/// By node: when its drain ends, whatever is left.
pub type Deadlines = BTreeMap<Arc<str>, Option<Time>>;

#[derive(Default)]
struct Round {
    /// Each pod with its node.
    evict: Vec<(Arc<str>, Arc<str>)>,
    /// Pods whose own grace period would otherwise run past the deadline.
    delete: Vec<(Arc<str>, Time)>,
    obstacles: BTreeMap<Arc<str>, Vec<String>>,
}

impl Controller {
    /// Returns the nodes that are empty or out of time.
    pub(crate) async fn drain(&mut self, nodes: &Deadlines) -> BTreeSet<Arc<str>> {
        let closed: BTreeSet<Arc<str>> = self.on_standby().into_iter().map(|(claim, _)| claim).collect();
        let (mut round, mut drained) = (Round::default(), BTreeSet::new());
        for (node, &deadline) in nodes {
            if self.close_for_drain(node).await && self.sort_pods(node, deadline, &closed, &mut round) {
                drained.insert(node.clone());
            }
        }
        // A pod that the watch has yet to show would go down with the node.
        let read =
            self.reread_pods(drained.iter().filter(|node| !self.seen_empty.contains(*node)).cloned().collect()).await;
        drained.retain(|node| {
            self.seen_empty.contains(node)
                || (read.contains(node) && self.sort_pods(node, nodes[node], &closed, &mut Round::default()))
        });
        self.seen_empty.clone_from(&drained);
        for (pod, deadline) in round.delete {
            if self.delete(Kind::Pod, &pod, None).await {
                let message = format!("deleted without eviction, since its node is terminated at {deadline}");
                self.warn(Kind::Pod, &pod, "TerminationGracePeriodExpiring", message);
            }
        }
        // Successors are scheduled in the order of eviction, which should be the one that the plan assumed.
        round.evict.retain(|(pod, _)| self.index.pods.contains_key(pod));
        let pods = &self.index.pods;
        round.evict.sort_by_cached_key(|(pod, _)| (plimsoll_planner::turn(&pods[pod].shape, None), pod.clone()));
        let replies =
            concurrently(round.evict.iter().map(|(pod, _)| self.cluster.evict(pod, &pods[pod].meta.uid))).await;
        for ((pod, node), reply) in round.evict.into_iter().zip(replies) {
            match reply {
                Ok(()) => {
                    self.turns.note_move(self.now);
                    self.metrics.evicted.inc();
                    self.inform(Kind::Pod, &pod, "Evicted", format!("Evicted pod: Node {node} is being terminated"))
                }
                Err(ApiError::NotFound | ApiError::Conflict) => {}
                Err(error) => round.obstacles.entry(node).or_default().push(format!("{pod}: {error}")),
            }
        }
        for (node, obstacles) in round.obstacles {
            self.warn(Kind::Node, &node, "FailedDraining", some_of(obstacles, 3, "; "));
        }
        self.take_turns(&nodes.keys().cloned().collect()).await;
        drained
    }

    async fn close_for_drain(&mut self, node: &Arc<str>) -> bool {
        if !self.set_taint(node, names::DISRUPTED, Some(Taint::new(names::DISRUPTED, "", Effect::NoSchedule))).await {
            return false;
        }
        if self.index.nodes.get(node).is_some_and(|node| node.meta.label(NO_LOAD_BALANCERS).is_none()) {
            let label = Patch::Merge(json!({"metadata": {"labels": {NO_LOAD_BALANCERS: "karpenter"}}}));
            self.patch(Kind::Node, node, "take it out of load balancers", label).await;
            self.batch.extend(self.now);
        }
        true
    }

    /// Adds to the round what is due on a node, and returns whether its drain is over. `closed` are claims on standby.
    fn sort_pods(
        &self,
        node: &Arc<str>,
        deadline: Option<Time>,
        closed: &BTreeSet<Arc<str>>,
        round: &mut Round,
    ) -> bool {
        let now = self.now;
        let must_go = |pod: &Object<Pod>| {
            !pod.finished
                && pod.meta.deleted.map_or(pod.shape.is_drained(), |deleted| {
                    now < deleted + STUCK_AFTER && pod.shape.owner != Owner::Node
                })
        };
        let tier = |pod: &Pod| (pod.shape.priority >= CRITICAL, matches!(pod.shape.owner, Owner::DaemonSet(_)));
        let left: Vec<_> = self.index.pods_on(node).filter(|(_, pod)| must_go(pod)).collect();
        let first = left.iter().map(|(_, pod)| tier(pod)).min();
        for (key, pod) in left.into_iter().filter(|(_, pod)| pod.meta.deleted.is_none()) {
            let waits_its_turn = self.live.seats.of(key).is_some_and(|claim| closed.contains(claim));
            match deadline.filter(|&deadline| now + pod.grace_period >= deadline) {
                Some(deadline) => round.delete.push((key.clone(), deadline)),
                None if Some(tier(pod)) != first || waits_its_turn => {}
                None if pod.shape.protection.holds(pod.started, now) => round
                    .obstacles
                    .entry(node.clone())
                    .or_default()
                    .push(format!("{key} has {}", names::DO_NOT_DISRUPT)),
                None => round.evict.push((key.clone(), node.clone())),
            }
        }
        first.is_none() || deadline.is_some_and(|deadline| now >= deadline)
    }

    /// The volumes still attached to a drained node, but for those of pods that stay on it to the end.
    pub(crate) fn attached_volumes(&self, node: &str) -> Vec<&str> {
        let index = &self.index;
        let staying = index
            .pods_on(node)
            .filter(|(_, pod)| !pod.finished && (!pod.shape.is_drained() || pod.meta.deleted.is_some()));
        let claims = staying
            .flat_map(|(_, pod)| pod.mounts.iter().map(|mount| format!("{}/{}", pod.meta.namespace, mount.claim)));
        let held: BTreeSet<&str> =
            claims.filter_map(|claim| Some(index.volume_claims.get(claim.as_str())?.volume_name.as_str())).collect();
        let own = index.attachments.values().filter(|attachment| attachment.node_name == node);
        own.map(|attachment| attachment.source.persistent_volume_name.as_str())
            .filter(|volume| !volume.is_empty() && !held.contains(volume))
            .collect()
    }
}
