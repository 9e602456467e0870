//! Seeded tests of the planner with real policies, in one process.

mod addresses;
mod audit;
mod day;
mod faults;
mod launches;
mod life;
mod sessions;
mod steps;

use std::sync::LazyLock;

use plimsoll_cluster::offline::Input;
use plimsoll_controller::{Settings, modules};
use plimsoll_model::{Plan, Snapshot, Time};
use plimsoll_sandbox::{Module, Policy, PolicySet, PolicySpec, Runtime, Session};
use plimsoll_simulator::Simulation;
use serde_json::Value;

/// As in the binary. The simulations spend much of their time allocating.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

static SANDBOX: LazyLock<(Runtime, PolicySet)> = LazyLock::new(|| {
    let runtime = Runtime::new(Some(concat!(env!("CARGO_TARGET_TMPDIR"), "/compiled").as_ref())).unwrap();
    (runtime.clone(), PolicySet::new(&runtime, Default::default()).unwrap())
});

static UNRULY: LazyLock<std::sync::Arc<Module>> =
    LazyLock::new(|| SANDBOX.0.compile(include_bytes!("../modules/unruly.wasm"), None).unwrap());

/// The built-ins and the input's NodePolicies.
fn policies(input: &Input) -> PolicySet {
    let (runtime, mut set) = SANDBOX.clone();
    for (name, policy) in &input.index.policies {
        set.named.insert(name.to_string(), modules::load(&runtime, &set, name, &policy.spec, &None).unwrap());
    }
    set
}

/// Gives every pool the unruly module.
fn with_unruly(snapshot: &mut Snapshot, settings: Value) -> PolicySet {
    let spec = PolicySpec { settings: settings.as_object().unwrap().clone(), ..PolicySpec::default() };
    let mut set = SANDBOX.1.clone();
    set.named.insert("unruly".into(), Policy::load("unruly", UNRULY.clone(), spec).unwrap());
    snapshot.pools.iter_mut().for_each(|pool| pool.policies = vec!["unruly".into()]);
    set
}

fn simulation(objects: &[Value], mut settings: Settings) -> Simulation {
    settings.cluster.name = "simulated".into();
    Simulation::new(&plimsoll_rig::manifests::load(objects), SANDBOX.clone(), settings, Time(1_769_774_400_000))
        .unwrap()
}

fn snapshot(input: &Input) -> Snapshot {
    input.view(Time(0), false).snapshot(&mut Vec::new())
}

/// Fails if the audit had to strike anything.
#[track_caller]
fn plan(snapshot: &Snapshot, policies: &PolicySet, seed: u64) -> Plan {
    let plan = plimsoll_planner::plan(snapshot, &mut Session::new(policies, snapshot.now), &Default::default());
    assert!(!plan.notices.iter().any(|notice| notice.starts_with("audit:")), "seed {seed}: {:?}", plan.notices);
    plan
}

/// `PLIMSOLL_SEEDS=0..5000` runs others.
fn seeds(default: u64) -> std::ops::Range<u64> {
    let given = std::env::var("PLIMSOLL_SEEDS").ok();
    given
        .as_deref()
        .and_then(|range| range.split_once(".."))
        .map_or(0..default, |(first, end)| first.parse().unwrap()..end.parse().unwrap())
}
