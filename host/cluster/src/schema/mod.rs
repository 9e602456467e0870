//! The schemas of the kinds that people write, derived from the types that read them. The CRDs are made from these,
//! and manifests are checked against them.
//!
//! A schema refuses what can't work. What Karpenter refuses besides is in its [`STRICTER`] part, which no CRD has and
//! which gets a notice offline.

pub(crate) mod class_rules;
mod crds;
mod derive;
pub(crate) mod pool_rules;
pub(crate) mod scalars;
mod shapes;
mod strays;
mod validate;

use schemars::Schema;
use serde_json::{Value, json};

pub use crds::{crds, gated_crds};

use crate::Kind;

const STRICTER: &str = "x-karpenter";
const RULES: &str = "x-kubernetes-validations";

/// One sentence for each field that is misspelt or misplaced, or that a CRD would refuse.
pub fn remarks(kind: Kind, json: &str, is_stored: bool) -> Vec<String> {
    let object = shapes::SHAPES.contains_key(&kind).then(|| serde_json::from_str(json).ok());
    let mut object: Value = object.flatten().unwrap_or_default();
    crate::objects::drop_nulls(&mut object);
    let mut remarks = strays::remarks(kind, &object);
    // Claims are many, and those that a cluster holds were written by a controller.
    if let Some(schema) = derive::SPECS.get(&kind).filter(|_| !is_stored || kind != Kind::NodeClaim) {
        remarks.extend(validate::refusals(schema, &object["spec"]));
    }
    remarks
}

/// Merges these into a derived schema.
fn constrain(schema: &mut Schema, always: Value, stricter: Value) {
    let mut merged = schema.as_value().clone();
    json_patch::merge(&mut merged, &always);
    json_patch::merge(&mut merged, &json!({STRICTER: stricter}));
    if let Ok(merged) = merged.try_into() {
        *schema = merged;
    }
}

fn rule(expression: impl AsRef<str>, message: &str) -> Value {
    json!({"rule": expression.as_ref(), "message": message})
}
