//! PodDisruptionBudgets.

use plimsoll_model::{Selector, Share};
use serde::Deserialize;

use super::{Meta, Parts, Read, parse};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodBudget {
    /// Absent, it covers no pod.
    pub selector: Option<Selector>,
    pub min_available: Option<Share>,
    pub max_unavailable: Option<Share>,
    unhealthy_pod_eviction_policy: String,
    /// Absent from a manifest that has never been in a cluster.
    #[serde(skip)]
    pub status: Option<BudgetStatus>,
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct BudgetStatus {
    pub disruptions_allowed: u32,
    pub current_healthy: u32,
    pub desired_healthy: u32,
}

impl PodBudget {
    /// However many pods there are, and however well.
    pub fn never_allows(&self) -> bool {
        const MANY: u32 = 1_000_000;
        self.max_unavailable.is_some_and(|most| most.of(MANY) == 0)
            || self.min_available.is_some_and(|least| least.of(MANY) == MANY)
    }

    pub fn always_lets_unready_go(&self) -> bool {
        self.unhealthy_pod_eviction_policy == "AlwaysAllow"
    }
}

impl Read for PodBudget {
    fn read(json: &str) -> Result<(Meta, Self), String> {
        let Parts::<Option<Self>, Option<BudgetStatus>> { metadata, spec, status } = parse(json)?;
        Ok((metadata, Self { status, ..spec.unwrap_or_default() }))
    }
}
