//! The objects that the controller makes.

use std::sync::Arc;
use std::time::Duration;

use plimsoll_model::{
    CapacityType, Labels, Operator, Origin, Requirement, Resources, Taint, Time, format_duration, names,
};
use serde_json::{Value, json};

use super::{Target, annotation};
use crate::Kind;
use crate::api::split_key;
use crate::objects::LaunchRecord;

#[derive(Debug)]
pub struct NewClaim {
    pub name: Arc<str>,
    pub pool: Target,
    pub class: String,
    pub capacity_type: CapacityType,
    pub labels: Labels,
    pub annotations: Labels,
    pub record: LaunchRecord,
    pub origin: Origin,
    pub requests: Resources,
    pub taints: Vec<Taint>,
    pub startup_taints: Vec<Taint>,
    pub expire_after: Option<Duration>,
    pub termination_grace_period: Option<Duration>,
}

impl NewClaim {
    pub(super) fn to_json(&self) -> Value {
        let mut annotations = json!(self.annotations);
        annotations[names::LAUNCH_RECORD] = annotation(&self.record);
        annotations[names::ORIGIN] = annotation(&self.origin);
        let options = || self.record.options.iter();
        let requirements = [
            Requirement::new(names::INSTANCE_TYPE, Operator::In, options().map(|option| &option.instance_type)),
            Requirement::new(names::ZONE, Operator::In, options().map(|option| &option.zone)),
            Requirement::equals(names::CAPACITY_TYPE, self.capacity_type.label()),
        ];
        let mut spec = json!({
            "nodeClassRef": {"group": "karpenter.k8s.aws", "kind": Kind::NodeClass.name(), "name": self.class},
            "requirements": requirements,
            "resources": {"requests": self.requests},
            "taints": self.taints,
            "startupTaints": self.startup_taints,
            "expireAfter": self.expire_after.map_or("Never".into(), format_duration),
        });
        if let Some(period) = self.termination_grace_period {
            spec["terminationGracePeriod"] = format_duration(period).into();
        }
        json!({
            "apiVersion": Kind::NodeClaim.api_version(),
            "kind": Kind::NodeClaim.name(),
            "metadata": {
                "name": self.name,
                "labels": self.labels,
                "annotations": annotations,
                "finalizers": [names::TERMINATION_FINALIZER],
                "ownerReferences": [self.pool.as_owner(true)],
            },
            "spec": spec,
        })
    }
}

#[derive(Debug)]
pub struct NewConfigMap {
    pub key: Arc<str>,
    pub owner: Target,
    pub data: Labels,
    /// In base64.
    pub binary_data: Labels,
}

impl NewConfigMap {
    pub(super) fn to_json(&self) -> Value {
        let (namespace, name) = split_key(&self.key);
        json!({
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"namespace": namespace, "name": name, "ownerReferences": [self.owner.as_owner(false)]},
            "data": self.data,
            "binaryData": self.binary_data,
        })
    }
}

#[derive(Clone, Debug)]
pub struct Event {
    pub about: Target,
    /// Makes its name unique.
    pub serial: u64,
    pub is_warning: bool,
    pub reason: String,
    pub message: String,
    pub time: Time,
}

impl Event {
    pub(super) fn to_json(&self) -> Value {
        let Target { kind, key, uid } = &self.about;
        let (namespace, name) = split_key(key);
        json!({
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {
                "name": format!("{}.{:016x}", &name[..name.floor_char_boundary(200)], self.serial),
                "namespace": namespace.unwrap_or("default"),
            },
            "involvedObject": {
                "apiVersion": kind.api_version(),
                "kind": kind.name(),
                "namespace": namespace.unwrap_or_default(),
                "name": name,
                "uid": uid,
            },
            "type": if self.is_warning { "Warning" } else { "Normal" },
            "reason": self.reason,
            "message": self.message,
            "source": {"component": "plimsoll"},
            "firstTimestamp": self.time,
            "lastTimestamp": self.time,
            "count": 1,
        })
    }
}
