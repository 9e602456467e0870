//! Keeps what NodeClaims and node classes record in line with the facts.

use std::collections::BTreeMap;
use std::sync::Arc;

use plimsoll_cluster::Kind;
use plimsoll_cluster::api::Patch;
use plimsoll_cluster::objects::{NodeClaim, Object};
use plimsoll_model::{Node, Origin, Resources, Snapshot, names};
use plimsoll_planner::disrupt::{Drift, drift, origin};
use plimsoll_sandbox::Session;
use serde_json::{Map, Value, json};

use crate::Controller;
use crate::writes::{guarded, guarded_status};

/// Stands for a hash under which Karpenter had already found drift.
const OUTDATED: &str = "outdated";

fn stamp(claim: &Object<NodeClaim>, origin: &Origin) -> Patch {
    guarded(&claim.meta, json!({"metadata": {"annotations": {names::ORIGIN: json!(origin).to_string()}}}))
}

impl Controller {
    pub(crate) async fn update_claims(&mut self, snapshot: &Snapshot) {
        self.live.pod_events.retain(|node, _| self.index.nodes.contains_key(node));
        let session = Session::new(&self.policies.set, self.now);
        let (mut stamps, mut statuses) = (Vec::new(), Vec::new());
        for node in &snapshot.nodes {
            let Some((life, (name, claim))) =
                node.life.as_ref().zip(node.claim.as_ref().and_then(|name| self.index.claims.get_key_value(name)))
            else {
                continue;
            };
            if claim.meta.deleted.is_some() || !self.retries.allows(name, self.now) {
                continue;
            }
            let pool = snapshot
                .pools
                .iter()
                .find(|pool| node.pool() == Some(&pool.name))
                .filter(|pool| self.policies.are_as_written(&pool.policies));
            // A claim that Karpenter made is taken as it stands, so taking over drifts nothing.
            if let Some(pool) = pool.filter(|_| claim.meta.annotation(names::ORIGIN).is_none()) {
                let mut adopted = origin(pool, &session);
                for (hash, outdated) in
                    [(&mut adopted.pool, life.outdated_pool), (&mut adopted.class, life.outdated_class)]
                {
                    if outdated {
                        *hash = OUTDATED.into();
                    }
                }
                stamps.push((name.clone(), stamp(claim, &adopted)));
                continue;
            }
            let stored = claim.meta.annotation(names::ORIGIN).and_then(Origin::read);
            if let Some(upgraded) = life.origin.as_ref().filter(|origin| stored.as_ref() != Some(origin)) {
                stamps.push((name.clone(), stamp(claim, upgraded)));
                continue;
            }
            if claim.is_initialized() {
                let status = self.status_changes(node, claim, pool.map(|pool| drift(snapshot, node, pool, &session)));
                statuses
                    .extend((!status.is_empty()).then(|| (name.clone(), guarded_status(&claim.meta, status.into()))));
            }
        }
        drop(session);
        self.patch_all(Kind::NodeClaim, "record its origin", stamps).await;
        self.patch_all(Kind::NodeClaim, "update its status", statuses).await;
    }

    /// `drift` is `None` where it can't be told.
    fn status_changes(
        &self,
        node: &Node,
        claim: &Object<NodeClaim>,
        drift: Option<Option<Drift>>,
    ) -> Map<String, Value> {
        let mut changes = Map::new();
        if let Some(real) = self.index.nodes.get(&node.name) {
            let sides = [
                ("capacity", &claim.status.capacity, &real.capacity),
                ("allocatable", &claim.status.allocatable, &real.allocatable),
            ];
            for (field, recorded, reported) in sides {
                let stale = reported.iter().filter(|&(name, amount)| recorded.get(name) != amount);
                let corrected: BTreeMap<_, _> =
                    stale.map(|(name, amount)| (name, Resources::format_amount(name, amount))).collect();
                changes.extend((!corrected.is_empty()).then(|| (field.into(), json!(corrected))));
            }
        }
        let seconds = |time: plimsoll_model::Time| time.0 / 1000;
        let event = self.live.pod_events.get(&node.name).copied();
        if event.map(seconds) > claim.status.last_pod_event_time.map(seconds) {
            changes.insert("lastPodEventTime".into(), json!(event));
        }
        let mut conditions = claim.status.conditions.clone();
        match drift {
            Some(Some(Drift { reason, message })) => {
                conditions.put("Drifted", true, (reason, &message), claim.meta.generation, self.now)
            }
            Some(None) => conditions.0.retain(|condition| condition.kind != "Drifted"),
            None => {}
        }
        if conditions != claim.status.conditions {
            changes.insert("conditions".into(), json!(conditions));
        }
        changes
    }

    /// A node class that is deleted stays until its last claim and its instance profiles have gone.
    pub(crate) async fn hold_classes(&mut self) {
        let (mut patches, mut waiting, mut ended) = (Vec::new(), Vec::new(), Vec::new());
        for (name, class) in self.index.classes.iter().filter(|(name, _)| self.retries.allows(name, self.now)) {
            let users = || {
                let readable = self.index.claims.values().filter(|claim| claim.spec.node_class_ref.name == **name);
                let unreadable = self.index.unreadable(Kind::NodeClaim);
                let unreadable =
                    unreadable.filter(|claim| claim.class.as_ref().is_none_or(|class| class.name == **name));
                readable.map(|claim| &claim.meta.name).chain(unreadable.map(|claim| &claim.meta.name))
            };
            let (deleted, held) =
                (class.meta.deleted.is_some(), class.meta.finalizers.iter().any(|own| own == names::CLASS_FINALIZER));
            if deleted && users().next().is_some() {
                waiting.push((
                    Arc::clone(name),
                    format!("it is deleted once these NodeClaims are: {}", plimsoll_model::some_of(users(), 5, ", ")),
                ));
            } else if deleted && self.facts.is_resolving(name) {
                // That may make its instance profile again.
                continue;
            } else if deleted == held {
                ended.extend((deleted && class.unresolved.role.is_some()).then(|| name.clone()));
                let others =
                    class.meta.finalizers.iter().map(String::as_str).filter(|own| *own != names::CLASS_FINALIZER);
                let finalizers: Vec<_> = others.chain((!deleted).then_some(names::CLASS_FINALIZER)).collect();
                patches.push((name.clone(), guarded(&class.meta, json!({"metadata": {"finalizers": finalizers}}))));
            }
        }
        for class in ended {
            let deleted = self.cloud.delete_instance_profiles(&self.settings.cluster.name, &class).await;
            if self.retries.note(&class, "delete its instance profiles", deleted, self.now).is_none() {
                patches.retain(|(name, _)| *name != class);
            }
        }
        for (class, message) in waiting {
            self.inform(Kind::NodeClass, &class, "WaitingOnNodeClaimTermination", message);
        }
        self.patch_all(Kind::NodeClass, "change its finalizers", patches).await;
    }
}
