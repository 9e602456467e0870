//! The little that is kept of an object that can't be read, or that is another controller's.

use serde::Deserialize;
use serde_json::Value;

use super::{ClassReference, Conditions, Meta, drop_nulls, readable_fields};

#[derive(Clone, Debug, Default)]
pub struct Outline {
    pub meta: Meta,
    /// Of a Node or a NodeClaim. Each is empty if it has none.
    pub provider_id: String,
    pub node_name: String,
    /// Of a NodePool or a NodeClaim.
    pub class: Option<ClassReference>,
    pub conditions: Conditions,
}

impl Outline {
    pub(crate) fn of(json: &str) -> Self {
        let mut object: Value = serde_json::from_str(json).unwrap_or_default();
        drop_nulls(&mut object);
        let first = |paths: [&str; 2]| paths.iter().find_map(|path| object.pointer(path));
        let text = |paths| first(paths).and_then(Value::as_str).unwrap_or_default().to_owned();
        let class = first(["/spec/nodeClassRef", "/spec/template/spec/nodeClassRef"]);
        Self {
            meta: Meta::deserialize(readable_fields::<Meta>(&object["metadata"])).unwrap_or_default(),
            provider_id: text(["/spec/providerID", "/status/providerID"]),
            node_name: text(["/spec/nodeName", "/status/nodeName"]),
            class: class.and_then(|class| ClassReference::deserialize(class).ok()),
            conditions: Conditions::deserialize(&object["status"]["conditions"]).unwrap_or_default(),
        }
    }
}
