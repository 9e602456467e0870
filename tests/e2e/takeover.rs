//! Plimsoll beside a Karpenter that is played by hand, and two replicas beside each other.

use std::io::{BufRead, BufReader};
use std::time::{Duration, Instant};

use plimsoll_model::{CapacityType, Price, Time, names};
use plimsoll_rig::manifests::*;
use plimsoll_rig::{Process, Rig, TIMEOUT, poll, status};
use plimsoll_simulator::ec2::Machine;
use serde_json::{Value, json};

use crate::PLIMSOLL;

const LEASE: &str = "lease karpenter-leader-election --namespace=kube-system";

fn hashes(prefix: &str, hash: &str, version: &str) -> Value {
    json!({"metadata": {"annotations": {format!("{prefix}-hash"): hash, format!("{prefix}-hash-version"): version}}})
}

/// An instance, its NodeClaim and its Node as Karpenter leaves them, with one small pod.
fn karpenter_node(rig: &Rig, name: &str) {
    let id = format!("i-{name}");
    {
        let state = &mut *rig.state();
        let tags = [
            (names::CLUSTER_NAME_TAG, "rig"),
            (names::NODE_POOL, "default"),
            (names::NODE_CLASS, "default"),
            (names::NODE_CLAIM, name),
        ];
        let hardware = state.ec2.catalog.get("m5.2xlarge").unwrap().hardware.clone();
        let machine = Machine::adopted(&id, hardware, (0, CapacityType::OnDemand, Price(384_000)), &tags, Time(1000));
        state.kubelets.adopt(&id);
        state.ec2.machines.insert(id, machine);
    }
    let stamp = |object: Value| {
        let labels = json!({names::REGISTERED: "true", names::INITIALIZED: "true", names::NODE_CLASS: "default", names::ARCH: "amd64"});
        let object = object.with(json!({"metadata": {"labels": labels, "finalizers": [names::TERMINATION_FINALIZER]}}));
        object.with(hashes("karpenter.sh/nodepool", "111", "v3")).with(hashes(
            "karpenter.k8s.aws/ec2nodeclass",
            "222",
            "v6",
        ))
    };
    let node = stamp(node(name, "m5.2xlarge", "a"));
    let mut labels = node["metadata"]["labels"].clone();
    labels.as_object_mut().unwrap().remove(names::HOSTNAME);
    let spec = &pool("default", &["m5"])["spec"]["template"]["spec"];
    rig.plane.apply(&[stamp(json!({"apiVersion": "karpenter.sh/v1", "kind": "NodeClaim", "metadata": {"name": name, "labels": labels}, "spec": spec}))]);
    let conditions = ["Launched", "Registered", "Initialized", "Ready"]
        .map(|kind| json!({"type": kind, "status": "True", "reason": kind, "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"}));
    let status = json!({"nodeName": name, "providerID": node["spec"]["providerID"], "imageID": "ami-amd64", "conditions": conditions}).with(json!({"capacity": node["status"]["capacity"], "allocatable": node["status"]["allocatable"]}));
    rig.plane.kubectl(
        &[
            "patch",
            "nodeclaim",
            name,
            "--subresource=status",
            "--type=merge",
            "-p",
            &json!({"status": status}).to_string(),
        ],
        "",
    );
    rig.plane.kubectl(&["create", "--filename=-"], &node.to_string());
    rig.plane.kubectl(
        &["create", "--filename=-"],
        &running(&format!("on-{name}"), name, 100).with(json!({"status": null})).to_string(),
    );
}

fn hold_lease(rig: &Rig, seconds: u32) {
    let spec = json!({"holderIdentity": "karpenter", "leaseDurationSeconds": seconds, "renewTime": "2026-01-01T00:00:00.000000Z"});
    let metadata = json!({"name": "karpenter-leader-election", "namespace": "kube-system"});
    rig.plane
        .apply(&[json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata, "spec": spec})]);
}

#[track_caller]
fn await_log(rig: &Rig, words: &str) {
    poll(TIMEOUT, || rig.controller().log().contains(words).then_some(())).expect(words);
}

