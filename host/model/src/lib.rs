//! The values that Plimsoll's stages pass to one another. Knows nothing of kube, the AWS SDK or wasmtime.

mod artifact;
mod attachments;
pub mod cloud;
mod cni;
mod disruption;
mod hardware;
mod history;
pub mod names;
mod node;
pub mod pace;
mod plan;
mod pod;
pub mod policy;
mod pool;
pub mod quantity;
mod refusal;
mod region;
mod resources;
mod selector;
mod snapshot;
mod taint;
mod time;

pub use artifact::*;
pub use attachments::*;
pub use cni::*;
pub use disruption::*;
pub use hardware::*;
pub use history::*;
pub use node::*;
pub use plan::*;
pub use pod::*;
pub use pool::*;
pub use refusal::*;
pub use region::*;
pub use resources::*;
pub use selector::*;
pub use snapshot::*;
pub use taint::*;
pub use time::*;

/// Labels, annotations or EC2 tags.
pub type Labels = std::collections::BTreeMap<String, String>;
