//! Seeded faults of every kind, under a changing load. Every promise must hold, and the cluster must then come to rest.

use std::time::Duration;

use fastrand::Rng;
use plimsoll_cluster::Kind;
use plimsoll_model::{CapacityType, Price, names};
use plimsoll_rig::manifests::*;
use plimsoll_simulator::Sabotage;
use plimsoll_simulator::ec2::Machine;
use serde_json::{Value, json};

const MINUTE: Duration = Duration::from_secs(60);
const FAULTY_MINUTES: u32 = 12;

/// Another tenant may drain it, so a pod may be stranded there through no launch of ours.
const SHARED_SUBNET: &str = "subnet-b";
const MAX_LIKELY: [(&str, f64); 20] = [
    ("slowCall", 0.5),
    ("hungCall", 0.02),
    ("crash", 0.05),
    ("lostReply", 0.3),
    ("lateWrite", 0.1),
    ("stall", 0.02),
    ("apiError", 0.2),
    ("cloudError", 0.3),
    ("watchLag", 0.1),
    ("watchDrop", 0.02),
    ("apiOutage", 0.005),
    ("noCapacity", 0.2),
    ("noQuota", 0.05),
    ("lostTemplate", 0.1),
    ("throttledFleet", 0.2),
    ("partialFleet", 0.3),
    ("dudNode", 0.07),
    ("sickNode", 0.07),
    ("twinNode", 0.2),
    ("staleRead", 1.0),
];

/// Nodes that look as if they should go: another controller's, and one whose only pod can't be read.
fn bystanders() -> Vec<Value> {
    let apart = json!({"spec": {"taints": [{"key": "apart", "effect": "NoSchedule"}]}});
    let [pool, claim, foreign] = auto_mode("auto");
    vec![pool, claim, foreign.with(apart.clone()), node("puzzled", "m5.large", "a").with(apart)]
}

