//! Keeps a workload's replicas from all landing on one new node, where that costs nothing.

use std::cmp::Reverse;
use std::sync::Arc;

use plimsoll_model::Snapshot;
use rustc_hash::FxHashMap;

use super::{Bin, Item, Problem};
use crate::amounts::{self, Amounts};

/// Nodes that are looked at for each workload, which keeps a large plan's work in step with its size.
const MAX_PARTNERS: usize = 8;

/// Workloads of equal pods share an item, and each node takes a run of its pods. So each workload's are spaced evenly.
pub fn interleave(items: &mut [Item], snapshot: &Snapshot) {
    for item in items.iter_mut().filter(|item| item.width == 1 && item.pods.len() > 2) {
        let shape = |pod: usize| &snapshot.pods[pod].shape;
        // By workload: its pods, and how many of them have been given a place.
        let mut counts: FxHashMap<_, (u64, u64)> = FxHashMap::default();
        for &pod in &item.pods {
            counts.entry(Arc::as_ptr(shape(pod))).or_default().0 += 1;
        }
        if counts.len() > 1 {
            item.pods.sort_by_cached_key(|&pod| {
                let (all, seen) = counts.entry(Arc::as_ptr(shape(pod))).or_default();
                *seen += 1;
                (Reverse(shape(pod).priority), ((2 * *seen - 1) << 24) / *all)
            });
        }
    }
}

/// Trades a unit of each item that is wholly on one node for some of another node's.
pub fn deal(problem: &Problem, bins: &mut [Bin]) {
    if bins.len() < 2 {
        return;
    }
    let items = problem.items;
    let free = |bin: &Bin| {
        let mut free = problem.supply.room(bin.offering).to_vec();
        amounts::add(&mut free, &bin.load(items), -1);
        free
    };
    let mut free: Vec<Amounts> = bins.iter().map(free).collect();
    for from in 0..bins.len() {
        let is_stacked = |&&(item, units): &&(usize, u32)| units > 1 && units == items[item].units();
        let stacked: Vec<usize> = bins[from].contents.iter().filter(is_stacked).map(|&(item, _)| item).collect();
        for (turn, item) in stacked.into_iter().enumerate() {
            let others = bins.len() - 1;
            let mut partners =
                (0..others.min(MAX_PARTNERS)).map(|step| (from + 1 + (turn + step) % others) % bins.len());
            let trade = partners.find_map(|to| Some((to, returned(problem, bins, &free, item, [from, to])?)));
            if let Some((to, returned)) = trade.filter(|_| bins[from].units_of(item) == items[item].units()) {
                for (item, units, source, sink) in [(item, 1, from, to), (returned.0, returned.1, to, from)] {
                    for (bin, change) in [(source, -i64::from(units)), (sink, units.into())] {
                        bins[bin].change(item, change);
                        amounts::add(&mut free[bin], &items[item].demand, -change);
                    }
                }
            }
        }
    }
}

/// What `to` must give back to take a unit of `item` from `from`. That may be no units at all.
fn returned(
    problem: &Problem,
    bins: &[Bin],
    free: &[Amounts],
    item: usize,
    [from, to]: [usize; 2],
) -> Option<(usize, u32)> {
    let items = problem.items;
    let admits = |bin: usize, item: usize, units: u32| {
        let Item { preferred, footprint, .. } = &items[item];
        problem.masks[*preferred].contains(bins[bin].offering)
            && (footprint.is_empty() || bins[bin].tally(items).room_for(footprint, units) == units)
    };
    let given = &items[item].demand;
    if !admits(to, item, 1) {
        return None;
    }
    if amounts::fits(given, &free[to]) {
        return Some((item, 0));
    }
    bins[to].contents.iter().find_map(|&(other, held)| {
        let demand = &items[other].demand;
        let needed = |at: usize| match (given[at] - free[to][at], demand[at]) {
            (..=0, _) => 0,
            (_, 0) => u64::MAX,
            (lacking, each) => (lacking as u64).div_ceil(each as u64),
        };
        // One unit stays behind, or that workload might then be the stacked one.
        let units = u32::try_from((0..given.len()).map(needed).max()?).ok().filter(|&units| units < held.max(2))?;
        let is_gathered = units == held && items[other].units() > 1;
        let fits = (0..given.len())
            .all(|at| demand[at].saturating_mul(units.into()) <= free[from][at].saturating_add(given[at]));
        (fits && !is_gathered && admits(from, other, units)).then_some((other, units))
    })
}

impl Bin {
    fn units_of(&self, item: usize) -> u32 {
        self.contents.iter().filter(|(held, _)| *held == item).map(|(_, units)| units).sum()
    }

    fn change(&mut self, item: usize, units: i64) {
        let held = i64::from(self.units_of(item)) + units;
        self.contents.retain(|(held, _)| *held != item);
        self.contents.extend((held > 0).then_some((item, held as u32)));
    }
}
