//! The chart's CRDs, under Helm and a real API server.

use plimsoll_cluster::Kind;
use plimsoll_rig::ControlPlane;
use plimsoll_rig::manifests::*;
use serde_json::{Value, json};

const RELEASED: &str = "tests/released/7547540/chart";
const CURRENT: &str = "deploy/chart";

/// Stand-ins for Karpenter's CRDs, told apart by a short name.
fn karpenters() -> String {
    let theirs = |(kind, crd): (Kind, Value)| {
        let metadata = json!({"annotations": {"controller-gen.kubebuilder.io/version": "v0.19.0"}});
        crd.with(json!({"metadata": metadata, "spec": {"names": {"shortNames": [format!("their-{}", kind.plural())]}}}))
    };
    let items: Vec<Value> =
        plimsoll_cluster::schema::crds().filter(|(kind, _)| *kind != Kind::NodePolicy).map(theirs).collect();
    json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string()
}

/// One line for each CRD, with these of its fields.
fn crds(plane: &ControlPlane, fields: &str) -> String {
    plane.kubectl(&["get", "crds", &format!("--output=jsonpath={{range .items[*]}}{fields}{{'\\n'}}{{end}}")], "")
}

fn living(plane: &ControlPlane) -> String {
    crds(plane, "{.metadata.name} {.metadata.uid} {.metadata.deletionTimestamp}")
}

#[test]
fn no_upgrade_rollback_or_uninstall_deletes_a_crd_that_was_replaced() {
    let plane = ControlPlane::bare();
    let replace = || plane.kubectl(&["replace", "--filename=-"], &karpenters());
    plane.install_chart(RELEASED, &[]);
    let before = living(&plane);
    assert_eq!(before.lines().count(), 4);
    for values in [&[][..], &["karpenterCRDs=false"]] {
        replace();
        for _ in 0..2 {
            plane.install_chart(CURRENT, values);
            assert_eq!(living(&plane), before);
            assert_eq!(
                crds(&plane, "{.spec.names.shortNames}").matches("their-").count(),
                3,
                "their schemas should stay"
            );
        }
    }
    for arguments in ["rollback plimsoll 2", "rollback plimsoll 1 --force-conflicts", "uninstall plimsoll"] {
        replace();
        plane.helm(&arguments.split(' ').collect::<Vec<_>>()).unwrap();
        assert_eq!(living(&plane), before, "after {arguments}");
    }

    let untouched = || {
        crds(&plane, "{.spec.group} {.metadata.resourceVersion}")
            .lines()
            .filter(|line| line.starts_with("karpenter"))
            .collect::<String>()
    };
    let theirs = untouched();
    plane.install_chart(CURRENT, &[]);
    plane.install_chart(CURRENT, &[]);
    assert_eq!(untouched(), theirs, "CRDs that were there first are not the chart's");

    plane.helm(&["uninstall", "plimsoll"]).unwrap();
    plane.kubectl(&["delete", "crds", "--all"], "");
    plane.install_chart(CURRENT, &["karpenterCRDs=false"]);
    plane.install_chart(CURRENT, &[]);
    let added = living(&plane);
    assert_eq!(added.lines().count(), 4);
    replace();
    plane.helm(&["rollback", "plimsoll", "1"]).unwrap();
    assert_eq!(living(&plane), added, "after a rollback to before they were added");
}

#[test]
fn the_upgraded_crds_refuse_what_cannot_work_and_keep_what_did() {
    let worked = ["c-no-size", "ok-class", "ok-pool", "p-consolidate-words", "p-ref-no-kind", "p-weight-500"];
    let plane = ControlPlane::bare();
    plane.install_chart(RELEASED, &[]);
    plane.await_crds();
    plane.apply(&[class(), pool("default", &["m5"])]);
    plane.install_chart(CURRENT, &[]);
    let has_defaults =
        || (plane.get("nodepool default")["spec"]["template"]["spec"]["expireAfter"] == "720h").then_some(());
    plimsoll_rig::poll(plimsoll_rig::TIMEOUT, has_defaults).expect("the new schema");

    let is_taken = |(_, object): &(String, Value)| {
        plane.try_kubectl(&["create", "--dry-run=server", "--filename=-"], &object.to_string()).is_ok()
    };
    let taken: Vec<String> = fixtures("invalid").into_iter().filter(is_taken).map(|(name, _)| name).collect();
    assert_eq!(taken, worked);
    assert_eq!(
        plane.get("ec2nodeclass default")["spec"],
        class()["spec"],
        "the first release would take a default for drift"
    );
    assert!(plane.kubectl(&["get", "ec2nc", "--output=wide"], "").contains("ROLE"));
}
