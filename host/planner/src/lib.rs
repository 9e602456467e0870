//! Decides what to launch and remove: a pure function of a Snapshot and the policies. No I/O, no async and no clock.
//!
//! ```text
//! assign ──► pack ──► site ──► settle ──► audit
//!   ▲         ▲        │
//!   │         └────────┤  a node that no subnet takes is repacked under what is left
//!   └──────────────────┘  pods that other pods' rules count are assigned again if they get no node
//! ```

pub mod allowance;
mod amounts;
mod assign;
pub mod audit;
mod bill;
mod buffers;
pub mod disrupt;
mod explain;
mod groups;
pub mod guard;
mod images;
mod ledger;
mod masks;
mod offerings;
mod pack;
mod placement;
mod prepare;
mod provision;
mod site;
mod standing;
mod supply;
mod topology;
mod totals;

use std::sync::Arc;
use std::time::Duration;

use plimsoll_model::policy::Policies;
use plimsoll_model::{Plan, Snapshot};

use disrupt::WasteHistory;
pub use groups::turn;
pub use images::choose_images;
pub use ledger::Ledger;

#[derive(Clone, Debug)]
pub struct Options {
    /// Treats pods as if they had no preferred affinity and no `ScheduleAnyway` spread.
    pub ignore_preferences: bool,
    pub spot_to_spot: bool,
    /// Replaces expired nodes as it does drifted ones.
    pub expiry_obeys_budgets: bool,
    /// Removes a drifted node before it has a replacement, where only its addresses can make room for one.
    pub terminate_first: bool,
    /// Where a cluster has more nodes than one pass can try singly, each round tries others.
    pub round: u32,
    /// How many of each pool's nodes one pass tries singly.
    pub max_single_trials: usize,
    /// How long each pool has had room to spare.
    pub waste: Arc<WasteHistory>,
    /// Starts a single replica's successor before that replica goes.
    pub surge: bool,
    /// A node is left this long after it starts or empties, whatever its pool says, since pods may be on their way.
    pub settle: Duration,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            ignore_preferences: false,
            spot_to_spot: false,
            expiry_obeys_budgets: false,
            terminate_first: false,
            round: 0,
            max_single_trials: 64,
            waste: Arc::default(),
            surge: false,
            settle: Duration::from_secs(15),
        }
    }
}

/// The same snapshot and policies always give the same plan. It has passed the audit.
pub fn plan(snapshot: &Snapshot, policies: &mut dyn Policies, options: &Options) -> Plan {
    disrupt::Review::new(snapshot, policies, options).plan(policies, options)
}

/// Like [`plan`], but it only finds nodes for the pods that need one.
pub fn provision(snapshot: &Snapshot, policies: &mut dyn Policies, options: &Options) -> Plan {
    let mut plan = provision::provision(snapshot, policies, options);
    audit::strike_faults(snapshot, &mut plan);
    buffers::remove_placeholders(snapshot, plan)
}
