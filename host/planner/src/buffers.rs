//! A CapacityBuffer is planned as pods that don't exist. They are taken out of the finished plan.

use std::sync::Arc;

use plimsoll_model::{Plan, Purpose, Snapshot};
use rustc_hash::FxHashMap;

/// By made-up pod: its buffer.
pub fn placeholders(snapshot: &Snapshot) -> FxHashMap<&Arc<str>, &Arc<str>> {
    let pods = snapshot.pods.iter().filter(|_| snapshot.features.capacity_buffer);
    pods.filter_map(|pod| Some((&pod.name, pod.shape.buffer.as_ref()?))).collect()
}

pub fn remove_placeholders(snapshot: &Snapshot, mut plan: Plan) -> Plan {
    let buffer_of = placeholders(snapshot);
    if buffer_of.is_empty() {
        return plan;
    }
    plan.buffers = buffer_of.values().map(|&buffer| (buffer.clone(), true)).collect();
    plan.place.retain(|each| !buffer_of.contains_key(&each.pod));
    for each in plan.unschedulable.extract_if(.., |each| buffer_of.contains_key(&each.pod)) {
        plan.buffers.insert(buffer_of[&each.pod].clone(), false);
        plan.unfilled.insert(
            Purpose::Buffer(buffer_of[&each.pod].clone()),
            format!("{:?}: {}", each.refusal.reason(), each.refusal),
        );
    }
    for launch in &mut plan.launch {
        let buffers: Vec<_> =
            launch.pods.extract_if(.., |pod| buffer_of.contains_key(pod)).map(|pod| buffer_of[&pod].clone()).collect();
        if let Some(buffer) = buffers.first().filter(|_| launch.pods.is_empty() && launch.purpose.is_pods()) {
            launch.purpose = Purpose::Buffer(buffer.clone());
        }
        plan.buffers.extend(buffers.into_iter().map(|buffer| (buffer, false)));
    }
    plan
}
