//! What EC2 has lately refused, and is not asked for again for a while.

use std::collections::BTreeMap;
use std::time::Duration;

use plimsoll_model::{Region, Shortage, Snapshot, Time};

use crate::backoff::{Backoff, Schedule};

/// How long a subnet or an offering is left alone after it failed a launch.
pub const COOL_OFF: Duration = Duration::from_secs(180);
const PAUSES: Schedule = Schedule::seconds(15, 300);

/// Each with the time at which it is forgotten. The Region lists those in force.
#[derive(Default)]
pub struct Unavailable {
    shortages: BTreeMap<Shortage, Time>,
    closed_subnets: BTreeMap<String, Time>,
}

impl Unavailable {
    pub fn note_shortage(&mut self, shortage: Shortage, until: Time, region: &mut Region) {
        if self.shortages.insert(shortage, until).is_none() {
            self.publish(region);
        }
    }

    pub fn close_subnet(&mut self, subnet: String, now: Time, region: &mut Region) {
        self.closed_subnets.insert(subnet, now + COOL_OFF);
        self.publish(region);
    }

    pub fn expire(&mut self, now: Time, region: &mut Region) {
        self.shortages.retain(|_, until| now < *until);
        self.closed_subnets.retain(|_, until| now < *until);
        if self.shortages.len() != region.shortages.len() || self.closed_subnets.len() != region.closed_subnets.len() {
            self.publish(region);
        }
    }

    fn publish(&self, region: &mut Region) {
        region.shortages = self.shortages.keys().cloned().collect();
        region.closed_subnets = self.closed_subnets.keys().cloned().collect();
    }
}

/// Pools whose launches were refused in a way that no other plan would avoid.
#[derive(Default)]
pub struct PausedPools {
    causes: BTreeMap<String, String>,
    backoff: Backoff<String>,
}

impl PausedPools {
    pub fn pause(&mut self, pool: String, why: String, now: Time) {
        if !self.is_paused(&pool, now) {
            self.backoff.note_failure(pool.clone(), PAUSES, now);
            self.causes.insert(pool, why);
        }
    }

    pub fn resume(&mut self, pool: &String) {
        self.backoff.clear(pool);
        self.causes.remove(pool);
    }

    pub fn is_paused(&self, pool: &String, now: Time) -> bool {
        self.backoff.waits_until(pool, now).is_some()
    }

    /// Why its last launch failed, even once the pause is over.
    pub fn cause(&self, pool: &str) -> Option<&String> {
        self.causes.get(pool)
    }

    pub fn count(&self, now: Time) -> usize {
        self.causes.keys().filter(|pool| self.is_paused(pool, now)).count()
    }

    pub fn withhold(&self, snapshot: &mut Snapshot, now: Time) {
        for (name, why) in &self.causes {
            if let Some(until) = self.backoff.waits_until(name, now) {
                snapshot.pools.retain(|pool| pool.name != *name);
                let why = format!("its last launch failed, and the next waits until {until}: {why}");
                snapshot.broken_pools.insert(name.clone(), why);
            }
        }
    }
}
