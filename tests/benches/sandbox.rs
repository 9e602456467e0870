//! The sandbox alone: the built-ins' sizes, single calls, and swaps on a running controller.
//! Run with `cargo bench --bench sandbox`.

use std::sync::Arc;
use std::time::{Duration, Instant};

use divan::Bencher;
use plimsoll_cluster::Kind;
use plimsoll_controller::modules::for_config_map;
use plimsoll_model::policy::{AddressDemand, AdmitQuery, Hook, OverheadQuery, Policies};
use plimsoll_model::{Snapshot, Time};
use plimsoll_planner::Ledger;
use plimsoll_rig::manifests::*;
use plimsoll_sandbox::{PolicySet, Runtime, Session, builtin_bytes};
use plimsoll_simulator::Simulation;
use serde_json::{Value, json};
use sha2::Digest;

/// As in the binary.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const SWAPS: usize = 1000;
const TAGS: [usize; 2] = [1, 5];

fn main() {
    divan::main();
    for hook in Hook::BUILT_IN {
        println!("{}: {} KiB", hook.name(), builtin_bytes(hook.name()).unwrap().len().div_ceil(1024));
    }
    swaps();
}

/// Twelve subnets with IDs as long as EC2's, and this many tags each.
fn setting(tags: usize) -> (Snapshot, PolicySet) {
    let names: Vec<String> = (0..12).map(|number| format!("a{number:016x}")).collect();
    let subnets: Vec<_> = names.iter().zip(1000..).map(|(name, free)| (name.as_str(), 20, free)).collect();
    let mut region = region(&subnets);
    for subnet in region["spec"]["subnets"].as_array_mut().unwrap() {
        // The first is the one that the pool selects by.
        for number in 1..tags {
            subnet["tags"][format!("example.com/tag-{number}")] = "production".into();
        }
    }
    let snapshot = load(&cluster(region, [pool("default", &["m5"])])).view(Time(0), false).snapshot(&mut Vec::new());
    (snapshot, PolicySet::new(&Runtime::new(None).unwrap(), Default::default()).unwrap())
}

#[divan::bench(sample_count = 100_000, args = TAGS)]
fn rank_12_subnets(bencher: Bencher, tags: usize) {
    let (snapshot, policies) = setting(tags);
    let (ledger, mut session) = (Ledger::new(&snapshot.region, &snapshot.cni, &[]), Session::new(&policies, Time(0)));
    let kind = &snapshot.region.catalog.get("m5.4xlarge").unwrap().hardware;
    bencher.bench_local(|| {
        assert_eq!(session.subnet_rank(&snapshot.pools[0], kind, ledger.accounts()).unwrap().len(), 12)
    });
}

#[divan::bench(sample_count = 100_000, args = TAGS)]
fn admit_to_12_subnets(bencher: Bencher, tags: usize) {
    let (snapshot, policies) = setting(tags);
    let (ledger, mut session) = (Ledger::new(&snapshot.region, &snapshot.cni, &[]), Session::new(&policies, Time(0)));
    let hardware = &snapshot.region.catalog.get("m5.4xlarge").unwrap().hardware;
    let node = AddressDemand {
        hardware,
        windows: false,
        pods: 40,
        branch_pods: 0,
        interfaces: Default::default(),
        host_network_pods: 2,
        max_pods: 234,
        pod_addresses: 232,
    };
    let candidates: Vec<&str> = ledger.accounts().iter().map(|account| account.subnet.id.as_str()).collect();
    let query = AdmitQuery {
        nodes: &[node],
        candidates: &candidates,
        pod_subnet: None,
        subnets: ledger.accounts(),
        rest_of_zone: &[],
        cni: &snapshot.cni,
    };
    bencher.bench_local(|| assert_eq!(session.admit(&snapshot.pools[0], &query).unwrap()[0].len(), 12));
}

/// Includes starting the module. Each question differs from the last, so none is answered from the cache.
#[divan::bench(sample_count = 100)]
fn overhead_of_1000_types(bencher: Bencher) {
    let (snapshot, policies) = setting(1);
    let types: Vec<_> = snapshot.region.catalog.types().iter().map(|kind| &kind.hardware).cycle().take(1000).collect();
    let mut cni = snapshot.cni.clone();
    bencher.bench_local(|| {
        cni.cluster_name.push('x');
        let query = OverheadQuery { types: &types, observations: &[], cni: &cni };
        assert_eq!(Session::new(&policies, Time(0)).overhead(&snapshot.pools[0], &query).unwrap().nodes.len(), 1000);
    });
}

/// Pushes a different copy of the largest built-in each time, with no cache of compiled code.
fn swaps() {
    let original = Hook::BUILT_IN
        .map(|hook| builtin_bytes(hook.name()).unwrap())
        .into_iter()
        .max_by_key(|bytes| bytes.len())
        .unwrap();
    let version = |number: usize| -> (Value, String) {
        // A custom section of ten bytes, with an empty name.
        let module = [original, &[0, 10, 0], format!("{number:09}").as_bytes()].concat();
        let metadata = json!({"namespace": "kube-system", "name": "team"});
        let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "binaryData": {"module": for_config_map(&module)}});
        (map, hex::encode(sha2::Sha256::digest(&module)))
    };
    let source = json!({"configMap": {"namespace": "kube-system", "name": "team", "key": "module"}});
    let objects = [version(0).0, policy("team", source, json!({})), pool("default", &["m5"]).with_policies("team")];
    let runtime = Runtime::new(None).unwrap();
    let sandbox = (runtime.clone(), PolicySet::new(&runtime, Default::default()).unwrap());
    let mut simulation =
        Simulation::new(&load(&cluster(roomy_region(), objects)), sandbox, Default::default(), Time(0)).unwrap();
    let mut times: Vec<Duration> = Vec::new();
    for number in 1..=SWAPS {
        let (map, digest) = version(number);
        simulation.world().store.apply(Kind::ConfigMap, map);
        let (started, name) = (Instant::now(), Arc::<str>::from("team"));
        while !simulation.world().store.get(Kind::NodePolicy, &name).unwrap()["status"].to_string().contains(&digest) {
            simulation.tick();
        }
        times.push(started.elapsed());
        simulation.world().happenings.clear();
        if number == 10 || number % (SWAPS / 4) == 0 {
            println!(
                "after {number} swaps: {} MiB resident",
                plimsoll_rig::Usage::of(std::process::id()).resident_bytes >> 20
            );
        }
    }
    times.sort();
    println!("a swap is in force after {:.2?} (median), {:.2?} (slowest)", times[SWAPS / 2], times[SWAPS - 1]);
}
