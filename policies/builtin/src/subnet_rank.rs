//! The `subnet-rank` policy: preferred tags first, then the most free addresses.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use plimsoll_sdk::subnet_rank::Request;
use plimsoll_sdk::{Subnet, SubnetRank};
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct SubnetRankPolicy {
    /// Subnets with more of these tags come first. The value `*` matches any.
    prefer_tags: BTreeMap<String, String>,
}

impl SubnetRank for SubnetRankPolicy {
    fn rank(&self, request: &Request) -> Vec<String> {
        let mut subnets: Vec<_> = request.subnets.iter().map(|subnet| (self.matching_tags(subnet), subnet)).collect();
        subnets
            .sort_unstable_by_key(|&(tags, subnet)| (Reverse(tags), Reverse(subnet.free), subnet.promised, &subnet.id));
        subnets.into_iter().map(|(_, subnet)| subnet.id.clone()).collect()
    }
}

impl SubnetRankPolicy {
    fn matching_tags(&self, subnet: &Subnet) -> usize {
        let has = |(key, wanted): &(&String, &String)| {
            subnet.tag(key).is_some_and(|value| *wanted == "*" || value == *wanted)
        };
        self.prefer_tags.iter().filter(has).count()
    }
}
