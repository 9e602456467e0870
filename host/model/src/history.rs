//! What the controller has seen lately that no object shows any longer. It is lost in a restart.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use crate::Time;

const INTERRUPTIONS_KEPT: Duration = Duration::from_secs(24 * 3600);
const MAX_INTERRUPTIONS: usize = 500;

#[derive(Clone, Debug, Default)]
pub struct History {
    /// By claim: its pool, and when it was asked for.
    pub launches: BTreeMap<Arc<str>, (Arc<str>, Time)>,
    /// Oldest first.
    interruptions: VecDeque<Interrupted>,
}

#[derive(Clone, Debug)]
pub struct Interrupted {
    pub claim: String,
    pub instance_type: String,
    pub zone: String,
    pub at: Time,
}

impl History {
    pub const LAUNCHES_KEPT: Duration = Duration::from_secs(3600);

    /// Each is a claim and its pool.
    pub fn note_launches(&mut self, claims: impl Iterator<Item = (Arc<str>, Arc<str>)>, now: Time) {
        self.launches.retain(|_, (_, at)| now < *at + Self::LAUNCHES_KEPT);
        self.launches.extend(claims.map(|(claim, pool)| (claim, (pool, now))));
    }

    /// The queue may deliver one warning twice.
    pub fn note_interruption(&mut self, interrupted: Interrupted) {
        if self.interruptions.iter().all(|known| known.claim != interrupted.claim) {
            self.interruptions.push_back(interrupted);
        }
        if self.interruptions.len() > MAX_INTERRUPTIONS {
            self.interruptions.pop_front();
        }
    }

    pub fn interruptions(&self, now: Time) -> impl Iterator<Item = &Interrupted> {
        self.interruptions.iter().filter(move |each| now < each.at + INTERRUPTIONS_KEPT)
    }
}
