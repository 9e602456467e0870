//! Writes to the cluster. Each reply goes into the index at once, so the next decision sees it.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures::StreamExt;
use plimsoll_cluster::api::{ApiError, Patch};
use plimsoll_cluster::objects::{Meta, OwnerReference};
use plimsoll_cluster::{Change, Decoded, Kind};
use plimsoll_model::{Taint, names};
use serde_json::{Value, json};

use crate::{CONCURRENCY, Controller};

/// Writes whose objects are held at once. Each is whole until it is in the index.
pub const WAVE: usize = 8 * CONCURRENCY;

/// Runs calls a few at a time, and returns their results in order.
pub async fn concurrently<T>(calls: impl IntoIterator<Item = impl Future<Output = T>>) -> Vec<T> {
    futures::stream::iter(calls).buffered(CONCURRENCY).collect().await
}

/// A merge patch replaces a list whole, so one that changes a list must fail if the object has changed.
pub fn guarded(meta: &Meta, mut patch: Value) -> Patch {
    patch["metadata"]["resourceVersion"] = json!(meta.resource_version);
    Patch::Merge(patch)
}

/// Conditions are such a list, and a call that arrives late must not take a node back to an earlier stage.
pub fn guarded_status(meta: &Meta, status: Value) -> Patch {
    Patch::Status(json!({"metadata": {"resourceVersion": meta.resource_version}, "status": status}))
}

/// Makes a patch fail on a later object of the same name, such as a StatefulSet's next pod.
fn pinned(meta: Option<&Meta>, mut patch: Patch) -> Patch {
    match (meta, &mut patch) {
        (Some(meta), Patch::Merge(fields) | Patch::Status(fields)) => fields["metadata"]["uid"] = json!(meta.uid),
        (Some(meta), Patch::Json(Value::Array(operations))) => {
            operations.insert(0, json!({"op": "test", "path": "/metadata/uid", "value": meta.uid}))
        }
        _ => {}
    }
    patch
}

pub fn without_finalizer(meta: &Meta) -> Patch {
    let others: Vec<_> = meta.finalizers.iter().filter(|name| *name != names::TERMINATION_FINALIZER).collect();
    guarded(meta, json!({"metadata": {"finalizers": others}}))
}

pub fn owner(kind: Kind, meta: &Meta) -> OwnerReference {
    let (api_version, kind) = (kind.api_version().into(), kind.name().into());
    OwnerReference {
        api_version,
        kind,
        name: meta.name.clone(),
        uid: meta.uid.clone(),
        controller: false,
        block_owner_deletion: true,
    }
}

impl Controller {
    /// Returns whether the write was made.
    pub(crate) fn absorb(&mut self, kind: Kind, key: &str, doing: &str, reply: Result<String, ApiError>) -> bool {
        match reply {
            // The watch is about to bring the news, and the next step will act on it.
            Err(ApiError::NotFound | ApiError::Conflict) => false,
            reply => {
                if matches!(reply, Err(ApiError::Failed(_))) {
                    self.unsure.note(kind, key);
                }
                let Some(json) = self.retries.note(key, doing, reply, self.now) else { return false };
                self.index.apply(Change::Applied(Box::new(Decoded::from_json(kind, &json))));
                true
            }
        }
    }

    pub(crate) async fn patch(&mut self, kind: Kind, key: &str, doing: &str, patch: Patch) -> bool {
        let reply = self.cluster.patch(kind, key, pinned(self.index.meta(kind, key), patch)).await;
        self.absorb(kind, key, doing, reply)
    }

    /// Returns how many were made.
    pub(crate) async fn patch_all(&mut self, kind: Kind, doing: &str, patches: Vec<(Arc<str>, Patch)>) -> usize {
        let (mut patches, mut made) = (patches.into_iter().peekable(), 0);
        while patches.peek().is_some() {
            let (cluster, wave) = (&self.cluster, patches.by_ref().take(WAVE));
            let wave = wave.map(|(key, patch)| (pinned(self.index.meta(kind, &key), patch), key));
            let calls = wave.map(|(patch, key)| async move { (cluster.patch(kind, &key, patch).await, key) });
            for (reply, key) in concurrently(calls).await {
                made += usize::from(self.absorb(kind, &key, doing, reply));
            }
        }
        made
    }

    /// Returns whether the object is now being deleted, or gone. Given a version, one that has changed is left alone.
    pub(crate) async fn delete(&mut self, kind: Kind, key: &str, version: Option<&str>) -> bool {
        let Some(meta) = self.index.meta(kind, key) else { return true };
        let reply = match self.cluster.delete(kind, key, &meta.uid, version).await {
            Err(ApiError::NotFound) => Ok(()),
            Err(ApiError::Conflict) => return false,
            reply => reply.inspect_err(|_| self.unsure.note(kind, key)),
        };
        self.retries.note(key, "delete it", reply, self.now).is_some()
    }

    /// Reads these nodes' pods afresh before something that can't be undone, and returns the nodes that it could read.
    pub(crate) async fn reread_pods(&mut self, nodes: Vec<Arc<str>>) -> BTreeSet<Arc<str>> {
        let replies = concurrently(nodes.iter().map(|node| self.cluster.pods_on(node))).await;
        let mut read = BTreeSet::new();
        for (node, reply) in nodes.into_iter().zip(replies) {
            if let Some(pods) = self.retries.note(&node, "list its pods", reply, self.now) {
                pods.into_iter().for_each(|pod| self.index.apply(Change::Applied(Box::new(pod))));
                read.insert(node);
            }
        }
        read
    }

    /// Adds the taint or, given only a key, removes it. Returns whether the node is now as asked.
    pub(crate) async fn set_taint(&mut self, node: &str, key: &str, taint: Option<Taint>) -> bool {
        let Some(object) = self.index.nodes.get(node) else { return false };
        if object.has_taint(key) == taint.is_some() {
            return true;
        }
        let taints: Vec<Taint> = object.taints.iter().filter(|own| own.key != key).cloned().chain(taint).collect();
        let patch = guarded(&object.meta, json!({"spec": {"taints": taints}}));
        self.patch(Kind::Node, node, "change its taints", patch).await
    }
}
