//! NodeClaims that someone made with no NodePool.

use std::collections::BTreeMap;
use std::sync::Arc;

use plimsoll_model::{NodePool, Standalone};

use super::View;
use crate::objects::{NodeClaim, Object, check_words};

impl View<'_> {
    pub(super) fn standalone(&self) -> BTreeMap<Arc<str>, Result<Standalone, String>> {
        let claims = self.index.claims.iter().filter(|(_, claim)| claim.is_unplanned_standalone());
        claims.map(|(name, claim)| (name.clone(), self.as_pool(claim))).collect()
    }

    fn as_pool(&self, claim: &Object<NodeClaim>) -> Result<Standalone, String> {
        let (spec, class) = (&claim.spec, &claim.spec.node_class_ref.name);
        check_words(&claim.meta.labels, spec).map_err(|error| error.replacen("spec.template.", "", 1))?;
        let pool = NodePool {
            // No real pool can have such a name.
            name: format!("(claim {})", claim.meta.name),
            class: self.class(class).map_err(|why| format!("EC2NodeClass {class} {why}"))?,
            labels: (*claim.meta.labels).clone(),
            requirements: spec.requirements.clone(),
            taints: spec.taints.clone(),
            ..NodePool::default()
        };
        Ok(Standalone { pool, requests: spec.resources.requests.clone() })
    }
}
