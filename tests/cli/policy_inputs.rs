//! What policies are told, how they combine, and how their answers are shown.

use plimsoll_model::names::{CAPACITY_TYPE, INSTANCE_TYPE};
use plimsoll_rig::manifests::*;
use serde_json::{Value, json};

use crate::{Outcome, each, events, offline, plan, plimsoll};

fn example(name: &str, module: &str, settings: Value) -> Value {
    policy(name, json!({"file": format!("examples/modules/{module}.wasm")}), settings)
}

fn chained(policy: Value) -> Value {
    policy.with(json!({"spec": {"combine": "Chain"}}))
}

fn on_stdin(arguments: &[&str], objects: &[Value]) -> Outcome {
    plimsoll(&[arguments, &["-f", "-"]].concat(), json!(objects).to_string())
}

#[test]
fn the_hooks_are_told_the_time_the_pool_and_more() {
    let pool =
        pool("default", &["m5.large"]).with(json!({"spec": {"template": {"metadata": {"labels": {"team": "shop"}}}}}));
    for (hook, facts) in [
        ("offering-price", r#"([8192], [Some(96000)], [96000], [{"default": 1}])"#),
        ("zone-spread", r#"[("us-east-1a", Some(0))]"#),
        ("subnet-rank", r#"Some("intel")"#),
        ("disruption-veto", r#"Some(Requirements)"#),
    ] {
        let witness = chained(policy("witness", json!({"file": "tests/modules/witness.wasm"}), json!({"hook": hook})));
        let objects = [
            pool.clone().with_policies("witness"),
            witness,
            node("old", "m5.xlarge", "a"),
            running("db", "old", 3900),
            deployment("web", 1, 1500, 64),
        ];
        let told =
            offline("plan", &cluster(region(&[("a", 16, 9000)]), objects), &["--now=1970-01-02T00:00:00Z"]).stderr;
        assert!(told.contains(&format!(r#"Some("default") Some(86400) {{"team": "shop"}} {facts}"#)), "{hook}: {told}");
    }
}

#[test]
fn a_module_that_wraps_the_built_in_overhead_gets_the_flags() {
    let launch = |names: &str| {
        let objects = [
            pool("default", &["m5.large"]).with_policies(names),
            example("more", "extra-memory", json!({"mib": 0})),
            deployment("web", 1, 500, 64),
        ];
        let flags = ["--reserved-enis=1", "--vm-memory-overhead-percent=0.25"];
        offline("plan", &cluster(roomy_region(), objects), &flags).json()["launch"][0]["capacity"].clone()
    };
    assert_eq!([&launch("more")["pods"], &launch("more")["memory"]], ["20", "6Gi"]);
    assert_eq!(launch("more"), launch(""));
}

#[test]
fn a_chained_policy_builds_on_the_one_before_and_a_replaced_one_is_told() {
    let reserved = |second: Value| {
        let first = example("first", "extra-memory", json!({"mib": 100}));
        let objects =
            cluster(roomy_region(), [pool("default", &["m5.large"]).with_policies("first,second"), first, second]);
        let outcome = on_stdin(&["explain", "type", "m5.large"], &objects);
        (
            outcome.stdout.split("systemReserved").nth(1).unwrap().split_whitespace().nth(1).unwrap().to_owned(),
            outcome.stderr,
        )
    };
    let second = example("second", "extra-memory", json!({"mib": 20}));
    assert_eq!(reserved(chained(second.clone())), ("120Mi".into(), String::new()));
    assert_eq!(
        reserved(second),
        ("20Mi".into(), "notice: NodePool default: policy second answers overhead in place of first\n".into())
    );

    let speed = |name| chained(policy(name, json!({"builtin": "price-performance"}), json!({"families": {"m5": 2}})));
    let objects = [
        pool("default", &["m5.large"]).with_policies("one,two"),
        speed("one"),
        speed("two"),
        deployment("web", 1, 500, 64),
    ];
    let launch = &plan(&cluster(roomy_region(), objects))["launch"][0];
    assert_eq!([&launch["pricePerHour"], &launch["listPricePerHour"]], [0.024, 0.096]);
}

#[test]
fn a_price_of_nothing_buys_no_more_than_the_pods_need_and_is_shown_beside_the_list_price() {
    let hundredth =
        |name| chained(policy(name, json!({"builtin": "price-performance"}), json!({"families": {"m5": 100}})));
    let rest = [pool("default", &["m5"]).with_policies("a,b,c,d"), deployment("web", 2, 500, 64)];
    let objects = cluster(roomy_region(), ["a", "b", "c", "d"].map(hundredth).into_iter().chain(rest));
    let launch = &plan(&objects)["launch"];
    assert_eq!(each(launch, "instanceType"), ["m5.large"]);
    assert!(!launch.to_string().contains("4xlarge"), "EC2 could pick it: {launch}");
    for command in [&["plan"][..], &["simulate"], &["policy", "diff", "", "a,b,c,d"], &["explain", "pod", "web-0"]] {
        let shown = on_stdin(command, &objects).stdout;
        assert!(shown.contains("$0.0960/h ($0.0000/h by policy)"), "{shown}");
    }
}

#[test]
fn data_reloads_with_no_swap_and_no_drift_and_bad_data_leaves_the_last() {
    let rates = |data: Value| json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"namespace": "kube-system", "name": "rates"}, "data": data});
    let source = json!({"spec": {"driftNodes": true, "dataFrom": [{"configMap": {"namespace": "kube-system", "name": "rates"}}]}});
    let steady = policy("steady", json!({"builtin": "steady-spot"}), json!({})).with(source);
    let requirements =
        [requirement(INSTANCE_TYPE, "In", &["c5.large", "m5.large"]), requirement(CAPACITY_TYPE, "In", &["spot"])];
    let pool = pool("default", &["m5"]).with_pod(json!({"requirements": requirements})).with_policies("steady");
    let scale = |at: &str, replicas: u32| json!({"at": at, "scale": {"workload": "web", "replicas": replicas}});
    let steps = json!([{"at": "2m", "apply": rates(json!({"c5.large": "30"}))}, scale("3m", 2), {"at": "5m", "apply": rates(json!({"c5.large": "high"}))}, scale("6m", 3)]);
    let mut objects =
        cluster(roomy_region(), [pool, steady, deployment("web", 1, 1500, 64), scenario(json!({"steps": steps}))]);
    offline("plan", &objects, &[])
        .assert_refused(&["spec.dataFrom[0].configMap: there is no ConfigMap kube-system/rates"]);
    objects.push(rates(json!({"c5.large": "1"})));
    let report = offline("simulate", &objects, &[]).json();
    assert_eq!(each(&report["nodes"], "instanceType"), ["c5.large", "m5.large", "m5.large"]);
    assert_eq!(["Loaded", "DataLoaded", "Terminated"].map(|reason| events(&report, reason).len()), [1, 1, 0]);
    assert!(events(&report, "LoadFailed")[0].1.contains("c5.large: \"high\" is not a number"));
}

/// A node that would be replaced by a smaller one, and a freeze that never ends.
fn frozen() -> Vec<Value> {
    let freeze = policy(
        "freeze",
        json!({"builtin": "freeze-windows"}),
        json!({"weekly": [{"from": "00:00", "until": "00:00"}]}),
    );
    let order = policy("order", json!({"builtin": "eviction-order"}), json!({"label": "app", "order": ["web", "db"]}));
    let pool = pool("default", &["m5.large", "m5.2xlarge"]).with_disruption(json!({})).with_policies("freeze,order");
    cluster(
        roomy_region(),
        [
            pool,
            freeze,
            order,
            node("large", "m5.2xlarge", "a"),
            running("db", "large", 500),
            running("web", "large", 500),
        ],
    )
}

fn words(outcome: &Outcome) -> String {
    outcome.stdout.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[test]
fn a_diff_shows_a_freeze_and_can_fail_on_it() {
    let differing = on_stdin(&["policy", "diff", "--exit-code", "", "freeze"], &frozen());
    for row in ["nodes removed as Underutilized 1 0 *", "m5.large nodes 1 0 *", "on-demand nodes 1 0 *"] {
        assert!(words(&differing).contains(row), "{}", differing.stdout);
    }
    assert_eq!(
        [differing.code, on_stdin(&["policy", "diff", "--exit-code", "", "order"], &frozen()).code],
        [Some(1), Some(0)]
    );
}

#[test]
fn explain_shows_each_answer_with_its_policy() {
    let explain = |arguments: &[&str]| words(&on_stdin(&[&["explain"], arguments].concat(), &frozen()));
    let node = explain(&["node", "large"]);
    assert!(
        node.contains("disruption-veto freeze ") && node.contains("drain-order order default/web; then default/db"),
        "{node}"
    );
    assert!(explain(&["node", "large", "--policies="]).contains("move-review builtin:move-review "));
    let pod = explain(&["pod", "web", "--policies="]);
    assert!(
        pod.contains("zone-spread builtin:zone-spread us-east-1")
            && pod.contains("overhead builtin:overhead 1930m cpu"),
        "{pod}"
    );
}

#[test]
fn a_wrong_setting_is_named_by_its_path_beside_the_schema() {
    let outcome = plimsoll(&["policy", "check", "builtin:team-quota", "--settings", "teams: {ml: {vcpus: many}}"], "");
    outcome.assert_refused(&["teams.ml.vcpus: invalid type"]);
    let schema: Value = serde_json::from_str(outcome.stdout.strip_prefix("settings: ").unwrap()).unwrap();
    assert_eq!(schema["required"], json!(["teams"]));
}
