//! The real kube-scheduler judges plans for random clusters. It must bind every pod that a plan places, with at most
//! one follow-up plan, and none that the planner refuses. `PLIMSOLL_SEEDS=0..300` runs more seeds.

mod cluster;
mod probes;
mod round;

use std::collections::BTreeSet;

use plimsoll_rig::{ControlPlane, Rig, random};
use plimsoll_sandbox::{PolicySet, Runtime};

use round::{lost_a_race, plan_and_launch, plan_for, shortfall};

#[test]
fn the_real_scheduler_binds_the_pods_that_a_plan_places_and_none_that_it_refuses() {
    let seeds = plimsoll_rig::seeds(6, 60);
    let rig = Rig::on(ControlPlane::hasty(), &random::fixtures());
    let policies = PolicySet::new(&Runtime::new(None).unwrap(), Default::default()).unwrap();
    let (mut failures, mut placed, mut follow_ups, mut probed, mut races) = (0, 0, 0, 0, 0);
    for seed in seeds.clone() {
        let mut fail = |what: String| {
            println!("seed {seed}: {what}");
            failures += 1;
        };
        cluster::set_up(&rig, seed);
        let planned = plan_and_launch(&rig, &policies, &format!("{seed}a"));
        if !shortfall(&rig.state(), &planned).is_empty() {
            follow_ups += 1;
            plan_and_launch(&rig, &policies, &format!("{seed}b"));
        }
        placed += planned.placed.len();
        let state = rig.state();
        let snapshot = state.view().snapshot(&mut Vec::new());
        let next = plan_for(&snapshot, &policies, true);
        let mut unbound = shortfall(&state, &planned);
        let related = state.index.pods.iter().filter(|(_, pod)| pod.shape.labels.contains_key(random::MUST_RUN));
        unbound.extend(related.filter(|(_, pod)| pod.node.is_none()).map(|(key, _)| key.clone()));
        for pod in BTreeSet::from_iter(unbound) {
            let refusal = next.unschedulable.iter().find(|each| each.pod == pod).map(|each| each.refusal.to_string());
            if refusal.is_some() && lost_a_race(&state, &planned, &pod) {
                races += 1;
                continue;
            }
            let bound = state.index.pods.iter().filter_map(|(key, pod)| Some((key, pod.node.as_deref()?)));
            let strays = bound.filter(|(key, node)| {
                planned.refused.contains(*key) || planned.placed.get(*key).is_some_and(|planned| planned != node)
            });
            let strays: Vec<_> = strays.map(|(key, node)| (key, planned.placed.get(key), node)).collect();
            fail(format!(
                "{pod} is unbound: {:?}; the planner now says {refusal:?}; planned and bound elsewhere: {strays:?}",
                state.index.pods[&pod].unschedulable
            ));
        }
        drop(state);
        // Otherwise a refusal may be for the sake of another pod.
        if next.launch.is_empty() && next.place.is_empty() {
            let (tried, bound) = probes::try_refused(&rig, seed, &snapshot, &next.unschedulable);
            probed += tried;
            for (refused, node) in bound {
                fail(format!("{} binds on {node}, but was refused: {}", refused.pod, refused.refusal));
            }
        }
        cluster::tear_down(&rig);
    }
    println!(
        "seeds {seeds:?}: {placed} pods planned, {follow_ups} follow-up plans, {probed} refusals tried, {races} races lost"
    );
    assert_eq!(failures, 0);
    assert!(races <= 1 + placed / 500);
    assert!(placed > 0 && probed > 0);
}
