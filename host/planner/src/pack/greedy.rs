//! Packs a lot node by node, each time taking the most value for the dollar.

use rustc_hash::FxHashMap;

use super::columns::Column;
use super::cover::Cover;
use super::fill::{Filler, Stock};
use super::{Bin, Lot, Problem};
use crate::amounts::{self, Amounts, CPU, MEMORY};
use crate::topology::Counter;

/// Offerings filled for each node, of those whose room is worth most for their price.
const TRIALS: usize = 10;
/// Even a resource that there is plenty of counts a little, so that no item is worthless.
const MIN_WORTH: f64 = 0.002;
/// A fill is repeated for at most this share of the nodes still to come, before prices are worked out again.
const REPEATED_SHARE: f64 = 0.1;

/// How far one pass strays from the plain greedy choice.
#[derive(Clone, Copy, Default)]
pub struct Noise {
    /// In the choice of offering.
    pub choice: f64,
    /// In the order of the items.
    pub order: f64,
}

pub struct Greedy<'p> {
    problem: &'p Problem<'p>,
    pub random: fastrand::Rng,
    filler: Filler,
    cover: Cover,
    stock: Vec<Stock<'p>>,
    /// Of the market in hand: its remaining demand, and the price of a unit of each resource.
    wanted: Amounts,
    prices: Vec<f64>,
    /// What a node is worth merely for being one more, where pods that must stay apart need many.
    node_worth: f64,
    /// What those pods put on the average node.
    core: Vec<f64>,
    needs: FxHashMap<Counter, f64>,
    ranked: Vec<(f64, &'p Column)>,
}

impl<'p> Greedy<'p> {
    pub fn new(problem: &'p Problem<'p>) -> Self {
        let (filler, cover, stock, wanted, prices, core, needs, ranked) = Default::default();
        Self {
            problem,
            random: fastrand::Rng::with_seed(0),
            filler,
            cover,
            stock,
            wanted,
            prices,
            node_worth: 0.0,
            core,
            needs,
            ranked,
        }
    }

    pub fn work(&self) -> usize {
        self.filler.work
    }

    /// The value of a unit of each item, by item, at the prices of the whole lot.
    pub fn appraise(&mut self, lot: &Lot) -> Vec<f64> {
        self.load(lot, Noise::default());
        let mut values = vec![0.0; self.problem.items.len()];
        for each in &self.stock {
            values[each.item] = each.value;
        }
        values
    }

    /// `None` unless it finds a packing that costs at most `to_beat`, counting `per_node` more for each node.
    pub fn pack(&mut self, lot: &Lot, noise: Noise, mut to_beat: f64, per_node: f64) -> Option<Vec<Bin>> {
        self.load(lot, noise);
        let (mut bins, mut spent) = (Vec::new(), 0.0);
        // The best way found to end early: after so many bins, one node for all the rest.
        let mut shortcut: Option<(usize, Bin)> = None;
        while let Some(anchor) = self.anchor() {
            let class = &self.problem.columns.classes[self.stock[anchor].class];
            let bound = self.price_market(class.market);
            if let Some(last) =
                self.all_on_one(anchor).filter(|last| spent + self.problem.cost(last) + per_node <= to_beat)
            {
                to_beat = spent + self.problem.cost(&last) + per_node - 1e-3;
                shortcut = Some((bins.len(), last));
            }
            if spent + bound * (1.0 - 1e-9) + per_node > to_beat {
                break;
            }
            let (offering, taken) = self.best_fill(anchor, noise)?;
            let most = taken.iter().map(|&(index, units)| self.stock[index].left / units).min().unwrap_or(1);
            let repeats = most.min((self.cover.nodes * REPEATED_SHARE) as u32).max(1);
            let bin = Bin {
                offering,
                contents: taken.iter().map(|&(index, units)| (self.stock[index].item, units)).collect(),
            };
            for &(index, units) in taken.iter() {
                self.stock[index].left -= units * repeats;
            }
            self.stock.retain(|each| each.left > 0);
            spent += (self.problem.cost(&bin) + per_node) * f64::from(repeats);
            bins.extend(std::iter::repeat_n(bin, repeats as usize));
        }
        if self.stock.is_empty() && spent <= to_beat {
            return Some(bins);
        }
        shortcut.map(|(count, last)| bins.into_iter().take(count).chain([last]).collect())
    }

