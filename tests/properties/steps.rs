//! Takes a simulation along by hand.

use std::time::Duration;

use plimsoll_cluster::Kind;
use plimsoll_cluster::api::Patch;
use plimsoll_controller::Settings;
use plimsoll_rig::manifests::*;
use plimsoll_simulator::{Simulation, World};
use serde_json::{Value, json};

use crate::Checked;

/// Runs until its pods do.
pub fn running_cluster(objects: impl IntoIterator<Item = Value>, settings: Settings) -> Checked {
    let mut simulation = crate::simulation(&cluster(roomy_region(), objects), settings);
    simulation.tick();
    until(&mut simulation, "its pods run", all_run);
    simulation
}

pub fn all_run(world: &World) -> bool {
    let index = &world.store.index;
    index.pods.values().any(|pod| pod.shape.is_movable())
        && index.pods.values().all(|pod| pod.running)
        && index.claims.values().all(|claim| claim.is_initialized() && claim.meta.deleted.is_none())
}

/// Returns how long it took.
#[track_caller]
pub fn until(simulation: &mut Simulation, what: &str, holds: impl Fn(&World) -> bool) -> Duration {
    let started = simulation.elapsed();
    while !holds(&simulation.world()) {
        assert!(
            simulation.elapsed() < started + Duration::from_secs(7200),
            "never saw that {what}: {:#}",
            json!(simulation.world().happenings)
        );
        simulation.tick();
    }
    simulation.elapsed() - started
}

pub fn wait(simulation: &mut Simulation, seconds: u64) {
    let end = simulation.world().now + Duration::from_secs(seconds);
    until(simulation, "time passes", |world| world.now >= end);
}

pub fn told(reason: &'static str, words: &'static str) -> impl Fn(&World) -> bool {
    move |world| world.happenings.iter().any(|event| event.reason == reason && event.message.contains(words))
}

pub fn first(simulation: &Simulation, kind: Kind) -> String {
    let index = &simulation.world().store.index;
    let name = if kind == Kind::Node { index.nodes.keys().next() } else { index.claims.keys().next() };
    name.unwrap().to_string()
}

pub fn patch(simulation: &Simulation, kind: Kind, key: &str, patch: Value) {
    simulation.world().store.patch(kind, key, Patch::Merge(patch)).unwrap();
}

pub fn is_gone(claim: &str) -> impl Fn(&World) -> bool {
    move |world| !world.store.index.claims.contains_key(claim)
}

pub fn one_node(pool: Value, more: impl IntoIterator<Item = Value>) -> Checked {
    running_cluster([pool, deployment("web", 1, 500, 256)].into_iter().chain(more), Settings::default())
}

pub fn small() -> Value {
    pool("default", &["m5.large"])
}

pub fn relabel(simulation: &Simulation) {
    patch(
        simulation,
        Kind::NodePool,
        "default",
        json!({"spec": {"template": {"metadata": {"labels": {"era": "new"}}}}}),
    );
}

/// The sorted values of a label on the nodes.
pub fn labels(world: &World, key: &str) -> Vec<String> {
    let mut values: Vec<String> =
        world.store.index.nodes.values().map(|node| node.meta.label(key).unwrap_or("-").into()).collect();
    values.sort();
    values
}

#[track_caller]
pub fn settles_at(simulation: &mut Checked, key: &str, values: &[&str]) {
    wait(simulation, 900);
    assert_eq!(labels(&simulation.world(), key), values, "{:#}", json!(simulation.world().happenings));
}
