//! Nothing in the input is left out in silence.

use plimsoll_rig::manifests::*;
use serde_json::{Value, json};

use crate::{offline, plimsoll};

fn planned(workloads: &[Value]) -> (usize, String) {
    let outcome = offline("plan", &[&[roomy_region(), class(), pool("default", &["m5"])], workloads].concat(), &[]);
    let pods = outcome.json()["launch"]
        .as_array()
        .unwrap()
        .iter()
        .map(|launch| launch["pods"].as_array().unwrap().len())
        .sum();
    (pods, outcome.stderr)
}

#[test]
fn cron_jobs_rollouts_and_an_autoscalers_minimum_are_planned() {
    let web = |replicas| deployment("web", replicas, 100, 64);
    let job = json!({"spec": {"parallelism": 5, "template": web(1)["spec"]["template"]}});
    let cron = json!({"apiVersion": "batch/v1", "kind": "CronJob", "metadata": {"name": "nightly"}, "spec": {"jobTemplate": job}});
    let rollout = web(4)
        .with(json!({"apiVersion": "argoproj.io/v1alpha1", "kind": "Rollout", "spec": {"strategy": {"canary": {}}}}));
    let scaler = |kind| json!({"apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler", "metadata": {"name": "web"}, "spec": {"minReplicas": 7, "scaleTargetRef": {"kind": kind, "name": "web"}}});
    for (workloads, pods) in [
        (vec![cron.clone()], 5),
        (vec![cron.with(json!({"spec": {"suspend": true}}))], 0),
        (vec![rollout.clone()], 4),
        (vec![rollout, scaler("Rollout")], 7),
        (vec![web(2), scaler("Deployment")], 7),
        (vec![web(9), scaler("Deployment")], 9),
        (vec![web(2), scaler("StatefulSet")], 2),
    ] {
        assert_eq!(planned(&workloads).0, pods, "{workloads:?}");
    }
}

#[test]
fn other_kinds_are_counted_in_one_notice() {
    let other =
        |kind: &str, name: &str| json!({"apiVersion": "example.com/v1", "kind": kind, "metadata": {"name": name}});
    let (_, said) = planned(&[other("RayCluster", "a"), other("Service", "a"), other("Service", "b")]);
    assert!(said.contains("would make: 1 RayCluster, 2 Service\n"), "{said}");
}

#[test]
fn a_skipped_folder_is_named() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::create_dir(folder.path().join("teams")).unwrap();
    for file in ["class.json", "teams/web.json"] {
        std::fs::write(folder.path().join(file), class().to_string()).unwrap();
    }
    let said = plimsoll(&["plan", "-f", folder.path().to_str().unwrap()], "").stderr;
    assert!(said.contains("folders are skipped") && said.contains("teams"), "{said}");
}

#[test]
fn an_invalid_object_from_a_cluster_is_a_notice_and_one_written_by_hand_is_refused() {
    let broken = pool("broken", &["m5"]).with_disruption(json!({"consolidateAfter": "soon"}));
    offline("plan", &[class(), broken.clone()], &[]).assert_refused(&["consolidateAfter"]);
    let (pods, said) = planned(&[broken.with(json!({"metadata": {"uid": "1"}})), deployment("web", 1, 100, 64)]);
    assert!(pods == 1 && said.contains("NodePool broken: spec.disruption.consolidateAfter"), "{said}");
}

#[test]
fn a_workload_is_explained_by_a_pod_that_waits() {
    let objects = json!([class(), pool("default", &["m5.large"]), deployment("web", 2, 9000, 64)]);
    let said = plimsoll(&["explain", "workload", "web", "-f", "-"], objects.to_string()).stdout;
    assert!(said.starts_with("default/web has 2 pods, with 0 on nodes") && said.contains("It gets no node"), "{said}");
}

#[test]
fn an_invalid_service_gets_a_notice_and_stops_no_plan() {
    let spec = json!({"selector": {"matchLabels": {"app": "web"}}});
    let service = json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web"}, "spec": spec});
    let (pods, said) = planned(&[service, deployment("web", 1, 100, 64)]);
    assert!(pods == 1 && said.contains("Service web: spec.selector.matchLabels"), "{said}");
}
