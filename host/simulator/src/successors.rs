//! Stands in for the controllers of pods whose workloads the input lacks, as in a snapshot.

use std::sync::Arc;

use plimsoll_cluster::Kind;
use plimsoll_cluster::api::split_key;
use plimsoll_model::Owner;
use serde_json::{Value, json};

use crate::store::Store;

#[derive(Default)]
pub struct Successors(Vec<Replica>);

struct Replica {
    first_name: String,
    /// The key of the pod that it now is.
    pod: Arc<str>,
    made: u32,
    /// As JSON, which takes far less memory than a `Value`.
    template: String,
    keeps_name: bool,
}

impl Successors {
    /// `is_adopted` tells the pods that a workload of the input looks after.
    pub fn new(store: &Store, is_adopted: impl Fn(&str) -> bool) -> Self {
        let mut replicas = Vec::new();
        for (key, pod) in &store.index.pods {
            let is_replaced = pod.finished || (pod.meta.deleted.is_some() && !pod.shape.stateful);
            if pod.shape.owner == Owner::Controller && !is_replaced && !is_adopted(key) {
                let template = unbound(store.get(Kind::Pod, key).unwrap_or_default()).to_string();
                replicas.push(Replica {
                    first_name: key.to_string(),
                    pod: key.clone(),
                    made: 0,
                    template,
                    keeps_name: pod.shape.stateful,
                });
            }
        }
        Self(replicas)
    }

    pub fn reconcile(&mut self, store: &mut Store) {
        for replica in &mut self.0 {
            if store.index.pods.get(&replica.pod).is_some_and(|pod| pod.meta.deleted.is_none() || replica.keeps_name) {
                continue;
            }
            replica.made += 1;
            if !replica.keeps_name {
                replica.pod = format!("{}-r{}", replica.first_name, replica.made).into();
            }
            let mut pod: Value = serde_json::from_str(&replica.template).unwrap_or_default();
            pod["metadata"]["name"] = split_key(&replica.pod).1.into();
            let _ = store.create(Kind::Pod, pod);
        }
    }
}

fn unbound(mut pod: Value) -> Value {
    let metadata = json!({"uid": null, "resourceVersion": null, "creationTimestamp": null, "deletionTimestamp": null, "finalizers": null});
    json_patch::merge(&mut pod, &json!({"metadata": metadata, "spec": {"nodeName": null}, "status": null}));
    pod
}
