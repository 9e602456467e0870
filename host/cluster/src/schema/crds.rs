//! The CustomResourceDefinitions.

use serde_json::{Map, Value, json};

use super::Shape;
use super::kinds::SPECS;
use crate::Kind;

const READY: (&str, &str) = ("Ready", r#".status.conditions[?(@.type=="Ready")].status"#);

/// NodePolicy's, and those of Karpenter's kinds for a cluster that lacks them.
pub fn crds() -> [(Kind, Value); 4] {
    let claim = [
        ("Type", r".metadata.labels.node\.kubernetes\.io/instance-type"),
        ("Capacity", r".metadata.labels.karpenter\.sh/capacity-type"),
        ("Zone", r".metadata.labels.topology\.kubernetes\.io/zone"),
        ("Node", ".status.nodeName"),
        READY,
    ];
    let policy = [
        ("Digest", ".status.shortDigest"),
        ("Hooks", ".status.hooks"),
        ("Mode", ".status.mode"),
        ("Pools", ".status.pools"),
        READY,
        ("Last Error", ".status.lastError"),
    ];
    let pool = [("NodeClass", ".spec.template.spec.nodeClassRef.name"), ("Nodes", ".status.resources.nodes"), READY];
    [(Kind::NodePool, &pool[..]), (Kind::NodeClaim, &claim), (Kind::NodeClass, &[READY]), (Kind::NodePolicy, &policy)]
        .map(|(kind, columns)| (kind, crd(kind, columns)))
}

fn crd(kind: Kind, columns: &[(&str, &str)]) -> Value {
    let (group, version) = kind.api_version().split_once('/').unwrap_or_default();
    let columns = columns.iter().map(|(name, path)| json!({"name": name, "type": "string", "jsonPath": path}));
    let columns: Vec<Value> =
        columns.chain([json!({"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"})]).collect();
    let properties = json!({"spec": schema(&SPECS[&kind]), "status": schema(&Shape::Any)});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{}.{group}", kind.plural())},
        "spec": {
            "group": group,
            "scope": "Cluster",
            "names": {"kind": kind.name(), "plural": kind.plural(), "singular": kind.name().to_lowercase(), "categories": ["karpenter"]},
            "versions": [{
                "name": version,
                "served": true,
                "storage": true,
                "subresources": {"status": {}},
                "additionalPrinterColumns": columns,
                "schema": {"openAPIV3Schema": {"type": "object", "required": ["spec"], "properties": properties}},
            }],
        },
    })
}

fn schema(shape: &Shape) -> Value {
    match shape {
        Shape::Text => json!({"type": "string"}),
        Shape::Integer => json!({"type": "integer"}),
        Shape::Boolean => json!({"type": "boolean"}),
        Shape::Amount => json!({"x-kubernetes-int-or-string": true}),
        Shape::Choice(values) => json!({"type": "string", "enum": values}),
        Shape::List(item) => json!({"type": "array", "items": schema(item)}),
        Shape::Map(value) => json!({"type": "object", "additionalProperties": schema(value)}),
        Shape::Any => json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true}),
        Shape::Fields(fields) => {
            let properties: Map<String, Value> =
                fields.iter().map(|field| (field.name.into(), schema(&field.shape))).collect();
            let required: Vec<&str> = fields.iter().filter(|field| field.required).map(|field| field.name).collect();
            let mut object = json!({"type": "object", "properties": properties});
            if !required.is_empty() {
                object["required"] = json!(required);
            }
            object
        }
    }
}
