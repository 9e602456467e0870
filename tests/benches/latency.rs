//! How long a pod and a spot warning wait on a real control plane while EC2 is slow or hangs for others.
//! Run with `cargo bench --bench latency`, after `tests/run` has installed the control plane.

use std::thread::sleep;
use std::time::{Duration, Instant};

use plimsoll_cluster::objects::Pod;
use plimsoll_model::names;
use plimsoll_rig::manifests::*;
use plimsoll_rig::{Rig, State, TIMEOUT, poll};
use serde_json::{Value, json};

const PLIMSOLL: &str = env!("CARGO_BIN_EXE_plimsoll");
const BULK_NODES: usize = 200;
const FLEET_TIME: Duration = Duration::from_secs(2);
const ROUNDS: usize = 3;

/// A pool, and a Deployment whose pods each fill one of its nodes.
fn team(name: &str, replicas: usize) -> [Value; 2] {
    let selector = json!({"nodeSelector": {names::NODE_POOL: name}});
    [pool(name, &["m5.large"]), deployment(name, replicas, 1500, 64).with_pod(selector)]
}

fn is_of(pod: &Pod, team: &str) -> bool {
    pod.shape.labels.get("app").is_some_and(|app| app == team)
}

fn running(state: &State, team: &str) -> usize {
    state.pods().filter(|pod| pod.running && is_of(pod, team)).count()
}

/// The pods that the scheduler has got round to.
fn tried(state: &State, team: &str) -> usize {
    state.pods().filter(|pod| is_of(pod, team) && (pod.unschedulable.is_some() || pod.node.is_some())).count()
}

fn ready(state: &State, pool: &str) -> usize {
    let own = state.index.nodes.values().filter(|node| node.meta.label(names::NODE_POOL) == Some(pool));
    own.filter(|node| node.meta.label(names::INITIALIZED).is_some()).count()
}

fn start() -> Rig {
    let mut rig =
        Rig::start(&cluster(roomy_region(), [team("bulk", 1), team("other", 0), team("warned", ROUNDS)].concat()));
    rig.use_default_timers();
    rig.run_controller(PLIMSOLL, &["--interruption-queue=interruptions"]);
    rig.wait_for_running(1 + ROUNDS);
    sleep(Duration::from_secs(10));
    rig
}

fn seconds_until(rig: &Rig, started: Instant, holds: impl Fn(&State) -> bool) -> f64 {
    poll(TIMEOUT, || holds(&rig.state()).then_some(())).expect("an end to the wait");
    started.elapsed().as_secs_f64()
}

/// Until a new pod of another pool runs, and until the pod of a node with a spot warning is evicted.
fn measure(rig: &Rig, what: &str) {
    let warned: Vec<(String, String)> = {
        let state = rig.state();
        let own = state.pods().filter(|pod| is_of(pod, "warned"));
        let instance = |node: &str| state.index.nodes[node].provider_id.rsplit('/').next().map(String::from);
        own.filter_map(|pod| Some((pod.meta.key(), instance(pod.node.as_deref()?)?))).collect()
    };
    let (mut pods, mut nodes, mut drains) = (Vec::new(), Vec::new(), Vec::new());
    for (round, (pod, instance)) in warned.iter().enumerate() {
        let started = Instant::now();
        rig.scale("other", round + 1);
        rig.state().account.warn_of_spot_interruption(instance);
        let warned_at = Instant::now();
        let is_draining = |state: &State| state.index.pods.get(&**pod).is_none_or(|pod| pod.meta.deleted.is_some());
        std::thread::scope(|scope| {
            scope.spawn(|| drains.push(seconds_until(rig, warned_at, is_draining)));
            let refused = seconds_until(rig, started, |state| tried(state, "other") > round);
            nodes.push(seconds_until(rig, started, |state| ready(state, "other") > round) - refused);
            pods.push(seconds_until(rig, started, |state| running(state, "other") > round));
        });
    }
    println!("{what}: a new pod ran after {pods:.1?} s, of which {nodes:.1?} s from its refusal to its node");
    println!("{what}: a drain started after {drains:.1?} s");
}

fn launch_bulk(rig: &Rig) -> Instant {
    rig.state().account.fleet_time = FLEET_TIME;
    let started = Instant::now();
    rig.scale("bulk", 1 + BULK_NODES);
    started
}

fn main() {
    measure(&start(), "idle");

    let rig = start();
    rig.state().account.fleet_time = FLEET_TIME;
    measure(&rig, "idle, with CreateFleet taking 2 s");
    drop(rig);

    let rig = start();
    launch_bulk(&rig);
    rig.wait_until("the launches begin", |state| state.subnets_of("bulk").len() > 10);
    measure(&rig, "while 200 nodes launch");
    drop(rig);

    let rig = start();
    (rig.state().account.hanging_for, rig.state().account.hanging) = (Some("bulk"), Some("CreateFleet"));
    rig.scale("bulk", 21);
    sleep(Duration::from_secs(10));
    measure(&rig, "while CreateFleet hangs for one pool");
    drop(rig);

    let rig = start();
    rig.state().account.hanging = Some("TerminateInstances");
    rig.plane.kubectl(&["delete", "nodeclaims", "--selector=karpenter.sh/nodepool=bulk", "--wait=false"], "");
    sleep(Duration::from_secs(10));
    measure(&rig, "while TerminateInstances hangs");
    drop(rig);

    let rig = start();
    let started = launch_bulk(&rig);
    let exist = |state: &State| state.pods().filter(|pod| is_of(pod, "bulk")).count() > BULK_NODES;
    let created = seconds_until(&rig, started, exist);
    let launched = seconds_until(&rig, started, |state| state.subnets_of("bulk").len() > BULK_NODES);
    let are_ready = seconds_until(&rig, started, |state| ready(state, "bulk") > BULK_NODES);
    println!("{BULK_NODES} pods existed after {created:.1} s, and their instances after {launched:.1} s");
    println!("{BULK_NODES} nodes were ready after {are_ready:.1} s");
}
