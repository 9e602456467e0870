//! Pods.

use std::sync::Arc;
use std::time::Duration;

use plimsoll_model::{Owner, PodShape, ResourceList, Time, Toleration};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Admission, Conditions, Meta, Mount, Parts, PodSpec, Read, drop_nulls, parse, readable_fields};

#[derive(Clone, Debug)]
pub struct Pod {
    pub shape: Arc<PodShape>,
    pub node: Option<Arc<str>>,
    pub mounts: Vec<Mount>,
    /// Kept for a pending pod that never went through an API server, since admission may still change it.
    pub unadmitted: Option<Box<PodSpec>>,
    /// It succeeded or failed, and holds nothing.
    pub finished: bool,
    pub running: bool,
    pub ready: bool,
    /// It has no status, as in a manifest written by hand.
    pub unreported: bool,
    pub has_address: bool,
    /// The scheduler's message, if it found no node.
    pub unschedulable: Option<Box<str>>,
    pub nominated: Option<Box<str>>,
    /// The value of the last toleration that Plimsoll gave it, which its shape leaves out.
    pub reservation: Option<Box<str>>,
    pub bound_at: Option<Time>,
    pub started: Option<Time>,
    pub grace_period: Duration,
}

impl Pod {
    /// As much as can be read of a pod that is invalid, so that its node isn't taken for empty.
    pub(crate) fn salvage(json: &str) -> Option<Self> {
        let mut object: Value = serde_json::from_str(json).ok()?;
        drop_nulls(&mut object);
        let readable = json!({
            "metadata": readable_fields::<Meta>(&object["metadata"]),
            "spec": readable_fields::<PodSpec>(&object["spec"]),
            "status": readable_fields::<Status>(&object["status"]),
        });
        let (_, mut pod) = Self::read(&readable.to_string()).ok()?;
        if matches!(pod.shape.owner, Owner::DaemonSet(_)) && readable["spec"]["tolerations"].is_null() {
            // It may come back whenever it is evicted, and a drain would then never end.
            Arc::make_mut(&mut pod.shape).tolerations.push(Toleration {
                key: String::new(),
                value: None,
                effect: None,
            });
        }
        // No node can be planned for what it may need.
        Some(Self { unschedulable: None, ..pod })
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    phase: String,
    conditions: Conditions,
    #[serde(rename = "podIP")]
    pod_ip: String,
    nominated_node_name: String,
    start_time: Option<Time>,
    container_statuses: Vec<ContainerStatus>,
    init_container_statuses: Vec<ContainerStatus>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ContainerStatus {
    name: String,
    resources: Granted,
    #[serde(deserialize_with = "ResourceList::unchecked")]
    allocated_resources: ResourceList,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Granted {
    #[serde(deserialize_with = "ResourceList::unchecked")]
    requests: ResourceList,
}

impl Read for Pod {
    fn read(json: &str) -> Result<(Meta, Self), String> {
        let Parts::<PodSpec, Status> { metadata: mut meta, mut spec, status } = parse(json)?;
        count_resizes(&mut spec, &status);
        let mut shape = spec.shape(&meta.namespace, &meta, owner(&meta), &Admission::default());
        if matches!(shape.owner, Owner::DaemonSet(_)) && !spec.node_name.is_empty() {
            // They name the node that it will never leave, and would keep it from sharing its shape.
            shape.node_terms = Vec::new();
        }
        let scheduled = status.conditions.get("PodScheduled");
        let refused = scheduled.filter(|condition| !condition.is_true() && condition.reason == "Unschedulable");
        let pod = Self {
            shape: Arc::new(shape),
            node: Some(spec.node_name.as_str()).filter(|name| !name.is_empty()).map(Into::into),
            mounts: spec.mounts(&meta.name),
            finished: matches!(status.phase.as_str(), "Succeeded" | "Failed"),
            running: status.phase == "Running",
            ready: status.conditions.is_true("Ready"),
            unreported: status.phase.is_empty() && status.conditions.0.is_empty(),
            has_address: !status.pod_ip.is_empty(),
            unschedulable: refused.map(|condition| condition.message.as_str().into()),
            nominated: Some(status.nominated_node_name.as_str()).filter(|name| !name.is_empty()).map(Into::into),
            reservation: spec.reservation(),
            bound_at: status.conditions.true_since("PodScheduled").or(meta.created),
            started: status.start_time,
            grace_period: Duration::from_secs(spec.termination_grace_period_seconds.unwrap_or(30).max(0) as u64),
            unadmitted: (meta.uid.is_empty() && spec.node_name.is_empty()).then(|| Box::new(spec)),
        };
        if pod.unadmitted.is_none() {
            // The shape holds what matters of these, and is shared.
            meta.strip();
        }
        Ok((meta, pod))
    }
}

fn owner(meta: &Meta) -> Owner {
    let owners = &meta.owner_references;
    match owners.iter().find(|owner| owner.controller).or(owners.first()) {
        _ if meta.annotations.contains_key("kubernetes.io/config.mirror") => Owner::Node,
        Some(owner) if owner.kind == "Node" => Owner::Node,
        Some(owner) if owner.kind == "DaemonSet" => Owner::DaemonSet(format!("{}/{}", meta.namespace, owner.name)),
        Some(_) => Owner::Controller,
        None => Owner::Nobody,
    }
}

/// While a container is resized in place, the scheduler counts the larger of what it asks for and what it has.
fn count_resizes(spec: &mut PodSpec, status: &Status) {
    for running in status.container_statuses.iter().chain(&status.init_container_statuses) {
        let mut containers = spec.containers.iter_mut().chain(&mut spec.init_containers);
        let Some(container) = containers.find(|container| container.name == running.name) else { continue };
        for (name, &held) in running.resources.requests.0.iter().chain(&running.allocated_resources.0) {
            let asked = container.resources.requests.0.entry(name.clone()).or_default();
            *asked = held.max(*asked);
        }
    }
}
