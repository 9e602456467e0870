use std::collections::BTreeMap;

use plimsoll_model::names;
use plimsoll_rig::Rig;
use plimsoll_rig::manifests::*;
use serde_json::{Value, json};

use crate::PLIMSOLL;

/// Uneven /24 subnets, with the cheapest zone's the smallest, and three sizes of pod at no replicas.
fn uneven_cluster(pool: Value) -> Vec<Value> {
    let prices = [("a", 0.06), ("b", 0.07), ("c", 0.08)]
        .map(|(zone, price)| json!({"instanceType": "m5.xlarge", "zone": format!("us-east-1{zone}"), "price": price}));
    let subnets =
        region(&[("a1", 24, 130), ("a2", 24, 45), ("b1", 24, 251), ("b2", 24, 180), ("c1", 24, 251), ("c2", 24, 251)]);
    let spot = json!({"requirements": [requirement(names::INSTANCE_TYPE, "In", &["m5.xlarge"]), requirement(names::CAPACITY_TYPE, "In", &["spot"])]});
    let workloads =
        [deployment("large", 0, 1200, 1024), deployment("medium", 0, 150, 256), deployment("small", 0, 30, 64)];
    cluster(subnets.with(json!({"spec": {"spotPrices": prices}})), workloads.into_iter().chain([pool.with_pod(spot)]))
}

fn grow(rig: &Rig, batches: &[[usize; 3]]) {
    for batch in batches {
        for (name, &replicas) in ["large", "medium", "small"].into_iter().zip(batch) {
            rig.scale(name, replicas);
        }
        rig.wait_for_running(batch.iter().sum());
    }
}

#[test]
fn with_reserve_growth_no_pod_is_ever_bound_without_an_address() {
    let mut objects = uneven_cluster(pool("default", &["m5.xlarge"]).with_policies("careful"));
    objects.push(policy("careful", json!({"builtin": "ip-headroom"}), json!({"reserveGrowth": true})));
    let mut rig = Rig::start(&objects);
    rig.run_controller(PLIMSOLL, &["--disable-address-guard", "--subnet-refresh-interval=5s"]);
    grow(&rig, &[[12, 0, 0], [12, 40, 20], [12, 60, 120], [2, 68, 230]]);

    let state = rig.state();
    assert_eq!(state.kubelets.ever_stranded.len(), 0);
    assert!(state.subnets_of("default").contains(&"subnet-a1") && state.subnets_of("default").contains(&"subnet-b1"));
}

#[test]
fn by_default_every_pod_ends_up_running_though_a_stranger_drains_a_subnet() {
    let mut rig = Rig::start(&uneven_cluster(pool("default", &["m5.xlarge"])));
    rig.run_controller(PLIMSOLL, &["--stranded-pod-timeout=3s", "--subnet-refresh-interval=3s"]);
    grow(&rig, &[[6, 0, 0], [12, 10, 0]]);
    rig.state().ec2.subnet("subnet-a1").unwrap().lend(u32::MAX);
    grow(&rig, &[[2, 18, 280]]);

    assert!(!rig.state().kubelets.ever_stranded.is_empty(), "the scenario should have needed the guard");
    assert!(rig.wait_for_events("AddressesExhausted").iter().any(|message| message.contains("subnet-a1")));
    assert!(rig.wait_for_events("EvictedWithoutAddress").iter().any(|message| message.contains("subnet-a1")));
}

#[test]
fn single_replicas_in_many_namespaces_are_spread_over_the_zones() {
    let mut rig = Rig::start(&example("one-zone"));
    rig.run_controller(PLIMSOLL, &[]);
    rig.wait_for_running(6);
    let state = rig.state();
    let mut per_zone: BTreeMap<&str, u32> = BTreeMap::new();
    for pod in state.pods() {
        *per_zone.entry(state.index.nodes[pod.node.as_ref().unwrap()].meta.label(names::ZONE).unwrap()).or_default() +=
            1
    }
    assert_eq!(per_zone.into_values().collect::<Vec<_>>(), [2, 2, 2]);
}

#[test]
fn under_custom_networking_every_bound_pod_gets_an_address() {
    let mut rig = Rig::start(&example("custom-networking"));
    rig.run_controller(PLIMSOLL, &[]);
    rig.wait_for_running(54);
    let state = rig.state();
    assert!(state.index.nodes.values().all(|node| node.allocatable.pods == 20));
    assert_eq!(state.kubelets.ever_stranded.len(), 0);
}
