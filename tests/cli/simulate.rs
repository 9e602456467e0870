use plimsoll_rig::manifests::*;
use serde_json::{Value, json};

use crate::{each, events, offline, plimsoll};

/// An example's report with its own policies, and with the naive one.
fn both_ways(example: &str) -> [Value; 2] {
    let file = format!("examples/{example}.yaml");
    [&[][..], &["-f", "examples/naive.yaml", "--policies", "naive"]]
        .map(|more| plimsoll(&[&["simulate", "-o", "json", "-f", &file], more].concat(), "").json())
}

#[track_caller]
fn assert_all_run(report: &Value, pods: u32) {
    assert_eq!(
        [&report["podsRunning"], &report["podsWaiting"], &report["podsEverWithoutAddress"]],
        [pods, 0, 0],
        "{:#}",
        report["events"]
    );
}

#[test]
fn the_cheapest_zone_runs_out_of_addresses() {
    let [careful, naive] = both_ways("dry-subnet");
    assert_all_run(&careful, 150);
    assert_eq!(each(&careful["nodes"], "zone")[..2], ["us-east-1a", "us-east-1b"]);
    assert!(naive["podsWithoutAddress"].as_u64() > Some(50));
}

#[test]
fn single_replicas_pile_into_one_zone() {
    let [careful, naive] = both_ways("one-zone");
    assert_eq!(each(&careful["nodes"], "zone"), ["a", "a", "b", "b", "c", "c"].map(|zone| format!("us-east-1{zone}")));
    assert_eq!(each(&naive["nodes"], "zone"), ["us-east-1a"; 6]);
}

#[test]
fn custom_networking_lowers_max_pods() {
    let [careful, naive] = both_ways("custom-networking");
    assert_all_run(&careful, 54);
    assert_eq!(naive["podsWithoutAddress"], 18);
}

#[test]
fn a_hidden_reservation_is_learned_from_one_node() {
    let [careful, naive] = both_ways("hidden-reservation");
    assert_all_run(&careful, 1);
    assert_eq!(careful["instancesLaunched"], 2);
    assert!(naive["instancesLaunched"].as_u64() > Some(4) && naive["podsWaiting"] == 1);
}

#[test]
fn a_flat_memory_overhead_is_wrong_at_both_ends() {
    let [careful, naive] = both_ways("memory-overhead");
    assert_all_run(&careful, 2);
    assert_eq!(each(&careful["nodes"], "instanceType"), ["c5.xlarge", "i3en.24xlarge"]);
    assert_eq!(naive["podsWaiting"], 2);
}

fn small_cluster(scenario_spec: Value, web: Value) -> Vec<Value> {
    cluster(
        region(&[("a1", 24, 250), ("a2", 24, 200)]),
        [scenario(scenario_spec), pool("default", &["m5.large", "r5.large"]), web],
    )
}

#[test]
fn launches_for_a_pod_that_never_schedules_back_off_and_the_pod_is_told() {
    let quirk = json!({"duration": "40m", "image": {"taints": [{"key": "surprise", "effect": "NoSchedule"}]}});
    let report = offline("simulate", &small_cluster(quirk, deployment("web", 1, 500, 256)), &[]).json();
    let launches = events(&report, "Launched");
    let gaps: Vec<u64> = launches.windows(2).map(|pair| pair[1].0 - pair[0].0).collect();
    assert!((4..8).contains(&gaps.len()) && gaps.windows(2).all(|pair| pair[1] * 2 >= pair[0] * 3), "{gaps:?}");
    assert!(
        events(&report, "FailedScheduling")
            .iter()
            .any(|(_, message)| message.contains("The scheduler says") && message.contains("untolerated taint"))
    );
}

#[test]
fn a_subnet_that_ec2_finds_full_is_closed_and_the_same_pass_tries_the_next() {
    let steps = json!({"steps": [{"at": "10s", "takeAddresses": {"subnet": "subnet-a1"}, "scale": {"workload": "web", "replicas": 1}}]});
    let report = offline("simulate", &small_cluster(steps, deployment("web", 0, 500, 256)), &[]).json();
    let (refused, launched) = (events(&report, "InsufficientCapacityError"), events(&report, "Launched"));
    assert!(refused[0].1.contains("InsufficientFreeAddressesInSubnet") && launched[0].1.contains("subnet-a2"));
    assert_eq!(refused[0].0, launched[0].0);
    assert_all_run(&report, 1);
}

