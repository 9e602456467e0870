//! A controller whose watches lag must not undo what others have done meanwhile.

use plimsoll_cluster::Kind;
use plimsoll_cluster::api::Patch;
use plimsoll_rig::manifests::*;
use serde_json::{Value, json};

use crate::Checked;
use crate::steps::*;

fn lagging(seed: u64, objects: [Value; 2]) -> Checked {
    let faults = scenario(json!({"faults": {"seed": seed, "watchLag": 0.7}}));
    running_cluster(objects.into_iter().chain([faults]), Default::default())
}

#[test]
fn conditions_that_others_add_are_kept() {
    let mut simulation = lagging(0, [small(), deployment("web", 1, 1500, 64)]);
    for second in 0..200 {
        patch(&simulation, Kind::Deployment, "default/web", json!({"spec": {"replicas": 1 + second / 10}}));
        let condition = json!({"type": format!("Theirs{second}"), "status": "True"});
        let add = json!([{"op": "add", "path": "/status/conditions/-", "value": condition}]);
        simulation.world().store.patch(Kind::NodePool, "default", Patch::Json(add)).unwrap();
        simulation.tick();
    }
    until(&mut simulation, "its status is current", |world| {
        world.store.index.pools["default"].status.resources.get("nodes") == 20
    });
    let conditions = simulation.world().store.index.pools["default"].status.conditions.clone();
    assert_eq!(conditions.0.iter().filter(|condition| condition.kind.starts_with("Theirs")).count(), 200);
}

#[test]
fn a_pods_successor_of_the_same_name_is_not_deleted() {
    crate::for_seeds(4, 40, |seed| {
        let hurried = small().with_pod(json!({"terminationGracePeriod": "1s"}));
        let mut simulation = lagging(seed, [hurried, deployment("web", 1, 100, 64)]);
        let (node, claim) = (first(&simulation, Kind::Node), first(&simulation, Kind::NodeClaim));
        simulation.world().store.create(Kind::Pod, running("db-0", &node, 100)).unwrap();
        simulation.world().store.delete(Kind::NodeClaim, &claim).unwrap();
        until(&mut simulation, "the pod is deleted", |world| !world.store.index.pods.contains_key("default/db-0"));
        let successor =
            running("db-0", "", 100).with(json!({"spec": {"schedulingGates": [{"name": "wait"}]}, "status": null}));
        simulation.world().store.create(Kind::Pod, successor).unwrap();
        until(&mut simulation, "the node is gone", is_gone(&claim));
        assert!(
            simulation.world().store.index.pods.get("default/db-0").is_some_and(|pod| pod.meta.deleted.is_none()),
            "seed {seed}"
        );
    });
}
