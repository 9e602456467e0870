//! Turns the types' JSON Schemas into the structural form that Kubernetes takes.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::{Map, Value, json};

use crate::Kind;
use crate::objects::{BufferSpec, ClassSpec, NodePolicySpec, NodeSpec, OverlaySpec, PoolSpec};

pub static SPECS: LazyLock<BTreeMap<Kind, Value>> = LazyLock::new(|| {
    let mut class = of::<ClassSpec>();
    // The first release hashes a class's raw JSON, and is still running when an upgrade changes the CRD.
    visit(&mut class, &|schema| drop(schema.remove("default")));
    BTreeMap::from([
        (Kind::NodePool, of::<PoolSpec>()),
        (Kind::NodeClaim, of::<NodeSpec>()),
        (Kind::NodeClass, class),
        (Kind::NodeOverlay, of::<OverlaySpec>()),
        (Kind::CapacityBuffer, of::<BufferSpec>()),
        (Kind::NodePolicy, of::<NodePolicySpec>()),
    ])
});

fn of<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::draft2020_12().with(|settings| settings.inline_subschemas = true);
    let mut schema = settings.into_generator().into_root_schema_for::<T>().to_value();
    visit(&mut schema, &make_structural);
    schema
}

/// Changes a schema, and then each one inside it.
pub fn visit(schema: &mut Value, change: &impl Fn(&mut Map<String, Value>)) {
    let Value::Object(schema) = schema else { return };
    change(schema);
    for (keyword, inner) in schema {
        match (keyword.as_str(), inner) {
            ("properties", Value::Object(fields)) => {
                for field in fields.values_mut() {
                    visit(field, change);
                }
            }
            ("items" | "additionalProperties", inner) => visit(inner, change),
            _ => {}
        }
    }
}

/// Gives it one type and no alternatives. An optional field is just one that isn't required.
fn make_structural(schema: &mut Map<String, Value>) {
    if let Some(Value::Object(present)) = schema.remove("anyOf").map(|mut either| either[0].take()) {
        for (keyword, value) in present {
            schema.entry(keyword).or_insert(value);
        }
    }
    if let Some(Value::Array(variants)) = schema.remove("oneOf") {
        let names =
            |variant: &Value| variant["enum"].as_array().cloned().unwrap_or_else(|| vec![variant["const"].clone()]);
        schema.extend([("type".into(), json!("string")), ("enum".into(), variants.iter().flat_map(names).collect())]);
    }
    if let Some(kind) = schema.get_mut("type").filter(|kind| kind.is_array()) {
        *kind = kind[0].take();
    }
    if let Some(Value::Array(names)) = schema.get_mut("enum") {
        names.retain(|name| !name.is_null());
    }
    if let Some(Value::String(description)) = schema.get_mut("description") {
        *description = description.replace('\n', " ");
    }
    let unset = [json!(null), json!(false), json!(0), json!(""), json!([]), json!({})];
    schema.retain(|keyword, value| match keyword.as_str() {
        "$schema" | "title" | "format" => false,
        "additionalProperties" => value.is_object(),
        "default" => !unset.contains(value),
        _ => true,
    });
}
