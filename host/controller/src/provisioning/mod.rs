//! From pending pods to NodeClaims.

mod batch;
mod claim_writes;
mod claims;
mod launch_loops;
mod provisioner;
mod unconfirmed;

pub use batch::Batch;
pub use claim_writes::ClaimWrites;
pub use claims::{ClaimCreator, ClaimNames, assignments, new_claim};
pub use launch_loops::LaunchLoopBreaker;
pub use provisioner::Provisioner;
pub use unconfirmed::UnconfirmedWrites;

#[cfg(test)]
mod tests;
