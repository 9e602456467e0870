//! What gentle moves rely on in the real Deployment controller and the real scheduler.

use std::cell::Cell;
use std::time::Duration;

use plimsoll_model::{Price, names};
use plimsoll_rig::manifests::*;
use plimsoll_rig::{ControlPlane, Rig, State};
use serde_json::json;

use crate::PLIMSOLL;

#[test]
fn a_surged_replica_is_never_without_a_ready_pod_through_a_consolidation_and_a_drift() {
    let plane = ControlPlane::bare();
    plane.install();
    plane.install_chart("deploy/chart", &["settings.surge=true"]);
    let eager = |name, kind| pool(name, &[kind]).with_disruption(json!({})).with_policies("toll");
    let guard = pod_budget("guard", "web", json!({"minAvailable": 1}));
    let objects = [eager("dear", "m5.2xlarge"), toll(0), deployment("web", 1, 500, 256), guard];
    let mut rig = Rig::on(plane, &cluster(roomy_region(), objects));
    // Far longer than the time between two looks at the pods.
    rig.state().kubelets.pod_start_time = Duration::from_secs(4);
    rig.run_controller(PLIMSOLL, &["--surge"]);
    let is_ready = |state: &State| state.pods().any(|pod| pod.ready);
    rig.wait_until("it is ready", is_ready);

    let cheap = eager("cheap", "m5.large");
    let relabelled = cheap.clone().with(json!({"spec": {"template": {"metadata": {"labels": {"era": "new"}}}}}));
    for (pool, launched) in [(cheap, 2), (relabelled, 3)] {
        rig.plane.apply(&[pool]);
        let was_down = Cell::new(false);
        rig.wait_until("its node is replaced", |state| {
            was_down.set(was_down.get() || !is_ready(state));
            state.ec2.machines.len() >= launched && state.ec2.price() == Price(96_000)
        });
        assert_eq!((was_down.get(), rig.state().ec2.machines.len()), (false, launched));
    }
    assert_eq!((rig.wait_for_events("Surged").len(), rig.plane.events("Evicted").len()), (2, 0));
}

#[test]
fn the_scheduler_fills_nodes_in_the_order_of_their_emptying_taints() {
    // The emptier a node is, the more taints it has, so each is one that the scheduler would otherwise prefer.
    let nodes = (0..=names::EMPTYING.len()).flat_map(|level| {
        let (name, soft) = (format!("level{level}"), |key| json!({"key": key, "effect": "PreferNoSchedule"}));
        let taints: Vec<_> = names::EMPTYING[..level].iter().map(soft).collect();
        let node = node(&name, "m5.large", "a").with(json!({"spec": {"taints": taints}}));
        [node, running(&name, &name, [1500, 1300, 900, 300][level]).with(json!({"status": null}))]
    });
    let rig = Rig::start(&[roomy_region()].into_iter().chain(nodes).collect::<Vec<_>>());
    for level in 0..=names::EMPTYING.len() {
        rig.plane.try_kubectl(&["taint", "node", &format!("level{level}"), "node.kubernetes.io/not-ready-"], "").ok();
    }
    rig.wait_for_running(4);
    let mut chosen = Vec::new();
    for number in 0..4 {
        let name = format!("new{number}");
        rig.plane.apply(&[running(&name, "", 400).with(json!({"spec": {"nodeName": null}, "status": null}))]);
        rig.wait_for_running(5 + number);
        chosen.extend(rig.state().index.pods[format!("default/{name}").as_str()].node.as_deref().map(String::from));
    }
    assert_eq!(chosen, ["level0", "level1", "level2", "level2"]);
}
