//! Kubernetes events, each also logged. A repeat is dropped, and a flood is published a little at a time.

use std::collections::{BTreeMap, VecDeque};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::time::Duration;

use plimsoll_cluster::Kind;
use plimsoll_model::Time;
use serde_json::{Value, json};

use crate::Controller;
use crate::writes::concurrently;

const REPEAT_AFTER: Duration = Duration::from_secs(600);
/// A message whose numbers keep changing is still said no more often than this.
const REWORD_AFTER: Duration = Duration::from_secs(30);
const PER_STEP: usize = 32;
const MOST_QUEUED: usize = 2000;
/// The API server's limit.
const MOST_MESSAGE_BYTES: usize = 1024;

#[derive(Default)]
pub struct Events {
    /// As JSON, which takes a tenth of the memory.
    queue: VecDeque<String>,
    /// A burst of pods must not hold up news of nodes.
    about_pods: VecDeque<String>,
    /// By the hash of an object and a reason: that of the last message, and its time.
    said: BTreeMap<u64, (u64, Time)>,
}

impl Events {
    pub fn has_backlog(&self) -> bool {
        !self.queue.is_empty() || !self.about_pods.is_empty()
    }
}

impl Controller {
    pub(crate) fn inform(&mut self, kind: Kind, key: &str, reason: &str, message: String) {
        self.event("Normal", kind, key, reason, message);
    }

    pub(crate) fn warn(&mut self, kind: Kind, key: &str, reason: &str, message: String) {
        self.event("Warning", kind, key, reason, message);
    }

    fn event(&mut self, severity: &str, kind: Kind, key: &str, reason: &str, mut message: String) {
        let per_pod = kind == Kind::Pod;
        if per_pod && self.events.about_pods.len() >= MOST_QUEUED {
            return;
        }
        let Some(meta) = self.index.meta(kind, key) else { return };
        message.truncate(message.floor_char_boundary(MOST_MESSAGE_BYTES));
        let hasher = BuildHasherDefault::<DefaultHasher>::default();
        let (topic, words) = (hasher.hash_one((kind, key, reason)), hasher.hash_one(&message));
        let fresh = |&(said, at): &(u64, Time)| self.now < at + if said == words { REPEAT_AFTER } else { REWORD_AFTER };
        if self.events.said.get(&topic).is_some_and(fresh) {
            return;
        }
        match severity {
            _ if per_pod && severity == "Normal" => {
                tracing::debug!(kind = kind.name(), name = key, reason, "{message}")
            }
            "Normal" => tracing::info!(kind = kind.name(), name = key, reason, "{message}"),
            _ => tracing::warn!(kind = kind.name(), name = key, reason, "{message}"),
        }
        if self.settings.dry_run {
            return self.events.said.extend([(topic, (words, self.now))]);
        }
        let event = json!({
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {
                "name": format!("{}.{:016x}", &meta.name[..meta.name.floor_char_boundary(200)], self.random.u64(..)),
                "namespace": if meta.namespace.is_empty() { "default" } else { &meta.namespace },
            },
            "involvedObject": {
                "apiVersion": kind.api_version(),
                "kind": kind.name(),
                "namespace": meta.namespace,
                "name": meta.name,
                "uid": meta.uid,
            },
            "type": severity,
            "reason": reason,
            "message": message,
            "source": {"component": "plimsoll"},
            "firstTimestamp": self.now,
            "lastTimestamp": self.now,
            "count": 1,
        });
        let queue = if per_pod { &mut self.events.about_pods } else { &mut self.events.queue };
        queue.push_back(event.to_string());
        self.events.said.insert(topic, (words, self.now));
    }

    pub(crate) async fn publish_events(&mut self) {
        if self.is_due("forget events", REPEAT_AFTER) {
            self.events.said.retain(|_, (_, at)| self.now < *at + REPEAT_AFTER);
        }
        let Events { queue, about_pods, .. } = &mut self.events;
        let due = std::iter::from_fn(|| queue.pop_front().or_else(|| about_pods.pop_front())).take(PER_STEP);
        let due: Vec<Value> = due.filter_map(|event| serde_json::from_str(&event).ok()).collect();
        if let Some(error) = concurrently(due.into_iter().map(|event| self.cluster.publish(event)))
            .await
            .into_iter()
            .find_map(Result::err)
        {
            tracing::warn!(%error, "can't publish an event");
        }
    }
}
