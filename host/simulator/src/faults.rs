//! Seeded faults, each with a chance of its own.

use std::ops::RangeInclusive;
use std::time::Duration;

use plimsoll_cluster::{Decoded, Kind};
use plimsoll_model::Time;
use serde::Deserialize;

use crate::scenario::Span;
use crate::store::News;

/// These are in seconds.
const WATCH_LAG: RangeInclusive<u64> = 1..=20;
const OUTAGE: RangeInclusive<u64> = 5..=60;
const WRITE_DELAY: RangeInclusive<u64> = 1..=30;
/// Longer than a Lease.
const STALL: RangeInclusive<u64> = 20..=60;

/// On a slow call's way there, and again on its way back.
const SLOWNESS_MILLIS: RangeInclusive<u64> = 0..=2500;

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
    /// For each write: it times out, and takes effect later.
    pub late_write: Chance,
    /// For each write: the leader stalls as it sends it, and wakes after another has taken over.
    pub stall: Chance,
    /// For each call or plan: it takes up to five seconds longer, so that others overtake it.
    pub slow_call: Chance,
    /// For each call: no answer comes before its deadline, whether or not it takes effect.
    pub hung_call: Chance,
    /// For each call: 409, 429 or no answer from the API server; throttling or 5xx from AWS.
    pub api_error: Chance,
    pub cloud_error: Chance,
    /// For each second: the watches fall behind for a while, or break and list again.
    pub watch_lag: Chance,
    pub watch_drop: Chance,
    /// For each second: the API server goes away for a while.
    pub api_outage: Chance,
    /// For each launch: EC2 answers with only errors, of one of these four kinds.
    pub no_capacity: Chance,
    pub no_quota: Chance,
    pub lost_template: Chance,
    pub throttled_fleet: Chance,
    /// For each launch: EC2 lacks the first choice, and answers with an error and perhaps another.
    pub partial_fleet: Chance,
    /// For each launch: the node never joins, never becomes Ready, or joins twice.
    pub dud_node: Chance,
    pub sick_node: Chance,
    pub twin_node: Chance,
    /// For each listing of instances: the newest are missing.
    pub stale_read: Chance,
}

/// Takes a safeguard away from the controller, to show that a broken promise is noticed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sabotage {
    ClientToken,
    Ledger,
    PodBudgets,
    Ownership,
    UnreadablePods,
}

impl Sabotage {
    /// It may change the news, too.
    pub(crate) fn lets_through(self, news: &mut News) -> bool {
        match (self, news) {
            (Self::PodBudgets, News::Object(Kind::PodBudget, _)) => false,
            (Self::Ownership, News::Object(Kind::NodePool | Kind::NodeClaim, json)) => {
                *json = json
                    .replace("eks.amazonaws.com", "karpenter.k8s.aws")
                    .replace("\"NodeClass\"", "\"EC2NodeClass\"")
                    .into();
                true
            }
            (Self::UnreadablePods, News::Object(Kind::Pod, json)) => !self.hides(&Decoded::from_json(Kind::Pod, json)),
            _ => true,
        }
    }

    pub(crate) fn hides(self, pod: &Decoded) -> bool {
        self == Self::UnreadablePods && pod.error().is_some()
    }
}

pub struct Faults {
    chances: Chances,
    until: Time,
    pub(crate) random: fastrand::Rng,
    stalled_until: Time,
    watch_resumes: Time,
    api_returns: Time,
    pub sabotage: Option<Sabotage>,
}

impl Faults {
    pub(crate) fn new(chances: Chances, start: Time) -> Self {
        let until = chances.until.map_or(Time(i64::MAX), |span| start + span.0);
        Self {
            random: fastrand::Rng::with_seed(chances.seed),
            chances,
            until,
            stalled_until: start,
            watch_resumes: start,
            api_returns: start,
            sabotage: None,
        }
    }

    pub(crate) fn strike(&mut self, now: Time, which: fn(&Chances) -> Chance) -> bool {
        let Chance(chance) = which(&self.chances);
        chance > 0.0 && now < self.until && self.random.f64() < chance
    }

    fn after(&mut self, now: Time, seconds: RangeInclusive<u64>) -> Time {
        now + Duration::from_secs(self.random.u64(seconds))
    }

    /// Called once a step.
    pub(crate) fn watch_lags(&mut self, now: Time) -> bool {
        if now >= self.watch_resumes && self.strike(now, |chances| chances.watch_lag) {
            self.watch_resumes = self.after(now, WATCH_LAG);
        }
        if !self.api_is_away(now) && self.strike(now, |chances| chances.api_outage) {
            self.api_returns = self.after(now, OUTAGE);
            // Calls get through again before the watches have backed off and returned.
            self.watch_resumes = self.after(self.api_returns, WATCH_LAG);
        }
        now < self.watch_resumes
    }

    pub(crate) fn api_is_away(&self, now: Time) -> bool {
        now < self.api_returns
    }

    pub(crate) fn write_delay(&mut self) -> Duration {
        Duration::from_secs(self.random.u64(WRITE_DELAY))
    }

    pub(crate) fn slowness(&mut self) -> Duration {
        Duration::from_millis(self.random.u64(SLOWNESS_MILLIS))
    }

    /// When the leader wakes, if it stalls now. Only one is stalled at a time.
    pub(crate) fn may_stall(&mut self, now: Time) -> Option<Time> {
        if now < self.stalled_until || !self.strike(now, |chances| chances.stall) {
            return None;
        }
        self.stalled_until = self.after(now, STALL);
        Some(self.stalled_until)
    }
}
