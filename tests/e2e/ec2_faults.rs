use plimsoll_model::cloud::InstanceProblem;
use plimsoll_model::{CapacityType, Time, names};
use plimsoll_rig::manifests::*;
use plimsoll_rig::{Rig, TIMEOUT, poll};
use serde_json::json;

use crate::PLIMSOLL;

#[test]
fn a_hung_read_a_lost_template_and_instances_that_fail_a_batch_stop_nothing_else() {
    let mut rig =
        Rig::start(&cluster(roomy_region(), [pool("default", &["m5.large"]), deployment("web", 1, 1500, 64)]));
    rig.run_controller(PLIMSOLL, &["--subnet-refresh-interval=1s"]);
    rig.wait_for_running(1);
    rig.state().account.hanging = Some("DescribeNetworkInterfaces");
    rig.state().account.templates.clear();
    rig.scale("web", 6);
    rig.wait_for_running(6);
    assert_eq!(rig.state().ec2.machines.len(), 6);

    rig.stop_controller();
    rig.scale("web", 0);
    rig.wait_for_running(0);
    let protected = {
        let state = &mut *rig.state();
        state.ec2.machines.pop_last();
        state.account.hanging = None;
        state.account.protected = state.ec2.machines.keys().next().cloned();
        state.account.protected.clone()
    };
    rig.plane.kubectl(&["delete", "nodeclaims", "--all", "--wait=false"], "");
    rig.run_controller(PLIMSOLL, &["--disable-leader-election"]);
    rig.wait_until("all but the protected one go", |state| state.index.claims.len() == 1);
    let mut state = rig.state();
    // That is how EC2 answers for the instance that it has forgotten.
    let denied = std::mem::take(&mut state.account.denied);
    assert!(
        !denied.is_empty() && denied.iter().all(|denial| denial.starts_with("ec2:TerminateInstances")),
        "{denied:?}"
    );
    assert_eq!(state.index.claims.values().next().unwrap().instance(), protected.as_deref());
    assert_eq!(state.ec2.running().count(), 1);
    assert!(state.account.largest_termination > 1);
}

#[test]
fn spot_is_asked_for_only_where_it_is_listed_and_a_throttled_fleet_loses_no_claim() {
    let listed = json!([{"instanceType": "m5.large", "zone": "us-east-1c", "price": 0.07}]);
    let region = roomy_region().with(json!({"spec": {"spotPrices": listed}}));
    let requirements =
        [requirement(names::INSTANCE_TYPE, "In", &["m5.large"]), requirement(names::CAPACITY_TYPE, "In", &["spot"])];
    let pool = pool("default", &["m5.large"]).with_pod(json!({"requirements": requirements}));
    let mut rig = Rig::start(&cluster(region, [pool, deployment("web", 3, 1500, 64)]));
    rig.state().account.throttled_fleets = 3;
    rig.run_controller(PLIMSOLL, &[]);
    rig.wait_for_running(3);
    assert!(rig.state().ec2.machines.values().all(|machine| machine.capacity_type == CapacityType::Spot));
    assert!(rig.wait_for_events("Launched").iter().all(|message| message.contains("$0.0700/h")));
    assert!(
        rig.metrics().contains("karpenter_nodeclaims_created_total{nodepool=\"default\",reason=\"provisioned\"} 3\n")
    );
}

#[test]
fn a_missing_permission_is_named_before_any_launch() {
    let mut rig = Rig::start(&cluster(roomy_region(), [pool("default", &["m5.large"])]));
    let cases = [
        ("ec2:CreateLaunchTemplate", "CreateLaunchTemplate"),
        ("ec2:CreateFleet", "CreateFleet"),
        ("iam:PassRole", "RunInstances"),
    ];
    for (action, call) in cases {
        rig.state().account.withheld = Some(action);
        rig.plane.patch("ec2nodeclass default", json!({"spec": {"tags": {"try": call}}}));
        if call == cases[0].1 {
            rig.run_controller(PLIMSOLL, &[]);
        }
        rig.wait_until(&format!("{action} is named"), |state| {
            state.index.classes["default"].status.conditions.get("ValidationSucceeded").is_some_and(|condition| {
                condition.reason == format!("{call}AuthCheckFailed")
                    && condition.message.contains(&format!("perform: {action}"))
            })
        });
    }
    rig.state().account.withheld = None;
    rig.plane.patch("ec2nodeclass default", json!({"spec": {"tags": null}}));
    rig.wait_until("it is valid", |state| {
        state.index.classes["default"].status.conditions.is_true("ValidationSucceeded")
    });
    rig.state().account.denied.clear();
    assert!(rig.state().ec2.machines.is_empty());
}

#[test]
fn a_failed_status_check_and_a_scheduled_event_replace_their_nodes_and_a_past_event_does_not() {
    let mut rig =
        Rig::start(&cluster(roomy_region(), [pool("default", &["m5.large"]), deployment("web", 3, 1500, 64)]));
    rig.run_controller(PLIMSOLL, &[]);
    rig.wait_for_running(3);
    let ids: Vec<String> = rig.state().ec2.machines.keys().cloned().collect();
    rig.state().ec2.problems =
        ids.iter().cloned().zip([InstanceProblem::Impaired(Time(1000)), InstanceProblem::Scheduled]).collect();
    // A new process asks at once.
    rig.run_controller(PLIMSOLL, &[]);
    poll(TIMEOUT, || (rig.plane.events("Terminated").len() >= 2).then_some(())).expect("two terminations");
    rig.wait_for_running(3);
    assert_eq!(ids.iter().map(|id| rig.state().ec2.machines[id].terminated).collect::<Vec<_>>(), [true, true, false]);
}
