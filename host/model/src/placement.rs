//! Placement groups, by which EC2 keeps instances close together or apart.

use serde::{Deserialize, Serialize};

use crate::{Labels, names};

/// Reads and writes as in a Region document.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PlacementGroup {
    pub id: String,
    #[serde(default)]
    pub name: String,
    pub strategy: Strategy,
    /// They are numbered from one.
    #[serde(default)]
    pub partitions: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Strategy {
    /// All of its instances are in one zone.
    Cluster,
    Partition,
    Spread,
    /// One that leaves a plan free.
    Other,
}

impl PlacementGroup {
    /// EC2's limit on a spread group's instances in one zone, and on a group's partitions.
    pub const MAX_APART: u32 = 7;
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct GroupSelector {
    pub id: Option<String>,
    pub name: Option<String>,
}

impl GroupSelector {
    pub fn find<'a>(&self, groups: impl IntoIterator<Item = &'a PlacementGroup>) -> FoundGroup {
        let is_named = |group: &&PlacementGroup| match &self.id {
            Some(id) => *id == group.id,
            None => self.name.as_ref() == Some(&group.name),
        };
        groups.into_iter().find(is_named).cloned().ok_or(GroupFault::NotFound)
    }
}

pub type FoundGroup = Result<PlacementGroup, GroupFault>;

/// Reads on from a class's name.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum GroupFault {
    #[error("selects no placement group")]
    NotFound,
    #[error("selects a placement group that can't be read: {0}")]
    Unreadable(String),
}

/// What a launch names.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PlacementTarget {
    pub group: String,
    pub partition: Option<u32>,
}

impl PlacementTarget {
    /// From the labels of a node or its claim.
    pub fn of(labels: &Labels) -> Option<Self> {
        let partition = labels.get(names::PARTITION).and_then(|number| number.parse().ok());
        Some(Self { group: labels.get(names::PLACEMENT_GROUP)?.clone(), partition })
    }
}
