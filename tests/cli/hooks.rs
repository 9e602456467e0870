//! A hostile module in `launch-gate`, `image-choice` and `drain-order`.

use plimsoll_rig::manifests::*;
use serde_json::{Value, json};

use crate::{each, events, offline};

/// One node is launched, and a new image comes out.
fn sabotaged(hook: &str, vice: &str, on_failure: &str) -> Value {
    let odd = policy("odd", json!({"file": "tests/modules/saboteur.wasm"}), json!({"hook": hook, "vice": vice}));
    let objects = [
        odd.with(json!({"spec": {"onFailure": on_failure}})),
        pool("default", &["m5.large"]).with_policies("odd"),
        deployment("web", 2, 500, 64),
        scenario(json!({"duration": "8m", "steps": [{"at": "3m", "publishImage": "v2"}]})),
    ];
    offline("simulate", &cluster(roomy_region(), objects), &[]).json()
}

/// `image` is what the node runs in the end.
fn assert_contained(hook: &str, invalid: &str, image: &str) {
    for (vice, fault) in [
        ("loop", "units of fuel"),
        ("memory", "asked for more than 64 MiB of memory"),
        ("recursion", "overflowed its stack"),
        ("panic", "no subnet pleases me"),
        ("huge-answer", "gave an answer of more than 8 MiB"),
        ("invalid-answer", invalid),
        ("log-flood", "logged more than 10000 times"),
    ] {
        let report = sabotaged(hook, vice, "Fallback");
        let failures = events(&report, "PolicyFailed");
        assert!(failures.iter().any(|(_, message)| message.contains(fault)), "{vice}: {failures:?}");
        assert_eq!(report["podsRunning"], 2, "{vice}");
        assert_eq!(each(&report["nodes"], "image"), [image], "{vice}");
    }
}

#[test]
fn a_gate_that_fails_is_passed_over_unless_it_blocks() {
    assert_contained("launch-gate", "was not offered, or is excluded twice", "ami-v2-amd64");
    assert_eq!(sabotaged("launch-gate", "panic", "Block")["instancesLaunched"], 0);
}

#[test]
fn an_image_choice_that_fails_starts_no_roll() {
    assert_contained("image-choice", "\"ami-elsewhere\" was not offered", "ami-amd64");
    assert_eq!(sabotaged("image-choice", "panic", "Block")["instancesLaunched"], 0);
}

#[test]
fn a_drain_goes_on_when_its_order_fails() {
    assert_contained("drain-order", "answers for 2 pods", "ami-v2-amd64");
    assert_eq!(each(&sabotaged("drain-order", "loop", "Block")["nodes"], "image"), ["ami-v2-amd64"]);
}
