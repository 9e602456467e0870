//! Gives pods the spread that the scheduler applies to those with none of their own.

use std::sync::Arc;

use plimsoll_model::{DefaultSpread, Pod, PodSelector, PodShape, Preference, Requirement, Selector, Spread};
use rustc_hash::FxHashMap;

use crate::{Index, Kind};

const TEMPLATE_HASH: &str = "pod-template-hash";

impl Index {
    pub fn add_default_spread(&self, pods: &mut [Pod]) {
        if self.features.default_spread.is_empty() {
            return;
        }
        // Each entry keeps the shape that it is for, so that no other can come to have its address.
        let mut known: FxHashMap<*const PodShape, [Arc<PodShape>; 2]> = FxHashMap::default();
        for Pod { shape, .. } in pods {
            let both = || [shape.clone(), self.with_default_spread(shape).map_or_else(|| shape.clone(), Arc::new)];
            *shape = known.entry(Arc::as_ptr(shape)).or_insert_with(both)[1].clone();
        }
    }

    fn with_default_spread(&self, shape: &PodShape) -> Option<PodShape> {
        let has_own =
            !shape.spread.is_empty() || shape.preferences.iter().any(|each| matches!(each, Preference::Spread(_)));
        if has_own || !shape.is_movable() {
            return None;
        }
        let labels = Some(self.default_selector(shape)).filter(|selector| !selector.0.is_empty())?;
        let pods =
            PodSelector { labels: Some(labels), namespaces: vec![shape.namespace.clone()], namespace_selector: None };
        let mut shape = shape.clone();
        for DefaultSpread { rule, is_required } in self.features.default_spread.iter() {
            let spread = Spread { pods: pods.clone(), ..rule.clone() };
            if *is_required { shape.spread.push(spread) } else { shape.preferences.push(Preference::Spread(spread)) }
        }
        Some(shape)
    }

    /// All that the pod's Services and its owner select by.
    fn default_selector(&self, shape: &PodShape) -> Selector {
        let prefix = format!("{}/", shape.namespace);
        let near = self.services.range(Arc::from(&*prefix)..).take_while(|(key, _)| key.starts_with(&prefix));
        let of_services = near.map(|(_, service)| Selector::of_labels(&service.selector));
        let matching = of_services.filter(|selector| selector.matches(&shape.labels));
        Selector(matching.chain(self.owner_selector(shape)).flat_map(|selector| selector.0).collect())
    }

    fn owner_selector(&self, shape: &PodShape) -> Option<Selector> {
        let (kind, name) = shape.replicated_by.as_ref()?;
        let key = |name: &str| Arc::<str>::from(format!("{}/{name}", shape.namespace));
        let workload = match Kind::of("", kind)? {
            Kind::ReplicationController => {
                return Some(Selector::of_labels(&self.replication_controllers.get(&key(name))?.selector));
            }
            Kind::StatefulSet => self.stateful_sets.get(&key(name)),
            Kind::Deployment => self.deployments.get(&key(name)),
            _ => self.replica_sets.get(&key(name)),
        };
        // A snapshot has a Deployment, and not its ReplicaSets.
        let of_deployment = || {
            let mut selector = self.deployments.get(&key(shape.deployment.as_ref()?))?.selector.clone()?;
            selector.0.push(Requirement::equals(TEMPLATE_HASH, shape.labels.get(TEMPLATE_HASH)?));
            Some(selector)
        };
        workload.map_or_else(of_deployment, |workload| workload.selector.clone())
    }
}
