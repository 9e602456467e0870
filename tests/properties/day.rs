//! A day of changing load, then a steady one. With no toll, the cluster must come to rest near the price of a fresh plan.

use std::time::Duration;

use fastrand::Rng;
use plimsoll_cluster::Kind;
use plimsoll_rig::manifests::*;
use plimsoll_rig::workloads::services;
use serde_json::{Value, json};

const HOUR: Duration = Duration::from_secs(3600);
const FAMILIES: [&str; 6] = ["c5", "c6a", "m5", "m6a", "r5", "r6a"];

/// Each service follows the sun with a peak of its own, and is scaled every few hours.
fn day(random: &mut Rng, workloads: &[Value]) -> Vec<Value> {
    let mut steps = Vec::new();
    for workload in workloads {
        let (usual, peak) = (workload["spec"]["replicas"].as_f64().unwrap(), random.f64() * 8.0 + 10.0);
        for hour in (3..=21).step_by(3) {
            let load =
                1.0 + 0.7 * ((hour as f64 - peak) / 24.0 * std::f64::consts::TAU).cos() + 0.3 * (random.f64() - 0.5);
            let scale = json!({"workload": workload["metadata"]["name"], "replicas": (usual * load).round() as u32});
            steps.push(json!({"at": format!("{hour}h{}m", random.u32(..2) * 20), "scale": scale}));
        }
    }
    steps
}

#[test]
fn a_steady_load_comes_to_rest_within_five_percent_of_a_fresh_plan() {
    let failures = crate::for_seeds(1, 10, |seed| {
        let mut random = Rng::with_seed(seed);
        let pods = random.usize(100..400);
        let workloads = services(&mut random, pods, 30, 4);

        let pool = pool("default", &FAMILIES).with_disruption(json!({"consolidateAfter": "5m"})).with_policies("toll");
        let guards = workloads.iter().step_by(3).map(|workload| {
            let app = workload["metadata"]["name"].as_str().unwrap();
            pod_budget(app, app, json!({"maxUnavailable": "25%"}))
        });
        let script = scenario(json!({"steps": day(&mut random, &workloads)}));
        let objects = cluster(
            roomy_region(),
            guards.chain(workloads.clone()).chain([pool.clone(), daemon_set("logs", 100), toll(0), script]),
        );
        let mut simulation = crate::simulation(&objects, Default::default());
        let mut run_until = |hours: u32| {
            while simulation.elapsed() < HOUR * hours {
                simulation.tick();
            }
            let world = simulation.world();
            let evictions = world.happenings.iter().filter(|event| event.reason == "Evicted").count();
            (world.ec2.machines.len(), world.ec2.price(), evictions)
        };
        let (busy, settled, later) = (run_until(24), run_until(27), run_until(33));

        let world = simulation.world();
        let current = workloads.iter().map(|workload| {
            world
                .store
                .get(Kind::Deployment, &format!("default/{}", workload["metadata"]["name"].as_str().unwrap()))
                .unwrap()
        });
        let input = load(&cluster(roomy_region(), current.chain([pool.with_policies(""), daemon_set("logs", 100)])));
        let ratio =
            f64::from(later.1) / f64::from(crate::plan(&crate::snapshot(&input), &crate::SANDBOX.1, seed).price());
        let waiting = world.store.index.pods.values().filter(|pod| !pod.running).count();
        let summary = format!(
            "seed {seed}: {ratio:.3} of a fresh plan on {} nodes, {waiting} waiting; (launches, price, evictions) {busy:?} {settled:?} {later:?}",
            world.ec2.running().count()
        );
        println!("{summary}");
        assert!(
            !simulation
                .metrics()
                .render()
                .lines()
                .any(|line| line.starts_with("plimsoll_audit_faults_total") && !line.ends_with(" 0")),
            "{summary}"
        );
        (settled != later || ratio > 1.05 || waiting > 0).then_some(summary)
    });
    assert_eq!(failures.into_iter().flatten().collect::<Vec<_>>(), [""; 0]);
}
