//! Reservations, static pools, standalone claims, overlays and buffers, each through launch, drift and removal.

use std::cell::Cell;

use plimsoll_model::{Catalog, Hardware, InstanceType, names};
use plimsoll_rig::manifests::*;
use plimsoll_rig::{ControlPlane, Rig, State, TIMEOUT, poll};
use serde_json::json;

use crate::PLIMSOLL;

/// The sorted values of a label on the nodes, once none is coming or going.
fn at_rest<'a>(state: &'a State, label: &str) -> Option<Vec<&'a str>> {
    let (claims, nodes) = (&state.index.claims, &state.index.nodes);
    let mut values: Vec<&str> = nodes.values().map(|node| node.meta.label(label).unwrap_or_default()).collect();
    values.sort_unstable();
    let is_settled =
        claims.values().all(|claim| claim.is_initialized() && claim.meta.deleted.is_none() && claim.removal.is_none());
    (is_settled && [nodes.len(), state.ec2.running().count()] == [claims.len(); 2]).then_some(values)
}

#[track_caller]
fn await_nodes(rig: &Rig, label: &str, values: &[&str]) {
    rig.wait_until(&format!("{label} is {values:?}"), |state| {
        at_rest(state, label).is_some_and(|found| found == values)
    });
}

#[track_caller]
fn await_condition(rig: &Rig, object: &str, kind: &str, reason: &str) {
    let holds = |condition: &serde_json::Value| condition["type"] == kind && condition["reason"] == reason;
    poll(TIMEOUT, || rig.plane.get(object)["status"]["conditions"].as_array()?.iter().any(holds).then_some(()))
        .expect(reason);
}

#[test]
fn a_reservation_is_filled_first_and_its_nodes_follow_it() {
    let region = roomy_region().with(json!({"spec": {"capacityReservations": [reservation("cr-0123abcd", 2)]}}));
    let pool = reserving_pool("default").with_disruption(json!({}));
    let mut rig = Rig::start(&[region, reserving_class(), pool, deployment("web", 3, 3000, 256)]);
    rig.run_controller(PLIMSOLL, &["--subnet-refresh-interval=1s"]);
    await_nodes(&rig, names::CAPACITY_TYPE, &["on-demand", "reserved", "reserved"]);
    rig.wait_for_running(3);
    assert_eq!(rig.state().ec2.running().filter(|machine| machine.is_in("cr-0123abcd")).count(), 2);
    let is_listed =
        || rig.plane.get("ec2nodeclass default")["status"]["capacityReservations"][0]["id"] == "cr-0123abcd";
    poll(TIMEOUT, || is_listed().then_some(())).expect("the reservation in the class's status");

    // The class now selects another, so all three move there: two by drift, and one to save money.
    let other = serde_json::from_value(reservation("cr-4567abcd", 3).with(json!({"tags": null}))).unwrap();
    rig.state().ec2.reservations.push(other);
    rig.plane.apply(&[toll(0)]);
    rig.plane.patch("nodepool default", json!({}).with_policies("toll"));
    rig.plane
        .patch("ec2nodeclass default", json!({"spec": {"capacityReservationSelectorTerms": [{"id": "cr-4567abcd"}]}}));
    await_nodes(&rig, names::RESERVATION, &["cr-4567abcd"; 3]);

    rig.state().ec2.reservations.clear();
    await_nodes(&rig, names::CAPACITY_TYPE, &["on-demand"; 3]);
    rig.scale("web", 0);
    await_nodes(&rig, names::CAPACITY_TYPE, &[]);
}

