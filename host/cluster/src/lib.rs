//! Kubernetes objects: reads them from manifests or watches into an [`Index`], and makes Snapshots from it.
//! Never calls AWS.

pub mod api;
pub mod convert;
mod decoded;
mod device_counts;
pub mod export;
mod index;
mod leadership;
#[cfg(feature = "live")]
pub mod lease;
#[cfg(feature = "live")]
pub mod live;
pub mod manifest;
pub mod objects;
pub mod offline;
mod other_workloads;
mod ownership;
#[cfg(feature = "live")]
mod raw;
pub mod schema;
mod shared;
mod view;
pub mod write;

pub use decoded::{Decoded, Invalid};
pub use index::{Change, Index, Kind};
pub use leadership::Leadership;
pub use ownership::Ownership;
pub use view::{BufferFault, ChosenImages, Live, PodAssignments, Resolved, Surge, SurgeObstacle, View};
