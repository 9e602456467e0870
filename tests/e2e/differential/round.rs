//! Plans, creates the planned nodes as the controller would, and lets the scheduler bind.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use plimsoll_cluster::Kind;
use plimsoll_cluster::api::{Cluster, Patch, Request};
use plimsoll_model::{Launch, Plan, Snapshot, names};
use plimsoll_rig::random::MUST_RUN;
use plimsoll_rig::{Rig, State, poll};
use plimsoll_sandbox::{PolicySet, Session};
use serde_json::{Value, json};

use super::cluster::{create, nodes_are_up, provide_volumes};

/// With no pod bound for this long, the scheduler is taken to be done, unless the planner still sees room for one.
const SETTLED: Duration = Duration::from_secs(1);
/// By then the scheduler is taken to disagree about that room.
const DISAGREEING: Duration = Duration::from_secs(45);

/// The pods that the first plan placed, each with its node, and those that it found no node for.
pub struct Verdicts {
    pub placed: BTreeMap<Arc<str>, String>,
    pub refused: Vec<Arc<str>>,
}

/// Placed pods that are unbound. Where only some replicas can run, the scheduler may bind others than the plan chose.
pub fn shortfall(state: &State, verdicts: &Verdicts) -> Vec<Arc<str>> {
    let pods = &state.index.pods;
    let mut stand_ins: Vec<_> =
        verdicts.refused.iter().map(|key| &pods[key]).filter(|pod| pod.node.is_some()).collect();
    let mut replaced = |key: &Arc<str>| {
        let twin = stand_ins.iter().position(|other| other.shape == pods[key].shape);
        twin.map(|twin| stand_ins.swap_remove(twin)).is_some()
    };
    verdicts.placed.keys().filter(|key| pods[*key].node.is_none() && !replaced(key)).cloned().collect()
}

/// Whether the scheduler's own choices can have shut a placed pod out. A plan decides neither the order in which pods
/// are bound, nor whether a nomination holds.
pub fn lost_a_race(state: &State, verdicts: &Verdicts, key: &Arc<str>) -> bool {
    let (pods, namespaces) = (&state.index.pods, BTreeMap::new());
    let (own, group) = (&pods[key].shape, pods[key].shape.labels.get(MUST_RUN));
    let is_rival = |(other, planned): (&Arc<str>, &String)| {
        let other = &pods[other];
        let Some(node) = other.node.as_deref() else { return false };
        let is_counted = own.spread.iter().any(|spread| spread.pods.matches(&other.shape, &namespaces));
        (is_counted && other.shape.spread != own.spread)
            || (group.is_some() && other.shape.labels.get(MUST_RUN) == group && node != planned)
    };
    // Where a limit leaves room for only some pods, a refused one may take a place that was meant for this workload.
    let was_meant_for_it =
        |node: &str| verdicts.placed.iter().any(|(twin, planned)| planned == node && pods[twin].shape == *own);
    let is_usurped = verdicts
        .refused
        .iter()
        .any(|other| pods[other].shape != *own && pods[other].node.as_deref().is_some_and(was_meant_for_it));
    verdicts.placed.contains_key(key) && (is_usurped || verdicts.placed.iter().any(is_rival))
}

pub fn plan_for(snapshot: &Snapshot, policies: &PolicySet, ignore_preferences: bool) -> Plan {
    plimsoll_planner::plan(
        snapshot,
        &mut Session::new(policies, snapshot.now),
        &plimsoll_planner::Options { ignore_preferences, ..Default::default() },
    )
}

