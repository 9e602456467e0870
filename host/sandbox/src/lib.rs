//! Loads, limits, calls and validates policy modules. Knows nothing of Kubernetes or AWS.
//!
//! A [`Runtime`] compiles a [`Module`]. With settings, that is a [`Policy`]. A [`PolicySet`] holds those in force,
//! and a [`Session`] answers one plan from them, on instances that no other plan sees.

mod answers;
mod builtin;
mod called;
mod difference;
mod error;
mod health;
mod hooks;
mod instance;
pub mod limits;
mod module;
mod policy;
mod predictions;
mod recording;
mod replay;
mod sample;
mod session;
mod set;
mod usage;
mod wire;

pub use builtin::builtin_bytes;
pub use difference::difference;
pub use error::{CallError, LoadError};
pub use health::{Fault, Health};
pub use module::{Module, Runtime};
pub use policy::{Data, Policy, PolicySpec, Settings};
pub use recording::Recorder;
pub use replay::{Replay, Tally};
pub use session::Session;
pub use set::{Overridden, PolicySet};
pub use usage::{Failure, HookUsage, Instead, Said, Usage};
