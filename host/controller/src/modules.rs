//! Finds a NodePolicy's module and loads it. `plan` and the controller share this.

use std::io::{Read, Write};
use std::path::Path;
use std::sync::Arc;

use base64::Engine;
use plimsoll_cluster::Index;
use plimsoll_cluster::objects::{ConfigMap, ModuleSource, NodePolicySpec};
use plimsoll_model::{Artifact, Labels};
use plimsoll_sandbox::{Data, LoadError, Policy, PolicySet, PolicySpec, Runtime, limits};

/// A module as it was found.
#[derive(Clone, Default, PartialEq)]
pub struct Stored {
    /// `None` for a built-in.
    pub bytes: Option<Arc<[u8]>>,
    /// The fingerprint of the key that signed it, where that was checked.
    pub signer: Option<String>,
}

impl From<Arc<[u8]>> for Stored {
    fn from(bytes: Arc<[u8]>) -> Self {
        Self { bytes: Some(bytes), signer: None }
    }
}

impl From<Artifact> for Stored {
    fn from(artifact: Artifact) -> Self {
        Self { bytes: Some(artifact.module), signer: artifact.signer }
    }
}

/// A NodePolicy's spec and module.
pub type Version = (NodePolicySpec, Stored);

/// `outside` gives a module that is in a file or a registry. An error starts with the path of the field at fault.
pub fn fetch(
    index: &Index,
    source: &ModuleSource,
    outside: impl FnOnce() -> Result<Stored, String>,
) -> Result<Stored, String> {
    let found = match source {
        ModuleSource::Builtin(_) => Ok(Stored::default()),
        ModuleSource::ConfigMap { config_map, key } => {
            let found = config_map_in(index, config_map).map_err(|why| format!("spec.module.configMap: {why}"))?;
            let missing = || format!("spec.module.configMap.key: {config_map} has no {key} in its binaryData");
            Ok(found.binary_data.get(key).ok_or_else(missing)?.0.clone().into())
        }
        ModuleSource::File(_) | ModuleSource::Oci(_) => outside(),
    };
    found.map_err(|error| format!("{}: {error}", field(source)))
}

fn field(source: &ModuleSource) -> String {
    match source {
        ModuleSource::File(path) => format!("spec.module.file: {}", path.display()),
        ModuleSource::Oci(reference) => format!("spec.module.oci: {reference}"),
        ModuleSource::Builtin(_) | ModuleSource::ConfigMap { .. } => "spec.module".into(),
    }
}

fn config_map_in<'a>(index: &'a Index, key: &str) -> Result<&'a ConfigMap, String> {
    if let Some(why) = index.unwatchable.get(key) {
        return Err(format!("{key} can't be watched: {why}"));
    }
    index.config_maps.get(key).map(|found| &found.value).ok_or_else(|| format!("there is no ConfigMap {key}"))
}

/// The entries of a NodePolicy's `dataFrom`. An error starts with the path of the field at fault.
pub fn data(index: &Index, spec: &NodePolicySpec) -> Result<Data, String> {
    let mut entries = Labels::new();
    for (number, source) in spec.data_from.iter().enumerate() {
        let found = config_map_in(index, &source.config_map());
        entries.extend(found.map_err(|why| format!("spec.dataFrom[{number}].configMap: {why}"))?.data.clone());
    }
    Ok(Data::new(entries))
}

/// Reads no more than it takes to tell that a module is too large. For executors and commands, not for the core.
pub fn read_file(path: &Path) -> std::io::Result<Arc<[u8]>> {
    // Opening a pipe or a device could block for ever.
    if !path.metadata()?.is_file() {
        return Err(std::io::Error::other("it is not a regular file"));
    }
    let mut bytes = Vec::new();
    std::fs::File::open(path)?.take(limits::MODULE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes.into())
}

/// The ConfigMap that holds a NodePolicy's last good version, and the module's key in it.
pub fn last_good_copy(namespace: &str, policy: &str) -> (String, &'static str) {
    (format!("{namespace}/plimsoll-policy-{policy}"), "module.wasm.gz")
}

/// A module as a ConfigMap's `binaryData` holds it: gzipped, in base64.
pub fn for_config_map(module: &[u8]) -> String {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
    let gzipped = match module.starts_with(&[0x1f, 0x8b]) {
        true => module.to_vec(),
        false => encoder.write_all(module).and_then(|()| encoder.finish()).unwrap_or_default(),
    };
    base64::engine::general_purpose::STANDARD.encode(gzipped)
}

/// Compiles, configures and trial-calls a module. Blocks while it does. An error starts with the field at fault.
pub fn load(
    runtime: &Runtime,
    set: &PolicySet,
    name: &str,
    (written, stored): &Version,
    data: Data,
) -> Result<Arc<Policy>, String> {
    let NodePolicySpec { mode, on_failure, combine, drift_nodes, .. } = *written;
    let spec = PolicySpec { settings: written.settings.clone(), mode, on_failure, combine, drift_nodes, data };
    let pin = written.module.sha256.as_deref();
    let loaded = match &written.module.source {
        ModuleSource::Builtin(builtin) => set.configure_builtin(runtime, name, builtin, spec, pin),
        _ => runtime
            .compile(stored.bytes.as_deref().unwrap_or_default(), pin)
            .and_then(|module| Policy::load(name, module, spec)),
    };
    loaded.map_err(|error| match error {
        LoadError::Settings(_) => format!("spec.settings: {error}"),
        LoadError::Data(_) | LoadError::TooMuchData | LoadError::UnreadData => format!("spec.dataFrom: {error}"),
        _ => format!("{}: {error}", field(&written.module.source)),
    })
}
