//! Rules out, by their taints and fixed labels alone, the pools that no pod could use.

use plimsoll_model::{NodePool, NodeTerms, Requirement, names};

use super::OfferingFilter;
use crate::groups::Group;

/// The pools whose offerings are worked out.
#[derive(Clone, Copy, PartialEq)]
pub enum Pools {
    Reachable,
    /// To tell a pod that suits none what they offer.
    All,
}

impl Pools {
    pub(super) fn include(self, pool: &NodePool, region: &str, groups: &[Group]) -> bool {
        let labels = pool.common_labels(region);
        let may_hold = |requirement: &Requirement| {
            let key = names::canonical(&requirement.key);
            let varies = || names::is_well_known(key) || pool.requirements.iter().any(|own| own.key == key);
            match labels.get(key) {
                Some(value) => requirement.allows(Some(value)),
                None => key == plimsoll_model::NODE_NAME_FIELD || varies() || requirement.allows(None),
            }
        };
        let may_match = |terms: &NodeTerms| terms.0.iter().any(|term| term.0.iter().all(may_hold));
        let may_use = |Group { shape, .. }: &Group| {
            OfferingFilter::tolerates(&pool.taints, &shape.tolerations, false) && shape.node_terms.iter().all(may_match)
        };
        pool.replicas.is_none() && (self == Self::All || groups.iter().any(may_use))
    }
}
