use plimsoll_model::names::{CAPACITY_TYPE, HOSTNAME, INSTANCE_TYPE, ZONE};
use plimsoll_rig::manifests::*;
use serde_json::{Value, json};

use crate::{each, offline, plan};

fn pods_by_zone(plan: &Value) -> Vec<(String, usize)> {
    let mut zones = std::collections::BTreeMap::new();
    for launch in plan["launch"].as_array().unwrap() {
        *zones.entry(launch["zone"].as_str().unwrap()[9..].to_owned()).or_default() +=
            launch["pods"].as_array().unwrap().len();
    }
    zones.into_iter().collect()
}

fn node(name: &str, zone: &str, cpu: u32) -> Value {
    json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": {ZONE: format!("us-east-1{zone}")}},
           "status": {"allocatable": {"cpu": cpu, "memory": "8Gi", "pods": 20}}})
}

#[test]
fn a_node_that_fits_no_subnet_is_repacked_smaller() {
    let plan = plan(&cluster(
        region(&[("a1", 24, 45), ("a2", 24, 45)]),
        [pool("default", &["m5.xlarge", "m5.4xlarge"]), deployment("web", 50, 150, 64)],
    ));
    assert_eq!(each(&plan["launch"], "instanceType"), ["m5.xlarge"; 2]);
    assert_eq!(plan["unschedulable"], json!([]));
}

#[test]
fn under_prefix_delegation_free_blocks_count_and_not_free_addresses() {
    let mut subnets = region(&[("a", 24, 200), ("b", 24, 100)]);
    subnets["spec"]["subnets"][0]["availablePrefixes"] = 1.into();
    let [aws_node, _] = system_daemons(&[("ENABLE_PREFIX_DELEGATION", "true"), ("WARM_PREFIX_TARGET", "1")]);
    let plan = plan(&[subnets, class(), aws_node, pool("default", &["m5.large"]), deployment("web", 20, 10, 16)]);
    assert_eq!(each(&plan["launch"], "addresses"), [r#"{"subnet-b":49}"#]);
}

#[test]
fn a_dry_zone_holds_a_spread_back_only_if_the_scheduler_would_count_it() {
    let objects = cluster(
        region(&[("a", 24, 0), ("b", 20, 4000), ("c", 20, 4000)]),
        [pool("default", &["m5"]), deployment("web", 8, 500, 256).with_pod(spread("web", ZONE))],
    );
    assert_eq!(pods_by_zone(&plan(&objects)), [("b".into(), 4), ("c".into(), 4)]);

    let with_a_node_there = plan(&[objects, vec![node("full", "a", 0)]].concat());
    assert_eq!(pods_by_zone(&with_a_node_there), [("b".into(), 1), ("c".into(), 1)]);
    assert_eq!(each(&with_a_node_there["unschedulable"], "reason"), ["Addresses"; 6]);
}

#[test]
fn a_limit_cuts_a_spread_evenly() {
    let limited = pool("default", &["m5.large"]).with(json!({"spec": {"limits": {"cpu": 12}}}));
    let plan =
        plan(&cluster(roomy_region(), [limited, deployment("web", 12, 1500, 256).with_pod(spread("web", ZONE))]));
    assert_eq!(pods_by_zone(&plan), ["a", "b", "c"].map(|zone| (zone.into(), 2)));
    assert_eq!(each(&plan["unschedulable"], "reason"), ["Limits"; 6]);
}

#[test]
fn a_limit_on_nodes_makes_them_larger() {
    let limited =
        pool("default", &["c5.large", "c5.xlarge", "c5.2xlarge"]).with(json!({"spec": {"limits": {"nodes": 1}}}));
    let plan = plan(&cluster(roomy_region(), [limited, deployment("a", 1, 3000, 256), deployment("b", 1, 1000, 256)]));
    assert_eq!(
        (each(&plan["launch"], "instanceType"), &plan["unschedulable"]),
        (vec!["c5.2xlarge".into()], &json!([]))
    );
}

#[test]
fn a_full_heavy_pool_spills_into_the_next() {
    let heavy = pool("heavy", &["r5.large"]).with(json!({"spec": {"weight": 50, "limits": {"nodes": 2}}}));
    let plan = plan(&cluster(roomy_region(), [heavy, pool("light", &["c5.large"]), deployment("web", 3, 1500, 256)]));
    assert_eq!(each(&plan["launch"], "nodePool"), ["heavy", "heavy", "light"]);
}

#[test]
fn preferences_are_given_up_one_at_a_time() {
    let prefer = |weight, key, value| json!({"weight": weight, "preference": {"matchExpressions": [requirement(key, "In", &[value])]}});
    let preferences =
        json!([prefer(90, ZONE, "us-east-1z"), prefer(50, ZONE, "us-east-1c"), prefer(10, INSTANCE_TYPE, "m5.xlarge")]);
    let web = deployment("web", 1, 500, 256).with_pod(
        json!({"affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": preferences}}}),
    );
    let objects = cluster(roomy_region(), [pool("default", &["m5"]), web]);
    let launch = &plan(&objects)["launch"][0];
    assert_eq!([&launch["zone"], &launch["instanceType"]], ["us-east-1c", "m5.xlarge"]);
    assert_eq!(
        offline("plan", &objects, &["--preference-policy=Ignore"]).json()["launch"][0]["instanceType"],
        "m5.large"
    );
}

