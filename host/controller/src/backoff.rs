//! Spaces out the tries of whatever keeps failing.

use std::collections::BTreeMap;
use std::time::Duration;

use plimsoll_model::Time;

/// Each wait is twice the last.
#[derive(Clone, Copy)]
pub struct Schedule {
    pub first: Duration,
    pub longest: Duration,
}

impl Schedule {
    pub const fn seconds(first: u64, longest: u64) -> Self {
        Self { first: Duration::from_secs(first), longest: Duration::from_secs(longest) }
    }

    pub fn wait(self, earlier_failures: u32) -> Duration {
        (self.first * (1 << earlier_failures.min(16))).min(self.longest)
    }
}

struct Failures {
    in_a_row: u32,
    until: Time,
    forgotten_at: Time,
}

pub struct Backoff<K> {
    failing: BTreeMap<K, Failures>,
    jitter: Option<fastrand::Rng>,
    /// How many were failing after the last sweep for forgotten ones.
    swept: usize,
}

impl<K> Default for Backoff<K> {
    fn default() -> Self {
        Self { failing: BTreeMap::new(), jitter: None, swept: 0 }
    }
}

impl<K: Ord> Backoff<K> {
    /// Takes up to half off each wait, so that what failed together isn't tried together.
    pub fn with_jitter(seed: u64) -> Self {
        Self { jitter: Some(fastrand::Rng::with_seed(seed)), ..Self::default() }
    }

    /// When it may next be tried, if that is not yet.
    pub fn waits_until(&self, key: &K, now: Time) -> Option<Time> {
        self.failing.get(key).map(|failures| failures.until).filter(|&until| now < until)
    }

    /// `now` is when the failure became known. Returns when it may next be tried.
    pub fn note_failure(&mut self, key: K, schedule: Schedule, now: Time) -> Time {
        if self.failing.len() > 2 * self.swept {
            self.failing.retain(|_, failures| now < failures.forgotten_at);
            self.swept = self.failing.len();
        }
        let recent = self.failing.get(&key).filter(|failures| now < failures.forgotten_at);
        let earlier = recent.map_or(0, |failures| failures.in_a_row);
        let share = self.jitter.as_mut().map_or(1.0, |random| 0.5 + random.f64() / 2.0);
        let until = now + schedule.wait(earlier).mul_f64(share);
        self.failing
            .insert(key, Failures { in_a_row: earlier + 1, until, forgotten_at: until + schedule.longest * 10 });
        until
    }

    pub fn clear(&mut self, key: &K) {
        self.failing.remove(key);
    }

    /// Lets these be tried at once, for when what stopped them has changed. Their failures still count.
    pub fn end_waits(&mut self, which: impl Fn(&K) -> bool) {
        for (_, failures) in self.failing.iter_mut().filter(|(key, _)| which(key)) {
            failures.until = Time::default();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waits_double_from_each_failure_up_to_the_longest_and_a_success_starts_over() {
        let (mut backoff, schedule) = (Backoff::default(), Schedule::seconds(1, 5));
        let waits = [0, 10, 20, 30].map(|at| backoff.note_failure("a", schedule, Time(at * 1000)).0 / 1000 - at);
        assert_eq!(waits, [1, 2, 4, 5]);
        assert_eq!(backoff.waits_until(&"a", Time(34_000)), Some(Time(35_000)));
        assert_eq!(backoff.waits_until(&"b", Time(34_000)), None);
        backoff.clear(&"a");
        assert_eq!(backoff.note_failure("a", schedule, Time(40_000)), Time(41_000));
    }
}
