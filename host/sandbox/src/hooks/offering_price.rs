//! `offering-price`: what one more node would add to the bill.

use plimsoll_model::policy::{self as model, Blocked, Hook, Priced};
use plimsoll_model::{CapacityType, NodePool, Price};

use super::wit::offering_price::{Fleet, Offering, Request};
use super::{Call, one_each};
use crate::Session;
use crate::sample::{self, Sample};
use crate::wire::{self, fact};

/// A million dollars an hour, which keeps sums of prices from overflowing.
const MAX_PRICE: u64 = 1_000_000_000_000;
/// A price of zero counts as the list price over this, so that the packer still prefers what costs less.
const FREE: u64 = 10_000;

pub fn ask(
    session: &mut Session,
    pool: &NodePool,
    offerings: &[Priced],
    running: &[&model::Fleet],
) -> Result<Vec<Price>, Blocked> {
    let listed = offerings.iter().map(|offering| offering.list_price.0).collect();
    let prices = session.ask_or(pool, &session.prepare(pool, request(&pool.name, offerings, running)), listed)?;
    let read =
        |(price, offering): (u64, &Priced)| if price == 0 { (offering.list_price.0 / FREE).max(1) } else { price };
    Ok(prices.into_iter().zip(offerings).map(read).map(Price).collect())
}

impl Call for Request {
    const HOOK: Hook = Hook::OfferingPrice;
    const FUNCTION: &'static str = "price";
    const IS_TOLD_INTERRUPTIONS: bool = true;
    type Answer = Vec<u64>;

    has_extra!();

    fn items(&self) -> usize {
        self.offerings.len() + self.running.len()
    }

    fn validate(&self, answer: &Self::Answer) -> Result<(), String> {
        require!(answer.iter().all(|&price| price <= MAX_PRICE), "a price is above a million dollars an hour");
        one_each(self.offerings.len(), answer.len(), "offerings")
    }

    fn trial(sample: &Sample) -> Self {
        let running = model::Fleet { offering: sample.offering(), nodes: 1, pools: [(sample::POOL, 1)].into() };
        request(sample::POOL, &[sample.offering()], &[&running])
    }

    fn after(&self, previous: &Self::Answer) -> Self {
        let mut next = self.clone();
        next.extra.push(fact("list-prices", Vec::from_iter(self.offerings.iter().map(|each| each.list_price))));
        for (offering, &price) in next.offerings.iter_mut().zip(previous) {
            offering.list_price = price;
        }
        next
    }
}

fn request(pool: &str, offerings: &[Priced], running: &[&model::Fleet]) -> Request {
    let offering = |priced: &Priced| Offering {
        instance_type: priced.hardware.name.clone(),
        vcpus: priced.hardware.vcpus,
        zone: priced.zone.into(),
        spot: priced.capacity_type == CapacityType::Spot,
        list_price: priced.list_price.0,
    };
    Request {
        pool: pool.into(),
        offerings: offerings.iter().map(offering).collect(),
        running: running
            .iter()
            .map(|fleet| Fleet { offering: offering(&fleet.offering), nodes: fleet.nodes })
            .collect(),
        // The records of an offering and of a fleet have no list of their own.
        extra: vec![
            fact("hardware", Vec::from_iter(offerings.iter().map(|each| wire::hardware(each.hardware)))),
            fact("on-demand-prices", Vec::from_iter(offerings.iter().map(|each| Some(each.on_demand_price?.0)))),
            fact("running-pools", Vec::from_iter(running.iter().map(|fleet| &fleet.pools))),
        ],
    }
}
