//! A discount can run out in the middle of a plan. Each discounted offering has a twin at list price to fall back on.

use plimsoll_model::policy::{Blocked, Policies};

use super::{Berth, Siting};

impl Siting<'_> {
    /// Drops the berths whose discount has run out, and returns whether the first is left.
    pub(super) fn keep_valid_prices(
        &mut self,
        berths: &mut Vec<Berth>,
        policies: &mut dyn Policies,
    ) -> Result<bool, Blocked> {
        let (offerings, first) = (self.supply.offerings, berths[0].offering);
        let pool = offerings.shelf(first).pool;
        if !self.lapsed(pool, berths.iter().map(|berth| berth.offering), policies)?.is_empty() {
            // Others are likely to have gone with it, and finding each by itself would take a round of packing.
            let shelves = offerings.shelves.iter().filter(|shelf| shelf.pool == pool);
            let lapsed = self.lapsed(pool, shelves.flat_map(|shelf| shelf.offerings.clone()), policies)?;
            self.supply.withdraw(&lapsed);
            berths.retain(|berth| !lapsed.contains(&berth.offering));
        }
        Ok(berths.first().is_some_and(|berth| berth.offering == first))
    }

    fn lapsed(
        &self,
        pool: usize,
        among: impl Iterator<Item = usize>,
        policies: &mut dyn Policies,
    ) -> Result<Vec<usize>, Blocked> {
        let offerings = self.supply.offerings;
        let discounted: Vec<usize> = among
            .filter(|&offering| offerings.all[offering].is_discounted() && self.supply.is_open(offering))
            .collect();
        let asked: Vec<_> = discounted.iter().map(|&offering| offerings.priced(offering)).collect();
        let prices = self.bill.quote(&self.supply.snapshot.pools[pool], &asked, policies)?;
        let risen =
            discounted.into_iter().zip(prices).filter(|&(offering, price)| price > offerings.all[offering].price);
        Ok(risen.map(|(offering, _)| offering).collect())
    }
}
