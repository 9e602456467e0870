//! The controller's own view of a cluster that it doesn't run, for checks that are made once.

use std::sync::Arc;

use plimsoll_cluster::{Index, Kind, Resolved};
use plimsoll_model::cloud::FleetRequest;
use plimsoll_model::{Region, Snapshot, Time};
use plimsoll_sandbox::PolicySet;

use crate::Settings;
use crate::world::World;

pub struct Rehearsal(World);

impl Rehearsal {
    pub fn new(index: Index, region: Region, policies: PolicySet, settings: Settings, now: Time) -> Self {
        Self(World { index, region, now, ..World::new(settings, policies) })
    }

    pub fn index(&self) -> &Index {
        &self.0.index
    }

    /// Returns why the class can't be used, which reads on from its name, or else a launch for a dry run.
    pub fn resolve(&mut self, class: &str, answer: Result<Resolved, String>) -> Result<Option<FleetRequest>, String> {
        self.0.live.resolved.insert(class.into(), answer);
        self.0.view().class(class)?;
        Ok(crate::node::trial_request(class, &self.0))
    }

    pub fn snapshot(&self) -> Snapshot {
        self.0.view().snapshot(&mut Vec::new())
    }

    /// What is not acted on, in whole or in part.
    pub fn unsupported(&self) -> impl Iterator<Item = (Kind, &Arc<str>, String)> {
        crate::reporting::unsupported(&self.0.index)
    }
}
