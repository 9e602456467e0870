//! Keeps what is known of EC2 current: types, subnets, what node classes select, and what can't be had for now.

mod class_finalizer;
mod classes;
mod region;
mod registrations;
mod reservations;
mod unavailable;
mod validation;
mod zonal_shifts;

use std::collections::BTreeMap;
use std::sync::Arc;

use plimsoll_model::Time;

use crate::reason::Problem;
pub use class_finalizer::ClassFinalizer;
pub use classes::ClassResolver;
pub use region::RegionReader;
pub use registrations::Registrations;
pub use reservations::ReservationReader;
pub use unavailable::{COOL_OFF, PausedPools, Unavailable};
pub use validation::ClassValidator;
pub use zonal_shifts::ZonalShifts;

#[derive(Default)]
pub struct Inventory {
    pub has_catalog: bool,
    pub has_subnets: bool,
    pub has_interfaces: bool,
    /// By class: why its launches would be denied.
    pub denials: BTreeMap<Arc<str>, Problem>,
    /// For a reading that should come before its usual time.
    pub subnets_wanted_by: Option<Time>,
    /// How the last reading of the reservations went.
    pub reservations: Option<Result<(), String>>,
    /// By pool.
    pub registrations: BTreeMap<String, Registrations>,
    pub class_changed: Option<Time>,
    pub unavailable: Unavailable,
    pub paused_pools: PausedPools,
}

impl Inventory {
    pub fn is_known(&self) -> bool {
        self.has_catalog && self.has_subnets
    }
}
