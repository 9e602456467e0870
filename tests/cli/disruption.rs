//! Which nodes a plan removes, and what it says of those that stay.

use plimsoll_model::names;
use plimsoll_rig::manifests::*;
use serde_json::{Value, json};

use crate::{each, offline, plimsoll};

/// A Friday.
const NOON: &str = "--now=2026-01-30T12:00:00Z";
const M5: [&str; 4] = ["m5.large", "m5.xlarge", "m5.2xlarge", "m5.4xlarge"];

fn eager() -> Value {
    pool("default", &M5).with_disruption(json!({}))
}

fn decide(objects: impl IntoIterator<Item = Value>, flags: &[&str]) -> Value {
    let objects: Vec<Value> = [roomy_region(), class()].into_iter().chain(objects).collect();
    offline("plan", &objects, &[flags, &[NOON]].concat()).json()
}

/// One small pod on a large node.
fn wasteful() -> [Value; 2] {
    [node("big", "m5.4xlarge", "a"), running("web", "big", 500)]
}

#[track_caller]
fn assert_kept(plan: &Value, words: &str) {
    assert_eq!(plan["remove"], json!([]));
    assert!(
        each(&plan["keep"], "message").iter().any(|message| message.contains(words)),
        "{words} is not in {}",
        plan["keep"]
    );
}

fn annotated(object: Value, key: &str, value: &str) -> Value {
    object.with(json!({"metadata": {"annotations": {key: value}}}))
}

fn created(object: Value, time: &str) -> Value {
    object.with(json!({"metadata": {"creationTimestamp": time}}))
}

fn example(name: &str, settings: Value) -> Value {
    policy(name, json!({"file": format!("examples/modules/{name}.wasm")}), settings)
}

#[test]
fn each_obstacle_keeps_a_node_and_is_named() {
    let [big, web] = wasteful();
    assert_eq!(each(&decide([eager(), big.clone(), web.clone()], &[])["launch"], "instanceType"), ["m5.large"]);
    let pool_with = |disruption| pool("default", &M5).with_disruption(disruption);
    let office = json!([{"nodes": "0", "schedule": "0 9 * * mon-fri", "duration": "8h"}]);
    let young = annotated(web.clone(), names::DO_NOT_DISRUPT, "1h")
        .with(json!({"status": {"startTime": "2026-01-30T11:30:00Z"}}));
    let sick =
        node("sick", "m5.large", "a").with(json!({"status": {"conditions": [{"type": "Ready", "status": "False"}]}}));
    let guard = |name| pod_budget(name, "web", json!({"maxUnavailable": 1}));
    for (changed, words) in [
        (vec![pool_with(json!({"consolidateAfter": "Never"}))], "consolidateAfter: Never"),
        (vec![pool_with(json!({"consolidationPolicy": "WhenEmpty"}))], "only WhenEmpty"),
        (
            vec![pool_with(json!({"consolidateAfter": "1h"})), created(web.clone(), "2026-01-30T11:30:00Z")],
            "until 2026-01-30T12:30:00Z",
        ),
        (vec![pool_with(json!({"budgets": office}))], "for 8h after \"0 9 * * mon-fri\") lets 0 of 1"),
        (vec![pool_with(json!({"budgets": [{"nodes": 1}]})), sick], "1 are leaving or not ready"),
        (vec![annotated(eager(), names::PAUSE_DISRUPTION, "true")], names::PAUSE_DISRUPTION),
        (vec![annotated(big.clone(), names::DO_NOT_DISRUPT, "true")], "it has karpenter.sh/do-not-disrupt"),
        (vec![young], "pod default/web has karpenter.sh/do-not-disrupt for its first 1h"),
        (vec![pod_budget("guard", "web", json!({"minAvailable": "100%"}))], "PodDisruptionBudget default/guard"),
        (vec![guard("one"), guard("two")], "two PodDisruptionBudgets"),
        (
            vec![web.clone().with(json!({"spec": {"nodeSelector": {names::HOSTNAME: "big"}}}))],
            "pod default/web would have no node",
        ),
        (
            vec![running("web", "big", 9000)],
            "it costs $0.7680/h, and the cheapest way to run its 1 pod without it adds $0.7680/h",
        ),
        (
            vec![eager().with_policies("business-hours"), example("business-hours", json!({}))],
            "business hours last until 17:00",
        ),
    ] {
        assert_kept(&decide([eager(), big.clone(), web.clone()].into_iter().chain(changed), &[]), words);
    }
}

#[test]
fn a_bad_budget_is_refused_with_its_path() {
    for (budget, words) in [
        (json!({"nodes": "150%"}), "budgets[0].nodes"),
        (json!({"nodes": "1", "schedule": "0 9 * * *"}), "schedule and duration go together"),
        (json!({"nodes": "1", "schedule": "at nine", "duration": "1h"}), "is not a cron schedule"),
        (json!({"nodes": "1", "reasons": ["Bored"]}), "budgets[0].reasons"),
    ] {
        offline("plan", &[class(), pool("default", &M5).with_disruption(json!({"budgets": [budget]}))], &[])
            .assert_refused(&[words]);
    }
}

