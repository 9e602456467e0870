//! What the planner makes of a `launch-gate`'s answers.

use plimsoll_model::names::{CAPACITY_TYPE, INSTANCE_TYPE};
use plimsoll_rig::manifests::*;
use serde_json::{Value, json};

use crate::{each, plan};

fn builtin(name: &str, settings: Value) -> Value {
    policy(name, json!({"builtin": name}), settings)
}

fn in_namespace(name: &str, replicas: usize) -> Value {
    deployment(name, replicas, 450, 64).with(json!({"metadata": {"namespace": name}}))
}

fn pods_of(plan: &Value, namespace: &str) -> usize {
    plan["launch"].to_string().matches(&format!("\"{namespace}/")).count()
}

#[test]
fn a_team_over_its_quota_holds_back_no_pod_that_was_packed_beside_its_own() {
    let quota = builtin("team-quota", json!({"teams": {"ml": {"vcpus": 0}}}));
    let objects =
        [pool("default", &["m5"]).with_policies("team-quota"), quota, in_namespace("ml", 20), in_namespace("shop", 20)];
    let plan = plan(&cluster(roomy_region(), objects));
    assert_eq!([pods_of(&plan, "ml"), pods_of(&plan, "shop")], [0, 20]);
    assert_eq!(each(&plan["unschedulable"], "reason"), ["Policy"; 20]);
}

#[test]
fn a_node_that_is_too_large_for_a_quota_is_split_until_the_quota_is_used() {
    let quota = builtin("team-quota", json!({"teams": {"ml": {"vcpus": 10}}}));
    let plan = plan(&cluster(
        roomy_region(),
        [pool("default", &["m5"]).with_policies("team-quota"), quota, in_namespace("ml", 200)],
    ));
    let vcpus = |launch: &Value| launch["capacity"]["cpu"].as_str().unwrap().parse::<u32>().unwrap();
    assert_eq!(plan["launch"].as_array().unwrap().iter().map(vcpus).sum::<u32>(), 10);
    assert!(pods_of(&plan, "ml") >= 19, "{plan:#}");
}

#[test]
fn pods_that_one_pool_holds_back_go_to_the_next() {
    let first = pool("first", &["m5.large"]).with_policies("launch-rate").with(json!({"spec": {"weight": 10}}));
    let objects = [
        first,
        pool("second", &["m5.large"]),
        builtin("launch-rate", json!({"nodes": 2})),
        deployment("web", 5, 1500, 64),
    ];
    assert_eq!(
        each(&plan(&cluster(roomy_region(), objects))["launch"], "nodePool"),
        ["first", "first", "second", "second", "second"]
    );
}

#[test]
fn what_is_excluded_is_no_alternative_and_does_not_count_toward_min_values() {
    let with_min_values = |least: u32| {
        let types =
            requirement(INSTANCE_TYPE, "In", &["c5.large", "m5.large", "r5.large"]).with(json!({"minValues": least}));
        let pool = pool("default", &["m5"])
            .with_pod(json!({"requirements": [types, requirement(CAPACITY_TYPE, "In", &["spot"])]}));
        let ceiling = builtin("spot-ceiling", json!({"dollarsPerHour": 0.045}));
        plan(&cluster(roomy_region(), [pool.with_policies("spot-ceiling"), ceiling, deployment("web", 1, 500, 64)]))
    };
    let offered = with_min_values(2)["launch"].to_string();
    assert!(offered.contains("m5.large") && !offered.contains("r5.large"), "{offered}");
    assert!(each(&with_min_values(3)["unschedulable"], "message")[0].contains("above the price ceiling"));
}

#[test]
fn a_node_that_is_replaced_gives_its_share_of_a_quota_back() {
    let pool = pool("default", &["m5.large", "m5.2xlarge"]).with_disruption(json!({})).with_policies("team-quota");
    let replaced = |vcpus: u32| {
        let quota = builtin("team-quota", json!({"teams": {"default": {"vcpus": vcpus}}}));
        plan(&cluster(
            roomy_region(),
            [pool.clone(), quota, node("large", "m5.2xlarge", "a"), running("web", "large", 500)],
        ))
    };
    assert_eq!(each(&replaced(2)["launch"], "instanceType"), ["m5.large"]);
    assert_eq!(replaced(1)["remove"], json!([]));
}
