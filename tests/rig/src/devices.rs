//! Builders for the objects of Dynamic Resource Allocation.

use serde_json::{Value, json};

use crate::manifests::{With, deployment};

const DRIVER: &str = "gpu.example.com";

fn object(kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": "resource.k8s.io/v1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

pub fn device_class(name: &str, expression: &str) -> Value {
    object("DeviceClass", name, json!({"selectors": [{"cel": {"expression": expression}}]}))
}

/// The class `gpu`, and a template of that name for one of its devices.
pub fn gpu_class() -> [Value; 2] {
    let template = object("ResourceClaimTemplate", "gpu", json!({"spec": wish("gpu")}));
    [device_class("gpu", &format!("device.driver == '{DRIVER}'")), template]
}

fn wish(class: &str) -> Value {
    json!({"devices": {"requests": [{"name": "one", "exactly": {"deviceClassName": class}}]}})
}

/// For one device of a class.
pub fn claim(name: &str, class: &str) -> Value {
    object("ResourceClaim", name, wish(class))
}

/// A node's devices, each with so much memory.
pub fn slice(node: &str, memories: &[&str]) -> Value {
    let device = |(index, memory)| json!({"name": format!("gpu-{index}"), "capacity": {"memory": {"value": memory}}});
    let devices: Value = memories.iter().enumerate().map(device).collect();
    let pool = json!({"name": node, "generation": 1, "resourceSliceCount": 1});
    object("ResourceSlice", node, json!({"driver": DRIVER, "nodeName": node, "pool": pool, "devices": devices}))
}

/// The status of a claim that a pod holds, for the first device of a node.
pub fn allocated(node: &str, pod: &str) -> Value {
    let result = json!({"request": "one", "driver": DRIVER, "pool": node, "device": "gpu-0"});
    let term = json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]});
    let allocation = json!({"devices": {"results": [result]}, "nodeSelector": {"nodeSelectorTerms": [term]}});
    json!({"status": {"allocation": allocation, "reservedFor": [{"resource": "pods", "name": pod}]}})
}

/// A patch of a pod's spec.
pub fn using(claim: &str) -> Value {
    json!({"resourceClaims": [{"name": "gpu", "resourceClaimName": claim}]})
}

/// Each pod has its own claim from the template `gpu`.
pub fn trainers(replicas: usize) -> Value {
    let claims = json!({"resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": "gpu"}]});
    deployment("trainer", replicas, 100, 64).with_pod(claims)
}
