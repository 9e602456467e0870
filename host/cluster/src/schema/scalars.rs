//! Schemas for values that have a syntax of their own.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde_json::json;

use super::constrain;

pub const QUANTITY: &str = r"^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([numkMGTPE]|[KMGTPE]i|[eE][-+]?[0-9]+)?$";
pub const LABEL_KEY: &str = r"^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-\w.]*[A-Za-z0-9])?$";
pub const LABEL_VALUE: &str = r"^([A-Za-z0-9]([-\w.]*[A-Za-z0-9])?)?$";
/// As Go writes one, in words, as a clock time, or in ISO 8601.
const DURATION: &str = r"^(Never|0|\+?([0-9][0-9.,]*\s*[hmsnuµ][a-z]*,?\s*)+|[0-9]+:[0-9:.,]+|\+?[Pp][Tt].+)$";

macro_rules! schema_only {
    ($(#[$comment:meta])* $name:ident $schema:tt) => {
        $(#[$comment])*
        pub enum $name {}

        impl JsonSchema for $name {
            fn schema_name() -> Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!($schema)
            }
        }
    };
}

schema_only!(Quantity {"x-kubernetes-int-or-string": true, "pattern": QUANTITY});
schema_only!(
    /// A count or a percentage.
    Share {"x-kubernetes-int-or-string": true, "pattern": "^([0-9]+|0*(100|[0-9]?[0-9])%)$", "x-karpenter": {"type": "string"}}
);
schema_only!(
    /// An object whose reader checks it.
    Open {"type": "object", "x-kubernetes-preserve-unknown-fields": true}
);

pub fn period(schema: &mut Schema) {
    constrain(schema, json!({"pattern": DURATION}), json!({"pattern": "^(Never|([0-9]+[hms])+)$"}));
}
