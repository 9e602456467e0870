//! A Deployment's only replica under `--surge`, on the simulator.

use plimsoll_controller::Settings;
use plimsoll_rig::manifests::*;
use serde_json::{Value, json};

use crate::Checked;
use crate::steps::*;

/// After the node of the workload's only pod has drifted and been replaced.
fn drifted(workload: Value, more: impl IntoIterator<Item = Value>) -> Checked {
    let mut settings = Settings::default();
    settings.planner.surge = true;
    let slow = scenario(json!({"podStartTime": "30s"}));
    let mut simulation = running_cluster([small(), slow, workload].into_iter().chain(more), settings);
    wait(&mut simulation, 60);
    relabel(&simulation);
    until(&mut simulation, "the old node is gone", |world| {
        world.ec2.machines.values().any(|machine| machine.terminated)
    });
    wait(&mut simulation, 120);
    simulation
}

fn downtime(simulation: &Checked) -> u64 {
    let world = simulation.world();
    world.workloads.downtime(world.now).values().sum()
}

#[test]
fn a_budget_that_allows_no_eviction_does_not_pin_a_surged_replica() {
    let simulation = drifted(deployment("web", 1, 500, 256), [pod_budget("guard", "web", json!({"minAvailable": 1}))]);
    assert_eq!((downtime(&simulation), simulation.world().ec2.machines.len()), (0, 2));
}

#[test]
fn an_event_says_why_a_replica_cannot_be_surged() {
    let web = || deployment("web", 1, 500, 256);
    for (spec, why) in [
        (json!({"strategy": {"type": "Recreate"}}), "has the Recreate strategy"),
        (json!({"strategy": {"rollingUpdate": {"maxUnavailable": 1}}}), "has a maxUnavailable"),
        (json!({"paused": true}), "is paused"),
    ] {
        let simulation = drifted(web().with(json!({"spec": spec})), []);
        assert!(told("SurgeNotPossible", why)(&simulation.world()) && downtime(&simulation) >= 30, "{why}");
    }
}
