//! The offerings worth considering: for each class of items, those that no cheaper one matches in every resource.

use rustc_hash::FxHashMap;

use super::Item;
use crate::amounts::{self, Amounts};
use crate::masks::{Mask, Masks};
use crate::offerings::Offering;
use crate::supply::Supply;

/// What the list price counts for beside a policy's price: only enough to break ties.
const LIST_WEIGHT: f64 = 1e-7;

#[derive(Clone)]
pub struct Columns {
    /// Those with the fewest offerings come first.
    pub classes: Vec<Class>,
    /// By item.
    pub class_of: Vec<usize>,
    /// Added to every node's price.
    surcharge: f64,
}

/// The items that prefer the same offerings.
#[derive(Clone)]
pub struct Class {
    pub mask: Mask,
    /// Cheapest first.
    pub columns: Vec<Column>,
    /// The first class with the same prices for the same room, as the zones of a pool have on demand. Their items
    /// are valued together.
    pub market: usize,
    /// How many offerings it has.
    pub breadth: usize,
}

#[derive(Clone)]
pub struct Column {
    pub offering: usize,
    pub cost: f64,
    /// Cut down to the total demand, beyond which room is worth nothing.
    pub room: Amounts,
}

impl Columns {
    pub fn new(supply: &Supply, masks: &Masks, items: &[Item]) -> Self {
        Self::within(supply, masks, items, &[])
    }

    /// No node is given more than these amounts, each with its dimension.
    pub fn within(supply: &Supply, masks: &Masks, items: &[Item], limits: &[(usize, i64)]) -> Self {
        let mut total = vec![0; supply.offerings.stride];
        for item in items.iter() {
            amounts::add(&mut total, &item.demand, item.units().into());
        }
        for &(dimension, most) in limits {
            total[dimension] = total[dimension].min(most);
        }
        let mut preferred: Vec<Mask> = items.iter().map(|item| item.preferred).collect();
        preferred.sort_unstable();
        preferred.dedup();
        preferred.sort_by_cached_key(|&mask| masks[mask].count_ones(..));
        // A free offering would make every ratio of value to cost infinite.
        let mut all = Self { classes: Vec::new(), class_of: Vec::new(), surcharge: 1.0 };
        for &mask in &preferred {
            let columns = all.frontier(supply, masks[mask].ones(), &total);
            let same = |class: &Class| {
                class
                    .columns
                    .iter()
                    .map(|column| (column.cost, &column.room))
                    .eq(columns.iter().map(|column| (column.cost, &column.room)))
            };
            let market = all.classes.iter().position(same).unwrap_or(all.classes.len());
            all.classes.push(Class { mask, columns, market, breadth: masks[mask].count_ones(..) });
        }
        let class: FxHashMap<Mask, usize> = preferred.into_iter().zip(0..).collect();
        all.class_of = items.iter().map(|item| class[&item.preferred]).collect();
        all
    }

    /// The same columns, with each node costing more than any saving in price could make up for.
    pub fn for_fewest_nodes(&self, supply: &Supply) -> Self {
        let dearest = supply.offerings.all.iter().map(|offering| offering.price.0).max().unwrap_or(0) as f64;
        let mut all = Self { surcharge: self.surcharge + dearest, ..self.clone() };
        for column in all.classes.iter_mut().flat_map(|class| &mut class.columns) {
            column.cost += dearest;
        }
        all
    }

    pub fn cost(&self, supply: &Supply, offering: usize) -> f64 {
        let Offering { price, list_price, .. } = supply.offerings.all[offering];
        let tie_break = if price == list_price { 0.0 } else { (list_price.0 as f64 - price.0 as f64) * LIST_WEIGHT };
        price.0 as f64 + tie_break + self.surcharge
    }

    fn frontier(&self, supply: &Supply, offerings: impl Iterator<Item = usize>, total: &[i64]) -> Vec<Column> {
        let all = supply.offerings;
        let mut by_price: Vec<usize> = offerings
            .filter(|&offering| supply.is_open(offering) && supply.room(offering)[amounts::SLOTS] > 0)
            .collect();
        by_price.sort_by_cached_key(|&offering| {
            let room = supply.room(offering);
            (
                all.all[offering].cheapness(),
                all.offering_group(offering).capacity_type,
                -room[amounts::CPU],
                -room[amounts::MEMORY],
            )
        });
        let mut frontier: Vec<Column> = Vec::new();
        let mut room = Amounts::new();
        for offering in by_price {
            room.clear();
            room.extend(supply.room(offering).iter().zip(total).map(|(&room, &total)| room.clamp(0, total)));
            if !frontier.iter().rev().any(|cheaper| amounts::fits(&room, &cheaper.room)) {
                frontier.push(Column { offering, cost: self.cost(supply, offering), room: room.clone() });
            }
        }
        frontier
    }
}
