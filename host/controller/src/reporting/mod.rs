//! Tells people what is happening: status, events and metrics, and what real nodes reported.

mod claims;
pub mod events;
mod gated;
pub mod metrics;
mod observations;
mod status;
mod way_back;

use plimsoll_cluster::write::StatusEdit;
use plimsoll_planner::disrupt::Drift;

pub use claims::{ClaimUpkeep, consistency};
pub use observations::{Observations, compare_with_prediction};
pub use status::{Statuses, unsupported};
pub use way_back::WayBack;

use crate::reason::{Problem, Reason};

pub fn condition(kind: &'static str, state: Result<(), Problem>) -> StatusEdit {
    match state {
        Ok(()) => StatusEdit::reached(kind),
        Err((reason, message)) if reason.is_pending() => StatusEdit::pending(kind, reason.name(), message),
        Err((reason, message)) => StatusEdit::SetCondition { kind, holds: Some(false), reason: reason.name(), message },
    }
}

fn holds_for(kind: &'static str, reason: Reason) -> StatusEdit {
    StatusEdit::SetCondition { kind, holds: Some(true), reason: reason.name(), message: String::new() }
}

pub fn drifted(drift: &Drift) -> StatusEdit {
    StatusEdit::SetCondition {
        kind: "Drifted",
        holds: Some(true),
        reason: drift.reason.into(),
        message: drift.message.clone(),
    }
}
