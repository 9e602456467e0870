//! Dynamic Resource Allocation.

use plimsoll_rig::devices::*;
use plimsoll_rig::manifests::*;
use serde_json::{Value, json};

use crate::{each, offline};

/// With one m5.xlarge, `first`, which has a small and a large device. No other type is known to have any.
fn run(command: &str, more: &[Value]) -> Value {
    let pool = pool("default", &["m5.large", "m5.xlarge"]).with_disruption(json!({})).with_policies("toll");
    let first = [node("first", "m5.xlarge", "a"), slice("first", &["16Gi", "80Gi"])];
    let objects = [&[roomy_region(), class(), pool, toll(0)][..], &first, &gpu_class(), more].concat();
    offline(command, &objects, &["--ignore-dra-requests=false"]).json()
}

fn claiming(name: &str, claim: &str) -> Value {
    deployment(name, 1, 100, 64).with_pod(using(claim))
}

#[test]
fn by_default_no_node_is_launched_for_a_pod_with_claims() {
    let plan = crate::plan(&[roomy_region(), class(), pool("default", &["m5.large"]), trainers(1)]);
    assert_eq!(each(&plan["unschedulable"], "reason"), ["Devices"]);
    assert!(each(&plan["unschedulable"], "message")[0].contains("--ignore-dra-requests=false"));
}

#[test]
fn a_types_devices_are_learned_from_its_nodes_and_launched_for() {
    assert_eq!(each(&run("plan", &[trainers(5)])["launch"], "instanceType"), ["m5.xlarge"; 2]);
    let report = run("simulate", &[trainers(5)]);
    assert_eq!(
        json!([report["podsRunning"], each(&report["nodes"], "pods")]),
        json!([5, ["1", "2", "2"]]),
        "{report:#}"
    );
}

#[test]
fn a_class_has_only_the_devices_that_its_expression_picks() {
    let large = device_class("large", "device.capacity['gpu.example.com'].memory.compareTo(quantity('40Gi')) >= 0");
    let objects = [large, claim("a", "large"), claim("b", "large"), claiming("a", "a"), claiming("b", "b")];
    assert_eq!(each(&run("plan", &objects)["launch"], "instanceType"), ["m5.xlarge"]);
}

#[test]
fn a_claim_that_cannot_be_followed_is_refused_with_its_cause() {
    let mut picky = claim("wish", "gpu");
    picky["spec"]["devices"]["requests"][0]["exactly"]["allocationMode"] = "All".into();
    let looping = device_class("odd", "[1].all(n, n > 0)");
    for (objects, words) in [
        (vec![], "ResourceClaim default/wish does not exist"),
        (vec![claim("wish", "tpu")], "DeviceClass tpu, which does not exist"),
        (vec![picky], "more than a number of whole devices"),
        (vec![claim("wish", "odd"), looping], "can't evaluate"),
    ] {
        let plan = run("plan", &[objects, vec![claiming("web", "wish")]].concat());
        assert!(plan["launch"] == json!([]) && plan["unschedulable"].to_string().contains(words), "{plan:#}");
    }
}

#[test]
fn a_pod_moves_only_to_a_free_device_and_one_that_shares_its_claim_stays() {
    let user = |name: &str| running(name, "first", 100).with(json!({"spec": using("held")}));
    let held = claim("held", "gpu").with(allocated("first", "a"));
    let second = [node("second", "m5.xlarge", "a"), running("large", "second", 3000)];
    let removed = |more: &[Value]| {
        let protected = json!({"metadata": {"annotations": {"karpenter.sh/do-not-disrupt": "true"}}});
        let second = second.clone().map(|object| object.with(protected.clone()));
        each(&run("plan", &[&second[..], &[held.clone(), user("a")], more].concat())["remove"], "node")
    };
    assert_eq!(removed(&[]), [""; 0]);
    assert_eq!(removed(&[slice("second", &["16Gi"])]), ["first"]);
    assert_eq!(removed(&[slice("second", &["16Gi"; 2]), user("b")]), [""; 0]);
}

#[test]
fn a_second_user_of_an_allocated_claim_goes_to_its_node_or_nowhere() {
    let held = claim("held", "gpu").with(allocated("first", "a"));
    let user = running("a", "first", 3000).with(json!({"spec": using("held")}));
    for (millicores, refused) in [(100, 0), (2000, 1)] {
        let second = deployment("b", 1, millicores, 64).with_pod(using("held"));
        let plan = run("plan", &[held.clone(), user.clone(), second]);
        assert_eq!((&plan["launch"], each(&plan["unschedulable"], "reason").len()), (&json!([]), refused), "{plan:#}");
    }
}
