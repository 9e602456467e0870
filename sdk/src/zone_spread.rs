//! What [`ZoneSpread`] is asked and answers.

use crate::bindings::ZoneSpread::exports::plimsoll::policy::zone_spread as generated;
use crate::facts::{fact, has_context};
use crate::glue::{Module, with_policy};
pub use generated::{Request, Zone};

/// Chooses a node's zone.
pub trait ZoneSpread {
    /// Zone names in tiers, best first. EC2 Fleet may choose within a tier, and a zone left out is not used.
    fn spread(&self, request: &Request) -> Vec<Vec<String>>;
}

has_context!(Request);

impl Zone {
    /// Under `combine: Chain`, its tier in the answer of the policy before this one, from 0.
    pub fn previous_tier(&self) -> Option<u32> {
        fact(&self.extra, "previous-tier")
    }
}

impl<P: ZoneSpread + 'static> generated::Guest for Module<P> {
    fn spread(request: Request) -> Vec<Vec<String>> {
        with_policy(|policy: &mut P| policy.spread(&request))
    }
}
