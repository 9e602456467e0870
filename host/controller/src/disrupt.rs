//! Asks the planner which nodes should go, and starts their removal.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use plimsoll_cluster::Kind;
use plimsoll_cluster::objects::RemovalRecord;
use plimsoll_model::{Node, Phase, Plan, RemovalReason, Snapshot, Time, names};
use plimsoll_planner::disrupt::Review;
use plimsoll_sandbox::Session;
use serde_json::json;

use crate::Controller;
use crate::writes::guarded;

/// A search that found nothing is repeated this often on an unchanged cluster, since prices and addresses move.
const SEARCH_AGAIN: Duration = Duration::from_secs(900);
/// A move that takes longer is stuck, and doesn't hold up the next.
const LONGEST_MOVE: Duration = Duration::from_secs(600);
/// How soon a node is told a new reason for staying, and how soon the same one. Events last an hour.
const RETELL: [Duration; 2] = [Duration::from_secs(300), Duration::from_secs(1800)];

#[derive(Default)]
pub struct Passes {
    round: u32,
    caution: crate::caution::Caution,
    /// The digest of the last review that led to no removal, and when it was made.
    fruitless: Option<(u64, Time)>,
    /// By node: what it was last told, whether that was an obstacle, and when.
    told: BTreeMap<Arc<str>, (String, bool, Time)>,
}

impl Passes {
    /// For a change that the digest doesn't cover.
    pub fn search_again(&mut self) {
        self.fruitless = None;
    }

    /// For a change that nodes should hear of at once.
    pub fn tell_again(&mut self) {
        self.search_again();
        self.told.clear();
    }
}

impl Controller {
    pub(crate) async fn disrupt(&mut self) {
        // Pods that are between nodes make the cluster look emptier than it is.
        let unsettled = self.batch.is_open() || self.turns_are_under_way() || !self.cni_is_known();
        if unsettled
            || self.index.claims.is_empty()
            || !self.reread_unsure_claims().await
            || !self.is_due("disrupt", self.spaced(self.settings.timers.disruption))
        {
            return;
        }
        let snapshot = self.planning_snapshot();
        let move_under_way = self.is_moving();
        let doublings = if move_under_way { 0 } else { self.passes.caution.judge(&snapshot) };
        let options = plimsoll_planner::Options {
            round: self.passes.round,
            move_under_way,
            doublings,
            ..self.settings.planner.clone()
        };
        let started = Instant::now();
        let mut session = Session::new(&self.policies.set, self.now);
        let review = Review::new(&snapshot, &mut session, &options);
        let digest = review.digest() ^ u64::from(move_under_way);
        let repeated = self.passes.fruitless.is_some_and(|(last, at)| last == digest && self.now < at + SEARCH_AGAIN);
        let plan = (!repeated).then(|| review.plan(&mut session, &options));
        let usage = session.finish();
        self.report_policy_failures(usage);
        let Some(plan) = plan else { return };
        self.metrics.searched(&plan, started.elapsed());
        self.passes.round = self.passes.round.wrapping_add(1);
        self.passes.fruitless = plan.remove.is_empty().then_some((digest, self.now));
        plan.notices.iter().filter(|notice| notice.starts_with("audit:")).for_each(|notice| tracing::warn!("{notice}"));
        self.tell_why_nodes_stay(&snapshot, &plan);
        if !plan.remove.is_empty() {
            self.passes.caution.note(&snapshot, &plan);
            let names = self.name_claims(&plan);
            self.begin_removals(&snapshot, &plan, &names).await;
            // A replacement for a removal that isn't on record would only add to the bill.
            let is_sure = self.reread_unsure_claims().await;
            let leaving: BTreeSet<&str> = self
                .index
                .claimed_nodes()
                .filter(|(_, claim)| claim.removal.is_some() || claim.meta.deleted.is_some())
                .map(|(node, _)| node.meta.name.as_str())
                .collect();
            let needs_node = |pod: &Arc<str>| {
                self.index
                    .pods
                    .get(pod)
                    .is_some_and(|pod| pod.node.as_deref().is_none_or(|node| leaving.contains(node)))
            };
            let needed = plan
                .launch
                .iter()
                .zip(names)
                .filter(|(launch, _)| is_sure && launch.pods.iter().any(needs_node))
                .collect();
            self.carry_out(&snapshot, &plan, needed).await;
            self.launch_and_replan(false).await;
        }
    }

