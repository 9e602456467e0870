//! Loads, limits, calls and validates policy modules. Knows nothing of Kubernetes or AWS.
//!
//! A [`Runtime`] compiles a [`Module`]. With settings, that is a [`Policy`]. A [`PolicySet`] holds those in force,
//! and a [`Session`] answers one plan from them, on instances that no other plan sees.

mod builtin;
mod called;
mod calls;
mod difference;
mod error;
mod health;
mod instance;
pub mod limits;
mod module;
mod policy;
mod recording;
mod session;
mod trial;
mod wire;

pub use builtin::builtin_bytes;
pub use difference::difference;
pub use error::{CallError, LoadError};
pub use health::{Fault, Health};
pub use module::{Module, Runtime};
pub use policy::{Policy, PolicySet, PolicySpec, Settings};
pub use recording::{Recorder, Replay, Tally};
pub use session::{Failure, Session, Usage};
