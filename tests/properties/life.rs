//! A node's life after its launch, on the simulator, with the cluster changed by hand along the way.

use std::time::Duration;

use plimsoll_cluster::Kind;
use plimsoll_controller::Settings;
use plimsoll_model::{Shortage, names};
use plimsoll_rig::manifests::*;
use plimsoll_simulator::{Simulation, World};
use serde_json::json;

use crate::steps::*;

#[test]
fn each_kind_of_change_drifts_a_node_once_and_the_others_never_do() {
    let even = || policy("even", json!({"builtin": "zone-spread"}), json!({"maxSkew": 1}));
    let elsewhere = json!({"spec": {"subnetSelectorTerms": [{"id": "subnet-c"}]}});
    for (kind, name, change, drifts) in [
        (Kind::NodePool, "default", json!({"spec": {"template": {"spec": {"expireAfter": "100h"}}}}), true),
        (Kind::NodeClass, "default", json!({"spec": {"tags": {"team": "a"}}}), true),
        (Kind::NodeClass, "default", elsewhere, true),
        (Kind::NodePolicy, "even", json!({"spec": {"settings": {"maxSkew": 2}, "driftNodes": true}}), true),
        (Kind::NodePolicy, "even", json!({"spec": {"settings": {"maxSkew": 2}}}), false),
        (Kind::NodePolicy, "even", json!({"spec": {"driftNodes": true}}), false),
        (
            Kind::NodePool,
            "default",
            json!({"spec": {"weight": 9, "limits": {"cpu": 99}, "template": {"spec": {"expireAfter": "720h"}}}}),
            false,
        ),
    ] {
        let mut simulation = one_node(small().with_policies("even"), [even()]);
        patch(&simulation, kind, name, change.clone());
        wait(&mut simulation, 900);
        let world = simulation.world();
        assert_eq!((world.ec2.machines.len(), world.ec2.running().count()), (1 + usize::from(drifts), 1), "{change}");
    }
}

#[test]
fn a_node_drifts_from_its_image_and_its_security_groups() {
    for reason in ["AMIDrift", "SecurityGroupDrift"] {
        let mut simulation = one_node(small().with_disruption(json!({"budgets": [{"nodes": "0"}]})), []);
        let claim = first(&simulation, Kind::NodeClaim);
        let origin = simulation.world().store.index.claims[&*claim].meta.annotations[names::ORIGIN]
            .replace("sg-nodes", "sg-old");
        let change = if reason == "AMIDrift" {
            json!({"status": {"imageID": "ami-old"}})
        } else {
            json!({"metadata": {"annotations": {names::ORIGIN: origin}}})
        };
        patch(&simulation, Kind::NodeClaim, &claim, change);
        until(&mut simulation, reason, |world| {
            world.store.index.claims[&*claim]
                .status
                .conditions
                .get("Drifted")
                .is_some_and(|drift| drift.reason == reason)
        });
    }
}

#[test]
fn a_replacement_is_ready_before_the_drain_even_across_a_restart() {
    let mut simulation = one_node(small(), []);
    let old = first(&simulation, Kind::NodeClaim);
    relabel(&simulation);
    until(&mut simulation, "a replacement is launched", |world| world.ec2.machines.len() == 2);
    simulation.restart_controller();
    until(&mut simulation, "the drain starts", |world| world.store.index.claims[&*old].meta.deleted.is_some());
    assert!(simulation.world().store.index.claims.values().all(|claim| claim.is_initialized()));
    until(&mut simulation, "the old node is gone", is_gone(&old));
    assert!(all_run(&simulation.world()) && simulation.world().ec2.machines.len() == 2);
}

#[test]
fn a_failed_replacement_or_a_late_obstacle_untaints_the_node() {
    let untainted = |world: &World| world.store.index.nodes.values().all(|node| !node.has_taint(names::DISRUPTED));
    let mut simulation = one_node(small(), []);
    simulation.world().ec2.shortages = vec![Shortage::default()];
    relabel(&simulation);
    until(&mut simulation, "it is called off", told("DisruptionCalledOff", "its replacement"));
    assert!(untainted(&simulation.world()) && all_run(&simulation.world()));

    let mut simulation = one_node(small(), []);
    relabel(&simulation);
    until(&mut simulation, "a replacement is launched", |world| world.ec2.machines.len() == 2);
    patch(
        &simulation,
        Kind::Pod,
        "default/web-0",
        json!({"metadata": {"annotations": {names::DO_NOT_DISRUPT: "true"}}}),
    );
    until(
        &mut simulation,
        "it is called off",
        told("DisruptionCalledOff", "default/web-0 has karpenter.sh/do-not-disrupt"),
    );
    assert!(untainted(&simulation.world()) && simulation.world().store.index.pods["default/web-0"].running);
}

