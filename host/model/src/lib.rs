//! The values that Plimsoll's stages pass to one another. Knows nothing of kube, the AWS SDK or wasmtime.

mod artifact;
mod attachments;
pub mod cloud;
mod cni;
mod disruption;
mod features;
mod hardware;
mod history;
mod interfaces;
pub mod names;
mod node;
mod overlay;
pub mod pace;
mod placement;
mod plan;
mod pod;
pub mod policy;
mod pool;
pub mod quantity;
mod refusal;
mod region;
mod reservation;
mod resources;
mod selector;
mod snapshot;
mod spending;
mod taint;
mod time;
mod type_labels;

pub use artifact::*;
pub use attachments::*;
pub use cni::*;
pub use disruption::*;
pub use features::*;
pub use hardware::*;
pub use history::*;
pub use interfaces::*;
pub use node::*;
pub use overlay::*;
pub use placement::*;
pub use plan::*;
pub use pod::*;
pub use pool::*;
pub use refusal::*;
pub use region::*;
pub use reservation::*;
pub use resources::*;
pub use selector::*;
pub use snapshot::*;
pub use spending::*;
pub use taint::*;
pub use time::*;
pub use type_labels::*;

/// Labels, annotations or EC2 tags.
pub type Labels = std::collections::BTreeMap<String, String>;
