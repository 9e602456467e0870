//! Spread over the hostname. The scheduler counts from the emptiest node, and any new node may be that one.

use plimsoll_model::{PodShape, Spread};

use super::Assigner;
use super::candidate::Candidate;
use crate::groups::Rules;
use crate::topology::{Counted, Counter};

/// A draining node is a domain until it has gone, so the last pods for its replacement wait for that. A
/// PodDisruptionBudget would then hold the drain for good, unless no more than this many wait beyond the skew.
const MAX_FLOOR_UNDER_BUDGET: u32 = 2;

#[derive(Clone, Copy)]
pub struct HostSpread<'a> {
    pub counter: Counter,
    pub rule: &'a Spread,
    /// The most pods that the emptiest node is taken to have.
    pub max_floor: u32,
}

impl<'a> Assigner<'_, 'a> {
    pub(super) fn add_host_spreads(&mut self, candidate: &mut Candidate<'a>, rules: &Rules<'a>) {
        let (shape, counters) = (candidate.group.shape, self.setting.counters);
        candidate.node_footprint = candidate.footprint.clone();
        for &rule in &rules.spread {
            let counter = counters.id(&Counted::spread(shape, rule));
            if !counters.is_local(counter) {
                continue;
            }
            let is_required = shape.spread.iter().any(|own| std::ptr::eq(own, rule));
            let evicted = self.evicted.get(&candidate.index).copied();
            let max_floor = match () {
                () if self.hosts.counts_from_zero || !is_required || rule.min_domains > 1 => 0,
                () if evicted.is_some() && self.has_budget(shape) => MAX_FLOOR_UNDER_BUDGET,
                () => u32::MAX,
            };
            let spread = HostSpread { counter, rule, max_floor };
            // With no other node, new pods get one each, and evicted ones stay together as they were.
            let floor = self.hosts.floor(shape, &spread).unwrap_or(evicted.unwrap_or(0).min(max_floor));
            candidate.footprint.cap(counter, rule.max_skew.saturating_add(floor));
            candidate.host_spreads.push(spread);
            if max_floor > 0 {
                self.hosts.note_spread(counter, rule.max_skew);
            }
        }
    }

    fn has_budget(&self, shape: &PodShape) -> bool {
        let mut budgets = self.offering_filter.snapshot.pod_budgets.iter();
        budgets.any(|budget| budget.namespace == shape.namespace && budget.selector.matches(&shape.labels))
    }
}
