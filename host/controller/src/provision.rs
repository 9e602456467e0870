//! Batches pending pods, plans for them, and writes a NodeClaim for each launch.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use plimsoll_cluster::api::ApiError;
use plimsoll_cluster::objects::LaunchRecord;
use plimsoll_cluster::{Kind, Seats};
use plimsoll_model::{Launch, NodePool, Operator, Plan, Requirement, Snapshot, Time, format_duration, names};
use plimsoll_sandbox::Session;
use serde_json::{Value, json};

use crate::launch::scouts_first;
use crate::writes::{WAVE, concurrently, owner};
use crate::{Basis, Controller, Settings};

/// Pods are planned again this much less often if nothing has changed. A benched policy comes back unannounced.
const UNCHANGED_REPLAN_FACTOR: u32 = 6;
/// Plans in one step. Each after the first replaces launches that EC2 has just refused.
const MOST_PASSES: usize = 6;

#[derive(Default)]
pub struct Batch {
    /// When it opened, and when it last grew.
    open: Option<(Time, Time)>,
    planned: Time,
    basis: Basis,
    /// What the last plan noted, so that each is logged once.
    notices: BTreeSet<String>,
}

/// A launch, and the name of its claim.
type Named<'a> = (&'a Launch, Arc<str>);

impl Batch {
    pub fn is_open(&self) -> bool {
        self.open.is_some()
    }

    pub fn closes(&self, settings: &Settings) -> Option<Time> {
        self.open.map(|(opened, grew)| (grew + settings.batch_idle).min(opened + settings.batch_max))
    }

    pub fn has_planned(&self) -> bool {
        self.planned != Time::default()
    }

    /// Has the next plan made without waiting for more pods.
    pub fn close_now(&mut self) {
        self.open = Some(Default::default());
    }

    pub fn extend(&mut self, now: Time) {
        self.open = Some((self.open.map_or(now, |(opened, _)| opened), now));
    }
}

impl Controller {
    pub(crate) async fn provision(&mut self) {
        let closed = match self.batch.closes(&self.settings) {
            Some(closes) => self.now >= closes,
            None if self.loops.has_released(self.now) => true,
            None => {
                let factor = if self.batch.basis == self.basis() { UNCHANGED_REPLAN_FACTOR } else { 1 };
                self.now >= self.batch.planned + self.settings.timers.replan * factor
            }
        };
        // A NodePolicy that was just created is given a moment to load, before its pools' pods go to other pools.
        let mut named = self.index.pools.values().flat_map(|pool| &pool.policies);
        let waited_since = self.batch.open.map_or(self.batch.planned, |(opened, _)| opened);
        let closed = closed
            && (self.now >= waited_since + self.settings.timers.replan * 2
                || !named.any(|name| self.policies.is_pending(name)));
        if let Some(closes) = self.batch.closes(&self.settings).filter(|_| closed) {
            tracing::debug!(closed_at_ms = closes.0, pending = self.index.unbound_pods.len(), "a batch has closed");
        }
        self.launch_and_replan(closed).await;
    }

    pub(crate) async fn launch_and_replan(&mut self, plan_anyway: bool) {
        let mut plan_now = self.launch_claims().await || plan_anyway;
        for _ in 0..MOST_PASSES {
            if !plan_now {
                return;
            }
            self.call_off_failed_removals().await;
            if !self.reread_unsure_claims().await {
                return self.batch.close_now();
            }
            (self.batch.open, self.batch.planned, self.batch.basis) = (None, self.now, self.basis());
            plan_now = self.plan_and_claim().await;
            plan_now |= self.launch_claims().await;
        }
    }

    /// Returns whether a launch was refused.
    async fn plan_and_claim(&mut self) -> bool {
        let leaving = self.index.claims.values().any(|claim| claim.meta.deleted.is_some() || claim.removal.is_some())
            || self.index.nodes.values().any(|node| node.has_taint(names::DISRUPTED));
        if self.index.unbound_pods.is_empty() && !leaving {
            self.live.seats = Seats::default();
            self.loops.clear();
            self.metrics.unschedulable.set(0);
            return false;
        }
        let mut notices = Vec::new();
        let snapshot = self.snapshot_with(&mut notices);
        let started = Instant::now();
        let mut session = Session::new(&self.policies.set, self.now);
        let plan = plimsoll_planner::provision(&snapshot, &mut session, &self.settings.planner);
        let usage = session.finish();
        self.metrics.planned(&plan, started.elapsed());
        self.report_policy_failures(usage);
        let notices: BTreeSet<String> = notices.into_iter().chain(plan.notices.iter().cloned()).collect();
        notices.difference(&self.batch.notices).for_each(|notice| tracing::warn!("{notice}"));
        self.batch.notices = notices;
        let names = self.name_claims(&plan);
        self.carry_out(&snapshot, &plan, plan.launch.iter().zip(names).collect()).await
    }

    pub(crate) fn planning_snapshot(&mut self) -> Snapshot {
        self.snapshot_with(&mut Vec::new())
    }

    pub(crate) fn snapshot_with(&mut self, notices: &mut Vec<String>) -> Snapshot {
        let mut snapshot = Snapshot { limits: self.settings.limits.clone(), ..self.view().snapshot(notices) };
        self.rejections.withhold_pools(&mut snapshot, self.now);
        self.policies.withhold_pools(&mut snapshot);
        self.loops.hold_back(&mut snapshot, &self.index);
        snapshot
    }

