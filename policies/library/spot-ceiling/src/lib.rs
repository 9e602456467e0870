//! Excludes spot that costs too much.

use plimsoll_builtin::Percent;
use plimsoll_sdk::LaunchGate;
use plimsoll_sdk::launch_gate::{Offering, Request, Verdict};

#[derive(serde::Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct SpotCeiling {
    /// The most that spot may cost, as a share of the same type on demand.
    percent_of_on_demand: Option<Percent>,
    /// The most that a spot node may cost.
    dollars_per_hour: Option<f64>,
}

impl LaunchGate for SpotCeiling {
    fn gate(&self, request: &Request) -> Verdict {
        let is_dear = |offering: &Offering| {
            let ceiling = self.percent_of_on_demand.zip(offering.on_demand_price).map(|(share, full)| share.of(full));
            ceiling.is_some_and(|ceiling| offering.price > ceiling)
                || self.dollars_per_hour.is_some_and(|dollars| offering.price as f64 > (dollars * 1e6).round())
        };
        request.exclude("that spot is above the price ceiling", |offering| offering.spot && is_dear(offering))
    }
}

plimsoll_sdk::export!(SpotCeiling: LaunchGate, SettingsSchema);

#[test]
fn spot_at_the_ceiling_is_allowed_and_above_it_is_not() {
    use plimsoll_sdk::testing::{configured, gate_request};
    let verdict = |settings| configured::<SpotCeiling>(settings).unwrap().gate(&gate_request("shop"));
    assert_eq!(verdict(r#"{"percentOfOnDemand": 40, "dollarsPerHour": 0.04}"#), Verdict::Allow);
    for settings in [r#"{"percentOfOnDemand": 39}"#, r#"{"dollarsPerHour": 0.039}"#] {
        assert!(matches!(verdict(settings), Verdict::Exclude(excluded) if excluded.offerings == [0]));
    }
}