#[test]
fn one_capacity_error_informs_the_whole_batch() {
    let steps = json!({"steps": [{"at": "10s", "unavailable": [{"instanceType": "m5.large"}], "scale": {"workload": "web", "replicas": 8}}]});
    let report = offline("simulate", &small_cluster(steps, deployment("web", 0, 1500, 256)), &[]).json();
    assert!(events(&report, "InsufficientCapacityError").len() <= 2);
    assert_eq!(each(&report["nodes"], "instanceType"), ["r5.large"; 8]);
}

#[test]
fn debits_hold_across_refreshes_and_a_restart_while_nodes_boot() {
    let steps =
        json!([{"at": "70s", "restartController": true}, {"at": "130s", "scale": {"workload": "web", "replicas": 50}}]);
    let objects = [
        scenario(json!({"bootTime": "4m", "steps": steps})),
        pool("default", &["m5.large"]),
        deployment("web", 25, 70, 16),
    ];
    let report = offline("simulate", &cluster(region(&[("a", 24, 40)]), objects), &[]).json();
    assert_eq!([&report["instancesLaunched"], &report["podsEverWithoutAddress"]], [1, 0]);
    assert!(events(&report, "FailedScheduling")[0].1.starts_with("Addresses: "));
}

#[test]
fn a_node_that_never_joins_is_given_up() {
    let report = offline(
        "simulate",
        &small_cluster(json!({"bootTime": "2h", "duration": "16m"}), deployment("web", 1, 500, 256)),
        &[],
    )
    .json();
    assert_eq!((events(&report, "RegistrationTimeout").len(), events(&report, "Terminated").len()), (1, 1));
    assert_eq!((report["instancesLaunched"].as_u64(), report["nodes"].as_array().unwrap().len()), (Some(2), 1));
}

#[test]
fn what_was_predicted_is_what_boots_on_every_family() {
    let own_settings = [
        (
            "AL2023",
            "apiVersion: node.eks.aws/v1alpha1\nkind: NodeConfig\nspec: {kubelet: {flags: [--system-reserved=cpu=900m, --max-pods=110]}}",
        ),
        ("AL2", "#!/bin/bash\nexport KUBELET_EXTRA_ARGS='--system-reserved cpu=900m'"),
        ("Bottlerocket", "[settings.kubernetes.system-reserved]\ncpu = '900m'"),
        ("Windows2022", "$extra = '--system-reserved=cpu=900m'"),
    ];
    for (family, user_data) in own_settings {
        let class = class().with(json!({"spec": {"amiFamily": family, "userData": user_data}}));
        let tainted = pool("default", &["m5.large"])
            .with_pod(json!({"startupTaints": [{"key": "agent", "effect": "NoSchedule"}]}));
        let report = offline("simulate", &[roomy_region(), class, tainted, deployment("web", 2, 600, 256)], &[]).json();
        assert_all_run(&report, 2);
        assert_eq!(
            (each(&report["nodes"], "pods"), events(&report, "AllocatableDiffers")),
            (vec!["1".into(); 2], vec![]),
            "{family}"
        );
    }
}

#[test]
fn a_report_charts_the_run_and_needs_nothing_else() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("run.html");
    let objects =
        cluster(region(&[("a<script>", 24, 250)]), [pool("default", &["m5.large"]), deployment("web", 1, 500, 256)]);
    let report = offline("simulate", &objects, &["--report", file.to_str().unwrap()]).json();
    assert_eq!(each(&report["history"], "podsWaiting").last().unwrap(), "1");
    let page = std::fs::read_to_string(file).unwrap();
    assert_eq!(page.matches("<svg").count(), 4);
    assert!(page.contains("subnet-a&lt;script>") && !page.contains("<script") && !page.contains("http"));
}