#[test]
fn karpenters_nodes_are_adopted_once_its_lease_lapses_and_none_is_replaced_while_paused() {
    let pool = pool("default", &["m5"]).with_disruption(json!({})).with(hashes("karpenter.sh/nodepool", "111", "v3"));
    let mut rig =
        Rig::start(&[roomy_region(), class().with(hashes("karpenter.k8s.aws/ec2nodeclass", "222", "v6")), pool]);
    for name in ["one", "two", "three"] {
        karpenter_node(&rig, name);
    }
    hold_lease(&rig, 3600);
    rig.wait_for_running(3);
    let written = |rig: &Rig| {
        let objects = rig.plane.get("nodeclaims,nodepools,ec2nodeclasses")["items"].clone();
        let events = rig.plane.get("events --all-namespaces --field-selector=source=plimsoll")["items"].clone();
        (objects, events, rig.plane.get(LEASE), rig.state().ec2.machines.len())
    };
    let before = written(&rig);

    rig.run_controller(PLIMSOLL, &["--dry-run"]);
    await_log(&rig, "would find 0 of 3 managed nodes drifted, remove 3 now and launch 1");
    assert_eq!(written(&rig), before);

    rig.plane.kubectl(&["annotate", "nodepool", "default", &format!("{}=true", names::PAUSE_DISRUPTION)], "");
    let before = written(&rig);
    rig.run_controller(PLIMSOLL, &[]);
    await_log(&rig, "standing by");
    poll(TIMEOUT, || rig.metrics().contains("karpenter_cluster_state_synced 1").then_some(()))
        .expect("a synced standby");
    std::thread::sleep(Duration::from_secs(5));
    assert_eq!(written(&rig), before);

    hold_lease(&rig, 2);
    rig.wait_until("every claim is adopted", |state| {
        state.index.claims.values().all(|claim| claim.meta.annotation(names::ORIGIN).is_some())
    });
    poll(TIMEOUT, || (rig.plane.events("DisruptionBlocked").len() == 3).then_some(())).expect("word of the pause");
    std::thread::sleep(Duration::from_secs(6));
    let state = rig.state();
    for claim in state.index.claims.values() {
        assert!(
            claim.status.conditions.get("Drifted").is_none() && claim.meta.deleted.is_none() && claim.removal.is_none()
        );
        assert_eq!(
            claim.meta.annotation("karpenter.sh/nodepool-hash"),
            Some("111"),
            "Karpenter must find its hash again"
        );
    }
    assert_eq!((state.index.claims.len(), state.ec2.running().count(), state.ec2.machines.len()), (3, 3, 3));
    drop(state);

    rig.controller().signal("TERM");
    poll(TIMEOUT, || (rig.plane.get(LEASE)["spec"]["holderIdentity"] == "").then_some(()))
        .expect("the Lease is released");
}

#[test]
fn a_standby_takes_over_from_a_stalled_leader_which_then_writes_nothing() {
    let mut rig =
        Rig::start(&cluster(roomy_region(), [pool("default", &["m5.large"]), deployment("web", 1, 1500, 64)]));
    rig.run_controller(PLIMSOLL, &[]);
    rig.wait_for_running(1);
    let standby = rig.spawn_controller(PLIMSOLL, &[], "standby.log");
    poll(TIMEOUT, || standby.log().contains("standing by").then_some(())).expect("a standby");
    rig.controller().signal("STOP");
    let stalled = Instant::now();
    rig.scale("web", 3);
    poll(TIMEOUT, || standby.log().contains("now the leader").then_some(())).expect("a new leader");
    println!("the standby led after {:.1?}", stalled.elapsed());
    rig.controller().signal("CONT");
    await_log(&rig, "the Lease was lost");
    rig.wait_for_running(3);
    assert_eq!(rig.state().ec2.machines.len(), 3);
}

#[test]
fn a_core_that_stops_turning_fails_its_probe_and_gives_up_the_lease() {
    let rig = Rig::start(&cluster(roomy_region(), [pool("default", &["m5.large"]), deployment("huge", 0, 64_000, 64)]));
    let (_controller, stdout) =
        Process::spawn_piped(&mut rig.controller_command(PLIMSOLL), &rig.plane.path("errors.log"));
    let mut lines = BufReader::new(stdout).lines().map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap());
    let probes = lines.by_ref().filter(|line| line["message"] == "listening").nth(1).unwrap();
    let health = format!("http://{}/healthz", probes["address"].as_str().unwrap());
    lines.find(|line| line["message"] == "synced with the cluster and EC2").unwrap();
    assert_eq!(status(&health), "200");
    assert_ne!(rig.plane.get(LEASE)["spec"]["holderIdentity"], "");

    // Nobody reads its log any more, so the warnings about these pods fill the pipe and block the core.
    rig.scale("huge", 250);
    poll(TIMEOUT, || (status(&health) == "503").then_some(())).expect("a failing probe");
    poll(TIMEOUT, || (rig.plane.get(LEASE)["spec"]["holderIdentity"] == "").then_some(())).expect("a free Lease");
}
