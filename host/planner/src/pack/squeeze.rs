//! Finds the tight packings of a few nodes that filling them one by one misses. It picks a cheaper set of nodes with
//! enough room in all, and then trades pods between them until none is overfull.

use super::columns::Column;
use super::{Bin, Problem};
use crate::amounts::{self, Amounts, CPU, MEMORY};

pub const MAX_NODES: usize = 8;
const MAX_TRADES: usize = 40;
/// In trades weighed.
const WORK: usize = 15_000;

#[derive(Clone)]
struct Node {
    bin: Bin,
    /// Negative where it is overfull.
    free: Amounts,
}

struct Squeeze<'p> {
    problem: &'p Problem<'p>,
    /// One over the total demand, by dimension.
    scale: Vec<f64>,
    work: usize,
}

pub fn squeeze(problem: &Problem, bins: &mut Vec<Bin>) {
    if !(2..=MAX_NODES).contains(&bins.len()) {
        return;
    }
    let mut total = vec![0; problem.supply.offerings.stride];
    for bin in bins.iter() {
        amounts::add(&mut total, &bin.load(problem.items), 1);
    }
    let mut squeeze =
        Squeeze { problem, scale: total.iter().map(|&amount| 1.0 / amount.max(1) as f64).collect(), work: 0 };
    while let Some(cheaper) = squeeze.targets(bins, &total).into_iter().find_map(|target| squeeze.reach(bins, &target))
    {
        *bins = cheaper;
    }
}

impl<'p> Squeeze<'p> {
    /// The columns that a bin could move to: its items allow them, and they hold what no other bin could take.
    /// Also whether the others could take everything.
    fn columns(&self, bins: &[Bin], index: usize) -> (Vec<&'p Column>, bool) {
        let Problem { columns, items, masks, .. } = self.problem;
        let allows = |item: usize, offering: usize| masks[items[item].preferred].contains(offering);
        let bin = &bins[index];
        let mut tied = bin.clone();
        tied.contents.retain(|&(item, _)| {
            !bins.iter().enumerate().any(|(other, bin)| other != index && allows(item, bin.offering))
        });
        let least = tied.load(items);
        let narrowest = bin.contents.iter().map(|&(item, _)| columns.class_of[item]).min().unwrap_or(0);
        let suits = |column: &&Column| {
            amounts::fits(&least, &column.room) && bin.contents.iter().all(|&(item, _)| allows(item, column.offering))
        };
        (columns.classes[narrowest].columns.iter().filter(suits).collect(), tied.contents.is_empty())
    }

    /// For each bin an offering or none. Each target resizes one bin and keeps, shrinks or drops another, for less
    /// in all. The roomiest come first.
    fn targets(&mut self, bins: &[Bin], total: &[i64]) -> Vec<Vec<Option<usize>>> {
        let problem = self.problem;
        let choices: Vec<_> = (0..bins.len()).map(|index| self.columns(bins, index)).collect();
        let mut targets = Vec::new();
        for (resized, other) in (0..bins.len()).flat_map(|resized| (0..bins.len()).map(move |other| (resized, other))) {
            if resized == other {
                continue;
            }
            let mut lacking = total.to_vec();
            for (_, kept) in bins.iter().enumerate().filter(|&(index, _)| index != resized && index != other) {
                let room: Amounts = problem
                    .supply
                    .room(kept.offering)
                    .iter()
                    .zip(total)
                    .map(|(&room, &total)| room.min(total))
                    .collect();
                amounts::add(&mut lacking, &room, -1);
            }
            let (columns, droppable) = &choices[other];
            let smaller =
                columns.iter().take_while(|column| column.cost <= problem.cost(&bins[other])).copied().map(Some);
            for second in smaller.chain(droppable.then_some(None)) {
                let budget = problem.cost(&bins[resized]) + problem.cost(&bins[other])
                    - second.map_or(0.0, |column| column.cost);
                let spare = |column: &Column, each: usize| {
                    column.room[each] + second.map_or(0, |second| second.room[each]) - lacking[each]
                };
                let slack = |column: &Column| {
                    [CPU, MEMORY]
                        .map(|each| spare(column, each) as f64 * self.scale[each])
                        .into_iter()
                        .fold(1.0, f64::min)
                };
                let cheaper = choices[resized].0.iter().take_while(|column| column.cost < budget - 2.0);
                let enough = cheaper.filter(|column| (0..total.len()).all(|each| spare(column, each) >= 0));
                if let Some(column) = enough.max_by(|a, b| slack(a).total_cmp(&slack(b))) {
                    let mut target: Vec<_> = bins.iter().map(|bin| Some(bin.offering)).collect();
                    (target[resized], target[other]) = (Some(column.offering), second.map(|column| column.offering));
                    targets.push((slack(column), target));
                }
                self.work += 4;
            }
        }
        targets.sort_by(|a, b| b.0.total_cmp(&a.0).then_with(|| a.1.cmp(&b.1)));
        targets.dedup();
        targets.into_iter().map(|(_, target)| target).collect()
    }

