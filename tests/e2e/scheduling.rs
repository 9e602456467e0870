//! Devices and the default spread, with the chart's role and the real scheduler.

use std::collections::BTreeSet;

use plimsoll_model::names;
use plimsoll_rig::devices::*;
use plimsoll_rig::manifests::*;
use plimsoll_rig::{ControlPlane, Rig};
use serde_json::json;

use crate::PLIMSOLL;

fn start(value: &str, objects: &[serde_json::Value]) -> Rig {
    let plane = ControlPlane::bare();
    plane.install_chart("deploy/chart", &[value]);
    plane.await_crds();
    Rig::on(plane, &cluster(roomy_region(), objects.to_vec()))
}

#[test]
fn nodes_are_launched_for_claims_once_their_types_devices_are_known() {
    let pools = [pool("default", &["m5.large", "m5.xlarge"]), deployment("web", 1, 2500, 64), trainers(0)];
    let mut rig = start("settings.ignoreDRARequests=false", &[&pools[..], &gpu_class()].concat());
    rig.run_controller(PLIMSOLL, &["--ignore-dra-requests=false"]);
    rig.wait_for_running(1);
    // The test is the driver.
    let publish = |nodes: usize| {
        rig.wait_until("the nodes have joined", |state| state.index.nodes.len() >= nodes);
        let slices: Vec<_> = rig.state().index.nodes.keys().map(|node| slice(node, &["16Gi"; 2])).collect();
        rig.plane.apply(&slices);
    };
    publish(1);
    rig.scale("trainer", 5);
    publish(3);
    rig.wait_for_running(6);
    let snapshot = String::from_utf8(rig.command(PLIMSOLL).arg("snapshot").output().unwrap().stdout).unwrap();
    assert_eq!(snapshot.matches("kind: ResourceSlice\n").count(), 3, "{snapshot}");
    assert!(rig.state().ec2.machines.values().map(|machine| &machine.hardware.name).eq(["m5.xlarge"; 3]));
}

#[test]
fn a_deployments_pods_get_a_node_in_each_zone_by_the_default_spread() {
    let objects = [pool("default", &["m5.large"]), deployment("web", 3, 100, 64)];
    let constraint = json!({"maxSkew": 1, "topologyKey": names::ZONE, "whenUnsatisfiable": "DoNotSchedule"});
    let configuration = json!({"podTopologySpread": {"defaultConstraints": [constraint]}});
    let mut rig = start("settings.schedulerConfig=podTopologySpread:", &objects);
    rig.wait_until("they are pending", |state| state.pods().filter(|pod| pod.unschedulable.is_some()).count() == 3);
    rig.run_controller(PLIMSOLL, &[&format!("--scheduler-config={configuration}")]);
    rig.wait_until("each zone has a node", |state| BTreeSet::from_iter(state.subnets_of("default")).len() == 3);
}
