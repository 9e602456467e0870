//! Seeded faults, each with a chance of its own.

use std::time::Duration;

use plimsoll_model::Time;
use serde::Deserialize;

use crate::scenario::Span;

const LONGEST_WATCH_LAG: u64 = 20;

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(try_from = "f64")]
pub struct Chance(f64);

impl TryFrom<f64> for Chance {
    type Error = &'static str;

    fn try_from(chance: f64) -> Result<Self, Self::Error> {
        (0.0..=1.0).contains(&chance).then_some(Self(chance)).ok_or("a chance must be from 0 to 1")
    }
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Chances {
    pub seed: u64,
    pub until: Option<Span>,
    /// For each write: the process dies just before or just after it.
    pub crash: Chance,
    /// For each write: it takes effect, and its reply is lost.
    pub lost_reply: Chance,
    /// For each call: 409, 429 or no answer from the API server; throttling or 5xx from AWS.
    pub api_error: Chance,
    pub cloud_error: Chance,
    /// For each second: the watches fall behind for a while, or break and list again.
    pub watch_lag: Chance,
    pub watch_drop: Chance,
    /// For each launch: EC2 answers with only errors, or the node never joins.
    pub no_capacity: Chance,
    pub dud_node: Chance,
    /// For each listing of instances: the newest are missing.
    pub stale_read: Chance,
}

/// Takes a safeguard away from the controller, to show that a broken promise is noticed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sabotage {
    ClientToken,
    Ledger,
    PodBudgets,
}

pub struct Faults {
    chances: Chances,
    until: Time,
    pub(crate) random: fastrand::Rng,
    /// The controller has died, so none of its calls has any effect until another starts.
    pub(crate) crashed: bool,
    watch_resumes: Time,
    pub sabotage: Option<Sabotage>,
}

impl Faults {
    pub(crate) fn new(chances: Chances, start: Time) -> Self {
        let until = chances.until.map_or(Time(i64::MAX), |span| start + span.0);
        Self {
            random: fastrand::Rng::with_seed(chances.seed),
            chances,
            until,
            crashed: false,
            watch_resumes: start,
            sabotage: None,
        }
    }

    pub(crate) fn strike(&mut self, now: Time, which: fn(&Chances) -> Chance) -> bool {
        let Chance(chance) = which(&self.chances);
        chance > 0.0 && now < self.until && self.random.f64() < chance
    }

    pub(crate) fn watch_lags(&mut self, now: Time) -> bool {
        if now >= self.watch_resumes && self.strike(now, |chances| chances.watch_lag) {
            self.watch_resumes = now + Duration::from_secs(self.random.u64(1..=LONGEST_WATCH_LAG));
        }
        now < self.watch_resumes
    }
}
