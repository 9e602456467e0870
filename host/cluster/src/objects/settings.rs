//! Small objects that configure pods or the CNI.

use std::collections::BTreeMap;
use std::sync::Arc;

use base64::Engine;
use plimsoll_model::{Labels, ResourceList, Text};
use serde::Deserialize;

use super::pod_rules::WrittenToleration;
use super::{Meta, Parts, Read, parse};

/// Reads a kind whose fields stand beside `metadata`, with no `spec`.
macro_rules! read_without_spec {
    ($($kind:ty),+) => {$(
        impl Read for $kind {
            fn read(json: &str) -> Result<(Meta, Self), String> {
                Ok((super::MetaOnly::read(json)?.0, parse(json)?))
            }
        }
    )+};
}

/// Reads a kind of which only `spec` matters.
macro_rules! read_spec {
    ($($kind:ty),+) => {$(
        impl Read for $kind {
            fn read(json: &str) -> Result<(Meta, Self), String> {
                parse::<Parts<Self>>(json).map(|parts| (parts.metadata, parts.spec))
            }
        }
    )+};
}

read_without_spec!(ConfigMap, RuntimeClass, PriorityClass, super::StorageClass);
read_spec!(LimitRange, EniConfig, super::Volume, super::VolumeClaim, super::CsiNode, super::Attachment);
read_spec!(super::ResourceSlice, super::ResourceClaimTemplate);

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ConfigMap {
    #[serde(deserialize_with = "Text::map")]
    pub data: Labels,
    pub binary_data: BTreeMap<String, Bytes>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct Bytes(pub Arc<[u8]>);

impl TryFrom<String> for Bytes {
    type Error = String;

    fn try_from(mut text: String) -> Result<Self, String> {
        text.retain(|c| !c.is_ascii_whitespace());
        let bytes = base64::engine::general_purpose::STANDARD.decode(text);
        bytes.map(|bytes| Self(bytes.into())).map_err(|error| format!("it is not base64: {error}"))
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct LimitRange {
    limits: Vec<Limit>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Limit {
    #[serde(rename = "type")]
    kind: String,
    #[serde(deserialize_with = "ResourceList::unchecked")]
    default_request: ResourceList,
    #[serde(deserialize_with = "ResourceList::unchecked")]
    default: ResourceList,
    #[serde(deserialize_with = "ResourceList::unchecked")]
    max: ResourceList,
    #[serde(deserialize_with = "ResourceList::unchecked")]
    min: ResourceList,
}

impl LimitRange {
    /// What a container that names neither request nor limit is given. A later entry replaces an earlier one.
    pub fn default_requests(&self) -> impl Iterator<Item = (String, i64)> {
        let for_containers = self.limits.iter().filter(|limit| limit.kind == "Container");
        let lists = for_containers.flat_map(|limit| [&limit.min, &limit.max, &limit.default, &limit.default_request]);
        lists.flat_map(|list| list.0.clone())
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct RuntimeClass {
    pub(super) overhead: RuntimeOverhead,
    pub(super) scheduling: RuntimeScheduling,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct RuntimeOverhead {
    pub pod_fixed: ResourceList,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct RuntimeScheduling {
    #[serde(deserialize_with = "Text::map")]
    pub node_selector: Labels,
    pub tolerations: Vec<WrittenToleration>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PriorityClass {
    pub value: i32,
    pub global_default: bool,
}

#[derive(Clone, Debug, Deserialize)]
pub struct EniConfig {
    pub subnet: String,
}
