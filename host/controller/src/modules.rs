//! Finds a NodePolicy's module and loads it. `plan` and the controller share this.

use std::fmt::Display;
use std::io::{Read, Write};
use std::path::Path;
use std::sync::Arc;

use base64::Engine;
use plimsoll_cluster::Index;
use plimsoll_cluster::objects::{ModuleSource, NodePolicySpec};
use plimsoll_sandbox::{Policy, PolicySet, PolicySpec, Runtime, limits};

/// A module as it is stored. `None` for a built-in.
pub type Stored = Option<Arc<[u8]>>;

/// A NodePolicy's spec and module.
pub type Version = (NodePolicySpec, Stored);

/// An error starts with the path of the field at fault.
pub fn fetch<E: Display>(
    index: &Index,
    source: &ModuleSource,
    read_file: impl FnOnce(&Path) -> Result<Arc<[u8]>, E>,
) -> Result<Stored, String> {
    match source {
        ModuleSource::Builtin(_) => Ok(None),
        ModuleSource::ConfigMap { config_map, key } => {
            if let Some(why) = index.unwatchable.get(config_map) {
                return Err(format!("spec.module.configMap: {config_map} can't be watched: {why}"));
            }
            let found = index.config_maps.get(config_map.as_str());
            let found = found.ok_or_else(|| format!("spec.module.configMap: there is no ConfigMap {config_map}"))?;
            let bytes = found.binary_data.get(key);
            let bytes = bytes
                .ok_or_else(|| format!("spec.module.configMap.key: {config_map} has no {key} in its binaryData"))?;
            Ok(Some(bytes.0.clone()))
        }
        ModuleSource::File(path) => {
            read_file(path).map(Some).map_err(|error| format!("spec.module.file: {}: {error}", path.display()))
        }
    }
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
    written: &NodePolicySpec,
    stored: &Stored,
) -> Result<Arc<Policy>, String> {
    let spec = PolicySpec {
        settings: written.settings.clone(),
        mode: written.mode,
        on_failure: written.on_failure,
        drift_nodes: written.drift_nodes,
    };
    let pin = written.module.sha256.as_deref();
    let loaded = match (&written.module.source, stored) {
        (ModuleSource::Builtin(builtin), _) => set.configure_builtin(name, builtin, spec, pin),
        (_, bytes) => runtime
            .compile(bytes.as_deref().unwrap_or_default(), pin)
            .and_then(|module| Policy::load(name, module, spec)),
    };
    loaded.map_err(|error| match (&error, &written.module.source) {
        (plimsoll_sandbox::LoadError::Settings(_), _) => format!("spec.settings: {error}"),
        (_, ModuleSource::File(path)) => format!("spec.module.file: {}: {error}", path.display()),
        _ => format!("spec.module: {error}"),
    })
}
