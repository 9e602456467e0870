use std::collections::BTreeSet;
use std::time::Duration;

use plimsoll_model::names;
use plimsoll_rig::Rig;
use plimsoll_rig::manifests::*;

use crate::PLIMSOLL;

#[test]
fn twenty_kills_and_an_api_server_restart_leave_one_instance_for_each_claim() {
    let mut rig =
        Rig::start(&cluster(roomy_region(), [pool("default", &["m5.large"]), deployment("web", 0, 1500, 64)]));
    // Each successor would otherwise wait out the Lease, which the takeover tests cover.
    let flags = ["--disable-leader-election", "--batch-idle-duration=100ms"];
    let mut random = fastrand::Rng::with_seed(9);
    for round in 1..=20 {
        let claims = rig.state().index.claims.len();
        rig.scale("web", round * 5);
        rig.run_controller(PLIMSOLL, &flags);
        // From its first new claim on, it is in the middle of writing.
        rig.wait_until("it makes a claim", |state| state.index.claims.len() > claims || claims >= round * 5);
        std::thread::sleep(Duration::from_millis(random.u64(..250)));
        rig.stop_controller();
    }
    rig.run_controller(PLIMSOLL, &flags);
    rig.plane.restart_api_server();
    rig.wait_for_running(100);
    rig.wait_until("every claim is initialized", |state| {
        state.index.claims.values().all(|claim| claim.is_initialized())
    });
    let state = rig.state();
    let owners: BTreeSet<&str> = state.ec2.running().map(|machine| &*machine.tags[names::NODE_CLAIM]).collect();
    assert_eq!(owners, state.index.claims.keys().map(|name| &**name).collect());
    let ever: BTreeSet<&str> = state.ec2.machines.values().map(|machine| &*machine.tags[names::NODE_CLAIM]).collect();
    assert_eq!(ever.len(), state.ec2.machines.len(), "a claim has had two instances");
}
