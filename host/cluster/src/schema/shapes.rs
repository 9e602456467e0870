//! The names of each kind's fields, by which a stray one is found.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde_json::Value;

use self::Shape::Any;
use super::derive::SPECS;
use crate::Kind;

#[derive(Clone)]
pub enum Shape {
    List(Box<Shape>),
    Fields(Vec<Field>),
    /// It has no fields with fixed names.
    Any,
}

#[derive(Clone)]
pub struct Field {
    pub name: &'static str,
    pub shape: Shape,
}

/// Of each kind's `spec`.
pub static SHAPES: LazyLock<BTreeMap<Kind, Shape>> = LazyLock::new(|| {
    let workloads = [Kind::Deployment, Kind::ReplicaSet, Kind::StatefulSet, Kind::DaemonSet, Kind::Job]
        .map(|kind| (kind, workload()));
    let own = SPECS.iter().map(|(kind, schema)| (*kind, of_schema(schema)));
    workloads.into_iter().chain(own).chain([(Kind::Pod, pod())]).collect()
});

fn of_schema(schema: &'static Value) -> Shape {
    let field = |(name, inner): (&'static String, &'static Value)| Field { name, shape: of_schema(inner) };
    match (schema["properties"].as_object(), schema.get("items")) {
        (Some(known), _) => Shape::Fields(known.iter().map(field).collect()),
        (None, Some(item)) => list(of_schema(item)),
        (None, None) => Any,
    }
}

/// Each entry lists names that share a shape.
fn fields<const N: usize>(entries: [(&'static str, Shape); N]) -> Shape {
    let field = |name, shape: &Shape| Field { name, shape: shape.clone() };
    Shape::Fields(
        entries.iter().flat_map(|(names, shape)| names.split_whitespace().map(|name| field(name, shape))).collect(),
    )
}

fn list(item: Shape) -> Shape {
    Shape::List(item.into())
}

/// Of Kubernetes' own kinds, only what scheduling reads is described in depth.
fn pod() -> Shape {
    let resources = fields([("requests limits claims", Any)]);
    let container = fields([
        ("resources", resources.clone()),
        ("name image ports restartPolicy env envFrom args command securityContext", Any),
    ]);
    let rules = fields([(
        "requiredDuringSchedulingIgnoredDuringExecution preferredDuringSchedulingIgnoredDuringExecution",
        Any,
    )]);
    let spread = "maxSkew topologyKey whenUnsatisfiable labelSelector minDomains matchLabelKeys nodeAffinityPolicy nodeTaintsPolicy";
    fields([
        ("containers initContainers", list(container)),
        ("resources", resources),
        ("affinity", fields([("nodeAffinity podAffinity podAntiAffinity", rules)])),
        ("topologySpreadConstraints", list(fields([(spread, Any)]))),
        ("tolerations", list(fields([("key operator value effect tolerationSeconds", Any)]))),
        ("nodeName nodeSelector hostNetwork overhead priority priorityClassName runtimeClassName volumes", Any),
        ("terminationGracePeriodSeconds restartPolicy securityContext resourceClaims", Any),
    ])
}

fn workload() -> Shape {
    fields([
        ("template", fields([("metadata", Any), ("spec", pod())])),
        ("replicas selector parallelism completions suspend volumeClaimTemplates", Any),
    ])
}
