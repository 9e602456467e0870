//! Changes to an object's metadata, taints or data.

use plimsoll_model::{Labels, Origin, Taint, Time, names};
use serde_json::{Value, json};

use super::{Target, annotation};
use crate::Kind;
use crate::api::Patch;
use crate::objects::{LaunchRecord, Meta, Node, Object, Observed, OwnerReference, RemovalRecord};

#[derive(Clone, Debug, PartialEq)]
pub enum Edit {
    AddLabels(Labels),
    RemoveLabel(&'static str),
    AddAnnotations(Labels),
    RemoveAnnotation(String),
    /// One with the same key and effect stays as it is.
    AddTaint(Taint),
    RemoveTaint(&'static str),
    AddFinalizer(&'static str),
    RemoveFinalizer(&'static str),
    /// It replaces any other owner of its kind.
    SetOwner(OwnerReference),
    SetDeadline(Time),
    /// Of a Deployment, so that the pod with this UID is replaced.
    RestartRollout {
        pod: String,
        at: Time,
    },
    RecordLaunch(LaunchRecord),
    RecordOrigin(Origin),
    RecordRemoval(Option<RemovalRecord>),
    RecordObserved(Option<Observed>),
    /// Of a ConfigMap. Binary data is in base64, and `None` removes the entry.
    SetData {
        key: &'static str,
        text: String,
    },
    SetBinaryData {
        key: &'static str,
        base64: Option<String>,
    },
}

impl Edit {
    pub fn label(key: &str, value: &str) -> Self {
        Self::AddLabels([(key.into(), value.into())].into())
    }
}

/// Edits to one object, with the lists that it had when they were decided on.
#[derive(Debug)]
pub struct Update {
    pub target: Target,
    pub edits: Vec<Edit>,
    version: String,
    finalizers: Vec<String>,
    owners: Vec<OwnerReference>,
    taints: Vec<Taint>,
}

impl Update {
    pub fn of_node(node: &Object<Node>, edits: impl Into<Vec<Edit>>) -> Self {
        Self { taints: node.taints.clone(), ..Self::new(Kind::Node, &node.meta, edits) }
    }

    /// For any kind but Node.
    pub fn new(kind: Kind, meta: &Meta, edits: impl Into<Vec<Edit>>) -> Self {
        Self {
            target: Target::of(kind, meta),
            edits: edits.into(),
            version: meta.resource_version.clone(),
            finalizers: meta.finalizers.clone(),
            owners: meta.owner_references.clone(),
            taints: Vec::new(),
        }
    }

    pub(super) fn into_patch(self) -> Patch {
        let Self { target, edits, version, mut finalizers, mut owners, mut taints } = self;
        let mut patch = json!({"metadata": {"uid": target.uid}});
        if edits.iter().any(needs_version) {
            patch["metadata"]["resourceVersion"] = version.into();
        }
        for edit in edits {
            let change = match edit {
                Edit::AddLabels(labels) => json!({"metadata": {"labels": labels}}),
                Edit::AddAnnotations(annotations) => json!({"metadata": {"annotations": annotations}}),
                Edit::RemoveLabel(key) => json!({"metadata": {"labels": {key: null}}}),
                Edit::RemoveAnnotation(key) => annotate(&key, None),
                Edit::AddTaint(taint) => {
                    taints = Taint::distinct(taints.iter().chain([&taint]));
                    json!({"spec": {"taints": taints}})
                }
                Edit::RemoveTaint(key) => {
                    taints.retain(|taint| taint.key != key);
                    json!({"spec": {"taints": taints}})
                }
                Edit::AddFinalizer(name) => {
                    finalizers.retain(|other| other != name);
                    finalizers.push(name.into());
                    json!({"metadata": {"finalizers": finalizers}})
                }
                Edit::RemoveFinalizer(name) => {
                    finalizers.retain(|other| other != name);
                    json!({"metadata": {"finalizers": finalizers}})
                }
                Edit::SetOwner(owner) => {
                    owners.retain(|other| other.kind != owner.kind);
                    owners.push(owner);
                    json!({"metadata": {"ownerReferences": owners}})
                }
                Edit::SetDeadline(time) => annotate(names::TERMINATION_DEADLINE, Some(json!(time))),
                Edit::RestartRollout { pod, at } => {
                    let annotations = json!({names::RESTARTED_AT: at, names::SURGED_FOR: pod});
                    json!({"spec": {"template": {"metadata": {"annotations": annotations}}}})
                }
                Edit::RecordLaunch(record) => annotate(names::LAUNCH_RECORD, Some(annotation(record))),
                Edit::RecordOrigin(origin) => annotate(names::ORIGIN, Some(annotation(origin))),
                Edit::RecordRemoval(record) => annotate(names::REMOVAL, record.map(annotation)),
                Edit::RecordObserved(observed) => annotate(names::OBSERVED, observed.map(annotation)),
                Edit::SetData { key, text } => json!({"data": {key: text}}),
                Edit::SetBinaryData { key, base64 } => json!({"binaryData": {key: base64}}),
            };
            combine(&mut patch, change);
        }
        Patch::Merge(patch)
    }
}

fn annotate(key: &str, value: Option<Value>) -> Value {
    json!({"metadata": {"annotations": {key: value}}})
}

/// Unlike applying a merge patch, this keeps its nulls, which are what remove fields.
fn combine(patch: &mut Value, change: Value) {
    match change {
        Value::Object(fields) => {
            if !patch.is_object() {
                *patch = json!({});
            }
            for (name, field) in fields {
                combine(&mut patch[name], field);
            }
        }
        value => *patch = value,
    }
}

/// A merge patch replaces a list whole, and a record that arrives late must not undo a later one.
fn needs_version(edit: &Edit) -> bool {
    match edit {
        Edit::AddTaint(_)
        | Edit::RemoveTaint(_)
        | Edit::AddFinalizer(_)
        | Edit::RemoveFinalizer(_)
        | Edit::SetOwner(_)
        | Edit::RestartRollout { .. }
        | Edit::RecordOrigin(_)
        | Edit::RecordRemoval(_) => true,
        Edit::AddLabels(_)
        | Edit::RemoveLabel(_)
        | Edit::AddAnnotations(_)
        | Edit::RemoveAnnotation(_)
        | Edit::SetDeadline(_)
        | Edit::RecordLaunch(_)
        | Edit::RecordObserved(_)
        | Edit::SetData { .. }
        | Edit::SetBinaryData { .. } => false,
    }
}
