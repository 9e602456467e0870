//! Changes to an object's status.

use std::collections::BTreeMap;
use std::sync::Arc;

use plimsoll_model::policy::{Hook, Mode};
use plimsoll_model::{Image, Requirement, Reservation, Resources, Subnet, Time, names};
use serde::Serialize;
use serde_json::{Value, json};

use super::Target;
use crate::api::Patch;
use crate::objects::{Conditions, Meta};
use crate::{Kind, Resolved};

#[derive(Clone, Debug, PartialEq)]
pub enum StatusEdit {
    SetCondition {
        kind: &'static str,
        /// `None` for what is pending.
        holds: Option<bool>,
        reason: String,
        message: String,
    },
    RemoveCondition(&'static str),
    /// Of a NodeClaim.
    Instance {
        zone: String,
        id: String,
        image: Option<String>,
    },
    NodeName(Arc<str>),
    Resources {
        capacity: Resources,
        allocatable: Resources,
    },
    LastPodEvent(Time),
    /// Of a NodePool: what its nodes have, by resource. What has run down to nothing must be listed too.
    Usage(BTreeMap<String, i64>),
    /// Of an EC2NodeClass: each subnet's ID, zone and zone ID.
    Subnets(Vec<[String; 3]>),
    Resolved(Resolved),
    /// Each with whether it is about to end.
    Reservations(Vec<(Reservation, bool)>),
    /// Of a NodePool.
    ClassGeneration(i64),
    /// Of a CapacityBuffer.
    Replicas(Option<u32>),
    Policy(PolicyStatus),
}

impl StatusEdit {
    pub fn reached(kind: &'static str) -> Self {
        Self::SetCondition { kind, holds: Some(true), reason: kind.into(), message: String::new() }
    }

    pub fn pending(kind: &'static str, reason: String, message: String) -> Self {
        Self::SetCondition { kind, holds: None, reason, message }
    }

    pub fn subnets<'a>(subnets: impl Iterator<Item = &'a Subnet>) -> Self {
        let describe = |each: &Subnet| [each.id.clone(), each.zone.clone(), each.zone_id.clone().unwrap_or_default()];
        Self::Subnets(subnets.map(describe).collect())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PolicyStatus {
    pub digest: Option<Arc<str>>,
    pub short_digest: Option<String>,
    pub revision: Option<Arc<str>>,
    pub data_digest: Option<Arc<str>>,
    pub hooks: Option<Vec<Hook>>,
    pub mode: Option<Mode>,
    pub pools: Vec<Arc<str>>,
    /// Where another policy answers in its place.
    pub overridden: Vec<OverriddenStatus>,
    pub last_error: Option<String>,
    pub shadow: Option<ShadowStatus>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct OverriddenStatus {
    pub pool: Arc<str>,
    pub hook: Hook,
    pub by: Arc<str>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ShadowStatus {
    pub compared: u64,
    pub differed: u64,
    pub last_difference: Option<String>,
}

/// Edits to one object's status. It fails if the object has changed, so others' conditions are never lost, and a call
/// that arrives late can't take a node back to an earlier stage.
#[derive(Debug)]
pub struct StatusUpdate {
    pub target: Target,
    pub edits: Vec<StatusEdit>,
    version: String,
    generation: i64,
    stored: Conditions,
    now: Time,
}

impl StatusUpdate {
    pub fn new(kind: Kind, meta: &Meta, stored: &Conditions, edits: impl Into<Vec<StatusEdit>>, now: Time) -> Self {
        Self {
            target: Target::of(kind, meta),
            edits: edits.into(),
            version: meta.resource_version.clone(),
            generation: meta.generation,
            stored: stored.clone(),
            now,
        }
    }

    pub fn changes_conditions(&self) -> bool {
        self.conditions() != self.stored
    }

    fn conditions(&self) -> Conditions {
        let mut conditions = self.stored.clone();
        for edit in &self.edits {
            match edit {
                StatusEdit::SetCondition { kind, holds, reason, message } => {
                    conditions.put(kind, *holds, (reason, message), self.generation, self.now);
                }
                StatusEdit::RemoveCondition(kind) => conditions.0.retain(|condition| condition.kind != *kind),
                _ => {}
            }
        }
        conditions
    }

    pub(super) fn into_patch(self) -> Patch {
        let mut status = json!({"conditions": self.conditions()});
        for edit in self.edits {
            if let Value::Object(fields) = fields(edit) {
                for (name, field) in fields {
                    status[name] = field;
                }
            }
        }
        Patch::Status(json!({"metadata": {"uid": self.target.uid, "resourceVersion": self.version}, "status": status}))
    }
}

fn fields(edit: StatusEdit) -> Value {
    match edit {
        StatusEdit::SetCondition { .. } | StatusEdit::RemoveCondition(_) => Value::Null,
        StatusEdit::Instance { zone, id, image } => {
            json!({"providerID": format!("aws:///{zone}/{id}"), "imageID": image})
        }
        StatusEdit::NodeName(node) => json!({"nodeName": node}),
        StatusEdit::Resources { capacity, allocatable } => {
            json!({"capacity": amounts(capacity.iter()), "allocatable": amounts(allocatable.iter())})
        }
        StatusEdit::LastPodEvent(time) => json!({"lastPodEventTime": time}),
        StatusEdit::Usage(used) => {
            let resources = amounts(used.iter().map(|(name, amount)| (name.as_str(), *amount)));
            json!({"resources": resources, "nodes": used.get(names::NODES)})
        }
        StatusEdit::Subnets(subnets) => {
            let describe = |[id, zone, zone_id]: [String; 3]| json!({"id": id, "zone": zone, "zoneID": zone_id});
            json!({"subnets": subnets.into_iter().map(describe).collect::<Value>()})
        }
        StatusEdit::Resolved(Resolved { images, security_groups, instance_profile, .. }) => {
            let describe = |image: &Image| {
                let requirements = [Requirement::equals(names::ARCH, image.architecture.label())];
                json!({"id": image.id, "name": image.name, "deprecated": image.is_deprecated, "requirements": requirements})
            };
            json!({
                "instanceProfile": instance_profile,
                "amis": images.iter().map(describe).collect::<Value>(),
                "securityGroups": security_groups.iter().map(|id| json!({"id": id})).collect::<Value>(),
            })
        }
        StatusEdit::Reservations(all) => {
            let describe = |(each, is_expiring): (Reservation, bool)| {
                let mut fields = json!({
                    "id": each.id, "instanceType": each.instance_type, "availabilityZone": each.zone, "ownerID": each.owner,
                    "instanceMatchCriteria": each.match_criteria(), "reservationType": each.kind, "interruptible": each.interruptible,
                    "endTime": each.end_time, "state": if is_expiring { "expiring" } else { "active" },
                });
                crate::objects::drop_nulls(&mut fields);
                fields
            };
            json!({"capacityReservations": (!all.is_empty()).then(|| all.into_iter().map(describe).collect::<Value>())})
        }
        StatusEdit::ClassGeneration(generation) => json!({"nodeClassObservedGeneration": generation}),
        StatusEdit::Replicas(replicas) => json!({"replicas": replicas}),
        StatusEdit::Policy(status) => json!(status),
    }
}

fn amounts<'a>(amounts: impl Iterator<Item = (&'a str, i64)>) -> Value {
    amounts.map(|(name, amount)| (name, Resources::format_amount(name, amount))).collect()
}
