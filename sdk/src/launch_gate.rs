//! What [`LaunchGate`] is asked and answers.

use crate::bindings::LaunchGate::exports::plimsoll::policy::launch_gate as generated;
use crate::facts::has_context;
use crate::glue::{Module, with_policy};
pub use generated::{Exclusion, Launch, NamespaceTotal, Offering, PoolTotal, Request, Verdict, Workload};

/// Holds a launch back, or keeps it from some offerings.
pub trait LaunchGate {
    /// Asked about each planned node in turn, and also about nodes that the plan then drops.
    fn gate(&self, request: &Request) -> Verdict;
}

has_context!(Request);

impl Request {
    /// Excludes the offerings for which `excludes` holds, or allows the node if there are none.
    pub fn exclude(&self, why: impl Into<String>, excludes: impl Fn(&Offering) -> bool) -> Verdict {
        let excluded = (0..).zip(&self.offerings).filter(|(_, offering)| excludes(offering));
        let offerings: Vec<u32> = excluded.map(|(position, _)| position).collect();
        if offerings.is_empty() { Verdict::Allow } else { Verdict::Exclude(Exclusion { offerings, why: why.into() }) }
    }
}

impl<P: LaunchGate + 'static> generated::Guest for Module<P> {
    fn gate(request: Request) -> Verdict {
        with_policy(|policy: &mut P| policy.gate(&request))
    }
}
