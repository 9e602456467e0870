use plimsoll_model::names::{HOSTNAME, ZONE};
use plimsoll_model::{Plan, Snapshot};
use plimsoll_planner::audit::audit;
use plimsoll_rig::manifests::*;
use plimsoll_rig::random;
use serde_json::json;

use crate::{SANDBOX, for_seeds, plan, snapshot};

#[test]
fn plans_for_random_clusters_pass_the_audit_untouched() {
    let placed = for_seeds(300, 3000, |seed| {
        let plan = plan(&snapshot(&load(&[random::fixtures(), random::cluster(seed)].concat())), &SANDBOX.1, seed);
        plan.place.len() + plan.launch.iter().map(|launch| launch.pods.len()).sum::<usize>()
    });
    assert!(placed.iter().sum::<usize>() > 0);
}

fn move_all(plan: &mut Plan, app: &str) {
    let pods: Vec<_> = plan
        .launch
        .iter_mut()
        .flat_map(|launch| launch.pods.extract_if(.., |pod| pod.contains(app)).collect::<Vec<_>>())
        .collect();
    plan.launch[0].pods.extend(pods);
}

#[test]
fn the_audit_catches_each_kind_of_mistake() {
    let sound = snapshot(&load(&cluster(
        roomy_region(),
        [
            pool("default", &["m5.large"]).with(json!({"spec": {"limits": {"nodes": 9}}})),
            deployment("big", 3, 1200, 64),
            deployment("even", 3, 10, 64).with_pod(spread("even", ZONE)),
            deployment("apart", 2, 10, 64).with_pod(affinity("podAntiAffinity", "apart", HOSTNAME)),
            deployment("near", 2, 10, 64).with_pod(affinity("podAffinity", "near", ZONE)),
            deployment("port", 2, 10, 64)
                .with_pod(json!({"containers": [{"name": "port", "ports": [{"hostPort": 80}]}]})),
        ],
    )));
    let good = plan(&sound, &SANDBOX.1, 0);
    assert_eq!(audit(&sound, &good), []);
    type Mistake = fn(&mut Snapshot, &mut Plan);
    let mistakes: [(&str, Mistake); 10] = [
        ("over its cpu", |_, plan| move_all(plan, "big")),
        ("its spread", |_, plan| move_all(plan, "even")),
        ("an anti-affinity", |_, plan| move_all(plan, "apart")),
        ("host port 80/TCP", |_, plan| move_all(plan, "port")),
        ("its affinity", |_, plan| {
            move_all(plan, "near");
            let stray = plan.launch[0].pods.pop().unwrap();
            let zone = plan.launch[0].first().zone.clone();
            plan.launch.iter_mut().find(|launch| launch.first().zone != zone).unwrap().pods.push(stray);
        }),
        ("is missing", |_, plan| drop(plan.launch[0].pods.pop())),
        ("overdraws", |_, plan| plan.launch[0].debits[0].addresses = 70_000),
        ("more than its hardware", |_, plan| plan.launch[0].options[0].allocatable.millicores = 2001),
        ("limit on nodes", |snapshot, _| snapshot.pools[0].limits.0.extend([("nodes".into(), 2)])),
        ("out of capacity", |snapshot, _| snapshot.region.shortages.push(Default::default())),
    ];
    for (fault, make) in mistakes {
        let (mut snapshot, mut plan) = (sound.clone(), good.clone());
        make(&mut snapshot, &mut plan);
        let faults = audit(&snapshot, &plan);
        assert!(faults.iter().any(|found| found.message.contains(fault)), "{fault} is not among {faults:?}");
    }
}
