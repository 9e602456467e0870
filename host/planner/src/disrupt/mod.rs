//! Decides which nodes go.
//!
//! A [`Review`] finds, cheaply, which nodes may go and for what reason. The search then marks sets of them as leaving
//! and provisions for their pods, so a removal obeys every rule and policy that a launch does.

mod addresses;
mod balance;
mod blockers;
mod budgets;
mod confirm;
mod consolidate;
mod drift;
mod emptying;
mod review;
mod search;
mod stranding;
mod surplus;
mod survey;
mod toll;
mod trial;
mod waste;

use plimsoll_model::policy::Policies;
use plimsoll_model::{Plan, RemovalReason};

use crate::Options;
pub use budgets::Budgets;
pub use confirm::{Doubt, confirm};
pub use drift::{Drift, drift, origin};
pub use emptying::emptying;
pub use review::Review;
use search::Search;
pub use waste::WasteHistory;

impl Review<'_> {
    /// A whole plan: for the pending pods, and for the nodes that go. It has passed the audit.
    pub fn plan(&self, policies: &mut dyn Policies, options: &Options) -> Plan {
        if self.candidates.is_empty() && self.forced.is_empty() {
            let plan = crate::provision(self.snapshot, policies, options);
            return Plan { keep: self.keep.values().cloned().collect(), ..plan };
        }
        let mut search = Search::new(self, policies, options);
        search.remove_empty();
        search.replace(RemovalReason::Expired);
        search.replace(RemovalReason::Drifted);
        search.consolidate();
        crate::buffers::remove_placeholders(self.snapshot, search.finish())
    }
}
