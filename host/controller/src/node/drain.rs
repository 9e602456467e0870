//! Evicts the pods of nodes that are being terminated, a tier at a time.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use plimsoll_cluster::objects::{Meta, Node, NodeClaim, Object, Pod};
use plimsoll_cluster::write::Edit;
use plimsoll_cluster::{Kind, Surge, SurgeObstacle};
use plimsoll_model::{CapacityType, Owner, Taint, Time, names, some_of};

use super::drain_order::DrainOrders;
use crate::disruption::on_standby;
use crate::effect::Key;
use crate::outbox::Outbox;
use crate::reason::Reason;
use crate::reconciler::Reconciler;
use crate::signal::Signal;
use crate::timers::Interval;
use crate::world::World;
use crate::{Action, Effect, Outcome, Rejection};

/// A pod that lingers this long past its deletion is taken to be on a kubelet that has gone.
const STUCK_AFTER: Duration = Duration::from_secs(60);
/// On a spot node that EC2 may be taking back, a pod waits no longer than this for its successor.
const MAX_SPOT_SURGE: Duration = Duration::from_secs(90);
/// After this long, a wait for a successor is reported.
const SLOW_SURGE: Duration = Duration::from_secs(300);
/// The priority of `system-cluster-critical`.
const CRITICAL: i32 = 2_000_000_000;
const NO_LOAD_BALANCERS: &str = "node.kubernetes.io/exclude-from-external-load-balancers";

/// A deleted claim, or a deleted node of ours that has lost its claim.
#[derive(Clone, Copy)]
pub struct Terminating<'a> {
    pub node: Option<&'a Object<Node>>,
    pub claim: Option<&'a Object<NodeClaim>>,
}

impl<'a> Terminating<'a> {
    pub fn all(world: &'a World) -> Vec<Self> {
        let index = &world.index;
        let mut metas =
            index.claims.values().map(|claim| &claim.meta).chain(index.nodes.values().map(|node| &node.meta));
        if !metas.any(|meta| meta.deleted.is_some()) {
            return Vec::new();
        }
        let ownership = index.ownership();
        let is_held = |meta: &Meta| meta.deleted.is_some() && meta.has_finalizer(names::TERMINATION_FINALIZER);
        let is_terminating = |each: &Self| match (each.node, each.claim) {
            // A Node that can't be read can't be drained.
            (None, Some(claim)) if index.unreadable_node(claim).is_some() && !each.is_overdue(world.now) => false,
            (_, Some(claim)) => is_held(&claim.meta),
            (Some(node), None) => is_held(&node.meta) && ownership.is_orphan(node),
            (None, None) => false,
        };
        index.paired().into_iter().map(|(node, claim)| Self { node, claim }).filter(is_terminating).collect()
    }

    /// When its drain ends, whatever is left.
    pub fn deadline(self) -> Option<Time> {
        self.claim?.deadline
    }

    /// Whether it is a spot node that Plimsoll didn't choose to remove.
    pub fn may_be_reclaimed(self) -> bool {
        self.claim.is_some_and(|claim| {
            claim.removal.is_none() && claim.meta.label(names::CAPACITY_TYPE) == Some(CapacityType::Spot.label())
        })
    }

    pub fn is_overdue(self, now: Time) -> bool {
        self.deadline().is_some_and(|deadline| now >= deadline)
    }
}

/// Those that a node's termination waits for.
pub fn pods_left<'a>(node: &str, world: &'a World) -> impl Iterator<Item = (&'a Arc<str>, &'a Object<Pod>)> + use<'a> {
    world.index.pods_on(node).filter(|(_, pod)| {
        let is_going = |deleted: Time| world.now < deleted + STUCK_AFTER && pod.shape.owner != Owner::Node;
        !pod.finished && pod.meta.deleted.map_or(pod.shape.is_drained(), is_going)
    })
}

#[derive(Default)]
pub struct Drain {
    /// By pod: why its last eviction failed.
    refusals: BTreeMap<Arc<str>, String>,
    /// Pods whose Deployments may not be patched.
    not_surged: BTreeSet<Arc<str>>,
    orders: DrainOrders,
    reports: Interval,
}

pub enum Step {
    Order,
    Evict { pod: Arc<str>, event: Signal },
    Surge { pod: Arc<str>, event: Signal },
}

impl Reconciler for Drain {
    const NAME: &'static str = "drain";
    type Tag = Step;

