//! What is taken from a live cluster for use offline: recordings and snapshots.

use plimsoll_rig::manifests::*;
use plimsoll_rig::{Rig, repository};
use serde_json::{Value, json};

use crate::PLIMSOLL;

#[test]
fn a_recording_replays_and_a_snapshot_plans_without_secrets() {
    let mut web = deployment("web", 3, 1500, 64)
        .with(json!({"spec": {"template": {"metadata": {"annotations": {"token": "hunter2"}}}}}));
    let container = &mut web["spec"]["template"]["spec"]["containers"][0];
    (container["env"], container["args"]) =
        (json!([{"name": "PASSWORD", "value": "hunter2"}]), json!(["--password=hunter2"]));
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "hunter2"}, "stringData": {"password": "hunter2"}});
    let ranking = policy("ranking", json!({"file": repository("host/sandbox/modules/subnet-rank.wasm")}), json!({}));
    let daemons = system_daemons(&[("WARM_IP_TARGET", "2"), ("HTTPS_PROXY", "hunter2")]);
    let objects = [
        region(&[("a1", 22, 500), ("a2", 22, 1000)]),
        class(),
        pool("default", &["m5.large"]).with_policies("ranking"),
        ranking,
        web,
        secret,
    ];
    let mut rig = Rig::start(&[&objects[..], &daemons].concat());
    let folder = tempfile::tempdir().unwrap();
    rig.run_controller(PLIMSOLL, &["--record", folder.path().to_str().unwrap()]);
    rig.wait_for_running(3);
    rig.stop_controller();
    let run = |arguments: &[&str]| {
        let output = rig.command(PLIMSOLL).args(arguments).current_dir(folder.path()).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    };
    let json =
        |arguments: &[&str]| serde_json::from_str::<Value>(&run(&[arguments, &["-o", "json"]].concat())).unwrap();

    let replay =
        |module| json(&["policy", "replay", repository(module).to_str().unwrap(), "."])["functions"]["rank"].clone();
    let (same, other) = (replay("host/sandbox/modules/subnet-rank.wasm"), replay("examples/modules/naive.wasm"));
    assert!(same["calls"].as_u64() >= Some(3) && same["differed"] == 0, "{same}");
    assert!(
        other["differed"] == same["calls"] && other["firstDifference"].as_str().unwrap().contains("subnet-a1"),
        "{other}"
    );

    let fails = |module: &str, flag: &str| {
        let replay = rig
            .command(PLIMSOLL)
            .args(["policy", "replay", module, ".", flag])
            .current_dir(folder.path())
            .output()
            .unwrap();
        replay.status.code() == Some(1)
    };
    assert!(!fails("builtin:subnet-rank", "--exit-code") && fails("builtin:subnet-rank", "--pool=none"));
    assert!(fails(repository("examples/modules/naive.wasm").to_str().unwrap(), "--exit-code"));

    rig.scale("web", 4);
    rig.wait_until("a pod is pending", |state| state.pods().any(|pod| pod.unschedulable.is_some()));
    let snapshot = run(&["snapshot"]);
    assert!(!snapshot.contains("hunter2") && snapshot.contains("WARM_IP_TARGET"));
    std::fs::write(folder.path().join("snapshot.yaml"), snapshot).unwrap();
    let plan = json(&["plan", "-f", "snapshot.yaml"]);
    assert_eq!([plan["launch"].as_array().unwrap().len(), plan["keep"].as_array().unwrap().len()], [1, 3], "{plan:#}");
    assert_eq!(plan["launch"][0]["addresses"], json!({"subnet-a2": 4}), "its own, its pod's and the two warm ones");
    assert_eq!(json(&["simulate", "-f", "snapshot.yaml"])["podsRunning"], 4);
}
