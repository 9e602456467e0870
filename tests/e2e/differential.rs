//! Random clusters are planned, the planned nodes are created, and the real kube-scheduler must bind every pod that
//! the plan placed, with at most one follow-up plan. `PLIMSOLL_SEEDS=0..200` runs more seeds.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use kube::api::{DeleteParams, ListParams};
use plimsoll_cluster::api::{Cluster, Patch, Request, split_key};
use plimsoll_cluster::{Kind, live};
use plimsoll_model::{Launch, Owner, Plan, Snapshot, names};
use plimsoll_rig::{ControlPlane, Rig, State, poll, random};
use plimsoll_sandbox::{PolicySet, Runtime, Session};
use serde_json::{Value, json};

/// With no pod bound for this long, the scheduler is taken to be done, unless the planner still sees room for one.
const SETTLED: Duration = Duration::from_secs(1);
/// By then the scheduler is taken to disagree about that room.
const DISAGREEING: Duration = Duration::from_secs(45);

#[test]
fn the_real_scheduler_binds_every_pod_that_a_plan_places() {
    let seeds = plimsoll_rig::seeds(6, 60);
    let rig = Rig::on(ControlPlane::hasty(), &random::fixtures());
    let policies = PolicySet::new(&Runtime::new(None).unwrap(), Default::default()).unwrap();
    let (mut failures, mut placed, mut follow_ups) = (Vec::new(), 0, 0);
    for seed in seeds.clone() {
        set_up(&rig, seed);
        let planned = plan_and_launch(&rig, &policies, &format!("{seed}a"));
        if !shortfall(&rig.state(), &planned).is_empty() {
            follow_ups += 1;
            plan_and_launch(&rig, &policies, &format!("{seed}b"));
        }
        placed += planned.placed.len();
        let state = rig.state();
        let unbound = shortfall(&state, &planned);
        let next = plan_for(&state.view().snapshot(&mut Vec::new()), &policies, true);
        for pod in unbound {
            let refusal = next.unschedulable.iter().find(|each| each.pod == pod).map(|each| each.refusal.to_string());
            failures.push(format!(
                "seed {seed}: {pod}: {:?}; the planner now says {refusal:?}",
                state.index.pods[&pod].unschedulable
            ));
        }
        drop(state);
        tear_down(&rig);
    }
    println!(
        "seeds {seeds:?}: {placed} pods planned, {follow_ups} follow-up plans, {} pods left unbound",
        failures.len()
    );
    assert!(placed > 0 && failures.is_empty(), "{}", failures.join("\n"));
}

/// The pods that the first plan placed, and those that it found no node for.
struct Verdicts {
    placed: BTreeSet<Arc<str>>,
    refused: Vec<Arc<str>>,
}

/// Placed pods that are unbound. Where only some replicas can run, the scheduler may bind others than the plan chose.
fn shortfall(state: &State, verdicts: &Verdicts) -> Vec<Arc<str>> {
    let pods = &state.index.pods;
    let mut stand_ins: Vec<_> =
        verdicts.refused.iter().map(|key| &pods[key]).filter(|pod| pod.node.is_some()).collect();
    let mut replaced = |key: &Arc<str>| {
        let twin = stand_ins.iter().position(|other| other.shape == pods[key].shape);
        twin.map(|twin| stand_ins.swap_remove(twin)).is_some()
    };
    verdicts.placed.iter().filter(|key| pods[*key].node.is_none() && !replaced(key)).cloned().collect()
}

fn create(rig: &Rig, object: Value) {
    let kind = Kind::of("", object["kind"].as_str().unwrap()).unwrap();
    rig.runtime
        .block_on(rig.cluster.send(Request::Create(kind, object.clone())))
        .unwrap_or_else(|error| panic!("{error}: {object}"));
}

fn set_up(rig: &Rig, seed: u64) {
    let (pods, others): (Vec<_>, Vec<_>) =
        random::cluster(seed).into_iter().partition(|object| object["kind"] == "Pod");
    let count = |kind: &str| others.iter().filter(|object| object["kind"] == kind).count();
    let expected = [count("Node"), count("DaemonSet"), count("NodePool"), count("PersistentVolumeClaim")];
    for object in others {
        create(rig, object);
    }
    rig.wait_until("the cluster is ready for pods", |state| {
        let index = &state.index;
        [index.nodes.len(), index.daemon_sets.len(), index.pools.len(), index.volume_claims.len()] == expected
            && index
                .volume_claims
                .values()
                .all(|claim| claim.meta.annotation("pv.kubernetes.io/bind-completed").is_some())
            && nodes_are_up(state)
    });
    let total = pods.len();
    let (bound, pending): (Vec<_>, Vec<_>) = pods.into_iter().partition(|pod| pod["spec"]["nodeName"].is_string());
    for pod in bound.into_iter().chain(pending) {
        create(rig, pod);
    }
    rig.wait_until("the scheduler has tried every pod", |state| {
        provide_volumes(rig, state);
        state.pods().filter(|pod| pod.node.is_some() || pod.unschedulable.is_some()).count() == total
    });
}

