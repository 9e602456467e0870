//! Placement groups, interfaces, prefixes, processor options and enclaves, on the simulator.

use plimsoll_cluster::Kind;
use plimsoll_model::{Plan, names};
use plimsoll_rig::manifests::*;
use serde_json::{Value, json};

use crate::Checked;
use crate::steps::*;

fn start(objects: &[&[Value]]) -> Checked {
    crate::simulation(&objects.concat(), crate::capacity::all_gates())
}

fn plan(objects: &[&[Value]]) -> Plan {
    crate::plan(&crate::snapshot(&load(&objects.concat())), &crate::SANDBOX.1, 0)
}

fn class_with(spec: Value) -> [Value; 2] {
    [roomy_region(), class().with(json!({"spec": spec}))]
}

fn web(replicas: usize) -> Value {
    deployment("web", replicas, 1500, 64)
}

#[test]
fn a_cluster_group_keeps_to_one_zone_and_to_the_types_that_it_takes() {
    let mut simulation = start(&[&placed("cluster", 0), &[pool("default", &["t2.large", "m5.large"]), web(3)]]);
    settles_at(&mut simulation, names::INSTANCE_TYPE, &["m5.large"; 3]);
    patch(&simulation, Kind::Deployment, "default/web", json!({"spec": {"replicas": 6}}));
    settles_at(&mut simulation, names::PLACEMENT_GROUP, &["pg-0123abcd"; 6]);
    let zones = labels(&simulation.world(), names::ZONE);
    assert_eq!((&zones[0], simulation.world().limits.launches.calls), (&zones[5], 6));
}

#[test]
fn a_spread_group_gets_seven_nodes_in_each_zone_and_the_next_pod_is_told_why_not() {
    let objects = [&placed("spread", 0)[..], &[small(), web(23)]];
    let plan = plan(&objects);
    assert_eq!(plan.launch.len(), 21);
    assert!(plan.unschedulable[0].refusal.to_string().contains("has the 7 nodes"), "{:?}", plan.unschedulable);
    let mut simulation = start(&objects);
    settles_at(&mut simulation, names::PLACEMENT_GROUP, &["pg-0123abcd"; 21]);
    assert_eq!(simulation.world().limits.launches.calls, 21);
}

#[test]
fn partitions_are_filled_evenly_unless_a_pod_names_one() {
    let in_a = json!({"nodeSelector": {names::ZONE: "us-east-1a"}});
    for (rule, partitions) in [
        (in_a.clone(), ["1", "2", "3"]),
        (spread("web", names::PARTITION), ["1", "2", "3"]),
        (in_a.with(json!({"nodeSelector": {names::PARTITION: "2"}})), ["2"; 3]),
    ] {
        let mut simulation = start(&[&placed("partition", 3), &[small(), web(3).with_pod(rule)]]);
        settles_at(&mut simulation, names::PARTITION, &partitions);
        let world = simulation.world();
        let asked = world.ec2.running().filter_map(|machine| machine.template.placement.as_ref()?.partition);
        assert_eq!(asked.sum::<u32>(), 6);
    }
}

#[test]
fn a_node_drifts_into_the_group_that_has_taken_the_place_of_its_own() {
    let mut simulation = start(&[&placed("spread", 0), &[small(), web(1)]]);
    settles_at(&mut simulation, names::PLACEMENT_GROUP, &["pg-0123abcd"]);
    let group = simulation.world().ec2.placement_groups.replace(Vec::new()).unwrap().remove(0);
    settles_at(&mut simulation, names::PLACEMENT_GROUP, &["pg-0123abcd"]);
    let reason = |world: &plimsoll_simulator::World| {
        world.store.index.classes["default"].status.conditions.get("PlacementGroupReady").unwrap().reason.clone()
    };
    assert_eq!(reason(&simulation.world()), "PlacementGroupNotFound");
    simulation.world().ec2.placement_groups =
        Some(vec![plimsoll_model::PlacementGroup { id: "pg-new".into(), ..group }]);
    settles_at(&mut simulation, names::PLACEMENT_GROUP, &["pg-new"]);
}

