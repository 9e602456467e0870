//! Keeps nodes at set local times.

use jiff::Timestamp;
use jiff::civil::{DateTime, Time};
use jiff::tz::TimeZone;
use plimsoll_sdk::DisruptionVeto;
use plimsoll_sdk::disruption_veto::{Node, Reason, Request};

#[derive(serde::Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct FreezeWindows {
    /// Such as Europe/Berlin. It is UTC by default.
    #[serde(default)]
    #[schemars(with = "String")]
    time_zone: Zone,
    #[serde(default)]
    weekly: Vec<Weekly>,
    #[serde(default)]
    dates: Vec<Dates>,
    /// Keeps empty nodes too.
    #[serde(default)]
    keep_empty: bool,
}

#[derive(serde::Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Weekly {
    /// The days on which it starts. By default, every day.
    days: Option<Vec<Day>>,
    /// Such as 09:00.
    #[schemars(with = "String")]
    from: Time,
    /// On the next day, unless it is later than `from`.
    #[schemars(with = "String")]
    until: Time,
}

#[derive(serde::Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Dates {
    /// Such as 2026-11-27 or 2026-11-27T18:00.
    #[schemars(with = "String")]
    from: DateTime,
    /// The first moment that is no longer frozen.
    #[schemars(with = "String")]
    until: DateTime,
}

#[derive(Clone, Copy, serde::Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Day {
    Mon,
    Tue,
    Wed,
    Thu,
    Fri,
    Sat,
    Sun,
}

#[derive(serde::Deserialize)]
#[serde(try_from = "String")]
struct Zone(TimeZone);

impl Default for Zone {
    fn default() -> Self {
        Self(TimeZone::UTC)
    }
}

impl TryFrom<String> for Zone {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        TimeZone::get(&name).map(Self).map_err(|_| format!("\"{name}\" is not a time zone such as Europe/Berlin"))
    }
}

impl Weekly {
    fn end(&self, now: DateTime) -> Option<DateTime> {
        let end_if_started = |day: jiff::civil::Date| {
            let is_listed = |listed: &Day| *listed as i8 == day.weekday().to_monday_zero_offset();
            let last_day = if self.until > self.from { day } else { day.tomorrow().ok()? };
            let span = day.to_datetime(self.from)..last_day.to_datetime(self.until);
            (span.contains(&now) && self.days.as_ref().is_none_or(|days| days.iter().any(is_listed)))
                .then_some(span.end)
        };
        end_if_started(now.date()).or_else(|| end_if_started(now.date().yesterday().ok()?))
    }
}

impl DisruptionVeto for FreezeWindows {
    fn veto(&self, request: &Request) -> Vec<Option<String>> {
        let Zone(zone) = &self.time_zone;
        let now = zone.to_datetime(Timestamp::from_second(request.now).unwrap_or_default());
        let dated = self.dates.iter().filter(|dates| (dates.from..dates.until).contains(&now)).map(|dates| dates.until);
        let end = self.weekly.iter().filter_map(|weekly| weekly.end(now)).chain(dated).max();
        let why = end.map(|end| format!("it is frozen until {end} {}", zone.iana_name().unwrap_or("UTC")));
        let objection = |node: &Node| why.clone().filter(|_| self.keep_empty || node.reason != Reason::Empty);
        request.nodes.iter().map(objection).collect()
    }
}

plimsoll_sdk::export!(FreezeWindows: DisruptionVeto, SettingsSchema);

#[test]
fn a_window_runs_past_midnight_and_spares_empty_nodes() {
    use plimsoll_sdk::testing::{configured, veto_request};
    let settings = r#"{"weekly": [{"days": ["fri"], "from": "18:00", "until": "06:00"}],
                       "dates": [{"from": "2026-12-24", "until": "2026-12-25T12:00"}]}"#;
    let policy: FreezeWindows = configured(settings).unwrap();
    let is_frozen = |reason, time: &str| {
        let now = format!("2026-12-{time}:00Z").parse::<Timestamp>().unwrap().as_second();
        policy.veto(&veto_request(reason, now))[0].is_some()
    };
    assert!(["04T18:00", "05T05:59", "24T00:00"].iter().all(|time| is_frozen(Reason::Drifted, time)));
    assert!(
        ["04T05:00", "04T17:59", "05T06:00", "05T19:00", "25T12:00"]
            .iter()
            .all(|time| !is_frozen(Reason::Drifted, time))
    );
    assert!(!is_frozen(Reason::Empty, "04T18:00"));
}