pub fn plan_and_launch(rig: &Rig, policies: &PolicySet, round: &str) -> Verdicts {
    let snapshot = rig.state().view().snapshot(&mut Vec::new());
    let plan = plan_for(&snapshot, policies, false);
    assert_eq!(plan.notices, [""; 0], "round {round}");
    let mut assignments: BTreeMap<Arc<str>, String> =
        plan.place.iter().map(|each| (each.pod.clone(), each.node.to_string())).collect();
    let mut taints = Vec::new();
    for launch in &plan.launch {
        let name = format!("{}-{round}", launch.name);
        assignments.extend(launch.pods.iter().map(|pod| (pod.clone(), name.clone())));
        let pool = snapshot.pools.iter().find(|pool| pool.name == launch.pool).unwrap();
        for object in node_objects(&snapshot, launch, &name, json!(pool.taints)) {
            create(rig, object);
        }
        taints.push((name, json!(pool.taints)));
    }
    rig.wait_until("the new nodes are up", |state| {
        state.index.nodes.len() == snapshot.nodes.len() + taints.len() && nodes_are_up(state)
    });

    let patch =
        |kind, key: &str, patch| drop(rig.runtime.block_on(rig.cluster.send(Request::Patch(kind, key.into(), patch))));
    let nominate = || {
        let waiting = |pod: &Arc<str>| {
            rig.state().index.pods.get(pod).is_some_and(|pod| pod.node.is_none() && pod.nominated.is_none())
        };
        let nomination = |node| Patch::Status(json!({"status": {"nominatedNodeName": node}}));
        assignments
            .iter()
            .filter(|(pod, _)| waiting(pod))
            .map(|(pod, node)| patch(Kind::Pod, pod, nomination(node)))
            .count()
    };
    // As the controller does: the nodes open together, once the nominations hold.
    for _ in 0..10 {
        if nominate() == 0 {
            break;
        }
        std::thread::sleep(Duration::from_millis(500));
    }
    let open = |(node, taints): &(String, Value)| {
        let (cluster, node, patch) = (rig.cluster.clone(), node.clone(), json!({"spec": {"taints": taints}}));
        async move { cluster.send(Request::Patch(Kind::Node, node.into(), Patch::Merge(patch))).await.unwrap() }
    };
    rig.runtime.block_on(futures::future::join_all(taints.iter().map(open)));
    let mut last = (usize::MAX, Instant::now());
    poll(plimsoll_rig::TIMEOUT, || {
        nominate();
        let state = rig.state();
        provide_volumes(rig, &state);
        let unbound = assignments.keys().filter(|pod| state.index.unbound_pods.contains(*pod)).count();
        if unbound < last.0 {
            last = (unbound, Instant::now());
        }
        let has_room = || {
            let snapshot = state.view().snapshot(&mut Vec::new());
            plan_for(&snapshot, policies, true).place.iter().any(|each| assignments.contains_key(&each.pod))
        };
        let waited = last.1.elapsed();
        (unbound == 0 || waited > DISAGREEING || (waited > SETTLED && !has_room())).then_some(())
    });
    if last.1.elapsed() > DISAGREEING {
        let index = &rig.state().index;
        for pod in assignments.keys().filter(|pod| index.unbound_pods.contains(*pod)) {
            println!("round {round}: the scheduler disagrees about {pod}: {:?}", index.pods[pod].unschedulable);
        }
    }
    Verdicts { placed: assignments, refused: plan.unschedulable.into_iter().map(|each| each.pod).collect() }
}

/// The Node that a launch would become, still closed to pods, and its CSINode.
fn node_objects(snapshot: &Snapshot, launch: &Launch, name: &str, mut taints: Value) -> [Value; 2] {
    let first = launch.first();
    let kind = snapshot.region.catalog.get(&first.instance_type).unwrap();
    let mut labels = launch.labels.clone();
    labels.extend(kind.labels.to_map());
    labels.extend([(names::ZONE.into(), first.zone.clone()), (names::HOSTNAME.into(), name.into())]);
    // With NoExecute, a starved controller manager may hear of a binding before the taint's removal, and delete the pod.
    taints.as_array_mut().unwrap().push(json!({"key": names::UNREGISTERED, "effect": "NoSchedule"}));
    let driver = json!({"name": names::EBS_DRIVER, "nodeID": name, "allocatable": {"count": kind.hardware.attachable_volumes(1)}});
    [
        json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": labels}, "spec": {"taints": taints},
               "status": {"capacity": first.capacity, "allocatable": first.allocatable, "conditions": [{"type": "Ready", "status": "True"}]}}),
        json!({"apiVersion": "storage.k8s.io/v1", "kind": "CSINode", "metadata": {"name": name}, "spec": {"drivers": [driver]}}),
    ]
}