    fn reach(&mut self, bins: &[Bin], target: &[Option<usize>]) -> Option<Vec<Bin>> {
        let items = self.problem.items;
        let node = |(bin, offering): (&Bin, &Option<usize>)| {
            let mut free = self.problem.supply.room((*offering)?).to_vec();
            amounts::add(&mut free, &bin.load(items), -1);
            Some(Node { bin: Bin { offering: (*offering)?, contents: bin.contents.clone() }, free })
        };
        (self.work < WORK).then_some(())?;
        let mut nodes: Vec<Node> = bins.iter().zip(target).filter_map(node).collect();
        let homeless =
            bins.iter().zip(target).filter(|(_, offering)| offering.is_none()).flat_map(|(bin, _)| &bin.contents);
        for item in homeless.flat_map(|&(item, units)| std::iter::repeat_n(item, units as usize)) {
            let willing = (0..nodes.len()).filter(|&node| self.admits(&nodes[node], item));
            let harm =
                |node: usize| self.excess(&nodes[node], Some(item), None) - self.excess(&nodes[node], None, None);
            let best = willing.min_by(|&a, &b| harm(a).total_cmp(&harm(b)))?;
            self.change(&mut nodes[best], item, 1);
            self.work += nodes.len();
        }
        for _ in 0..MAX_TRADES {
            let Some(from) = nodes.iter().position(|node| self.excess(node, None, None) > 0.0) else {
                return Some(nodes.into_iter().map(|node| node.bin).filter(|bin| !bin.contents.is_empty()).collect());
            };
            let (to, given, taken) = self.best_trade(&nodes, from)?;
            for (item, (source, sink)) in
                [Some((given, (from, to))), taken.map(|taken| (taken, (to, from)))].into_iter().flatten()
            {
                self.change(&mut nodes[source], item, -1);
                self.change(&mut nodes[sink], item, 1);
            }
        }
        None
    }

    /// The node to give an item to, that item, and the item to take back if any, that cut the excess most.
    fn best_trade(&mut self, nodes: &[Node], from: usize) -> Option<(usize, usize, Option<usize>)> {
        let (mut best, mut most_gain) = (None, 1e-15);
        for (to, other) in nodes.iter().enumerate().filter(|&(to, _)| to != from) {
            let before = self.excess(&nodes[from], None, None) + self.excess(other, None, None);
            let movable = |source: &Node, sink: &Node| {
                source
                    .bin
                    .contents
                    .iter()
                    .map(|&(item, _)| item)
                    .filter(|&item| self.admits(sink, item))
                    .collect::<Vec<_>>()
            };
            let (gifts, returns) = (movable(&nodes[from], other), movable(other, &nodes[from]));
            self.work += gifts.len() * (returns.len() + 1) + 10;
            (self.work < WORK).then_some(())?;
            for (&given, taken) in gifts
                .iter()
                .flat_map(|given| returns.iter().copied().map(Some).chain([None]).map(move |taken| (given, taken)))
            {
                let gain =
                    before - self.excess(&nodes[from], taken, Some(given)) - self.excess(other, Some(given), taken);
                if gain > most_gain {
                    (best, most_gain) = (Some((to, given, taken)), gain);
                }
            }
        }
        best
    }

    /// Whether one more unit would break no rule but that of room.
    fn admits(&self, node: &Node, item: usize) -> bool {
        let Problem { items, masks, .. } = self.problem;
        let footprint = &items[item].footprint;
        masks[items[item].preferred].contains(node.bin.offering)
            && (footprint.is_empty() || node.bin.tally(items).room_for(footprint, 1) == 1)
    }

    /// How overfull a node would be with a unit more and a unit less. Squared, so that sharing an excess out is a gain.
    fn excess(&self, node: &Node, more: Option<usize>, less: Option<usize>) -> f64 {
        let demand =
            |item: Option<usize>, dimension: usize| item.map_or(0, |item| self.problem.items[item].demand[dimension]);
        let over = |dimension: usize| {
            (demand(more, dimension) - demand(less, dimension) - node.free[dimension]).max(0) as f64
                * self.scale[dimension]
        };
        (0..self.scale.len()).map(|dimension| over(dimension).powi(2)).sum()
    }

    fn change(&self, node: &mut Node, item: usize, units: i32) {
        amounts::add(&mut node.free, &self.problem.items[item].demand, (-units).into());
        match node.bin.contents.iter_mut().find(|(held, _)| *held == item) {
            Some((_, held)) => *held = held.saturating_add_signed(units),
            None => node.bin.contents.push((item, 1)),
        }
        node.bin.contents.retain(|&(_, held)| held > 0);
    }
}
