use std::path::Path;

use plimsoll_controller::modules::for_config_map;
use plimsoll_model::names;
use plimsoll_rig::manifests::*;
use plimsoll_rig::{PATIENCE, Rig, poll, repository};
use serde_json::{Value, json};

use crate::PLIMSOLL;

const POOLS: [&str; 2] = ["by-map", "by-file"];

fn config_map(module: &[u8]) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"namespace": "kube-system", "name": "team"}, "binaryData": {"rank": for_config_map(module)}})
}

/// Updates a folder as the kubelet updates a mounted ConfigMap.
fn mount(folder: &Path, version: &str, module: &[u8]) {
    std::fs::create_dir(folder.join(version)).unwrap();
    std::fs::write(folder.join(version).join("rank"), module).unwrap();
    std::os::unix::fs::symlink(version, folder.join("..data_tmp")).unwrap();
    std::fs::rename(folder.join("..data_tmp"), folder.join("..data")).unwrap();
}

/// Adds a pod to each pool, and returns the subnets of their new nodes.
fn next_subnets(rig: &Rig) -> [String; 2] {
    let replicas = rig.state().running() / 2 + 1;
    POOLS.into_iter().for_each(|name| rig.scale(name, replicas));
    rig.wait_for_running(replicas * 2);
    POOLS.map(|name| rig.state().subnets_of(name).last().unwrap().to_string())
}

fn await_status(rig: &Rig, policy: &str, text: &str) {
    poll(PATIENCE, || {
        rig.plane.get(&format!("nodepolicy {policy}"))["status"].to_string().contains(text).then_some(())
    })
    .expect(text);
}

#[test]
fn modules_are_swapped_live_and_the_last_good_one_survives_a_corrupt_push_and_a_restart() {
    let [roomiest, first] = ["host/sandbox/modules/subnet-rank.wasm", "examples/modules/naive.wasm"]
        .map(|file| std::fs::read(repository(file)).unwrap());
    let folder = tempfile::tempdir().unwrap();
    mount(folder.path(), "..1", &roomiest);
    std::os::unix::fs::symlink("..data/rank", folder.path().join("rank")).unwrap();
    let mut objects = vec![
        config_map(&roomiest),
        policy("by-map", json!({"configMap": {"namespace": "kube-system", "name": "team", "key": "rank"}}), json!({})),
        policy("by-file", json!({"file": folder.path().join("rank")}), json!({})),
    ];
    for name in POOLS {
        objects.push(pool(name, &["m5.large"]).with_policies(name));
        objects.push(deployment(name, 0, 1500, 64).with_pod(json!({"nodeSelector": {names::NODE_POOL: name}})));
    }
    let mut rig = Rig::start(&cluster(region(&[("a1", 22, 500), ("a2", 22, 1000)]), objects));
    rig.run_controller(PLIMSOLL, &[]);
    assert_eq!(next_subnets(&rig), ["subnet-a2", "subnet-a2"]);

    rig.plane.apply(&[config_map(&first)]);
    await_status(&rig, "by-map", "zone-spread");
    assert_eq!(next_subnets(&rig), ["subnet-a1", "subnet-a2"]);
    mount(folder.path(), "..2", &first);
    await_status(&rig, "by-file", "zone-spread");
    assert_eq!(next_subnets(&rig), ["subnet-a1", "subnet-a1"]);

    rig.plane.apply(&[config_map(&first[..5000])]);
    mount(folder.path(), "..3", b"not a module");
    POOLS.into_iter().for_each(|policy| await_status(&rig, policy, "the last good version stays in force"));
    rig.run_controller(PLIMSOLL, &[]);
    assert_eq!(next_subnets(&rig), ["subnet-a1", "subnet-a1"]);
    assert_eq!([rig.plane.events("PolicyFailed"), rig.plane.events("FailedScheduling")].concat(), [""; 0]);
}
