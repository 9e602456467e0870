use plimsoll_model::names;
use plimsoll_rig::manifests::*;
use plimsoll_rig::{Rig, TIMEOUT, poll, repository};
use serde_json::json;

use crate::PLIMSOLL;

#[test]
fn a_deployment_goes_from_unschedulable_to_running_outside_the_full_subnet_and_its_nodes_can_be_deleted() {
    let subnets = region(&[("a", 24, 0), ("b", 24, 240), ("c", 24, 240)]);
    let mut rig =
        Rig::start(&cluster(subnets, [pool("default", &["m5.large", "m5.xlarge"]), deployment("web", 50, 250, 256)]));
    rig.wait_until("the scheduler refuses every pod", |state| {
        state.pods().filter(|pod| pod.unschedulable.is_some()).count() == 50
    });

    rig.run_controller(PLIMSOLL, &[]);
    rig.wait_for_running(50);
    rig.wait_until("every claim is ready", |state| {
        state.index.claims.values().all(|claim| claim.status.conditions.is_true("Ready"))
    });
    let (claim, instance) = {
        let state = rig.state();
        assert!(state.subnets_of("default").iter().all(|subnet| *subnet != "subnet-a"));
        assert_eq!(state.ec2.running().count(), state.index.nodes.len());
        for (node, claim) in state.index.paired() {
            let (node, claim) = node.zip(claim).expect("a claim for each node");
            let predicted = &claim.option().unwrap().allocatable;
            assert_eq!((node.allocatable.millicores, node.allocatable.pods), (predicted.millicores, predicted.pods));
            assert!(node.allocatable.memory_bytes >= predicted.memory_bytes);
            assert_eq!(node.meta.label(names::NODE_POOL), Some("default"));
            assert_eq!(node.taints, []);
        }
        let claim = state.index.claims.values().next().unwrap();
        (claim.meta.name.clone(), claim.instance().unwrap().to_owned())
    };
    let gauges = [
        "plimsoll_subnet_free_addresses{subnet=\"subnet-a\",zone=\"us-east-1a\"} 0",
        "plimsoll_zone_nodes{",
        "plimsoll_prediction_error_ratio{",
    ];
    poll(TIMEOUT, || gauges.iter().all(|gauge| rig.metrics().contains(gauge)).then_some(())).expect("the metrics");

    rig.plane.kubectl(&["delete", "nodeclaim", &claim, "--wait=false"], "");
    rig.wait_until("the claim is gone", |state| !state.index.claims.contains_key(claim.as_str()));
    assert!(rig.state().ec2.machines[&instance].terminated);
    rig.wait_for_running(50);
}

#[test]
fn a_custom_module_moves_its_own_pool_and_a_bad_object_stops_no_other() {
    let module = plimsoll_controller::modules::for_config_map(
        &std::fs::read(repository("examples/modules/naive.wasm")).unwrap(),
    );
    let in_pool = |name| deployment(name, 2, 1500, 256).with_pod(json!({"nodeSelector": {names::NODE_POOL: name}}));
    let mut rig = Rig::start(&cluster(
        region(&[("a1", 24, 100), ("a2", 24, 250)]),
        [
            json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"namespace": "kube-system", "name": "team"}, "binaryData": {"first.wasm": module}}),
            policy(
                "first-subnet",
                json!({"configMap": {"namespace": "kube-system", "name": "team", "key": "first.wasm"}}),
                json!({}),
            ),
            pool("custom", &["m5.large"]).with_policies("first-subnet"),
            pool("plain", &["m5.large"]),
            in_pool("custom"),
            in_pool("plain"),
        ],
    ));
    rig.plane.apply(&[pool("broken", &["m5.large"])
        .with_disruption(json!({"budgets": [{"schedule": "61 * * * *", "duration": "1h"}]}))]);
    rig.run_controller(PLIMSOLL, &[]);
    rig.wait_for_running(4);
    assert_eq!(rig.state().subnets_of("custom"), ["subnet-a1"; 2]);
    assert_eq!(rig.state().subnets_of("plain"), ["subnet-a2"; 2]);

    assert!(rig.wait_for_events("Invalid")[0].contains("spec.disruption.budgets[0].schedule: \"61 * * * *\""));
    assert!(rig.plane.get("nodepool broken")["status"]["conditions"].to_string().contains("61 * * * *"));
}
