//! Gives offerings the prices and resources of the NodeOverlays that match them, before any policy sees them.

use std::sync::Arc;

use plimsoll_model::{Overlays, names};

use super::Offerings;

impl Offerings<'_> {
    /// To those from `start` on.
    pub(super) fn apply_overlays(&mut self, overlays: &Overlays, start: usize) {
        for index in (start..self.all.len()).filter(|_| !overlays.0.is_empty()) {
            let (group, label) = (self.offering_group(index), |key: &str| self.label(index, key));
            let price = overlays.price(self.all[index].list_price, label).filter(|_| group.reservation.is_none());
            let (added, pool) = (overlays.capacity(label), group.pool);
            let offering = &mut self.all[index];
            if let Some(price) = price {
                (offering.price, offering.list_price, offering.has_overlaid_price) = (price, price, true);
            }
            let Ok(answer) = &mut self.overheads[pool] else { continue };
            if added.extended.is_empty() {
                continue;
            }
            let mut prediction = answer.nodes[offering.prediction].clone();
            for (name, amount) in added.iter() {
                // Huge pages come out of memory.
                if name.starts_with("hugepages-") {
                    let taken = amount - prediction.allocatable.get(name);
                    prediction
                        .allocatable
                        .set(names::MEMORY, prediction.allocatable.memory_bytes.saturating_sub(taken.max(0)).max(0));
                }
                prediction.capacity.set(name, amount);
                prediction.allocatable.set(name, amount);
            }
            (offering.prediction, offering.has_overlaid_capacity) = (answer.nodes.len(), true);
            Arc::make_mut(answer).nodes.push(prediction);
        }
    }
}
