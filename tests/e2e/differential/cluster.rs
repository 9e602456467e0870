//! Sets a seed's cluster up on the control plane, and takes it down.

use kube::api::{DeleteParams, ListParams};
use plimsoll_cluster::api::{Cluster, Request, split_key};
use plimsoll_cluster::{Kind, live};
use plimsoll_model::{Owner, Shortage, names};
use plimsoll_rig::{Rig, State, poll, random};
use serde_json::Value;

pub fn create(rig: &Rig, object: Value) {
    let kind = Kind::of("", object["kind"].as_str().unwrap()).unwrap();
    rig.runtime
        .block_on(rig.cluster.send(Request::Create(kind, object.clone())))
        .unwrap_or_else(|error| panic!("{error}: {object}"));
}

/// It may have gone already.
pub fn delete(rig: &Rig, kind: Kind, key: &str) {
    let (namespace, name) = split_key(key);
    let api = live::api::<kube::api::DynamicObject>(&rig.client, kind, namespace);
    let _ = rig.runtime.block_on(api.delete(name, &DeleteParams::default().grace_period(0)));
}

pub fn set_up(rig: &Rig, seed: u64) {
    let failed = random::failed_zone(seed).map(|zone| Shortage { zone: Some(zone.into()), ..Shortage::default() });
    rig.state().region.shortages = Vec::from_iter(failed);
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
                .filter(|claim| !claim.volume_name.is_empty())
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
pub fn nodes_are_up(state: &State) -> bool {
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
pub fn provide_volumes(rig: &Rig, state: &State) {
    for claim in
        state.index.volume_claims.values().filter(|claim| !state.index.volumes.contains_key(claim.meta.name.as_str()))
    {
        if let Some(node) =
            claim.meta.annotation("volume.kubernetes.io/selected-node").and_then(|node| state.index.nodes.get(node))
        {
            let volume =
                random::provisioned(&claim.meta.namespace, &claim.meta.name, node.meta.label(names::ZONE).unwrap());
            let cluster = rig.cluster.clone();
            rig.runtime.spawn(async move { cluster.send(Request::Create(Kind::Volume, volume)).await });
        }
    }
}

pub fn tear_down(rig: &Rig) {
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
                index.nodes.len()
                    + index.daemon_sets.len()
                    + index.pools.len()
                    + index.volume_claims.len()
                    + index.volumes.len(),
            )
        };
        // The DaemonSet controller may have made one more pod as its DaemonSet went.
        for pod in &stragglers {
            delete(rig, Kind::Pod, pod);
        }
        // And the provisioner one more volume.
        let volumes: Vec<_> = rig.state().index.volumes.keys().cloned().collect();
        for volume in &volumes {
            delete(rig, Kind::Volume, volume);
        }
        (stragglers.len() + others == 0).then_some(())
    };
    poll(plimsoll_rig::TIMEOUT, is_empty).expect("an empty cluster");
}
