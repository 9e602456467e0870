//! What an operator runs before and during a switch: the report, preflight, explain and the chart.

use std::cell::Cell;
use std::process::Output;
use std::time::{Duration, Instant};

use plimsoll_model::names;
use plimsoll_rig::manifests::*;
use plimsoll_rig::{ControlPlane, Process, Rig, TIMEOUT, poll, repository};
use serde_json::{Value, json};

use crate::PLIMSOLL;

const TAINTING: &str = "apiVersion: node.eks.aws/v1alpha1\nkind: NodeConfig\nspec: {kubelet: {config: {registerWithTaints: [{key: a, effect: NoSchedule}]}}}";

fn run(rig: &Rig, arguments: &[&str]) -> Output {
    rig.command(PLIMSOLL).args(arguments).output().unwrap()
}

#[track_caller]
fn json_of(output: &Output) -> Value {
    serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{}", String::from_utf8_lossy(&output.stderr)))
}

/// Services are scaled down with consolidation off. The report is made with it on, and the controller then started.
#[test]
fn the_predicted_bill_is_what_the_controller_reaches() {
    for seed in plimsoll_rig::seeds(1, 3) {
        let mut random = fastrand::Rng::with_seed(seed);
        let names = ["a", "b", "c", "d"];
        let services = names.map(|name| deployment(name, 8, random.u32(3..12) * 100, random.u32(1..8) * 256));
        let pool = pool("default", &["m5.large", "m5.xlarge", "c5.large", "c5.xlarge"]).with_policies("toll");
        let mut rig = Rig::start(&cluster(roomy_region(), services.into_iter().chain([pool, toll(0)])));
        rig.run_controller(PLIMSOLL, &[]);
        rig.wait_for_running(32);
        rig.wait_until("the nodes are initialized", |state| {
            state.index.claims.values().all(|claim| claim.is_initialized())
        });
        rig.stop_controller();
        let sizes = names.map(|name| (name, random.usize(2..6)));
        for (name, replicas) in sizes {
            rig.scale(name, replicas);
        }
        let pods = sizes.iter().map(|(_, replicas)| replicas).sum();
        rig.wait_for_running(pods);
        rig.plane.patch("nodepool default", json!({}).with_disruption(json!({})));

        let report = json_of(&run(&rig, &["report", "-o", "json"]));
        let [today, predicted] = [&report, &report["after"]].map(|part| part["pricePerHour"].as_f64().unwrap());
        assert_eq!(today, f64::from(rig.state().ec2.price()));
        rig.run_controller(PLIMSOLL, &[]);
        let last_change = Cell::new((Instant::now(), today));
        rig.wait_until("the bill has fallen and stays", |state| {
            let price = f64::from(state.ec2.price());
            if price != last_change.get().1
                || state.running() != pods
                || state.index.claims.values().any(|claim| claim.removal.is_some())
            {
                last_change.set((Instant::now(), price));
            }
            price < today && last_change.get().0.elapsed() > Duration::from_secs(20)
        });
        let reached = last_change.get().1;
        println!("seed {seed}: ${today}/h today, ${predicted}/h predicted and ${reached}/h reached");
        assert!((predicted / reached - 1.0).abs() <= 0.05, "seed {seed}: {report:#}");
    }
}

