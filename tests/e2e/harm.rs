//! Ways in which the controller could harm a cluster. Each test also waits for something that it should do, so that
//! an idle controller doesn't pass.

use plimsoll_model::{CapacityType, Price, Time, names};
use plimsoll_rig::manifests::*;
use plimsoll_rig::{Rig, TIMEOUT, poll};
use plimsoll_simulator::ec2::Machine;
use serde_json::{Value, json};

use crate::PLIMSOLL;

/// Each pod of `web` needs a node of its own, which goes once it is empty.
fn start(replicas: usize, more: impl IntoIterator<Item = Value>) -> Rig {
    let pool = pool("default", &["m5.large"]).with_disruption(json!({"consolidationPolicy": "WhenEmpty"}));
    Rig::start(&cluster(roomy_region(), [pool, deployment("web", replicas, 1500, 64)].into_iter().chain(more)))
}

fn first_node(rig: &Rig) -> String {
    rig.state().index.nodes.keys().next().unwrap().to_string()
}

#[test]
fn another_controllers_pool_claim_and_node_are_left_alone() {
    let [pool, claim, node] = auto_mode("auto");
    let mut rig = start(1, [pool, claim.clone()]);
    rig.plane.patch("nodeclaim auto --subresource=status", json!({"status": claim["status"]}));
    let sick = json!({"status": {"conditions": [{"type": "Ready", "status": "False", "lastTransitionTime": "2026-01-01T00:00:00Z"}]}});
    rig.plane.kubectl(&["create", "--filename=-"], &node.with(sick).to_string());
    {
        let state = &mut *rig.state();
        let tags = [(names::CLUSTER_NAME_TAG, "rig"), (names::NODE_POOL, "auto")];
        let hardware = state.ec2.catalog.get("m5.large").unwrap().hardware.clone();
        let machine = Machine::adopted("i-auto", hardware, (0, CapacityType::OnDemand, Price(0)), &tags, Time(1000));
        state.kubelets.adopt(&machine.id);
        state.ec2.machines.insert(machine.id.clone(), machine);
    }
    let theirs = |rig: &Rig| rig.plane.get("nodepool/auto nodeclaim/auto --ignore-not-found");
    let before = theirs(&rig);

    rig.run_controller(PLIMSOLL, &["--feature-gates=NodeRepair=true"]);
    rig.wait_for_running(1);
    rig.scale("web", 0);
    rig.wait_until("our own node has gone", |state| state.subnets_of("default").is_empty());
    assert_eq!(theirs(&rig), before);
    let state = rig.state();
    let node = &state.index.nodes["auto"];
    assert!(
        !state.ec2.machines["i-auto"].terminated && node.meta.deleted.is_none() && !node.has_taint(names::DISRUPTED)
    );
}

#[test]
fn a_pod_with_a_huge_limit_keeps_its_node_and_a_pool_with_one_launches() {
    let mut rig = start(2, [pod_budget("guard", "odd", json!({"maxUnavailable": 0}))]);
    rig.run_controller(PLIMSOLL, &[]);
    rig.wait_for_running(2);
    let (node, mut odd) = (first_node(&rig), running("odd", &first_node(&rig), 100).with(json!({"status": null})));
    odd["spec"]["containers"][0]["resources"] =
        json!({"requests": {"memory": "1Mi"}, "limits": {"memory": "2147483648Mi"}});
    rig.plane.kubectl(&["create", "--filename=-"], &odd.to_string());
    rig.scale("web", 0);
    rig.wait_until("the empty node has gone", |state| state.ec2.running().count() < 2);
    // A node is told a new reason only after five minutes, but a new process tells it at once.
    rig.run_controller(PLIMSOLL, &[]);
    let verdict = || {
        let told = rig.plane.events("Unconsolidatable").iter().any(|message| message.contains("only WhenEmpty"));
        let left = rig.state().ec2.running().count();
        (left == 0 || (left == 1 && told)).then_some(left)
    };
    assert_eq!(poll(TIMEOUT, verdict), Some(1));

    rig.plane.patch("nodepool default", json!({"spec": {"limits": {"memory": "10000Ti"}}}));
    rig.scale("web", 2);
    rig.wait_for_running(3);
    assert_eq!(rig.state().index.pods["default/odd"].node.as_deref(), Some(&*node));
}

#[test]
fn an_image_is_selected_only_once_it_is_available() {
    let mut rig = start(1, []);
    let select = |rig: &Rig, images: &[(&'static str, &'static str)]| {
        rig.state().account.images = images.iter().map(|&(id, state)| plimsoll_rig::Image::new(id, state)).collect();
        let terms: Vec<Value> = images.iter().map(|(id, _)| json!({"id": id})).collect();
        rig.plane.patch("ec2nodeclass default", json!({"spec": {"amiSelectorTerms": terms}}));
    };
    let images =
        |rig: &Rig| rig.state().ec2.machines.values().map(|machine| machine.template.image.clone()).collect::<Vec<_>>();
    select(&rig, &[("ami-old", "available")]);
    rig.run_controller(PLIMSOLL, &[]);
    rig.wait_for_running(1);

    select(&rig, &[("ami-old", "available"), ("ami-bad", "failed"), ("ami-new", "pending")]);
    rig.wait_until("the class is resolved again", |state| {
        let class = &state.index.classes["default"];
        let ready = class.status.conditions.get("AMIsReady");
        class.unresolved.image_terms.len() == 3
            && ready.is_some_and(|ready| ready.status == "True" && ready.observed_generation == class.meta.generation)
    });
    rig.scale("web", 2);
    rig.wait_for_running(2);
    assert_eq!(images(&rig), ["ami-old"; 2]);

    select(&rig, &[("ami-old", "available"), ("ami-new", "available")]);
    poll(TIMEOUT, || images(&rig).contains(&"ami-new".into()).then_some(())).expect("a drift to the new image");
}

