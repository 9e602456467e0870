//! Opens new nodes to pods so that each gets the pods that were planned for it.
//!
//! The scheduler keeps room for a nominated pod, but clears the nomination whenever it fails that pod, and opening one
//! node makes it try every pending pod again. So nodes that are ready open together, once their nominations hold.

use std::sync::Arc;
use std::time::Duration;

use plimsoll_cluster::Kind;
use plimsoll_cluster::api::Patch;
use plimsoll_model::{Effect, Taint, Time, names};
use serde_json::json;

use crate::writes::guarded;
use crate::{Controller, Placement};

/// Nominations that last this long show that the scheduler is not going through these pods.
const HOLD_FOR: Duration = Duration::from_secs(1);
/// A scheduler at its default rate of 50 writes a second goes through a thousand pods in this time.
const LONGEST_WAIT: Duration = Duration::from_secs(20);

/// A node's name and its claim's.
pub type Newcomer = (Arc<str>, Arc<str>);

#[derive(Default)]
pub struct Opening {
    waiting_since: Option<Time>,
    held_since: Option<Time>,
}

impl Opening {
    pub fn is_waiting(&self) -> bool {
        self.waiting_since.is_some()
    }
}

impl Controller {
    pub(crate) async fn open_together(&mut self, ready: &[Newcomer]) {
        if ready.is_empty() {
            self.opening = Opening::default();
            return;
        }
        let exact = self.settings.placement == Placement::Exact;
        if exact {
            let reserved = self.retaint(ready, |claim, taints| {
                taints.retain(|taint| taint.key != names::RESERVED);
                taints.push(reservation(claim));
            });
            self.patch_all(Kind::Node, "reserve it", reserved).await;
        }
        let nominated = self.steer_pods(ready).await;
        let contested = self.live.seats.claims().filter(|claim| self.is_awaited(claim)).nth(1).is_some();
        // Nominating takes time that `now` doesn't show, so the count starts with the next step.
        self.opening.held_since = (nominated == 0).then(|| self.opening.held_since.unwrap_or(self.now));
        let hold = self.opening.held_since.is_some_and(|since| self.now >= since + HOLD_FOR);
        let overdue = self.now >= *self.opening.waiting_since.get_or_insert(self.now) + LONGEST_WAIT;
        if exact || !contested || hold || overdue {
            let opened = self.retaint(ready, |claim, taints| {
                taints.retain(|taint| taint.key != names::UNREGISTERED);
                taints.extend(self.standby_taint(claim));
            });
            self.patch_all(Kind::Node, "open it to pods", opened).await;
            self.opening = Opening::default();
            self.batch.extend(self.now);
        }
    }

    fn retaint(&self, nodes: &[Newcomer], change: impl Fn(&str, &mut Vec<Taint>)) -> Vec<(Arc<str>, Patch)> {
        let patch = |(name, claim): &Newcomer| {
            let node = self.index.nodes.get(name)?;
            let mut taints = node.taints.clone();
            change(claim, &mut taints);
            Some((name.clone(), guarded(&node.meta, json!({"spec": {"taints": taints}}))))
        };
        nodes.iter().filter_map(patch).collect()
    }

    /// The pending pods that a plan gave this claim.
    fn pending_on(&self, claim: &str) -> impl Iterator<Item = &Arc<str>> {
        self.live.seats.on(claim).filter(|pod| self.index.unbound_pods.contains(*pod))
    }

    pub(crate) fn is_awaited(&self, claim: &str) -> bool {
        self.pending_on(claim).next().is_some()
    }

    /// Nominates those of the nodes' pods that aren't, and returns how many that was.
    pub(crate) async fn steer_pods(&mut self, nodes: &[Newcomer]) -> usize {
        let (mut tolerations, mut nominations) = (Vec::new(), Vec::new());
        for (pod, (node, claim)) in nodes.iter().flat_map(|own| self.pending_on(&own.1).map(move |pod| (pod, own))) {
            if self.index.pods.get(pod).is_none_or(|pod| pod.nominated.is_some()) {
                continue;
            }
            if self.index.nodes.get(node).is_some_and(|node| node.has_taint(names::RESERVED)) {
                let tolerate = json!([{"op": "add", "path": "/spec/tolerations/-", "value": reservation(claim)}]);
                tolerations.push((pod.clone(), Patch::Json(tolerate)));
            }
            nominations.push((pod.clone(), Patch::Status(json!({"status": {"nominatedNodeName": node}}))));
        }
        self.patch_all(Kind::Pod, "let it onto its node", tolerations).await;
        self.patch_all(Kind::Pod, "nominate it", nominations).await
    }
}

/// As JSON, it is also the toleration for itself.
fn reservation(claim: &str) -> Taint {
    Taint::new(names::RESERVED, &claim[claim.ceil_char_boundary(claim.len().saturating_sub(5))..], Effect::NoSchedule)
}