/// The check and the subject of each finding.
fn preflight(rig: &Rig, flags: &[&str]) -> Vec<String> {
    let mut command = rig.command(PLIMSOLL);
    command.env("KUBECONFIG", rig.plane.kubeconfig()).args(["preflight", "-o", "json", "--service-account=plimsoll"]);
    let output = command.args(flags).output().unwrap();
    let findings = json_of(&output)["findings"].as_array().unwrap().clone();
    assert_eq!(
        output.status.code(),
        Some(i32::from(!findings.is_empty())),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    findings
        .iter()
        .map(|finding| format!("{} {}", finding["check"].as_str().unwrap(), finding["subject"].as_str().unwrap()))
        .collect()
}

#[test]
fn preflight_passes_a_sound_cluster_and_names_each_planted_fault() {
    let mut rig = Rig::on(
        ControlPlane::hasty(),
        &cluster(roomy_region(), [pool("default", &["m5.large"]), deployment("web", 1, 500, 64)]),
    );
    let requirements = |key, value| json!({"requirements": [requirement(key, "In", &[value])]});
    rig.run_controller(PLIMSOLL, &[]);
    rig.wait_for_running(1);
    assert_eq!(preflight(&rig, &["--interruption-queue=interruptions"]), [""; 0]);
    let explained = String::from_utf8(run(&rig, &["explain", "workload", "web"]).stdout).unwrap();
    assert!(explained.contains("default/web has 1 pod, with 1 on nodes"), "{explained}");
    rig.plane.apply(&[pool("prepaid", &["m5"]).with_pod(requirements(names::CAPACITY_TYPE, "reserved"))]);
    rig.wait_until("a pool with no offering is not Ready", |state| {
        let ready = state.index.pools.get("prepaid").and_then(|pool| pool.status.conditions.get("Ready"));
        ready.is_some_and(|ready| ready.reason == "NoOfferings")
    });
    rig.stop_controller();

    let named = |name: &str, spec: Value| class().with(json!({"metadata": {"name": name}, "spec": spec}));
    rig.plane.apply(&[
        named("homeless", json!({"subnetSelectorTerms": [{"tags": {"no": "such"}}]})),
        named("imageless", json!({"amiSelectorTerms": [{"id": "ami-00000000"}]})),
        named("placed", json!({"placementGroupSelector": {"name": "racks"}})),
        named("tainted", json!({"userData": TAINTING})),
        pool("typeless", &["z9.large"]),
        pool("classless", &["m5"]).with_pod(json!({"nodeClassRef": {"name": "gone"}})),
        pool("lawless", &["m5"]).with_policies("absent"),
        policy("unloadable", json!({"builtin": "zone-spread"}), json!({"maxSkwe": 1})),
    ]);
    rig.plane.patch("nodepool default", new_era());
    rig.state().account.withheld = Some("iam:PassRole");
    let node = rig.state().index.nodes.keys().next().unwrap().to_string();
    let expected = format!(
        "Iam default,Iam tainted,Class homeless,Class imageless,Class placed,Pool classless,Pool prepaid,Pool typeless,Policy unloadable,\
         Policy absent,Drift {node},Unsupported EC2NodeClass tainted"
    );
    assert_eq!(preflight(&rig, &[]).join(","), expected);

    rig.state().account.withheld = Some("sqs:GetQueueUrl");
    rig.plane.kubectl(&["delete", "crd", "nodepolicies.plimsoll.sh"], "");
    rig.plane.kubectl(&["delete", "clusterrolebinding", "plimsoll-write"], "");
    let found = preflight(&rig, &["--interruption-queue=interruptions"]);
    for fault in ["Crds NodePolicy", "Rights nodeclaims", "Rights pods/eviction", "Queue interruptions"] {
        assert!(found.contains(&fault.into()), "{fault} is not in {found:?}");
    }
    // What is left of the role can only read.
    assert_eq!(json_of(&run(&rig, &["report", "-o", "json"]))["byNodePool"]["default"], 0.096);
    rig.state().account.denied.clear();
}

#[test]
fn the_chart_installs_with_karpenters_values_and_the_controller_starts() {
    let plane = ControlPlane::bare();
    plane.kubectl(&["create", "serviceaccount", "karpenter", "--namespace=kube-system"], "");
    let (chart, values) = (repository("deploy/chart"), repository("tests/fixtures/karpenter-chart-values.yaml"));
    // This control plane has no Prometheus operator.
    let own = "--set=image.repository=plimsoll,replicas=0,serviceMonitor.enabled=false";
    plane.helm(&["install", "plimsoll", chart.to_str().unwrap(), "--values", values.to_str().unwrap(), own]).unwrap();
    plane.await_crds();
    let template = plane.get("deployment plimsoll --namespace=kube-system")["spec"]["template"].clone();
    let (pod, container) = (&template["spec"], &template["spec"]["containers"][0]);
    assert_eq!(
        json!([
            template["metadata"]["labels"]["team"],
            pod["hostNetwork"],
            pod["serviceAccountName"],
            container["env"][1]["name"],
            container["resources"]["limits"]["memory"]
        ]),
        json!(["platform", true, "karpenter", "AWS_REGION", "1Gi"])
    );
    let affinity = pod["affinity"].to_string();
    assert!(
        ["nodegroup", names::NODE_POOL, "podAntiAffinity"].iter().all(|word| affinity.contains(word)),
        "{affinity}"
    );

    let rig = Rig::on(plane, &[roomy_region(), class()]);
    // These values name another queue than the rig's IAM policy does.
    rig.state().account.expects_denials = true;
    let arguments = container["args"].as_array().unwrap().iter().map(|each| each.as_str().unwrap());
    let mut command = rig.command_as(PLIMSOLL, "karpenter");
    command.args(arguments.filter(|argument| !argument.starts_with("--cache-dir")));
    let controller = Process::spawn(
        command.args(["--bind-address=127.0.0.1", "--metrics-port=0", "--health-probe-port=0"]),
        &rig.plane.path("controller.log"),
    );
    poll(TIMEOUT, || controller.log().contains("synced with the cluster and EC2").then_some(()))
        .unwrap_or_else(|| panic!("{}", controller.log()));
}
