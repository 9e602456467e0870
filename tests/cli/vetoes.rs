//! A veto holds through whatever befalls its policy, and a bad upgrade leaves the last good version.

use plimsoll_rig::manifests::*;
use serde_json::{Value, json};

use crate::{each, offline};

const UNRULY: &str = "tests/modules/unruly.wasm";

fn team(file: &str, settings: Value) -> Value {
    policy("team", json!({"file": file}), settings)
}

fn scale(at: &str, replicas: u32) -> Value {
    json!({"at": at, "scale": {"workload": "web", "replicas": replicas}})
}

/// Each of the workload's pods needs a node. The built-in would put those in subnet-a2.
fn simulate(policy: Value, steps: Value) -> Value {
    let pool = pool("default", &["m5.large"]).with_disruption(json!({})).with_policies("team");
    let objects = [pool, policy, deployment("web", 1, 1500, 64), scenario(json!({"duration": "20m", "steps": steps}))];
    offline("simulate", &cluster(region(&[("a1", 20, 1000), ("a2", 20, 4000)]), objects), &[]).json()
}

#[track_caller]
fn assert_none_removed(report: &Value, words: &str) {
    assert_eq!(report["instancesLaunched"], report["nodes"].as_array().unwrap().len(), "{:#}", report["events"]);
    assert!(each(&report["events"], "message").iter().any(|message| message.contains(words)), "{:#}", report["events"]);
}

#[test]
fn an_empty_node_goes_when_its_veto_has_no_objection() {
    assert_eq!(simulate(team(UNRULY, json!({"vice": "remember"})), json!([scale("5m", 0)]))["nodes"], json!([]));
}

#[test]
fn deleting_a_policy_that_a_pool_names_lifts_no_freeze() {
    let steps = json!([scale("5m", 0), {"at": "8m", "delete": {"kind": "NodePolicy", "name": "team"}}]);
    let report = simulate(team(UNRULY, json!({"vice": "remember", "frozen": true})), steps);
    assert_none_removed(&report, "policy team blocks disruption: it does not exist");
}

#[test]
fn a_fault_in_another_hook_neither_lifts_a_freeze_nor_imposes_one() {
    let steps = json!([scale("4m", 2), scale("6m", 3), scale("8m", 4), scale("9m", 0)]);
    let report = simulate(team(UNRULY, json!({"vice": "panic", "frozen": true})), steps.clone());
    assert_none_removed(&report, "policy team vetoes its removal: it is frozen");
    assert_eq!(simulate(team(UNRULY, json!({"vice": "panic"})), steps)["nodes"], json!([]));
}

#[test]
fn a_veto_that_fails_keeps_its_nodes_even_under_fallback() {
    let report = simulate(team(UNRULY, json!({"vice": "panic-in-veto"})), json!([scale("5m", 0)]));
    assert_none_removed(&report, "I can't decide");
}

#[test]
fn a_freeze_whose_settings_are_refused_still_keeps_nodes() {
    let misspelt = team(UNRULY, json!({"vice": "remember", "frozn": true}));
    let report =
        simulate(team(UNRULY, json!({"vice": "remember"})), json!([{"at": "4m", "apply": misspelt}, scale("5m", 0)]));
    assert_none_removed(&report, "is not in force with the settings that are written");
}

#[test]
fn an_upgrade_that_panics_on_real_calls_never_becomes_the_last_good_version() {
    let steps = json!([
        {"at": "3m", "apply": team(UNRULY, json!({"vice": "panic"}))},
        scale("4m", 2),
        {"at": "6m", "restartController": true},
        scale("7m", 3),
        {"at": "9m", "apply": team("LICENSE", json!({})), "restartController": true},
        scale("10m", 4),
    ]);
    let report = simulate(team("examples/modules/naive.wasm", json!({})), steps);
    assert_eq!(each(&report["nodes"], "subnet"), ["subnet-a1"; 4], "{:#}", report["events"]);
}
