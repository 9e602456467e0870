//! A whole consolidation pass, from a Snapshot to an audited plan, on a cluster that has just lost 30% of its pods.
//! Run with `cargo bench --bench consolidation`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use fastrand::Rng;
use plimsoll_model::{DisruptionState, Node, Plan, Pod, Price, Snapshot, Time, names};
use plimsoll_rig::manifests::*;
use plimsoll_rig::workloads::services;
use plimsoll_sandbox::{PolicySet, Runtime, Session};
use serde_json::json;

/// As in the binary.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const RUNS: usize = 5;

fn main() {
    let policies = PolicySet::new(&Runtime::new(None).unwrap(), Default::default()).unwrap();
    let plan = |snapshot: &Snapshot| {
        plimsoll_planner::plan(snapshot, &mut Session::new(&policies, Time(0)), &Default::default())
    };
    for (nodes, pods) in [(1000, 30_000), (5000, 150_000)] {
        let snapshot = shrunken_cluster(nodes, pods, &plan);
        let mut runs: Vec<_> = (0..RUNS)
            .map(|_| (Instant::now(), plan(&snapshot)))
            .map(|(started, plan)| (started.elapsed(), plan))
            .collect();
        runs.sort_by_key(|(time, _)| *time);
        let (median, pass) = &runs[RUNS / 2];
        assert!(pass.unschedulable.is_empty() && pass.audit_faults.is_empty(), "{:?}", pass.notices);
        let dollars = |price: Price| f64::from(price);
        let before = dollars(
            snapshot
                .nodes
                .iter()
                .filter_map(|node| node.offering(&snapshot.region.catalog))
                .map(|node| node.list_price)
                .sum(),
        );
        let saved = dollars(pass.remove.iter().filter_map(|removal| removal.price).sum()) - dollars(pass.price());
        let moved = pass.place.len() + pass.launch.iter().map(|launch| launch.pods.len()).sum::<usize>();
        let pending = snapshot.pods.iter().map(|pod| Pod { node: None, ..pod.clone() }).collect();
        let fresh = dollars(plan(&Snapshot { nodes: Vec::new(), pods: pending, ..snapshot.clone() }).price());
        println!(
            "{} nodes, {} pods: {median:.2?} ({:.2?} to {:.2?}); removes {} and launches {}; ${before:.0}/h becomes ${:.0}/h, \
             {:.3} of a fresh plan; {moved} pods move, {:.1} for each dollar an hour saved",
            snapshot.nodes.len(),
            snapshot.pods.len(),
            runs[0].0,
            runs[RUNS - 1].0,
            pass.remove.len(),
            pass.launch.len(),
            before - saved,
            (before - saved) / fresh,
            moved as f64 / saved,
        );
    }
}

/// At least this many nodes, and this many pods left on them.
fn shrunken_cluster(nodes: usize, pods: usize, plan: &dyn Fn(&Snapshot) -> Plan) -> Snapshot {
    let mut random = Rng::with_seed(7);
    let families =
        ["c5", "c6a", "c6i", "c7a", "c7i", "m5", "m6a", "m6i", "m7a", "m7i", "r5", "r6a", "r6i", "r7a", "r7i"];
    let pool = pool("default", &families)
        .with(json!({"spec": {"disruption": {"consolidateAfter": "0s", "budgets": [{"nodes": "100%"}]}}}));
    let names: Vec<String> =
        ["a", "b", "c"].iter().flat_map(|zone| (0..4).map(move |number| format!("{zone}{number}"))).collect();
    let subnets: Vec<_> = names.iter().map(|name| (name.as_str(), 15, 130_000)).collect();
    let workloads = services(&mut random, pods * 10 / 7, 40, 4);
    let class = class().with(json!({"spec": {"kubelet": {"maxPods": pods * 10 / 7 / nodes + 6}}}));
    let objects = cluster(region(&subnets), workloads.into_iter().chain([class, pool, daemon_set("logs", 100)]));
    let mut snapshot = load(&objects).view(Time(0), false).snapshot(&mut Vec::new());
    let first = plan(&snapshot);
    let mut homes = BTreeMap::new();
    for launch in &first.launch {
        let (name, option) = (Arc::<str>::from(launch.name.as_str()), launch.first());
        let mut labels = launch.labels.clone();
        labels.extend(snapshot.region.catalog.get(&option.instance_type).unwrap().labels.to_map());
        labels.insert(names::ZONE.into(), option.zone.clone());
        homes.extend(launch.pods.iter().map(|pod| (pod.clone(), name.clone())));
        let (capacity, allocatable, state) =
            (option.capacity.clone(), option.allocatable.clone(), Some(DisruptionState::default()));
        snapshot.nodes.push(Node {
            name,
            labels: labels.into(),
            capacity,
            allocatable,
            disruption_state: state,
            pod_addresses: Some(option.pod_addresses),
            ..Node::default()
        });
    }
    let kept: BTreeSet<usize> = random.choose_multiple(0..snapshot.pods.len(), pods).into_iter().collect();
    let running = |index: &usize| Pod {
        node: homes.get(&snapshot.pods[*index].name).cloned(),
        running: true,
        ready: true,
        ..snapshot.pods[*index].clone()
    };
    snapshot.pods = kept.iter().map(running).collect();
    assert!(snapshot.nodes.len() >= nodes, "{} nodes", snapshot.nodes.len());
    snapshot
}
