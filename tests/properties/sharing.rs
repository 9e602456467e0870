//! What many objects have in common is kept once, so that a large cluster fits in memory.

use std::collections::BTreeSet;
use std::sync::Arc;

use plimsoll_model::names;
use plimsoll_rig::manifests::*;
use serde_json::json;

fn copies<'a, T: 'a>(values: impl Iterator<Item = &'a Arc<T>>) -> usize {
    values.map(Arc::as_ptr).collect::<BTreeSet<_>>().len()
}

#[test]
fn a_daemon_sets_bound_pods_have_one_shape() {
    let pods = ["a", "b", "c"].map(|node| {
        let term = json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]});
        let required = json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}});
        running("logs", node, 100).with(json!({
            "metadata": {"name": node, "ownerReferences": [{"kind": "DaemonSet", "name": "logs"}]},
            "spec": {"affinity": {"nodeAffinity": required}},
        }))
    });
    assert_eq!(copies(load(&pods).index.pods.values().map(|pod| &pod.shape)), 1);
}

#[test]
fn equal_claims_share_their_options_and_labels_while_they_wait() {
    let slow = scenario(json!({"steps": [{"at": "0s", "hang": {"call": "CreateFleet", "for": "10m"}}]}));
    let in_one_zone = json!({"nodeSelector": {names::ZONE: "us-east-1a"}});
    let web = deployment("web", 10, 1500, 64).with_pod(in_one_zone);
    let mut simulation =
        crate::simulation(&cluster(roomy_region(), [crate::steps::small(), web, slow]), Default::default());
    crate::steps::until(&mut simulation, "the claims exist", |world| world.store.index.claims.len() == 10);
    let world = simulation.world();
    let claims = || world.store.index.claims.values();
    assert_eq!(copies(claims().flat_map(|claim| claim.option())), 1);
    assert_eq!(copies(claims().map(|claim| &claim.meta.labels)), 1);
    let (index, region) = (&world.store.index, Default::default());
    let view = plimsoll_cluster::View { index, now: world.store.now, region: &region, overlay: false, live: None };
    assert_eq!(copies(view.nodes().iter().map(|node| &node.labels)), 1);
}
