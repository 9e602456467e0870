//! Packs items onto offerings for the lowest price. Never sees a subnet, a label or a policy.
//!
//! A linear program prices each resource by the cheapest fractional cover of the demand. Nodes are then filled one
//! at a time for the most value per dollar, and the wasteful ones are packed again within a fixed amount of work.

mod columns;
mod cover;
mod deal;
mod fill;
mod greedy;
mod improve;
mod size;
mod squeeze;

use std::sync::Arc;

use plimsoll_model::Refusal;

use crate::amounts::{self, Amounts};
use crate::masks::{Mask, Masks};
use crate::supply::Supply;
use crate::topology::{Footprint, Tally};
use columns::Columns;
pub use deal::interleave;

/// Equal units that the packer places whole. A unit is one pod, or several that must share a node.
#[derive(Clone)]
pub struct Item {
    pub demand: Amounts,
    pub footprint: Footprint,
    pub allowed: Mask,
    /// The best tier of `allowed` that can hold a unit. Nodes are launched for it only from there.
    pub preferred: Mask,
    pub priority: i32,
    /// Pods in a unit.
    pub width: usize,
    pub pods: Vec<usize>,
    /// Why a policy took some offerings out of `allowed`.
    pub refusal: Option<Arc<Refusal>>,
}

impl Item {
    pub fn new(allowed: Mask, demand: Amounts, footprint: Footprint) -> Self {
        Self {
            demand,
            footprint,
            allowed,
            preferred: allowed,
            priority: i32::MIN,
            width: 1,
            pods: Vec::new(),
            refusal: None,
        }
    }

    pub fn push(&mut self, pod: usize, priority: i32) {
        self.pods.push(pod);
        self.priority = self.priority.max(priority);
    }

    pub fn units(&self) -> u32 {
        (self.pods.len() / self.width) as u32
    }

    /// The pods that `remove` would take. Those of higher priority were pushed first, and go first.
    pub fn next_pods(&self, units: u32) -> &[usize] {
        &self.pods[..units as usize * self.width]
    }

    pub fn remove(&mut self, units: u32) {
        self.pods.drain(..units as usize * self.width);
    }

    pub fn split_off_unit(&mut self) -> Self {
        let pods = self.pods.split_off(self.pods.len() - self.width);
        Self {
            pods,
            demand: self.demand.clone(),
            footprint: self.footprint.clone(),
            refusal: self.refusal.clone(),
            ..*self
        }
    }
}

/// Items and how many units of each.
pub type Lot = Vec<(usize, u32)>;

#[derive(Clone, Debug)]
pub struct Bin {
    pub offering: usize,
    pub contents: Lot,
}

impl Bin {
    pub fn load(&self, items: &[Item]) -> Amounts {
        let mut load = vec![0; items.first().map_or(0, |item| item.demand.len())];
        for &(item, units) in &self.contents {
            amounts::add(&mut load, &items[item].demand, units.into());
        }
        load
    }

    pub fn allowed(&self, items: &[Item], masks: &mut Masks) -> Mask {
        self.contents.iter().map(|&(item, _)| items[item].allowed).reduce(|a, b| masks.and(a, b)).unwrap_or(Mask::NONE)
    }

    /// Takes out up to `units` of the item that was packed last.
    pub fn drop_last(&mut self, units: u32) {
        let alone = self.contents.len() == 1;
        match self.contents.last_mut() {
            Some((_, held)) if *held > units => *held -= units,
            Some((_, held)) if *held > 1 && alone => *held = 1,
            _ => drop(self.contents.pop()),
        }
    }

    pub fn units(&self) -> u32 {
        self.contents.iter().map(|&(_, units)| units).sum()
    }

    /// Keeps so many of its units, and moves the rest to another bin.
    pub fn split_off(&mut self, kept: u32) -> Self {
        let (mut contents, mut left) = (Lot::new(), self.units() - kept);
        for (item, units) in self.contents.iter_mut().rev() {
            let moved = left.min(*units);
            contents.extend((moved > 0).then_some((*item, moved)));
            (*units, left) = (*units - moved, left - moved);
        }
        self.contents.retain(|&(_, units)| units > 0);
        Self { offering: self.offering, contents }
    }

    fn tally(&self, items: &[Item]) -> Tally {
        let mut tally = Tally::default();
        for &(item, units) in &self.contents {
            tally.add(&items[item].footprint, units);
        }
        tally
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Goal {
    LowestPrice,
    FewestNodes,
}

/// Every item must fit some offering in its `preferred`. Only a `thorough` packing is searched for improvements.
pub fn pack(supply: &Supply, masks: &mut Masks, items: &[Item], goal: Goal, thorough: bool) -> Vec<Bin> {
    let by_price = Columns::new(supply, masks, items);
    let columns = if goal == Goal::FewestNodes { by_price.for_fewest_nodes(supply) } else { by_price };
    let problem = Problem { supply, masks, items, columns: &columns };
    let mut bins = improve::search(&problem, thorough);
    squeeze::squeeze(&problem, &mut bins);
    if thorough && goal == Goal::LowestPrice && (2..=squeeze::MAX_NODES).contains(&bins.len()) {
        // The best-value nodes can leave a small batch an awkward remainder, which starting from the fewest avoids.
        let columns = columns.for_fewest_nodes(supply);
        let mut few = improve::search(&Problem { columns: &columns, ..problem }, false);
        squeeze::squeeze(&problem, &mut few);
        if problem.total_cost(&few) < problem.total_cost(&bins) {
            bins = few;
        }
    }
    improve::merge(&problem, &mut bins);
    if thorough && goal == Goal::LowestPrice {
        bins = size::on_smaller_nodes(&problem, &bins).unwrap_or(bins);
    }
    improve::use_spare_room(&problem, &mut bins);
    if thorough {
        deal::deal(&problem, &mut bins);
    }
    bins
}

struct Problem<'p> {
    supply: &'p Supply<'p>,
    masks: &'p Masks,
    items: &'p [Item],
    columns: &'p Columns,
}

impl Problem<'_> {
    fn cost(&self, bin: &Bin) -> f64 {
        self.columns.cost(self.supply, bin.offering)
    }

    fn total_cost(&self, bins: &[Bin]) -> f64 {
        bins.iter().map(|bin| self.cost(bin)).sum()
    }
}
