//! The NodeOverlays in force.

use std::collections::BTreeMap;
use std::sync::Arc;

use plimsoll_model::{InstanceType, Operator, Overlay, Overlays, PriceChange, Region, Requirement, names};

use super::View;

impl View<'_> {
    /// Also, by each overlay that is dropped, the one that it conflicts with.
    pub fn overlays(&self) -> (Overlays, BTreeMap<Arc<str>, Arc<str>>) {
        let all = self.index.overlays.iter().filter(|_| self.index.features.node_overlay);
        let mut all: Vec<_> = all.map(|(name, object)| (name, &object.overlay)).collect();
        // Of equal weights, the later name wins.
        all.sort_by_key(|&(name, overlay)| std::cmp::Reverse((overlay.weight, name)));
        let (mut kept, mut dropped) = (Vec::<(&Arc<str>, &Overlay)>::new(), BTreeMap::new());
        for (name, overlay) in all {
            match kept.iter().find(|(_, other)| self.conflict(overlay, other)) {
                Some(&(winner, _)) => drop(dropped.insert(name.clone(), winner.clone())),
                None => kept.push((name, overlay)),
            }
        }
        (Overlays(kept.into_iter().map(|(_, overlay)| overlay.clone()).collect()), dropped)
    }

    /// A type of no known price can be launched on demand once an overlay names it and sets one.
    pub(super) fn region_priced_by(&self, overlays: &Overlays) -> Region {
        let mut region = self.region.clone();
        for overlay in overlays.0.iter().rev() {
            if let ([only], Some(PriceChange::Set(price))) = (&overlay.requirements.0[..], overlay.price)
                && (names::canonical(&only.key), only.operator) == (names::INSTANCE_TYPE, Operator::In)
            {
                for name in only.values.iter().filter(|name| self.region.catalog.unpriced.contains(*name)) {
                    Arc::make_mut(&mut region.catalog).set_on_demand_price(name, price);
                }
            }
        }
        region
    }

    /// Whether both would set the same thing for one offering, with nothing to rank them.
    fn conflict(&self, one: &Overlay, other: &Overlay) -> bool {
        let set_the_same = one.price.and(other.price).is_some()
            || one.capacity.extended.keys().any(|name| other.capacity.extended.contains_key(name));
        if one.weight != other.weight || !set_the_same {
            return false;
        }
        let both = one.requirements.0.iter().chain(&other.requirements.0);
        let (of_types, rest): (Vec<&Requirement>, Vec<_>) =
            both.partition(|each| names::describes_type(names::canonical(&each.key)));
        let suits =
            |kind: &InstanceType| of_types.iter().all(|each| each.allows(kind.labels.get(names::canonical(&each.key))));
        let can_hold = |listing: &&Requirement| {
            let is_allowed =
                |value: &String| rest.iter().all(|each| each.key != listing.key || each.allows(Some(value)));
            listing.operator != Operator::In || listing.values.iter().any(is_allowed)
        };
        rest.iter().all(can_hold) && self.region.catalog.types().iter().any(suits)
    }
}