/// Whether each node has lost its not-ready taint and has its DaemonSets' pods.
fn nodes_are_up(state: &State) -> bool {
    let daemons = state.view().daemon_sets();
    state.index.nodes.iter().all(|(name, node)| {
        let mut due = daemons.iter().filter(|daemon| {
            daemon.shape.node_terms.iter().all(|terms| terms.matches_with(|key| node.meta.label(key)))
        });
        !node.has_taint("node.kubernetes.io/not-ready")
            && due.all(|daemon| {
                state.index.pods_on(name).any(|(_, pod)| pod.shape.owner == Owner::DaemonSet(daemon.name.clone()))
            })
    })
}

/// Stands in for the CSI provisioner, once the scheduler has chosen a claim's node.
fn provide_volumes(rig: &Rig, state: &State) {
    for claim in
        state.index.volume_claims.values().filter(|claim| !state.index.volumes.contains_key(claim.meta.name.as_str()))
    {
        if let Some(node) =
            claim.meta.annotation("volume.kubernetes.io/selected-node").and_then(|node| state.index.nodes.get(node))
        {
            let volume = random::volume(
                &claim.meta.namespace,
                &claim.meta.name,
                node.meta.label(names::ZONE).unwrap(),
                "two-zones",
            );
            let cluster = rig.cluster.clone();
            rig.runtime.spawn(async move { cluster.send(Request::Create(Kind::Volume, volume)).await });
        }
    }
}

fn plan_for(snapshot: &Snapshot, policies: &PolicySet, ignore_preferences: bool) -> Plan {
    plimsoll_planner::plan(
        snapshot,
        &mut Session::new(policies, snapshot.now),
        &plimsoll_planner::Options { ignore_preferences, ..Default::default() },
    )
}

fn plan_and_launch(rig: &Rig, policies: &PolicySet, round: &str) -> Verdicts {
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
    Verdicts {
        placed: assignments.into_keys().collect(),
        refused: plan.unschedulable.into_iter().map(|each| each.pod).collect(),
    }
}

/// The Node that a launch would become, still closed to pods, and its CSINode.
fn node_objects(snapshot: &Snapshot, launch: &Launch, name: &str, mut taints: Value) -> [Value; 2] {
    let first = launch.first();
    let kind = snapshot.region.catalog.get(&first.instance_type).unwrap();
    let mut labels = launch.labels.clone();
    labels.extend(kind.labels.clone());
    labels.extend([(names::ZONE.into(), first.zone.clone()), (names::HOSTNAME.into(), name.into())]);
    taints.as_array_mut().unwrap().push(json!({"key": names::UNREGISTERED, "effect": "NoExecute"}));
    let driver = json!({"name": names::EBS_DRIVER, "nodeID": name, "allocatable": {"count": kind.hardware.attachable_volumes(1)}});
    [
        json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": labels}, "spec": {"taints": taints},
               "status": {"capacity": first.capacity, "allocatable": first.allocatable, "conditions": [{"type": "Ready", "status": "True"}]}}),
        json!({"apiVersion": "storage.k8s.io/v1", "kind": "CSINode", "metadata": {"name": name}, "spec": {"drivers": [driver]}}),
    ]
}

fn tear_down(rig: &Rig) {
    let namespaced = random::NAMESPACES
        .into_iter()
        .chain(["kube-system"])
        .flat_map(|name| [Kind::DaemonSet, Kind::Pod, Kind::VolumeClaim].map(|kind| (kind, Some(name))));
    for (kind, namespace) in
        namespaced.chain([Kind::Node, Kind::CsiNode, Kind::NodePool, Kind::Volume].map(|kind| (kind, None)))
    {
        let api = live::api::<kube::api::DynamicObject>(&rig.client, kind, namespace);
        rig.runtime
            .block_on(api.delete_collection(&DeleteParams::default().grace_period(0), &ListParams::default()))
            .unwrap();
    }
    let is_empty = || {
        let (stragglers, others) = {
            let index = &rig.state().index;
            (
                index.pods.keys().cloned().collect::<Vec<_>>(),
                index.nodes.len() + index.daemon_sets.len() + index.pools.len() + index.volume_claims.len(),
            )
        };
        // The DaemonSet controller may have made one more pod as its DaemonSet went.
        for (namespace, name) in stragglers.iter().map(|pod| split_key(pod)) {
            let _ = rig.runtime.block_on(
                live::api::<kube::api::DynamicObject>(&rig.client, Kind::Pod, namespace)
                    .delete(name, &DeleteParams::default().grace_period(0)),
            );
        }
        (stragglers.len() + others == 0).then_some(())
    };
    poll(plimsoll_rig::TIMEOUT, is_empty).expect("an empty cluster");
}
