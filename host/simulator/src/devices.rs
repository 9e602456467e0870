//! Stands in for the drivers of Dynamic Resource Allocation, and for the controller that releases claims.

use std::collections::BTreeMap;

use plimsoll_cluster::Kind;
use plimsoll_cluster::api::Patch;
use plimsoll_model::names;
use serde_json::{Value, json};

use crate::store::Store;

/// By instance type: the specs of the ResourceSlices of one of the input's nodes.
#[derive(Default)]
pub struct Drivers(BTreeMap<String, Vec<Value>>);

impl Drivers {
    pub fn new(store: &Store) -> Self {
        let (index, mut by_type) = (&store.index, BTreeMap::new());
        for node in index.resource_slices.values().filter_map(|slice| index.nodes.get(slice.node_name.as_str())) {
            by_type.entry(node.meta.label(names::INSTANCE_TYPE).unwrap_or_default().to_owned()).or_insert_with(|| {
                let own = index.resource_slices.iter().filter(|(_, slice)| slice.node_name == node.meta.name);
                own.filter_map(|(key, _)| Some(store.get(Kind::ResourceSlice, key).ok()?["spec"].take())).collect()
            });
        }
        Self(by_type)
    }

    pub fn publish(&self, node: &Value, store: &mut Store) {
        let (name, kind) = (&node["metadata"]["name"], &node["metadata"]["labels"][names::INSTANCE_TYPE]);
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        for (number, mut spec) in self.0.get(&text(kind)).into_iter().flatten().cloned().enumerate() {
            spec["nodeName"] = name.clone();
            spec["pool"]["name"] = format!("{}/{}", text(name), text(&spec["pool"]["name"])).into();
            let slice = json!({"metadata": {"name": format!("{}-{number}", text(name))}, "spec": spec});
            let _ = store.create(Kind::ResourceSlice, slice);
        }
    }
}

/// Frees the devices of the claims whose pods have all gone.
pub fn release(store: &mut Store) {
    let allocated = store.index.resource_claims.iter().filter(|(_, claim)| claim.allocation.is_some());
    for (key, namespace) in
        allocated.map(|(key, claim)| (key.clone(), claim.meta.namespace.clone())).collect::<Vec<_>>()
    {
        let claim = store.get(Kind::ResourceClaim, &key).unwrap_or_default();
        let has_gone = |user: &Value| {
            let pod = store.index.pods.get(&*format!("{namespace}/{}", user["name"].as_str().unwrap_or_default()));
            pod.is_none_or(|pod| user["uid"].as_str().is_some_and(|uid| uid != pod.meta.uid))
        };
        if claim["status"]["reservedFor"].as_array().is_some_and(|users| users.iter().all(has_gone)) {
            let freed = json!({"status": {"allocation": null, "reservedFor": null}});
            let _ = store.patch(Kind::ResourceClaim, &key, Patch::Status(freed));
        }
    }
}
