//! Prefers nodes that are a small part of their pool, where that costs little.
//!
//! A few huge nodes are cheapest for the moment. But they can't be given back a little at a time, and one's loss takes
//! many pods with it.

use super::columns::Columns;
use super::{Bin, Problem, improve, squeeze};
use crate::amounts::{CPU, SLOTS};

/// The most that Kubernetes is tested with.
const MODEST_PODS: i64 = 110;
/// A node of up to this many cores is modest in a pool of any size.
const MODEST_MILLICORES: i64 = 16_000;
/// So is one that holds no more than one part in this many of its pool's cores.
const MODEST_PARTS: i64 = 10;
/// The share of the price that modest nodes may add.
const PREMIUM: f64 = 0.01;

/// A packing on modest nodes, if `bins` has others and it costs nearly the same.
pub fn on_smaller_nodes(problem: &Problem, bins: &[Bin]) -> Option<Vec<Bin>> {
    let (supply, items) = (problem.supply, problem.items);
    let loads: Vec<_> = bins.iter().map(|bin| bin.load(items)).collect();
    let pool = supply.offerings.offering_group(bins.first()?.offering).pool;
    let millicores = loads.iter().map(|load| load[CPU]).fold(supply.millicores(pool), i64::saturating_add);
    // One small batch in an empty pool says little about the pool's day.
    let is_first = supply.millicores(pool) == 0 && loads.iter().map(|load| load[SLOTS]).sum::<i64>() <= MODEST_PODS;
    let largest = |at: usize| items.iter().map(|item| item.demand[at]).max().unwrap_or(0);
    let most_pods = MODEST_PODS.max(largest(SLOTS));
    let most_millicores = (millicores / MODEST_PARTS).max(MODEST_MILLICORES).max(largest(CPU));
    let mut tried = Vec::new();
    for limits in [[most_pods, most_millicores], [most_pods, i64::MAX], [2 * most_pods, i64::MAX]] {
        let exceeded = [SLOTS, CPU].into_iter().zip(limits);
        let exceeded: Vec<_> = exceeded.filter(|&(at, most)| loads.iter().any(|load| load[at] > most)).collect();
        if is_first || exceeded.is_empty() || tried.contains(&exceeded) {
            continue;
        }
        tried.push(exceeded);
        let columns = Columns::within(supply, problem.masks, items, &[(SLOTS, limits[0]), (CPU, limits[1])]);
        let modest = Problem { columns: &columns, ..*problem };
        let mut smaller = improve::search(&modest, true);
        squeeze::squeeze(&modest, &mut smaller);
        let units = |bins: &[Bin]| bins.iter().flat_map(|bin| &bin.contents).map(|(_, units)| units).sum::<u32>();
        if units(&smaller) == units(bins) && problem.total_cost(&smaller) <= problem.total_cost(bins) * (1.0 + PREMIUM)
        {
            return Some(smaller);
        }
    }
    None
}
