//! Breaks launch loops whose cause can't be seen: when a pod's nodes come up and stay empty, the next one waits.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use plimsoll_cluster::Index;
use plimsoll_cluster::objects::{Node, NodeClaim, Object};
use plimsoll_model::{Refusal, Time};

use crate::backoff::Schedule;
use crate::node::missed_deadline;
use crate::outbox::Outbox;
use crate::reconciler::Reconciler;
use crate::signal::Signal;
use crate::timers::Interval;
use crate::world::World;

/// From the second wasted node on. The first is free, since it usually teaches what was wrong.
const WAITS: Schedule = Schedule::seconds(60, 3600);
const EVERY: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct LaunchLoopBreaker {
    /// By claim. One that was wasted outlives its claim.
    launches: BTreeMap<Arc<str>, Launched>,
    interval: Interval,
    /// The index's revision at the last look.
    seen: u64,
}

struct Launched {
    /// Those that it was launched for, and that have been pending ever since.
    pods: Vec<Arc<str>>,
    /// When it turned out to be of no use.
    wasted: Option<Time>,
}

impl Reconciler for LaunchLoopBreaker {
    const NAME: &'static str = "launch loops";
    type Tag = ();

    fn reconcile(&mut self, world: &World, out: &mut Outbox<()>) {
        // A plan may start at any moment, and must not miss a node that was just wasted.
        let has_news = self.seen != world.index.revision && !world.index.unbound_pods.is_empty();
        if !self.interval.is_due(world.now, EVERY) && !has_news {
            return;
        }
        self.seen = world.index.revision;
        self.follow_claims(world);
        let held = self.held_pods(world);
        if world.held_pods.keys().any(|pod| !held.contains_key(pod) && world.index.unbound_pods.contains(pod)) {
            out.signal(Signal::ReplanNow);
        }
        if !held.is_empty() || !world.held_pods.is_empty() {
            out.signal(Signal::HoldPods(held));
        }
    }
}

impl LaunchLoopBreaker {
    fn follow_claims(&mut self, world: &World) {
        let index = &world.index;
        // A launch that EC2 refused cost nothing.
        for (name, claim) in index.claims.iter().filter(|(_, claim)| claim.instance().is_some()) {
            if !self.launches.contains_key(name) {
                let pods = claim.record.as_ref().map(|record| record.pods.clone()).unwrap_or_default();
                self.launches.insert(name.clone(), Launched { pods, wasted: None });
            }
        }
        if self.launches.values().any(|launched| !launched.pods.is_empty()) {
            for (node, claim) in index.paired() {
                if let Some((claim, launched)) =
                    claim.zip(claim.and_then(|claim| self.launches.get_mut(claim.meta.name.as_str())))
                {
                    launched.review(claim, node, world);
                }
            }
        }
        for launched in self.launches.values_mut().filter(|launched| !launched.pods.is_empty()) {
            launched.pods.retain(|pod| index.unbound_pods.contains(pod));
            launched.pods.shrink_to_fit();
        }
        self.launches.retain(|name, launched| {
            index.claims.contains_key(name) || (launched.wasted.is_some() && !launched.pods.is_empty())
        });
    }

    /// They may still go to any node that exists.
    fn held_pods(&self, world: &World) -> BTreeMap<Arc<str>, Arc<Refusal>> {
        let mut wasted_for: BTreeMap<&Arc<str>, (u32, Time)> = BTreeMap::new();
        for (launched, wasted) in self.launches.values().filter_map(|launched| Some((launched, launched.wasted?))) {
            for pod in &launched.pods {
                let (count, last) = wasted_for.entry(pod).or_default();
                (*count, *last) = (*count + 1, wasted.max(*last));
            }
        }
        let mut held = BTreeMap::new();
        for (pod, (launches, last)) in wasted_for.into_iter().filter(|(_, (launches, _))| *launches >= 2) {
            let wait = WAITS.wait(launches - 2);
            if world.now < last + wait {
                let scheduler = scheduler_message(&world.index, pod);
                held.insert(pod.clone(), Arc::new(Refusal::LaunchLoop { launches, wait, scheduler }));
            }
        }
        held
    }
}

impl Launched {
    fn review(&mut self, claim: &Object<NodeClaim>, node: Option<&Object<Node>>, world: &World) {
        if self.pods.is_empty() {
            return;
        }
        let is_used = world.index.pods_on(&claim.status.node_name).any(|(_, pod)| pod.shape.is_movable());
        let came_up = claim.status.conditions.true_since("Registered").or(node.and_then(|node| node.meta.created));
        if let Some(deadline) = missed_deadline(claim, world) {
            self.wasted = Some(deadline);
        } else if let Some(came_up) = came_up.filter(|_| !is_used) {
            self.wasted.get_or_insert(came_up);
        } else if claim.meta.deleted.is_none() && claim.removal.is_none() {
            self.wasted = None;
        }
    }
}

pub(super) fn scheduler_message(index: &Index, pod: &str) -> String {
    index.pods.get(pod).and_then(|pod| pod.unschedulable.as_deref()).unwrap_or("nothing").into()
}
