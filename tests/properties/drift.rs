//! Drift that comes from AWS's side, with no edit of a pool or a class.

use plimsoll_cluster::Kind;
use plimsoll_controller::Settings;
use plimsoll_model::{Catalog, names};
use plimsoll_rig::manifests::*;
use serde_json::{Value, json};

use crate::Checked;
use crate::steps::*;

/// One node that may not be replaced, with this patch of its claim's origin.
fn node_with_origin(change: Value) -> Checked {
    let mut settings = Settings::default();
    settings.cluster.certificate_authority = "Y2E=".into();
    let pool = pool("default", &["m5.large", "m5.xlarge"]).with_disruption(json!({"budgets": [{"nodes": "0"}]}));
    let simulation = running_cluster([pool, deployment("web", 1, 500, 64)], settings);
    change_origin(&simulation, change);
    simulation
}

/// Null takes it away.
fn change_origin(simulation: &Checked, change: Value) {
    let claim = first(simulation, Kind::NodeClaim);
    let origin = simulation.world().store.index.claims[&*claim].meta.annotation(names::ORIGIN).unwrap().to_owned();
    let origin = (!change.is_null()).then(|| origin.parse::<Value>().unwrap().with(change).to_string());
    patch(simulation, Kind::NodeClaim, &claim, json!({"metadata": {"annotations": {names::ORIGIN: origin}}}));
}

fn drift(mut simulation: Checked) -> Option<String> {
    wait(&mut simulation, 4500);
    let world = simulation.world();
    let conditions = &world.store.index.claims.values().next().unwrap().status.conditions;
    conditions.get("Drifted").filter(|_| conditions.is_true("Drifted")).map(|found| found.reason.clone())
}

#[test]
fn another_certificate_authority_drifts_a_node_whose_own_is_known() {
    for (authority, reason) in [(json!("older"), Some("ClusterCADrift")), (Value::Null, None)] {
        assert_eq!(drift(node_with_origin(json!({"authority": authority}))).as_deref(), reason);
    }
}

#[test]
fn a_withdrawn_type_drifts_a_node_unless_an_earlier_release_launched_it() {
    for (change, reason) in [(json!({}), Some("InstanceTypeNotFound")), (json!({"authority": null}), None)] {
        let simulation = node_with_origin(change);
        let left = vec![simulation.world().ec2.catalog.get("m5.xlarge").unwrap().clone()];
        let mut catalog = Catalog::new("us-east-1", left);
        catalog.is_complete = true;
        simulation.world().ec2.catalog = catalog.into();
        assert_eq!(drift(simulation).as_deref(), reason);
    }
}

#[test]
fn an_adopted_node_is_judged_by_its_instances_security_groups_and_our_own_by_its_launch() {
    for (change, reason) in [(Value::Null, Some("SecurityGroupDrift")), (json!({}), None)] {
        let mut simulation = node_with_origin(json!({}));
        for machine in simulation.world().ec2.machines.values_mut() {
            machine.template.security_groups = vec!["sg-other".into()];
        }
        wait(&mut simulation, 300);
        change_origin(&simulation, change);
        assert_eq!(drift(simulation).as_deref(), reason);
    }
}
