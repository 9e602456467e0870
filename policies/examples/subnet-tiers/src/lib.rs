//! Uses subnets in the order of a tag's values, and none that lacks a listed value.

use plimsoll_builtin::SubnetRankPolicy;
use plimsoll_sdk::SubnetRank;
use plimsoll_sdk::subnet_rank::Request;

#[derive(serde::Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct SubnetTiers {
    tag: String,
    /// Best first.
    tiers: Vec<String>,
}

impl Default for SubnetTiers {
    fn default() -> Self {
        Self { tag: "tier".into(), tiers: vec!["primary".into(), "overflow".into()] }
    }
}

impl SubnetRank for SubnetTiers {
    fn rank(&self, request: &Request) -> Vec<String> {
        let tier = |id: &String| {
            let value = request.subnets.iter().find(|subnet| subnet.id == *id)?.tag(&self.tag)?;
            self.tiers.iter().position(|tier| tier == value)
        };
        let mut ranked = SubnetRankPolicy::default().rank(request);
        ranked.retain(|id| tier(id).is_some());
        // The sort is stable, so within a tier the roomiest stays first.
        ranked.sort_by_cached_key(tier);
        ranked
    }
}

plimsoll_sdk::export!(SubnetTiers: SubnetRank, SettingsSchema);

#[test]
fn a_better_tier_beats_more_room() {
    use plimsoll_sdk::testing::{subnet, subnet_request};
    let tiered = |id, free, tier| subnet(id, free).with_tag("tier", tier);
    let subnets =
        [tiered("a", 900, "overflow"), tiered("b", 20, "primary"), tiered("c", 50, "primary"), subnet("d", 999)];
    assert_eq!(SubnetTiers::default().rank(&subnet_request(subnets)), ["c", "b", "a"]);
}
