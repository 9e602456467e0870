//! Each kind of object, cut down to the fields that Plimsoll reads.

mod budget;
mod buffer;
mod claim;
mod class;
mod class_hash;
mod class_spec;
mod default_spread;
mod device_class;
mod devices;
mod expressions;
mod meta;
mod node;
mod outline;
mod overlay;
mod pod;
mod pod_rules;
mod pod_spec;
mod policy;
mod pool;
mod pool_spec;
mod program;
mod region;
mod settings;
mod storage;
mod workload;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

pub use budget::*;
pub use buffer::*;
pub use claim::*;
pub use class::*;
pub use class_hash::RawHashes;
pub(crate) use class_spec::ClassSpec;
pub use default_spread::*;
pub use device_class::*;
pub use devices::*;
pub use meta::*;
pub use node::*;
pub use outline::*;
pub use overlay::*;
pub use pod::*;
pub use pod_spec::*;
pub use policy::*;
pub use pool::*;
pub use pool_spec::*;
pub use region::*;
pub use settings::*;
pub use storage::*;
pub use workload::*;

#[derive(Clone, Debug)]
pub struct Object<T> {
    /// Boxed, since a map that is filled in order leaves half of its room unused.
    pub meta: Box<Meta>,
    pub value: T,
}

impl<T> std::ops::Deref for Object<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

pub(crate) trait Read: Sized {
    /// An error starts with the path of the field at fault.
    fn read(json: &str) -> Result<(Meta, Self), String>;
}

/// The usual layout of an object.
#[derive(Deserialize)]
struct Parts<Spec, Status: Default = Ignored> {
    #[serde(default)]
    metadata: Meta,
    spec: Spec,
    #[serde(default)]
    status: Status,
}

#[derive(Default, Deserialize)]
struct Ignored {}

#[derive(Default, Deserialize)]
#[serde(default)]
struct OnlyConditions {
    conditions: Conditions,
}

fn parse<T: DeserializeOwned>(json: &str) -> Result<T, String> {
    // Tracking the path slows reading, so it is left for input that fails without it.
    serde_json::from_str(json).or_else(|_| {
        let mut value: Value = serde_json::from_str(json).map_err(|error| error.to_string())?;
        drop_nulls(&mut value);
        parse_value(&value, "")
    })
}

/// `within` is the path of `value` in its object.
fn parse_value<T: DeserializeOwned>(value: &Value, within: &str) -> Result<T, String> {
    serde_path_to_error::deserialize(value).map_err(|error| {
        let path = format!("{within}.{}", error.path());
        match path.trim_matches('.') {
            "" => error.inner().to_string(),
            path => format!("{path}: {}", error.inner()),
        }
    })
}

/// The fields that `T` can read, each by itself.
fn readable_fields<T: DeserializeOwned>(object: &Value) -> Value {
    let mut fields = object.as_object().cloned().unwrap_or_default();
    fields.retain(|name, field| T::deserialize(serde_json::json!({name: field})).is_ok());
    fields.into()
}

/// Kubernetes reads a null field as an absent one, and Helm writes many.
pub(crate) fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => {
            items.retain(|item| !item.is_null());
            items.iter_mut().for_each(drop_nulls);
        }
        _ => {}
    }
}

pub fn short_hash(value: &Value) -> String {
    use sha2::Digest;
    hex::encode(&sha2::Sha256::digest(value.to_string())[..8])
}