    /// Stocks the lot: items with the fewest offerings first, and of those the most valuable.
    fn load(&mut self, lot: &Lot, noise: Noise) {
        let Problem { items, columns, .. } = self.problem;
        let stock = |&(item, left): &(usize, u32)| Stock {
            item,
            left,
            demand: &items[item].demand,
            class: columns.class_of[item],
            value: 0.0,
            urgent: false,
        };
        self.stock.clear();
        self.stock.extend(lot.iter().map(stock));
        let mut markets: Vec<usize> = self.stock.iter().map(|each| columns.classes[each.class].market).collect();
        markets.sort_unstable();
        markets.dedup();
        for market in markets {
            self.price_market(market);
        }
        let random = &mut self.random;
        self.stock.sort_by_cached_key(|each| {
            let size = each.value * (1.0 + noise.order * random.f64());
            (columns.classes[each.class].breadth, std::cmp::Reverse(size.to_bits()))
        });
        self.filler.work += 4 * self.stock.len();
    }

    /// The item that the next node is opened for: the first of the narrowest class that has most left to place.
    fn anchor(&self) -> Option<usize> {
        let classes = &self.problem.columns.classes;
        let narrowest = classes[self.stock.first()?.class].breadth;
        let mut peers: Vec<(usize, usize, f64)> = Vec::new();
        for (index, each) in
            self.stock.iter().enumerate().take_while(|(_, each)| classes[each.class].breadth == narrowest)
        {
            let value = each.value * f64::from(each.left);
            match peers.iter_mut().find(|peer| peer.0 == each.class) {
                Some(peer) => peer.2 += value,
                None => peers.push((each.class, index, value)),
            }
        }
        peers.into_iter().max_by(|a, b| a.2.total_cmp(&b.2)).map(|peer| peer.1)
    }

    /// Values the market's remaining stock, and returns the cost of its fractional cover.
    fn price_market(&mut self, market: usize) -> f64 {
        let Problem { columns, supply, .. } = self.problem;
        let in_market = |each: &Stock| columns.classes[each.class].market == market;
        let dimensions = supply.offerings.stride;
        self.wanted.clear();
        self.wanted.resize(dimensions, 0);
        let mut least = vec![i64::MAX; dimensions];
        for each in self.stock.iter().filter(|each| in_market(each)) {
            amounts::add(&mut self.wanted, each.demand, each.left.into());
            for (least, &demand) in least.iter_mut().zip(each.demand) {
                *least = demand.min(*least);
            }
        }
        let nodes_needed = self.count_needs(market);

        self.cover.reset(dimensions + 1);
        for column in columns.classes[market].columns.iter().filter(|column| amounts::fits(&least, &column.room)) {
            let shares = column
                .room
                .iter()
                .zip(&self.wanted)
                .map(|(&room, &wanted)| room.min(wanted) as f64 / wanted.max(1) as f64);
            let apart = if nodes_needed > 1.0 { holds_core(&self.core, column) / nodes_needed } else { 0.0 };
            self.cover.add_column(shares.chain([apart]), column.cost);
            self.filler.work += 4;
            if amounts::fits(&self.wanted, &column.room) && nodes_needed <= 1.0 {
                break;
            }
        }
        let bound = self.cover.solve();
        self.node_worth = self.cover.worth[dimensions] / nodes_needed.max(1.0);
        let floor = |dimension| if dimension == CPU || dimension == MEMORY { MIN_WORTH } else { MIN_WORTH / 10.0 } * bound.max(1.0);
        self.prices.clear();
        self.prices.extend(
            (0..dimensions).map(|each| self.cover.worth[each].max(floor(each)) / self.wanted[each].max(1) as f64),
        );

        let items = self.problem.items;
        for each in self.stock.iter_mut().filter(|each| in_market(each)) {
            each.value = each.demand.iter().zip(&self.prices).map(|(&demand, price)| demand as f64 * price).sum();
            let need = items[each.item]
                .footprint
                .caps
                .iter()
                .filter_map(|(counter, _)| self.needs.get(counter))
                .fold(0.0, |a, &b| b.max(a));
            each.urgent = need > 1.0 && need >= self.cover.nodes / 2.0;
        }
        self.filler.work += self.stock.len();
        bound
    }

