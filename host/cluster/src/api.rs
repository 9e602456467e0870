//! What the controller needs of Kubernetes. Reads arrive separately, as [`Change`](crate::Change)s.

use async_trait::async_trait;
use serde_json::Value;

use crate::{Decoded, Kind};

/// Objects are named by key: `namespace/name`, or `name` alone. Writes return the object as it now is, in JSON.
#[async_trait]
pub trait Cluster: Send + Sync {
    async fn create(&self, kind: Kind, object: Value) -> Result<String, ApiError>;

    async fn patch(&self, kind: Kind, key: &str, patch: Patch) -> Result<String, ApiError>;

    /// Deletes the object only if it still has this uid and, given one, this resource version.
    async fn delete(&self, kind: Kind, key: &str, uid: &str, version: Option<&str>) -> Result<(), ApiError>;

    /// Evicts the pod only if it still has this uid.
    async fn evict(&self, pod: &str, uid: &str) -> Result<(), ApiError>;

    /// The pods that are bound to a node now, which a watch may be slow to show.
    async fn pods_on(&self, node: &str) -> Result<Vec<Decoded>, ApiError>;

    /// The NodeClaims that exist now, or `only` the one with that name.
    async fn claims(&self, only: Option<&str>) -> Result<Vec<Decoded>, ApiError>;

    /// Creates a core/v1 Event.
    async fn publish(&self, event: Value) -> Result<(), ApiError>;

    /// Sends changes to these ConfigMaps from now on. Watching them all would cost much memory and access.
    fn follow_config_maps(&self, keys: &[String]);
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
    /// A write may have been made all the same, or may yet be.
    #[error("{0}")]
    Failed(String),
}

/// A key's namespace, if it has one, and name.
pub fn split_key(key: &str) -> (Option<&str>, &str) {
    key.split_once('/').map_or((None, key), |(namespace, name)| (Some(namespace), name))
}
