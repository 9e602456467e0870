//! Ways in which real EC2 and its images are strict, on the simulator.

use std::time::Duration;

use plimsoll_cluster::Kind;
use plimsoll_controller::Settings;
use plimsoll_model::{Catalog, Hardware, InstanceType, Offer, Price, names};
use plimsoll_rig::manifests::*;
use serde_json::{Value, json};

use crate::steps::*;

fn with_prefixes(free: u32, reserved: u32, more: impl IntoIterator<Item = Value>) -> Vec<Value> {
    let mut region = region(&[("a", 22, free)]);
    region["spec"]["subnets"][0]["reservedPrefixes"] = reserved.into();
    let daemons = system_daemons(&[("ENABLE_PREFIX_DELEGATION", "true"), ("WARM_PREFIX_TARGET", "1")]);
    [region, class(), small()].into_iter().chain(daemons).chain(more).collect()
}

fn plan(objects: &[Value]) -> plimsoll_model::Plan {
    crate::plan(&crate::snapshot(&load(objects)), &crate::SANDBOX.1, 0)
}

#[test]
fn reserved_blocks_serve_prefixes_and_never_single_addresses() {
    let web = || [deployment("web", 9, 1500, 64)];
    assert_eq!(plan(&with_prefixes(30, 6, web())).launch.len(), 3, "each takes two blocks");
    let few = plan(&with_prefixes(4, 60, web()));
    assert_eq!(few.launch.len(), 4, "each needs an address of its own");
    assert!(
        few.unschedulable[0].refusal.to_string().contains("outside the CIDR reservations"),
        "{:?}",
        few.unschedulable
    );
    let without_delegation = [with_prefixes(4, 60, web()), system_daemons(&[]).into()].concat();
    assert_eq!(plan(&without_delegation).launch.len(), 0);
}

#[test]
fn each_efa_interface_is_debited() {
    let debit = |efa: u32| {
        let mut web = deployment("web", 1, 500, 64);
        web["spec"]["template"]["spec"]["containers"][0]["resources"]["requests"][names::EFA] = efa.into();
        plan(&cluster(roomy_region(), [pool("default", &["p5.48xlarge"]), web])).launch[0].debits[0].addresses
    };
    assert_eq!(debit(1), debit(0) + 31);
}

#[test]
fn al2023_is_not_launched_on_the_first_graviton() {
    let objects = [pool("default", &["a1.large", "m6g.large"]), deployment("web", 1, 500, 64)];
    let mut simulation = crate::simulation(&cluster(roomy_region(), objects), Settings::default());
    // EC2 still lists it, though the built-in catalog doesn't.
    let newer = simulation.world().ec2.catalog.get("m6g.large").unwrap().clone();
    let offers = newer.offers.iter().map(|offer| Offer { on_demand: Some(Price(51_000)), ..offer.clone() }).collect();
    let first = InstanceType::new(Hardware { name: "a1.large".into(), ..newer.hardware.clone() }, offers);
    simulation.world().ec2.catalog = Catalog::new("us-east-1", vec![first, newer]).into();
    until(&mut simulation, "a node is launched", |world| !world.ec2.machines.is_empty());
    assert_eq!(simulation.world().ec2.running().next().unwrap().hardware.name, "m6g.large");
}

#[test]
fn start_up_does_not_wait_for_enis() {
    let hang = scenario(json!({"latency": {"DescribeNetworkInterfaces": "5m"}}));
    assert!(one_node(small(), [hang]).elapsed() < Duration::from_secs(90));
}

#[test]
fn an_instance_is_terminated_once_however_long_it_takes_to_go() {
    let mut simulation = one_node(small(), []);
    let claim = first(&simulation, Kind::NodeClaim);
    simulation.world().ec2.shutdown_time = Duration::from_secs(90);
    simulation.world().store.delete(Kind::NodeClaim, &claim).unwrap();
    assert!(until(&mut simulation, "it is gone", is_gone(&claim)) >= Duration::from_secs(90));
    assert_eq!(simulation.world().limits.terminations.units, 1);
}

#[test]
fn throttling_inside_an_answer_abandons_no_claim() {
    let faults = scenario(json!({"faults": {"seed": 1, "throttledFleet": 0.5}}));
    let simulation = running_cluster([small(), deployment("web", 40, 1500, 64), faults], Settings::default());
    let world = simulation.world();
    assert!(world.limits.launches.calls > 50 && world.ec2.machines.len() == 40);
    assert!(!told("LaunchAbandoned", "")(&world) && !told("LaunchFailed", "")(&world));
}

#[test]
fn a_ready_node_that_never_gets_its_device_is_given_up() {
    let mut trainer = deployment("trainer", 1, 500, 64);
    trainer["spec"]["template"]["spec"]["containers"][0]["resources"]["requests"][names::EFA] = 1.into();
    let objects = cluster(roomy_region(), [pool("default", &["c5n.9xlarge"]), trainer]);
    let mut simulation = crate::simulation(&objects, Settings::default());
    until(&mut simulation, "it is launched", |world| !world.ec2.machines.is_empty());
    for machine in simulation.world().ec2.machines.values_mut() {
        machine.template.interfaces.clear();
    }
    until(&mut simulation, "it is given up", told("RegistrationTimeout", names::EFA));
    until(&mut simulation, "its pod runs on another", all_run);
}
