//! A quick look at each node by itself, to decide which are worth a trial and to explain those that get none.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use plimsoll_model::policy::{Hook, Policies};
use plimsoll_model::{CapacityType, Phase, Price};

use super::Review;
use super::search::Search;
use crate::amounts::{self, CPU, MEMORY, SLOTS};
use crate::bill::Bill;
use crate::prepare::{Planner, State, Tables};

#[derive(Clone, Default)]
pub struct Finding {
    /// The cheapest one node that holds its pods, leaving aside their rules about other pods.
    pub alternative: Option<(String, Price)>,
    /// How many spot types hold them for less than it costs. Counted for a spot node only.
    pub cheaper_spot_types: usize,
    /// How much of its price buys nothing.
    pub waste: f64,
}

/// By node: what removing it would take off the bill. The fullest nodes are given the discounts that run out.
pub fn prices(review: &Review, policies: &mut dyn Policies) -> Vec<Option<Price>> {
    let snapshot = review.snapshot;
    let offerings: Vec<_> = snapshot.nodes.iter().map(|node| snapshot.offering_of(node)).collect();
    let mut prices: Vec<_> = offerings.iter().map(|offering| offering.map(|offering| offering.list_price)).collect();
    if snapshot.pools.iter().any(|pool| policies.is_named(pool, Hook::OfferingPrice)) {
        let mut order: Vec<usize> =
            (0..prices.len()).filter(|&node| snapshot.nodes[node].phase != Phase::Leaving).collect();
        order.sort_by_key(|&node| {
            (snapshot.nodes[node].disruption_state.is_some(), Reverse(review.movable[node].len()))
        });
        let mut bill = Bill::default();
        for (node, offering) in order.into_iter().filter_map(|node| Some((node, offerings[node]?))) {
            if let Some(pool) = snapshot.pools.iter().find(|pool| snapshot.nodes[node].pool() == Some(&pool.name)) {
                prices[node] = bill.quote(pool, &[offering], policies).ok().and_then(|prices| prices.first().copied());
            }
            bill.add(offering, snapshot.nodes[node].pool());
        }
    }
    prices
}

/// A finding for each of the candidates.
pub fn survey<'p>(
    planner: &mut Planner<'p>,
    tables: &'p Tables<'p>,
    mut state: State<'p>,
    search: &Search,
    candidates: &[usize],
) -> Vec<Finding> {
    let (Tables { groups, dimensions, offerings, group_of, .. }, offering_filter) =
        (tables, &mut planner.offering_filter);
    let (review, world) = (search.review, offering_filter.snapshot);
    for &index in candidates {
        state.remove_node(search.candidate(index).node, search.candidate(index).pool);
    }
    let supply = &mut state.subnet_assigner.supply;
    let mut allowed = Vec::with_capacity(groups.len());
    for group in groups {
        let tolerated = offering_filter.tolerated(&group.shape.tolerations, false);
        let of_volumes = group.volumes.into_iter().flat_map(|volumes| &volumes.node_terms);
        allowed.push(offering_filter.narrow(tolerated, group.shape.node_terms.iter().chain(of_volumes)));
    }
    let find = |&candidate: &usize| {
        let (index, price) = (search.candidate(candidate).node, search.price(candidate));
        let node = &world.nodes[index];
        let (mut load, mut mask) = (vec![0; dimensions.len()], offering_filter.everything);
        for group in review.movable[index].iter().map(|&pod| group_of[pod]) {
            amounts::add(&mut load, &groups[group].demand, 1);
            mask = offering_filter.masks.and(mask, allowed[group]);
        }
        let share = |room: &[i64]| {
            [CPU, MEMORY, SLOTS].map(|at| load[at] as f64 / room[at].max(1) as f64).into_iter().fold(0.0, f64::max)
        };
        let own_room: Vec<i64> = dimensions.supply(&node.allocatable, None, |_| None).collect();
        let mut worth = price.0 as f64 * share(&own_room).min(1.0);
        let cheapest = supply.choose(&mut offering_filter.masks, mask, &load);
        if let Some(choice) = cheapest {
            worth = worth.min(choice.price.0 as f64 * share(supply.room(choice.offering)));
        }
        let spot_offering_groups = offerings
            .offering_groups
            .iter()
            .filter(|offering_group| node.is_spot() && offering_group.capacity_type == CapacityType::Spot);
        let cheaper = spot_offering_groups.flat_map(|offering_group| {
            offering_group.offerings.clone().take_while(|&offering| offerings.all[offering].price < price)
        });
        let holding =
            cheaper.filter(|&offering| offering_filter.masks[mask].contains(offering) && supply.holds(offering, &load));
        let describe = |offering| {
            format!(
                "{} {}",
                offerings.offering_group(offering).capacity_type.label(),
                offerings.hardware(offering).name
            )
        };
        Finding {
            alternative: cheapest.map(|choice| (describe(choice.offering), choice.price)),
            cheaper_spot_types: holding
                .map(|offering| &offerings.hardware(offering).name)
                .collect::<BTreeSet<_>>()
                .len(),
            waste: price.0 as f64 - worth,
        }
    };
    candidates.iter().map(find).collect()
}
