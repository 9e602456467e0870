//! A StatefulSet's claims, and the driver that gives each claim a volume in one zone.

use plimsoll_cluster::Kind;
use plimsoll_cluster::api::{Patch, split_key};
use plimsoll_cluster::objects::{Object, StorageClass, VolumeClaim};
use plimsoll_model::{Region, names};
use serde_json::{Value, json};

use crate::store::Store;

/// The pod, with a volume for each of its StatefulSet's templates. A claim that is missing is made.
pub fn with_claims(store: &mut Store, region: &Region, set: &str, name: &str, template: &Value) -> Value {
    let (mut pod, namespace) = (template.clone(), split_key(set).0.unwrap_or("default"));
    let set = store.get(Kind::StatefulSet, set).unwrap_or_default();
    let mut volumes = pod["spec"]["volumes"].as_array().cloned().unwrap_or_default();
    for template in set["spec"]["volumeClaimTemplates"].as_array().into_iter().flatten() {
        let volume = template["metadata"]["name"].as_str().unwrap_or_default();
        let claim = format!("{volume}-{name}");
        volumes.push(json!({"name": volume, "persistentVolumeClaim": {"claimName": claim}}));
        let object = json!({"metadata": {"name": claim, "namespace": namespace}, "spec": template["spec"]});
        if store.create(Kind::VolumeClaim, object).is_ok() {
            provide_class(store, region, &format!("{namespace}/{claim}"));
        }
    }
    pod["spec"]["volumes"] = volumes.into();
    pod
}

fn class_of<'a>(store: &'a Store, claim: &VolumeClaim) -> Option<&'a Object<StorageClass>> {
    let classes = &store.index.storage_classes;
    match &claim.storage_class_name {
        Some(name) => classes.get(name.as_str()),
        None => classes.values().find(|class| class.meta.annotation(names::DEFAULT_STORAGE_CLASS) == Some("true")),
    }
}

/// A class that the input lacks is taken to be EBS in any zone, as `plan` takes it. One that doesn't wait for a pod
/// gives a volume at once.
fn provide_class(store: &mut Store, region: &Region, key: &str) {
    let Some(claim) = store.index.volume_claims.get(key) else { return };
    match class_of(store, claim) {
        None => {
            let name = claim.storage_class_name.as_deref();
            let metadata = json!({"name": name.unwrap_or("default"), "annotations": {names::DEFAULT_STORAGE_CLASS: name.is_none().to_string()}});
            let class = json!({"metadata": metadata, "provisioner": names::EBS_DRIVER, "volumeBindingMode": "WaitForFirstConsumer"});
            let _ = store.create(Kind::StorageClass, class);
        }
        Some(class) if !class.waits_for_pod() => {
            let is_allowed = |zone: &&String| {
                let label = |key: &str| (names::canonical(key) == names::ZONE).then_some(zone.as_str());
                class.node_terms().is_none_or(|terms| terms.matches_with(label))
            };
            let zones = region.network.subnets.iter().map(|subnet| &subnet.zone).filter(is_allowed);
            if let Some(zone) = zones.cycle().nth(store.index.volumes.len()) {
                bind(store, key, zone);
            }
        }
        Some(_) => {}
    }
}

/// Gives a volume in its node's zone to each unbound claim of a pod that has just been scheduled.
pub fn provision(store: &mut Store, pod: &str) {
    let Some(pod) = store.index.pods.get(pod).filter(|pod| !pod.mounts.is_empty()) else { return };
    let node = pod.node.as_ref().and_then(|node| store.index.nodes.get(node));
    let Some(zone) = node.and_then(|node| node.meta.label(names::ZONE)).map(String::from) else { return };
    for claim in pod.mounts.iter().map(|mount| format!("{}/{}", pod.meta.namespace, mount.claim)).collect::<Vec<_>>() {
        bind(store, &claim, &zone);
    }
}

fn bind(store: &mut Store, key: &str, zone: &str) {
    let claim = store.index.volume_claims.get(key).filter(|claim| claim.volume_name.is_empty());
    let Some((claim, driver)) = claim.and_then(|claim| Some((claim, class_of(store, claim)?.driver()?))) else {
        return;
    };
    let name = format!("pvc-{}", claim.meta.uid);
    let term = json!({"matchExpressions": [{"key": names::ZONE, "operator": "In", "values": [zone]}]});
    let spec = json!({"csi": {"driver": driver}, "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}});
    let _ = store.create(Kind::Volume, json!({"metadata": {"name": name}, "spec": spec}));
    let _ = store.patch(Kind::VolumeClaim, key, Patch::Merge(json!({"spec": {"volumeName": name}})));
}