#[test]
fn a_preferred_anti_affinity_shuts_out_no_replica() {
    let term = json!({"topologyKey": ZONE, "labelSelector": {"matchLabels": {"app": "web"}}});
    let apart = json!({"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 10, "podAffinityTerm": term}]});
    let web = deployment("web", 5, 500, 256).with_pod(json!({"affinity": {"podAntiAffinity": apart}}));
    let zones = pods_by_zone(&plan(&cluster(roomy_region(), [pool("default", &["m5"]), web])));
    assert_eq!((zones.len(), zones.iter().map(|(_, pods)| pods).sum::<usize>()), (3, 5));
}

#[test]
fn replicas_with_an_affinity_wait_for_their_shared_claims_zone() {
    let class = json!({"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": "ebs"},
        "provisioner": "ebs.csi.aws.com", "volumeBindingMode": "WaitForFirstConsumer"});
    let claim = json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "data"},
        "spec": {"accessModes": ["ReadWriteMany"], "storageClassName": "ebs"}});
    let web = deployment("web", 3, 500, 256)
        .with_pod(affinity("podAffinity", "web", "kubernetes.io/arch"))
        .with_pod(affinity("podAntiAffinity", "web", ZONE))
        .with_pod(json!({"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]}));
    let plan = plan(&cluster(roomy_region(), [pool("default", &["m5"]), class, claim, web]));
    assert_eq!(pods_by_zone(&plan).len(), 1);
    assert!(each(&plan["unschedulable"], "message")[0].contains("has no zone until pod"));
}

#[test]
fn a_follower_shares_a_new_node_with_its_target() {
    let cache = deployment("cache", 3, 500, 256).with_pod(affinity("podAntiAffinity", "cache", HOSTNAME));
    let web = deployment("web", 3, 2000, 256).with_pod(affinity("podAffinity", "cache", HOSTNAME));
    let plan = plan(&cluster(roomy_region(), [pool("default", &["m5"]), cache, web]));
    assert_eq!(each(&plan["launch"], "instanceType"), ["m5.xlarge"; 3]);
    assert!(each(&plan["launch"], "pods").iter().all(|pods| pods.contains("cache") && pods.contains("web")));
}

#[test]
fn a_spot_launch_leaves_ec2_a_choice_that_meets_min_values() {
    let families = requirement("karpenter.k8s.aws/instance-family", "In", &["m5", "m6i", "c5", "r5"]);
    let flexible = |wanted: u32| {
        let requirements = [
            families.clone().with(json!({"minValues": wanted})),
            requirement(CAPACITY_TYPE, "In", &["spot", "on-demand"]),
        ];
        plan(&cluster(
            roomy_region(),
            [pool("default", &["m5"]).with_pod(json!({"requirements": requirements})), deployment("web", 1, 500, 256)],
        ))
    };
    let launch = &flexible(4)["launch"][0];
    assert_eq!([&launch["capacityType"], &launch["instanceType"]], ["spot", "c5.large"]);
    let (types, zones) = (each(&launch["alternatives"], "instanceType"), each(&launch["alternatives"], "zone"));
    assert!(["m5.large", "m6i.large", "r5.large"].iter().all(|kind| types.contains(&kind.to_string())), "{types:?}");
    assert!(zones.contains(&"us-east-1b".into()) && zones.contains(&"us-east-1c".into()));
    assert_eq!(each(&flexible(5)["unschedulable"], "reason"), ["MinValues"]);
}

#[test]
fn a_small_pod_rides_on_a_gpu_node_but_never_launches_one() {
    let train = deployment("train", 1, 1, 1)
        .with_pod(json!({"containers": [{"name": "train", "resources": {"limits": {"nvidia.com/gpu": 1}}}]}));
    let objects =
        cluster(roomy_region(), [pool("default", &["g4dn.xlarge", "r5.4xlarge"]), deployment("web", 1, 500, 256)]);
    assert_eq!(each(&plan(&objects)["launch"], "instanceType"), ["r5.4xlarge"]);
    assert_eq!(each(&plan(&[objects, vec![train]].concat())["launch"], "instanceType"), ["g4dn.xlarge"]);
}

#[test]
fn templates_get_what_admission_would_add() {
    let defaults = json!({"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "defaults"}, "spec": {"limits": [{"type": "Container", "default": {"cpu": 1}}]}});
    let runtime = json!({"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "boxed"}, "overhead": {"podFixed": {"cpu": 1}}});
    let web =
        deployment("web", 1, 1, 1).with_pod(json!({"containers": [{"name": "web"}], "runtimeClassName": "boxed"}));
    assert_eq!(
        each(
            &plan(&cluster(roomy_region(), [pool("default", &["m5"]), defaults, runtime, web]))["launch"],
            "instanceType"
        ),
        ["m5.xlarge"]
    );
}

#[test]
fn a_node_takes_no_more_volumes_than_it_can_attach() {
    let store = deployment("db", 26, 10, 16).with(
        json!({"kind": "StatefulSet", "spec": {"volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": {}}]}}),
    );
    let plan = plan(&cluster(roomy_region(), [pool("default", &["m5.xlarge"]), store]));
    assert_eq!((plan["launch"].as_array().unwrap().len(), &plan["unschedulable"]), (2, &json!([])));
}

#[test]
fn of_plans_at_one_price_the_one_with_fewer_nodes_wins() {
    assert_eq!(
        each(
            &plan(&cluster(roomy_region(), [pool("default", &["m5"]), deployment("web", 2, 1700, 256)]))["launch"],
            "instanceType"
        ),
        ["m5.xlarge"]
    );
}

#[test]
fn a_burst_is_shared_evenly_among_many_subnets() {
    let names: Vec<String> = (10..30).map(|number| format!("a{number}")).collect();
    let subnets: Vec<_> = names.iter().map(|name| (name.as_str(), 24, 251)).collect();
    let plan = plan(&cluster(region(&subnets), [pool("default", &["m5.large"]), deployment("web", 40, 1500, 256)]));
    assert!(each(&plan["launch"], "subnet").chunk_by(|a, b| a == b).map(<[_]>::len).eq([2; 20]));
}

#[test]
fn the_same_input_gives_the_same_bytes() {
    let objects = [plimsoll_rig::random::fixtures(), plimsoll_rig::random::cluster(3)].concat();
    let [first, second] = [(); 2].map(|()| offline("plan", &objects, &[]));
    assert!(first.json()["launch"].as_array().unwrap().len() > 1, "{}", first.stdout);
    assert_eq!(first.stdout, second.stdout);
}
