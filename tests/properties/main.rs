//! Seeded tests of the planner with real policies, in one process.

mod addresses;
mod audit;
mod capacity;
mod day;
mod drift;
mod ec2;
mod faults;
mod hashes;
mod launch_settings;
mod launches;
mod life;
mod metrics;
mod sessions;
mod sharing;
mod steps;
mod surge;
mod workloads;
mod writes;
mod zonal_shift;

use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut};
use std::panic::resume_unwind;
use std::sync::{LazyLock, Mutex};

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
        set.named.insert(
            name.to_string(),
            modules::load(&runtime, &set, name, &(policy.spec.clone(), Default::default()), Default::default())
                .unwrap(),
        );
    }
    set
}

/// Gives every pool the unruly module.
fn with_unruly(snapshot: &mut Snapshot, settings: Value) -> PolicySet {
    let spec = PolicySpec { settings: settings.as_object().unwrap().clone(), ..PolicySpec::default() };
    let mut set = SANDBOX.1.clone();
    set.named.insert("unruly".into(), Policy::load("unruly", UNRULY.clone(), spec).unwrap());
    for pool in &mut snapshot.pools {
        pool.policies = vec!["unruly".into()];
    }
    set
}

/// A simulation that fails its test, when it is dropped, if the controller has broken a promise.
struct Checked(Simulation);

impl Deref for Checked {
    type Target = Simulation;

    fn deref(&self) -> &Simulation {
        &self.0
    }
}

impl DerefMut for Checked {
    fn deref_mut(&mut self) -> &mut Simulation {
        &mut self.0
    }
}

impl Checked {
    /// For a test that judges them itself.
    fn take_broken_promises(&self) -> Vec<String> {
        std::mem::take(&mut self.world().promises.broken).into_iter().collect()
    }
}

impl Drop for Checked {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            assert_eq!(self.take_broken_promises(), [""; 0], "broken promises");
        }
    }
}

fn simulation(objects: &[Value], mut settings: Settings) -> Checked {
    settings.cluster.name = "simulated".into();
    let input = plimsoll_rig::manifests::load(objects);
    Checked(Simulation::new(&input, SANDBOX.clone(), settings, Time(1_769_774_400_000)).unwrap())
}

fn snapshot(input: &Input) -> Snapshot {
    input.view(Time(0), false).snapshot(&mut Vec::new())
}

/// Fails if the audit had to strike anything.
#[track_caller]
fn plan(snapshot: &Snapshot, policies: &PolicySet, seed: u64) -> Plan {
    let plan = plimsoll_planner::plan(snapshot, &mut Session::new(policies, snapshot.now), &Default::default());
    assert_eq!(plan.audit_faults, [""; 0], "seed {seed}");
    plan
}

/// Runs seeds on every core, and returns the results in order.
fn for_seeds<T: Send>(quick: u64, full: u64, run: impl Fn(u64) -> T + Sync) -> Vec<T> {
    let seeds = Mutex::new(plimsoll_rig::seeds(quick, full));
    let next = || seeds.lock().unwrap().next();
    let work = || std::iter::from_fn(next).map(|seed| (seed, run(seed))).collect::<Vec<_>>();
    let results: BTreeMap<u64, T> = std::thread::scope(|scope| {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let threads: Vec<_> = (0..cores).map(|_| scope.spawn(work)).collect();
        threads.into_iter().flat_map(|thread| thread.join().unwrap_or_else(|panic| resume_unwind(panic))).collect()
    });
    results.into_values().collect()
}
