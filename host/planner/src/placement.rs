//! What the placement groups hold, and so where they take another node.

use std::collections::BTreeMap;

use plimsoll_model::{PlacementGroup, Snapshot, Strategy, names};

/// By group and zone: the partition of each node there. Leaving nodes count, since they are still running.
#[derive(Clone, Default)]
pub struct Placements<'a>(BTreeMap<(&'a str, &'a str), Vec<Option<u32>>>);

impl<'a> Placements<'a> {
    pub fn of(snapshot: &'a Snapshot) -> Self {
        let mut placements = Self::default();
        if snapshot.pools.iter().any(|pool| pool.class.placement_group.is_some()) {
            for node in &snapshot.nodes {
                if let Some(place) = node.label(names::PLACEMENT_GROUP).zip(node.label(names::ZONE)) {
                    let partition = node.label(names::PARTITION).and_then(|number| number.parse().ok());
                    placements.0.entry(place).or_default().push(partition);
                }
            }
        }
        placements
    }

    /// Why the group takes no more nodes in this zone.
    pub fn obstacle(&self, group: &'a PlacementGroup, zone: &'a str) -> Option<String> {
        let PlacementGroup { id, strategy, .. } = group;
        match strategy {
            Strategy::Cluster => {
                let (_, taken) = self.0.keys().find(|(own, other)| own == id && *other != zone)?;
                Some(format!("placement group {id} keeps all of its nodes in {taken}"))
            }
            Strategy::Spread => {
                let most = PlacementGroup::MAX_APART;
                let is_full = self.0.get(&(id.as_str(), zone))?.len() >= most as usize;
                is_full.then(|| format!("placement group {id} has the {most} nodes that EC2 allows it in {zone}"))
            }
            Strategy::Partition | Strategy::Other => None,
        }
    }

    /// Counts a node, and returns its partition: the one that it needs, or else the emptiest.
    pub fn add(&mut self, group: &'a PlacementGroup, zone: &'a str, needed: Option<u32>) -> Option<u32> {
        let members = self.0.entry((&group.id, zone)).or_default();
        let size = |number: &u32| members.iter().filter(|own| **own == Some(*number)).count();
        let partition = needed.or_else(|| (1..=group.partitions).min_by_key(size));
        members.push(partition);
        partition
    }
}