#[test]
fn a_reservation_serves_only_launches_in_its_own_group() {
    for (group, capacity_type) in [(json!("racks"), "reserved"), (Value::Null, "on-demand")] {
        let [region, class] = placed("cluster", 0);
        let reservations = [reservation("cr-1", 1).with(json!({"placementGroup": group}))];
        let region = region.with(json!({"spec": {"capacityReservations": reservations}}));
        let plan = plan(&[&[region, class.with(reserving_class()), reserving_pool("default"), web(1)]]);
        assert_eq!(plan.launch[0].capacity_type.label(), capacity_type);
    }
}

#[test]
fn an_interface_for_efa_alone_takes_a_place_from_pods_and_no_address() {
    let objects = [&class_with(with_efa_only())[..], &[pool("default", &["m5.large", "c5n.9xlarge"]), web(1)]];
    let [listed, plain] =
        [plan(&objects), plan(&[&class_with(json!({})), &[pool("default", &["c5n.9xlarge"]), web(1)]])];
    let [ours, theirs] = [&listed, &plain].map(|plan| &plan.launch[0].first().allocatable);
    // It has eight ENIs of 30 addresses.
    assert_eq!([ours.pods, ours.get(names::EFA), theirs.pods, theirs.get(names::EFA)], [205, 1, 234, 0]);
    assert_eq!(listed.launch[0].debits[0].addresses, plain.launch[0].debits[0].addresses);

    let mut simulation = start(&objects);
    settles_at(&mut simulation, names::INSTANCE_TYPE, &["c5n.9xlarge"]);
    simulation.world().store.create(Kind::Deployment, asking_for("trainer", names::EFA)).unwrap();
    settles_at(&mut simulation, names::INSTANCE_TYPE, &["c5n.9xlarge"]);
    assert!(all_run(&simulation.world()));
}

#[test]
fn prefixes_at_launch_are_debited_so_no_launch_finds_the_subnet_without_them() {
    let daemons = system_daemons(&[("ENABLE_PREFIX_DELEGATION", "true"), ("WARM_PREFIX_TARGET", "1")]);
    let class = class().with(json!({"spec": {"ipPrefixCount": 5}}));
    let mut region = region(&[("a", 24, 251)]);
    region["spec"]["subnets"][0]["availablePrefixes"] = 14.into();
    let objects = [&daemons[..], &[region, class, pool("default", &["t2.large", "m5.large"]), web(4)]];
    let plan = plan(&objects);
    assert_eq!(plan.launch.iter().map(|launch| launch.debits[0].addresses).collect::<Vec<_>>(), [81; 2]);
    let mut simulation = start(&objects);
    until(&mut simulation, "they are launched", |world| world.ec2.machines.len() >= 2);
    assert!(simulation.world().ec2.running().all(|machine| machine.pod_addresses() == 80));
    wait(&mut simulation, 900);
    assert!(!told("LaunchFailed", "")(&simulation.world()) && simulation.world().kubelets.ever_dry.is_empty());
}

#[test]
fn nested_virtualization_needs_a_type_that_has_it() {
    let class = class_with(json!({"cpuOptions": {"nestedVirtualization": "enabled"}}));
    let mut simulation = start(&[&class, &[pool("default", &["m5.large", "m8i.large"]), web(1)]]);
    settles_at(&mut simulation, names::INSTANCE_TYPE, &["m8i.large"]);
    assert!(simulation.world().ec2.running().all(|machine| machine.template.nested_virtualization == Some(true)));
}

#[test]
fn only_a_node_for_a_pod_that_asks_has_enclaves() {
    let declared =
        ["m5.large", "m5.xlarge"].map(|kind| overlay(kind, kind, json!({"capacity": {names::SANDBOX: "1"}})));
    let objects = [pool("default", &["m5.large", "m5.xlarge"]), deployment("web", 1, 2500, 64)];
    let mut simulation = start(&[&class_with(json!({})), &declared, &objects]);
    settles_at(&mut simulation, names::INSTANCE_TYPE, &["m5.xlarge"]);
    simulation.world().store.create(Kind::Deployment, asking_for("signer", names::SANDBOX)).unwrap();
    settles_at(&mut simulation, names::HAS_ENCLAVES, &["true"; 2]);
    let world = simulation.world();
    assert!(all_run(&world) && world.ec2.running().map(|machine| machine.template.enclaves).eq([false, true]));
}
