//! When a pool's nodes may be removed, and what protects pods from that.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use croner::Cron;
use croner::parser::CronParser;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Selector, Text, Time};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum RemovalReason {
    Empty,
    Underutilized,
    Drifted,
    Expired,
    /// Its static pool has more nodes than `replicas`.
    Surplus,
}

impl RemovalReason {
    pub const VOLUNTARY: [Self; 3] = [Self::Empty, Self::Underutilized, Self::Drifted];

    /// Whether the node goes to save money, and not because it has to.
    pub fn is_consolidation(self) -> bool {
        matches!(self, Self::Empty | Self::Underutilized)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
pub enum ConsolidationPolicy {
    WhenEmpty,
    #[default]
    WhenEmptyOrUnderutilized,
    /// The share of the pool's price that is saved must be at least half the share of its pods that is moved.
    Balanced,
}

/// A NodePool's `disruption`.
#[derive(Clone, Debug, Default)]
pub struct Disruption {
    pub policy: ConsolidationPolicy,
    /// How long no pod must have come to a node or left it. `None` is never.
    pub consolidate_after: Option<Duration>,
    pub budgets: Vec<Budget>,
    pub paused: bool,
}

#[derive(Clone, Debug)]
pub struct Budget {
    pub nodes: Share,
    /// Empty for all.
    pub reasons: Vec<RemovalReason>,
    /// It holds for this long after each time in the schedule. Without one it always does.
    pub window: Option<(Schedule, Duration)>,
}

impl Budget {
    /// A budget can't name expiry, so that is held to the budgets for drift.
    pub fn applies(&self, reason: RemovalReason, now: Time) -> bool {
        let reason = if reason == RemovalReason::Expired { RemovalReason::Drifted } else { reason };
        (self.reasons.is_empty() || self.reasons.contains(&reason))
            && self.window.as_ref().is_none_or(|(schedule, duration)| schedule.struck_within(*duration, now))
    }
}

/// A number, or a percentage of some total.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "Text")]
pub enum Share {
    Count(u32),
    Percent(u32),
}

impl Share {
    /// Rounds up, as both Karpenter and Kubernetes do.
    pub fn of(self, total: u32) -> u32 {
        match self {
            Self::Count(count) => count,
            Self::Percent(percent) => (u64::from(total) * u64::from(percent)).div_ceil(100) as u32,
        }
    }
}

impl TryFrom<Text> for Share {
    type Error = String;

    fn try_from(Text(text): Text) -> Result<Self, String> {
        let share = match text.strip_suffix('%') {
            Some(percent) => percent.parse().ok().filter(|&percent| percent <= 100).map(Self::Percent),
            None => text.parse::<u128>().ok().map(|count| Self::Count(count.try_into().unwrap_or(u32::MAX))),
        };
        share.ok_or_else(|| format!("\"{text}\" is neither a whole number nor a percentage up to 100%"))
    }
}

impl fmt::Display for Share {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Count(count) => write!(formatter, "{count}"),
            Self::Percent(percent) => write!(formatter, "{percent}%"),
        }
    }
}

/// A cron schedule, in UTC.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct Schedule {
    written: String,
    cron: Box<Cron>,
}

impl Schedule {
    fn struck_within(&self, span: Duration, now: Time) -> bool {
        let seconds = (now.0 / 1000).saturating_sub(i64::try_from(span.as_secs()).unwrap_or(i64::MAX)).max(0);
        let civil = |seconds| Some(jiff::tz::Offset::UTC.to_datetime(jiff::Timestamp::from_second(seconds).ok()?));
        let next = civil(seconds).and_then(|start| self.cron.find_next_occurrence(&start, false).ok());
        next.zip(civil(now.0 / 1000)).is_some_and(|(next, now)| next <= now)
    }
}

impl TryFrom<String> for Schedule {
    type Error = String;

    fn try_from(written: String) -> Result<Self, String> {
        let pattern = if written == "@midnight" { "@daily" } else { &written };
        let refuse =
            |why: &dyn fmt::Display| format!("\"{written}\" is not a cron schedule such as 0 9 * * mon-fri: {why}");
        if !pattern.starts_with('@') && pattern.split_whitespace().count() != 5 {
            return Err(refuse(&"it needs five fields"));
        }
        // Karpenter reads `2/6` as every sixth from 2.
        let cron = CronParser::builder().sloppy_ranges(true).build().parse(pattern).map_err(|error| refuse(&error))?;
        Ok(Self { written, cron: cron.into() })
    }
}

impl fmt::Display for Schedule {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.written)
    }
}

/// A PodDisruptionBudget.
#[derive(Clone, Debug)]
pub struct PodBudget {
    pub namespace: String,
    pub name: String,
    pub selector: Selector,
    /// How many more of its ready pods may be evicted now.
    pub allowed: u32,
    pub lets_unready_go: bool,
}

/// What a node was made from, to tell later whether it has drifted. Stored on its claim, so fields are only added.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Origin {
    pub version: u32,
    /// Hashes of the pool's template and of the node class's spec. In version 1 the second is of the spec's raw JSON.
    pub pool: String,
    pub class: String,
    pub security_groups: Vec<String>,
    /// The revision of each NodePolicy that its pool enforced.
    pub policies: BTreeMap<String, String>,
    /// A hash of the cluster's certificate. Older claims lack it.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub authority: String,
}

impl Origin {
    pub const VERSION: u32 = 2;

    pub fn read(annotation: &str) -> Option<Self> {
        serde_json::from_str(annotation).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn budget(schedule: &str, hours: u64) -> Budget {
        let window = Some((schedule.to_owned().try_into().unwrap(), Duration::from_secs(hours * 3600)));
        Budget { nodes: Share::Count(0), reasons: Vec::new(), window }
    }

    #[test]
    fn a_window_opens_at_each_time_in_its_schedule_and_closes_after_its_duration() {
        let holds = |budget: &Budget, time: &str| budget.applies(RemovalReason::Empty, time.parse().unwrap());
        let office = budget("0 9 * * mon-fri", 8);
        assert!(holds(&office, "2026-01-30T09:00:00Z") && holds(&office, "2026-01-30T16:59:59Z"));
        assert!(!holds(&office, "2026-01-30T08:59:59Z") && !holds(&office, "2026-01-30T17:00:00Z"));
        assert!(!holds(&office, "2026-01-31T10:00:00Z"), "a Saturday");
        assert!(holds(&budget("0 22 * * 5", 60), "2026-02-01T23:00:00Z"), "it runs on past midnight");
        assert!(holds(&budget("@midnight", 1), "2026-02-01T00:30:00Z"));
        let stepped = budget("0 2/6 * * *", 1);
        assert!(holds(&stepped, "2026-02-01T14:30:00Z") && !holds(&stepped, "2026-02-01T12:30:00Z"));
        assert!(!holds(&budget("0 0 30 2 *", 24), "2026-03-01T00:30:00Z"), "it never strikes");
    }

    #[test]
    fn a_percentage_rounds_up() {
        assert_eq!([0, 1, 10, 11].map(|nodes| Share::Percent(10).of(nodes)), [0, 1, 1, 2]);
    }
}