#[test]
fn a_budget_holds_an_expired_node_until_its_grace_period_runs_out() {
    let pool = small().with_pod(json!({"expireAfter": "30m", "terminationGracePeriod": "10m"}));
    let mut simulation = one_node(pool, [pod_budget("guard", "web", json!({"minAvailable": 1}))]);
    let old = first(&simulation, Kind::NodeClaim);
    until(&mut simulation, "it expires", told("DisruptionTerminating", "Expired"));
    let held =
        until(&mut simulation, "its pod is deleted", |world| !world.store.index.pods.contains_key("default/web-0"));
    assert!((550..=600).contains(&held.as_secs()), "{held:?}: the pod should go 30 seconds before the deadline");
    until(&mut simulation, "it is gone", is_gone(&old));
    assert!(told("FailedDraining", "disruption budget")(&simulation.world()));
}

#[test]
fn an_instance_is_terminated_only_once_its_volumes_are_detached() {
    let mut simulation = one_node(small(), []);
    let (node, claim) = (first(&simulation, Kind::Node), first(&simulation, Kind::NodeClaim));
    let attachment =
        json!({"metadata": {"name": "data"}, "spec": {"nodeName": node, "source": {"persistentVolumeName": "pv-1"}}});
    simulation.world().store.apply(Kind::Attachment, attachment);
    simulation.world().store.delete(Kind::Node, &node).unwrap();
    until(&mut simulation, "it waits", told("AwaitingVolumeDetachment", "pv-1"));
    wait(&mut simulation, 600);
    assert!(simulation.world().ec2.machines.values().all(|machine| !machine.terminated));
    simulation.world().store.remove(Kind::Attachment, "data");
    until(&mut simulation, "it is gone", is_gone(&claim));
    assert_eq!(simulation.world().ec2.running().count(), 1);
}

#[test]
fn a_deleted_class_waits_for_its_claims_and_a_deleted_pool_takes_them_along() {
    let mut simulation = one_node(small(), []);
    simulation.world().store.delete(Kind::NodeClass, "default").unwrap();
    wait(&mut simulation, 600);
    assert!(all_run(&simulation.world()) && simulation.world().store.index.classes.len() == 1);
    simulation.world().store.delete(Kind::NodePool, "default").unwrap();
    until(&mut simulation, "the class is gone", |world| world.store.index.classes.is_empty());
    assert_eq!(simulation.world().ec2.running().count(), 0);
}

#[test]
fn a_stale_claim_is_corrected_once() {
    let mut simulation = one_node(small(), []);
    let (node, claim) = (first(&simulation, Kind::Node), first(&simulation, Kind::NodeClaim));
    patch(&simulation, Kind::Node, &node, json!({"status": {"capacity": {"ephemeral-storage": "12Gi"}}}));
    until(&mut simulation, "it is corrected", |world| {
        world.store.index.claims[&*claim].status.capacity.disk_bytes == 12 << 30
    });
    wait(&mut simulation, 60);
    let activity = |simulation: &Simulation| {
        let world = simulation.world();
        (world.store.version, world.happenings.len())
    };
    let before = activity(&simulation);
    wait(&mut simulation, 600);
    assert_eq!(activity(&simulation), before);
}

#[test]
fn an_unhealthy_node_is_repaired_behind_the_gate_unless_many_are() {
    for (gate, sick, repaired) in [(true, 1, 1), (false, 1, 0), (true, 2, 0)] {
        let mut simulation = running_cluster(
            [small(), deployment("web", 5, 1500, 256)],
            Settings { node_repair: gate, ..Settings::default() },
        );
        let (now, nodes) = {
            let world = simulation.world();
            (world.now, world.store.index.nodes.keys().take(sick).cloned().collect::<Vec<_>>())
        };
        for node in nodes {
            patch(
                &simulation,
                Kind::Node,
                &node,
                json!({"status": {"conditions": [{"type": "Ready", "status": "Unknown", "lastTransitionTime": now}]}}),
            );
        }
        wait(&mut simulation, 29 * 60);
        assert_eq!(simulation.world().ec2.machines.len(), 5);
        wait(&mut simulation, 5 * 60);
        assert_eq!(simulation.world().ec2.machines.len(), 5 + repaired, "gate {gate}, {sick} sick");
    }
}

#[test]
fn a_spot_warning_launches_the_replacement_while_the_drain_is_held() {
    let spot = small().with_pod(json!({"requirements": [requirement(names::INSTANCE_TYPE, "In", &["m5.large"]), requirement(names::CAPACITY_TYPE, "In", &["spot"])]}));
    let warning = scenario(json!({"steps": [{"at": "5m", "reclaimSpot": 1}]}));
    let mut simulation = one_node(spot, [warning, pod_budget("guard", "web", json!({"minAvailable": 1}))]);
    let old = first(&simulation, Kind::NodeClaim);
    until(&mut simulation, "the warning is heard", told("SpotInterrupted", "two minutes"));
    let subnets: Vec<usize> = simulation.world().ec2.running().map(|machine| machine.subnet).collect();
    assert!(subnets.len() == 2 && subnets[0] != subnets[1], "launched in the same step, in another zone: {subnets:?}");
    assert!(
        until(&mut simulation, "it is gone", is_gone(&old)) < Duration::from_secs(140),
        "a dead node doesn't wait for the budget"
    );
    until(&mut simulation, "its pod runs again", all_run);
}
