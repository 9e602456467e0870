//! NodePolicies.

use std::path::PathBuf;

use plimsoll_model::policy::{Combine, Mode, OnFailure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Conditions, Meta, OnlyConditions, Parts, Read, parse};

const ONE_SOURCE: &str = "exactly one of builtin, configMap, file and oci is needed";

#[derive(Clone, Debug)]
pub struct NodePolicy {
    pub spec: NodePolicySpec,
    pub conditions: Conditions,
}

/// A Wasm module with its settings. A NodePool uses it by naming it in the annotation plimsoll.sh/policies.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct NodePolicySpec {
    /// Where the module is: exactly one of builtin, configMap, file and oci.
    #[schemars(with = "WrittenModule", extend("x-kubernetes-validations" = [{
        "rule": "[has(self.builtin), has(self.configMap), has(self.file), has(self.oci)].exists_one(given, given)",
        "message": ONE_SOURCE,
    }]))]
    pub module: ModuleReference,
    /// Settings of the module's own, which it checks as it loads.
    #[serde(default)]
    #[schemars(with = "crate::schema::scalars::Open")]
    pub settings: Map<String, Value>,
    /// In Shadow its answers are compared with those in force, and never acted on.
    #[serde(default)]
    pub mode: Mode,
    /// When it fails, either the built-in answers or the pool launches nothing. A veto that fails always keeps nodes.
    #[serde(default)]
    pub on_failure: OnFailure,
    /// With Chain it is given the answer of the policy before it, in overhead, offering-price and the rankers.
    #[serde(default)]
    pub combine: Combine,
    /// ConfigMaps whose entries the module is given. A change to them is loaded with no swap and no drift.
    #[serde(default)]
    #[schemars(length(max = 16))]
    pub data_from: Vec<DataSource>,
    /// Whether a change to the module or its settings replaces the nodes of its pools.
    #[serde(default)]
    pub drift_nodes: bool,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "WrittenModule")]
pub struct ModuleReference {
    pub source: ModuleSource,
    pub sha256: Option<String>,
}

/// Where some of the data is.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct DataSource {
    /// All the entries of its data are read. Where two ConfigMaps have the same key, the later one counts.
    config_map: ConfigMapName,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ConfigMapName {
    /// A namespace whose ConfigMaps the controller may watch.
    namespace: String,
    /// The ConfigMap's name.
    name: String,
}

impl DataSource {
    /// As `namespace/name`.
    pub fn config_map(&self) -> String {
        format!("{}/{}", self.config_map.namespace, self.config_map.name)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ModuleSource {
    Builtin(String),
    /// `config_map` is `namespace/name`.
    ConfigMap {
        config_map: String,
        key: String,
    },
    File(PathBuf),
    Oci(String),
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct WrittenModule {
    /// A module that Plimsoll carries: a hook's default, such as zone-spread, or one of the library, such as spot-share.
    builtin: Option<String>,
    /// An entry in a ConfigMap's binaryData, plain or gzipped.
    config_map: Option<ConfigMapKey>,
    /// A path in the controller's container, such as that of a mounted ConfigMap.
    file: Option<PathBuf>,
    /// An artifact in an OCI registry, by tag or digest. A tag is followed when it moves.
    oci: Option<String>,
    /// The module is refused unless it has this SHA-256.
    sha256: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ConfigMapKey {
    /// A namespace whose ConfigMaps the controller may watch.
    namespace: String,
    /// The ConfigMap's name.
    name: String,
    /// The entry's name.
    key: String,
}

impl TryFrom<WrittenModule> for ModuleReference {
    type Error = &'static str;

    fn try_from(written: WrittenModule) -> Result<Self, Self::Error> {
        let source = match (written.builtin, written.config_map, written.file, written.oci) {
            (Some(name), None, None, None) => ModuleSource::Builtin(name),
            (None, Some(ConfigMapKey { namespace, name, key }), None, None) => {
                ModuleSource::ConfigMap { config_map: format!("{namespace}/{name}"), key }
            }
            (None, None, Some(path), None) => ModuleSource::File(path),
            (None, None, None, Some(reference)) => ModuleSource::Oci(reference),
            _ => return Err(ONE_SOURCE),
        };
        Ok(Self { source, sha256: written.sha256 })
    }
}

impl Read for NodePolicy {
    fn read(json: &str) -> Result<(Meta, Self), String> {
        parse::<Parts<NodePolicySpec, OnlyConditions>>(json)
            .map(|Parts { metadata, spec, status }| (metadata, Self { spec, conditions: status.conditions }))
    }
}
