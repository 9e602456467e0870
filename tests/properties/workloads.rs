//! The simulator's Jobs and StatefulSets.

use plimsoll_controller::Settings;
use plimsoll_rig::manifests::*;
use serde_json::json;

use crate::steps::*;

#[test]
fn a_job_finishes_and_its_node_goes_without_an_eviction() {
    let job = deployment("report", 1, 500, 256).with(json!({
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"annotations": {"plimsoll.sh/run-time": "10m"}},
        "spec": {"replicas": null, "completions": 2},
    }));
    let mut simulation = running_cluster([small().with_disruption(json!({})), job], Settings::default());
    let lasted = until(&mut simulation, "its node is gone", |world| world.ec2.running().count() == 0).as_secs();
    assert!((1200..1400).contains(&lasted), "{lasted} s for two runs in turn");
    assert!(!told("Evicted", "")(&simulation.world()));
}

#[test]
fn a_stateful_pod_follows_its_volume_through_a_drift() {
    let claims = json!([{"metadata": {"name": "data"}, "spec": {"accessModes": ["ReadWriteOnce"]}}]);
    let set =
        deployment("db", 1, 500, 256).with(json!({"kind": "StatefulSet", "spec": {"volumeClaimTemplates": claims}}));
    let mut simulation = running_cluster([small(), set], Settings::default());
    relabel(&simulation);
    wait(&mut simulation, 600);
    let world = simulation.world();
    let subnets: Vec<usize> = world.ec2.machines.values().map(|machine| machine.subnet).collect();
    assert_eq!((subnets.len(), subnets[0], world.store.index.volumes.len()), (2, subnets[1], 1));
    assert!(all_run(&world));
}