#[test]
fn one_node_may_become_several_and_many_may_become_fewer() {
    let pods = [running("a", "big", 7000), running("b", "big", 1500)];
    let split = decide([eager(), node("big", "m5.4xlarge", "a")].into_iter().chain(pods), &[]);
    assert_eq!(each(&split["launch"], "instanceType"), ["m5.2xlarge", "m5.large"]);

    let crowd = (0..6).flat_map(|number| {
        [node(&format!("n{number}"), "m5.large", "a"), running(&format!("p{number}"), &format!("n{number}"), 1200)]
    });
    let merged = decide(crowd.chain([eager()]), &[]);
    assert_eq!(
        (each(&merged["remove"], "reason").len(), each(&merged["launch"], "instanceType")),
        (6, vec!["m5.2xlarge".into()])
    );
}

#[test]
fn ec2_is_offered_no_replacement_that_costs_more() {
    let pool = pool("default", &["m5", "m5a", "m5d", "m5n", "r5", "r5a"]).with_disruption(json!({}));
    let plan = decide([pool, node("old", "m5.large", "a"), running("web", "old", 500)], &[]);
    assert_eq!(
        (each(&plan["launch"], "instanceType"), &plan["launch"][0]["alternatives"]),
        (vec!["m5a.large".into()], &json!([]))
    );
}

#[test]
fn balanced_wants_a_saving_in_step_with_the_pods_that_move() {
    let objects = |policy: &str| {
        let pods = (0..20).map(|number| running(&format!("p{number}"), "old", 50));
        let pool = pool("default", &["m5.large", "m5a.large"]).with_disruption(json!({"consolidationPolicy": policy}));
        pods.chain([pool, node("old", "m5.large", "a")])
    };
    assert_eq!(each(&decide(objects("WhenEmptyOrUnderutilized"), &[])["remove"], "node"), ["old"]);
    assert_kept(&decide(objects("Balanced"), &[]), "would save $0.0100/h, and has to save $0.0480/h");
}

#[test]
fn spot_gives_way_to_spot_only_behind_its_gate_and_with_a_wide_choice() {
    let objects = |families: &[&str]| {
        let requirements = [
            requirement("karpenter.k8s.aws/instance-family", "In", families),
            requirement(names::CAPACITY_TYPE, "In", &["spot"]),
        ];
        let [big, web] = wasteful();
        [
            eager().with_pod(json!({"requirements": requirements})),
            big.with(json!({"metadata": {"labels": {names::CAPACITY_TYPE: "spot"}}})),
            web,
        ]
    };
    let (wide, gate) =
        (["c5", "c5a", "c6i", "m5", "m5a", "m6i", "r5", "r6i"], ["--feature-gates=SpotToSpotConsolidation=true"]);
    assert_kept(&decide(objects(&wide), &[]), "the SpotToSpotConsolidation gate is off");
    assert_kept(
        &decide(objects(&["m5"]), &gate),
        "3 cheaper spot types hold its pods, and a spot replacement needs 15",
    );
    assert_eq!(each(&decide(objects(&wide), &gate)["remove"], "node"), ["big"]);
}

#[test]
fn removing_a_node_never_skews_a_pool_that_a_policy_keeps_even() {
    let objects = |pool: Value| {
        let pinned = ["a1", "a2", "b1", "b2"].into_iter().flat_map(|name| {
            [
                annotated(node(name, "m5.large", &name[..1]), names::DO_NOT_DISRUPT, "true"),
                running(&format!("on-{name}"), name, 100),
            ]
        });
        let even = policy("even", json!({"builtin": "zone-spread"}), json!({"maxSkew": 1}));
        pinned.chain([node("c1", "m5.large", "c"), running("web", "c1", 100), even, pool])
    };
    assert_eq!(each(&decide(objects(eager()), &[])["remove"], "node"), ["c1"]);
    assert_kept(&decide(objects(eager().with_policies("even")), &[]), "less even over zones");
}

#[test]
fn expiry_ignores_budgets_and_pods_unless_it_is_told_to_obey_them() {
    let pool = pool("default", &M5).with(json!({"spec": {"disruption": {"budgets": [{"nodes": "1"}]}}}));
    let old = |name: &str| {
        [created(node(name, "m5.large", "a"), "2025-01-01T00:00:00Z"), running(&format!("on-{name}"), name, 1500)]
    };
    let objects = || [old("x"), old("y")].into_iter().flatten().chain([pool.clone()]);
    assert_eq!(each(&decide(objects(), &[])["remove"], "reason"), ["Expired"; 2]);
    let obedient = decide(objects(), &["--expiry-obeys-budgets"]);
    assert_eq!(each(&obedient["remove"], "reason"), ["Expired"]);
    assert!(
        each(&obedient["keep"], "message")[0]
            .starts_with("it expired at 2025-01-31T00:00:00Z, after 720h, but the budget")
    );
}

