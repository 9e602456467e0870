//! kube-scheduler may put pods elsewhere than planned, and then more nodes have to follow.

use plimsoll_rig::manifests::*;
use plimsoll_rig::{ControlPlane, Rig};
use serde_json::Value;

use crate::PLIMSOLL;

fn small_mixed_pods() -> Vec<Value> {
    let mut random = fastrand::Rng::with_seed(1);
    let service = |number| {
        let millicores = random.choice([50, 100, 250, 500, 1000]).unwrap();
        deployment(&format!("service{number}"), 40, millicores, millicores * random.choice([1, 2, 4, 8]).unwrap())
    };
    (0..25).map(service).collect()
}

fn large_jobs() -> Vec<Value> {
    let shapes = [(1, 2), (2, 3), (2, 14), (3, 6), (4, 4), (4, 24), (6, 12), (7, 28), (8, 48), (14, 28)];
    shapes
        .into_iter()
        .enumerate()
        .map(|(number, (cores, gib))| deployment(&format!("job{number}"), 100, cores * 1000, gib * 1024))
        .collect()
}

fn check(plane: ControlPlane, workloads: Vec<Value>, flags: &[&str]) {
    let mut rig =
        Rig::on(plane, &cluster(roomy_region(), workloads.into_iter().chain([pool("default", &["c5", "m5", "r5"])])));
    rig.wait_until("the scheduler refuses every pod", |state| {
        state.pods().filter(|pod| pod.unschedulable.is_some()).count() == 1000
    });
    rig.run_controller(PLIMSOLL, flags);
    // The first plan's claims are those that between them list each pod for the first time.
    rig.wait_until("the first plan is written", |state| state.index.recorded_assignments().iter().count() == 1000);
    let planned: f64 = rig.state().index.claims.values().map(|claim| f64::from(claim.option().unwrap().price)).sum();
    assert!(rig.state().pods().all(|pod| pod.node.is_none()), "the first plan must be priced before any pod is bound");

    rig.wait_until("every pod is bound", |state| state.pods().all(|pod| pod.node.is_some()));
    let state = rig.state();
    let paid = f64::from(state.ec2.price());
    println!(
        "planned ${planned:.3}/h, paid ${paid:.3}/h on {} nodes: {:.4}",
        state.ec2.running().count(),
        paid / planned
    );
    assert!(paid <= planned * 1.02);
}

/// One after another, since a small machine's API server can't serve two such bursts at once.
#[test]
fn small_pods_and_large_jobs_cost_what_the_first_plan_said() {
    check(ControlPlane::shared(), small_mixed_pods(), &[]);
    check(ControlPlane::shared(), large_jobs(), &[]);
    let plane = ControlPlane::bare();
    plane.install();
    plane.install_chart("deploy/chart", &["settings.exactPlacement=true"]);
    check(plane, large_jobs(), &["--exact-placement"]);
}
