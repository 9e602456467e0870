//! Keeps spot to a share of a pool's nodes.

use plimsoll_builtin::Percent;
use plimsoll_sdk::LaunchGate;
use plimsoll_sdk::launch_gate::{Request, Verdict};

#[derive(serde::Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct SpotShare {
    /// At most this share of the pool's nodes is spot. A node that can't be had on demand is let through.
    percent: Percent,
}

impl LaunchGate for SpotShare {
    fn gate(&self, request: &Request) -> Verdict {
        let own = || request.pools.iter().filter(|total| total.pool == request.pool);
        let all: u32 = own().map(|total| total.nodes).sum();
        let spot: u32 = own().filter(|total| total.spot).map(|total| total.nodes).sum();
        let has_room = f64::from(spot + 1) * 100.0 <= f64::from(all + 1) * self.percent.get();
        if has_room || request.offerings.iter().all(|offering| offering.spot) {
            return Verdict::Allow;
        }
        let why = format!("{spot} of {all} nodes are spot, and at most {}% may be", self.percent.get());
        request.exclude(why, |offering| offering.spot)
    }
}

plimsoll_sdk::export!(SpotShare: LaunchGate, SettingsSchema);

#[test]
fn spot_is_excluded_only_over_the_share_and_where_there_is_another_way() {
    use plimsoll_sdk::launch_gate::PoolTotal;
    let policy: SpotShare = plimsoll_sdk::testing::configured(r#"{"percent": 50}"#).unwrap();
    let total =
        |pool: &str, spot, nodes| PoolTotal { pool: pool.into(), spot, nodes, vcpus: 0, price: 0, extra: vec![] };
    let mut request = plimsoll_sdk::testing::gate_request("shop");
    request.pools = vec![total("default", true, 2), total("default", false, 3), total("other", true, 9)];
    assert_eq!(policy.gate(&request), Verdict::Allow);
    request.pools[0].nodes = 3;
    assert!(matches!(policy.gate(&request), Verdict::Exclude(excluded) if excluded.offerings == [0]));
    request.offerings.pop();
    assert_eq!(policy.gate(&request), Verdict::Allow);
}
