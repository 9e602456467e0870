//! Seeded mixes of Deployments.

use fastrand::Rng;
use plimsoll_model::names::{HOSTNAME, ZONE};
use serde_json::Value;

use crate::manifests::*;

/// Deployments of up to `largest` replicas. One in `ruled` has a spread or an affinity.
pub fn services(random: &mut Rng, mut pods: usize, largest: usize, ruled: u32) -> Vec<Value> {
    let mut services = Vec::new();
    while pods > 0 {
        let (name, replicas) = (format!("service{}", services.len()), random.usize(1..=largest).min(pods));
        let millicores = 50 << random.u32(..6);
        let service = deployment(&name, replicas, millicores, millicores << random.u32(..4));
        let rules = [
            spread(&name, ZONE),
            spread(&name, HOSTNAME),
            affinity("podAntiAffinity", &name, HOSTNAME),
            affinity("podAffinity", &name, ZONE),
        ];
        services.push(if random.u32(..ruled) == 0 {
            service.with_pod(rules[random.usize(..4)].clone())
        } else {
            service
        });
        pods -= replicas;
    }
    services
}
