//! Evicts a node's pods in the order of a label's values.

use plimsoll_sdk::drain_order::{Pod, Request};
use plimsoll_sdk::{Attributes, DrainOrder};

#[derive(serde::Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct EvictionOrder {
    /// A label of pods.
    label: String,
    /// Its values, first to last. `*` stands for all other pods, which go first without it.
    order: Vec<String>,
}

impl DrainOrder for EvictionOrder {
    fn order(&self, request: &Request) -> Vec<u32> {
        let place = |value: &str| (1..).zip(&self.order).find(|(_, listed)| *listed == value).map(|(tier, _)| tier);
        let tier = |pod: &Pod| pod.labels.value(&self.label).and_then(place).or_else(|| place("*")).unwrap_or(0);
        request.pods.iter().map(tier).collect()
    }
}

plimsoll_sdk::export!(EvictionOrder: DrainOrder, SettingsSchema);

#[test]
fn other_pods_go_first_or_where_the_star_is() {
    use plimsoll_sdk::testing::{attribute, configured, drain_request};
    let request = drain_request([vec![attribute("tier", "db")], vec![attribute("tier", "web")], vec![]]);
    let tiers = |settings| configured::<EvictionOrder>(settings).unwrap().order(&request);
    assert_eq!(tiers(r#"{"label": "tier", "order": ["web", "db"]}"#), [2, 1, 0]);
    assert_eq!(tiers(r#"{"label": "tier", "order": ["web", "*", "db"]}"#), [3, 1, 2]);
}
