//! Decides that nodes should go, by choice or because they must.

mod damper;
mod interruption;
mod removal;
mod repair;
mod replacement_order;
mod search;

pub use interruption::Interruptions;
pub use removal::{Removals, is_replacement, lost_replacement};
pub use repair::Repair;
pub use replacement_order::{ReplacementOrder, on_standby};
pub use search::Search;

#[cfg(test)]
mod tests;
