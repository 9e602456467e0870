//! NodePolicies.

use std::path::PathBuf;

use plimsoll_model::policy::{Mode, OnFailure};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::{Conditions, Meta, Parts, Read, parse};

#[derive(Clone, Debug)]
pub struct NodePolicy {
    pub spec: NodePolicySpec,
    pub conditions: Conditions,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    conditions: Conditions,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct NodePolicySpec {
    pub module: ModuleReference,
    #[serde(default)]
    pub settings: Map<String, Value>,
    #[serde(default)]
    pub mode: Mode,
    #[serde(default)]
    pub on_failure: OnFailure,
    #[serde(default)]
    pub drift_nodes: bool,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "WrittenModule")]
pub struct ModuleReference {
    pub source: ModuleSource,
    pub sha256: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ModuleSource {
    Builtin(String),
    /// `config_map` is `namespace/name`.
    ConfigMap {
        config_map: String,
        key: String,
    },
    File(PathBuf),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct WrittenModule {
    builtin: Option<String>,
    config_map: Option<ConfigMapKey>,
    file: Option<PathBuf>,
    sha256: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ConfigMapKey {
    namespace: String,
    name: String,
    key: String,
}

impl TryFrom<WrittenModule> for ModuleReference {
    type Error = &'static str;

    fn try_from(written: WrittenModule) -> Result<Self, Self::Error> {
        let source = match (written.builtin, written.config_map, written.file) {
            (Some(name), None, None) => ModuleSource::Builtin(name),
            (None, Some(ConfigMapKey { namespace, name, key }), None) => {
                ModuleSource::ConfigMap { config_map: format!("{namespace}/{name}"), key }
            }
            (None, None, Some(path)) => ModuleSource::File(path),
            _ => return Err("exactly one of builtin, configMap and file is needed"),
        };
        Ok(Self { source, sha256: written.sha256 })
    }
}

impl Read for NodePolicy {
    fn read(json: &str) -> Result<(Meta, Self), String> {
        parse::<Parts<NodePolicySpec, Status>>(json)
            .map(|Parts { metadata, spec, status }| (metadata, Self { spec, conditions: status.conditions }))
    }
}
