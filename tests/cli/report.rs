//! `plimsoll report`, and the simulation of a captured cluster that it rests on.

use plimsoll_model::names;
use plimsoll_rig::manifests::*;
use serde_json::{Value, json};

use crate::{each, events, offline, plimsoll};

/// As a snapshot has it: its Deployment is not in the input.
fn replica(service: &str, number: u32, node: &str, millicores: u32) -> Value {
    let owner = json!({"kind": "ReplicaSet", "name": format!("{service}-abc"), "controller": true});
    let metadata = json!({"namespace": service, "labels": {"app": service, "pod-template-hash": "abc"}, "ownerReferences": [owner]});
    running(&format!("{service}-abc-{number}"), node, millicores).with(json!({"metadata": metadata}))
}

/// Four m5.xlarge in two zones. Three hold a service that would fit on an m5.large, and one a pod that may not move.
fn wasteful() -> Vec<Value> {
    let nodes = [("a1", "a"), ("a2", "a"), ("a3", "a"), ("b1", "b")].map(|(name, zone)| node(name, "m5.xlarge", zone));
    let web = (1..=3).map(|number| replica("web", number, &format!("a{number}"), 400));
    let budget =
        pod_budget("closed", "ledger", json!({"minAvailable": 1})).with(json!({"metadata": {"namespace": "ledger"}}));
    let region = region(&[("a", 24, 100), ("b", 24, 200)])
        .with(json!({"spec": {"onDemandPrices": {"m5.large": 0.096, "m5.xlarge": 0.192}}}));
    let rest = [
        region,
        class(),
        pool("default", &["m5"]).with_disruption(json!({})),
        replica("ledger", 1, "b1", 3900),
        budget,
    ];
    nodes.into_iter().chain(web).chain(rest).collect()
}

#[test]
fn the_parts_add_up_and_the_prediction_keeps_every_pod() {
    let unmanaged = node("system", "m5.large", "b")
        .with(json!({"metadata": {"labels": {names::NODE_POOL: null}}, "spec": {"unschedulable": true}}));
    let report = offline("report", &[wasteful(), vec![unmanaged]].concat(), &[]).json();
    let sum = |map: &str| report[map].as_object().unwrap().values().map(|price| price.as_f64().unwrap()).sum::<f64>();
    for whole in [sum("byNodePool"), sum("byNamespace") + report["idle"].as_f64().unwrap()] {
        assert!((whole - 0.864).abs() < 1e-9, "{report:#}");
    }
    let after = &report["after"];
    assert_eq!((&after["pricePerHour"], &after["podsWaiting"]), (&json!(0.384), &json!(0)), "{report:#}");
    assert!(after["evictions"].as_u64() >= Some(3) && report["estimatedPerHour"] == 0.0, "{report:#}");
    assert_eq!(each(&after["blocked"], "pricePerHour"), ["0.096", "0.192"]);
    assert!(after["blocked"][0]["message"].as_str().unwrap().contains("closed"), "{report:#}");
}

#[test]
fn risks_and_the_subnet_that_runs_dry_first_are_named() {
    let crowded = node("crowded", "m5.large", "b")
        .with(json!({"status": {"capacity": {"pods": "110"}, "allocatable": {"pods": "110"}}}));
    let twins = [1, 2].map(|number| replica("twins", number, "crowded", 100));
    let report = offline("report", &[wasteful(), vec![crowded], twins.into()].concat(), &[]).json();
    let risks = [
        ("UnbackedMaxPods", "crowded"),
        ("ClosedBudget", "ledger/closed"),
        ("OneNode", "twins/twins"),
        ("OneZone", "web/web"),
        ("SingleReplica", "ledger/ledger"),
    ];
    assert_eq!(report["risks"], json!(risks.map(|(kind, subject)| json!({"kind": kind, "subject": subject}))));
    // An m5.xlarge with one pod holds two ENIs of 15 addresses.
    let first = json!({"id": "subnet-a", "zone": "us-east-1a", "free": 100, "moreNodes": 3, "morePods": 3, "growthPercent": 111});
    assert_eq!(report["subnets"][0], first);
}

#[test]
fn the_table_fits_a_screen_and_names_stay_text_in_the_page() {
    let mut objects = wasteful();
    objects.extend((0..40).map(|number| replica(&format!("team{number}"), 1, "a1", 10)));
    objects.push(replica("<script>", 1, "a2", 900));
    let printed = |format| plimsoll(&["report", "-f", "-", "-o", format], json!(objects).to_string()).stdout;
    let (table, page) = (printed("table"), printed("html"));
    assert!(table.lines().count() <= 32 && table.starts_with("Today's bill is $561 a month"), "{table}");
    assert!(page.contains("&lt;script>") && !page.contains("<script"), "{page}");
}

#[test]
fn the_released_snapshot_loses_no_pod_and_says_what_is_estimated() {
    let run = |command| plimsoll(&[command, "-f", "tests/released/7547540/snapshot.yaml", "-o", "json"], "").json();
    assert_eq!(run("simulate")["podsRunning"], 10);
    assert_eq!(run("report")["after"]["podsWaiting"], 0);
    let without_prices = offline("report", &[class(), node("a1", "m5.large", "a")], &[]).json();
    assert_eq!(without_prices["estimatedPerHour"], without_prices["pricePerHour"]);
}

#[test]
fn a_removed_node_gives_its_addresses_back() {
    let objects = [
        region(&[("a", 24, 100)]),
        class(),
        pool("default", &["m5"]).with_disruption(json!({})),
        node("a1", "m5.large", "a"),
    ];
    assert_eq!(offline("simulate", &objects, &[]).json()["subnets"][0]["free"], 110);
}

#[test]
fn a_captured_class_drifts_nothing_until_its_image_is_changed() {
    let status = json!({"amis": [{"id": "ami-0ld", "requirements": [requirement(names::ARCH, "In", &["amd64"])]}]});
    let [_, claim, node] =
        auto_mode("a1").map(|object| object.with(json!({"metadata": {"labels": {names::NODE_POOL: "default"}}})));
    let claim = claim.with(json!({"spec": {"nodeClassRef": {"group": "karpenter.k8s.aws", "kind": "EC2NodeClass"}, "expireAfter": "Never"}, "status": {"imageID": "ami-0ld"}}));
    let roll = json!({"at": "10m", "apply": class().with(json!({"spec": {"amiSelectorTerms": [{"id": "ami-0123"}]}}))});
    let objects = [
        roomy_region(),
        class().with(json!({"status": status})),
        pool("default", &["m5.large"]),
        claim,
        node,
        replica("web", 1, "a1", 100),
        scenario(json!({"steps": [roll]})),
    ];
    let report = offline("simulate", &objects, &[]).json();
    let removals = events(&report, "DisruptionTerminating");
    assert!(matches!(removals[..], [(600.., why)] if why.contains("ami-0ld")), "{removals:?}");
    assert_eq!((&report["podsRunning"], &report["evictions"]), (&json!(1), &json!(1)));
}
