//! Decides what to do to a cluster and to EC2. It has no I/O, async or clock: an executor feeds the [`Core`] changes
//! and outcomes, and carries out the [`Effect`]s that it asks for.
//!
//! ```text
//! watches ──► Core: World + reconcilers ──► effects ──► executor ──► Kubernetes, AWS, planner
//!              ▲                                           │
//!              └───────────────── outcomes ◄───────────────┘
//! ```
//!
//! No effect is chained to another: each becomes possible when the last one's result is in the world. Kubernetes and
//! EC2 hold all state that matters, so the process may die at any point.

mod addresses;
mod backoff;
mod changes;
mod core;
mod dispatch;
mod disruption;
mod dry_run;
mod effect;
mod garbage;
mod inventory;
mod job;
pub mod modules;
mod node;
mod outbox;
mod outcome;
mod policies;
mod provisioning;
mod reason;
mod reconciler;
mod rehearsal;
mod reporting;
mod settings;
mod signal;
#[cfg(test)]
mod testing;
mod timers;
mod world;

pub use self::core::Core;
pub use effect::{Action, Effect, EffectId, Read};
pub use job::Job;
pub use outcome::{Outcome, Rejection, Reply};
pub use policies::spec_of_copy;
pub use rehearsal::Rehearsal;
pub use reporting::metrics::{Detail as MetricDetail, Metrics};
pub use settings::{Placement, Settings};
pub use timers::Timers;
