//! Fills one node so that its resources run out together.

use super::columns::Column;
use super::{Lot, Problem};
use crate::amounts::{self, Amounts, CPU, MEMORY};
use crate::topology::Tally;

/// A resource is balanced against the others if the demand for it is at least this share of the scarcest one's.
const CONTESTED: f64 = 0.6;

/// Units of one item that have no node yet.
#[derive(Clone)]
pub struct Stock<'p> {
    pub item: usize,
    pub left: u32,
    pub demand: &'p [i64],
    pub class: usize,
    /// Of one unit, at its market's prices.
    pub value: f64,
    /// So few fit on a node that nearly every node must take some.
    pub urgent: bool,
}

#[derive(Default)]
pub struct Filler {
    /// Indices into the stock, with their units.
    pub taken: Lot,
    pub free: Amounts,
    /// The work done so far, in items looked at.
    pub work: usize,
    tally: Tally,
    units: Vec<u32>,
    /// For each contested resource: its dimension, one over the node's room, and the stock that leans on it most.
    lanes: Vec<Lane>,
    contested: usize,
    admitted: Vec<bool>,
}

#[derive(Default)]
struct Lane {
    dimension: usize,
    scale: f64,
    queue: Vec<usize>,
    next: usize,
}

impl Filler {
    /// Takes one unit of `anchor`, then urgent stock, then the first in `stock` that evens out what is left.
    pub fn fill(&mut self, problem: &Problem, stock: &[Stock], wanted: &[i64], column: &Column, anchor: usize) {
        self.start(problem, stock, wanted, column);
        self.take(problem, stock, anchor, 1);
        for (index, each) in stock.iter().enumerate() {
            if !self.admitted[each.class] || each.left == 0 {
                continue;
            }
            if each.urgent {
                self.take(problem, stock, index, u32::MAX);
            } else if amounts::fits(each.demand, &self.free) {
                let lanes = &mut self.lanes[..self.contested];
                let lean = |lane: &Lane| each.demand[lane.dimension] as f64 * lane.scale;
                let most = (1..lanes.len())
                    .fold(0, |most, lane| if lean(&lanes[lane]) > lean(&lanes[most]) { lane } else { most });
                lanes[most].queue.push(index);
            }
        }
        self.work += stock.len() + 20;

        loop {
            let slack = |lane: &Lane| self.free[lane.dimension] as f64 * lane.scale;
            let open = (0..self.contested).filter(|&lane| self.lanes[lane].next < self.lanes[lane].queue.len());
            let Some(lane) = open.max_by(|&a, &b| slack(&self.lanes[a]).total_cmp(&slack(&self.lanes[b]))) else {
                break;
            };
            let Lane { queue, next, .. } = &mut self.lanes[lane];
            while queue.get(*next).is_some_and(|&index| !amounts::fits(stock[index].demand, &self.free)) {
                *next += 1;
            }
            let Some(&index) = queue.get(*next) else { continue };
            // A few at a time, so that the other resources get their turn before the node is full.
            let few = (amounts::times(stock[index].demand, &self.free, u32::MAX) / 8).max(1);
            if self.take(problem, stock, index, few) < few || self.units[index] == stock[index].left {
                self.lanes[lane].next += 1;
            }
            self.work += 4;
        }
        for (index, units) in &mut self.taken {
            *units = std::mem::take(&mut self.units[*index]);
        }
    }

    fn start(&mut self, problem: &Problem, stock: &[Stock], wanted: &[i64], column: &Column) {
        self.taken.clear();
        self.tally.clear();
        self.free.clone_from(&column.room);
        self.units.resize(self.units.len().max(stock.len()), 0);
        self.admitted.clear();
        self.admitted
            .extend(problem.columns.classes.iter().map(|class| problem.masks[class.mask].contains(column.offering)));
        self.lanes.resize_with(wanted.len(), Lane::default);
        let pressure = |dimension: usize| {
            if column.room[dimension] > 0 { wanted[dimension] as f64 / column.room[dimension] as f64 } else { 0.0 }
        };
        let scarcest = (0..wanted.len()).map(pressure).fold(0.0, f64::max);
        self.contested = 0;
        for dimension in
            (0..wanted.len()).filter(|&each| each == CPU || each == MEMORY || pressure(each) >= CONTESTED * scarcest)
        {
            let lane = &mut self.lanes[self.contested];
            (lane.dimension, lane.scale, lane.next) = (dimension, 1.0 / column.room[dimension].max(1) as f64, 0);
            lane.queue.clear();
            self.contested += 1;
        }
    }

    /// Returns how many units it took, of at most `most`.
    fn take(&mut self, problem: &Problem, stock: &[Stock], index: usize, most: u32) -> u32 {
        let (each, footprint) = (&stock[index], &problem.items[stock[index].item].footprint);
        let mut units = amounts::times(each.demand, &self.free, most.min(each.left - self.units[index]));
        if units > 0 && !footprint.is_empty() {
            units = self.tally.room_for(footprint, units);
            if units > 0 {
                self.tally.add(footprint, units);
            }
        }
        if units > 0 {
            if self.units[index] == 0 {
                self.taken.push((index, 0));
            }
            self.units[index] += units;
            amounts::add(&mut self.free, each.demand, -i64::from(units));
        }
        units
    }
}
