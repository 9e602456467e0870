//! A token bucket, as EC2 throttles by. It reads no clock, so it works on virtual time too.

use std::time::Duration;

use crate::Time;

#[derive(Clone, Debug)]
pub struct Bucket {
    size: f64,
    per_second: f64,
    /// Below zero while callers wait for their turn.
    tokens: f64,
    counted: Time,
}

impl Bucket {
    /// It starts full. Both figures must be above zero.
    pub fn new(size: u32, per_second: u32) -> Self {
        Self { size: size.into(), per_second: per_second.into(), tokens: size.into(), counted: Time::default() }
    }

    pub fn available(&self, now: Time) -> usize {
        self.level(now) as usize
    }

    /// Returns how long to wait before these tokens are there.
    pub fn take(&mut self, count: usize, now: Time) -> Duration {
        (self.tokens, self.counted) = (self.level(now) - count as f64, now);
        Duration::from_secs_f64((-self.tokens / self.per_second).max(0.0))
    }

    fn level(&self, now: Time) -> f64 {
        (self.tokens + now.since(self.counted).as_secs_f64() * self.per_second).min(self.size)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn callers_beyond_the_burst_wait_in_turn_and_rest_refills_only_to_the_brim() {
        let mut bucket = Bucket::new(8, 4);
        let waits: Vec<u128> = [8, 1, 1].map(|count| bucket.take(count, Time(5000)).as_millis()).into();
        assert_eq!(waits, [0, 250, 500]);
        assert_eq!([0, 5500, 6500, 99_000].map(|now| bucket.available(Time(now))), [0, 0, 4, 8]);
    }
}
