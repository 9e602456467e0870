//! The controllers that make pods: for Deployments and their like, and for DaemonSets.

use std::collections::BTreeMap;
use std::sync::Arc;

use plimsoll_cluster::objects::{Object, Workload};
use plimsoll_cluster::{Kind, View};
use plimsoll_model::{Owner, Region, Resources};
use serde_json::{Value, json};

use crate::store::Store;

pub const KINDS: [Kind; 4] = [Kind::Deployment, Kind::StatefulSet, Kind::ReplicaSet, Kind::Job];

#[derive(Default)]
pub struct Workloads {
    pods: BTreeMap<(Kind, Arc<str>), Replicas>,
}

/// A workload's pods, oldest first, and how many it has made.
type Replicas = (Vec<Arc<str>>, u32);

pub fn all(store: &Store) -> impl Iterator<Item = (Kind, &Arc<str>, &Object<Workload>)> {
    let index = &store.index;
    let maps = KINDS.into_iter().zip([&index.deployments, &index.stateful_sets, &index.replica_sets, &index.jobs]);
    let every = maps.flat_map(|(kind, map)| map.iter().map(move |(key, workload)| (kind, key, workload)));
    every.filter(|(.., workload)| workload.meta.owner_references.iter().all(|owner| owner.kind != "Deployment"))
}

fn view<'a>(store: &'a Store, region: &'a Region) -> View<'a> {
    View { index: &store.index, now: store.now, region, overlay: false, live: None }
}

impl Workloads {
    pub fn reconcile(&mut self, store: &mut Store, region: &Region) {
        let mut wanted: Vec<_> =
            all(store).map(|(kind, key, workload)| (kind, key.clone(), workload.replicas as usize)).collect();
        for (kind, key, _) in &wanted {
            self.pods.entry((*kind, key.clone())).or_insert_with(|| (adopt(store, *kind, key), 0));
        }
        // A controller hears of its pods' deletions in the order in which they happened.
        wanted.sort_by_cached_key(|(kind, key, _)| {
            let pods = self.pods.get(&(*kind, key.clone())).into_iter().flat_map(|(pods, _)| pods);
            let ending = pods.filter_map(|pod| store.index.pods.get(pod)).filter(|pod| pod.meta.deleted.is_some());
            ending.filter_map(|pod| pod.meta.resource_version.parse::<u64>().ok()).min()
        });
        for (kind, key, replicas) in wanted {
            let (pods, made) = self.pods.entry((kind, key.clone())).or_default();
            pods.retain(|pod| store.index.pods.get(pod).is_some_and(|pod| pod.meta.deleted.is_none() && !pod.finished));
            if pods.len() > replicas {
                pods.sort_by_key(|pod| !store.index.pods[pod].running);
                for pod in pods.drain(replicas..) {
                    drop(store.delete(Kind::Pod, &pod));
                }
            }
            let Some(template) = (pods.len() < replicas).then(|| template(store, region, kind, &key)).flatten() else {
                continue;
            };
            while pods.len() < replicas {
                let name = format!("{key}-{made}");
                *made += 1;
                pods.extend(create(store, &template, &name).then(|| name.into()));
            }
        }
        for daemon in view(store, region).daemon_sets() {
            let lacking = store.index.nodes.iter().filter(|(name, node)| {
                let named = store.index.pods.contains_key(format!("{}-{name}", daemon.name).as_str());
                let runs_it = named
                    || store
                        .index
                        .pods_on(name)
                        .any(|(_, pod)| matches!(&pod.shape.owner, Owner::DaemonSet(owner) if *owner == daemon.name));
                !runs_it
                    && !node.taints.iter().any(|taint| taint.repels(&daemon.shape.tolerations))
                    && daemon.shape.node_terms.iter().all(|terms| terms.matches_with(|key| node.meta.label(key)))
            });
            let lacking: Vec<Arc<str>> = lacking.map(|(name, _)| name.clone()).collect();
            let Some(mut template) =
                (!lacking.is_empty()).then(|| template(store, region, Kind::DaemonSet, &daemon.name)).flatten()
            else {
                continue;
            };
            for node in lacking {
                template["spec"]["nodeName"] = json!(node);
                create(store, &template, &format!("{}-{node}", daemon.name));
            }
        }
    }
}

/// The pods in the input that a workload selects.
fn adopt(store: &Store, kind: Kind, key: &Arc<str>) -> Vec<Arc<str>> {
    let Some((.., workload)) = all(store).find(|(of, name, _)| *of == kind && *name == key) else { return Vec::new() };
    let selected = |shape: &plimsoll_model::PodShape| {
        workload.selector.as_ref().is_some_and(|selector| selector.matches(&shape.labels))
    };
    let own = store
        .index
        .pods
        .iter()
        .filter(|(_, pod)| pod.shape.namespace == workload.meta.namespace && selected(&pod.shape));
    own.map(|(key, _)| key.clone()).collect()
}

fn template(store: &Store, region: &Region, kind: Kind, key: &str) -> Option<Value> {
    let object = store.get(kind, key).ok()?;
    let (mut pod, index) = (object["spec"]["template"].clone(), &store.index);
    let workload = if kind == Kind::DaemonSet {
        index.daemon_sets.get(key)?
    } else {
        all(store).find(|(of, name, _)| *of == kind && ***name == *key)?.2
    };
    // What LimitRanges and RuntimeClasses would add is put in one place.
    let (namespace, written) = (&workload.meta.namespace, &workload.template);
    let admitted = view(store, region).admit(namespace, &written.metadata, &written.spec, Owner::Controller);
    let plain = written.spec.shape(namespace, &written.metadata, Owner::Controller, &Default::default());
    if admitted.requests != plain.requests {
        let mut added = Resources::default();
        for (name, amount) in admitted.requests.iter() {
            added.set(name, (amount - plain.requests.get(name)).max(0));
        }
        pod["spec"]["overhead"] = json!(added);
    }
    pod["spec"]["priority"] = admitted.priority.into();
    if pod["spec"]["tolerations"].is_null() {
        pod["spec"]["tolerations"] = json!([]);
    }
    pod["metadata"]["namespace"] = json!(namespace);
    pod["metadata"]["ownerReferences"] = json!([{"kind": kind.name(), "name": workload.meta.name, "controller": true}]);
    Some(pod)
}

fn create(store: &mut Store, template: &Value, key: &str) -> bool {
    let mut pod = template.clone();
    pod["metadata"]["name"] = plimsoll_cluster::api::split_key(key).1.into();
    store.create(Kind::Pod, pod).is_ok()
}
