//! Cuts live objects down to what a plan reads, so that a snapshot can be shared.

use serde_json::{Value, json};

use crate::Kind;
use crate::view::{AWS_NODE, CNI_VARIABLES};

const ANNOTATIONS: [&str; 4] =
    ["karpenter.sh/", "plimsoll.sh/", "controller.kubernetes.io/pod-deletion-cost", "kubernetes.io/config.mirror"];
const POD_SPEC: &str = "nodeName containers initContainers resources overhead nodeSelector affinity topologySpreadConstraints \
    tolerations hostNetwork priority priorityClassName runtimeClassName terminationGracePeriodSeconds volumes resourceClaims \
    schedulingGates";

/// A pod keeps only fields that are known to be needed, since a secret can be in a command, a probe or an annotation.
pub fn trim(kind: Kind, mut object: Value) -> Value {
    (object["apiVersion"], object["kind"]) = (kind.api_version().into(), kind.name().into());
    drop_field(&mut object["metadata"], "managedFields");
    if let Some(annotations) = object["metadata"].get_mut("annotations") {
        drop_field(annotations, "kubectl.kubernetes.io/last-applied-configuration");
    }
    match kind {
        Kind::Pod => {
            trim_pod(&mut object, false);
            keep(
                &mut object["status"],
                "phase conditions podIP nominatedNodeName startTime containerStatuses initContainerStatuses",
            );
            for list in ["containerStatuses", "initContainerStatuses"] {
                for status in each(&mut object["status"], list) {
                    keep(status, "name resources allocatedResources");
                }
            }
        }
        Kind::DaemonSet => {
            let name = |field: &str| object["metadata"][field].as_str().unwrap_or_default();
            let is_cni = format!("{}/{}", name("namespace"), name("name")) == AWS_NODE;
            drop_field(&mut object["metadata"], "annotations");
            trim_pod(&mut object["spec"]["template"], is_cni);
        }
        Kind::Deployment | Kind::StatefulSet | Kind::ReplicaSet => {
            drop_field(&mut object["metadata"], "annotations");
            trim_pod(&mut object["spec"]["template"], false);
        }
        Kind::PodTemplate => trim_pod(&mut object["template"], false),
        Kind::Node => keep(&mut object["status"], "capacity allocatable conditions"),
        Kind::Volume => {
            let driver = object["spec"]["csi"]["driver"].clone();
            keep(
                &mut object["spec"],
                "nodeAffinity awsElasticBlockStore storageClassName accessModes capacity claimRef",
            );
            if !driver.is_null() {
                object["spec"]["csi"] = json!({"driver": driver});
            }
        }
        Kind::Service | Kind::ReplicationController => {
            keep(&mut object, "apiVersion kind metadata spec");
            drop_field(&mut object["metadata"], "annotations");
            keep(&mut object["spec"], "selector");
        }
        // A driver's own settings may hold anything.
        Kind::DeviceClass => drop_field(&mut object["spec"], "config"),
        Kind::ClaimTemplate => drop_field(&mut object["spec"]["spec"]["devices"], "config"),
        Kind::ResourceClaim => {
            drop_field(&mut object["spec"]["devices"], "config");
            keep(&mut object["status"], "allocation reservedFor");
            if let Some(devices) = object.pointer_mut("/status/allocation/devices") {
                drop_field(devices, "config");
            }
        }
        Kind::StorageClass => drop_field(&mut object, "parameters"),
        _ => {}
    }
    crate::objects::drop_nulls(&mut object);
    object
}

/// Gives each workload's template the containers of one of its pods among `objects`, since admission may add sidecars
/// and requests.
pub fn as_admitted(mut workloads: Vec<Value>, objects: &[Value]) -> Vec<Value> {
    let mut by_owner = std::collections::HashMap::new();
    for pod in objects.iter().filter(|object| object["kind"] == "Pod") {
        let (metadata, owner) = (&pod["metadata"], &pod["metadata"]["ownerReferences"][0]);
        let name = owner["name"].as_str().unwrap_or_default();
        let hash = metadata["labels"]["pod-template-hash"].as_str().filter(|_| owner["kind"] == "ReplicaSet");
        let deployment = hash.and_then(|hash| name.strip_suffix(hash)?.strip_suffix('-'));
        let kind = deployment.map_or(owner["kind"].as_str(), |_| Some("Deployment"));
        by_owner.insert([kind, metadata["namespace"].as_str(), deployment.or(Some(name))], &pod["spec"]);
    }
    for workload in &mut workloads {
        let key =
            [&workload["kind"], &workload["metadata"]["namespace"], &workload["metadata"]["name"]].map(Value::as_str);
        if let Some(spec) = by_owner
            .get(&key)
            .map(|spec| json!({"containers": spec["containers"], "initContainers": spec["initContainers"]}))
        {
            json_patch::merge(&mut workload["spec"]["template"]["spec"], &spec);
        }
    }
    workloads
}

/// A ConfigMap with only the CNI's settings, these modules and, if a policy reads it, its data.
pub fn trim_config_map(object: Value, modules: &[&str], is_data: bool) -> Value {
    let mut object = trim(Kind::ConfigMap, object);
    keep(&mut object["metadata"], "namespace name");
    for data in ["binaryData"].into_iter().chain((!is_data).then_some("data")) {
        if let Some(Value::Object(entries)) = object.get_mut(data) {
            entries.retain(|key, _| {
                [&CNI_VARIABLES[..], &[crate::view::WINDOWS_PREFIXES], modules].concat().contains(&key.as_str())
            });
        }
    }
    object
}

fn trim_pod(pod: &mut Value, is_cni: bool) {
    if let Some(Value::Object(annotations)) = pod["metadata"].get_mut("annotations") {
        annotations.retain(|key, _| ANNOTATIONS.iter().any(|kept| key.starts_with(kept)));
    }
    let spec = &mut pod["spec"];
    keep(spec, POD_SPEC);
    for list in ["containers", "initContainers"] {
        for container in each(spec, list) {
            keep(
                container,
                if is_cni {
                    "name resources ports restartPolicy env envFrom"
                } else {
                    "name resources ports restartPolicy"
                },
            );
            if let Some(Value::Array(variables)) = container.get_mut("env") {
                variables.retain(|variable| CNI_VARIABLES.iter().any(|name| variable["name"] == *name));
            }
        }
    }
    if let Some(Value::Array(volumes)) = spec.get_mut("volumes") {
        for volume in volumes.iter_mut() {
            keep(volume, "name persistentVolumeClaim ephemeral");
        }
        volumes.retain(|volume| volume.as_object().is_some_and(|fields| fields.len() > 1));
    }
}

fn keep(object: &mut Value, fields: &str) {
    if let Value::Object(all) = object {
        all.retain(|name, _| fields.split_whitespace().any(|field| field == name));
    }
}

fn drop_field(object: &mut Value, field: &str) {
    object.as_object_mut().map(|fields| fields.remove(field));
}

fn each<'a>(object: &'a mut Value, list: &str) -> impl Iterator<Item = &'a mut Value> {
    object.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten()
}
