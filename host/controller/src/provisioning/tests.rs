//! From pending pods to claims.

use plimsoll_cluster::Kind;

use super::{ClaimCreator, LaunchLoopBreaker, Provisioner};
use crate::reconciler::register;
use crate::testing::*;
use crate::{Action, Outcome, Rejection, Settings};

const CREATE: &str = "CreateClaim NodeClaim default-*";

/// Each pod fills a node.
fn with_pending(pods: &[&str]) -> Harness {
    let settings = Settings::default();
    let reconcilers =
        vec![register(LaunchLoopBreaker::default()), register(Provisioner::new(&settings)), register(ClaimCreator)];
    Harness::of(
        reconcilers,
        settings,
        pods.iter().map(|name| pending(name, 1500)).chain([pool("default", &["m5.large"])]),
    )
}

#[test]
fn a_batch_is_planned_once_and_its_pods_are_not_planned_a_second_node() {
    let mut harness = with_pending(&["one", "two"]);
    assert_eq!(harness.run(3), ["Provision", CREATE, CREATE]);
    assert!(harness.run(120).iter().all(|effect| effect == "Provision"));
    assert_eq!(harness.events, ["Nominated"; 2]);
}

#[test]
fn only_more_new_pods_keep_a_new_pod_waiting() {
    for more_pods_come in [false, true] {
        let mut harness = with_pending(&[]);
        harness.world().settings.batch_idle = std::time::Duration::from_secs(2);
        harness.run(5);
        harness.apply(pending("first", 1500));
        let is_planned = (0..8).any(|number| {
            harness.world().apply(crate::signal::Signal::Replan);
            if more_pods_come {
                harness.apply(pending(&format!("later-{number}"), 1500));
            }
            !harness.run(1).is_empty()
        });
        assert_eq!(is_planned, !more_pods_come);
    }
}

#[test]
fn no_plan_starts_while_a_claims_creation_is_in_flight_or_unknown() {
    let mut harness = with_pending(&["one"]);
    harness.hanging = vec![Action::CreateClaim];
    assert_eq!(harness.run(3), ["Provision", CREATE]);
    harness.apply(pending("two", 1500));
    assert_eq!(harness.run(15), NOTHING);
    harness.answer(Action::CreateClaim, lost());
    assert_eq!(harness.run(15), NOTHING);
}

#[test]
fn a_plan_is_made_again_if_a_claim_was_added_while_it_ran() {
    let mut harness = with_pending(&["one"]);
    harness.hanging = vec![Action::Provision];
    assert_eq!(harness.run(3), ["Provision"]);
    harness.answer_late(Action::Provision, |harness| {
        for object in managed("a") {
            harness.apply(object);
        }
        harness.run(1);
    });
    harness.hanging.clear();
    assert_eq!(harness.run(3), ["Provision"]);
}

#[test]
fn a_refused_claim_pauses_its_pool() {
    let mut harness = with_pending(&["one"]);
    harness.hanging = vec![Action::CreateClaim];
    harness.run(3);
    harness.answer(Action::CreateClaim, Outcome::Refused(Rejection::Denied("a webhook says no".into())));
    assert_eq!(harness.run(10), ["Provision"]);
    assert_eq!(harness.events, ["FailedCreate", "FailedScheduling"]);
    assert_eq!(harness.run(15), ["Provision", CREATE]);
}

#[test]
fn a_pod_whose_nodes_stay_empty_waits_for_its_third() {
    let mut harness = with_pending(&["one"]);
    for wasted in ["i-1", "i-2"] {
        assert!(harness.run(3).contains(&CREATE.into()));
        let claim = harness.store.index.claims.keys().next().unwrap().clone();
        let registered = json!([{"type": "Registered", "status": "True", "lastTransitionTime": harness.store.now}]);
        harness.patch(
            Kind::NodeClaim,
            &claim,
            json!({"status": {"providerID": format!("aws:///us-east-1a/{wasted}"), "conditions": registered}}),
        );
        harness.run(1);
        harness.store.remove(Kind::NodeClaim, &claim);
    }
    assert!(!harness.run(55).contains(&CREATE.into()));
    assert!(harness.run(10).contains(&CREATE.into()));
}
