use std::collections::BTreeMap;

use fastrand::Rng;
use plimsoll_model::names::ZONE;
use plimsoll_model::{Plan, Snapshot};
use plimsoll_rig::manifests::*;
use serde_json::{Value, json};

use crate::{for_seeds, plan, policies, snapshot, with_unruly};

/// Tight subnets, any mode of the CNI, and more pods than may fit.
fn tight_cluster(seed: u64) -> Vec<Value> {
    let mut random = Rng::with_seed(seed);
    let mut subnets =
        region(&["a1", "a2", "b1", "c1", "a-pods", "b-pods", "c-pods"].map(|name| (name, 24, random.u32(0..=251))));
    let modes: [&[(&str, &str)]; 4] = [
        &[("WARM_ENI_TARGET", ["0", "1", "2"][random.usize(..3)])],
        &[
            ("WARM_IP_TARGET", ["1", "5"][random.usize(..2)]),
            ("MINIMUM_IP_TARGET", ["0", "10", "30"][random.usize(..3)]),
        ],
        &[("ENABLE_PREFIX_DELEGATION", "true"), ("WARM_PREFIX_TARGET", ["0", "1"][random.usize(..2)])],
        &[("ENABLE_PREFIX_DELEGATION", "true"), ("WARM_IP_TARGET", "5")],
    ];
    let mut variables = modes[random.usize(..4)].to_vec();
    let custom = random.u32(..4) == 0;
    variables.extend(
        [("AWS_VPC_K8S_CNI_CUSTOM_NETWORK_CFG", "true"), ("ENI_CONFIG_LABEL_DEF", ZONE)].into_iter().filter(|_| custom),
    );
    variables.extend([("ENABLE_POD_ENI", "true"), ("MAX_ENI", "3")].into_iter().filter(|_| random.u32(..5) == 0));
    let mut objects = Vec::new();
    let pod_tags = if random.u32(..4) == 0 { json!({"kubernetes.io/role/cni": "1"}) } else { json!({}) };
    for (index, zone) in ["a", "b", "c"].into_iter().enumerate() {
        subnets["spec"]["subnets"][4 + index]["tags"] = pod_tags.clone();
        let metadata = json!({"name": format!("us-east-1{zone}")});
        objects.push(json!({"apiVersion": "crd.k8s.amazonaws.com/v1alpha1", "kind": "ENIConfig", "metadata": metadata, "spec": {"subnet": format!("subnet-{zone}-pods")}}));
    }
    for app in (0..random.usize(1..5)).map(|number| format!("app{number}")) {
        let workload = deployment(&app, random.usize(1..90), random.choice([20, 100, 400, 1500]).unwrap(), 64);
        objects.push(if random.u32(..4) == 0 { workload.with_pod(spread(&app, ZONE)) } else { workload });
    }
    objects.extend([
        subnets,
        class(),
        daemon_set("logs", 20),
        pool("default", &["m5.large", "m5.xlarge", "m5.4xlarge", "c4.xlarge"]).with_policies("headroom"),
    ]);
    objects.push(policy("headroom", json!({"builtin": "ip-headroom"}), json!({"reserveGrowth": random.u32(..3) == 0})));
    objects.into_iter().chain(system_daemons(&variables)).collect()
}

#[track_caller]
fn assert_affordable(snapshot: &Snapshot, plan: &Plan, seed: u64) {
    let mut debits: BTreeMap<&str, u32> = BTreeMap::new();
    for debit in plan.launch.iter().flat_map(|launch| &launch.debits) {
        *debits.entry(&debit.subnet).or_default() += debit.addresses;
    }
    for subnet in &snapshot.region.network.subnets {
        assert!(
            debits.get(&*subnet.id).is_none_or(|&debit| debit <= subnet.available),
            "seed {seed}: {} is overdrawn",
            subnet.id
        );
    }
}

#[test]
fn debits_never_exceed_free_addresses_whatever_a_policy_answers() {
    let launches = for_seeds(100, 1000, |seed| {
        let input = load(&tight_cluster(seed));
        let mut snapshot = snapshot(&input);
        assert_affordable(&snapshot, &plan(&snapshot, &policies(&input), seed), seed);
        let gambler = with_unruly(&mut snapshot, json!({"vice": "gamble", "seed": seed}));
        let gambled = plan(&snapshot, &gambler, seed);
        assert_affordable(&snapshot, &gambled, seed);
        gambled.launch.len()
    });
    assert!(launches.iter().sum::<usize>() > 0);
}

#[test]
fn with_the_built_ins_the_simulators_own_cni_has_an_address_for_every_planned_pod() {
    let reports = for_seeds(60, 600, |seed| {
        let objects = [tight_cluster(seed), vec![scenario(json!({"bootTime": "5s", "duration": "12s"}))]].concat();
        let report = crate::simulation(&objects, Default::default()).run(drop);
        assert_eq!(report.pods_ever_without_address, 0, "seed {seed}");
        report
    });
    assert!(reports.iter().any(|report| report.pods_running > 0));
    assert!(reports.iter().any(|report| report.pods_waiting > 0), "the subnets should sometimes run out");
}
