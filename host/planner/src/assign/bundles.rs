//! Affinity on the hostname between pending pods. The follower is tied to its target, and the packer moves them as one.

use super::Assigner;
use super::candidate::Candidate;
use crate::amounts;
use crate::topology::Tally;

impl<'a> Assigner<'_, 'a> {
    /// Ties a pod to the smallest unit that has what its affinity asks for, and returns the cell that they share.
    pub(super) fn join_company(&mut self, candidate: &Candidate<'a>, pod: usize) -> Option<usize> {
        let wanted: Vec<_> = candidate.company(&self.hosts.domain_counts).collect();
        let items = &self.done.items;
        let mut targets: Vec<usize> = (0..items.len())
            .filter(|&item| {
                !items[item].pods.is_empty()
                    && wanted.iter().all(|&counter| items[item].footprint.added_to(counter) > 0)
            })
            .collect();
        targets.sort_by_key(|&item| items[item].width);
        for target in targets {
            let mut tally = Tally::default();
            tally.add(&self.done.items[target].footprint, 1);
            if tally.room_for(&candidate.footprint, 1) == 0 {
                continue;
            }
            let mut demand = self.done.items[target].demand.clone();
            amounts::add(&mut demand, &candidate.group.demand, 1);
            for (index, cell) in candidate.cells.iter().enumerate() {
                let allowed = candidate.objection_to_new(&self.hosts.domain_counts, cell.place()).is_none()
                    && self.rationed(candidate, cell).is_none();
                let mask = self.offering_filter.masks.and(self.done.items[target].allowed, cell.mask);
                if allowed && self.supply.choose(&mut self.offering_filter.masks, mask, &demand).is_some() {
                    let mut bundle = self.done.items[target].split_off_unit();
                    (bundle.allowed, bundle.demand, bundle.width) = (mask, demand, bundle.width + 1);
                    bundle.footprint.absorb(&candidate.footprint);
                    bundle.push(pod, candidate.group.shape.priority);
                    self.done.items.push(bundle);
                    return Some(index);
                }
            }
        }
        None
    }
}
