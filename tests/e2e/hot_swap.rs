use std::path::Path;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::thread::JoinHandle;
use std::time::Duration;

use plimsoll_cluster::Kind;
use plimsoll_cluster::api::{Cluster, Request};
use plimsoll_controller::modules::for_config_map;
use plimsoll_model::names;
use plimsoll_rig::manifests::*;
use plimsoll_rig::{Rig, TIMEOUT, poll, repository};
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

/// Waits for two more nodes in each pool, since the first may have been planned already, and returns the last's subnet.
pub fn next_subnets<const N: usize>(rig: &Rig, pools: [&str; N]) -> [String; N] {
    pools.map(|name| {
        let known =
            rig.state().index.claims.values().filter(|claim| claim.meta.label(names::NODE_POOL) == Some(name)).count();
        rig.wait_until("the pool has grown", |state| state.subnets_of(name).len() >= known + 2);
        rig.state().subnets_of(name).last().unwrap().to_string()
    })
}

/// Gives each pool a pod that needs a node of its own every two seconds, until `stop` is dropped. Returns how many.
pub fn stream_pods(rig: &Rig, pools: &'static [&str], stop: Receiver<()>) -> JoinHandle<usize> {
    let (cluster, runtime) = (rig.cluster.clone(), rig.runtime.handle().clone());
    std::thread::spawn(move || {
        let mut made = 0;
        while stop.recv_timeout(Duration::from_secs(2)) == Err(RecvTimeoutError::Timeout) {
            for name in pools {
                let spec = json!({"nodeName": null, "nodeSelector": {names::NODE_POOL: name}});
                let pod = running(&format!("pod-{made}"), "", 1500)
                    .with(json!({"metadata": {"namespace": "default"}, "spec": spec}));
                made += usize::from(runtime.block_on(cluster.send(Request::Create(Kind::Pod, pod))).is_ok());
            }
        }
        made
    })
}

pub fn await_status(rig: &Rig, policy: &str, text: &str) {
    poll(TIMEOUT, || rig.plane.get(&format!("nodepolicy {policy}"))["status"].to_string().contains(text).then_some(()))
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
    }
    let mut rig = Rig::start(&cluster(region(&[("a1", 18, 8000), ("a2", 18, 16_000)]), objects));
    let (stop, stopped) = std::sync::mpsc::channel();
    let stream = stream_pods(&rig, &POOLS, stopped);
    rig.run_controller(PLIMSOLL, &[]);
    assert_eq!(next_subnets(&rig, POOLS), ["subnet-a2", "subnet-a2"]);

    rig.plane.apply(&[config_map(&first)]);
    await_status(&rig, "by-map", "zone-spread");
    assert_eq!(next_subnets(&rig, POOLS), ["subnet-a1", "subnet-a2"]);
    mount(folder.path(), "..2", &first);
    await_status(&rig, "by-file", "zone-spread");
    assert_eq!(next_subnets(&rig, POOLS), ["subnet-a1", "subnet-a1"]);

    rig.plane.apply(&[config_map(&first[..5000])]);
    mount(folder.path(), "..3", b"not a module");
    for policy in POOLS {
        await_status(&rig, policy, "the last good version stays in force");
    }
    rig.run_controller(PLIMSOLL, &[]);
    assert_eq!(next_subnets(&rig, POOLS), ["subnet-a1", "subnet-a1"]);
    drop(stop);
    rig.wait_for_running(stream.join().unwrap());
    assert_eq!([rig.plane.events("PolicyFailed"), rig.plane.events("FailedScheduling")].concat(), [""; 0]);
}