#[test]
fn a_static_pool_keeps_its_replicas_and_a_standalone_claim_gets_a_node() {
    let pool = static_pool("fixed", 2).with(json!({"spec": {"disruption": {"budgets": [{"nodes": "1"}]}}}));
    let mut rig = Rig::start(&[roomy_region(), class(), pool, standalone_claim("alone", 3)]);
    rig.run_controller(PLIMSOLL, &["--feature-gates=StaticCapacity=true"]);
    await_nodes(&rig, names::INSTANCE_TYPE, &["m5.large", "m5.large", "m5.xlarge"]);
    await_condition(&rig, "nodepool fixed", "NodeRegistrationHealthy", "NodeRegistrationHealthy");

    rig.plane.patch("nodepool fixed", new_era());
    let (fewest, most) = (Cell::new(usize::MAX), Cell::new(0));
    rig.wait_until("the pool's nodes are new", |state| {
        let staying = state
            .index
            .claims
            .values()
            .filter(|claim| claim.meta.label(names::NODE_POOL).is_some() && claim.meta.deleted.is_none());
        fewest.set(fewest.get().min(staying.clone().filter(|claim| claim.is_initialized()).count()));
        most.set(most.get().max(staying.count()));
        at_rest(state, "era").is_some_and(|eras| eras == ["", "new", "new"])
    });
    assert_eq!((fewest.get(), most.get()), (2, 3));

    rig.plane.kubectl(&["scale", "nodepool", "fixed", "--replicas=1"], "");
    rig.plane.kubectl(&["delete", "nodeclaim", "alone", "--wait=false"], "");
    await_nodes(&rig, "era", &["new"]);
    assert_eq!(rig.state().ec2.machines.len(), 5);
}

#[test]
fn an_overlay_steers_launches_and_a_buffer_keeps_room() {
    let pool = pool("default", &["m5.large", "c5.large"]).with_disruption(json!({})).with_policies("toll");
    let objects = [
        roomy_region(),
        class(),
        pool,
        toll(0),
        deployment("web", 1, 1500, 256),
        buffer("web", json!({"replicas": 1})),
    ];
    let overlays = [
        overlay("a-loser", "m5.large", json!({"price": "9"})),
        overlay("discount", "m5.large", json!({"priceAdjustment": "-50%"})),
    ];
    let mut rig = Rig::on(ControlPlane::with_gated_kinds(), &[&objects[..], &overlays].concat());
    rig.run_controller(PLIMSOLL, &["--feature-gates=NodeOverlay=true,CapacityBuffer=true"]);
    await_nodes(&rig, names::INSTANCE_TYPE, &["m5.large"; 2]);
    rig.wait_for_running(1);
    await_condition(&rig, "nodeoverlay a-loser", "ValidationSucceeded", "Conflict");
    await_condition(&rig, "capacitybuffer spare", "Provisioning", "FitsExistingCapacity");

    rig.plane.patch("nodepool default", new_era());
    await_nodes(&rig, "era", &["new"; 2]);
    await_nodes(&rig, names::INSTANCE_TYPE, &["m5.large"; 2]);

    rig.plane.kubectl(&["delete", "capacitybuffer", "spare"], "");
    rig.plane.kubectl(&["delete", "nodeoverlay", "a-loser", "discount"], "");
    await_nodes(&rig, names::INSTANCE_TYPE, &["c5.large"]);
    rig.wait_for_running(1);
}

#[test]
fn a_type_with_no_known_price_is_launched_once_an_overlay_gives_it_one() {
    let web = deployment("web", 1, 500, 64).with_pod(json!({"nodeSelector": {names::INSTANCE_TYPE: "z9.large"}}));
    let objects = [roomy_region(), class(), pool("default", &["m5.large", "z9.large"]), web];
    let mut rig = Rig::on(ControlPlane::with_gated_kinds(), &objects);
    let known = rig.state().ec2.catalog.get("m5.large").unwrap().clone();
    let new = InstanceType::new(Hardware { name: "z9.large".into(), ..known.hardware.clone() }, known.offers.clone());
    rig.state().ec2.catalog = Catalog::new("us-east-1", vec![known, new]).into();
    rig.run_controller(PLIMSOLL, &["--feature-gates=NodeOverlay=true"]);
    rig.wait_until("the pod is refused", |_| rig.controller().log().contains("FailedScheduling"));
    rig.plane.apply(&[overlay("priced", "z9.large", json!({"price": "0.3"}))]);
    rig.wait_for_running(1);
    assert!(rig.wait_for_events("Launched")[0].contains("on-demand z9.large"));
}
