//! Seeded faults of every kind, under a changing load. Every promise must hold, and the cluster must then come to rest.

use std::time::Duration;

use fastrand::Rng;
use plimsoll_model::{CapacityType, Price, names};
use plimsoll_rig::manifests::*;
use plimsoll_simulator::Sabotage;
use plimsoll_simulator::ec2::Machine;
use serde_json::{Value, json};

const MINUTE: Duration = Duration::from_secs(60);
const FAULTY_MINUTES: u32 = 12;

fn objects(seed: u64) -> Vec<Value> {
    let mut random = Rng::with_seed(seed);
    let mut chance = |most: f64| if random.u32(..4) == 0 { 0.0 } else { random.f64() * most };
    let faults = json!({
        "seed": seed, "until": format!("{FAULTY_MINUTES}m"), "crash": chance(0.05), "lostReply": chance(0.3), "apiError": chance(0.2),
        "cloudError": chance(0.3), "watchLag": chance(0.1), "watchDrop": chance(0.02), "noCapacity": chance(0.3), "dudNode": chance(0.1), "staleRead": chance(1.0),
    });
    let capacity = random.choice([&["on-demand"][..], &["spot", "on-demand"]]).unwrap();
    let requirements = [
        requirement(names::INSTANCE_TYPE, "In", &["m5.large", "m5.xlarge", "c5.xlarge"]),
        requirement(names::CAPACITY_TYPE, "In", capacity),
    ];
    let pool = pool("default", &["m5"])
        .with_pod(json!({"requirements": requirements}))
        .with_disruption(json!({"budgets": [{"nodes": random.choice(["1", "2", "50%"])}]}))
        .with(json!({"spec": {"limits": {"cpu": 28}}}))
        .with_policies("careful");
    let mut at = |step: Value| step.with(json!({"at": format!("{}s", random.u32(1..FAULTY_MINUTES * 60 - 200))}));
    let mut steps = vec![
        at(json!({"reclaimSpot": 2})),
        at(json!({"unavailable": [{"zone": "us-east-1a"}]})),
        at(
            json!({"apply": pool.clone().with(json!({"spec": {"template": {"metadata": {"labels": {"era": "new"}}}}}))}),
        ),
        json!({"at": format!("{FAULTY_MINUTES}m"), "unavailable": [], "scale": {"workload": "web", "replicas": 6}}),
    ];
    steps.extend([40, 2, 12, 0].map(|replicas| at(json!({"scale": {"workload": "web", "replicas": replicas}}))));
    steps.extend([
        at(json!({"scale": {"workload": "ledger", "replicas": 1}})),
        at(json!({"scale": {"workload": "vault", "replicas": 1}})),
    ]);
    let protected = json!({"spec": {"template": {"metadata": {"annotations": {names::DO_NOT_DISRUPT: "true"}}}}});
    let rest = [
        pool,
        policy("careful", json!({"builtin": "ip-headroom"}), json!({"reserveGrowth": true})),
        deployment("web", 4, 700, 256),
        deployment("guarded", 3, 400, 256),
        deployment("ledger", 0, 300, 256).with(protected),
        deployment("vault", 0, 300, 256),
        pod_budget("guarded", "guarded", json!({"maxUnavailable": 1})),
        pod_budget("vault", "vault", json!({"maxUnavailable": 0})),
        scenario(json!({"faults": faults, "steps": steps})),
    ];
    cluster(region(&[("a", 25, 70), ("b", 25, 100), ("c", 24, 250)]), rest)
}

/// What went wrong.
fn run(seed: u64, sabotage: Option<Sabotage>) -> Vec<String> {
    let mut simulation = crate::simulation(&objects(seed), Default::default());
    {
        let world = &mut *simulation.world();
        world.faults.sabotage = sabotage;
        let tags =
            [(names::CLUSTER_NAME_TAG, "another"), (names::NODE_POOL, "default"), (names::NODE_CLASS, "default")];
        let hardware = world.ec2.catalog.get("m5.large").unwrap().hardware.clone();
        let stranger =
            Machine::adopted("i-stranger", hardware, (0, CapacityType::OnDemand, Price(0)), &tags, world.now);
        world.kubelets.adopt(&stranger.id);
        world.ec2.machines.insert(stranger.id.clone(), stranger);
    }
    let mut run_until = |minutes: u32| {
        while simulation.elapsed() < MINUTE * minutes {
            simulation.tick();
        }
        let world = simulation.world();
        (world.store.version, world.ec2.machines.len())
    };
    // A node that never joins takes 15 minutes to be given up, and a removal that waited for it is then held back.
    let (settled, later) = (run_until(FAULTY_MINUTES + 60), run_until(FAULTY_MINUTES + 80));
    let world = simulation.world();
    let mut wrong: Vec<String> = world.promises.broken.iter().cloned().collect();
    wrong.extend(
        world.kubelets.ever_stranded.first().map(|pod| format!("a subnet is overdrawn, so {pod} had no address")),
    );
    wrong.extend(
        world.store.index.pods.iter().filter(|(_, pod)| !pod.running).map(|(pod, _)| format!("{pod} never runs")),
    );
    wrong.extend((settled != later).then(|| "it never comes to rest".into()));
    if !wrong.is_empty() && sabotage.is_none() && std::env::var_os("PLIMSOLL_EVENTS").is_some() {
        world
            .happenings
            .iter()
            .for_each(|event| println!("{} {} {}: {}", event.seconds, event.reason, event.object, event.message));
    }
    wrong
}

/// `PLIMSOLL_EVENTS=1` prints what happened in a seed that fails.
#[test]
fn every_promise_holds_under_faults() {
    let failures: Vec<String> = crate::seeds(24)
        .flat_map(|seed| run(seed, None).into_iter().map(move |wrong| format!("seed {seed}: {wrong}")))
        .collect();
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn the_checker_notices_each_missing_safeguard() {
    for (sabotage, words) in [
        (Sabotage::ClientToken, "two instances"),
        (Sabotage::Ledger, "overdrawn"),
        (Sabotage::PodBudgets, "PodDisruptionBudget keeps"),
    ] {
        assert!(
            (0..100).any(|seed| run(seed, Some(sabotage)).iter().any(|wrong| wrong.contains(words))),
            "{sabotage:?}"
        );
    }
}
