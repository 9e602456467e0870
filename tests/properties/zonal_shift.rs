//! While AWS has shifted the cluster away from a zone, nothing there is launched or removed.

use plimsoll_cluster::Kind;
use plimsoll_controller::Settings;
use plimsoll_model::names;
use plimsoll_rig::manifests::*;
use serde_json::{Value, json};

use crate::Checked;
use crate::steps::*;

const ZONES: [&str; 3] = ["us-east-1a", "us-east-1b", "us-east-1c"];

/// A node in each zone, and then a shift away from the first.
fn shifted(pool: Value, zonal_shift: bool) -> Checked {
    let web = deployment("web", 3, 1500, 64).with_pod(spread("web", names::ZONE));
    let mut simulation = running_cluster([pool, web], Settings { zonal_shift, ..Settings::default() });
    simulation.world().ec2.shifted_zones = vec![ZONES[0].into()];
    wait(&mut simulation, 60);
    simulation
}

fn end(simulation: &Checked) {
    simulation.world().ec2.shifted_zones.clear();
}

#[test]
fn new_nodes_go_elsewhere_and_a_pod_that_needs_the_zone_waits() {
    let mut simulation = shifted(small(), true);
    assert!(told("ZonalShiftStarted", ZONES[0])(&simulation.world()));
    let pinned = deployment("pinned", 1, 1500, 64).with_pod(json!({"nodeSelector": {names::ZONE: ZONES[0]}}));
    for workload in [pinned, deployment("free", 4, 1500, 64)] {
        simulation.world().store.create(Kind::Deployment, workload).unwrap();
    }
    let in_zone = |simulation: &mut Checked| {
        wait(simulation, 600);
        let zones = labels(&simulation.world(), names::ZONE);
        (zones.iter().filter(|zone| *zone == ZONES[0]).count(), zones.len())
    };
    assert_eq!(in_zone(&mut simulation), (1, 7));
    assert!(simulation.world().happenings.iter().any(|event| event.message.contains("under a zonal shift")));
    end(&simulation);
    assert_eq!(in_zone(&mut simulation), (2, 8));
}

#[test]
fn an_empty_node_stays_there_but_only_with_the_setting() {
    for (is_on, left) in [(true, &ZONES[..1]), (false, &[])] {
        let mut simulation = shifted(small().with_disruption(json!({})), is_on);
        patch(&simulation, Kind::Deployment, "default/web", json!({"spec": {"replicas": 0}}));
        settles_at(&mut simulation, names::ZONE, left);
        end(&simulation);
        settles_at(&mut simulation, names::ZONE, &[]);
    }
}

#[test]
fn neither_expiry_nor_a_deletion_terminates_an_instance_there() {
    for is_deleted in [false, true] {
        let mut simulation = shifted(small().with_pod(json!({"expireAfter": "10m"})), true);
        patch(&simulation, Kind::Deployment, "default/web", json!({"spec": {"replicas": 0}}));
        let claims: Vec<_> = simulation.world().store.index.claims.keys().cloned().collect();
        for claim in claims.iter().filter(|_| is_deleted) {
            simulation.world().store.delete(Kind::NodeClaim, claim).unwrap();
        }
        settles_at(&mut simulation, names::ZONE, &ZONES[..1]);
        assert_eq!(simulation.world().ec2.running().count(), 1);
        end(&simulation);
        settles_at(&mut simulation, names::ZONE, &[]);
    }
}
