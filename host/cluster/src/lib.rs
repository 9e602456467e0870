//! Kubernetes objects: reads them from manifests or watches into an [`Index`], and makes Snapshots from it.
//! Never calls AWS.

pub mod api;
pub mod convert;
pub mod export;
mod index;
pub mod lease;
pub mod live;
pub mod manifest;
pub mod objects;
pub mod offline;
mod raw;
pub mod schema;
mod view;

pub use index::{Change, Decoded, Index, Invalid, Kind};
pub use view::{Live, Resolved, Seats, View};
