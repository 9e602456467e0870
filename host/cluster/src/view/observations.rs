//! What real nodes of a class have reported: those running now, and those remembered on the class.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use plimsoll_model::policy::Observation;
use plimsoll_model::{Hardware, NodeClass, Resources, names};

use super::View;
use crate::objects::{Node, NodeClaim, Object, Observed};

impl View<'_> {
    /// For each instance type, the node that offered least, unless it stands alone.
    pub(super) fn observations(&self, class: &NodeClass, stored: Option<&Observed>) -> Vec<Observation> {
        let same_images = |stored: &Observed| {
            class.images.is_empty() || class.images.iter().map(|image| &image.id).eq(&stored.images)
        };
        let remembered = stored.filter(|stored| stored.class == class.fingerprint && same_images(stored));
        let mut running = Vec::new();
        // By type and pool: the added resources that all of its settled nodes have.
        let mut common: BTreeMap<(String, Option<&str>), Resources> = BTreeMap::new();
        for (node, claim) in self.index.paired() {
            let Some((node, seen)) = node.and_then(|node| Some((node, self.observe(class, node, claim)?))) else {
                continue;
            };
            if claim.is_none_or(|claim| claim.is_initialized() && node.is_ready()) {
                let key = (seen.instance_type.clone(), node.meta.label(names::NODE_POOL));
                let shared = &mut common.entry(key).or_insert_with(|| node.allocatable.clone()).extended;
                shared.retain(|name, amount| {
                    *amount = node.allocatable.get(name).min(*amount);
                    *amount > 0 && (!Hardware::provides(name) || Hardware::is_shareable(name))
                });
            }
            running.push(seen);
        }
        let mut by_type: BTreeMap<String, Observation> = BTreeMap::new();
        let usual = usual_by_type(&running);
        let is_usual =
            |seen: &Observation| usual.get(&seen.instance_type).is_none_or(|usual| !falls_short(seen, *usual));
        for seen in remembered.into_iter().flat_map(|stored| stored.nodes.clone()).chain(running).filter(is_usual) {
            if by_type.get(&seen.instance_type).is_none_or(|kept| rank(&seen) < rank(kept)) {
                by_type.insert(seen.instance_type.clone(), seen);
            }
        }
        // A resource that was patched onto one node says nothing of the next.
        for (name, seen) in &mut by_type {
            let mut of_pools = common.iter().filter(|((kind, _), _)| kind == name).map(|(_, shared)| shared).peekable();
            if of_pools.peek().is_some() {
                seen.allocatable
                    .extended
                    .retain(|resource, _| Hardware::provides(resource) && !Hardware::is_shareable(resource));
                for (resource, &amount) in of_pools.flat_map(|shared| &shared.extended) {
                    let least = seen.allocatable.extended.entry(resource.clone()).or_insert(amount);
                    *least = amount.min(*least);
                }
            }
        }
        by_type.into_values().collect()
    }

    fn observe(
        &self,
        class: &NodeClass,
        node: &Object<Node>,
        claim: Option<&Object<NodeClaim>>,
    ) -> Option<Observation> {
        let class_name = match claim {
            Some(claim) => &claim.spec.node_class_ref.name,
            None => &self.index.pools.get(node.meta.label(names::NODE_POOL)?)?.node.node_class_ref.name,
        };
        let outdated = claim.is_some_and(|claim| {
            let image = &claim.status.image_id;
            let other_image = !class.images.is_empty()
                && !image.is_empty()
                && class.images.iter().all(|current| current.id != *image)
                && !self.live.is_some_and(|live| live.has_chosen(image));
            let other_class = claim
                .record
                .as_ref()
                .map_or(claim.status.conditions.is_true("Drifted"), |record| record.class != class.fingerprint);
            other_image || other_class
        });
        // Without its claim, a node in a live cluster is either about to get one or about to go.
        let stray = claim.is_none() && !self.is_offline();
        if *class_name != class.name
            || outdated
            || stray
            || node.capacity.memory_bytes == 0
            || node.capacity.millicores == 0
        {
            return None;
        }
        let option = claim.and_then(|claim| claim.option());
        let instance_type =
            option.map(|option| option.instance_type.as_str()).or(node.meta.label(names::INSTANCE_TYPE))?;
        Some(Observation {
            instance_type: instance_type.into(),
            capacity: Resources { extended: BTreeMap::new(), ..node.capacity.clone() },
            allocatable: node.allocatable.clone(),
            written: option.map(|option| Resources {
                pods: option.kubelet.max_pods.into(),
                ..option.kubelet.held_back(&node.capacity)
            }),
        })
    }
}

/// A node that offers this much less than all the others of its type has a quirk of its own.
const QUIRK_PERCENT: i64 = 5;

/// Its CPU and memory, before what we reserved.
fn offered(seen: &Observation) -> [i64; 2] {
    [names::CPU, names::MEMORY]
        .map(|name| seen.allocatable.get(name) + seen.written.as_ref().map_or(0, |written| written.get(name)))
}

/// For each type with three nodes or more, what the second poorest offers.
fn usual_by_type(running: &[Observation]) -> BTreeMap<String, [i64; 2]> {
    let mut by_type: BTreeMap<&str, Vec<&Observation>> = BTreeMap::new();
    for seen in running {
        by_type.entry(&seen.instance_type).or_default().push(seen);
    }
    let usual = |(name, mut all): (&str, Vec<&Observation>)| {
        // Those whose settings are known are the ones that get kept, and the others don't compare with them.
        if all.iter().any(|seen| seen.written.is_some()) {
            all.retain(|seen| seen.written.is_some());
        }
        let second = |at: usize| *all.iter().map(|seen| offered(seen)[at]).collect::<Vec<_>>().select_nth_unstable(1).1;
        (all.len() >= 3).then(|| (name.to_owned(), [0, 1].map(second)))
    };
    by_type.into_iter().filter_map(usual).collect()
}

fn falls_short(seen: &Observation, usual: [i64; 2]) -> bool {
    offered(seen).into_iter().zip(usual).any(|(own, usual)| own < usual - usual / 100 * QUIRK_PERCENT)
}

/// Lowest for the observation to keep: one whose settings are known, then the one that left least.
fn rank(seen: &Observation) -> impl Ord + use<> {
    let mut before_our_reservations = seen.allocatable.clone();
    before_our_reservations += &seen.written.clone().unwrap_or_default();
    let Resources { millicores, memory_bytes, disk_bytes, extended, .. } = before_our_reservations;
    (seen.written.is_none(), millicores, memory_bytes, disk_bytes, Reverse(extended.len()))
}
