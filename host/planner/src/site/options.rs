//! The other instance types and zones that EC2 Fleet may choose for a node.

use plimsoll_model::policy::{Blocked, Policies, Verdict};
use plimsoll_model::{CapacityType, Debit, Refusal};

use super::{Berth, Cargo, Sited, Siting};
use crate::amounts::ADDRESSES;
use crate::ledger::{combine, less};
use crate::masks::Masks;

/// Spot needs a wide choice to find capacity that lasts. On demand, the choice only saves a second plan.
const MOST_SPOT_TYPES: usize = 20;
const MOST_ON_DEMAND_TYPES: usize = 8;

/// An alternative may cost this much, in percent of the first choice. Beyond it, another plan would do better.
const MOST_SPOT_PRICE: u64 = 200;
const MOST_ON_DEMAND_PRICE: u64 = 130;

type Berths = (Vec<Berth>, Vec<Debit>);

impl Siting<'_> {
    /// `first` and its alternatives in the same subnet, with the most that any takes. `None` if they miss `minValues`.
    pub(super) fn with_alternatives(
        &mut self,
        first: Berth,
        cargo: &Cargo,
        masks: &Masks,
        policies: &mut dyn Policies,
    ) -> Result<Option<Berths>, Blocked> {
        let offerings = self.supply.offerings;
        let (offering, pool) = (first.offering, offerings.shelf(first.offering).pool);
        let mut debits = first.debits.clone();
        let (mut berths, mut spare) = (vec![first.clone()], Vec::new());
        for berth in self.alternatives(&first, offering, cargo, masks, policies)? {
            let free_of_charge = berth
                .debits
                .iter()
                .all(|debit| matches!(less(debit, &debits), Debit { addresses: 0, prefixes: 0, .. }));
            let welcome = free_of_charge && self.is_like(berth.offering, offering) && (!berth.cramped || first.cramped);
            if welcome && berths.len() < most_types(offerings.shelf(offering).capacity_type) {
                berths.push(berth)
            } else {
                spare.push(berth)
            }
        }
        while let Some((requirement, _)) = self.supply.unmet_min_values(pool, berths.iter().map(|berth| berth.offering))
        {
            let value = |berth: &Berth| offerings.label(berth.offering, &requirement.key);
            let Some(index) = spare
                .iter()
                .position(|new| value(new).is_some() && berths.iter().all(|berth| value(berth) != value(new)))
            else {
                let why = format!(
                    "too few types with {} pods fit the subnets of {} to meet minValues",
                    cargo.pods.len(),
                    offerings.shelf(offering).zone
                );
                self.supply.cap_addresses(offering, cargo.load[ADDRESSES] - 1, || Refusal::Addresses(vec![why]).into());
                return Ok(None);
            };
            combine(&mut debits, &spare[index].debits, u32::max);
            berths.push(spare.remove(index));
        }
        Ok(Some((berths, debits)))
    }

    /// Adds the other zones of the first tier, where a subnet has room to spare once every first choice is served.
    pub(super) fn add_other_zones(
        &mut self,
        node: &mut Sited,
        masks: &Masks,
        policies: &mut dyn Policies,
    ) -> Result<(), Blocked> {
        let first = node.berths[0].offering;
        for &shelf in &node.other_shelves {
            let mut holding = self.holding(shelf, node.cargo.allowed, &node.cargo.load, masks);
            let Some(cheapest) = holding.find(|&offering| self.is_like(offering, first)) else { continue };
            drop(holding);
            let Some(berth) = self.best_berth(cheapest, &node.cargo, policies)?.0 else { continue };
            let twice = |debit: &Debit| Debit {
                addresses: debit.addresses.saturating_mul(2),
                prefixes: debit.prefixes.saturating_mul(2),
                ..debit.clone()
            };
            if berth.cramped || !self.ledger.can_afford(&berth.debits.iter().map(twice).collect::<Vec<_>>()) {
                continue;
            }
            let within = |other: &Berth| other.debits.iter().all(|debit| less(debit, &berth.debits).addresses == 0);
            let mut more = self.alternatives(&berth, first, &node.cargo, masks, policies)?;
            more.retain(|other| !other.cramped && within(other) && self.is_like(other.offering, first));
            more.truncate(MOST_SPOT_TYPES - 1);
            self.ledger.debit(&berth.debits);
            combine(&mut node.debits, &berth.debits, u32::max);
            node.berths.push(berth);
            node.berths.extend(more);
        }
        Ok(())
    }

    /// The other types on a berth's shelf that hold the cargo and that its subnet admits, cheapest first.
    fn alternatives(
        &self,
        beside: &Berth,
        first: usize,
        cargo: &Cargo,
        masks: &Masks,
        policies: &mut dyn Policies,
    ) -> Result<Vec<Berth>, Blocked> {
        let offerings = self.supply.offerings;
        let shelf = offerings.all[beside.offering].shelf;
        // A discounted type is on the shelf twice.
        let mut types = vec![offerings.hardware(beside.offering)];
        let others = self.holding(shelf, cargo.allowed, &cargo.load, masks).filter(|&offering| {
            let new = !types.iter().any(|&kind| std::ptr::eq(kind, offerings.hardware(offering)));
            types.extend((new && offerings.all[offering].is_discounted()).then(|| offerings.hardware(offering)));
            new
        });
        let others: Vec<usize> = match self.supply.has_min_values(offerings.shelves[shelf].pool) {
            true => others.collect(),
            false => {
                let most = most_types(offerings.shelves[shelf].capacity_type) * 3 / 2;
                others.filter(|&offering| self.is_like(offering, first)).take(most).collect()
            }
        };
        if others.is_empty() {
            return Ok(Vec::new());
        }
        let demands: Vec<_> = others.iter().map(|&offering| self.cargo_demand(offering, cargo)).collect();
        let verdicts = self.admit(shelf, &[beside.subnet], &demands, policies)?.into_iter().flatten();
        let berth = |(offering, verdict): (usize, Verdict)| match verdict {
            Verdict::Admitted { most_pods, debits } => Some(Berth {
                offering,
                subnet: beside.subnet,
                debits,
                cramped: most_pods < offerings.prediction(offering).pod_addresses,
            }),
            Verdict::Refused(_) => None,
        };
        Ok(others.into_iter().zip(verdicts).filter_map(berth).collect())
    }

    /// Whether EC2 could pick `other` for `first` with no surprise in price, DaemonSets, hardware or the pool's limits.
    fn is_like(&self, other: usize, first: usize) -> bool {
        let offerings = self.supply.offerings;
        let most_percent = if offerings.shelf(first).capacity_type == CapacityType::Spot {
            MOST_SPOT_PRICE
        } else {
            MOST_ON_DEMAND_PRICE
        };
        let (capacity, first_capacity) = (&offerings.prediction(other).capacity, &offerings.prediction(first).capacity);
        offerings.all[other].price.0 * 100 <= offerings.all[first].price.0 * most_percent
            && offerings.all[other].daemons == offerings.all[first].daemons
            && offerings.hardware(other).is_specialised() <= offerings.hardware(first).is_specialised()
            && self
                .supply
                .limited(offerings.shelf(first).pool)
                .all(|name| capacity.get(name) <= first_capacity.get(name))
    }
}

fn most_types(capacity_type: CapacityType) -> usize {
    if capacity_type == CapacityType::Spot { MOST_SPOT_TYPES } else { MOST_ON_DEMAND_TYPES }
}
