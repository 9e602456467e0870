//! Each way in which a module can misbehave, with a real module.

use std::io::Write;

use plimsoll_model::names::NODE_POOL;
use plimsoll_rig::manifests::*;
use plimsoll_rig::repository;
use serde_json::{Value, json};

use crate::{each, offline};

const UNRULY: &str = "tests/modules/unruly.wasm";

/// Two pools of three nodes each, of which `odd` names the policy.
fn two_pools(policy: Value) -> Vec<Value> {
    let in_pool = |name| deployment(name, 3, 1500, 256).with_pod(json!({"nodeSelector": {NODE_POOL: name}}));
    let pools = [pool("odd", &["m5.large"]).with_policies("odd"), pool("plain", &["m5.large"])];
    cluster(
        region(&[("a1", 24, 100), ("a2", 20, 4000)]),
        pools.into_iter().chain([policy, in_pool("odd"), in_pool("plain")]),
    )
}

fn unruly(vice: &str) -> Value {
    policy("odd", json!({"file": UNRULY}), json!({"vice": vice}))
}

#[test]
fn a_module_that_fails_is_named_with_its_fault_and_the_built_in_answers() {
    let vices = [
        ("loop", "units of fuel"),
        ("memory", "asked for more than 64 MiB of memory"),
        ("recursion", "overflowed its stack"),
        ("panic", "no subnet pleases me"),
        ("huge-answer", "gave an answer of more than 8 MiB"),
        ("invalid-answer", "\"subnet-elsewhere\" was not offered"),
        ("log-flood", "logged more than 10000 times"),
    ];
    for (vice, fault) in vices {
        let outcome = offline("plan", &two_pools(unruly(vice)), &[]);
        assert!(
            outcome.stderr.contains("NodePool odd: policy odd ") && outcome.stderr.contains(fault),
            "{vice}: {}",
            outcome.stderr
        );
        assert_eq!(each(&outcome.json()["launch"], "subnet"), ["subnet-a2"; 6], "{vice}");
    }
}

#[test]
fn under_block_its_pool_launches_nothing_and_the_other_carries_on() {
    let plan = offline("plan", &two_pools(unruly("panic").with(json!({"spec": {"onFailure": "Block"}}))), &[]).json();
    assert_eq!(each(&plan["launch"], "nodePool"), ["plain"; 3]);
    assert_eq!(each(&plan["unschedulable"], "reason"), ["Policy"; 3]);
    assert!(each(&plan["unschedulable"], "message")[0].contains("no subnet pleases me"));
}

#[test]
fn a_shadow_policy_is_compared_and_never_obeyed() {
    let shadow = policy("odd", json!({"file": "examples/modules/naive.wasm"}), json!({}))
        .with(json!({"spec": {"mode": "Shadow"}}));
    let outcome = offline("plan", &two_pools(shadow), &[]);
    assert_eq!(each(&outcome.json()["launch"], "subnet"), ["subnet-a2"; 6]);
    assert!(outcome.stderr.contains("shadow policy odd differed in "), "{}", outcome.stderr);
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn a_module_that_the_sandbox_cannot_hold_is_refused_at_load() {
    let whole = std::fs::read(repository(UNRULY)).unwrap();
    let wasm = |text: &str| wat::parse_str(format!("(module {text})")).unwrap();
    let modules = [
        (wasm(r#"(import "wasi_snapshot_preview1" "fd_write" (func))"#), "imports wasi_snapshot_preview1.fd_write"),
        (
            wasm(r#"(func (export "plimsoll:policy/subnet-rank@2.0.0#rank"))"#),
            "needs plimsoll:policy/subnet-rank@2.0.0, which this release doesn't have",
        ),
        (wasm(r#"(func (export "main"))"#), "exports no hook"),
        (whole[..whole.len() / 2].to_vec(), "not a whole WebAssembly module"),
        (gzip(&whole)[..500].to_vec(), "gzipped and damaged"),
        ([whole.clone(), vec![0; 5 << 20]].concat(), "larger than 4 MiB"),
        (gzip(&vec![0; 5 << 20]), "larger than 4 MiB"),
    ];
    let file = tempfile::NamedTempFile::new().unwrap();
    let load = |bytes: &[u8], module: Value, settings: Value| {
        std::fs::write(file.path(), bytes).unwrap();
        offline(
            "plan",
            &two_pools(policy(
                "odd",
                json!({"file": file.path()}).with(module),
                json!({"vice": "remember"}).with(settings),
            )),
            &[],
        )
    };
    for (bytes, fault) in modules {
        load(&bytes, json!({}), json!({})).assert_refused(&["NodePolicy odd: spec.module.file", fault]);
    }
    load(&whole, json!({"sha256": "00ff"}), json!({})).assert_refused(&["not the pinned 00ff"]);
    load(&whole, json!({}), json!({"vice": "panic", "onTrial": true}))
        .assert_refused(&["a trial call of rank failed", "no subnet pleases me"]);
    assert!(each(&load(&gzip(&whole), json!({}), json!({})).json()["launch"], "subnet").contains(&"subnet-a1".into()));
}

#[test]
fn the_committed_modules_were_built_from_the_current_source() {
    let hash = std::process::Command::new(repository("policies/build")).arg("--hash").output().unwrap().stdout;
    let stamp = format!("plimsoll.source{}", String::from_utf8(hash).unwrap().trim());
    for (crates, modules) in [
        ("policies/modules", "host/sandbox/modules"),
        ("policies/library", "host/sandbox/modules"),
        ("policies/examples", "examples/modules"),
        ("tests/modules", "tests/modules"),
    ] {
        let entries = std::fs::read_dir(repository(crates)).unwrap().map(|entry| entry.unwrap().path());
        let names: Vec<_> = entries.filter(|path| path.is_dir()).collect();
        assert!(!names.is_empty());
        for name in names {
            let module = repository(modules).join(name.file_name().unwrap()).with_extension("wasm");
            let bytes = std::fs::read(&module).unwrap();
            assert!(bytes.ends_with(stamp.as_bytes()), "{} is stale; run policies/build", module.display());
        }
    }
}
