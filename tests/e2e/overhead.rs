use plimsoll_rig::manifests::*;
use plimsoll_rig::{Rig, State};

use crate::PLIMSOLL;

fn launched(state: &State) -> Vec<&str> {
    state.ec2.machines.values().map(|machine| machine.hardware.name.as_str()).collect()
}

#[test]
fn a_hidden_reservation_wastes_one_node_even_after_that_node_and_the_controller_are_gone() {
    let mut rig = Rig::start(&example("hidden-reservation"));
    rig.run_controller(PLIMSOLL, &[]);
    rig.wait_for_running(1);
    assert_eq!(launched(&rig.state()), ["c5.2xlarge", "c5.4xlarge"]);
    assert_eq!(
        rig.wait_for_events("AllocatableDiffers"),
        ["c5.2xlarge offers 7410m cpu where 7910m was predicted. Later launches allow for that"]
    );

    rig.scale("build", 0);
    rig.wait_for_running(0);
    rig.plane.kubectl(&["delete", "nodeclaims", "--all", "--wait=false"], "");
    rig.wait_until("every node is gone", |state| state.index.claims.is_empty() && state.index.nodes.is_empty());
    rig.run_controller(PLIMSOLL, &[]);
    rig.scale("build", 1);
    rig.wait_for_running(1);
    assert_eq!(launched(&rig.state()), ["c5.2xlarge", "c5.4xlarge", "c5.4xlarge"]);
    assert_eq!(rig.plane.events("AllocatableDiffers").len(), 1);
}

#[test]
fn a_huge_pod_and_a_tight_small_one_each_get_the_right_node_at_once() {
    let mut rig = Rig::start(&example("memory-overhead"));
    rig.run_controller(PLIMSOLL, &[]);
    rig.wait_for_running(1);
    rig.scale("store", 1);
    rig.wait_for_running(2);
    assert_eq!(launched(&rig.state()), ["c5.xlarge", "i3en.24xlarge"]);
}
