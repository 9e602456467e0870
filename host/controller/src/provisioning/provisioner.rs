//! Has a plan made when a batch of pending pods closes, and asks for its claims.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use plimsoll_cluster::{Kind, PodAssignments};
use plimsoll_model::{Phase, Plan, Purpose, Refusal, Snapshot, Time, names};

use super::claims::plan_standalone;
use super::launch_loops::scheduler_message;
use super::{ClaimNames, assignments, new_claim};
use crate::disruption::lost_replacement;
use crate::job::Question;
use crate::outbox::Outbox;
use crate::outcome::Decision;
use crate::reason::Reason;
use crate::reconciler::Reconciler;
use crate::signal::Signal;
use crate::world::{Basis, World};
use crate::{Action, Job, Outcome, Reply, Settings};

/// Pods are planned again this much less often if nothing has changed.
const UNCHANGED_REPLAN_FACTOR: u32 = 6;
/// How long a pod may fit a ready node without being bound before it is told.
const STUCK_AFTER: Duration = Duration::from_secs(60);

pub struct Provisioner {
    names: ClaimNames,
    /// When the last plan was begun, and on what.
    planned: (Time, Basis),
    /// Since when a plan has been due.
    due_since: Option<Time>,
    is_planning: bool,
    /// A policy refused a pod in the last plan, and may answer otherwise as time passes.
    is_refused: bool,
    /// A plan that waits for the claims to be settled.
    finished: Option<(Plan, Assumed)>,
    /// What the last plan noted, so that each is logged once.
    notices: BTreeSet<String>,
    /// By pending pod: since when it has fitted a ready node.
    fitting: BTreeMap<Arc<str>, Time>,
}

/// What a plan was made from.
pub struct Assumed {
    snapshot: Arc<Snapshot>,
    notices: Vec<String>,
    claims: u64,
    policies: u64,
}

impl Provisioner {
    pub fn new(settings: &Settings) -> Self {
        Self {
            names: ClaimNames::new(settings.seed, Action::Provision),
            planned: Default::default(),
            due_since: None,
            is_planning: false,
            is_refused: false,
            finished: None,
            notices: BTreeSet::new(),
            fitting: BTreeMap::new(),
        }
    }
}

impl Reconciler for Provisioner {
    const NAME: &'static str = "provisioning";
    type Tag = Assumed;

    fn reconcile(&mut self, world: &World, out: &mut Outbox<Assumed>) {
        if !world.claims.are_settled() {
            return;
        }
        if let Some((plan, assumed)) = self.finished.take() {
            self.is_planning = false;
            out.signal(Signal::PlanEnded);
            if (assumed.claims, assumed.policies) == (world.claims.epoch(), world.policies.generation) {
                self.commit(plan, assumed, world, out);
            } else {
                out.signal(Signal::ReplanNow);
            }
        } else if !self.is_planning && self.is_due(world, out) {
            self.start(world, out);
        }
    }

    fn on_outcome(&mut self, assumed: Assumed, outcome: Outcome, _: &World, out: &mut Outbox<Assumed>) {
        match outcome {
            Outcome::Done(Reply::Decided(Decision::Plan(plan), _)) => self.finished = Some((*plan, assumed)),
            _ => {
                self.is_planning = false;
                out.signal(Signal::PlanEnded);
            }
        }
    }
}

impl Provisioner {
    fn is_due(&mut self, world: &World, out: &mut Outbox<Assumed>) -> bool {
        let replan = world.settings.timers.replan;
        let (planned, basis) = &self.planned;
        let factor = if *basis == world.basis() && !self.is_refused { UNCHANGED_REPLAN_FACTOR } else { 1 };
        let due = world.batch.closes(&world.settings).unwrap_or(*planned + replan * factor);
        if world.now < due {
            out.wake_at(due);
            return false;
        }
        // These end in moments. Meanwhile a new policy's pods would go to other pools, and a node whose replacement
        // has failed would get another at any price.
        let mut named = world.index.pools.values().flat_map(|pool| &pool.policies);
        let should_wait = named.any(|name| world.policies.is_pending(name))
            || world.awaits_images()
            || world.index.claims.values().any(|claim| lost_replacement(&world.index, claim).is_some());
        let has_waited = world.now >= *self.due_since.get_or_insert(world.now) + replan * 2;
        (has_waited || !should_wait) && !world.awaits_class()
    }