#[test]
fn a_policy_that_may_not_be_watched_stops_only_itself() {
    let hidden =
        |name| policy(name, json!({"configMap": {"namespace": "default", "name": name, "key": "module"}}), json!({}));
    let mut rig = start(1, [hidden("early")]);
    rig.run_controller(PLIMSOLL, &[]);
    rig.wait_for_running(1);
    rig.plane.apply(&[hidden("late")]);
    rig.scale("web", 0);
    rig.wait_until("the empty node has gone", |state| state.ec2.running().count() == 0);
    let is_explained =
        |name| rig.plane.get(&format!("nodepolicy {name}"))["status"].to_string().contains("can't be watched");
    poll(TIMEOUT, || ["early", "late"].into_iter().all(is_explained).then_some(())).expect("a status that says why");
}

#[test]
fn every_delete_names_the_uid_of_what_it_means() {
    let user = "system:serviceaccount:kube-system:plimsoll";
    let api = "admissionregistration.k8s.io/v1";
    let deletes = json!({"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["DELETE"], "resources": ["pods", "nodes", "nodeclaims"]});
    let rule = format!(
        "request.userInfo.username != '{user}' || (has(request.options.preconditions) && has(request.options.preconditions.uid))"
    );
    let mut rig = start(
        1,
        [
            json!({"apiVersion": api, "kind": "ValidatingAdmissionPolicy", "metadata": {"name": "uid"},
               "spec": {"matchConstraints": {"resourceRules": [deletes]}, "validations": [{"expression": rule, "message": "no UID"}]}}),
            json!({"apiVersion": api, "kind": "ValidatingAdmissionPolicyBinding", "metadata": {"name": "uid"},
               "spec": {"policyName": "uid", "validationActions": ["Deny"]}}),
        ],
    );
    rig.plane.patch("nodepool default", json!({"spec": {"template": {"spec": {"terminationGracePeriod": "20s"}}}}));
    rig.run_controller(PLIMSOLL, &[]);
    rig.wait_for_running(1);
    let node = first_node(&rig);
    let is_enforced = || rig.plane.try_kubectl(&["delete", "node", &node, "--dry-run=server", "--as", user], "").err();
    assert!(poll(TIMEOUT, is_enforced).unwrap().contains("no UID"));

    rig.plane.kubectl(&["delete", "nodeclaims", "--all", "--wait=false"], "");
    let deleted = || Some(rig.plane.events("TerminationGracePeriodExpiring").len()).filter(|&pods| pods > 0);
    poll(TIMEOUT, || deleted().or(rig.controller().log().contains("no UID").then_some(0))).unwrap();
    rig.wait_until("the node has gone", |state| !state.index.nodes.contains_key(&*node));
    assert!(!rig.controller().log().contains("no UID") && deleted().is_some());
}

#[test]
fn startup_taints_reach_a_custom_node_and_none_is_written_twice() {
    let user_data = "MIME-Version: 1.0\nContent-Type: multipart/mixed; boundary=B\n\n--B\nContent-Type: application/node.eks.aws\n\n\
        spec: {kubelet: {flags: ['--register-with-taints=karpenter.sh/unregistered:NoExecute']}}\n--B--\n";
    let custom =
        class().with(json!({"metadata": {"name": "custom"}, "spec": {"amiFamily": "Custom", "userData": user_data}}));
    let starting = |name, class: &str, key: &str, effect: &str| {
        let spec = json!({"nodeClassRef": {"name": class}, "startupTaints": [{"key": key, "effect": effect}]});
        [
            pool(name, &["m5.large"]).with_pod(spec),
            deployment(name, 1, 100, 64).with_pod(json!({"nodeSelector": {names::NODE_POOL: name}})),
        ]
    };
    let pools = [
        starting("custom", "custom", "example.com/agent", "NoSchedule"),
        starting("twice", "default", names::UNREGISTERED, "NoExecute"),
    ];
    let mut rig = Rig::start(&cluster(roomy_region(), pools.into_iter().flatten().chain([custom])));
    rig.state().kubelets.keeps_startup_taints = true;
    rig.run_controller(PLIMSOLL, &[]);
    let open = || {
        let state = rig.state();
        let node = state.index.nodes.values().find(|node| node.meta.label(names::NODE_POOL) == Some("custom"))?;
        (!node.has_taint(names::UNREGISTERED)).then(|| node.has_taint("example.com/agent"))
    };
    assert_eq!(poll(TIMEOUT, open), Some(true), "it should wait for its agent");
    rig.wait_until("only the other pool's pod runs", |state| state.running() == 1);
    rig.state().kubelets.keeps_startup_taints = false;
    rig.wait_for_running(2);
    assert_eq!(rig.state().ec2.machines.len(), 2);
}
