//! How many more pods each PodDisruptionBudget lets go.

use plimsoll_model::{Pod, PodBudget, Selector};

use super::View;
use crate::Kind;
use crate::objects::{self, BudgetStatus, Object};

impl View<'_> {
    pub(super) fn pod_budgets(&self, pods: &[Pod]) -> Vec<PodBudget> {
        let read = |budget: &Object<objects::PodBudget>| {
            let selector = budget.selector.clone()?;
            let status = budget.status.unwrap_or_else(|| status_from(budget, &selector, pods));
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

/// What the disruption controller would write.
fn status_from(budget: &Object<objects::PodBudget>, selector: &Selector, pods: &[Pod]) -> BudgetStatus {
    let covered = || {
        pods.iter().filter(|pod| pod.shape.namespace == budget.meta.namespace && selector.matches(&pod.shape.labels))
    };
    let expected = covered().count() as u32;
    let current_healthy = covered().filter(|pod| pod.ready && !pod.terminating).count() as u32;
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
