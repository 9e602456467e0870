//! The controller on the simulator, at the size of the largest clusters and at a tenth of it.
//! Run with `cargo bench --bench scale`. `PLIMSOLL_NODES=2000` runs one other size.

mod heap;

use std::process::Command;
use std::time::Instant;

use plimsoll_controller::Settings;
use plimsoll_model::Time;
use plimsoll_rig::manifests::*;
use plimsoll_sandbox::{PolicySet, Runtime};
use plimsoll_simulator::Simulation;
use serde_json::{Value, json};

const PODS_PER_NODE: u32 = 30;
const REPLICAS: u32 = 100;

fn main() {
    if let Ok(nodes) = std::env::var("PLIMSOLL_NODES") {
        return simulate(nodes.parse().unwrap());
    }
    // Each size has a process to itself, and so a peak of its own.
    for nodes in ["500", "5000"] {
        assert!(
            Command::new(std::env::current_exe().unwrap()).env("PLIMSOLL_NODES", nodes).status().unwrap().success()
        );
    }
}

/// All pods come at once to an empty cluster, and after five minutes one service in fifty is scaled to nothing.
fn objects(nodes: u32, launches_per_second: u32) -> Vec<Value> {
    let names: Vec<String> = (0..nodes * PODS_PER_NODE / REPLICAS).map(|number| format!("service-{number}")).collect();
    // The larger cluster has ten of each service of the smaller.
    let service = |(number, name): (u64, &String)| {
        let mut random = fastrand::Rng::with_seed(number % 150);
        deployment(name, REPLICAS as usize, 25 * random.u32(4..=38), 128 * random.u32(1..=24))
    };
    let services: Vec<Value> = (0..).zip(&names).map(service).collect();
    let ended = names.iter().step_by(50).map(|name| json!({"at": "5m", "scale": {"workload": name, "replicas": 0}}));
    let steps =
        json!({"duration": "10m", "launchesPerSecond": launches_per_second, "steps": ended.collect::<Vec<_>>()});
    let pool = pool("default", &["c5.4xlarge", "m5.4xlarge", "r5.4xlarge"])
        .with_disruption(json!({"consolidateAfter": "30s", "budgets": [{"nodes": "10%"}]}));
    let subnets: Vec<String> =
        (0..4).flat_map(|number| ["a", "b", "c"].map(|zone| format!("{zone}{number}"))).collect();
    let subnets: Vec<_> = subnets.iter().map(|name| (name.as_str(), 16, 65_531)).collect();
    cluster(region(&subnets), [pool, scenario(steps)].into_iter().chain(services))
}

fn simulate(nodes: u32) {
    // The rate limit grows with the cluster, so that each size goes through the same ten minutes.
    let launches_per_second = nodes.div_ceil(100);
    let mut settings = Settings { launches_per_second, ..Settings::default() };
    settings.cluster.name = "simulated".into();
    let runtime = Runtime::new(None).unwrap();
    let sandbox = (runtime.clone(), PolicySet::new(&runtime, Default::default()).unwrap());
    let input = load(&objects(nodes, launches_per_second));
    let (started, mut simulation) =
        (Instant::now(), Simulation::new(&input, sandbox, settings, Time(1 << 40)).unwrap());
    let report = simulation.run(|_| ());
    assert_eq!((report.pods_waiting, report.pods_without_address, &report.broken_promises[..]), (0, 0, &[][..]));
    println!(
        "{} pods; {} nodes launched, and {} with {} pods at the end: the controller took {:.1?} and {} MB of heap; with the simulator, {:.1?} and {} MB resident",
        nodes * PODS_PER_NODE,
        report.instances_launched,
        report.nodes.len(),
        report.pods_running,
        plimsoll_simulator::meter::controller_time(),
        heap::peak_bytes() / 1_000_000,
        started.elapsed(),
        plimsoll_rig::Usage::of(std::process::id()).peak_bytes / 1_000_000,
    );
}
