//! Each policy of the library on its example, beside the same example without it.

use serde_json::Value;

use crate::{each, events, plimsoll};

fn run(command: &str, example: &str, flags: &[&str]) -> Value {
    let file = format!("examples/library/{example}.yaml");
    let common =
        [command, "-o", "json", "--now=2026-07-06T14:40:00Z", "-f", "examples/library/cluster.yaml", "-f", &file];
    plimsoll(&[&common, flags].concat(), "").json()
}

fn with_and_without(example: &str) -> [Value; 2] {
    [run("simulate", example, &[]), run("simulate", example, &["--policies="])]
}

fn count(list: &Value, field: &str, value: &str) -> usize {
    each(list, field).iter().filter(|found| *found == value).count()
}

/// In minutes.
fn times(report: &Value, reason: &str) -> Vec<u64> {
    events(report, reason).iter().map(|(seconds, _)| seconds / 60).collect()
}

#[test]
fn a_spot_share_holds_within_one_plan() {
    let launches = &run("plan", "spot-share", &[])["launch"];
    assert_eq!(["spot", "on-demand"].map(|kind| count(launches, "capacityType", kind)), [20, 20]);
    assert_eq!(with_and_without("spot-share").map(|report| count(&report["nodes"], "capacityType", "spot")), [20, 40]);
}

#[test]
fn spot_that_is_often_interrupted_is_avoided_by_the_fleet_too() {
    let [with, without] = with_and_without("steady-spot");
    assert_eq!(each(&with["nodes"], "instanceType"), ["m5.large"; 6]);
    assert_eq!(each(&with["nodes"], "zone"), ["us-east-1b"; 6]);
    assert!(count(&without["nodes"], "instanceType", "c5.large") >= 3);
}

#[test]
fn spot_above_the_ceiling_gives_way_to_on_demand() {
    assert_eq!(
        with_and_without("spot-ceiling").map(|report| count(&report["nodes"], "capacityType", "on-demand")),
        [3, 0]
    );
}

#[test]
fn launches_keep_to_their_rate() {
    let [with, without] = with_and_without("launch-rate");
    assert_eq!(times(&with, "Launched"), [0, 0, 0, 0, 2, 2, 2, 2, 4, 4, 4, 4]);
    assert_eq!(times(&without, "Launched"), [0; 12]);
}

#[test]
fn each_team_stops_at_its_quota() {
    let [with, without] = with_and_without("team-quota");
    assert_eq!([&with["podsRunning"], &with["instancesLaunched"], &without["podsRunning"]], [13, 13, 18]);
    let told = |words: &str| events(&with, "FailedScheduling").iter().any(|(_, message)| message.contains(words));
    assert!(told("team ml uses 8.0 of its 8 vCPUs") && told("team shop uses $0.29 of its $0.30 an hour"));
}

#[test]
fn an_image_soaks_through_a_restart_and_a_launch() {
    let [with, without] = with_and_without("image-soak");
    assert_eq!(each(&with["nodes"], "image"), ["ami-v2-amd64"; 4]);
    let early = |report| times(report, "Terminated").into_iter().filter(|&minute| minute < 65).count();
    assert_eq!([early(&with), early(&without)], [1, 3]);
    assert_eq!(with["instancesLaunched"], 8, "the node of the thirtieth minute had the old image");
}

#[test]
fn drift_goes_one_zone_at_a_time() {
    let zones_in_turn = |report: Value| {
        let all = report["events"].as_array().unwrap();
        let zone_of = |event: &Value| {
            let launched = all.iter().find(|other| other["reason"] == "Launched" && other["object"] == event["object"]);
            launched.unwrap()["message"].as_str().unwrap().split("us-east-1").nth(1).unwrap()[..1].to_owned()
        };
        let mut ends: Vec<_> = all
            .iter()
            .filter(|event| event["reason"] == "Terminated")
            .map(|event| (event["seconds"].as_u64().unwrap(), zone_of(event)))
            .collect();
        ends.sort();
        (ends.iter().map(|(_, zone)| zone.as_str()).collect::<String>(), ends[5].0 - ends[0].0)
    };
    let [with, without] = with_and_without("drift-by-zone").map(zones_in_turn);
    assert_eq!(with.0, "ccaabb");
    assert!(without.1 < 40 && with.1 > 80, "each zone waits for nodes to boot: {with:?} {without:?}");
}

#[test]
fn a_freeze_ends_by_the_clock_of_its_time_zone() {
    let [with, without] = with_and_without("freeze-windows").map(|report| times(&report, "Terminated"));
    assert!(with.len() == 2 && with.iter().all(|minute| (20..25).contains(minute)), "{with:?}");
    assert!(without[1] < 10);
}

#[test]
fn a_faster_type_is_worth_its_price() {
    assert_eq!(
        with_and_without("price-performance").map(|report| count(&report["nodes"], "instanceType", "m7i.large")),
        [3, 0]
    );
}

#[test]
fn pods_are_evicted_in_the_order_of_their_label() {
    let order = |report: Value| {
        let evicted = report["events"].as_array().unwrap().iter().filter(|event| event["reason"] == "Evicted");
        evicted
            .map(|event| event["object"].as_str().unwrap().split(['/', '-']).nth(1).unwrap().to_owned())
            .collect::<Vec<_>>()
    };
    assert_eq!(with_and_without("eviction-order").map(order), [["web", "jobs", "db"], ["db", "jobs", "web"]]);
}
