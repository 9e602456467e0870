//! Whether the NodeClaims in the index are all that there are, and as they are.
//!
//! Claims carry all that counts against limits, subnets and budgets. So no plan starts or is acted on while one's
//! creation, deletion or removal record is still to come, in flight, or of unknown outcome.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use plimsoll_cluster::write::NewClaim;

#[derive(Default)]
pub struct ClaimWrites {
    pub in_flight: usize,
    /// Those that a plan has asked for, until their creation has ended.
    unwritten: VecDeque<Arc<NewClaim>>,
    is_recording_removals: bool,
    /// Those that must be read again, each with the number of the doubt.
    unconfirmed: BTreeMap<Arc<str>, u64>,
    doubts: u64,
    have_been_listed: bool,
    epoch: u64,
}

impl ClaimWrites {
    pub fn are_settled(&self) -> bool {
        self.are_confirmed() && self.in_flight == 0 && self.unwritten.is_empty() && !self.is_recording_removals
    }

    pub fn are_confirmed(&self) -> bool {
        self.have_been_listed && self.unconfirmed.is_empty()
    }

    pub fn have_been_listed(&self) -> bool {
        self.have_been_listed
    }

    /// Changes when a claim is added or chosen for removal, which a plan that was begun earlier knows nothing of.
    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    pub fn note_added(&mut self) {
        self.epoch += 1;
    }

    pub fn set_recording(&mut self, is_recording: bool) {
        self.epoch += 1;
        self.is_recording_removals = is_recording;
    }

    pub fn unwritten(&self) -> impl Iterator<Item = &Arc<NewClaim>> {
        self.unwritten.iter()
    }

    pub fn add_unwritten(&mut self, claims: Vec<NewClaim>) {
        self.unwritten.extend(claims.into_iter().map(Arc::new));
    }

    pub fn drop_unwritten(&mut self, names: &[Arc<str>]) {
        for name in names {
            if let Some(place) = self.unwritten.iter().position(|claim| claim.name == *name) {
                self.unwritten.remove(place);
            }
        }
    }

    pub fn unconfirmed(&self) -> impl Iterator<Item = (&Arc<str>, u64)> {
        self.unconfirmed.iter().map(|(name, serial)| (name, *serial))
    }

    pub fn doubt(&mut self, name: &Arc<str>) {
        self.doubts += 1;
        self.unconfirmed.insert(name.clone(), self.doubts);
    }

    /// A read that began before the latest doubt doesn't settle it.
    pub fn confirm(&mut self, name: Option<Arc<str>>, serial: u64) {
        match name {
            None => self.have_been_listed = true,
            Some(name) if self.unconfirmed.get(&name) == Some(&serial) => {
                self.unconfirmed.remove(&name);
            }
            Some(_) => {}
        }
    }
}