#[test]
fn a_protected_pod_stops_drift_unless_the_pool_has_a_grace_period() {
    let [big, web] = wasteful();
    let objects = |pool| [pool, big.clone(), annotated(web.clone(), names::DO_NOT_DISRUPT, "true")];
    let narrowed = pool("default", &["m5.large"]);
    assert_kept(&decide(objects(narrowed.clone()), &[]), "it has drifted: NodePool default requires");
    let plan = decide(objects(narrowed.with_pod(json!({"terminationGracePeriod": "1h"}))), &[]);
    assert_eq!(each(&plan["remove"], "reason"), ["Drifted"]);
}

#[test]
fn karpenters_hashes_show_drift_only_under_one_version() {
    let stamped = |object, hash, version| {
        annotated(annotated(object, "karpenter.sh/nodepool-hash", hash), "karpenter.sh/nodepool-hash-version", version)
    };
    for (hash, version, drifted) in [("1", "v3", 0), ("2", "v3", 1), ("2", "v2", 0)] {
        let objects = [stamped(pool("default", &M5), "1", "v3"), stamped(node("old", "m5.large", "a"), hash, version)];
        assert_eq!(each(&decide(objects, &[])["remove"], "reason"), vec!["Drifted"; drifted]);
    }
}

#[test]
fn a_full_subnet_blocks_its_own_repair_unless_the_node_may_go_first() {
    let objects = || {
        let nodes = ["x", "y"]
            .into_iter()
            .flat_map(|name| [node(name, "m5.xlarge", "a"), running(&format!("on-{name}"), name, 3000)]);
        nodes.chain([
            region(&[("a", 24, 2)]),
            pool("default", &["m5.2xlarge"]).with_disruption(json!({"consolidateAfter": "Never"})),
        ])
    };
    assert_kept(&decide(objects(), &[]), "--terminate-first");
    let plan = decide(objects(), &["--terminate-first"]);
    assert_eq!(
        (each(&plan["remove"], "reason"), each(&plan["unschedulable"], "reason")),
        (vec!["Drifted".into()], vec!["Addresses".into()])
    );
}

#[test]
fn cluster_limits_count_every_pool() {
    let objects = [
        pool("default", &["m5.large"]),
        pool("other", &["c5.large"]),
        node("old", "m5.large", "a"),
        running("old", "old", 1500),
        deployment("web", 4, 1500, 64),
    ];
    let plan = decide(objects, &["--cluster-limits=cpu=6"]);
    assert_eq!(each(&plan["launch"], "nodePool").len(), 2);
    assert!(
        each(&plan["unschedulable"], "message")
            .iter()
            .map(|message| message.starts_with("the cluster has 6 of its limit of 6 cpu"))
            .eq([true; 2]),
        "{plan:#}"
    );
}

#[test]
fn a_commitment_is_used_up_and_no_more() {
    let committed = || {
        [
            pool("default", &["m5.large", "c5.large"]).with_disruption(json!({})).with_policies("committed-use"),
            example("committed-use", json!({"committedVcpus": {"m5": 6}})),
        ]
    };
    let fleet = |nodes| {
        (0..nodes).flat_map(|number| {
            [node(&format!("n{number}"), "m5.large", "a"), running(&format!("p{number}"), &format!("n{number}"), 1500)]
        })
    };
    let grown = decide(fleet(1).chain(committed()).chain([deployment("web", 4, 1500, 64)]), &[]);
    assert_eq!(each(&grown["launch"], "instanceType"), ["c5.large", "c5.large", "m5.large", "m5.large"]);

    assert_eq!(
        decide(fleet(3).chain(committed()), &[])["remove"],
        json!([]),
        "at list prices all three would give way to c5.large"
    );
    let over = decide(fleet(4).chain(committed()), &[]);
    assert_eq!(
        (each(&over["remove"], "reason").len(), each(&over["launch"], "instanceType")),
        (1, vec!["c5.large".into()])
    );
}

#[test]
fn the_placement_examples_load_and_decide() {
    let mut tiered = region(&[("a1", 22, 100), ("a2", 22, 1000)]);
    tiered["spec"]["subnets"][0]["tags"]["tier"] = "primary".into();
    let pool = pool("default", &["r5.2xlarge"]).with_policies("gke-overhead,subnet-tiers");
    let plan = decide(
        [
            tiered,
            pool,
            example("gke-overhead", json!({})),
            example("subnet-tiers", json!({})),
            deployment("web", 1, 500, 64),
        ],
        &[],
    );
    let disk =
        plimsoll_model::quantity::parse(plan["launch"][0]["capacity"]["ephemeral-storage"].as_str().unwrap()).unwrap();
    assert_eq!((each(&plan["launch"], "subnet"), disk >> 30), (vec!["subnet-a1".into()], 127));
}

#[test]
fn explain_says_why_a_node_stays() {
    let said = plimsoll(&["explain", "node", "node-a", "-f", "tests/cases/disruption/do-not-disrupt.yaml"], "").stdout;
    assert!(
        said.contains("500m of 7910m cpu")
            && said.contains("It stays: pod default/ledger has karpenter.sh/do-not-disrupt"),
        "{said}"
    );
}
