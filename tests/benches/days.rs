//! The bill against evictions over simulated days, for three tolls. Run with `cargo bench --bench days`.

use std::f64::consts::TAU;
use std::process::Command;

use fastrand::Rng;
use plimsoll_rig::manifests::*;
use plimsoll_rig::workloads::services;
use serde_json::{Value, json};

const TOLLS: [u32; 3] = [0, 30, 120];
const SEEDS: u64 = 3;
const PEAK_PODS: usize = 300;
const MINUTES: u32 = 24 * 60;

/// Services that go from half their peak to all of it and back. Each is rescaled every quarter hour, if its load has
/// changed by a tenth. Returns the objects and the mean number of pods.
fn day(seed: u64) -> (Vec<Value>, f64) {
    let mut random = Rng::with_seed(seed);
    let (mut workloads, mut steps, mut pod_minutes) = (services(&mut random, PEAK_PODS, 20, 4), Vec::new(), 0.0);
    for workload in &mut workloads {
        let (peak, phase, offset) = (workload["spec"]["replicas"].as_f64().unwrap(), random.f64(), random.u32(..15));
        let mut replicas = 0.0;
        for minute in (0..MINUTES).step_by(15) {
            let sun = (TAU * f64::from(minute) / f64::from(MINUTES) + phase).sin();
            let wanted = (peak * (0.75 + 0.25 * sun) * (0.93 + 0.14 * random.f64())).round().max(1.0);
            if minute == 0 {
                (replicas, workload["spec"]["replicas"]) = (wanted, (wanted as u32).into());
            } else if (wanted / replicas - 1.0).abs() > 0.1 {
                replicas = wanted;
                let scale = json!({"workload": workload["metadata"]["name"], "replicas": wanted as u32});
                steps.push(json!({"at": format!("{}m", minute + offset), "scale": scale}));
            }
            pod_minutes += 15.0 * replicas;
        }
    }
    let pool = pool("default", &["c5", "c6a", "m5", "m6a", "r5", "r6a"])
        .with_disruption(json!({"budgets": [{"nodes": "10%"}]}))
        .with_policies("toll");
    workloads.extend([pool, daemon_set("logs", 100), scenario(json!({"duration": "24h", "steps": steps}))]);
    (cluster(roomy_region(), workloads), pod_minutes / f64::from(MINUTES))
}

/// Dollars and evictions.
fn simulate(objects: &[Value]) -> (f64, f64) {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, json!(objects).to_string()).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_plimsoll"));
    let output = command.args(["simulate", "-o", "json", "-f"]).arg(file.path()).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(report["brokenPromises"], json!([]));
    let evictions = report["events"].as_array().unwrap().iter().filter(|event| event["reason"] == "Evicted");
    (report["cost"].as_f64().unwrap(), evictions.count() as f64)
}

fn main() {
    for minutes in TOLLS {
        let (mut dollars, mut evictions, mut pods) = (0.0, 0.0, 0.0);
        for (mut objects, mean_pods) in (0..SEEDS).map(day) {
            objects.push(toll(minutes));
            let (cost, evicted) = simulate(&objects);
            (dollars, evictions, pods) = (dollars + cost, evictions + evicted, pods + mean_pods);
        }
        println!(
            "tollMinutes {minutes}: ${:.2} a day, {:.2} evictions a pod",
            dollars / SEEDS as f64,
            evictions / pods
        );
    }
}
