use plimsoll_rig::Rig;
use plimsoll_rig::manifests::*;

use crate::PLIMSOLL;

#[test]
fn a_hung_read_a_lost_template_and_instances_that_fail_a_batch_stop_nothing_else() {
    let mut rig =
        Rig::start(&cluster(roomy_region(), [pool("default", &["m5.large"]), deployment("web", 1, 1500, 64)]));
    rig.run_controller(PLIMSOLL, &["--subnet-refresh-interval=1s"]);
    rig.wait_for_running(1);
    rig.state().account.hanging = Some("DescribeNetworkInterfaces");
    rig.state().account.templates.clear();
    rig.scale("web", 6);
    rig.wait_for_running(6);
    assert_eq!(rig.state().ec2.machines.len(), 6);

    rig.stop_controller();
    rig.scale("web", 0);
    rig.wait_for_running(0);
    let protected = {
        let state = &mut *rig.state();
        state.ec2.machines.pop_last();
        state.account.hanging = None;
        state.account.protected = state.ec2.machines.keys().next().cloned();
        state.account.protected.clone()
    };
    rig.plane.kubectl(&["delete", "nodeclaims", "--all", "--wait=false"], "");
    rig.run_controller(PLIMSOLL, &["--disable-leader-election"]);
    rig.wait_until("all but the protected one go", |state| state.index.claims.len() == 1);
    let state = rig.state();
    assert_eq!(state.index.claims.values().next().unwrap().instance(), protected.as_deref());
    assert_eq!(state.ec2.running().count(), 1);
    assert!(state.account.largest_termination > 1);
}
