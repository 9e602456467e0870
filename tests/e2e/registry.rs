//! Modules from a real registry, with real signatures.

use std::process::Command;
use std::sync::Arc;

use plimsoll_model::PullError;
use plimsoll_registry::{Key, Registries};
use plimsoll_rig::manifests::*;
use plimsoll_rig::{Registry, Rig, TIMEOUT, poll, repository};
use serde_json::json;

use crate::PLIMSOLL;
use crate::hot_swap::{await_status, next_subnets, stream_pods};

/// It takes the subnet with most free addresses.
const ROOMIEST: &str = "builtin:subnet-rank";
/// It takes the first subnet.
const FIRST: &str = "examples/modules/naive.wasm";
const OTHER: &str = "builtin:zone-spread";

/// Its stdout or, if it fails, its stderr.
fn plimsoll(arguments: &[&str]) -> Result<String, String> {
    let output = Command::new(PLIMSOLL)
        .args(arguments)
        .env_clear()
        .env("HOME", env!("CARGO_TARGET_TMPDIR"))
        .current_dir(repository(""))
        .output()
        .unwrap();
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim().to_owned();
    if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
}

/// Returns a reference by digest.
fn push(registry: &Registry, module: &str, tag: &str) -> String {
    plimsoll(&["policy", "push", module, &format!("{}/team/rank:{tag}", registry.open)]).unwrap()
}

#[test]
fn a_signed_module_is_pulled_swapped_and_rolled_back_and_an_unsigned_one_is_refused() {
    let registry = Registry::start();
    let [one, two, unsigned] =
        [(ROOMIEST, "1"), (FIRST, "2"), (OTHER, "3")].map(|(module, tag)| push(&registry, module, tag));
    registry.sign(&one, "team", true);
    registry.sign(&two, "team", false);
    let release = |reference: &str| registry.crane(&["tag", reference, "live"]);
    release(&one);
    let objects = [
        policy("team", json!({"oci": format!("{}/team/rank:live", registry.private)}), json!({})),
        policy("local", json!({"file": repository(FIRST)}), json!({})),
        pool("default", &["m5.large"]).with_policies("team"),
    ];
    let mut rig = Rig::start(&cluster(region(&[("a1", 18, 8000), ("a2", 18, 16_000)]), objects));
    let (stop, stopped) = std::sync::mpsc::channel();
    let stream = stream_pods(&rig, &["default"], stopped);
    let flags = [registry.login(), format!("--signing-key={}", registry.key("team").display())];
    let flags = flags.each_ref().map(String::as_str);
    rig.run_controller(PLIMSOLL, &flags);
    let await_metric =
        |rig: &Rig, line: &str| poll(TIMEOUT, || rig.metrics().contains(line).then_some(())).expect(line);
    assert_eq!(next_subnets(&rig, ["default"]), ["subnet-a2"]);
    await_status(&rig, "local", "signatures are required");

    for (swaps, reference, subnet) in [(2, &two, "subnet-a1"), (3, &one, "subnet-a2"), (4, &two, "subnet-a1")] {
        release(reference);
        await_metric(&rig, &format!("plimsoll_policy_swaps_total{{policy=\"team\"}} {swaps}"));
        assert_eq!(next_subnets(&rig, ["default"]), [subnet]);
    }
    assert_eq!(rig.plane.events("Loaded").len(), 4);
    await_metric(&rig, "plimsoll_policy_fuel_total{policy=\"team\",hook=\"subnet-rank\"}");

    registry.set_down(true);
    rig.wait_for_events("PullFailed");
    assert_eq!(next_subnets(&rig, ["default"]), ["subnet-a1"]);
    assert!(rig.plane.get("nodepolicy team")["status"]["lastError"].is_null());
    registry.set_down(false);

    release(&unsigned);
    await_status(&rig, "team", "has no signature");
    await_metric(&rig, "plimsoll_policy_refusals_total{policy=\"team\"} 1");
    assert_eq!(next_subnets(&rig, ["default"]), ["subnet-a1"]);

    registry.set_down(true);
    rig.run_controller(PLIMSOLL, &flags);
    assert_eq!(next_subnets(&rig, ["default"]), ["subnet-a1"], "the last good version outlasts both");
    drop(stop);
    rig.wait_for_running(stream.join().unwrap());
    assert_eq!([rig.plane.events("PolicyFailed"), rig.plane.events("FailedScheduling")].concat(), [""; 0]);
}

#[test]
fn a_signature_counts_only_by_a_trusted_key_and_for_its_own_module() {
    let registry = Registry::start();
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let pull = |reference: &str, max_module_bytes| {
        let keys = Key::from_pem(&std::fs::read_to_string(registry.key("team")).unwrap()).unwrap();
        let registries =
            Registries { configs: Vec::new(), cloud: Arc::new(plimsoll_aws::Ecr::default()), keys, max_module_bytes };
        match runtime.block_on(registries.pull(reference, None)) {
            Err(PullError::Unusable(why)) => why,
            pulled => pulled.map(|_| "pulled".into()).unwrap(),
        }
    };
    let forged = push(&registry, OTHER, "forged");
    for (module, as_bundle, suffix) in [(ROOMIEST, true, ""), (FIRST, false, ".sig")] {
        let signed = push(&registry, module, "signed");
        registry.sign(&signed, "stranger", as_bundle);
        assert!(pull(&signed, usize::MAX).ends_with("is signed by none of the trusted keys"));
        registry.sign(&signed, "team", as_bundle);
        assert_eq!(pull(&signed, usize::MAX), "pulled");
        assert_eq!(pull(&signed, 1000), "it has a layer of more than 1000 bytes");

        let [from, to] = [&signed, &forged].map(|reference| reference.replace("@sha256:", ":sha256-") + suffix);
        registry.crane(&["copy", &from, &to]);
        assert!(pull(&forged, usize::MAX).ends_with("has no signature"));
    }
}

#[test]
fn the_offline_commands_push_and_pull_with_a_login() {
    let registry = Registry::start();
    let reference = format!("{}/team/rank:v1", registry.private);
    assert!(plimsoll(&["policy", "push", FIRST, &reference]).unwrap_err().contains("can't push"));
    assert!(plimsoll(&["policy", "push", "LICENSE", &reference]).unwrap_err().contains("WebAssembly"));
    let by_digest = plimsoll(&["policy", "push", FIRST, &reference, &registry.login()]).unwrap();
    let objects = [
        policy("team", json!({"oci": by_digest}), json!({})),
        pool("default", &["m5.large"]).with_policies("team"),
        deployment("web", 1, 500, 64),
    ];
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, json!(cluster(region(&[("a1", 18, 8000), ("a2", 18, 16_000)]), objects)).to_string())
        .unwrap();
    let input = file.path().to_str().unwrap();
    assert!(plimsoll(&["plan", "-f", input]).unwrap_err().contains("spec.module.oci: 127.0.0.1"));
    for command in ["plan", "simulate"] {
        let output = plimsoll(&[command, "-f", input, "-o", "json", &registry.login()]).unwrap();
        assert!(output.contains(r#""subnet": "subnet-a1""#), "{output}");
    }
}
