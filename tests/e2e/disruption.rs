use std::cell::Cell;

use plimsoll_model::{CapacityType, Price, Time, names};
use plimsoll_rig::manifests::*;
use plimsoll_rig::{Moto, Rig, State, TIMEOUT, poll};
use plimsoll_simulator::ec2::Machine;
use serde_json::json;

use crate::PLIMSOLL;

fn ready(state: &State) -> usize {
    state.pods().filter(|pod| pod.ready).count()
}

fn is_at_rest(state: &State, pods: usize) -> bool {
    ready(state) == pods
        && state.index.claims.len() == state.ec2.running().count()
        && state.index.nodes.values().all(|node| node.taints.iter().all(|taint| !taint.repels(&[])))
}

#[test]
fn nodes_follow_a_scale_down_and_the_pod_budget_always_holds() {
    let pool = pool("default", &["m5.xlarge", "m5.2xlarge"])
        .with_disruption(json!({"consolidateAfter": "Never"}))
        .with_policies("toll");
    let guard = pod_budget("guard", "web", json!({"minAvailable": 17}));
    let mut rig = Rig::start(&cluster(roomy_region(), [pool, toll(0), deployment("web", 200, 300, 256), guard]));
    rig.run_controller(PLIMSOLL, &[]);
    rig.wait_for_running(200);
    assert!(rig.state().ec2.running().count() >= 8);

    // Two pods of each node outlast the scale-down, so that none is simply empty.
    let survivors: Vec<String> = {
        let state = rig.state();
        let two = |node| {
            state
                .index
                .pods_on(node)
                .filter(|(_, pod)| pod.shape.is_movable())
                .take(2)
                .map(|(_, pod)| pod.meta.name.clone())
        };
        state.index.nodes.keys().flat_map(|node| two(node)).collect()
    };
    let annotate = ["annotate", "pod", "controller.kubernetes.io/pod-deletion-cost=9"];
    rig.plane.kubectl(
        &[&annotate[..2], &survivors.iter().map(String::as_str).collect::<Vec<_>>(), &annotate[2..]].concat(),
        "",
    );
    rig.scale("web", 20);
    rig.wait_for_running(20);
    rig.plane.kubectl(
        &[
            "patch",
            "nodepool",
            "default",
            "--type=merge",
            "-p",
            r#"{"spec": {"disruption": {"consolidateAfter": "0s"}}}"#,
        ],
        "",
    );
    let fewest = Cell::new(usize::MAX);
    rig.wait_until("one m5.2xlarge's worth is left", |state| {
        fewest.set(fewest.get().min(ready(state)));
        is_at_rest(state, 20) && state.ec2.price() == Price(384_000)
    });
    assert!((17..20).contains(&fewest.get()), "{} pods were ready at the worst", fewest.get());
    assert!(rig.wait_for_events("FailedDraining").iter().any(|message| message.contains("disruption budget")));
}

#[test]
fn a_node_is_replaced_from_another_pool_and_then_says_why_it_stays() {
    let dear = pool("dear", &["m5.2xlarge"]).with_disruption(json!({})).with_policies("toll");
    let mut rig = Rig::start(&cluster(roomy_region(), [dear, toll(0), deployment("web", 2, 500, 256)]));
    rig.run_controller(PLIMSOLL, &[]);
    rig.wait_for_running(2);
    rig.plane.apply(&[pool("cheap", &["m5.large"]).with_disruption(json!({}))]);
    rig.wait_until("only the cheap pool has a node", |state| {
        is_at_rest(state, 2) && state.subnets_of("dear").is_empty() && state.subnets_of("cheap").len() == 1
    });
    assert_eq!(rig.state().ec2.machines.len(), 2);
    // A node is told a new reason only after five minutes, but a new process tells it at once.
    rig.run_controller(PLIMSOLL, &[]);
    let priced = |message: &String| message.contains("it costs $0.0960/h");
    poll(TIMEOUT, || rig.plane.events("Unconsolidatable").iter().any(priced).then_some(()))
        .expect("an event with the price");
}

