//! Launches that wait their turn, and what can change while they do.

use plimsoll_cluster::Kind;
use plimsoll_controller::Settings;
use plimsoll_model::names;
use plimsoll_rig::manifests::*;
use plimsoll_simulator::Simulation;
use plimsoll_simulator::kubelets::Defect;
use serde_json::json;

use crate::steps::*;

/// Each pod needs a node, and the first wave of them has been launched.
fn burst(pods: usize, launches_per_second: u32) -> crate::Checked {
    let objects = cluster(roomy_region(), [small(), deployment("web", pods, 1500, 64)]);
    let mut simulation = crate::simulation(&objects, Settings { launches_per_second, ..Settings::default() });
    until(&mut simulation, "some are launched", |world| !world.ec2.machines.is_empty());
    simulation
}

fn scale(simulation: &Simulation, replicas: usize) {
    patch(simulation, Kind::Deployment, "default/web", json!({"spec": {"replicas": replicas}}));
}

#[test]
fn a_burst_is_never_throttled_and_its_instances_are_terminated_together() {
    let mut simulation = burst(150, Settings::default().launches_per_second);
    until(&mut simulation, "its pods run", all_run);
    scale(&simulation, 0);
    patch(&simulation, Kind::NodePool, "default", json!({}).with_disruption(json!({})));
    until(&mut simulation, "its nodes go", |world| world.store.index.claims.is_empty());
    let limits = &simulation.world().limits;
    assert_eq!((limits.launches.calls, limits.launches.refused, limits.terminations.refused), (150, 0, 0));
    assert!(limits.terminations.calls <= 6, "{} calls", limits.terminations.calls);
}

#[test]
fn a_pace_above_the_accounts_limit_is_throttled_and_launches_nothing_twice() {
    let mut simulation = burst(100, 50);
    until(&mut simulation, "its pods run", all_run);
    let world = simulation.world();
    assert!(world.limits.launches.refused > 0);
    assert_eq!(world.ec2.machines.len(), 100);
}

#[test]
fn another_pools_node_does_not_wait_behind_a_burst() {
    let mut simulation = burst(100, 1);
    let selector = json!({"nodeSelector": {names::NODE_POOL: "other"}});
    simulation.world().store.apply(Kind::NodePool, pool("other", &["c5.xlarge"]));
    simulation.world().store.apply(Kind::Deployment, deployment("urgent", 1, 100, 64).with_pod(selector));
    until(&mut simulation, "it is launched", told("Launched", "c5.xlarge"));
    assert!(simulation.world().ec2.machines.len() < 30);
}

#[test]
fn a_claim_may_wait_its_turn_for_longer_than_a_launch_may_take() {
    let mut simulation = burst(330, 1);
    until(&mut simulation, "all are launched", |world| world.ec2.machines.len() == 330);
    assert!(simulation.elapsed().as_secs() > 310 && !told("LaunchAbandoned", "")(&simulation.world()));
}

#[test]
fn a_waiting_claim_is_given_up_when_its_reason_or_its_room_has_gone() {
    let lower_limit: fn(&Simulation) =
        |simulation| patch(simulation, Kind::NodePool, "default", json!({"spec": {"limits": {"cpu": 30}}}));
    for (change, words, most) in
        [(lower_limit, "over its limit of 30", 15), (|simulation| scale(simulation, 0), "no pod needs it", 11)]
    {
        let mut simulation = burst(40, 1);
        change(&simulation);
        wait(&mut simulation, 120);
        let world = simulation.world();
        assert!(
            told("LaunchAbandoned", words)(&world) && world.ec2.machines.len() <= most,
            "{words}: {}",
            world.ec2.machines.len()
        );
    }

    let mut simulation = burst(100, 1);
    for subnet in simulation.world().ec2.subnets.iter_mut() {
        subnet.lend(subnet.free() - 400);
    }
    until(&mut simulation, "the subnets are found to be short", told("LaunchAbandoned", "no longer has room"));
}

#[test]
fn lost_replies_and_a_lagging_watch_launch_no_node_more_than_is_needed() {
    for seed in 0..8 {
        let faults = scenario(json!({"faults": {"seed": seed, "lostReply": 0.5, "watchLag": 0.7}}));
        let objects = cluster(roomy_region(), [small(), deployment("web", 8, 1500, 64), faults]);
        let mut simulation = crate::simulation(&objects, Settings::default());
        until(&mut simulation, "some are launched", |world| !world.ec2.machines.is_empty());
        wait(&mut simulation, 35);
        let world = simulation.world();
        assert!(world.store.index.claims.len() == 8 && !told("LaunchAbandoned", "")(&world), "seed {seed}");
    }
}

#[test]
fn a_claim_stays_with_its_node_when_its_instance_registers_again() {
    let mut simulation = one_node(small().with(json!({"spec": {"limits": {"cpu": 4}}})), []);
    let (node, claim) = (first(&simulation, Kind::Node), first(&simulation, Kind::NodeClaim));
    let instance = simulation.world().ec2.machines.keys().next().unwrap().clone();
    simulation.world().kubelets.defects.insert(instance, Defect::JoinsTwice);
    until(&mut simulation, "it registers again", |world| world.store.index.nodes.len() == 2);
    scale(&simulation, 5);
    until(&mut simulation, "the twin counts toward no limit", |world| world.ec2.machines.len() == 2);
    simulation.world().store.delete(Kind::NodeClaim, &claim).unwrap();
    until(&mut simulation, "the claim goes", is_gone(&claim));
    let world = simulation.world();
    assert!(!world.store.index.nodes.contains_key(node.as_str()));
}

#[test]
fn a_pod_that_fits_nowhere_is_planned_again_only_once_a_minute_while_nothing_changes() {
    let objects = cluster(roomy_region(), [small(), deployment("web", 1, 64_000, 64)]);
    let mut simulation = crate::simulation(&objects, Settings::default());
    let plans = |simulation: &Simulation| {
        let metrics = simulation.metrics().render();
        let line =
            metrics.lines().find(|line| line.starts_with("karpenter_scheduler_scheduling_duration_seconds_count"));
        line.unwrap().rsplit(' ').next().unwrap().parse::<u32>().unwrap()
    };
    wait(&mut simulation, 30);
    let before = plans(&simulation);
    wait(&mut simulation, 80);
    assert!((1..=2).contains(&(plans(&simulation) - before)));
}
