//! What the controller needs of Kubernetes. Reads arrive separately, as [`Change`](crate::Change)s.

use std::sync::Arc;

use async_trait::async_trait;
use serde_json::Value;

use crate::write::Target;
use crate::{Decoded, Kind};

/// Objects are named by key: `namespace/name`, or `name` alone.
#[async_trait]
pub trait Cluster: Send + Sync {
    /// Returns the object as it now is, where the API server gives it back.
    async fn send(&self, request: Request) -> Result<Option<Decoded>, ApiError>;

    /// The pods that are bound to a node now, which a watch may be slow to show.
    async fn pods_on(&self, node: &str) -> Result<Vec<Decoded>, ApiError>;

    /// The NodeClaims that exist now, or `only` the one with that name.
    async fn claims(&self, only: Option<&str>) -> Result<Vec<Decoded>, ApiError>;

    /// Sends changes to these ConfigMaps from now on. Watching them all would cost much memory and access.
    fn follow_config_maps(&self, keys: &[String]);
}

#[derive(Clone, Debug)]
pub enum Request {
    Create(Kind, Value),
    Patch(Kind, Arc<str>, Patch),
    /// Given a resource version, an object that has changed since is left alone.
    Delete {
        target: Target,
        version: Option<String>,
    },
    Evict(Target),
    /// A core/v1 Event.
    Publish(Value),
}

#[derive(Clone, Debug)]
pub enum Patch {
    Merge(Value),
    /// A merge patch of the status subresource.
    Status(Value),
    /// RFC 6902 operations.
    Json(Value),
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum ApiError {
    #[error("it no longer exists")]
    NotFound,
    /// The object changed since it was read, or already exists.
    #[error("it was changed by someone else")]
    Conflict,
    /// A PodDisruptionBudget forbids the eviction for now, or the server is shedding load.
    #[error("{0}")]
    NotNow(String),
    /// The server has refused it, as for lack of access or by an admission rule.
    #[error("{0}")]
    Rejected(String),
    /// A write may have been made all the same, or may yet be.
    #[error("{0}")]
    Failed(String),
}

/// A key's namespace, if it has one, and name.
pub fn split_key(key: &str) -> (Option<&str>, &str) {
    key.split_once('/').map_or((None, key), |(namespace, name)| (Some(namespace), name))
}
