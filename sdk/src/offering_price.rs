//! What [`OfferingPrice`] is asked and answers.

use crate::bindings::OfferingPrice::exports::plimsoll::policy::offering_price as generated;
use crate::facts::{fact, has_context};
use crate::glue::{Module, with_policy};
pub use generated::{Fleet, Offering, Request};

/// Says what one more node would add to the bill. Both launches and consolidation go by it.
pub trait OfferingPrice {
    /// A price for each offering, in the order asked, in millionths of a dollar an hour.
    fn price(&self, request: &Request) -> Vec<u64>;
}

has_context!(Request);

impl Request {
    /// For each offering.
    pub fn hardware(&self) -> Vec<crate::Hardware> {
        fact(&self.extra, "hardware").unwrap_or_else(|| vec![Default::default(); self.offerings.len()])
    }

    /// For each offering, the list price of its type on demand in its zone.
    pub fn on_demand_prices(&self) -> Vec<Option<u64>> {
        fact(&self.extra, "on-demand-prices").unwrap_or_else(|| vec![None; self.offerings.len()])
    }

    /// For each offering, what AWS asks. Under `combine: Chain`, its `list_price` is the answer of the policy before.
    pub fn list_prices(&self) -> Vec<u64> {
        fact(&self.extra, "list-prices").unwrap_or_else(|| self.offerings.iter().map(|each| each.list_price).collect())
    }

    /// For each entry of `running`, how many of its nodes each pool has. The rest are in no pool.
    pub fn running_pools(&self) -> Vec<std::collections::BTreeMap<String, u32>> {
        fact(&self.extra, "running-pools").unwrap_or_else(|| vec![Default::default(); self.running.len()])
    }
}

impl<P: OfferingPrice + 'static> generated::Guest for Module<P> {
    fn price(request: Request) -> Vec<u64> {
        with_policy(|policy: &mut P| policy.price(&request))
    }
}
