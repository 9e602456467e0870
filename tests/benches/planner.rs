//! The planner alone, from a Snapshot to an audited plan, with the built-in policies on. Run with `cargo bench`.
//! After the timings it prints the share of each plan that is spent in Wasm.

use std::time::Instant;

use divan::Bencher;
use fastrand::Rng;
use plimsoll_model::{Snapshot, Time};
use plimsoll_rig::manifests::*;
use plimsoll_rig::workloads::services;
use plimsoll_sandbox::{PolicySet, Runtime, Session, Usage};
use serde_json::Value;

/// As in the binary.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const WORKLOADS: [&str; 6] = ["everyday", "web", "web-x10", "jobs", "unique", "tangled"];

fn main() {
    divan::main();
    for name in WORKLOADS {
        let (snapshot, policies) = (snapshot(name), policies());
        let started = Instant::now();
        let wasm: std::time::Duration = (0..10).map(|_| plan(&snapshot, &policies).time()).sum();
        println!("{name}: {:.1}% in Wasm", 100.0 * wasm.as_secs_f64() / started.elapsed().as_secs_f64());
    }
}

#[divan::bench(args = WORKLOADS, sample_count = 20)]
fn planner(bencher: Bencher, name: &str) {
    let (snapshot, policies) = (snapshot(name), policies());
    bencher.bench_local(|| plan(&snapshot, &policies));
}

fn policies() -> PolicySet {
    PolicySet::new(&Runtime::new(None).unwrap(), Default::default()).unwrap()
}

fn plan(snapshot: &Snapshot, policies: &PolicySet) -> Usage {
    let mut session = Session::new(policies, snapshot.now);
    let plan = plimsoll_planner::plan(snapshot, &mut session, &Default::default());
    assert!(plan.unschedulable.is_empty());
    session.finish()
}

fn snapshot(name: &str) -> Snapshot {
    let mut random = Rng::with_seed(7);
    let workloads = match name {
        "everyday" => services(&mut random, 50, 12, 4),
        "web" => services(&mut random, 10_000, 40, 4),
        "web-x10" => services(&mut random, 100_000, 40, 4),
        "tangled" => services(&mut random, 10_000, 300, 1),
        "jobs" => (0..12).map(|job| sized(&mut random, &format!("job{job}"), 400, 1000..15_000)).collect(),
        _ => (0..5000).map(|pod| sized(&mut random, &format!("pod{pod}"), 1, 20..2000)).collect(),
    };
    let families =
        ["c5", "c6a", "c6i", "c7a", "c7i", "m5", "m6a", "m6i", "m7a", "m7i", "r5", "r6a", "r6i", "r7a", "r7i"];
    let subnets =
        ["a1", "a2", "a3", "a4", "b1", "b2", "b3", "b4", "c1", "c2", "c3", "c4"].map(|name| (name, 16, 65_531));
    let objects =
        cluster(region(&subnets), workloads.into_iter().chain([pool("default", &families), daemon_set("logs", 100)]));
    load(&objects).view(Time(0), false).snapshot(&mut Vec::new())
}

fn sized(random: &mut Rng, name: &str, replicas: usize, millicores: std::ops::Range<u32>) -> Value {
    let millicores = random.u32(millicores);
    deployment(name, replicas, millicores, millicores * random.u32(10..80) / 10)
}
