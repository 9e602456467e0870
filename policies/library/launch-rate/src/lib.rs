//! Limits how fast nodes are launched.

use plimsoll_sdk::LaunchGate;
use plimsoll_sdk::launch_gate::{Launch, Request, Verdict};

#[derive(serde::Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct LaunchRate {
    /// The most launches in any span of `perMinutes`.
    nodes: u32,
    /// From 1, the default, to 60.
    #[serde(default)]
    per_minutes: Window,
    /// Counts the launches of every pool, and not only this pool's own.
    #[serde(default)]
    all_pools: bool,
}

#[derive(Clone, Copy, serde::Deserialize, schemars::JsonSchema)]
#[serde(try_from = "u64")]
struct Window(u64);

impl Default for Window {
    fn default() -> Self {
        Self(1)
    }
}

impl TryFrom<u64> for Window {
    type Error = &'static str;

    fn try_from(minutes: u64) -> Result<Self, Self::Error> {
        (1..=60).contains(&minutes).then_some(Self(minutes)).ok_or("it must be from 1 to 60")
    }
}

impl LaunchGate for LaunchRate {
    fn gate(&self, request: &Request) -> Verdict {
        let Window(minutes) = self.per_minutes;
        let counts =
            |launch: &&Launch| launch.age_seconds < minutes * 60 && (self.all_pools || launch.pool == request.pool);
        if request.launches.iter().filter(counts).map(|launch| launch.nodes).sum::<u32>() < self.nodes {
            Verdict::Allow
        } else {
            Verdict::Wait(format!("at most {} nodes are launched in {minutes} min", self.nodes))
        }
    }
}

plimsoll_sdk::export!(LaunchRate: LaunchGate, SettingsSchema);

#[test]
fn only_launches_within_the_window_and_the_scope_count() {
    use plimsoll_sdk::testing::{configured, gate_request};
    let launch = |(pool, age_seconds): (&str, u64)| Launch { pool: pool.into(), age_seconds, nodes: 2 };
    let launches = [("default", 59), ("default", 60), ("other", 0)].map(launch).into();
    let request = Request { launches, ..gate_request("shop") };
    let allows = |settings| configured::<LaunchRate>(settings).unwrap().gate(&request) == Verdict::Allow;
    assert!(allows(r#"{"nodes": 3}"#) && !allows(r#"{"nodes": 2}"#));
    assert!(!allows(r#"{"nodes": 3, "perMinutes": 2}"#) && !allows(r#"{"nodes": 3, "allPools": true}"#));
    let refused = configured::<LaunchRate>(r#"{"nodes": 3, "perMinutes": 90}"#).err();
    assert_eq!(refused.as_deref(), Some("perMinutes: it must be from 1 to 60"));
}
