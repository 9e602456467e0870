//! Reservations, static pools, standalone claims, overlays and buffers, on the simulator.

use std::time::Duration;

use plimsoll_cluster::Kind;
use plimsoll_controller::Settings;
use plimsoll_model::{Features, Time, names};
use plimsoll_rig::manifests::*;
use plimsoll_simulator::World;
use serde_json::{Value, json};

use crate::Checked;
use crate::steps::*;

pub fn all_gates() -> Settings {
    let features = Features {
        static_capacity: true,
        node_overlay: true,
        capacity_buffer: true,
        class_expressions: true,
        ..Features::default()
    };
    Settings { features, ..Settings::default() }
}

fn start(objects: &[Value]) -> Checked {
    crate::simulation(&[&[roomy_region(), class()], objects].concat(), all_gates())
}

fn reserved(reservation: Value, objects: &[Value]) -> Checked {
    let region = roomy_region().with(json!({"spec": {"capacityReservations": [reservation]}}));
    crate::simulation(&[&[region, reserving_class()], objects].concat(), all_gates())
}

#[test]
fn a_block_is_drained_before_its_end_whatever_the_budget() {
    let end = Time(1_769_774_400_000) + Duration::from_secs(3600);
    let block = reservation("cr-1", 1).with(json!({"type": "capacity-block", "endTime": end}));
    let pool = reserving_pool("default").with_disruption(json!({"budgets": [{"nodes": "0"}]}));
    let mut simulation = reserved(block, &[pool, deployment("web", 1, 3000, 64)]);
    settles_at(&mut simulation, names::RESERVATION_LABELS[1], &["capacity-block"]);
    settles_at(&mut simulation, names::CAPACITY_TYPE, &["on-demand"]);
    assert!(told("CapacityBlockExpiring", "cr-1")(&simulation.world()));
}

#[test]
fn a_node_that_outlives_its_reservation_drifts_only_in_a_pool_that_needs_one() {
    for (allowed, left) in [(&["reserved", "on-demand"][..], "Initialized"), (&["reserved"], "Drifted")] {
        let requirements = [requirement(names::CAPACITY_TYPE, "In", allowed)];
        let pool = reserving_pool("default").with_pod(json!({"requirements": requirements}));
        let mut simulation = reserved(reservation("cr-1", 1), &[pool, deployment("web", 1, 3000, 64)]);
        settles_at(&mut simulation, names::RESERVATION, &["cr-1"]);
        simulation.world().ec2.reservations.clear();
        settles_at(&mut simulation, names::CAPACITY_TYPE, &["on-demand"]);
        let world = simulation.world();
        let conditions = &world.store.index.claims.values().next().unwrap().status.conditions;
        assert_eq!((conditions.is_true(left), conditions.is_true("Drifted")), (true, left == "Drifted"));
    }
}

#[test]
fn a_reserved_node_drifts_into_its_own_reservation_while_that_has_room() {
    let mut simulation = reserved(reservation("cr-1", 2), &[reserving_pool("default"), deployment("web", 1, 3000, 64)]);
    settles_at(&mut simulation, names::RESERVATION, &["cr-1"]);
    patch(&simulation, Kind::NodePool, "default", new_era());
    settles_at(&mut simulation, "era", &["new"]);
    assert_eq!(labels(&simulation.world(), names::RESERVATION), ["cr-1"]);
}

#[test]
fn a_static_pool_replaces_a_lost_node_and_gives_up_its_empty_nodes_first() {
    let mut simulation = start(&[static_pool("fixed", 3), deployment("web", 1, 1500, 64)]);
    settles_at(&mut simulation, names::NODE_POOL, &["fixed"; 3]);
    let claim = first(&simulation, Kind::NodeClaim);
    simulation.world().store.delete(Kind::NodeClaim, &claim).unwrap();
    settles_at(&mut simulation, names::NODE_POOL, &["fixed"; 3]);
    assert_eq!(simulation.world().ec2.machines.len(), 4);
    let pods = |world: &World| world.store.index.pods.keys().cloned().collect::<Vec<_>>();
    let before = pods(&simulation.world());
    patch(
        &simulation,
        Kind::NodePool,
        "fixed",
        json!({"spec": {"replicas": 1, "disruption": {"budgets": [{"nodes": "0"}]}}}),
    );
    settles_at(&mut simulation, names::NODE_POOL, &["fixed"]);
    assert_eq!(pods(&simulation.world()), before);
}

