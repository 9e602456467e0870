//! The Eviction API's check of PodDisruptionBudgets.

use plimsoll_cluster::api::ApiError;
use plimsoll_cluster::objects::{Object, Pod};

use crate::store::Store;
use crate::workloads;

pub fn check(store: &Store, pod: &Object<Pod>) -> Result<(), ApiError> {
    check_with(store, pod, false)
}

/// Whether it would be refused even with every other pod ready.
pub fn is_never_allowed(store: &Store, pod: &Object<Pod>) -> bool {
    check_with(store, pod, true).is_err()
}

fn check_with(store: &Store, pod: &Object<Pod>, at_best: bool) -> Result<(), ApiError> {
    let namespace = &pod.meta.namespace;
    let own = store.index.pod_budgets.values().filter(|budget| budget.meta.namespace == *namespace);
    let mut covering = own.filter_map(|budget| {
        Some((budget, budget.selector.as_ref().filter(|selector| selector.matches(&pod.shape.labels))?))
    });
    let Some((budget, selector)) = covering.next().filter(|_| pod.running && pod.meta.deleted.is_none()) else {
        return Ok(());
    };
    if covering.next().is_some() {
        return Err(ApiError::Failed("this pod has more than one PodDisruptionBudget".into()));
    }
    let peers = || {
        store
            .index
            .pods
            .values()
            .filter(|other| other.meta.namespace == *namespace && selector.matches(&other.shape.labels))
    };
    let owners = workloads::all(store)
        .filter(|(.., owner)| owner.meta.namespace == *namespace && selector.matches(&owner.template.metadata.labels));
    let expected =
        owners.map(|(.., owner)| owner.replicas).reduce(u32::saturating_add).unwrap_or_else(|| peers().count() as u32);
    let healthy = peers().filter(|other| other.ready && other.meta.deleted.is_none()).count() as u32;
    let healthy = if at_best { expected } else { healthy };
    let needed = match budget.max_unavailable {
        Some(most) => expected.saturating_sub(most.of(expected)),
        None => budget.min_available.map_or(0, |least| least.of(expected)),
    };
    let allowed = if pod.ready { healthy > needed } else { healthy >= needed || budget.always_lets_unready_go() };
    allowed
        .then_some(())
        .ok_or_else(|| ApiError::NotNow("Cannot evict pod as it would violate the pod's disruption budget.".into()))
}
