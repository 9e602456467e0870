use std::sync::Arc;

use plimsoll_model::cloud::{FleetError, FleetOutcome, FleetRequest, Instance};

use super::Launcher;
use crate::provisioning::{ClaimCreator, Provisioner};
use crate::reconciler::register;
use crate::testing::*;
use crate::{Action, Effect, Outcome, Reply, Settings};

const LAUNCH: &str = "Launch NodeClaim default-*";

/// Each pod gets a claim of its own, in one zone.
fn launching(pods: usize) -> Harness {
    let settings = Settings::default();
    let reconcilers =
        vec![register(Provisioner::new(&settings)), register(ClaimCreator), register(Launcher::new(&settings))];
    let in_one_zone = json!({"spec": {"nodeSelector": {"topology.kubernetes.io/zone": "us-east-1a"}}});
    let pods = (0..pods).map(|number| pending(&format!("web-{number}"), 1500).with(in_one_zone.clone()));
    let mut harness = Harness::of(reconcilers, settings, pods.chain([pool("default", &["m5.large"])]));
    assert_eq!(harness.run(3).iter().filter(|effect| *effect == LAUNCH).count(), 1);
    harness.hanging = vec![Action::Provision];
    harness
}

fn request(harness: &Harness) -> Arc<FleetRequest> {
    harness
        .in_flight()
        .find_map(|effect| if let Effect::Launch { request, .. } = effect { Some(request.clone()) } else { None })
        .unwrap()
}

fn succeed(harness: &mut Harness) {
    let choice = request(harness).choices[0].clone();
    let instance = Instance {
        id: "i-1".into(),
        instance_type: choice.instance_type,
        subnet: choice.subnet,
        ..Instance::default()
    };
    harness.answer(
        Action::Launch,
        Outcome::Done(Reply::Fleet(FleetOutcome { instance: Some(instance), errors: Vec::new() })),
    );
}

#[test]
fn an_instance_is_recorded_on_its_claim() {
    let mut harness = launching(1);
    succeed(&mut harness);
    assert_eq!(
        harness.run(1),
        [
            "Update NodeClaim default-* AddLabels",
            "WriteStatus NodeClaim default-* +Launched ?Registered ?Initialized ?Ready"
        ]
    );
    assert_eq!(harness.store.index.claims.values().next().unwrap().instance(), Some("i-1"));
}

#[test]
fn a_launch_of_unknown_outcome_is_repeated_exactly() {
    let mut harness = launching(1);
    let first = request(&harness);
    harness.answer(Action::Launch, lost());
    assert_eq!(harness.run(2), [LAUNCH]);
    assert_eq!(request(&harness), first);
}

#[test]
fn the_rest_of_a_batch_follows_the_first_launch_together() {
    let mut harness = launching(10);
    succeed(&mut harness);
    assert_eq!(harness.run(1).iter().filter(|effect| *effect == LAUNCH).count(), 9);
}

#[test]
fn one_capacity_error_ends_every_claim_like_it() {
    let mut harness = launching(10);
    let error = FleetError {
        code: "InsufficientInstanceCapacity".into(),
        message: String::new(),
        instance_type: None,
        subnet: None,
    };
    harness.answer(Action::Launch, Outcome::Done(Reply::Fleet(FleetOutcome { instance: None, errors: vec![error] })));
    assert!(!harness.run(10).contains(&LAUNCH.into()));
    assert!(harness.store.index.claims.is_empty());
}

fn refuse(harness: &mut Harness, code: &str) {
    let choice = request(harness).choices[0].clone();
    let (instance_type, subnet) = (Some(choice.instance_type), Some(choice.subnet));
    let errors = vec![FleetError { code: code.into(), message: String::new(), instance_type, subnet }];
    harness.answer(Action::Launch, Outcome::Done(Reply::Fleet(FleetOutcome { instance: None, errors })));
}

#[test]
fn a_throttled_fleet_is_tried_again_once_a_new_token_is_on_its_claim() {
    let mut harness = launching(1);
    let first = request(&harness);
    refuse(&mut harness, "RequestLimitExceeded");
    assert_eq!(harness.run(5), ["Update NodeClaim default-* RecordLaunch", LAUNCH]);
    assert_ne!(request(&harness).client_token, first.client_token);
}

#[test]
fn an_error_on_one_offering_avoids_it_and_only_a_denial_stops_the_pool() {
    for (code, avoided, paused) in
        [("InvalidFleetConfiguration", 1, 0), ("NeverSeenBefore", 1, 0), ("UnauthorizedOperation", 0, 1)]
    {
        let mut harness = launching(1);
        refuse(&mut harness, code);
        let world = harness.world();
        assert_eq!(
            (world.region.shortages.len(), world.inventory.paused_pools.count(world.now)),
            (avoided, paused),
            "{code}"
        );
    }
}
