//! Decides what to launch: a pure function of a Snapshot and the policies. No I/O, no async and no clock.
//!
//! ```text
//! assign ──► pack ──► site ──► settle ──► audit
//!   ▲         ▲        │
//!   │         └────────┤  a node that no subnet takes is repacked under what is left
//!   └──────────────────┘  pods that other pods' rules count are assigned again if they get no node
//! ```

mod amounts;
mod assign;
pub mod audit;
mod explain;
mod groups;
pub mod guard;
mod ledger;
mod masks;
mod offerings;
mod pack;
mod provision;
mod site;
mod supply;
mod topology;

use plimsoll_model::policy::Policies;
use plimsoll_model::{Plan, Snapshot};

pub use ledger::Ledger;

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Treats pods as if they had no preferred affinity and no `ScheduleAnyway` spread.
    pub ignore_preferences: bool,
}

/// The same snapshot and policies always give the same plan. It has passed the audit.
pub fn plan(snapshot: &Snapshot, policies: &mut dyn Policies, options: &Options) -> Plan {
    let mut plan = provision::provision(snapshot, policies, options);
    audit::strike_faults(snapshot, &mut plan);
    plan
}
