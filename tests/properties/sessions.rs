use plimsoll_model::policy::Hook;
use plimsoll_model::{Snapshot, Time};
use plimsoll_rig::manifests::*;
use serde_json::json;

use crate::{plan, snapshot, with_unruly};

fn nodes(count: usize) -> Snapshot {
    snapshot(&load(&cluster(
        region(&[("a1", 20, 4000), ("a2", 20, 4000)]),
        [pool("default", &["m5.large"]), deployment("web", count, 1500, 64)],
    )))
}

#[test]
fn a_module_keeps_no_state_from_one_plan_to_the_next() {
    let mut snapshot = nodes(3);
    let counting = with_unruly(&mut snapshot, json!({"vice": "remember"}));
    for _ in 0..2 {
        let subnets: Vec<_> =
            plan(&snapshot, &counting, 0).launch.iter().map(|launch| launch.first().subnet.clone()).collect();
        assert_eq!(subnets, ["subnet-a1", "subnet-a2", "subnet-a1"]);
    }
}

#[test]
fn a_module_that_keeps_failing_burns_one_calls_fuel_and_is_benched_ever_longer() {
    let mut snapshot = nodes(50);
    let looping = with_unruly(&mut snapshot, json!({"vice": "loop"}));
    let failures = [0, 9, 10, 29, 30].map(|seconds| {
        snapshot.now = Time(seconds * 1000);
        assert_eq!(plan(&snapshot, &looping, 0).launch.len(), 50);
        looping.named["unruly"].health().faults[&Hook::SubnetRank].failures
    });
    assert_eq!(failures, [1, 1, 2, 2, 3]);
}
