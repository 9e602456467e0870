//! Moves that save money: their toll, how a plan lists them, and the nodes that are launched with them in mind.

use plimsoll_model::names;
use plimsoll_rig::manifests::*;
use serde_json::{Value, json};

use crate::{each, offline, plan, plimsoll};

fn consolidating(name: &str) -> Value {
    pool(name, &["m5.large", "m5.xlarge"]).with_disruption(json!({}))
}

/// A pod that came at noon, on a node of twice the size that it needs.
fn young(pool: Value) -> Vec<Value> {
    let noon = "2026-01-30T12:00:00Z";
    let pod = running("web", "big", 1500)
        .with(json!({"metadata": {"creationTimestamp": noon}, "status": {"startTime": noon}}));
    vec![roomy_region(), class(), pool, toll(0), node("big", "m5.xlarge", "a"), pod]
}

fn removed_at(objects: &[Value], time: &str) -> Vec<String> {
    each(&offline("plan", objects, &["--now", time]).json()["remove"], "node")
}

#[test]
fn explain_says_what_a_node_wastes_and_it_goes_at_the_time_given() {
    let (objects, soon) = (young(consolidating("default")), "2026-01-30T12:01:00Z");
    let said = plimsoll(&["explain", "node", "big", "-f", "-", "--now", soon], json!(objects).to_string()).stdout;
    assert!(said.contains("it wastes $0.0960/h, which moving 1 pod would save"), "{said}");
    let due = said.split_once("it goes at ").expect(&said).1.split_whitespace().next().unwrap();
    let due: plimsoll_model::Time = due.trim_end_matches('.').parse().unwrap();
    assert_eq!(removed_at(&objects, &plimsoll_model::Time(due.0 - 60_000).to_string()), [""; 0]);
    assert_eq!(removed_at(&objects, &due.to_string()), ["big"]);
    assert_eq!(removed_at(&young(consolidating("default").with_policies("toll")), soon), ["big"]);
}

#[test]
fn every_listed_review_is_asked() {
    let mut objects = young(consolidating("default").with_policies("dear,toll"));
    objects.push(toll(600).with(json!({"metadata": {"name": "dear"}})));
    assert_eq!(removed_at(&objects, "2026-01-30T13:00:00Z"), [""; 0]);
}

#[test]
fn independent_moves_are_listed_each_with_its_own_launch() {
    let team = |name: &str| {
        let own = json!({names::NODE_POOL: name});
        [
            consolidating(name),
            node(name, "m5.xlarge", "a").with(json!({"metadata": {"labels": own}})),
            running(name, name, 500).with(json!({"spec": {"nodeSelector": own}})),
        ]
    };
    let plan = plan(&[&[roomy_region(), class()][..], &team("blue"), &team("red")].concat());
    let expected = ["blue", "red"].map(|name| json!({"remove": [name], "launch": [format!("{name}-1")]}));
    assert_eq!(plan["moves"], json!(expected));
}

#[test]
fn a_pool_that_no_pod_can_reach_is_never_worked_out() {
    // Only its `overhead` policy can tell that this is more than the CNI can address.
    let dense = class().with(json!({"metadata": {"name": "dense"}, "spec": {"kubelet": {"maxPods": 500}}}));
    let other = pool("other", &["m5.large"]).with_pod(json!({"nodeClassRef": {"name": "dense"}}));
    let notices = |other: Value| {
        let web = deployment("web", 1, 500, 64);
        offline("plan", &[roomy_region(), class(), dense.clone(), pool("default", &["m5.large"]), other, web], &[])
            .stderr
    };
    assert!(notices(other.clone()).contains("maxPods"));
    assert_eq!(
        notices(other.with_pod(json!({"taints": [{"key": "gpu", "effect": "NoSchedule"}]}))).find("maxPods"),
        None
    );
}
