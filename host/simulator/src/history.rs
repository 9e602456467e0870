//! The state of a run at each moment that it changed.

use std::collections::BTreeMap;

use plimsoll_model::Price;
use serde::Serialize;

use crate::World;

#[derive(Clone, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Sample {
    pub seconds: u64,
    pub price_per_hour: Price,
    pub nodes_by_zone: BTreeMap<String, u32>,
    pub pods_waiting: usize,
    pub pods_without_address: usize,
    pub free_addresses: BTreeMap<String, u32>,
}

/// Adds the world as it is now, if it differs from the last sample.
pub fn extend(history: &mut Vec<Sample>, world: &World, seconds: u64) {
    let (index, ec2) = (&world.store.index, &world.ec2);
    let mut nodes_by_zone: BTreeMap<String, u32> = BTreeMap::new();
    for machine in ec2.running() {
        *nodes_by_zone.entry(ec2.subnets[machine.subnet].subnet.zone.clone()).or_default() += 1;
    }
    let sample = Sample {
        seconds: history.last().map_or(seconds, |last| last.seconds),
        price_per_hour: ec2.price(),
        nodes_by_zone,
        pods_waiting: index.unbound_pods.len(),
        pods_without_address: index
            .pods
            .values()
            .filter(|pod| pod.node.is_some() && !pod.running && !pod.finished)
            .count(),
        free_addresses: ec2.subnets.iter().map(|live| (live.subnet.id.clone(), live.free_with_reserved())).collect(),
    };
    if history.last() != Some(&sample) {
        history.push(Sample { seconds, ..sample });
    }
}
