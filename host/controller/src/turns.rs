//! Fills replacements one at a time.
//!
//! An evicted pod's successor can't be nominated before the scheduler sees it, and the scheduler picks the emptiest
//! node. With several replacements open it would mix their pods and leave some over. So each stays closed until the
//! pods planned for the open nodes have moved, and then only its own are evicted.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use plimsoll_model::{Effect, Taint, Time, names};

use crate::Controller;

/// With no pod evicted, made or bound for this long, the last turn's pods have found their nodes.
const QUIET: Duration = Duration::from_secs(2);

const LONGEST_LINGERING: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Turns {
    /// When a pod was last evicted, or a replacement opened.
    last_move: Option<Time>,
    last_arrival: Time,
}

impl Turns {
    pub fn note_move(&mut self, now: Time) {
        self.last_move = Some(now);
    }

    pub fn note_arrival(&mut self, now: Time) {
        self.last_arrival = now;
    }
}

impl Controller {
    pub(crate) fn turns_are_under_way(&self) -> bool {
        self.turns.last_move.is_some_and(|moved| self.now < moved + self.settings.timers.reschedule)
    }

    /// For a node that opens as a replacement, unless a pending pod needs it.
    pub(crate) fn standby_taint(&self, claim: &str) -> Option<Taint> {
        let mut removals = self.index.claims.values().filter_map(|other| other.removal.as_ref());
        let standby = !self.is_awaited(claim) && removals.any(|removal| removal.awaits.contains(claim));
        standby.then(|| Taint::new(names::STANDBY, "", Effect::NoSchedule))
    }

    /// The claims and names of the nodes that wait for their turn.
    pub(crate) fn on_standby(&self) -> Vec<(Arc<str>, Arc<str>)> {
        if self.index.nodes.values().all(|node| !node.has_taint(names::STANDBY)) {
            return Vec::new();
        }
        let closed = self.index.claimed_nodes().filter(|(node, _)| node.has_taint(names::STANDBY));
        closed.map(|(node, claim)| (claim.meta.name.as_str().into(), node.meta.name.as_str().into())).collect()
    }

    /// Runs after the evictions of a step, when every pod planned for an open node has been tried.
    pub(crate) async fn take_turns(&mut self, draining: &BTreeSet<Arc<str>>) {
        let closed = self.on_standby();
        // After a restart, the seats are known only from the first plan.
        if closed.is_empty() || !self.batch.has_planned() {
            return;
        }
        let (mut needed_now, mut due, mut early) = (BTreeSet::new(), BTreeSet::new(), BTreeSet::new());
        for (pod, claim) in self.live.seats.iter() {
            let Some(pod) = self.index.pods.get(pod).filter(|pod| pod.meta.deleted.is_none()) else { continue };
            match &pod.node {
                None => needed_now.insert(claim.clone()),
                Some(node) if draining.contains(node) => due.insert(claim.clone()),
                Some(node) => {
                    self.index.nodes.get(node).is_some_and(|node| node.has_taint(names::DISRUPTED))
                        && early.insert(claim.clone())
                }
            };
        }
        let Turns { last_move, last_arrival } = self.turns;
        // Pods that a PodDisruptionBudget holds back would lose their room to the next turn's.
        let lingering = due.iter().any(|claim| closed.iter().all(|(own, _)| own != claim));
        let mut next = last_move.is_none_or(|moved| match lingering {
            true => self.now >= moved + LONGEST_LINGERING,
            // In a busy cluster it is never quiet.
            false => self.now >= (moved.max(last_arrival) + QUIET).min(moved + self.settings.timers.reschedule),
        });
        for (claim, node) in closed {
            let unplanned = !due.contains(&claim) && !early.contains(&claim);
            let its_turn = due.contains(&claim) && std::mem::take(&mut next);
            if (its_turn || unplanned || needed_now.contains(&claim))
                && self.set_taint(&node, names::STANDBY, None).await
            {
                self.turns.note_move(self.now);
            }
        }
    }
}
