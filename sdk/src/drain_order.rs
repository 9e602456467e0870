//! What [`DrainOrder`] is asked and answers.

use crate::bindings::DrainOrder::exports::plimsoll::policy::drain_order as generated;
use crate::facts::has_context;
use crate::glue::{Module, with_policy};
pub use generated::{Pod, Request};

/// Orders the evictions from a node that is leaving.
pub trait DrainOrder {
    /// A tier for each pod, in the order asked. A pod is evicted once those of lower tiers have gone.
    fn order(&self, request: &Request) -> Vec<u32>;
}

has_context!(Request);

impl<P: DrainOrder + 'static> generated::Guest for Module<P> {
    fn order(request: Request) -> Vec<u32> {
        with_policy(|policy: &mut P| policy.order(&request))
    }
}
