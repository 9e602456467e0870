//! Takes a launched node through registration, the arrival of its pods and initialization.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use plimsoll_cluster::Kind;
use plimsoll_cluster::api::Patch;
use plimsoll_cluster::objects::{LaunchRecord, Node, NodeClaim, Object};
use plimsoll_model::{Hardware, Taint, format_duration, names};
use serde_json::json;

use crate::Controller;
use crate::opening::Newcomer;
use crate::writes::{guarded, guarded_status, owner};

/// A node that isn't Ready by then may be waiting for a DaemonSet that `unregistered` keeps out.
const LONGEST_HOLD: Duration = Duration::from_secs(60);
const DAEMONS_ARRIVE_WITHIN: Duration = Duration::from_secs(15);
/// How long room on a new node is kept for its own pods. The scheduler's longest back-off is ten seconds.
const LONGEST_RESERVATION: Duration = Duration::from_secs(20);

type Pair<'a> = (&'a Object<Node>, &'a Object<NodeClaim>);

impl Controller {
    pub(crate) async fn advance_nodes(&mut self) {
        if self.all_started == Some(self.index.revision) {
            return;
        }
        let settled = |node: &Object<Node>, claim: &Object<NodeClaim>| {
            let steering = self.is_newly_open(claim) && self.is_awaited(&claim.meta.name);
            claim.is_initialized() && node.meta.deleted.is_none() && !node.has_taint(names::RESERVED) && !steering
        };
        let mut due: Vec<(Option<Arc<str>>, Arc<str>)> = Vec::new();
        for (node, claim) in self.index.paired() {
            let Some(claim) =
                claim.filter(|claim| claim.meta.deleted.is_none() && !claim.status.provider_id.is_empty())
            else {
                continue;
            };
            if node.is_none_or(|node| !settled(node, claim)) {
                due.push((node.map(|node| node.meta.name.as_str().into()), claim.meta.name.as_str().into()));
            }
        }
        let unsettled: BTreeSet<&Arc<str>> = due.iter().map(|(_, claim)| claim).collect();
        self.released.retain(|claim, _| unsettled.contains(claim));
        // A plan may yet seat pods on a node that has only just opened.
        let is_calm = due.is_empty() && self.index.unbound_pods.is_empty();
        self.all_started = is_calm.then_some(self.index.revision);
        due.retain(|(_, claim)| self.retries.allows(claim, self.now));
        let mut ready = Vec::new();
        for (node, claim) in due {
            match node {
                Some(node) if self.retries.allows(&node, self.now) => {
                    self.advance(&node, &claim, &mut ready).await;
                }
                Some(_) => {}
                None => self.await_node(&claim).await,
            }
        }
        self.open_together(&ready).await;
    }

