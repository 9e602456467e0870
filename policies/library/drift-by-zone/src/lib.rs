//! Replaces a pool's drifted nodes one zone at a time.

use plimsoll_sdk::disruption_veto::{Node, Reason, Request};
use plimsoll_sdk::{Attributes, DisruptionVeto};

#[derive(serde::Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct DriftByZone {
    /// These zones go first, in this order. The others follow by name.
    #[serde(default)]
    order: Vec<String>,
}

impl DisruptionVeto for DriftByZone {
    fn veto(&self, request: &Request) -> Vec<Option<String>> {
        let place = |zone: &String| self.order.iter().position(|listed| listed == zone).unwrap_or(usize::MAX);
        let zones = request.drifted_by_zone();
        let current = zones.iter().min_by_key(|(zone, drifted)| (drifted.leaving == 0, place(zone)));
        let objection = |node: &Node| {
            let (zone, drifted) = current.filter(|_| node.reason == Reason::Drifted)?;
            let waits = node.labels.value("topology.kubernetes.io/zone") != Some(zone);
            waits.then(|| format!("{zone} goes first, and has {} drifted nodes left", drifted.nodes))
        };
        request.nodes.iter().map(objection).collect()
    }
}

plimsoll_sdk::export!(DriftByZone: DisruptionVeto, SettingsSchema);

#[test]
fn a_zone_waits_for_those_before_it_and_for_one_that_has_begun() {
    use plimsoll_sdk::testing::{attribute, configured, veto_request};
    let is_held = |settings, reason, leaving: u32| {
        let mut request = veto_request(reason, 0);
        request.nodes[0].labels = vec![attribute("topology.kubernetes.io/zone", "b")];
        let zones = format!(r#"{{"a": {{"nodes": 2, "leaving": {leaving}}}, "b": {{"nodes": 1, "leaving": 0}}}}"#);
        request.extra = vec![attribute("drifted-by-zone", &zones)];
        configured::<DriftByZone>(settings).unwrap().veto(&request)[0].is_some()
    };
    assert!(is_held("{}", Reason::Drifted, 0) && !is_held("{}", Reason::Underutilized, 0));
    assert!(!is_held(r#"{"order": ["b"]}"#, Reason::Drifted, 0) && is_held(r#"{"order": ["b"]}"#, Reason::Drifted, 1));
}
