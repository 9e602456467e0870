//! The NodeClaim that a plan chose for each pod.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::Index;

#[derive(Debug, Default)]
pub struct PodAssignments {
    by_pod: FxHashMap<Arc<str>, Arc<str>>,
    by_claim: BTreeMap<Arc<str>, BTreeSet<Arc<str>>>,
}

impl PodAssignments {
    pub fn of(&self, pod: &str) -> Option<&Arc<str>> {
        self.by_pod.get(pod)
    }

    pub fn on<'a>(&'a self, claim: &str) -> impl Iterator<Item = &'a Arc<str>> + use<'a> {
        self.by_claim.get(claim).into_iter().flatten()
    }

    pub fn claims(&self) -> impl Iterator<Item = &Arc<str>> {
        self.by_claim.keys()
    }

    /// Each pod with its claim.
    pub fn iter(&self) -> impl Iterator<Item = (&Arc<str>, &Arc<str>)> {
        self.by_claim.iter().flat_map(|(claim, pods)| pods.iter().map(move |pod| (pod, claim)))
    }

    /// The pods leave any assignments that they had.
    pub fn assign<'a>(&mut self, claim: &Arc<str>, pods: impl IntoIterator<Item = &'a Arc<str>>) {
        let mut own = self.by_claim.remove(claim).unwrap_or_default();
        for pod in pods {
            let former = self.by_pod.insert(pod.clone(), claim.clone());
            former.and_then(|former| self.by_claim.get_mut(&former)).map(|pods| pods.remove(pod));
            own.insert(pod.clone());
        }
        self.by_claim.insert(claim.clone(), own);
    }
}

impl Index {
    /// The pods that each NodeClaim was launched for.
    pub fn recorded_assignments(&self) -> PodAssignments {
        let mut claims: Vec<_> = self.claims.iter().filter(|(_, claim)| claim.meta.deleted.is_none()).collect();
        claims.sort_by_key(|(_, claim)| claim.meta.created);
        let mut assignments = PodAssignments::default();
        for (name, claim) in claims {
            assignments.assign(name, claim.record.iter().flat_map(|record| &record.pods));
        }
        assignments
    }
}
