//! Takes a planned removal to its drain once its replacements are ready, or calls it off.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use plimsoll_cluster::Kind;
use plimsoll_cluster::objects::RemovalRecord;
use plimsoll_model::{Effect, RemovalReason, Taint, Time, names};
use plimsoll_planner::disrupt::{Doubt, confirm};
use plimsoll_sandbox::Session;
use serde_json::json;

use crate::Controller;
use crate::writes::guarded;

/// Nodes that were planned together are drained together, unless one's replacement is this slow.
const LONGEST_GATHERING: Duration = Duration::from_secs(180);
const FIRST_HOLD: Duration = Duration::from_secs(60);
const LONGEST_HOLD: Duration = Duration::from_secs(3600);

struct Pending {
    node: Arc<str>,
    claim: Arc<str>,
    record: RemovalRecord,
}

/// By claim: how often its removal has been called off.
#[derive(Default)]
pub struct CalledOff(BTreeMap<Arc<str>, u32>);

impl Controller {
    pub(crate) async fn advance_removals(&mut self) {
        if !self.is_due("removals", self.settings.timers.drain) || !self.reread_unsure_claims().await {
            return;
        }
        self.call_off_failed_removals().await;
        self.match_taints_to_removals().await;
        let mut pending = self.pending_removals();
        let is_served = |each: &Pending| {
            each.record
                .awaits
                .iter()
                .all(|claim| self.index.claims.get(claim).is_some_and(|claim| claim.is_initialized()))
        };
        let incomplete: BTreeSet<Time> =
            pending.iter().filter(|each| !is_served(each)).map(|each| each.record.since).collect();
        pending.retain(|each @ Pending { record, node, .. }| {
            let gathering = incomplete.contains(&record.since)
                && !record.awaits.is_empty()
                && self.now < record.since + LONGEST_GATHERING;
            let tainted = self.index.nodes.get(node).is_some_and(|node| node.has_taint(names::DISRUPTED));
            // By then the scheduler has finished binding pods to it.
            is_served(each)
                && tainted
                && !gathering
                && !self.awaits_policy(&each.claim)
                && self.now >= record.since + self.settings.timers.drain
        });
        if pending.is_empty() || !self.reread_unsure_claims().await {
            return;
        }
        let read = self.reread_pods(pending.iter().map(|each| each.node.clone()).collect()).await;
        pending.retain(|each| read.contains(&each.node));
        let snapshot = self.planning_snapshot();
        let reasons = pending.iter().map(|each| (each.node.clone(), each.record.reason)).collect();
        let mut session = Session::new(&self.policies.set, self.now);
        let mut doubts = confirm(&snapshot, &reasons, &mut session, &self.settings.planner);
        let usage = session.finish();
        self.report_policy_failures(usage);
        for each in pending {
            match doubts.remove(&each.node) {
                None => self.remove_claim(&each.claim, each.record.reason, &each.record.message).await,
                Some(Doubt::CallOff(why)) => self.call_off(&each, why).await,
                Some(Doubt::Wait) if self.now >= each.record.since + self.settings.registration_timeout * 2 => {
                    self.call_off(&each, "it waited too long for a node for its pods, or for the budget".into()).await
                }
                Some(Doubt::Wait) => {}
            }
        }
    }

    /// Whether a veto of the claim's pool may be about to load.
    fn awaits_policy(&self, claim: &str) -> bool {
        let pool =
            self.index.claims.get(claim).and_then(|claim| self.index.pools.get(claim.meta.label(names::NODE_POOL)?));
        pool.is_some_and(|pool| pool.policies.iter().any(|name| self.policies.is_changing(name)))
    }

    /// Runs before pods are planned again, which would otherwise replace the node at any price.
    pub(crate) async fn call_off_failed_removals(&mut self) {
        for each in self.pending_removals() {
            let lost =
                |claim: &&Arc<str>| self.index.claims.get(*claim).is_none_or(|claim| claim.meta.deleted.is_some());
            if let Some(claim) = each.record.awaits.iter().find(lost) {
                self.call_off(&each, format!("its replacement {claim} failed")).await;
            }
        }
    }

    /// A node that isn't being deleted has the taint exactly when its claim records a removal.
    pub(crate) async fn match_taints_to_removals(&mut self) {
        if self.index.claims.values().all(|claim| claim.removal.is_none())
            && self.index.nodes.values().all(|node| !node.has_taint(names::DISRUPTED))
        {
            return;
        }
        let mut patches = Vec::new();
        for (node, claim) in self.index.claimed_nodes() {
            let ending = node.meta.deleted.is_some() || claim.meta.deleted.is_some();
            if !ending && node.has_taint(names::DISRUPTED) != claim.removal.is_some() {
                let others = node.taints.iter().filter(|taint| taint.key != names::DISRUPTED).cloned();
                let own = claim.removal.as_ref().map(|_| Taint::new(names::DISRUPTED, "", Effect::NoSchedule));
                let patch = guarded(&node.meta, json!({"spec": {"taints": others.chain(own).collect::<Vec<_>>()}}));
                patches.push((node.meta.name.as_str().into(), patch));
            }
        }
        self.patch_all(Kind::Node, "change its taints", patches).await;
    }

    /// A call that arrives late, after the removal was called off, finds the claim changed and does nothing.
    pub(crate) async fn remove_claim(&mut self, claim: &Arc<str>, reason: RemovalReason, message: &str) {
        let version = self.index.meta(Kind::NodeClaim, claim).map(|meta| meta.resource_version.clone());
        if self.begin_termination(claim, &format!("{reason:?}"), version.as_deref()).await {
            self.inform(Kind::NodeClaim, claim, "DisruptionTerminating", format!("{reason:?}: {message}"));
        }
    }

    fn pending_removals(&self) -> Vec<Pending> {
        if self.index.claims.values().all(|claim| claim.removal.is_none()) {
            return Vec::new();
        }
        let living = self.index.claimed_nodes().filter(|(_, claim)| claim.meta.deleted.is_none());
        living
            .filter_map(|(node, claim)| {
                let record = claim.removal.clone()?;
                Some(Pending { node: node.meta.name.as_str().into(), claim: claim.meta.name.as_str().into(), record })
            })
            .collect()
    }

    async fn call_off(&mut self, Pending { node, claim, .. }: &Pending, why: String) {
        let Some(meta) = self.index.meta(Kind::NodeClaim, claim) else { return };
        let forget = guarded(meta, json!({"metadata": {"annotations": {names::REMOVAL: null}}}));
        if !self.patch(Kind::NodeClaim, claim, "call off its removal", forget).await {
            return;
        }
        self.set_taint(node, names::DISRUPTED, None).await;
        self.called_off.0.retain(|claim, _| self.index.claims.contains_key(claim));
        self.live.holds.retain(|claim, _| self.index.claims.contains_key(claim));
        let times = self.called_off.0.entry(claim.clone()).or_default();
        let until = self.now + (FIRST_HOLD * (1 << (*times).min(6))).min(LONGEST_HOLD);
        *times += 1;
        self.warn(Kind::Node, node, "DisruptionCalledOff", why.clone());
        self.live.holds.insert(claim.clone(), (until, why));
        self.batch.extend(self.now);
    }
}
