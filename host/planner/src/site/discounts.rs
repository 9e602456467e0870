//! A discount can run out in the middle of a plan. Each discounted offering has a twin at list price to fall back on.

use plimsoll_model::policy::{Blocked, Policies};

use super::{SubnetAssigner, SubnetChoice};

impl SubnetAssigner<'_> {
    /// Drops the subnet choices whose discount has run out, and returns whether the first is left.
    pub(super) fn keep_valid_prices(
        &mut self,
        subnet_choices: &mut Vec<SubnetChoice>,
        policies: &mut dyn Policies,
    ) -> Result<bool, Blocked> {
        let (offerings, first) = (self.supply.offerings, subnet_choices[0].offering);
        let pool = offerings.offering_group(first).pool;
        if !self.lapsed(pool, subnet_choices.iter().map(|subnet_choice| subnet_choice.offering), policies)?.is_empty() {
            // Others are likely to have gone with it, and finding each by itself would take a round of packing.
            let offering_groups = offerings.offering_groups.iter().filter(|offering_group| offering_group.pool == pool);
            let lapsed = self.lapsed(
                pool,
                offering_groups.flat_map(|offering_group| offering_group.offerings.clone()),
                policies,
            )?;
            self.supply.withdraw(&lapsed);
            subnet_choices.retain(|subnet_choice| !lapsed.contains(&subnet_choice.offering));
        }
        Ok(subnet_choices.first().is_some_and(|subnet_choice| subnet_choice.offering == first))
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
