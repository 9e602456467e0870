//! The `plimsoll run` binary on a real control plane with 500 nodes and 10,000 pods.
//! Run with `cargo bench --bench controller`, after `tests/run` has installed the control plane.

use std::thread::sleep;
use std::time::{Duration, Instant};

use plimsoll_rig::manifests::*;
use plimsoll_rig::{Rig, Usage, poll};
use serde_json::{Value, json};

const PLIMSOLL: &str = env!("CARGO_BIN_EXE_plimsoll");
const SERVICES: usize = 100;
const REPLICAS: usize = 100;
const BATCH: usize = 1000;
/// Two rounds of the slowest chore that comes more often than hourly.
const IDLE: Duration = Duration::from_secs(240);
const SLOW: Duration = Duration::from_secs(1800);

/// Twenty fill a node. It has the bulk of a real pod, which the controller must read and needn't keep.
fn service(name: &str, replicas: usize) -> Value {
    let mut service = deployment(name, replicas, 380, 512);
    let container = &mut service["spec"]["template"]["spec"]["containers"][0];
    container["env"] =
        (0..20).map(|number| json!({"name": format!("SETTING_{number}"), "value": "x".repeat(40)})).collect();
    container["ports"] = json!([{"containerPort": 8080, "name": "http"}]);
    container["readinessProbe"] = json!({"httpGet": {"path": "/ready", "port": "http"}});
    service
}

fn main() {
    // It names no type, so EC2 serves the whole catalog.
    let requirements = [("instance-category", "m"), ("instance-generation", "5"), ("instance-size", "2xlarge")]
        .map(|(key, value)| requirement(&format!("karpenter.k8s.aws/{key}"), "In", &[value]));
    let pool = pool("default", &["m5"])
        .with_pod(json!({"requirements": requirements}))
        .with_disruption(json!({"consolidateAfter": "1m", "budgets": [{"nodes": "10%"}]}));
    let names: Vec<String> = (0..SERVICES).map(|number| format!("service-{number}")).collect();
    let workloads = names
        .iter()
        .flat_map(|name| [service(name, REPLICAS), pod_budget(name, name, json!({"maxUnavailable": "10%"}))]);
    let mut rig = Rig::start(&cluster(roomy_region(), workloads.chain([pool])));
    let await_pods = |rig: &Rig, what: &str, count: usize, is_counted: fn(&plimsoll_cluster::objects::Pod) -> bool| {
        let done = || {
            sleep(Duration::from_secs(1));
            (rig.state().pods().filter(|pod| is_counted(pod)).count() >= count).then_some(())
        };
        poll(SLOW, done).unwrap_or_else(|| panic!("{count} pods were never {what}"));
    };
    await_pods(&rig, "refused", SERVICES * REPLICAS, |pod| pod.unschedulable.is_some());

    rig.use_default_timers();
    // As in a new pod, the modules have yet to be compiled.
    rig.variables.push(("PLIMSOLL_CACHE_DIR", rig.plane.path("compiled").display().to_string()));
    rig.run_controller(PLIMSOLL, &["--disable-leader-election"]);
    await_pods(&rig, "running", SERVICES * REPLICAS, |pod| pod.running);
    sleep(Duration::from_secs(75));
    let (before, started) = (Usage::of(rig.controller().id()), Instant::now());
    sleep(IDLE);
    let after = Usage::of(rig.controller().id());
    let (nodes, pods) = {
        let state = rig.state();
        (state.index.nodes.len(), state.index.pods.len())
    };
    println!(
        "{nodes} nodes, {pods} pods: {} MB at rest, of which {} MB is mapped from files, {} MB at the peak of the scale-up, {:.2}% of a core when idle",
        after.resident_bytes / 1_000_000,
        after.file_bytes / 1_000_000,
        after.peak_bytes / 1_000_000,
        100.0 * (after.cpu - before.cpu).as_secs_f64() / started.elapsed().as_secs_f64(),
    );

    // The batch stays open until the scheduler has refused all of its pods.
    rig.run_controller(PLIMSOLL, &["--batch-idle-duration=5s", "--batch-max-duration=5m", "--log-level=debug"]);
    poll(SLOW, || rig.controller().log().contains("a batch has closed").then_some(())).expect("a first plan");
    println!("after a restart: {} MB at the peak", Usage::of(rig.controller().id()).peak_bytes / 1_000_000);
    for round in 1..=3 {
        let known = rig.state().ec2.machines.len();
        rig.plane.apply(&[service(&format!("burst-{round}"), BATCH)]);
        await_pods(&rig, "running", SERVICES * REPLICAS + round * BATCH, |pod| pod.running);
        let launched = rig.state().ec2.machines.values().nth(known).expect("a launch").launched_at.0;
        let (closed, pods) =
            batches(&rig.controller().log()).into_iter().rfind(|&(closed, _)| closed <= launched).expect("a batch");
        println!("a batch of {pods} pods: {} ms from its close to its first CreateFleet", launched - closed);
        sleep(Duration::from_secs(15));
    }
}

/// When each was due to close, and how many pods were pending.
fn batches(log: &str) -> Vec<(i64, u64)> {
    let lines = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    lines.filter_map(|line| Some((line["closed_at_ms"].as_i64()?, line["pending"].as_u64()?))).collect()
}
