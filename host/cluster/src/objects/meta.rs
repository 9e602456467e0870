//! Metadata and conditions, which every kind shares.

use std::sync::{Arc, LazyLock};

use plimsoll_model::{Labels, Text, Time};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Meta {
    #[serde(deserialize_with = "Text::string")]
    pub name: String,
    /// Empty for a cluster-scoped object.
    #[serde(deserialize_with = "namespace")]
    pub namespace: String,
    pub uid: String,
    #[serde(deserialize_with = "Text::string")]
    pub resource_version: String,
    pub generation: i64,
    /// Shared, since every snapshot holds every node's.
    #[serde(deserialize_with = "labels")]
    pub labels: Arc<Labels>,
    #[serde(deserialize_with = "annotations")]
    pub annotations: Labels,
    pub finalizers: Vec<String>,
    pub owner_references: Vec<OwnerReference>,
    #[serde(rename = "creationTimestamp")]
    pub created: Option<Time>,
    #[serde(rename = "deletionTimestamp")]
    pub deleted: Option<Time>,
}

static NO_LABELS: LazyLock<Arc<Labels>> = LazyLock::new(Arc::default);

impl Default for Meta {
    fn default() -> Self {
        Self {
            name: String::new(),
            namespace: "default".into(),
            uid: String::new(),
            resource_version: String::new(),
            generation: 0,
            labels: NO_LABELS.clone(),
            annotations: Labels::new(),
            finalizers: Vec::new(),
            owner_references: Vec::new(),
            created: None,
            deleted: None,
        }
    }
}

fn namespace<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    Text::string(deserializer).map(|name| if name.is_empty() { "default".into() } else { name })
}

fn labels<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Arc<Labels>, D::Error> {
    Text::map(deserializer).map(Arc::new)
}

fn annotations<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Labels, D::Error> {
    let mut annotations = Text::map(deserializer)?;
    // It holds a second copy of the whole object.
    annotations.remove("kubectl.kubernetes.io/last-applied-configuration");
    Ok(annotations)
}

impl Meta {
    pub fn key(&self) -> String {
        if self.namespace.is_empty() { self.name.clone() } else { format!("{}/{}", self.namespace, self.name) }
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels.get(key).map(String::as_str)
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.get(key).map(String::as_str)
    }

    pub fn has_finalizer(&self, name: &str) -> bool {
        self.finalizers.iter().any(|own| own == name)
    }

    /// Drops what describes an object, and keeps what identifies it.
    pub(crate) fn strip(&mut self) {
        (self.labels, self.annotations, self.owner_references) = (NO_LABELS.clone(), Labels::new(), Vec::new());
    }

    pub(crate) fn is_newer_than(&self, other: &Self) -> bool {
        let version = |meta: &Self| meta.resource_version.parse::<u128>().ok();
        version(self).zip(version(other)).is_some_and(|(own, other)| own > other)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct OwnerReference {
    pub api_version: String,
    pub kind: String,
    pub name: String,
    pub uid: String,
    pub controller: bool,
    pub block_owner_deletion: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Condition {
    #[serde(rename = "type")]
    pub kind: String,
    #[serde(deserialize_with = "Text::string")]
    pub status: String,
    pub reason: String,
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_transition_time: Option<Time>,
    pub observed_generation: i64,
}

impl Condition {
    pub fn is_true(&self) -> bool {
        self.status.eq_ignore_ascii_case("true")
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Conditions(pub Vec<Condition>);

impl Conditions {
    pub fn get(&self, kind: &str) -> Option<&Condition> {
        self.0.iter().find(|condition| condition.kind == kind)
    }

    pub fn is_true(&self, kind: &str) -> bool {
        self.get(kind).is_some_and(Condition::is_true)
    }

    pub fn true_since(&self, kind: &str) -> Option<Time> {
        self.get(kind).filter(|condition| condition.is_true())?.last_transition_time
    }

    /// A condition's time changes only with its status, which is `Unknown` where `holds` is `None`.
    pub fn put(
        &mut self,
        kind: &str,
        holds: Option<bool>,
        (reason, message): (&str, &str),
        generation: i64,
        now: Time,
    ) {
        let status = holds.map_or("Unknown", |holds| if holds { "True" } else { "False" });
        let unchanged = self.get(kind).filter(|old| old.status == status);
        let condition = Condition {
            kind: kind.into(),
            status: status.into(),
            reason: reason.into(),
            message: message.into(),
            last_transition_time: unchanged.and_then(|old| old.last_transition_time).or(Some(now)),
            observed_generation: generation,
        };
        match self.0.iter_mut().find(|old| old.kind == kind) {
            Some(old) => *old = condition,
            None => self.0.push(condition),
        }
    }
}

/// An object of which only the metadata matters.
#[derive(Clone, Debug)]
pub struct MetaOnly;

impl super::Read for MetaOnly {
    fn read(json: &str) -> Result<(Meta, Self), String> {
        super::parse::<super::Parts<Option<super::Ignored>>>(json).map(|parts| (parts.metadata, Self))
    }
}
