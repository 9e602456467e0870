//! Compares real nodes with what was predicted, and keeps what they reported on their node class.

use std::collections::BTreeMap;
use std::sync::Arc;

use plimsoll_cluster::Kind;
use plimsoll_cluster::api::Patch;
use plimsoll_cluster::objects::Observed;
use plimsoll_model::{Resources, Snapshot, names};
use serde_json::json;

use crate::Controller;

/// Keeps the annotation well under the 256 KiB that an object's annotations may take in all.
const MOST_TYPES: usize = 300;

impl Controller {
    /// Speaks up only where a node offers less than predicted. The next prediction allows for it, so it is said once.
    pub(crate) fn compare_with_prediction(&mut self, node: &str, claim: &Arc<str>) {
        let Some((real, of)) = self.index.nodes.get(node).zip(self.index.claims.get(claim)) else { return };
        let Some(option) = of.option() else { return };
        let mut shortfalls = Vec::new();
        for resource in [names::CPU, names::MEMORY, names::DISK, names::PODS] {
            let (predicted, reported) = (option.allocatable.get(resource), real.allocatable.get(resource));
            self.metrics.predicted(
                of.meta.label(names::NODE_POOL).unwrap_or_default(),
                &option.instance_type,
                resource,
                predicted,
                reported,
            );
            if reported < predicted && reported > 0 {
                let [predicted, reported] =
                    [predicted, reported].map(|amount| Resources::describe_amount(resource, amount));
                shortfalls.push(format!("{reported} {resource} where {predicted} was predicted"));
            }
        }
        if !shortfalls.is_empty() {
            let message =
                format!("{} offers {}. Later launches allow for that", option.instance_type, shortfalls.join(", and "));
            let class = of.spec.node_class_ref.name.clone();
            self.warn(Kind::NodeClass, &class, "AllocatableDiffers", message);
            // It must be stored before this node can go.
            self.chores.remove("watch over");
        }
    }

    pub(crate) async fn remember_observations(&mut self, snapshot: &Snapshot) {
        let classes: BTreeMap<&str, _> =
            snapshot.pools.iter().map(|pool| (pool.class.name.as_str(), &pool.class)).collect();
        for (name, class) in classes {
            let observed = Observed {
                version: Observed::VERSION,
                class: class.fingerprint.clone(),
                images: class.images.iter().map(|image| image.id.clone()).collect(),
                nodes: class
                    .observations
                    .iter()
                    .filter(|seen| seen.written.is_some())
                    .take(MOST_TYPES)
                    .cloned()
                    .collect(),
            };
            let observed = Some(observed).filter(|observed| !observed.nodes.is_empty());
            if self.index.classes.get(name).is_some_and(|stored| stored.observed != observed)
                && self.retries.allows(name, self.now)
            {
                let text = observed.map(|observed| json!(observed).to_string());
                let patch = Patch::Merge(json!({"metadata": {"annotations": {names::OBSERVED: text}}}));
                self.patch(Kind::NodeClass, name, "store what its nodes reported", patch).await;
            }
        }
    }
}