#[test]
fn a_static_pool_launches_nothing_for_pods_and_does_nothing_without_its_gate() {
    let objects = [static_pool("fixed", 1), deployment("web", 3, 1500, 64)];
    settles_at(&mut start(&objects), names::NODE_POOL, &["fixed"]);
    settles_at(&mut crate::simulation(&cluster(roomy_region(), objects), Settings::default()), names::NODE_POOL, &[]);
}

#[test]
fn a_standalone_claim_is_launched_once_and_ends_only_by_expiry() {
    let claim = standalone_claim("alone", 3).with(json!({"spec": {"expireAfter": "25m"}}));
    let mut simulation = start(&[pool("default", &["m5"]).with_disruption(json!({}))]);
    simulation.world().store.create(Kind::NodeClaim, claim).unwrap();
    settles_at(&mut simulation, names::INSTANCE_TYPE, &["m5.xlarge"]);
    settles_at(&mut simulation, names::INSTANCE_TYPE, &[]);
    assert_eq!(simulation.world().ec2.machines.len(), 1);
}

#[test]
fn a_buffer_is_refilled_as_pods_take_its_room_and_given_back_with_them() {
    let pool = pool("default", &["m5.large"]).with_disruption(json!({}));
    let mut simulation = start(&[pool, deployment("web", 2, 1500, 64), buffer("web", json!({"percentage": 50}))]);
    for (replicas, nodes) in [(2, 3), (3, 5), (1, 2), (0, 0)] {
        patch(&simulation, Kind::Deployment, "default/web", json!({"spec": {"replicas": replicas}}));
        settles_at(&mut simulation, names::NODE_POOL, &vec!["default"; nodes]);
    }
    assert_eq!(simulation.world().ec2.machines.len(), 5);
}

#[test]
fn an_overlays_resource_is_launched_for_and_its_price_drifts_nothing() {
    let limits =
        json!({"containers": [{"name": "web", "image": "web", "resources": {"limits": {"example.com/dongle": 1}}}]});
    let dongles = overlay("dongles", "m5.large", json!({"capacity": {"example.com/dongle": "2"}}));
    let mut simulation = start(&[pool("default", &["m5", "c5"]), dongles, deployment("web", 3, 0, 0).with_pod(limits)]);
    settles_at(&mut simulation, names::INSTANCE_TYPE, &["m5.large"; 2]);
    patch(&simulation, Kind::NodeOverlay, "dongles", json!({"spec": {"price": "5"}}));
    wait(&mut simulation, 900);
    assert!(all_run(&simulation.world()) && simulation.world().ec2.machines.len() == 2);
}

#[test]
fn a_booting_claim_is_pending_and_never_failed() {
    let mut simulation =
        start(&[pool("default", &["m5.large"]).with_disruption(json!({})), deployment("web", 1, 1500, 64)]);
    let mut seen = Vec::new();
    while simulation.elapsed() < Duration::from_secs(300) {
        simulation.tick();
        let world = simulation.world();
        let ready = world.store.index.claims.values().filter_map(|claim| claim.status.conditions.get("Ready"));
        seen.extend(ready.map(|condition| condition.status.clone()));
    }
    seen.dedup();
    assert_eq!(seen, ["Unknown", "True"]);
    let index = &simulation.world().store.index;
    let conditions = &index.claims.values().next().unwrap().status.conditions;
    assert!(conditions.is_true("Consolidatable") && conditions.is_true("ConsistentStateFound"));
    assert!(index.pools["default"].status.conditions.is_true("NodeRegistrationHealthy"));
}

#[test]
fn a_node_gets_what_its_classs_expressions_give_for_its_type() {
    let kubelet = json!({"maxPods": "min(max_pods, vcpus * 5)", "kubeReserved": {"cpu": "max_pods * 11"}});
    let objects = [
        roomy_region(),
        class().with(json!({"spec": {"kubelet": kubelet}})),
        pool("default", &["m5.xlarge"]),
        deployment("web", 1, 100, 64),
    ];
    let mut simulation = crate::simulation(&objects, all_gates());
    until(&mut simulation, "its pod runs", all_run);
    let world = simulation.world();
    let allocatable = &world.store.index.nodes.values().next().unwrap().allocatable;
    assert_eq!((allocatable.pods, allocatable.get(names::CPU)), (20, 4000 - 220));
}
