//! What reaches EC2 through the SDK and the shipped IAM policy, and what a snapshot keeps of it.

use plimsoll_model::{InterfaceKind, names};
use plimsoll_rig::manifests::*;
use plimsoll_rig::{ControlPlane, Rig};
use serde_json::json;

use crate::PLIMSOLL;

#[test]
fn a_classs_settings_and_a_pods_enclave_reach_the_instance() {
    let [region, class] = placed("partition", 2);
    let settings = with_efa_only().with(json!({"ipPrefixCount": 2, "cpuOptions": {"nestedVirtualization": "enabled"}}));
    let objects = [
        region,
        class.with(json!({"spec": settings})),
        pool("default", &["m5.large", "m8i.48xlarge"]),
        overlay("enclaves", "m8i.48xlarge", json!({"capacity": {names::SANDBOX: "1"}})),
        asking_for("signer", names::SANDBOX).with_pod(json!({"nodeSelector": {names::PARTITION: "2"}})),
    ];
    let daemons = system_daemons(&[("ENABLE_PREFIX_DELEGATION", "true")]);
    let mut rig = Rig::on(ControlPlane::with_gated_kinds(), &[&objects[..], &daemons].concat());
    rig.run_controller(PLIMSOLL, &["--feature-gates=NodeOverlay=true"]);
    rig.wait_for_running(1);
    let snapshot = String::from_utf8(rig.command(PLIMSOLL).arg("snapshot").output().unwrap().stdout).unwrap();
    assert!(snapshot.contains("strategy: partition"), "{snapshot}");
    let state = rig.state();
    let [machine] = &Vec::from_iter(state.ec2.machines.values())[..] else { panic!("one node should do") };
    let template = &machine.template;
    assert!(template.interfaces.iter().map(|each| each.kind).eq([InterfaceKind::Interface, InterfaceKind::EfaOnly]));
    assert_eq!((template.prefixes, template.nested_virtualization, template.enclaves), (2, Some(true), true));
    assert_eq!(template.placement.as_ref().map(|own| (&*own.group, own.partition)), Some(("pg-0123abcd", Some(2))));
}

#[test]
fn only_a_shift_that_is_applied_closes_its_zone() {
    let mut region = region(&[("a", 16, 60_000), ("b", 24, 250)]);
    for (index, id) in ["use1-az4", "use1-az6"].into_iter().enumerate() {
        region["spec"]["subnets"][index]["zoneID"] = id.into();
    }
    let mut rig = Rig::start(&cluster(region, [pool("default", &["m5.large"]), deployment("web", 0, 1500, 64)]));
    rig.state().ec2.shifted_zones = vec!["us-east-1a".into()];
    rig.run_controller(PLIMSOLL, &["--enable-zonal-shift"]);
    assert!(rig.wait_for_events("ZonalShiftStarted")[0].contains("us-east-1a"));
    rig.scale("web", 3);
    rig.wait_for_running(3);
    assert_eq!(rig.state().subnets_of("default"), ["subnet-b"; 3]);

    let taken = rig.command(PLIMSOLL).args(["snapshot", "--zonal-shifts-of=rig"]).output().unwrap();
    let (text, errors) = (String::from_utf8(taken.stdout).unwrap(), String::from_utf8(taken.stderr).unwrap());
    let listed = text.lines().skip_while(|line| !line.contains("shiftedZones:")).skip(1).map(str::trim);
    assert!(listed.take_while(|line| line.starts_with("- ")).eq(["- us-east-1a"]), "{errors}{text}");
}
