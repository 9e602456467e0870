//! Spaces out the retries of whatever keeps failing.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::time::Duration;

use plimsoll_model::Time;

const FIRST: Duration = Duration::from_secs(1);
const LONGEST: Duration = Duration::from_secs(60);

pub struct Backoff {
    /// Failures in a row, and the time of the next try.
    failing: BTreeMap<String, (u32, Time)>,
    random: fastrand::Rng,
}

impl Backoff {
    pub fn new(seed: u64) -> Self {
        Self { failing: BTreeMap::new(), random: fastrand::Rng::with_seed(seed) }
    }

    pub fn allows(&self, what: &str, now: Time) -> bool {
        self.failing.get(what).is_none_or(|&(_, next)| now >= next)
    }

    /// Logs a failure, and passes a success on.
    pub fn note<T>(&mut self, what: &str, doing: &str, outcome: Result<T, impl Display>, now: Time) -> Option<T> {
        match outcome {
            Ok(value) => {
                self.failing.remove(what);
                Some(value)
            }
            Err(error) => {
                self.failing.retain(|_, (_, next)| now < *next + LONGEST * 10);
                let (failures, next) = self.failing.entry(what.into()).or_default();
                let wait = (FIRST * (1 << (*failures).min(10))).min(LONGEST).mul_f64(0.5 + self.random.f64() / 2.0);
                (*failures, *next) = (*failures + 1, now + wait);
                tracing::warn!(what, %error, retry_in = ?wait, "can't {doing}");
                None
            }
        }
    }
}