    fn reconcile(&mut self, world: &World, out: &mut Outbox<Step>) {
        let terminating = Terminating::all(world);
        if terminating.is_empty() {
            self.orders = DrainOrders::default();
            return self.refusals.clear();
        }
        self.refusals.retain(|pod, _| world.index.pods.contains_key(pod));
        self.not_surged.retain(|pod| world.index.pods.contains_key(pod));
        self.orders.ask(&terminating, world, out);
        let closed: BTreeSet<&str> = on_standby(&world.index).map(|(_, claim)| claim.meta.name.as_str()).collect();
        let reports = self.reports.is_due(world.now, world.settings.timers.drain);
        let mut due = Vec::new();
        for each in terminating {
            let Some(node) = each.node else { continue };
            if close(node, out) {
                let obstacles = self.sort_pods(node, each, &closed, &mut due, world, out);
                if reports && !obstacles.is_empty() {
                    out.warn(Kind::Node, &node.meta.name, Reason::FailedDraining, some_of(obstacles, 3, "; "));
                }
            }
        }
        // Successors are scheduled in the order of eviction, which should be the one that the plan assumed.
        due.sort_by_cached_key(|(key, pod)| (plimsoll_planner::turn(&pod.shape, None), *key));
        for (key, pod) in due {
            if !out.has_room(Action::Evict) {
                break;
            }
            let message = format!("Evicted pod: Node {} is being terminated", pod.node.as_deref().unwrap_or_default());
            let event = Signal::inform(Kind::Pod, &pod.meta, Reason::Evicted, message);
            let _ = out.send_tagged(Effect::evict(&pod.meta), Step::Evict { pod: key.clone(), event });
        }
    }

    fn on_outcome(&mut self, step: Step, outcome: Outcome, world: &World, out: &mut Outbox<Step>) {
        match (step, outcome.error(), outcome) {
            (Step::Order, _, outcome) => self.orders.on_outcome(outcome),
            (Step::Evict { pod, event }, None, _) => {
                self.refusals.remove(&pod);
                world.metrics.evicted.inc();
                out.signal(event);
                out.signal(Signal::Moved);
            }
            (Step::Evict { .. }, _, Outcome::Refused(Rejection::NotFound | Rejection::Conflict)) => {}
            (Step::Evict { pod, .. }, Some(error), _) => {
                self.refusals.insert(pod, error);
            }
            (Step::Surge { event, .. }, None, _) => {
                out.signal(event);
                out.signal(Signal::Moved);
            }
            (Step::Surge { pod, .. }, _, Outcome::Refused(Rejection::Denied(_))) => {
                self.not_surged.insert(pod);
            }
            (Step::Surge { .. }, ..) => {}
        }
    }
}

type Keyed<'a> = (&'a Arc<str>, &'a Object<Pod>);

impl Drain {
    /// Adds to `due` the pods to evict now, and returns what holds others. `closed` are claims on standby.
    fn sort_pods<'a>(
        &self,
        node: &Object<Node>,
        terminating: Terminating,
        closed: &BTreeSet<&str>,
        due: &mut Vec<Keyed<'a>>,
        world: &'a World,
        out: &mut Outbox<Step>,
    ) -> Vec<String> {
        let tiers = self.orders.tiers(node, terminating, world.now);
        let tier = |key: &Arc<str>, pod: &Pod| {
            let by_policy = tiers.and_then(|tiers| tiers.get(key)).copied().unwrap_or(0);
            (pod.shape.priority >= CRITICAL, matches!(pod.shape.owner, Owner::DaemonSet(_)), by_policy)
        };
        let first =
            pods_left(&node.meta.name, world).map(|(key, pod)| tier(key, pod)).min().filter(|_| tiers.is_some());
        let mut obstacles = Vec::new();
        for (key, pod) in pods_left(&node.meta.name, world).filter(|(_, pod)| pod.meta.deleted.is_none()) {
            let waits_its_turn = world.live.assignments.of(key).is_some_and(|claim| closed.contains(&**claim));
            match terminating.deadline().filter(|&deadline| world.now + pod.grace_period >= deadline) {
                // Its own grace period would otherwise run past the deadline.
                Some(deadline) => {
                    let message = format!("deleted without eviction, since its node is terminated at {deadline}");
                    let event = Signal::warn(Kind::Pod, &pod.meta, Reason::TerminationGracePeriodExpiring, message);
                    out.send_then(Effect::delete(Kind::Pod, &pod.meta), [event]);
                }
                None if Some(tier(key, pod)) != first || waits_its_turn => {}
                None if pod.shape.protection.holds(pod.started, world.now) => {
                    obstacles.push(format!("{key} has {}", names::DO_NOT_DISRUPT));
                }
                None if self.surge((key, pod), terminating, &mut obstacles, world, out) => {}
                None => {
                    obstacles.extend(self.refusals.get(key).map(|error| format!("{key}: {error}")));
                    if out.may(&Key::new(Kind::Pod, key, Action::Evict)) {
                        due.push((key, pod));
                    }
                }
            }
        }
        obstacles
    }

    /// Returns whether the pod is left to its Deployment, which deletes it once its successor is Ready.
    fn surge(
        &self,
        (key, pod): Keyed,
        terminating: Terminating,
        obstacles: &mut Vec<String>,
        world: &World,
        out: &mut Outbox<Step>,
    ) -> bool {
        let Some(surge) = world.settings.planner.surge.then(|| world.index.surge(pod)).flatten() else { return false };
        let name = pod.shape.deployment.as_deref().unwrap_or_default();
        match if self.not_surged.contains(key) { Surge::Impossible(SurgeObstacle::Denied) } else { surge } {
            Surge::Impossible(obstacle) => {
                let message =
                    format!("it is evicted before its successor is Ready, since Deployment {name} {obstacle}");
                out.warn(Kind::Pod, key, Reason::SurgeNotPossible, message);
                false
            }
            Surge::Possible(deployment) => {
                let message = format!("Deployment {name} is restarted, so that a successor is Ready before it goes");
                let event = Signal::inform(Kind::Pod, &pod.meta, Reason::Surged, message);
                let restart = Edit::RestartRollout { pod: pod.meta.uid.clone(), at: world.now };
                let effect = Effect::update(Kind::Deployment, &deployment.meta, [restart]);
                let _ = out.send_tagged(effect, Step::Surge { pod: key.clone(), event });
                true
            }
            Surge::Started(at) => {
                if world.now >= at + SLOW_SURGE {
                    obstacles.push(format!("{key} waits for Deployment {name} to have a successor that is Ready"));
                }
                !terminating.may_be_reclaimed() || world.now < at + MAX_SPOT_SURGE
            }
        }
    }
}

