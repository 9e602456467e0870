//! EC2's rate limits on an account, counted apart from the controller's own pacing.

use plimsoll_model::Time;
use plimsoll_model::cloud::{Cause, CloudError};

pub struct RateLimits {
    /// In calls to CreateFleet.
    pub launches: Throttle,
    /// In instances named to TerminateInstances.
    pub terminations: Throttle,
    /// Calls to the Eviction API, which has no such limit.
    pub evictions: u32,
}

impl RateLimits {
    pub(crate) fn new(launches_per_second: u32) -> Self {
        let rate = i64::from(launches_per_second);
        Self { launches: Throttle::new(10 * rate, rate), terminations: Throttle::new(1000, 20), evictions: 0 }
    }
}

#[derive(Default)]
pub struct Throttle {
    pub calls: u32,
    pub refused: u32,
    /// The sum of what the calls counted for.
    pub units: usize,
    burst: i64,
    per_second: i64,
    /// In thousandths.
    spent: i64,
    counted: Time,
}

impl Throttle {
    fn new(burst: i64, per_second: i64) -> Self {
        Self { burst, per_second, ..Self::default() }
    }

    pub(crate) fn admit(&mut self, count: usize, now: Time) -> Result<(), CloudError> {
        let regained = (now.0 - self.counted.0).saturating_mul(self.per_second);
        (self.spent, self.counted, self.calls) = (self.spent.saturating_sub(regained).max(0), now, self.calls + 1);
        if self.spent + 1000 * count as i64 > 1000 * self.burst {
            self.refused += 1;
            return Err(CloudError::Retry(Cause::coded("RequestLimitExceeded", "the request limit is exceeded")));
        }
        self.spent += 1000 * count as i64;
        self.units += count;
        Ok(())
    }
}
