//! A NodeClaim's life, from its launch to its termination.

mod deletion;
mod drain;
mod drain_order;
mod fleet_errors;
mod launch;
mod launch_order;
mod launch_writes;
mod registration;
mod release;
mod request;
mod termination;
mod zone_failures;

pub use deletion::{Deletion, Deletions, Urgency};
pub use drain::Drain;
pub use launch::Launcher;
pub use registration::{Registration, missed_deadline};
pub use release::NodeRelease;
pub use request::trial_request;
pub use termination::Termination;

#[cfg(test)]
mod launch_tests;
