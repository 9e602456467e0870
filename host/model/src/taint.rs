//! Taints and tolerations.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Text;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum Effect {
    NoSchedule,
    PreferNoSchedule,
    NoExecute,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Taint {
    /// What tolerations match it by.
    pub key: String,
    /// What a toleration with the operator Equal must also match.
    #[serde(default, deserialize_with = "Text::string", skip_serializing_if = "String::is_empty")]
    pub value: String,
    /// What it does to pods that don't tolerate it.
    pub effect: Effect,
    /// When it was put on the node. Kept so that rewriting a node's taints doesn't restart its pods' toleration periods.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_added: Option<String>,
}

impl Taint {
    pub fn new(key: &str, value: &str, effect: Effect) -> Self {
        Self { key: key.into(), value: value.into(), effect, time_added: None }
    }

    pub fn no_schedule(key: &str, value: &str) -> Self {
        Self::new(key, value, Effect::NoSchedule)
    }

    /// A node holds at most one taint with a given key and effect.
    pub fn same_as(&self, other: &Self) -> bool {
        self.key == other.key && self.effect == other.effect
    }

    /// The first of each key and effect. The API server refuses a Node that has a second.
    pub fn distinct<'a>(taints: impl IntoIterator<Item = &'a Self>) -> Vec<Self> {
        let mut seen = std::collections::HashSet::new();
        taints.into_iter().filter(|taint| seen.insert((&taint.key, taint.effect))).cloned().collect()
    }

    pub fn tolerated_by(&self, tolerations: &[Toleration]) -> bool {
        tolerations.iter().any(|toleration| {
            toleration.effect.is_none_or(|effect| effect == self.effect)
                && (toleration.key.is_empty() || toleration.key == self.key)
                && toleration.value.as_ref().is_none_or(|value| *value == self.value)
        })
    }

    /// Whether it keeps a pod with these tolerations off the node.
    pub fn repels(&self, tolerations: &[Toleration]) -> bool {
        self.effect != Effect::PreferNoSchedule && !self.tolerated_by(tolerations)
    }
}

impl fmt::Display for Taint {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let equals = if self.value.is_empty() { "" } else { "=" };
        write!(formatter, "{}{equals}{}:{:?}", self.key, self.value, self.effect)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Toleration {
    /// Empty for any key.
    pub key: String,
    /// `None` for any value.
    pub value: Option<String>,
    /// `None` for any effect.
    pub effect: Option<Effect>,
}