/// Takes it out of scheduling and of load balancers. Returns whether no more pods can be bound to it.
fn close(node: &Object<Node>, out: &mut Outbox<Step>) -> bool {
    let is_tainted = node.has_taint(names::DISRUPTED);
    let mut edits = Vec::new();
    if !is_tainted {
        edits.push(Edit::AddTaint(Taint::no_schedule(names::DISRUPTED, "")));
    }
    if node.meta.label(NO_LOAD_BALANCERS).is_none() {
        edits.push(Edit::label(NO_LOAD_BALANCERS, "karpenter"));
    }
    if !edits.is_empty() {
        out.send_then(Effect::update_node(node, edits), [Signal::Replan]);
    }
    is_tainted
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    fn draining(objects: impl IntoIterator<Item = Value>) -> Harness {
        let mut harness = Harness::new(Drain::default(), managed("a").into_iter().chain(objects));
        harness.delete(Kind::NodeClaim, "a");
        harness
    }

    fn refuse_evictions(harness: &mut Harness) {
        while harness.in_flight().next().is_some() {
            harness.answer(Action::Evict, Outcome::Refused(Rejection::NotNow("a budget forbids it".into())));
        }
    }

    #[test]
    fn a_node_is_tainted_first_and_its_critical_pods_go_last() {
        let mut harness = draining([
            replica("web", "a", 100),
            replica("dns", "a", 100).with(json!({"spec": {"priority": CRITICAL}})),
        ]);
        assert_eq!(harness.run(5), ["Update Node a +karpenter.sh/disrupted AddLabels", "Evict Pod default/web"]);
        harness.store.remove(Kind::Pod, "default/web");
        assert_eq!(harness.run(1), ["Evict Pod default/dns"]);
    }

    #[test]
    fn a_protected_pod_goes_only_as_the_deadline_nears() {
        let mut harness = draining([
            replica("db", "a", 100).with(json!({"metadata": {"annotations": {names::DO_NOT_DISRUPT: "true"}}}))
        ]);
        let deadline = START + Duration::from_secs(100);
        harness.patch(
            Kind::NodeClaim,
            "a",
            json!({"metadata": {"annotations": {names::TERMINATION_DEADLINE: deadline}}}),
        );
        assert_eq!(harness.run(65), ["Update Node a +karpenter.sh/disrupted AddLabels"]);
        assert_eq!(harness.run(10), ["Delete Pod default/db"]);
    }

    #[test]
    fn refused_evictions_back_off_until_the_budget_opens() {
        let pods = (0..40).map(|number| {
            replica(&format!("web-{number}"), "a", 10).with(json!({"metadata": {"labels": {"app": "web"}}}))
        });
        let mut harness = draining(pods.chain([pod_budget("web", "web", json!({"maxUnavailable": 1}))]));
        harness.hanging = vec![Action::Evict];
        let mut calls = 0;
        for _ in 0..120 {
            calls += harness.run(1).len();
            refuse_evictions(&mut harness);
        }
        assert!((160..=400).contains(&calls), "{calls} calls in two minutes");
        harness.patch(
            Kind::PodBudget,
            "default/web",
            json!({"status": {"observedGeneration": 1, "disruptionsAllowed": 1}}),
        );
        assert_eq!(harness.run(1).len(), 16, "as many as the lane takes");
    }
}
