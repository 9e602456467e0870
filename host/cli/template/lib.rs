//! Fills one subnet before it starts on the next.

use plimsoll_sdk::{SubnetRank, subnet_rank::Request};
use schemars::JsonSchema;
use serde::Deserialize;

/// The NodePolicy's `settings`.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Policy {
    /// A subnet with fewer free addresses than this is used last.
    keep_free: u32,
}

impl SubnetRank for Policy {
    fn rank(&self, request: &Request) -> Vec<String> {
        let mut subnets: Vec<_> = request.subnets.iter().collect();
        subnets.sort_by_key(|subnet| (subnet.free < self.keep_free, subnet.free));
        subnets.into_iter().map(|subnet| subnet.id.clone()).collect()
    }
}

plimsoll_sdk::export!(Policy: SubnetRank, SettingsSchema);

#[cfg(test)]
mod tests {
    use plimsoll_sdk::testing::{configured, subnet, subnet_request};

    use super::*;

    #[test]
    fn the_fullest_subnet_with_room_comes_first() {
        let policy: Policy = configured(r#"{"keepFree": 50}"#).unwrap();
        let request = subnet_request([subnet("empty", 250), subnet("half", 120), subnet("nearly-full", 30)]);
        assert_eq!(policy.rank(&request), ["half", "empty", "nearly-full"]);
    }
}
