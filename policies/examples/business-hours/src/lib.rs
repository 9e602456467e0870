//! Moves no pod to save money during business hours. Empty and drifted nodes still go.

use plimsoll_sdk::DisruptionVeto;
use plimsoll_sdk::disruption_veto::{Node, Reason, Request};

#[derive(serde::Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct BusinessHours {
    /// Hours of the day, Monday to Friday.
    from: u8,
    until: u8,
    utc_offset_minutes: i16,
    /// Only nodes with a pod in one of these are kept. Empty for all nodes.
    namespaces: Vec<String>,
}

impl Default for BusinessHours {
    fn default() -> Self {
        Self { from: 9, until: 17, utc_offset_minutes: 0, namespaces: Vec::new() }
    }
}

impl DisruptionVeto for BusinessHours {
    fn veto(&self, request: &Request) -> Vec<Option<String>> {
        let hours = (request.now + i64::from(self.utc_offset_minutes) * 60).div_euclid(3600);
        // The first day of 1970 was a Thursday, and Monday is 0.
        let (weekday, hour) = ((hours.div_euclid(24) + 3).rem_euclid(7), hours.rem_euclid(24));
        let open = weekday < 5 && (i64::from(self.from)..i64::from(self.until)).contains(&hour);
        let veto = |node: &Node| {
            let concerned = self.namespaces.is_empty()
                || node.workloads.iter().any(|workload| self.namespaces.contains(&workload.namespace));
            (open && concerned && node.reason == Reason::Underutilized)
                .then(|| format!("business hours last until {}:00", self.until))
        };
        request.nodes.iter().map(veto).collect()
    }
}

plimsoll_sdk::export!(BusinessHours: DisruptionVeto, SettingsSchema);

#[test]
fn only_consolidation_on_a_weekday_is_vetoed() {
    const FRIDAY_NOON: i64 = 1_769_774_400;
    let vetoed =
        |reason, now| BusinessHours::default().veto(&plimsoll_sdk::testing::veto_request(reason, now))[0].is_some();
    assert!(vetoed(Reason::Underutilized, FRIDAY_NOON));
    assert!(!vetoed(Reason::Drifted, FRIDAY_NOON));
    assert!(
        !vetoed(Reason::Underutilized, FRIDAY_NOON + 5 * 3600)
            && !vetoed(Reason::Underutilized, FRIDAY_NOON + 24 * 3600)
    );
}
