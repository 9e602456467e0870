//! What claims store to tell drift by.

use plimsoll_cluster::{Kind, manifest};
use plimsoll_model::{Origin, names};
use plimsoll_rig::manifests::*;
use plimsoll_rig::repository;
use serde_json::{Value, json};

use crate::steps::*;

fn hash(object: &Value) -> String {
    let (index, name) = (load(&[class(), object.clone()]).index, object["metadata"]["name"].as_str().unwrap());
    match index.pools.get(name) {
        Some(pool) => pool.template_hash.clone(),
        None => index.classes[name].unresolved.spec_hash.clone(),
    }
}

fn fixture(name: &str) -> Value {
    fixtures("hashes").into_iter().find(|(own, _)| own == name).unwrap().1
}

fn default_options() -> Value {
    json!({"httpEndpoint": "enabled", "httpProtocolIPv6": "disabled", "httpPutResponseHopLimit": 1, "httpTokens": "required"})
}

#[test]
fn each_object_has_its_pinned_hash() {
    let (found, pinned): (Vec<_>, Vec<_>) = fixtures("hashes")
        .iter()
        .map(|(_, object)| (json!(hash(object)), object["metadata"]["annotations"]["hash"].clone()))
        .unzip();
    assert_eq!(found, pinned);
}

#[test]
fn only_a_change_of_meaning_changes_a_class_hash() {
    let full = fixture("full");
    let mappings = &full["spec"]["blockDeviceMappings"];
    let resized = |size| json!([mappings[0].clone().with(json!({"ebs": {"volumeSize": size}})), mappings[1]]);
    let usual_disk =
        json!([{"deviceName": "/dev/xvda", "ebs": {"volumeSize": "20Gi", "volumeType": "gp3", "encrypted": true}}]);
    for (name, change, is_same) in [
        ("default", json!({"metadataOptions": default_options(), "detailedMonitoring": false}), true),
        ("default", json!({"tags": {}, "kubelet": {}, "userData": "", "amiFamily": "AL2023"}), true),
        ("default", json!({"blockDeviceMappings": usual_disk}), true),
        ("default", json!({"associatePublicIPAddress": false}), false),
        ("full", json!({"blockDeviceMappings": [mappings[1], mappings[0]]}), true),
        ("full", json!({"blockDeviceMappings": resized("30720Mi")}), true),
        ("full", json!({"blockDeviceMappings": resized("31Gi")}), false),
        ("full", json!({"kubelet": {"kubeReserved": {"cpu": "0.1", "memory": "1024Mi"}}}), true),
        ("full", json!({"kubelet": {"kubeReserved": {"memory": "2Gi"}}}), false),
    ] {
        let before = fixture(name);
        assert_eq!(hash(&before) == hash(&before.clone().with(json!({"spec": change}))), is_same, "{change}");
    }
    for field in
        full["spec"].as_object().unwrap().keys().filter(|field| !field.ends_with("Terms") && *field != "amiFamily")
    {
        assert_ne!(hash(&full), hash(&full.clone().with(json!({"spec": {field: null}}))), "{field}");
    }
}

/// The claims of the first release's snapshot after a while, with the class changed like this before the upgrade.
fn upgraded_claims(change: Value) -> Vec<(u32, bool)> {
    let documents = manifest::read(&[repository("tests/released/7547540/snapshot.yaml")]).unwrap();
    let prepare = |object: Value| match object["kind"].as_str() {
        Some("EC2NodeClass") => object.with(json!({"spec": change})),
        Some("NodePool") => object.with(json!({"metadata": {"annotations": {names::PAUSE_DISRUPTION: "true"}}})),
        _ => object,
    };
    let objects: Vec<Value> = documents.iter().map(manifest::Document::value).map(prepare).collect();
    let mut simulation = crate::simulation(&objects, Default::default());
    wait(&mut simulation, 60);
    let index = &simulation.world().store.index;
    let of_blue = index.claims.values().filter(|claim| claim.meta.label(names::NODE_POOL) == Some("blue"));
    let describe = |claim: &plimsoll_cluster::objects::Object<plimsoll_cluster::objects::NodeClaim>| {
        let origin = Origin::read(&claim.meta.annotations[names::ORIGIN]).unwrap();
        (origin.version, claim.status.conditions.is_true("Drifted"))
    };
    of_blue.map(describe).collect()
}

#[test]
fn what_the_first_release_stored_is_restamped_unless_it_had_drifted() {
    assert_eq!(upgraded_claims(json!({})), [(2, false); 6]);
    assert_eq!(upgraded_claims(json!({"metadataOptions": default_options()})), [(2, false); 6]);
    assert_eq!(upgraded_claims(json!({"tags": {"changed": "before"}})), [(1, true); 6]);
}

#[test]
fn a_default_that_is_filled_in_drifts_no_node() {
    let mut simulation = one_node(small(), []);
    patch(&simulation, Kind::NodeClass, "default", json!({"spec": {"metadataOptions": default_options()}}));
    wait(&mut simulation, 600);
    assert_eq!(simulation.world().ec2.machines.len(), 1);
}