/// `has_standing` adds a reservation and a static pool.
fn objects(seed: u64, has_standing: bool) -> Vec<Value> {
    let mut random = Rng::with_seed(seed);
    let mut faults = json!({"seed": seed, "until": format!("{FAULTY_MINUTES}m")});
    for (fault, most) in MAX_LIKELY {
        faults[fault] = json!(if random.u32(..4) == 0 { 0.0 } else { random.f64() * most });
    }
    let [zone_fails, subnet_is_drained, policy_fails] = [(); 3].map(|()| random.u32(..3) == 0);
    let hanging =
        random.choice([None, None, Some("CreateFleet"), Some("TerminateInstances"), Some("DescribeSubnets")]).flatten();
    let on_failure = random.choice(["Fallback", "Block"]);
    let moody = |vice: &str| {
        policy("moody", json!({"file": plimsoll_rig::repository("tests/modules/unruly.wasm")}), json!({"vice": vice}))
            .with(json!({"spec": {"onFailure": on_failure}}))
    };
    let capacity = random.choice([&["reserved", "on-demand"][..], &["reserved", "spot", "on-demand"]]).unwrap();
    let requirements = [
        requirement(names::INSTANCE_TYPE, "In", &["m5.large", "m5.xlarge", "c5.xlarge"]),
        requirement(names::CAPACITY_TYPE, "In", capacity),
    ];
    let pool = pool("default", &["m5"])
        .with_pod(json!({"requirements": requirements}))
        .with_disruption(json!({"budgets": [{"nodes": random.choice(["1", "2", "50%"])}]}))
        .with(json!({"spec": {"limits": {"cpu": 28}}}))
        .with_policies(if policy_fails { "moody,careful" } else { "careful" });
    let mut at = |step: Value| step.with(json!({"at": format!("{}s", random.u32(1..FAULTY_MINUTES * 60 - 200))}));
    let mut steps = vec![
        at(json!({"reclaimSpot": 2})),
        at(json!({"unavailable": [{"zone": "us-east-1a"}]})),
        at(
            json!({"apply": pool.clone().with(json!({"spec": {"template": {"metadata": {"labels": {"era": "new"}}}}}))}),
        ),
        json!({"at": format!("{FAULTY_MINUTES}m"), "unavailable": [], "scale": {"workload": "web", "replicas": 6}}),
    ];
    let loads = [40, 2, 12, 0].map(|replicas| at(json!({"scale": {"workload": "web", "replicas": replicas}})));
    let at_the_end = |step: Value| step.with(json!({"at": format!("{FAULTY_MINUTES}m")}));
    steps.push(at(json!({"onDemandPrices": {"m5.large": 0.12}})));
    steps.extend(zone_fails.then(|| at(json!({"failZone": "us-east-1c"}))));
    if subnet_is_drained {
        let subnet = json!({"subnet": SHARED_SUBNET});
        steps.extend([at(json!({"takeAddresses": subnet})), at_the_end(json!({"releaseAddresses": subnet}))]);
    }
    if policy_fails {
        // With this vice it ranks subnets soundly, which is all that it is asked here.
        steps.extend([
            json!({"at": loads[0]["at"], "apply": moody("panic")}),
            at_the_end(json!({"apply": moody("gamble")})),
        ]);
    }
    steps.extend(loads);
    steps.extend(hanging.map(|call| at(json!({"hang": {"call": call, "for": "3m"}}))));
    steps.extend([
        at(json!({"scale": {"workload": "ledger", "replicas": 1}})),
        at(json!({"scale": {"workload": "vault", "replicas": 1}})),
    ]);
    let protected = json!({"spec": {"template": {"metadata": {"annotations": {names::DO_NOT_DISRUPT: "true"}}}}});
    let [fleet, terminate, write] = [4000, 2000, 400].map(|most| format!("{}ms", random.u32(..most)));
    let latency = json!({"CreateFleet": fleet, "TerminateInstances": terminate, "kubernetes": write});
    let mut region = region(&[("a", 25, 70), ("b", 25, 100), ("c", 24, 250)]);
    let mut standing = Vec::new();
    if has_standing {
        region["spec"]["capacityReservations"] = json!([reservation("cr-1", 2)]);
        let apart = json!({"taints": [{"key": "apart", "effect": "NoSchedule"}]});
        let fixed = |replicas| static_pool("fixed", replicas).with_pod(apart.clone());
        let mut at = |step: Value| step.with(json!({"at": format!("{}s", random.u32(1..FAULTY_MINUTES * 60))}));
        steps.extend([at(json!({"apply": fixed(3).with(new_era())})), at(json!({"apply": fixed(1)}))]);
        standing.push(fixed(2));
    }
    let rest = [
        pool,
        policy("careful", json!({"builtin": "ip-headroom"}), json!({"reserveGrowth": true})),
        deployment("web", 4, 700, 256),
        deployment("guarded", 3, 400, 256),
        deployment("ledger", 0, 300, 256).with(protected),
        deployment("vault", 0, 300, 256),
        pod_budget("guarded", "guarded", json!({"maxUnavailable": 1})),
        pod_budget("vault", "vault", json!({"maxUnavailable": 0})),
        scenario(json!({"faults": faults, "latency": latency, "steps": steps})),
    ];
    let others = system_daemons(&[]).into_iter().chain(rest).chain(standing).chain(bystanders());
    [region, reserving_class()].into_iter().chain(others).chain(policy_fails.then(|| moody("gamble"))).collect()
}