    /// A name for each launch's claim.
    pub(crate) fn name_claims(&mut self, plan: &Plan) -> Vec<Arc<str>> {
        let name = |launch: &Launch| {
            // No vowels, as in the names that Kubernetes generates.
            let letters = (0..5).filter_map(|_| self.random.choice(b"bcdfghjklmnpqrstvwxz2456789"));
            format!("{}-{}", launch.pool, letters.map(|&letter| char::from(letter)).collect::<String>()).into()
        };
        plan.launch.iter().map(name).collect()
    }

    /// Seats the plan's pods, and writes these of its claims. Returns whether a launch was refused.
    pub(crate) async fn carry_out(&mut self, snapshot: &Snapshot, plan: &Plan, launches: Vec<Named<'_>>) -> bool {
        let claim_of: BTreeMap<&str, &Arc<str>> =
            snapshot.nodes.iter().filter_map(|node| Some((&*node.name, node.claim.as_ref()?))).collect();
        self.live.seats = Seats::default();
        for placed in plan.place.chunk_by(|one, next| one.node == next.node) {
            if let Some(claim) = claim_of.get(&*placed[0].node) {
                self.live.seats.assign(claim, placed.iter().map(|each| &each.pod));
            }
        }
        // A large batch takes seconds to write, so its first launches don't wait for the rest.
        let (scouts, rest) = scouts_first(launches, |(launch, _)| Some(launch.first()));
        self.create_claims(snapshot, scouts).await;
        let refused = !rest.is_empty() && self.launch_claims().await;
        self.create_claims(snapshot, rest).await;
        for unplaced in &plan.unschedulable {
            self.warn(
                Kind::Pod,
                &unplaced.pod,
                "FailedScheduling",
                format!("{:?}: {}", unplaced.refusal.reason(), unplaced.refusal),
            );
        }
        for (pod, message) in self.loops.stuck(snapshot, plan, &self.index) {
            self.warn(Kind::Pod, &pod, "FailedScheduling", message);
        }
        refused
    }

    async fn create_claims(&mut self, snapshot: &Snapshot, launches: Vec<Named<'_>>) {
        for wave in launches.chunks(WAVE) {
            let mut claims = Vec::new();
            for (launch, name) in wave {
                let Some(pool) = snapshot.pools.iter().find(|pool| pool.name == launch.pool) else { continue };
                let token = format!("{:032x}", self.random.u128(..));
                claims.push((self.claim(name, token, launch, pool), name, launch));
            }
            let cluster = &self.cluster;
            let calls = claims.into_iter().map(|(claim, name, launch)| async move {
                (cluster.create(Kind::NodeClaim, claim).await, name, launch)
            });
            let mut any_made = false;
            for (reply, name, launch) in concurrently(calls).await {
                any_made |= self.note_created(name, launch, reply);
            }
            // The API server may be away, and each call would wait out its time-out.
            if !any_made && !self.reread_unsure_claims().await {
                return;
            }
        }
    }

    fn note_created(&mut self, name: &Arc<str>, launch: &Launch, reply: Result<String, ApiError>) -> bool {
        if let Err(error) = &reply {
            self.warn(Kind::NodePool, &launch.pool, "FailedCreate", format!("can't create a NodeClaim: {error}"));
        }
        if !self.absorb(Kind::NodeClaim, name, "create it", reply) {
            // So that the next plan isn't skipped as having nothing new.
            self.batch.basis = Basis::default();
            return false;
        }
        self.metrics.created(&launch.pool);
        self.loops.note_launch(name, &launch.pods);
        self.live.seats.assign(name, &launch.pods);
        for pod in &launch.pods {
            self.inform(Kind::Pod, pod, "Nominated", format!("Pod should schedule on: nodeclaim/{name}"));
        }
        true
    }

    fn claim(&self, name: &str, client_token: String, launch: &Launch, pool: &NodePool) -> Value {
        let record = LaunchRecord {
            version: LaunchRecord::VERSION,
            client_token,
            class: pool.class.fingerprint.clone(),
            options: launch.options.clone(),
            debits: launch.debits.clone(),
            pods: launch.pods.clone(),
            policies: launch.policies.clone(),
        };
        let mut annotations = pool.annotations.clone();
        annotations.insert(names::LAUNCH_RECORD.into(), json!(record).to_string());
        let origin = plimsoll_planner::disrupt::origin(pool, &Session::new(&self.policies.set, self.now));
        annotations.insert(names::ORIGIN.into(), json!(origin).to_string());
        let requirements = [
            Requirement::new(
                names::INSTANCE_TYPE,
                Operator::In,
                launch.options.iter().map(|option| &option.instance_type),
            ),
            Requirement::new(names::ZONE, Operator::In, launch.options.iter().map(|option| &option.zone)),
            Requirement::equals(names::CAPACITY_TYPE, launch.capacity_type.label()),
        ];
        let mut spec = json!({
            "nodeClassRef": {"group": "karpenter.k8s.aws", "kind": Kind::NodeClass.name(), "name": pool.class.name},
            "requirements": requirements,
            "resources": {"requests": launch.requests},
            "taints": pool.taints,
            "startupTaints": pool.startup_taints,
            "expireAfter": pool.expire_after.map_or("Never".into(), format_duration),
        });
        if let Some(period) = pool.termination_grace_period {
            spec["terminationGracePeriod"] = format_duration(period).into();
        }
        json!({
            "apiVersion": Kind::NodeClaim.api_version(),
            "kind": Kind::NodeClaim.name(),
            "metadata": {
                "name": name,
                "labels": launch.labels,
                "annotations": annotations,
                "finalizers": [names::TERMINATION_FINALIZER],
                "ownerReferences": Vec::from_iter(self.index.meta(Kind::NodePool, &pool.name).map(|meta| owner(Kind::NodePool, meta))),
            },
            "spec": spec,
        })
    }
}
