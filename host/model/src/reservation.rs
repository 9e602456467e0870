//! Capacity reservations: instances of one type in one zone that are paid for whether or not they run.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{AmiFamily, CapacityType, Labels, Node, NodeClass, SelectorTerm, Text, Time, names};

/// EC2 begins to take a block's instances back 30 minutes before its end.
const BLOCK_NOTICE: Duration = Duration::from_secs(40 * 60);

/// Reads and writes as in a Region document.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Reservation {
    pub id: String,
    pub instance_type: String,
    pub zone: String,
    /// How many more instances it has room for.
    pub available: u32,
    #[serde(default, rename = "type")]
    pub kind: ReservationKind,
    #[serde(default)]
    pub interruptible: bool,
    pub end_time: Option<Time>,
    #[serde(default, deserialize_with = "Text::map")]
    pub tags: Labels,
    #[serde(default, rename = "ownerID", deserialize_with = "Text::string")]
    pub owner: String,
    /// It takes only instances that name it.
    #[serde(default)]
    pub targeted: bool,
    #[serde(default)]
    pub windows: bool,
    #[serde(default)]
    pub dedicated: bool,
    /// The name of the one that it is in.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub placement_group: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ReservationKind {
    #[default]
    Default,
    CapacityBlock,
}

impl ReservationKind {
    pub fn label(self) -> &'static str {
        match self {
            Self::Default => "default",
            Self::CapacityBlock => "capacity-block",
        }
    }
}

impl Reservation {
    pub fn match_criteria(&self) -> &'static str {
        if self.targeted { "targeted" } else { "open" }
    }

    /// Whether it is a block whose nodes must go now.
    pub fn is_expiring(&self, now: Time) -> bool {
        self.kind == ReservationKind::CapacityBlock && self.end_time.is_some_and(|end| now + BLOCK_NOTICE >= end)
    }

    pub fn takes_launches(&self, now: Time) -> bool {
        !self.is_expiring(now) && self.end_time.is_none_or(|end| now < end)
    }

    /// Those of its nodes.
    pub fn labels(&self) -> [(String, String); 3] {
        let values = [self.id.clone(), self.kind.label().into(), self.interruptible.to_string()];
        std::array::from_fn(|index| (names::RESERVATION_LABELS[index].into(), values[index].clone()))
    }
}

#[derive(Clone, Debug, Default)]
pub struct ReservationTerm {
    pub named: SelectorTerm,
    pub owner: Option<String>,
    pub match_criteria: Option<String>,
}

impl NodeClass {
    pub fn selects_reservation(&self, reservation: &Reservation) -> bool {
        let matches = |ReservationTerm { named, owner, match_criteria }: &ReservationTerm| {
            let is_by_criteria_alone = named.id.is_none() && named.tags.is_empty() && match_criteria.is_some();
            (is_by_criteria_alone || named.matches(&reservation.id, &reservation.tags))
                && owner.as_ref().is_none_or(|owner| *owner == reservation.owner)
                && match_criteria.as_ref().is_none_or(|criteria| criteria == reservation.match_criteria())
        };
        self.reservation_terms.iter().any(matches)
            && reservation.windows == matches!(self.family, AmiFamily::Windows(_))
    }

    /// A launch and its reservation must be in the same placement group, or both in none.
    pub fn can_launch_into(&self, reservation: &Reservation) -> bool {
        self.selects_reservation(reservation)
            && reservation.placement_group.as_ref() == self.placement_group.as_ref().map(|group| &group.name)
    }
}

/// One reading of the account's active reservations.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Reservations {
    pub all: Vec<Reservation>,
    /// The cluster's instances just before that, each with its reservation. `None` where the counts include them all.
    pub instances: Option<BTreeMap<String, Option<String>>>,
}

impl Reservations {
    pub fn get(&self, id: &str) -> Option<&Reservation> {
        self.all.iter().find(|reservation| reservation.id == id)
    }

    pub fn of(&self, node: &Node) -> Option<&Reservation> {
        self.get(node.label(names::RESERVATION)?)
    }

    /// For each: its count, less the nodes that the count may not show yet.
    pub fn free_slots(&self, nodes: &[Node]) -> Vec<u32> {
        self.all.iter().map(|each| each.available.saturating_sub(self.uncounted(each, nodes))).collect()
    }

    /// Whether it lacks room for its nodes even if each listed instance that no node names is one of theirs.
    pub fn is_overdrawn(&self, reservation: &Reservation, nodes: &[Node]) -> bool {
        let members = self.instances.iter().flatten().filter(|(_, id)| id.as_ref() == Some(&reservation.id));
        let unnamed = members.filter(|(instance, _)| nodes.iter().all(|node| node.instance.as_ref() != Some(instance)));
        self.uncounted(reservation, nodes) > reservation.available.saturating_add(unnamed.count() as u32)
    }

    fn uncounted(&self, reservation: &Reservation, nodes: &[Node]) -> u32 {
        let is_listed = |instance: &String| self.instances.as_ref().is_none_or(|listed| listed.contains_key(instance));
        let own = nodes.iter().filter(|node| node.label(names::RESERVATION) == Some(&reservation.id));
        own.filter(|node| !node.instance.as_ref().is_some_and(is_listed)).count() as u32
    }
}

/// What a launch names.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ReservationTarget {
    pub id: String,
    pub kind: ReservationKind,
    pub interruptible: bool,
}

impl ReservationTarget {
    /// From the labels of a node or its claim.
    pub fn of(labels: &Labels) -> Option<Self> {
        let label = |key| labels.get(key).map(String::as_str);
        let [id, kind, interruptible] = names::RESERVATION_LABELS.map(label);
        let is_block = kind == Some(ReservationKind::CapacityBlock.label());
        Some(Self {
            id: id.filter(|_| label(names::CAPACITY_TYPE) == Some(CapacityType::Reserved.label()))?.into(),
            kind: if is_block { ReservationKind::CapacityBlock } else { ReservationKind::Default },
            interruptible: interruptible == Some("true"),
        })
    }
}