    /// Two moves at once would take each other's room.
    fn is_moving(&self) -> bool {
        let mut removals = self.index.claims.values().filter_map(|claim| claim.removal.as_ref());
        removals
            .any(|removal| removal.reason == RemovalReason::Underutilized && self.now < removal.since + LONGEST_MOVE)
    }

    /// Each removal is on record before its node is tainted or a replacement is claimed, so a restart can undo it.
    async fn begin_removals(&mut self, snapshot: &Snapshot, plan: &Plan, new_claims: &[Arc<str>]) {
        let nodes: BTreeMap<&str, _> = snapshot.nodes.iter().map(|node| (&*node.name, node)).collect();
        let launched = plan
            .launch
            .iter()
            .zip(new_claims)
            .flat_map(|(launch, claim)| launch.pods.iter().map(move |pod| (pod, claim)));
        let starting = plan.place.iter().filter_map(|each| {
            let node = nodes.get(&*each.node).filter(|node| node.phase == Phase::Starting)?;
            Some((&each.pod, node.claim.as_ref()?))
        });
        let mut awaited: BTreeMap<Arc<str>, BTreeSet<Arc<str>>> = BTreeMap::new();
        for (pod, claim) in launched.chain(starting) {
            if let Some(node) = self.index.pods.get(pod).and_then(|pod| pod.node.clone()) {
                awaited.entry(node).or_default().insert(claim.clone());
            }
        }
        let mut records = Vec::new();
        for removal in &plan.remove {
            let Some(claim) = nodes.get(&*removal.node).and_then(|node| node.claim.as_ref()) else { continue };
            if removal.at_once {
                self.remove_claim(claim, removal.reason, &removal.message).await;
                continue;
            }
            let awaits = awaited.remove(&removal.node).unwrap_or_default();
            self.metrics.decided(removal.reason, !awaits.is_empty());
            if !awaits.is_empty() {
                let replacements = plimsoll_model::some_of(&awaits, 3, ", ");
                let message = format!("{:?}: {}; waiting for {replacements}", removal.reason, removal.message);
                self.inform(Kind::Node, &removal.node, "DisruptionLaunching", message);
            }
            let (reason, message) = (removal.reason, removal.message.clone());
            let record = RemovalRecord { version: RemovalRecord::VERSION, reason, message, since: self.now, awaits };
            let patch = json!({"metadata": {"annotations": {names::REMOVAL: json!(record).to_string()}}});
            records.extend(self.index.meta(Kind::NodeClaim, claim).map(|meta| (claim.clone(), guarded(meta, patch))));
        }
        self.patch_all(Kind::NodeClaim, "record its removal", records).await;
        self.match_taints_to_removals().await;
    }

    fn tell_why_nodes_stay(&mut self, snapshot: &Snapshot, plan: &Plan) {
        let is_new = |node: &&Node| {
            node.phase == Phase::Starting
                || node.initialized_at.is_some_and(|at| self.now < at + self.settings.timers.settle)
        };
        let starting: BTreeSet<_> = snapshot.nodes.iter().filter(is_new).map(|node| &node.name).collect();
        self.passes.told.retain(|node, _| self.index.nodes.contains_key(node));
        for keep in plan.keep.iter().filter(|keep| !starting.contains(&keep.node)) {
            let knows = self.passes.told.get(&keep.node).is_some_and(|(message, blocked, at)| {
                *blocked == keep.blocked && self.now < *at + RETELL[usize::from(*message == keep.message)]
            });
            if !knows {
                let reason = if keep.blocked { "DisruptionBlocked" } else { "Unconsolidatable" };
                self.inform(Kind::Node, &keep.node, reason, keep.message.clone());
                self.passes.told.insert(keep.node.clone(), (keep.message.clone(), keep.blocked, self.now));
            }
        }
    }
}
