//! Tells people what is happening: status, events and metrics, and what real nodes reported.

mod claims;
pub mod events;
pub mod metrics;
mod observations;
mod status;

use plimsoll_cluster::write::StatusEdit;
use plimsoll_planner::disrupt::Drift;

pub use claims::ClaimUpkeep;
pub use observations::{Observations, compare_with_prediction};
pub use status::{Statuses, unsupported};

use crate::reason::Problem;

pub fn condition(kind: &'static str, state: Result<(), Problem>) -> StatusEdit {
    match state {
        Ok(()) => StatusEdit::reached(kind),
        Err((reason, message)) => StatusEdit::SetCondition { kind, holds: false, reason: reason.name(), message },
    }
}

pub fn drifted(drift: &Drift) -> StatusEdit {
    StatusEdit::SetCondition {
        kind: "Drifted",
        holds: true,
        reason: drift.reason.into(),
        message: drift.message.clone(),
    }
}