    fn pair(&self, node: &str, claim: &str) -> Option<Pair<'_>> {
        self.index.nodes.get(node).zip(self.index.claims.get(claim))
    }

    /// Whether each DaemonSet that can already run there has its pod, so that no other pod takes its room.
    fn daemons_have_arrived(&self, node: &Object<Node>) -> bool {
        self.view().daemon_sets().iter().all(|daemon| {
            let shape = &daemon.shape;
            node.taints.iter().any(|taint| taint.repels(&shape.tolerations))
                || !shape.node_terms.iter().all(|terms| terms.matches_with(|key| node.meta.label(key)))
                || self.index.pods_on(&node.meta.name).any(|(_, pod)| pod.shape.owner == shape.owner)
        })
    }

    fn is_newly_open(&self, claim: &Object<NodeClaim>) -> bool {
        claim.status.conditions.true_since("Initialized").is_none_or(|opened| self.now < opened + LONGEST_RESERVATION)
    }

    fn is_overdue(&self, claim: &Object<NodeClaim>) -> bool {
        let launched = claim.status.conditions.true_since("Launched").or(claim.meta.created);
        launched.is_some_and(|launched| self.now >= launched + self.settings.registration_timeout)
    }

    async fn await_node(&mut self, name: &Arc<str>) {
        let claim = &self.index.claims[name];
        if self.index.unreadable_node(claim).is_some() {
            return;
        }
        if claim.status.conditions.is_true("Registered") {
            if self.index.meta(Kind::Node, &claim.status.node_name).is_none() {
                self.delete_claim(name, "NodeGone", format!("its Node {} no longer exists", claim.status.node_name))
                    .await;
            }
        } else if self.is_overdue(claim) {
            self.give_up(name, "no node joined the cluster").await;
        }
    }

    async fn give_up(&mut self, claim: &Arc<str>, what: &str) {
        self.loops.note_timeout(claim, self.now);
        self.delete_claim(
            claim,
            "RegistrationTimeout",
            format!("{what} within {}", format_duration(self.settings.registration_timeout)),
        )
        .await;
    }

    /// Goes as far as it can, and returns `None` where it has to wait. A node that can be opened joins `ready`.
    async fn advance(&mut self, node: &Arc<str>, claim: &Arc<str>, ready: &mut Vec<Newcomer>) -> Option<()> {
        let (object, of) = self.pair(node, claim)?;
        if object.meta.deleted.is_some() {
            self.delete_claim(claim, "NodeDeleted", format!("its Node {node} was deleted")).await;
            return None;
        }
        if !of.status.conditions.is_true("Registered") {
            self.register(node, claim).await?;
        }
        let (object, of) = self.pair(node, claim)?;
        let passing = |taint: &&Taint| taint.key != names::UNREGISTERED && of.is_temporary(taint);
        let in_service = object.is_ready()
            && !object.taints.iter().any(|taint| passing(&taint))
            && devices_are_advertised(object, of);
        if !in_service && !of.is_initialized() && self.is_overdue(of) && !object.is_ready() {
            self.give_up(claim, "its node did not become Ready").await;
            return None;
        }
        if object.has_taint(names::UNREGISTERED) {
            // Startup taints and device plugins wait for DaemonSets, which may not tolerate `unregistered`.
            let needs_daemons = !of.spec.startup_taints.is_empty() || !devices_are_advertised(object, of);
            let held_for = object.meta.created.map_or(Duration::MAX, |joined| self.now.since(joined));
            let room_is_safe = in_service && (held_for >= DAEMONS_ARRIVE_WITHIN || self.daemons_have_arrived(object));
            (room_is_safe || needs_daemons || held_for >= LONGEST_HOLD).then_some(())?;
            if in_service {
                ready.push((node.clone(), claim.clone()));
                return None;
            }
            // It can't take its pods yet, so a nomination would be cleared.
            self.set_taint(node, names::UNREGISTERED, None).await.then_some(())?;
            self.batch.extend(self.now);
        } else if in_service && self.is_newly_open(of) {
            // A pod that was tried before its turn, as under a spread, has lost its nomination.
            self.steer_pods(&[(node.clone(), claim.clone())]).await;
        }
        self.end_reservation(node, claim).await;
        let (_, of) = self.pair(node, claim)?;
        if in_service && !of.is_initialized() { self.initialize(node, claim).await } else { None }
    }

    /// Whether the node is taken to have booted with this startup taint, which an agent may have lifted since.
    fn booted_with(&self, node: &Object<Node>, claim: &NodeClaim, taint: &Taint) -> bool {
        let class = self.index.classes.get(claim.spec.node_class_ref.name.as_str());
        let was_written = class.is_none_or(|class| plimsoll_userdata::carries_taint(&class.unresolved, taint));
        node.meta.label(names::REGISTERED).is_some() || (was_written && node.has_taint(names::UNREGISTERED))
    }

    async fn register(&mut self, node: &Arc<str>, claim: &Arc<str>) -> Option<()> {
        let (object, of) = self.pair(node, claim)?;
        let mut labels = (*of.meta.labels).clone();
        labels.insert(names::REGISTERED.into(), "true".into());
        let startup = of.spec.startup_taints.iter().filter(|taint| !self.booted_with(object, of, taint));
        let taints = Taint::distinct(object.taints.iter().chain(&of.spec.taints).chain(startup));
        let mut finalizers = object.meta.finalizers.clone();
        finalizers.retain(|name| name != names::TERMINATION_FINALIZER);
        finalizers.push(names::TERMINATION_FINALIZER.into());
        let mut owners = object.meta.owner_references.clone();
        owners.retain(|owner| owner.kind != Kind::NodeClaim.name());
        owners.push(owner(Kind::NodeClaim, &of.meta));
        let metadata = json!({"labels": labels, "annotations": of.meta.annotations, "finalizers": finalizers, "ownerReferences": owners});
        let patch = guarded(&object.meta, json!({"metadata": metadata, "spec": {"taints": taints}}));
        self.patch(Kind::Node, node, "register it", patch).await.then_some(())?;

        // The instance is on record, so the options that EC2 didn't choose are no longer needed.
        let of = self.index.claims.get(claim)?;
        if let Some((record, option)) = of.record.as_ref().filter(|record| record.options.len() > 1).zip(of.option()) {
            let record =
                LaunchRecord { options: vec![option.clone()], debits: option.debits.clone(), ..(**record).clone() };
            let patch = json!({"metadata": {"annotations": {names::LAUNCH_RECORD: json!(record).to_string()}}});
            self.patch(Kind::NodeClaim, claim, "trim its record", Patch::Merge(patch)).await.then_some(())?;
        }
        self.advance_claim(node, claim, &["Registered"]).await?;
        self.compare_with_prediction(node, claim);
        self.metrics.registered(self.index.claims.get(claim)?.meta.label(names::NODE_POOL).unwrap_or_default());
        self.batch.extend(self.now);
        Some(())
    }

    async fn end_reservation(&mut self, node: &Arc<str>, claim: &Arc<str>) {
        if self.index.nodes.get(node).is_some_and(|node| node.has_taint(names::RESERVED)) {
            let since = *self.released.entry(claim.clone()).or_insert(self.now);
            if !self.is_awaited(claim) || self.now >= since + LONGEST_RESERVATION {
                self.set_taint(node, names::RESERVED, None).await;
            }
        }
    }

    async fn initialize(&mut self, node: &Arc<str>, claim: &Arc<str>) -> Option<()> {
        let label = Patch::Merge(json!({"metadata": {"labels": {names::INITIALIZED: "true"}}}));
        self.patch(Kind::Node, node, "mark it initialized", label).await.then_some(())?;
        self.advance_claim(node, claim, &["Initialized", "Ready"]).await?;
        self.inform(Kind::NodeClaim, claim, "Initialized", format!("Node {node} is taking pods"));
        Some(())
    }

    /// Makes these conditions true, and records what the node really has.
    async fn advance_claim(&mut self, node: &Arc<str>, claim: &Arc<str>, reached: &[&str]) -> Option<()> {
        let (object, of) = self.pair(node, claim)?;
        let mut conditions = of.status.conditions.clone();
        reached.iter().for_each(|condition| conditions.set(condition, Ok(()), of.meta.generation, self.now));
        let status = json!({"nodeName": node, "capacity": object.capacity, "allocatable": object.allocatable, "conditions": conditions});
        self.patch(Kind::NodeClaim, claim, "update its status", guarded_status(&of.meta, status)).await.then_some(())
    }
}

/// Whether the node lists each device that its pods request.
fn devices_are_advertised(node: &Node, claim: &NodeClaim) -> bool {
    let mut requested = claim.spec.resources.requests.extended.keys();
    requested.all(|name| {
        node.allocatable.get(name) > 0 || !(Hardware::is_device(name) || name.starts_with("vpc.amazonaws.com/"))
    })
}
