//! `--scheduler-config`.

use plimsoll_model::names;
use plimsoll_rig::manifests::*;
use serde_json::{Value, json};

use crate::{each, offline};

fn flag(more: Value) -> String {
    let constraint = json!({"maxSkew": 1, "topologyKey": names::ZONE, "whenUnsatisfiable": "DoNotSchedule"}).with(more);
    format!("--scheduler-config={}", json!({"podTopologySpread": {"defaultConstraints": [constraint]}}))
}

fn run(command: &str, objects: &[Value], flags: &[&str]) -> Value {
    offline(command, &[&[roomy_region(), class(), pool("default", &["m5.large"])], objects].concat(), flags).json()
}

fn launches(objects: &[Value]) -> usize {
    each(&run("plan", objects, &[&flag(json!({}))])["launch"], "zone").len()
}

#[test]
fn a_workload_is_spread_by_default_unless_it_has_a_spread_of_its_own() {
    let web = deployment("web", 3, 100, 64);
    assert_eq!(each(&run("plan", std::slice::from_ref(&web), &[])["launch"], "zone").len(), 1);
    assert_eq!(launches(std::slice::from_ref(&web)), 3);
    assert_eq!(launches(&[web.clone().with_pod(spread("web", names::CAPACITY_TYPE))]), 1);
    let report = run("simulate", &[web], &[&flag(json!({}))]);
    assert_eq!(each(&report["nodes"], "pods"), ["1"; 3], "{report:#}");
}

#[test]
fn bare_pods_are_spread_only_if_a_service_selects_them() {
    let pods = ["a", "b", "c"].map(|name| {
        let pending = json!({"metadata": {"labels": {"app": "web"}}, "spec": {"nodeName": null}, "status": null});
        running(name, "", 100).with(pending)
    });
    for (selected, nodes) in [("web", 3), ("other", 1)] {
        let spec = json!({"selector": {"app": selected}});
        let service = json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web"}, "spec": spec});
        assert_eq!(launches(&[&pods[..], &[service]].concat()), nodes);
    }
}

#[test]
fn a_configuration_that_the_scheduler_would_refuse_is_refused() {
    let refused = |flag: &str, words| offline("plan", &[roomy_region()], &[flag]).assert_refused(&[words]);
    refused(&flag(json!({"labelSelector": {}})), "takes no labelSelector");
    refused("--scheduler-config={podTopologySpred: {}}", "podTopologySpred");
}