#[test]
fn a_drift_rolls_within_its_budget() {
    let pool = pool("default", &["m5.large"])
        .with_disruption(json!({"consolidateAfter": "Never", "budgets": [{"nodes": "2"}]}));
    let mut rig = Rig::start(&cluster(roomy_region(), [pool.clone(), deployment("web", 4, 1500, 256)]));
    rig.run_controller(PLIMSOLL, &[]);
    rig.wait_until("four nodes run", |state| is_at_rest(state, 4));
    rig.plane.apply(&[pool.with(json!({"spec": {"template": {"metadata": {"labels": {"era": "new"}}}}}))]);
    let most = Cell::new(0);
    rig.wait_until("every node is new", |state| {
        most.set(most.get().max(state.index.nodes.values().filter(|node| node.has_taint(names::DISRUPTED)).count()));
        is_at_rest(state, 4) && state.index.nodes.values().all(|node| node.meta.label("era").is_some())
    });
    assert_eq!((most.get(), rig.state().ec2.machines.len()), (2, 8));
}

#[test]
fn a_spot_warning_drains_a_node_and_only_our_leaked_instance_is_collected() {
    let moto = Moto::start();
    let sqs = |form: &str, element| moto.call("sqs", &format!("Version=2012-11-05&{form}"), element);
    let queue = &sqs("Action=CreateQueue&QueueName=warnings", "QueueUrl")[0];
    let requirements =
        [requirement(names::INSTANCE_TYPE, "In", &["m5.large"]), requirement(names::CAPACITY_TYPE, "In", &["spot"])];
    let pool = pool("default", &["m5.large"]).with_pod(json!({"requirements": requirements}));
    let mut rig = Rig::start(&cluster(roomy_region(), [pool, deployment("web", 2, 500, 256)]));
    for cluster in ["rig", "another"] {
        let ec2 = &mut rig.state().ec2;
        let tags = [(names::CLUSTER_NAME_TAG, cluster), (names::NODE_POOL, "default"), (names::NODE_CLASS, "default")];
        let hardware = ec2.catalog.get("m5.large").unwrap().hardware.clone();
        let machine = Machine::adopted(
            &format!("i-of-{cluster}"),
            hardware,
            (0, CapacityType::OnDemand, Price(0)),
            &tags,
            Time(1000),
        );
        ec2.machines.insert(machine.id.clone(), machine);
    }
    for id in ["i-of-rig", "i-of-another"] {
        rig.state().kubelets.adopt(id);
    }
    rig.variables.push(("AWS_ENDPOINT_URL_SQS", moto.endpoint.clone()));
    rig.run_controller(PLIMSOLL, &["--interruption-queue=warnings"]);
    rig.wait_for_running(2);
    rig.wait_until("the leaked instance is gone", |state| state.ec2.machines["i-of-rig"].terminated);

    let warned = rig.state().index.claims.values().next().unwrap().instance().unwrap().to_owned();
    let warning = json!({"source": "aws.ec2", "detail-type": "EC2 Spot Instance Interruption Warning", "detail": {"instance-id": warned}});
    for body in ["not JSON".into(), warning.to_string()] {
        let form = form_urlencoded::Serializer::new(String::new())
            .extend_pairs([("QueueUrl", queue), ("MessageBody", &body)])
            .finish();
        sqs(&format!("Action=SendMessage&{form}"), "MessageId");
    }
    rig.wait_until("its pods run elsewhere", |state| {
        state.ec2.machines[&warned].terminated && state.index.claims.len() == 1 && ready(state) == 2
    });
    assert_eq!(rig.wait_for_events("Evicted").len(), 2);
    let counts = "AttributeName.1=ApproximateNumberOfMessages&AttributeName.2=ApproximateNumberOfMessagesNotVisible";
    assert_eq!(sqs(&format!("Action=GetQueueAttributes&QueueUrl={queue}&{counts}"), "Value"), ["0", "0"]);
    assert!(!rig.state().ec2.machines["i-of-another"].terminated);
}
