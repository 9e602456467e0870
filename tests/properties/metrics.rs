//! What Karpenter's dashboards ask for.

use plimsoll_cluster::Kind;
use plimsoll_controller::{MetricDetail, Settings};
use plimsoll_model::cloud::{InstanceProblem, Interruption, InterruptionKind};
use plimsoll_rig::manifests::*;

use crate::steps::*;

fn after_a_drift(metric_detail: MetricDetail) -> String {
    let mut web = deployment("web", 1, 500, 64);
    web["spec"]["template"]["spec"]["containers"][0]["resources"]["limits"]["cpu"] = "750m".into();
    let objects = [pool("default", &["m5.large"]), web];
    let mut simulation = running_cluster(objects, Settings { metric_detail, ..Settings::default() });
    patch(&simulation, Kind::NodePool, "default", new_era());
    wait(&mut simulation, 600);
    simulation.metrics().render()
}

#[test]
fn each_series_has_its_labels_and_its_value() {
    let text = after_a_drift(MetricDetail::default());
    for (name, labels, value) in [
        ("nodepools_cost_total", r#"nodepool="default""#, Some(0.096)),
        ("nodeclaims_created_total", r#"reason="provisioned""#, Some(1.0)),
        ("nodeclaims_created_total", r#"reason="drifted""#, Some(1.0)),
        ("nodeclaims_terminated_total", r#"capacity_type="on-demand" zone="us-east-1"#, Some(1.0)),
        ("nodes_total_daemon_requests", r#"resource_type="cpu" arch="amd64" instance_family="m5""#, Some(0.125)),
        ("nodes_total_pod_limits", r#"resource_type="cpu""#, Some(0.75)),
        ("nodes_system_overhead", r#"resource_type="cpu""#, Some(0.07)),
        (
            "pods_state",
            r#"namespace="default" phase="Running" ready="true" deployments/web instance_type="m5.large""#,
            Some(1.0),
        ),
        ("voluntary_disruption_eligible_nodes", r#"reason="drifted""#, Some(0.0)),
        ("cloudprovider_instance_type_cpu_cores", r#""m5.large""#, Some(2.0)),
        ("cloudprovider_instance_type_offering_price_estimate", r#""m5.large" on-demand us-east-1a"#, Some(0.096)),
        ("nodeclaims_termination_duration_seconds_count", "", Some(1.0)),
        ("pods_startup_duration_seconds", r#"quantile="1""#, None),
        ("nodes_termination_duration_seconds", r#"quantile="0.5""#, None),
    ] {
        let is_wanted = |line: &&str| {
            line.starts_with(&format!("karpenter_{name}{{")) && labels.split(' ').all(|label| line.contains(label))
        };
        let line = text.lines().find(is_wanted).unwrap_or_else(|| panic!("no {name} with {labels}"));
        let found: f64 = line.rsplit(' ').next().unwrap().parse().unwrap();
        assert!(value.map_or(found > 0.0, |value| found == value), "{line}");
    }
}

#[test]
fn the_series_of_pods_and_offerings_can_be_turned_off() {
    let text = after_a_drift(MetricDetail { pods: false, offerings: false });
    assert!(text.contains("nodes_allocatable{") && !text.contains("pods_state") && !text.contains("instance_type_"));
}

#[test]
fn a_messages_wait_and_a_scheduled_event_are_counted_once() {
    let mut simulation = one_node(small(), []);
    {
        let world = &mut *simulation.world();
        let instances: Vec<String> = world.ec2.machines.keys().cloned().collect();
        world.ec2.problems.extend([(instances[0].clone(), InstanceProblem::Scheduled)]);
        let (kind, time) = (InterruptionKind::Rebalance, Some(world.now));
        world.queue.push(Interruption { kind, instances, receipt: String::new(), time });
    }
    wait(&mut simulation, 900);
    let text = simulation.metrics().render();
    for line in [r#"status_unhealthy_total{category="scheduled_event"} 1"#, "message_queue_duration_seconds_count 1"] {
        assert!(text.contains(&format!("{line}\n")), "no {line} in {text}");
    }
}