    /// Works out how many nodes each local counter needs, and returns the most.
    fn count_needs(&mut self, market: usize) -> f64 {
        let Problem { items, columns, .. } = self.problem;
        let capped = self
            .stock
            .iter()
            .filter(|each| !items[each.item].footprint.caps.is_empty() && columns.classes[each.class].market == market);
        self.needs.clear();
        for each in capped.clone() {
            let footprint = &items[each.item].footprint;
            for &(counter, cap) in footprint.caps.iter().filter(|(_, cap)| *cap > 0) {
                *self.needs.entry(counter).or_default() +=
                    f64::from(each.left * footprint.added_to(counter)) / f64::from(cap);
            }
        }
        let most = self.needs.values().fold(0.0, |a, &b| b.max(a)).ceil();
        self.core.clear();
        self.core.resize(self.wanted.len(), 0.0);
        for each in capped.filter(|each| {
            items[each.item]
                .footprint
                .caps
                .iter()
                .any(|(counter, _)| self.needs.get(counter).is_some_and(|need| need.ceil() >= most))
        }) {
            for (core, &demand) in self.core.iter_mut().zip(each.demand) {
                *core += demand as f64 * f64::from(each.left) / most;
            }
        }
        most
    }

    /// The cheapest single node for all the stock, if there is one.
    fn all_on_one(&mut self, anchor: usize) -> Option<Bin> {
        let columns = &self.problem.columns.classes[self.stock[anchor].class].columns;
        if self.cover.nodes > 20.0
            || self.needs.values().any(|&need| need > 1.0)
            || !columns.iter().any(|column| amounts::fits(&self.wanted, &column.room))
        {
            return None;
        }
        self.filler.work += self.stock.len() + columns.len();
        self.problem.cheapest_for(self.stock.iter().map(|each| (each.item, each.left)).collect())
    }

    fn best_fill(&mut self, anchor: usize, noise: Noise) -> Option<(usize, Lot)> {
        let classes = &self.problem.columns.classes;
        let class = &classes[self.stock[anchor].class];
        let worth = |amounts: &mut dyn Iterator<Item = f64>| {
            amounts.zip(&self.prices).map(|(amount, price)| amount * price).sum::<f64>()
        };
        let core_value = worth(&mut self.core.iter().copied()).max(1e-9);
        self.ranked.clear();
        for column in class.columns.iter().filter(|column| amounts::fits(self.stock[anchor].demand, &column.room)) {
            let usable =
                worth(&mut column.room.iter().zip(&self.wanted).map(|(&room, &wanted)| room.min(wanted) as f64));
            let at_best = column.cost / (usable + self.node_worth * holds_core(&self.core, column));
            self.ranked.push((at_best, column));
            if amounts::fits(&self.wanted, &column.room) && self.needs.is_empty() {
                break;
            }
        }
        self.filler.work += self.ranked.len();
        let random = &mut self.random;
        let mut ranked: Vec<(f64, f64, &Column)> =
            self.ranked.iter().map(|&(at_best, column)| (at_best, 1.0 + noise.choice * random.f64(), column)).collect();
        ranked.sort_unstable_by(|a, b| (a.0 * a.1).total_cmp(&(b.0 * b.1)).then(a.2.offering.cmp(&b.2.offering)));

        let mut best: Option<(f64, usize, Lot)> = None;
        for (trial, (at_best, handicap, column)) in ranked.into_iter().enumerate() {
            // Where the likely offerings all fill badly, the search goes on for longer.
            let max_trials =
                if best.as_ref().is_some_and(|best| best.0 > 1.1 * at_best * handicap) { 4 * TRIALS } else { TRIALS };
            if trial >= max_trials || best.as_ref().is_some_and(|best| best.0 <= at_best * handicap) {
                break;
            }
            self.filler.fill(self.problem, &self.stock, &self.wanted, column, anchor);
            let (mut own, mut riders, mut urgent) = (0.0, 0.0, 0.0);
            for &(index, units) in &self.filler.taken {
                let each = &self.stock[index];
                let value = each.value * f64::from(units);
                *(if classes[each.class].market == class.market { &mut own } else { &mut riders }) += value;
                urgent += if each.urgent { value } else { 0.0 };
            }
            // Items of other markets count for what they would cost there, so that they don't justify a dearer node.
            let score = (column.cost - riders).max(column.cost * 0.01)
                / (own + self.node_worth * (urgent / core_value).min(1.0))
                * handicap;
            if !self.filler.taken.is_empty() && best.as_ref().is_none_or(|best| score < best.0) {
                best = Some((score, column.offering, self.filler.taken.clone()));
            }
        }
        best.map(|(_, offering, taken)| (offering, taken))
    }
}

/// How much of the core a node holds, up to all of it.
fn holds_core(core: &[f64], column: &Column) -> f64 {
    core.iter()
        .zip(&column.room)
        .filter(|(core, _)| **core > 0.0)
        .fold(1.0, |share, (core, &room)| share.min(room as f64 / core))
}
