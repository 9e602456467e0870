//! Reserves more memory than the policy before it under `combine: Chain`, and otherwise than the built-in.

use plimsoll_builtin::OverheadPolicy;
use plimsoll_sdk::Overhead;
use plimsoll_sdk::overhead::{Answer, Request};

#[derive(serde::Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
struct ExtraMemory {
    /// Added to each node's systemReserved.
    mib: u32,
}

impl Overhead for ExtraMemory {
    fn predict(&self, request: &Request) -> Answer {
        let mut answer = request.previous().unwrap_or_else(|| OverheadPolicy::default().predict(request));
        for node in &mut answer.nodes {
            node.system_reserved.memory_bytes += u64::from(self.mib) << 20;
        }
        answer
    }
}

plimsoll_sdk::export!(ExtraMemory: Overhead, SettingsSchema);

#[test]
fn the_built_in_still_gets_the_controllers_flags() {
    use plimsoll_sdk::testing::{attribute, instance_type, overhead_request};
    let mut request = overhead_request([instance_type("m5.large", 2, 8, 3, 10)]);
    request.extra = vec![attribute("reservedENIs", "1"), attribute("memoryOverheadPercent", "25.0")];
    let node = &ExtraMemory { mib: 500 }.predict(&request).nodes[0];
    assert_eq!((node.max_pods, node.capacity.memory_bytes >> 20), (20, 6144));
    assert_eq!(node.system_reserved.memory_bytes >> 20, 500);
}
