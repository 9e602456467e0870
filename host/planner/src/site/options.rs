//! The other instance types and zones that EC2 Fleet may choose for a node.

use plimsoll_model::policy::{Blocked, Policies, Verdict};
use plimsoll_model::{CapacityType, Debit, Refusal};

use super::{AssignedNode, PackedPods, SubnetAssigner, SubnetChoice};
use crate::amounts::ADDRESSES;
use crate::ledger::{combine, less};
use crate::masks::Masks;

/// Spot needs a wide choice to find capacity that lasts. On demand, the choice only saves a second plan.
const MAX_SPOT_TYPES: usize = 20;
const MAX_ON_DEMAND_TYPES: usize = 8;

/// An alternative may cost this much, in percent of the first choice. Beyond it, another plan would do better.
const MAX_SPOT_PRICE: u64 = 200;
const MAX_ON_DEMAND_PRICE: u64 = 130;

type SubnetChoices = (Vec<SubnetChoice>, Vec<Debit>);

impl SubnetAssigner<'_> {
    /// `first` and its alternatives in the same subnet, with the most that any takes. `None` if they miss `minValues`.
    pub(super) fn with_alternatives(
        &mut self,
        first: SubnetChoice,
        packed: &PackedPods,
        masks: &Masks,
        policies: &mut dyn Policies,
    ) -> Result<Option<SubnetChoices>, Blocked> {
        let offerings = self.supply.offerings;
        let (offering, pool) = (first.offering, offerings.offering_group(first.offering).pool);
        let mut debits = first.debits.clone();
        let (mut subnet_choices, mut spare) = (vec![first.clone()], Vec::new());
        for subnet_choice in self.alternatives(&first, offering, packed, masks, policies)? {
            let free_of_charge = subnet_choice
                .debits
                .iter()
                .all(|debit| matches!(less(debit, &debits), Debit { addresses: 0, prefixes: 0, .. }));
            let welcome = free_of_charge
                && self.is_like(subnet_choice.offering, offering)
                && (!subnet_choice.cramped || first.cramped);
            if welcome && subnet_choices.len() < most_types(offerings.offering_group(offering).capacity_type) {
                subnet_choices.push(subnet_choice)
            } else {
                spare.push(subnet_choice)
            }
        }
        while let Some((requirement, _)) =
            self.supply.unmet_min_values(pool, subnet_choices.iter().map(|subnet_choice| subnet_choice.offering))
        {
            let value = |subnet_choice: &SubnetChoice| offerings.label(subnet_choice.offering, &requirement.key);
            let Some(index) = spare.iter().position(|new| {
                value(new).is_some() && subnet_choices.iter().all(|subnet_choice| value(subnet_choice) != value(new))
            }) else {
                if self.supply.snapshot.features.relaxes_min_values {
                    break;
                }
                let why = format!(
                    "too few types with {} pods fit the subnets of {} to meet minValues",
                    packed.pods.len(),
                    offerings.offering_group(offering).zone
                );
                self.supply
                    .cap_addresses(offering, packed.load[ADDRESSES] - 1, || Refusal::Addresses(vec![why]).into());
                return Ok(None);
            };
            combine(&mut debits, &spare[index].debits, u32::max);
            subnet_choices.push(spare.remove(index));
        }
        Ok(Some((subnet_choices, debits)))
    }

    /// Adds the other zones of the first tier, where a subnet has room to spare once every first choice is served.
    pub(super) fn add_other_zones(
        &mut self,
        node: &mut AssignedNode,
        masks: &Masks,
        policies: &mut dyn Policies,
    ) -> Result<(), Blocked> {
        let first = node.subnet_choices[0].offering;
        for &offering_group in &node.other_offering_groups {
            let mut holding = self.holding(offering_group, node.packed.allowed, &node.packed.load, masks);
            let Some(cheapest) = holding.find(|&offering| self.is_like(offering, first)) else { continue };
            drop(holding);
            let Some(subnet_choice) = self.best_subnet_choice(cheapest, &node.packed, policies)?.0 else { continue };
            let twice = |debit: &Debit| Debit {
                addresses: debit.addresses.saturating_mul(2),
                prefixes: debit.prefixes.saturating_mul(2),
                ..debit.clone()
            };
            if subnet_choice.cramped
                || !self.ledger.can_afford(&subnet_choice.debits.iter().map(twice).collect::<Vec<_>>())
            {
                continue;
            }
            let within = |other: &SubnetChoice| {
                other.debits.iter().all(|debit| less(debit, &subnet_choice.debits).addresses == 0)
            };
            let mut more = self.alternatives(&subnet_choice, first, &node.packed, masks, policies)?;
            more.retain(|other| !other.cramped && within(other) && self.is_like(other.offering, first));
            more.truncate(MAX_SPOT_TYPES - 1);
            self.ledger.debit(&subnet_choice.debits);
            combine(&mut node.debits, &subnet_choice.debits, u32::max);
            node.subnet_choices.push(subnet_choice);
            node.subnet_choices.extend(more);
        }
        Ok(())
    }

    /// The other types on a subnet choice's offering group that hold the pods and that its subnet admits, cheapest first.
    fn alternatives(
        &self,
        beside: &SubnetChoice,
        first: usize,
        packed: &PackedPods,
        masks: &Masks,
        policies: &mut dyn Policies,
    ) -> Result<Vec<SubnetChoice>, Blocked> {
        let offerings = self.supply.offerings;
        let offering_group = offerings.all[beside.offering].offering_group;
        // A discounted type is on the offering group twice.
        let mut types = vec![offerings.hardware(beside.offering)];
        let others = self.holding(offering_group, packed.allowed, &packed.load, masks).filter(|&offering| {
            let new = !types.iter().any(|&instance_type| std::ptr::eq(instance_type, offerings.hardware(offering)));
            types.extend((new && offerings.all[offering].is_discounted()).then(|| offerings.hardware(offering)));
            new
        });
        let others: Vec<usize> = match self.supply.has_min_values(offerings.offering_groups[offering_group].pool) {
            true => others.collect(),
            false => {
                let most = most_types(offerings.offering_groups[offering_group].capacity_type) * 3 / 2;
                others.filter(|&offering| self.is_like(offering, first)).take(most).collect()
            }
        };
        if others.is_empty() {
            return Ok(Vec::new());
        }
        let demands: Vec<_> = others.iter().map(|&offering| self.packed_demand(offering, packed)).collect();
        let verdicts = self.admit(offering_group, &[beside.subnet], &demands, policies)?.into_iter().flatten();
        let subnet_choice = |(offering, verdict): (usize, Verdict)| match verdict {
            Verdict::Admitted { most_pods, debits } => Some(SubnetChoice {
                offering,
                subnet: beside.subnet,
                debits,
                cramped: most_pods < offerings.prediction(offering).pod_addresses,
            }),
            Verdict::Refused(_) => None,
        };
        Ok(others.into_iter().zip(verdicts).filter_map(subnet_choice).collect())
    }

    /// Whether EC2 could pick `other` for `first` with no surprise in price, DaemonSets, hardware or the pool's limits.
    fn is_like(&self, other: usize, first: usize) -> bool {
        let offerings = self.supply.offerings;
        let most_percent = if offerings.offering_group(first).capacity_type == CapacityType::Spot {
            MAX_SPOT_PRICE
        } else {
            MAX_ON_DEMAND_PRICE
        };
        let (capacity, first_capacity) = (&offerings.prediction(other).capacity, &offerings.prediction(first).capacity);
        let ((price, list), (first_price, first_list)) =
            (offerings.all[other].cheapness(), offerings.all[first].cheapness());
        price.0 * 100 <= first_price.0 * most_percent
            // A policy's equal scores say nothing of money.
            && (price < first_price || list.0 * 100 <= first_list.0 * most_percent)
            && offerings.all[other].daemons == offerings.all[first].daemons
            && offerings.hardware(other).is_specialised() <= offerings.hardware(first).is_specialised()
            && self
                .supply
                .limited(offerings.offering_group(first).pool)
                .all(|name| capacity.get(name) <= first_capacity.get(name))
    }
}

fn most_types(capacity_type: CapacityType) -> usize {
    if capacity_type == CapacityType::Spot { MAX_SPOT_TYPES } else { MAX_ON_DEMAND_TYPES }
}
