//! Breaks launch loops whose cause can't be seen: when a pod's nodes come up and stay empty, the next one waits.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use plimsoll_cluster::Index;
use plimsoll_model::{Phase, Plan, Refusal, Snapshot, Time};

/// After the second wasted node. The first is free, since it usually teaches what was wrong.
const FIRST_WAIT: Duration = Duration::from_secs(60);
const LONGEST_WAIT: Duration = Duration::from_secs(3600);
/// How long a pod may fit a ready node without being bound before it is told.
const STUCK_AFTER: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Loops {
    /// By pending pod: the claims that were launched for it.
    launches: BTreeMap<Arc<str>, Vec<Arc<str>>>,
    /// By claim: when it turned out to be of no use. This outlives the claim.
    wasted: BTreeMap<Arc<str>, Time>,
    /// By pending pod: since when it has fitted a ready node.
    fitting: BTreeMap<Arc<str>, Time>,
    /// When the first of the pods that are held back may have another node.
    next_release: Option<Time>,
}

impl Loops {
    pub fn recall(&mut self, index: &Index) {
        for (name, claim) in &index.claims {
            self.note_launch(name, claim.record.as_ref().map_or(&[], |record| &record.pods));
        }
    }

    pub fn clear(&mut self) {
        *self = Self::default();
    }

    pub fn note_launch(&mut self, claim: &Arc<str>, pods: &[Arc<str>]) {
        pods.iter().for_each(|pod| self.launches.entry(pod.clone()).or_default().push(claim.clone()));
    }

    /// A launch that EC2 refused cost nothing.
    pub fn forget_launch(&mut self, claim: &Arc<str>, pods: &[Arc<str>]) {
        for pod in pods {
            self.launches.get_mut(pod).into_iter().for_each(|claims| claims.retain(|own| own != claim));
        }
    }

    pub fn note_timeout(&mut self, claim: &Arc<str>, now: Time) {
        self.wasted.insert(claim.clone(), now);
    }

    pub fn has_released(&self, now: Time) -> bool {
        self.next_release.is_some_and(|release| now >= release)
    }

    /// Marks the pods that must wait. They may still go to any node that exists.
    pub fn hold_back(&mut self, snapshot: &mut Snapshot, index: &Index) {
        self.launches.retain(|pod, _| index.unbound_pods.contains(pod));
        let claims: BTreeSet<&Arc<str>> = self.launches.values().flatten().collect();
        self.wasted.retain(|claim, _| claims.contains(claim));
        for node in &snapshot.nodes {
            let Some(claim) = node.claim.as_ref().filter(|claim| claims.contains(claim)) else { continue };

            let came_up = index.claims.get(claim).and_then(|claim| claim.status.conditions.true_since("Registered"));
            match came_up.filter(|_| !index.pods_on(&node.name).any(|(_, pod)| pod.shape.is_movable())) {
                Some(came_up) => drop(self.wasted.entry(claim.clone()).or_insert(came_up)),
                None if node.phase != Phase::Leaving => drop(self.wasted.remove(claim)),
                None => {}
            }
        }
        self.next_release = None;
        for pod in snapshot.pods.iter_mut().filter(|pod| pod.node.is_none() && !self.wasted.is_empty()) {
            let wasted: Vec<Time> = self
                .launches
                .get(&pod.name)
                .into_iter()
                .flatten()
                .filter_map(|claim| self.wasted.get(claim).copied())
                .collect();
            let (Some(&last), Some(doublings)) = (wasted.iter().max(), wasted.len().checked_sub(2)) else { continue };
            let wait = (FIRST_WAIT * (1 << doublings.min(10))).min(LONGEST_WAIT);
            if snapshot.now < last + wait {
                self.next_release = self.next_release.into_iter().chain([last + wait]).min();
                pod.held = Some(Arc::new(Refusal::LaunchLoop {
                    launches: wasted.len() as u32,
                    wait,
                    scheduler: scheduler_message(index, &pod.name),
                }));
            }
        }
    }

    /// Pods that seem to fit a ready node and that the scheduler keeps refusing, each with what to tell it.
    pub fn stuck(&mut self, snapshot: &Snapshot, plan: &Plan, index: &Index) -> Vec<(Arc<str>, String)> {
        let ready: BTreeSet<&str> =
            snapshot.nodes.iter().filter(|node| node.phase == Phase::Ready).map(|node| &*node.name).collect();
        let fitting =
            || plan.place.iter().filter(|each| ready.contains(&*each.node) && index.unbound_pods.contains(&each.pod));
        self.fitting = fitting()
            .map(|each| (each.pod.clone(), self.fitting.get(&each.pod).copied().unwrap_or(snapshot.now)))
            .collect();
        let tell = |each: &plimsoll_model::Placement| {
            let scheduler = scheduler_message(index, &each.pod);
            (
                each.pod.clone(),
                format!(
                    "it fits {} as far as Plimsoll can tell, so another node would not help. The scheduler says: {scheduler}",
                    each.node
                ),
            )
        };
        fitting().filter(|each| snapshot.now >= self.fitting[&each.pod] + STUCK_AFTER).map(tell).collect()
    }
}

fn scheduler_message(index: &Index, pod: &str) -> String {
    index.pods.get(pod).and_then(|pod| pod.unschedulable.as_deref()).unwrap_or("nothing").into()
}
