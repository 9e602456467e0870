//! Pods that no launch would help.

use std::sync::Arc;

use plimsoll_model::{CapacityType, Node, Phase, Pod, Refusal, names};
use rustc_hash::FxHashSet;

use super::View;

impl View<'_> {
    pub(super) fn hold_pods(&self, pods: &mut [Pod], nodes: &[Node]) {
        let ending = nodes.iter().filter(|node| self.ends_without_deadline(node));
        let ending: FxHashSet<&str> = ending.map(|node| &*node.name).collect();
        for pod in pods {
            pod.held = match pod.node.as_deref() {
                None => pod.shape.is_gated.then_some(Refusal::Gated),
                Some(node) if ending.contains(node) && !pod.terminating => self.keeper(pod).map(Refusal::NotEvictable),
                Some(_) => None,
            }
            .map(Arc::new);
        }
    }

    /// Whether it is leaving or has expired, and will wait for its pods for as long as they take.
    fn ends_without_deadline(&self, node: &Node) -> bool {
        let Some(state) = node.disruption_state.as_ref().filter(|state| !state.has_deadline) else { return false };
        // A spot warning makes its offering short.
        let is_reclaimed = || {
            let (kind, zone) =
                (node.label(names::INSTANCE_TYPE).unwrap_or_default(), node.label(names::ZONE).unwrap_or_default());
            node.is_spot()
                && self.region.shortages.iter().any(|shortage| shortage.covers(kind, zone, CapacityType::Spot))
        };
        (node.phase == Phase::Leaving || state.expires().is_some_and(|expires| self.now >= expires)) && !is_reclaimed()
    }

    /// What forbids its eviction, and won't stop doing so when other pods come or go.
    fn keeper(&self, pod: &Pod) -> Option<String> {
        if pod.shape.protection.holds(pod.started, self.now) {
            return Some(names::DO_NOT_DISRUPT.into());
        }
        if !pod.ready {
            return None;
        }
        let mut budgets =
            self.index.pod_budgets.iter().filter(|(_, budget)| budget.meta.namespace == pod.shape.namespace);
        let (name, _) = budgets.find(|(_, budget)| {
            budget.never_allows()
                && budget.selector.as_ref().is_some_and(|selector| selector.matches(&pod.shape.labels))
        })?;
        Some(format!("PodDisruptionBudget {name}"))
    }
}
