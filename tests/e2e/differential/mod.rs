//! The real kube-scheduler judges plans for random clusters. It must bind every pod that a plan places, with at most
//! one follow-up plan, and none that the planner refuses. `PLIMSOLL_SEEDS=0..300` runs more seeds.

mod cluster;
mod probes;
mod round;

use std::collections::BTreeSet;

use plimsoll_rig::{ControlPlane, Rig, random};
use plimsoll_sandbox::{PolicySet, Runtime};

use round::{lost_a_race, plan_and_launch, plan_for, shortfall};

/// What the scheduler made of one cluster's plans.
#[derive(Default)]
struct Trial {
    placed: usize,
    needed_follow_up: bool,
    probed: usize,
    races: usize,
    unbound: Vec<String>,
    wrongly_refused: Vec<String>,
    /// Pods that were bound, but not where the first plan put them.
    strays: Vec<String>,
}

#[test]
fn the_real_scheduler_binds_the_pods_that_a_plan_places_and_none_that_it_refuses() {
    let seeds = plimsoll_rig::seeds(6, 60);
    let rig = Rig::on(ControlPlane::hasty(), &random::fixtures());
    let policies = PolicySet::new(&Runtime::new(None).unwrap(), Default::default()).unwrap();
    let (mut failures, mut placed, mut follow_ups, mut probed, mut races) = (0, 0, 0, 0, 0);
    for seed in seeds.clone() {
        let mut trial = try_seed(&rig, &policies, seed);
        // A pod strays if the scheduler sees another node open just before its own. A wrong plan fails again.
        if !trial.unbound.is_empty() && !trial.strays.is_empty() && trial.wrongly_refused.is_empty() {
            println!("seed {seed} is tried again, since {:?}", trial.strays);
            trial = try_seed(&rig, &policies, seed);
            races += 1;
        }
        for failure in trial.unbound.iter().chain(&trial.wrongly_refused) {
            println!("seed {seed}: {failure}; bound against the plan: {:?}", trial.strays);
            failures += 1;
        }
        placed += trial.placed;
        follow_ups += usize::from(trial.needed_follow_up);
        probed += trial.probed;
        races += trial.races;
    }
    println!(
        "seeds {seeds:?}: {placed} pods planned, {follow_ups} follow-up plans, {probed} refusals tried, {races} races lost"
    );
    assert_eq!(failures, 0);
    assert!(races <= 1 + placed / 500);
    assert!(placed > 0 && probed > 0);
}

fn try_seed(rig: &Rig, policies: &PolicySet, seed: u64) -> Trial {
    cluster::set_up(rig, seed);
    let planned = plan_and_launch(rig, policies, &format!("{seed}a"));
    let needed_follow_up = !shortfall(&rig.state(), &planned).is_empty();
    if needed_follow_up {
        plan_and_launch(rig, policies, &format!("{seed}b"));
    }
    let mut trial = Trial { placed: planned.placed.len(), needed_follow_up, ..Trial::default() };
    let state = rig.state();
    let snapshot = state.view().snapshot(&mut Vec::new());
    let next = plan_for(&snapshot, policies, true);
    let mut unbound = shortfall(&state, &planned);
    let related = state.index.pods.iter().filter(|(_, pod)| pod.shape.labels.contains_key(random::MUST_RUN));
    unbound.extend(related.filter(|(_, pod)| pod.node.is_none()).map(|(key, _)| key.clone()));
    for pod in BTreeSet::from_iter(unbound) {
        let refusal = next.unschedulable.iter().find(|each| each.pod == pod).map(|each| each.refusal.to_string());
        if refusal.is_some() && lost_a_race(&state, &planned, &pod) {
            trial.races += 1;
        } else {
            let why = &state.index.pods[&pod].unschedulable;
            trial.unbound.push(format!("{pod} is unbound: {why:?}; the planner now says {refusal:?}"));
        }
    }
    for (key, node) in state.index.pods.iter().filter_map(|(key, pod)| Some((key, pod.node.as_deref()?))) {
        if planned.refused.contains(key) || planned.placed.get(key).is_some_and(|planned| planned != node) {
            trial.strays.push(format!("{key} went to {node}"));
        }
    }
    drop(state);
    // Otherwise a refusal may be for the sake of another pod.
    if next.launch.is_empty() && next.place.is_empty() {
        let (tried, bound) = probes::try_refused(rig, seed, &snapshot, &next.unschedulable);
        trial.probed = tried;
        for (refused, node) in bound {
            trial
                .wrongly_refused
                .push(format!("{} binds on {node}, but was refused: {}", refused.pod, refused.refusal));
        }
    }
    cluster::tear_down(rig);
    trial
}
