//! Instants. Nothing here reads a clock.

use std::fmt;
use std::ops::Add;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// Milliseconds since 1970. Reads and writes as RFC 3339.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Time(pub i64);

impl Time {
    /// Zero if `earlier` is in fact later.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0).max(0) as u64)
    }
}

impl From<std::time::SystemTime> for Time {
    fn from(time: std::time::SystemTime) -> Self {
        Self(0) + time.duration_since(std::time::UNIX_EPOCH).unwrap_or_default()
    }
}

impl Add<Duration> for Time {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(i64::try_from(duration.as_millis()).unwrap_or(i64::MAX)))
    }
}

impl FromStr for Time {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // Kubernetes has times later than jiff does, as when a huge grace period is added to a deletion.
        let is_distant =
            text.split_once('-').is_some_and(|(year, _)| year.parse::<u64>().is_ok_and(|year| year >= 9999));
        let parsed = if is_distant { Ok(jiff::Timestamp::MAX) } else { text.parse() };
        parsed
            .map(|time| Self(time.as_millisecond()))
            .map_err(|_| format!("\"{text}\" is not a time such as 2026-01-31T09:00:00Z"))
    }
}

impl TryFrom<String> for Time {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Time> for String {
    fn from(time: Time) -> Self {
        time.to_string()
    }
}

/// In whole seconds, as Kubernetes stores times.
impl fmt::Display for Time {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        jiff::Timestamp::from_second(self.0.div_euclid(1000)).unwrap_or(jiff::Timestamp::MAX).fmt(formatter)
    }
}

/// Reads a duration as Go writes them: `90s`, `1h30m`, `500ms`.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let read = |text: &str| Duration::try_from(text.parse::<jiff::SignedDuration>().ok()?).ok();
    // Go also takes units out of order, or twice.
    let by_parts =
        || text.split_inclusive(['h', 'm', 's']).try_fold(Duration::ZERO, |sum, part| sum.checked_add(read(part)?));
    let duration = match text {
        "" => None,
        "0" => Some(Duration::ZERO),
        _ => read(text).or_else(by_parts),
    };
    duration.ok_or_else(|| format!("\"{text}\" is not a duration such as 90s or 1h30m"))
}

/// Writes a duration as Go does, in whole seconds.
pub fn format_duration(duration: Duration) -> String {
    let seconds = duration.as_secs();
    let parts = [(seconds / 3600, 'h'), (seconds / 60 % 60, 'm'), (seconds % 60, 's')];
    let text: String =
        parts.iter().filter(|(count, _)| *count > 0).map(|(count, unit)| format!("{count}{unit}")).collect();
    if text.is_empty() { "0s".into() } else { text }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_what_go_writes() {
        assert_eq!(["30m1h", "1h30m", "45m45m"].map(parse_duration), [(); 3].map(|()| Ok(Duration::from_secs(5400))));
        assert!(["", "1", "h", "-1h", "1h-5m", "1 day"].iter().all(|text| parse_duration(text).is_err()));
        assert!("9999-12-31T23:59:59Z".parse::<Time>().unwrap() > "9000-01-01T00:00:00Z".parse().unwrap());
    }
}
