//! How many more pods each PodDisruptionBudget lets go.

use std::cell::LazyCell;
use std::sync::Arc;

use plimsoll_model::{Pod, PodBudget, PodShape, Selector};
use rustc_hash::FxHashMap;

use super::View;
use crate::Kind;
use crate::objects::{self, BudgetStatus, Object};

impl View<'_> {
    pub(super) fn pod_budgets(&self, pods: &[Pod]) -> Vec<PodBudget> {
        let workloads = LazyCell::new(|| count_replicas(pods));
        let read = |budget: &Object<objects::PodBudget>| {
            let selector = budget.selector.clone()?;
            let status = budget.status.unwrap_or_else(|| status_from(budget, &selector, &workloads));
            Some(PodBudget {
                namespace: budget.meta.namespace.clone(),
                name: budget.meta.name.clone(),
                selector,
                allowed: status.disruptions_allowed,
                lets_unready_go: budget.always_lets_unready_go()
                    || (status.desired_healthy > 0 && status.current_healthy >= status.desired_healthy),
            })
        };
        // One that can't be read might cover any pod in its namespace.
        let unreadable = self.index.invalid.iter().filter(|((kind, _), _)| *kind == Kind::PodBudget);
        let closed = unreadable.map(|(_, invalid)| PodBudget {
            namespace: invalid.outline.meta.namespace.clone(),
            name: invalid.outline.meta.name.clone(),
            selector: Selector::default(),
            allowed: 0,
            lets_unready_go: false,
        });
        self.index.pod_budgets.values().filter_map(read).chain(closed).collect()
    }
}

/// Pods of one shape.
struct Replicas<'a> {
    shape: &'a PodShape,
    all: u32,
    healthy: u32,
}

fn count_replicas(pods: &[Pod]) -> Vec<Replicas<'_>> {
    let mut by_shape = FxHashMap::default();
    for pod in pods {
        let replicas =
            by_shape.entry(Arc::as_ptr(&pod.shape)).or_insert(Replicas { shape: &pod.shape, all: 0, healthy: 0 });
        replicas.all += 1;
        replicas.healthy += u32::from(pod.ready && !pod.terminating);
    }
    by_shape.into_values().collect()
}

/// What the disruption controller would write.
fn status_from(budget: &Object<objects::PodBudget>, selector: &Selector, workloads: &[Replicas]) -> BudgetStatus {
    let (mut expected, mut current_healthy) = (0, 0);
    for Replicas { shape, all, healthy } in workloads {
        if shape.namespace == budget.meta.namespace && selector.matches(&shape.labels) {
            (expected, current_healthy) = (expected + all, current_healthy + healthy);
        }
    }
    let desired_healthy = match (budget.max_unavailable, budget.min_available) {
        (Some(most), _) => expected.saturating_sub(most.of(expected)),
        (None, least) => least.map_or(0, |least| least.of(expected)),
    };
    BudgetStatus {
        disruptions_allowed: current_healthy.saturating_sub(desired_healthy),
        current_healthy,
        desired_healthy,
    }
}
