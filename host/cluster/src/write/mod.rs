//! The writes that the controller makes, as typed values, and the requests that they stand for.

mod create;
mod edit;
mod status;

use std::fmt;
use std::sync::Arc;

use plimsoll_model::Taint;
use serde_json::{Value, json};

pub use create::{Event, NewClaim, NewConfigMap};
pub use edit::{Edit, Update};
pub use status::{OverriddenStatus, PolicyStatus, ShadowStatus, StatusEdit, StatusUpdate};

use crate::Kind;
use crate::api::{Patch, Request};
use crate::objects::{Meta, OwnerReference};

/// One object, and no later one of the same name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    pub kind: Kind,
    pub key: Arc<str>,
    pub uid: String,
}

impl Target {
    pub fn of(kind: Kind, meta: &Meta) -> Self {
        Self { kind, key: meta.key().into(), uid: meta.uid.clone() }
    }

    /// For an object that is deleted with this one.
    pub fn as_owner(&self, blocks_deletion: bool) -> OwnerReference {
        OwnerReference {
            api_version: self.kind.api_version().into(),
            kind: self.kind.name().into(),
            name: self.key.to_string(),
            uid: self.uid.clone(),
            controller: false,
            block_owner_deletion: blocks_deletion,
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{} {}", self.kind.name(), self.key)
    }
}

#[derive(Debug)]
pub enum Write {
    CreateClaim(Arc<NewClaim>),
    CreateConfigMap(NewConfigMap),
    Update(Update),
    UpdateStatus(StatusUpdate),
    /// Given a resource version, an object that has changed since is left alone.
    Delete {
        target: Target,
        version: Option<String>,
    },
    Evict(Target),
    Nominate {
        pod: Target,
        node: Arc<str>,
    },
    Tolerate {
        pod: Target,
        taint: Taint,
    },
    Publish(Event),
}

impl Write {
    /// The object that it changes, if that exists already.
    pub fn target(&self) -> Option<&Target> {
        match self {
            Self::CreateClaim(_) | Self::CreateConfigMap(_) | Self::Publish(_) => None,
            Self::Update(Update { target, .. })
            | Self::UpdateStatus(StatusUpdate { target, .. })
            | Self::Delete { target, .. }
            | Self::Evict(target)
            | Self::Nominate { pod: target, .. }
            | Self::Tolerate { pod: target, .. } => Some(target),
        }
    }

    pub fn into_request(self) -> Request {
        match self {
            Self::CreateClaim(claim) => Request::Create(Kind::NodeClaim, claim.to_json()),
            Self::CreateConfigMap(map) => Request::Create(Kind::ConfigMap, map.to_json()),
            Self::Update(update) => Request::Patch(update.target.kind, update.target.key.clone(), update.into_patch()),
            Self::UpdateStatus(update) => {
                Request::Patch(update.target.kind, update.target.key.clone(), update.into_patch())
            }
            Self::Delete { target, version } => Request::Delete { target, version },
            Self::Evict(pod) => Request::Evict(pod),
            Self::Nominate { pod, node } => {
                let patch = json!({"metadata": {"uid": pod.uid}, "status": {"nominatedNodeName": node}});
                Request::Patch(Kind::Pod, pod.key, Patch::Status(patch))
            }
            // As JSON, a taint is also the toleration for itself.
            Self::Tolerate { pod, taint } => {
                let operations = json!([
                    {"op": "test", "path": "/metadata/uid", "value": pod.uid},
                    {"op": "add", "path": "/spec/tolerations/-", "value": taint},
                ]);
                Request::Patch(Kind::Pod, pod.key, Patch::Json(operations))
            }
            Self::Publish(event) => Request::Publish(event.to_json()),
        }
    }
}

/// A stored record is JSON inside an annotation's text.
fn annotation(record: impl serde::Serialize) -> Value {
    json!(record).to_string().into()
}
