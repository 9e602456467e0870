//! Searches for a cheaper packing within a fixed amount of work, then trades a little price for fewer nodes.

use super::greedy::{Greedy, Noise};
use super::{Bin, Lot, Problem};
use crate::amounts;
use crate::topology::Tally;

/// Work is counted in items looked at, never in time, so that the result is the same on every machine.
const BASE_WORK: usize = 25_000;
const WORK_PER_UNIT: usize = 200;
const MAX_WORK: usize = 450_000;
/// A pass costs items times nodes, so more items than this are packed a share at a time.
const MAX_ITEMS: usize = 1500;
/// A plan may cost this much more to have fewer nodes.
const PREMIUM_FOR_FEWER_NODES: f64 = 0.01;
/// The cheapest nodes that are tried against one another for merging.
const MERGE_WINDOW: usize = 40;

pub fn search(problem: &Problem, thorough: bool) -> Vec<Bin> {
    let lot: Lot = problem.items.iter().map(|item| item.units()).enumerate().collect();
    let units: usize = lot.iter().map(|&(_, units)| units as usize).sum();
    let mut greedy = Greedy::new(problem);
    let values = greedy.appraise(&lot);
    let mut bins = in_shares(&mut greedy, &lot, &values);
    let first_pass = greedy.work();
    let budget =
        (BASE_WORK + WORK_PER_UNIT * units).min(MAX_WORK).min(units * units * 2000) / if thorough { 1 } else { 10 };
    // A first pass that took long had many kinds of node to build, and the last few matter less.
    let budget = budget.saturating_sub(first_pass / 2).max(budget / 3);
    let deadline = first_pass + budget;
    let per_node = problem.total_cost(&bins) * PREMIUM_FOR_FEWER_NODES / 4.0 / bins.len().max(1) as f64;
    let cost = |bins: &[Bin]| problem.total_cost(bins) + per_node * bins.len() as f64;

    while lot.len() <= MAX_ITEMS && greedy.work() + first_pass < deadline - budget / 2 {
        let noise = some_noise(&mut greedy.random, bins.len());
        bins = greedy.pack(&lot, noise, cost(&bins), per_node).unwrap_or(bins);
    }
    let waste = |bin: &Bin| {
        problem.cost(bin) - bin.contents.iter().map(|&(item, units)| values[item] * f64::from(units)).sum::<f64>()
    };
    let mut wastes: Vec<f64> = bins.iter().map(waste).collect();
    while greedy.work() < deadline && !bins.is_empty() {
        let mut chosen = Vec::new();
        for pick in 0..greedy.random.usize(2..=5).min(bins.len()) {
            // The first is the most wasteful of many, and the rest of a few.
            let draws = if pick == 0 { bins.len().min(16) } else { greedy.random.usize(1..=4) };
            let drawn = std::iter::repeat_with(|| greedy.random.usize(..bins.len())).take(draws);
            let worst = drawn.max_by(|&a, &b| wastes[a].total_cmp(&wastes[b])).unwrap_or(0);
            wastes.swap_remove(worst);
            chosen.push(bins.swap_remove(worst));
        }
        let noise = some_noise(&mut greedy.random, chosen.len());
        let repacked = greedy.pack(&pooled(&chosen), noise, cost(&chosen), per_node).unwrap_or(chosen);
        wastes.extend(repacked.iter().map(waste));
        bins.extend(repacked);
    }
    for bin in &mut bins {
        if let Some(smaller) =
            problem.cheapest_for(bin.contents.clone()).filter(|smaller| problem.cost(smaller) < problem.cost(bin))
        {
            *bin = smaller;
        }
    }
    bins
}

/// A slip costs less the fewer nodes there are to repeat it, so small lots are searched more widely.
fn some_noise(random: &mut fastrand::Rng, nodes: usize) -> Noise {
    let reach = 1.0 / nodes.max(1) as f64;
    Noise { choice: random.f64().powi(2) * reach, order: random.f64().powi(2) * 8.0 }
}

/// The last nodes of a share are its worst, so they are packed again with the next.
fn in_shares(greedy: &mut Greedy, lot: &Lot, values: &[f64]) -> Vec<Bin> {
    let mut by_value = lot.clone();
    by_value.sort_by(|a, b| values[a.0].total_cmp(&values[b.0]));
    let shares = lot.len().div_ceil(MAX_ITEMS);
    let mut bins: Vec<Bin> = Vec::new();
    for share in 0..shares {
        let mut lot = pooled(&bins.split_off(bins.len().saturating_sub(3)));
        lot.extend(by_value.iter().skip(share).step_by(shares));
        bins.extend(greedy.pack(&lot, Noise::default(), f64::INFINITY, 0.0).unwrap_or_default());
    }
    bins
}

fn pooled(bins: &[Bin]) -> Lot {
    let mut lot: Lot = bins.iter().flat_map(|bin| &bin.contents).copied().collect();
    lot.sort_unstable();
    lot.dedup_by(|next, kept| {
        let same = next.0 == kept.0;
        kept.1 += if same { next.1 } else { 0 };
        same
    });
    lot
}