/// What went wrong.
fn run(seed: u64, sabotage: Option<Sabotage>) -> Vec<String> {
    let objects = objects(seed, seed % 2 == 1 && sabotage.is_none());
    let is_shared = json!(objects).to_string().contains("takeAddresses");
    let mut simulation = crate::simulation(&objects, crate::capacity::all_gates());
    {
        let world = &mut *simulation.world();
        world.faults.sabotage = sabotage;
        world
            .store
            .create(Kind::Pod, running("puzzle", "puzzled", 100).with(json!({"spec": {"tolerations": "all"}})))
            .unwrap();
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
    let (mut settled, mut later) = (run_until(FAULTY_MINUTES + 60), run_until(FAULTY_MINUTES + 80));
    // A move that saves little may pay its toll only now.
    if settled != later {
        (settled, later) = (run_until(FAULTY_MINUTES + 100), run_until(FAULTY_MINUTES + 120));
    }
    let mut wrong = simulation.take_broken_promises();
    let world = simulation.world();
    let overdrawn = world.kubelets.ever_dry.iter().filter(|subnet| !is_shared || *subnet != SHARED_SUBNET);
    wrong.extend(overdrawn.map(|subnet| format!("{subnet} is overdrawn, so a pod had no address")));
    wrong.extend(
        world.store.index.pods.iter().filter(|(_, pod)| !pod.running).map(|(pod, _)| format!("{pod} never runs")),
    );
    if let Some(replicas) = world.store.index.pools.get("fixed").and_then(|pool| pool.replicas) {
        let nodes = world
            .store
            .index
            .claims
            .values()
            .filter(|claim| claim.meta.label(names::NODE_POOL) == Some("fixed"))
            .count();
        wrong.extend(
            (nodes != replicas as usize).then(|| format!("a static pool of {replicas} ends with {nodes} nodes")),
        );
    }
    wrong.extend((settled != later).then(|| "it never comes to rest".into()));
    if !wrong.is_empty() && sabotage.is_none() && std::env::var_os("PLIMSOLL_EVENTS").is_some() {
        for event in &world.happenings {
            println!("{} {} {}: {}", event.seconds, event.reason, event.object, event.message);
        }
    }
    wrong
}

/// `PLIMSOLL_EVENTS=1` prints what happened in a seed that fails.
#[test]
fn every_promise_holds_under_faults() {
    let named = |seed| run(seed, None).iter().map(|wrong| format!("seed {seed}: {wrong}")).collect::<Vec<_>>();
    let failures = crate::for_seeds(24, 300, named).concat();
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn the_checker_notices_a_limit_and_a_budget_that_the_controller_is_not_shown() {
    let emptied = scenario(json!({"steps": [{"at": "2m", "scale": {"workload": "web", "replicas": 0}}]}));
    let objects = [pool("default", &["m5.large"]).with_disruption(json!({})), deployment("web", 3, 1500, 64), emptied];
    let mut simulation = crate::simulation(&cluster(roomy_region(), objects), Default::default());
    let bounded = pool("default", &["m5.large"])
        .with_disruption(json!({"budgets": [{"nodes": "1"}]}))
        .with(json!({"spec": {"limits": {"cpu": 4}}}));
    let bounded = load(&cluster(roomy_region(), [bounded])).index.pools;
    while simulation.elapsed() < MINUTE * 4 {
        // The checker reads this index, and the controller the stored objects.
        simulation.world().store.index.pools.clone_from(&bounded);
        simulation.tick();
    }
    let broken = format!("{:?}", simulation.take_broken_promises());
    assert!(broken.contains("over its limit on cpu") && broken.contains("past a budget of 1"), "{broken}");
}

#[test]
fn the_checker_notices_each_missing_safeguard() {
    for (sabotage, words) in [
        (Sabotage::ClientToken, "two instances"),
        (Sabotage::Ledger, "overdrawn"),
        (Sabotage::PodBudgets, "PodDisruptionBudget keeps"),
        (Sabotage::Ownership, "another controller's"),
        (Sabotage::UnreadablePods, "can't be read"),
    ] {
        assert!(
            (0..100).any(|seed| run(seed, Some(sabotage)).iter().any(|wrong| wrong.contains(words))),
            "{sabotage:?}"
        );
    }
}