    fn start(&mut self, world: &World, out: &mut Outbox<Assumed>) {
        let index = &world.index;
        if let Some(closes) = world.batch.closes(&world.settings) {
            tracing::debug!(closed_at_ms = closes.0, pending = index.unbound_pods.len(), "a batch has closed");
        }
        let is_leaving = index.claims.values().any(|claim| claim.meta.deleted.is_some() || claim.removal.is_some())
            || index.nodes.values().any(|node| node.has_taint(names::DISRUPTED));
        if index.unbound_pods.is_empty() && !is_leaving && !world.has_standing_demand() {
            self.fitting.clear();
            world.metrics.unschedulable.set(0);
            out.signal(Signal::PlanStarted);
            out.signal(Signal::Assign(PodAssignments::default()));
            out.signal(Signal::PlanEnded);
        } else {
            let mut notices = Vec::new();
            let snapshot = world.planning_snapshot(&mut notices);
            let job = Job::decide(world, Question::Provision, snapshot.clone(), world.settings.planner.clone());
            let assumed =
                Assumed { snapshot, notices, claims: world.claims.epoch(), policies: world.policies.generation };
            if out.send_tagged(job, assumed).is_err() {
                return;
            }
            self.is_planning = true;
            out.signal(Signal::PlanStarted);
        }
        (self.planned, self.due_since) = ((world.now, world.basis()), None);
    }

    fn commit(
        &mut self,
        mut plan: Plan,
        Assumed { snapshot, notices, .. }: Assumed,
        world: &World,
        out: &mut Outbox<Assumed>,
    ) {
        world.metrics.unschedulable.set(plan.unschedulable.len() as i64);
        world.metrics.audited(&plan);
        self.is_refused = plan.unschedulable.iter().any(|each| matches!(*each.refusal, Refusal::Policy { .. }));
        let faults = plan.audit_faults.iter().map(|fault| format!("audit: {fault}"));
        let notices: BTreeSet<String> = notices.into_iter().chain(plan.notices.iter().cloned()).chain(faults).collect();
        for notice in notices.difference(&self.notices) {
            tracing::warn!("{notice}");
        }
        self.notices = notices;
        for unplaced in &plan.unschedulable {
            let message = format!("{:?}: {}", unplaced.refusal.reason(), unplaced.refusal);
            out.warn(Kind::Pod, &unplaced.pod, Reason::FailedScheduling, message);
        }
        self.tell_stuck_pods(&snapshot, &plan, world, out);
        for (purpose, why) in &plan.unfilled {
            let (kind, key) = match purpose {
                Purpose::Replicas(pool) => (Kind::NodePool, pool),
                Purpose::Claim(claim) => (Kind::NodeClaim, claim),
                Purpose::Buffer(buffer) => (Kind::CapacityBuffer, buffer),
                Purpose::Pods => continue,
            };
            out.warn(kind, key, Reason::FailedScheduling, why.clone());
        }
        out.signal(Signal::Buffers(plan.buffers));
        for launch in plan.launch.extract_if(.., |launch| matches!(launch.purpose, Purpose::Claim(_))) {
            if let Some(effect) = plan_standalone(launch, &snapshot, world, &mut self.names) {
                out.send(effect);
            }
        }
        let claims: Vec<_> =
            plan.launch.into_iter().filter_map(|launch| new_claim(launch, &snapshot, world, &mut self.names)).collect();
        out.signal(Signal::Assign(assignments(&snapshot, &plan.place, &claims)));
        out.signal(Signal::CreateClaims(claims));
    }

    /// Those that seem to fit a ready node, and that the scheduler keeps refusing.
    fn tell_stuck_pods(&mut self, snapshot: &Snapshot, plan: &Plan, world: &World, out: &mut Outbox<Assumed>) {
        let ready: BTreeSet<&str> =
            snapshot.nodes.iter().filter(|node| node.phase == Phase::Ready).map(|node| &*node.name).collect();
        let before = std::mem::take(&mut self.fitting);
        for each in &plan.place {
            if !ready.contains(&*each.node) || !world.index.unbound_pods.contains(&each.pod) {
                continue;
            }
            let since = before.get(&each.pod).copied().unwrap_or(world.now);
            self.fitting.insert(each.pod.clone(), since);
            if world.now >= since + STUCK_AFTER {
                let message = format!(
                    "it fits {} as far as Plimsoll can tell, so another node would not help. The scheduler says: {}",
                    each.node,
                    scheduler_message(&world.index, &each.pod)
                );
                out.warn(Kind::Pod, &each.pod, Reason::FailedScheduling, message);
            }
        }
    }
}
