//! Groups of pods that can all run, but only if the free ones leave their pinned partner its zone.

use plimsoll_model::names::ZONE;
use serde_json::json;

use super::{Maker, REQUIRED, ZONES, failed_zone};
use crate::manifests::{With, pool};

/// The label of these pods. No other pod's rule selects them, and they have a pool of their own.
pub const MUST_RUN: &str = "must-run";

impl Maker {
    pub(super) fn related_pods(&mut self) {
        let taints = json!([{"key": MUST_RUN, "effect": "NoSchedule"}]);
        let template = json!({"metadata": {"labels": {"team": "related"}}, "spec": {"taints": taints}});
        self.objects.push(pool("related", &["m5"]).with(json!({"spec": {"template": template}})));
        let open: Vec<&str> = ZONES.into_iter().filter(|&zone| Some(zone) != failed_zone(self.seed)).collect();
        for group in 0..self.random.usize(..3) {
            let (group, rule) = (format!("group{group}"), self.pick(&["podAffinity", "podAntiAffinity"]));
            let term = json!({"topologyKey": ZONE, "labelSelector": {"matchLabels": {MUST_RUN: group}}});
            let members = self.random.usize(2..=open.len());
            let pinned = self.random.usize(..members);
            for member in 0..members {
                let requests = json!({"cpu": self.pick(&["100m", "1", "3"])});
                let mut spec = json!({
                    "containers": [{"name": "app", "image": "app", "resources": {"requests": requests}}],
                    "automountServiceAccountToken": false,
                    "nodeSelector": {"team": "related"},
                    "tolerations": [{"key": MUST_RUN, "operator": "Exists"}],
                    "affinity": {rule: {REQUIRED: [term]}},
                });
                if member == pinned {
                    spec["nodeSelector"][ZONE] = self.pick(&open).into();
                }
                let name = format!("{group}-{}-{member}", self.seed);
                let metadata = json!({"name": name, "namespace": "red", "labels": {MUST_RUN: group}});
                self.objects.push(json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}));
            }
        }
    }
}
