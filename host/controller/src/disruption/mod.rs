//! Decides that nodes should go, by choice or because they must.

mod emptying;
mod interruption;
mod lapses;
mod removal;
mod repair;
mod replacement_order;
mod search;
mod status_checks;

pub use emptying::EmptyingTaints;
pub use interruption::Interruptions;
pub use lapses::Lapses;
pub use removal::{Removals, is_replacement, lost_replacement};
pub use repair::Repair;
pub use replacement_order::{ReplacementOrder, on_standby};
pub use search::Search;
pub use status_checks::StatusChecks;

#[cfg(test)]
mod tests;
