//! Reads CronJobs, Argo Rollouts and HorizontalPodAutoscalers as the Jobs and Deployments that they come to.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::Kind;
use crate::manifest::Document;

pub const AUTOSCALER: &str = "HorizontalPodAutoscaler";

pub fn rewrite(documents: &mut [Document]) {
    let mut least: BTreeMap<[String; 3], u64> = BTreeMap::new();
    for scaler in documents.iter().filter(|document| document.kind == AUTOSCALER).map(Document::value) {
        let (spec, target) = (&scaler["spec"], &scaler["spec"]["scaleTargetRef"]);
        least.insert(
            key(&target["kind"], &scaler["metadata"]["namespace"], &target["name"]),
            spec["minReplicas"].as_u64().unwrap_or(1),
        );
    }
    for document in documents {
        let group = document.api_version.split('/').next().unwrap_or_default();
        let kind = match (group, document.kind.as_str()) {
            ("batch", "CronJob") => Kind::Job,
            ("argoproj.io", "Rollout") => Kind::Deployment,
            ("apps", "Deployment") if !least.is_empty() => Kind::Deployment,
            ("apps", "StatefulSet") if !least.is_empty() => Kind::StatefulSet,
            _ => continue,
        };
        let mut object = document.value();
        let metadata = &object["metadata"];
        let (least, is_stored) =
            (least.get(&key(&object["kind"], &metadata["namespace"], &metadata["name"])), metadata["uid"].is_string());
        let mut spec = object["spec"].clone();
        if kind == Kind::Job {
            // One from a cluster has Jobs of its own while it runs.
            let suspend = is_stored || spec["suspend"] == true;
            spec = spec["jobTemplate"]["spec"].clone();
            json_patch::merge(&mut spec, &json!({"suspend": suspend}));
        } else if let Some(&least) = least {
            // An autoscaler leaves a workload that is scaled to zero alone.
            let replicas = spec["replicas"].as_u64().unwrap_or(1);
            json_patch::merge(&mut spec, &json!({"replicas": if replicas == 0 { 0 } else { replicas.max(least) }}));
        }
        if spec["template"].is_object() {
            (object["apiVersion"], object["kind"], object["spec"]) =
                (kind.api_version().into(), kind.name().into(), spec);
            (document.api_version, document.kind, document.json) =
                (kind.api_version().into(), kind.name().into(), object.to_string());
        }
    }
}

fn key(kind: &Value, namespace: &Value, name: &Value) -> [String; 3] {
    [kind.as_str(), namespace.as_str().or(Some("default")), name.as_str()].map(|part| part.unwrap_or_default().into())
}