impl Problem<'_> {
    /// The cheapest node that every item prefers and that holds them all.
    pub(super) fn cheapest_for(&self, contents: Lot) -> Option<Bin> {
        let mut tally = Tally::default();
        for &(item, units) in &contents {
            let footprint = &self.items[item].footprint;
            if tally.room_for(footprint, units) < units {
                return None;
            }
            tally.add(footprint, units);
        }
        let mut classes: Vec<usize> = contents.iter().map(|&(item, _)| self.columns.class_of[item]).collect();
        classes.sort_unstable();
        classes.dedup();
        let mut bin = Bin { offering: 0, contents };
        let load = bin.load(self.items);
        let all = &self.columns.classes;
        let suits = |offering: usize| classes.iter().all(|&class| self.masks[all[class].mask].contains(offering));
        let narrowest = &all[*classes.first()?];
        let cheapest = narrowest.columns.iter().find(|column| amounts::fits(&load, &column.room))?.offering;
        // Classes can overlap in offerings that neither keeps a column for.
        let overlap = || {
            let last = &self.masks[all[*classes.last()?].mask];
            let holding = self.masks[narrowest.mask]
                .intersection(last)
                .filter(|&offering| suits(offering) && self.supply.holds(offering, &load));
            holding.min_by_key(|&offering| self.supply.offerings.all[offering].cheapness())
        };
        bin.offering = if suits(cheapest) { cheapest } else { overlap()? };
        Some(bin)
    }
}

/// Merges pairs of nodes, those that add least to the price first.
pub fn merge(problem: &Problem, bins: &mut Vec<Bin>) {
    let mut allowance = problem.total_cost(bins) * PREMIUM_FOR_FEWER_NODES * 0.75;
    let largest = |class: &super::columns::Class| class.columns.iter().map(|column| column.room[amounts::SLOTS]).max();
    let most_pods = problem.columns.classes.iter().filter_map(largest).max().unwrap_or(0);
    loop {
        bins.sort_by(|a, b| problem.cost(b).total_cmp(&problem.cost(a)));
        let start = bins.len().saturating_sub(MERGE_WINDOW);
        let window = bins.split_off(start);
        let loads: Vec<_> = window.iter().map(|bin| bin.load(problem.items)).collect();
        let mut pairs = Vec::new();
        for (a, b) in (0..window.len()).flat_map(|a| (0..a).map(move |b| (a, b))) {
            let mut load = loads[a].clone();
            amounts::add(&mut load, &loads[b], 1);
            let apart = problem.cost(&window[a]) + problem.cost(&window[b]);
            let columns = &problem.columns.classes[problem.columns.class_of[window[a].contents[0].0]].columns;
            let mut affordable = columns.iter().take_while(|column| column.cost <= apart + allowance);
            if load[amounts::SLOTS] <= most_pods && affordable.any(|column| amounts::fits(&load, &column.room)) {
                pairs.extend(
                    problem
                        .cheapest_for(pooled(&[window[a].clone(), window[b].clone()]))
                        .map(|both| (problem.cost(&both) - apart, a, b, both)),
                );
            }
        }
        pairs.sort_by(|a, b| a.0.total_cmp(&b.0));
        let mut window: Vec<Option<Bin>> = window.into_iter().map(Some).collect();
        for (extra, a, b, both) in pairs {
            if extra <= allowance && window[a].is_some() && window[b].is_some() {
                (window[a], window[b], allowance) = (None, None, allowance - extra.max(0.0));
                bins.push(both);
            }
        }
        let merged = bins.len() > start;
        bins.extend(window.into_iter().flatten());
        if !merged {
            return;
        }
    }
}

/// Drops a node whose pods all fit in the spare room of others, though those aren't the kind that they prefer.
pub fn use_spare_room(problem: &Problem, bins: &mut Vec<Bin>) {
    let items = problem.items;
    if items.iter().all(|item| item.preferred == items[0].preferred) {
        return;
    }
    let spare = |bin: &Bin| {
        let mut free = problem.supply.room(bin.offering).to_vec();
        amounts::add(&mut free, &bin.load(items), -1);
        (free, bin.tally(items))
    };
    bins.sort_by(|a, b| problem.cost(b).total_cmp(&problem.cost(a)));
    let mut spares: Vec<_> = bins.iter().map(spare).collect();
    for leaving in (bins.len().saturating_sub(MERGE_WINDOW)..bins.len()).rev() {
        let mut moves = Vec::new();
        let all_moved = bins[leaving].contents.iter().all(|&(item, mut units)| {
            for (host, (free, tally)) in spares.iter_mut().enumerate() {
                if units == 0 || host == leaving || !problem.masks[items[item].allowed].contains(bins[host].offering) {
                    continue;
                }
                let fit = tally.room_for(&items[item].footprint, amounts::times(&items[item].demand, free, units));
                if fit > 0 {
                    amounts::add(free, &items[item].demand, -i64::from(fit));
                    tally.add(&items[item].footprint, fit);
                    moves.push((host, item, fit));
                    units -= fit;
                }
            }
            units == 0
        });
        for (host, item, units) in moves {
            match bins[host].contents.iter_mut().find(|(held, _)| *held == item) {
                _ if !all_moved => spares[host] = spare(&bins[host]),
                Some((_, held)) => *held += units,
                None => bins[host].contents.push((item, units)),
            }
        }
        if all_moved {
            bins.remove(leaving);
            spares.remove(leaving);
        }
    }
}
