//! From a search to a drain.

use plimsoll_cluster::Kind;
use plimsoll_model::names;

use super::{Removals, Search};
use crate::provisioning::{ClaimCreator, Provisioner};
use crate::reconciler::register;
use crate::testing::*;
use crate::{Action, Settings};

/// The node `a` is of a type that its pool no longer allows.
fn drifted() -> Harness {
    let settings = Settings::default();
    let reconcilers =
        vec![register(Search::new(&settings)), register(Provisioner::new(&settings)), register(ClaimCreator)];
    let objects = [pool("default", &["c5.large"]).with_disruption(json!({})), replica("web", "a", 500)];
    Harness::of(reconcilers, settings, [managed("a"), objects].concat())
}

#[test]
fn a_node_shows_its_drift_and_its_removal_is_recorded_before_a_replacement_is_claimed() {
    let expected = [
        "Search",
        "WriteStatus NodeClaim a +Drifted",
        "Update NodeClaim a RecordRemoval",
        "CreateClaim NodeClaim default-*",
    ];
    assert_eq!(drifted().run(5)[..4], expected);
}

#[test]
fn no_replacement_is_claimed_for_a_removal_that_was_not_recorded() {
    let mut harness = drifted();
    harness.hanging = vec![Action::Update];
    assert_eq!(harness.run(15).last().unwrap(), "Update NodeClaim a RecordRemoval");
    harness.answer(Action::Update, crate::Outcome::Refused(crate::Rejection::Conflict));
    harness.hanging = vec![Action::Search];
    harness.run(5);
    assert_eq!(harness.store.index.claims.len(), 1);
}

/// The node `old` waits for `new`, which has yet to be initialized.
fn waiting() -> Harness {
    let objects = [pool("default", &["m5.large"]).with_disruption(json!({})), replica("web", "old", 500)];
    let mut harness = Harness::new(Removals::default(), [managed("old"), managed("new"), objects].concat());
    harness.patch(Kind::NodeClaim, "old", removal("Underutilized", &["new"]));
    harness.patch(Kind::NodeClaim, "new", json!({"status": {"conditions": conditions(&["Launched"])}}));
    assert_eq!(harness.run(30), ["Update Node old +karpenter.sh/disrupted"]);
    harness
}

fn initialize(harness: &mut Harness) {
    harness.patch(
        Kind::NodeClaim,
        "new",
        json!({"status": {"conditions": conditions(&["Launched", "Registered", "Initialized"])}}),
    );
}

#[test]
fn a_claim_is_deleted_once_its_replacement_is_initialized_and_its_pods_are_read_afresh() {
    let mut harness = waiting();
    initialize(&mut harness);
    assert_eq!(harness.run(10), ["ReadPods Node old", "Confirm", "Delete NodeClaim old"]);
}

#[test]
fn a_protected_pod_that_only_the_fresh_read_shows_calls_the_removal_off() {
    let mut harness = waiting();
    harness
        .apply(replica("db", "old", 100).with(json!({"metadata": {"annotations": {names::DO_NOT_DISRUPT: "true"}}})));
    harness.store.take_changes();
    initialize(&mut harness);
    assert_eq!(harness.run(10)[2..], ["Update NodeClaim old ClearRemoval", "Update Node old -karpenter.sh/disrupted"]);
}

#[test]
fn a_removal_whose_replacement_is_not_initialized_in_ten_minutes_is_called_off_and_untainted() {
    let mut harness = waiting();
    assert_eq!(harness.run(565), NOTHING);
    assert_eq!(harness.run(10), ["Update NodeClaim old ClearRemoval", "Update Node old -karpenter.sh/disrupted"]);
    assert_eq!(harness.events, ["DisruptionCalledOff"]);
}
