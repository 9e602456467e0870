//! The CustomResourceDefinitions.

use serde_json::{Map, Value, json};

use super::STRICTER;
use super::derive::{SPECS, visit};
use crate::Kind;

/// A heading, and the path of what is under it.
type Column = (&'static str, &'static str);

const GATED: [Kind; 2] = [Kind::NodeOverlay, Kind::CapacityBuffer];
const READY: Column = ("Ready", r#".status.conditions[?(@.type=="Ready")].status"#);

/// NodePolicy's, and those of Karpenter's kinds for a cluster that lacks them.
pub fn crds() -> impl Iterator<Item = (Kind, Value)> {
    SPECS.iter().filter(|(kind, _)| !GATED.contains(kind)).map(|(&kind, spec)| (kind, crd(kind, spec.clone())))
}

/// Those of the kinds that need a feature gate. The chart leaves them out.
pub fn gated_crds() -> impl Iterator<Item = (Kind, Value)> {
    GATED.into_iter().map(|kind| (kind, crd(kind, SPECS[&kind].clone())))
}

/// Those that `kubectl get` shows, and those that `-o wide` adds.
fn columns(kind: Kind) -> [&'static [Column]; 2] {
    match kind {
        Kind::NodePool => [
            &[("NodeClass", ".spec.template.spec.nodeClassRef.name"), ("Nodes", ".status.resources.nodes"), READY],
            &[("Weight", ".spec.weight"), ("CPU", ".status.resources.cpu"), ("Memory", ".status.resources.memory")],
        ],
        Kind::NodeClaim => [
            &[
                ("Type", r".metadata.labels.node\.kubernetes\.io/instance-type"),
                ("Capacity", r".metadata.labels.karpenter\.sh/capacity-type"),
                ("Zone", r".metadata.labels.topology\.kubernetes\.io/zone"),
                ("Node", ".status.nodeName"),
                READY,
            ],
            &[
                ("ImageID", ".status.imageID"),
                ("ID", ".status.providerID"),
                ("NodePool", r".metadata.labels.karpenter\.sh/nodepool"),
                ("NodeClass", ".spec.nodeClassRef.name"),
                ("Drifted", r#".status.conditions[?(@.type=="Drifted")].status"#),
            ],
        ],
        Kind::NodeClass => [&[READY], &[("Role", ".spec.role")]],
        Kind::NodeOverlay => [&[READY], &[("Weight", ".spec.weight")]],
        Kind::CapacityBuffer => [&[("Replicas", ".status.replicas")], &[]],
        _ => [
            &[
                ("Digest", ".status.shortDigest"),
                ("Hooks", ".status.hooks"),
                ("Mode", ".status.mode"),
                ("Pools", ".status.pools"),
                READY,
                ("Last Error", ".status.lastError"),
            ],
            &[],
        ],
    }
}

fn crd(kind: Kind, mut spec: Value) -> Value {
    visit(&mut spec, &drop_own_keywords);
    let (group, version) = kind.api_version().split_once('/').unwrap_or_default();
    let [usual, wide] = columns(kind);
    let usual = usual.iter().map(|(name, path)| json!({"name": name, "type": "string", "jsonPath": path}));
    let wide = wide.iter().map(|(name, path)| json!({"name": name, "type": "string", "jsonPath": path, "priority": 1}));
    let age = json!({"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"});
    let mut names = json!({"kind": kind.name(), "plural": kind.plural(), "singular": kind.name().to_lowercase(), "categories": ["karpenter"]});
    if kind == Kind::NodeClass {
        names["shortNames"] = json!(["ec2nc", "ec2ncs"]);
    }
    let status = json!({
        "description": "What the controller has found. Its conditions say what is wrong, if anything is.",
        "type": "object",
        "x-kubernetes-preserve-unknown-fields": true,
    });
    let mut subresources = json!({"status": {}});
    if kind == Kind::NodePool {
        subresources["scale"] = json!({"specReplicasPath": ".spec.replicas", "statusReplicasPath": ".status.nodes"});
    }
    let schema = json!({"description": spec["description"], "type": "object", "required": ["spec"], "properties": {"spec": spec, "status": status}});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{}.{group}", kind.plural())},
        "spec": {
            "group": group,
            "scope": if kind.is_namespaced() { "Namespaced" } else { "Cluster" },
            "names": names,
            "versions": [{
                "name": version,
                "served": true,
                "storage": true,
                "subresources": subresources,
                "additionalPrinterColumns": usual.chain([age]).chain(wide).collect::<Vec<_>>(),
                "schema": {"openAPIV3Schema": schema},
            }],
        },
    })
}

fn drop_own_keywords(schema: &mut Map<String, Value>) {
    schema.remove(STRICTER);
}
