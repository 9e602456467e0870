//! Turns bytes into a compiled module, and refuses those that the sandbox can't hold.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use plimsoll_model::policy::Hook;
use sha2::{Digest, Sha256};
use wasmparser::{Parser, Payload, Validator};
use wasmtime::component::{Component, InstancePre, Linker};
use wasmtime::{Cache, CacheConfig, Config, Engine};

use crate::instance::{self, Instance, State};
use crate::{LoadError, limits};

const PACKAGE: &str = "plimsoll:policy/";
const VERSION: &str = "1.0.0";
pub(crate) const SCHEMA: &str = "settings-schema";
pub(crate) const DATA: &str = "data";

/// The compiler. Cheap to clone.
#[derive(Clone)]
pub struct Runtime {
    config: Config,
    engine: Engine,
    linker: Arc<Linker<State>>,
}

pub struct Module {
    pub(crate) prepared: InstancePre<State>,
    /// The SHA-256 of the module after gunzip, in hex.
    pub digest: Arc<str>,
    pub hooks: Vec<Hook>,
    pub size: usize,
    pub reads_data: bool,
    has_schema: bool,
}

impl Module {
    /// The JSON Schema of its settings, if it carries one.
    pub fn schema(&self) -> Result<Option<serde_json::Value>, LoadError> {
        let schema = self.has_schema.then(|| Instance::schema(self)).transpose();
        schema.map_err(|error| LoadError::Trial { function: "schema", error })
    }
}

pub(crate) fn interface(name: &str) -> String {
    format!("{PACKAGE}{name}@{VERSION}")
}

impl Runtime {
    /// Keeps compiled code in `cache`, if that folder can be used. Only its owner may be able to write there.
    pub fn new(cache: Option<&Path>) -> Result<Self, LoadError> {
        let mut config = Config::new();
        config
            .consume_fuel(true)
            .cranelift_nan_canonicalization(true)
            .wasm_relaxed_simd(false)
            .wasm_memory64(false)
            .wasm_multi_memory(false)
            .wasm_backtrace_max_frames(None)
            .max_wasm_stack(limits::STACK_BYTES);
        config.cache(cache.and_then(|folder| {
            let mut settings = CacheConfig::new();
            settings.with_directory(folder);
            Cache::new(settings).ok()
        }));
        let engine = Engine::new(&config).map_err(compile_error)?;
        let mut linker = Linker::new(&engine);
        let mut host = linker.instance(&interface("host")).map_err(compile_error)?;
        host.func_wrap("log", instance::log).map_err(compile_error)?;
        Ok(Self { config, engine, linker: Arc::new(linker) })
    }

    /// Takes a core module, plain or gzipped. A `pin` is the SHA-256 of either form. Blocks while it compiles.
    pub fn compile(&self, stored: &[u8], pin: Option<&str>) -> Result<Arc<Module>, LoadError> {
        let bytes = unpack(stored)?;
        let digest = hex::encode(Sha256::digest(&bytes));
        check_pin(pin, &digest, stored)?;
        let exports = inspect(&bytes)?;
        let has = |name: &str| exports.contains(name);
        let hooks: Vec<Hook> = Hook::ALL.iter().copied().filter(|hook| has(hook.name())).collect();
        if hooks.is_empty() {
            return Err(LoadError::NoHook);
        }
        let encoded = wit_component::ComponentEncoder::default()
            .validate(true)
            .module(&bytes)
            .and_then(|mut encoder| encoder.encode())
            .map_err(compile_error)?;
        let component = self.compile_apart(&encoded).map_err(compile_error)?;
        let prepared = self.linker.instantiate_pre(&component).map_err(compile_error)?;
        Ok(Arc::new(Module {
            prepared,
            digest: digest.into(),
            hooks,
            size: bytes.len(),
            reads_data: has(DATA),
            has_schema: has(SCHEMA),
        }))
    }

    /// An engine keeps its compiler's buffers for good, and the built-ins alone leave 19 MB of them.
    #[allow(unsafe_code)]
    fn compile_apart(&self, component: &[u8]) -> wasmtime::Result<Component> {
        let compiled = Component::from_binary(&Engine::new(&self.config)?, component)?.serialize()?;
        // SAFETY: these bytes are wasmtime's own output, and have not left this function.
        unsafe { Component::deserialize(&self.engine, compiled) }
    }
}

pub(crate) fn pinned_digest(pin: &str) -> String {
    pin.trim_start_matches("sha256:").to_lowercase()
}

pub(crate) fn check_pin(pin: Option<&str>, digest: &str, stored: &[u8]) -> Result<(), LoadError> {
    match pin.map(pinned_digest) {
        Some(pinned) if pinned != digest && pinned != hex::encode(Sha256::digest(stored)) => {
            Err(LoadError::WrongDigest { pinned, found: digest.into() })
        }
        _ => Ok(()),
    }
}

fn compile_error(error: impl std::fmt::Display) -> LoadError {
    LoadError::Compile(limits::message(&format!("{error:#}")))
}

fn unpack(stored: &[u8]) -> Result<Cow<'_, [u8]>, LoadError> {
    let mut bytes = Cow::Borrowed(stored);
    if stored.starts_with(&[0x1f, 0x8b]) {
        let mut plain = Vec::new();
        let mut decoder = flate2::read::GzDecoder::new(stored).take(limits::MODULE_BYTES as u64 + 1);
        decoder.read_to_end(&mut plain).map_err(|error| LoadError::BadGzip(error.to_string()))?;
        bytes = Cow::Owned(plain);
    }
    if bytes.len() > limits::MODULE_BYTES { Err(LoadError::TooLarge) } else { Ok(bytes) }
}

/// Checks a module's imports and exports, and returns the interfaces that it exports.
fn inspect(bytes: &[u8]) -> Result<BTreeSet<&'static str>, LoadError> {
    let not_wasm = |error: wasmparser::BinaryReaderError| LoadError::NotWasm(limits::tidy(&error.to_string(), 200));
    if !Parser::is_core_wasm(bytes) {
        let what = if Parser::is_component(bytes) { "it is a component" } else { "it lacks the Wasm header" };
        return Err(LoadError::NotWasm(what.into()));
    }
    Validator::new().validate_all(bytes).map_err(not_wasm)?;
    let newer = |name: &str| LoadError::NewerSdk(limits::tidy(name, 100));
    let mut interfaces = BTreeSet::new();
    for payload in Parser::new(0).parse_all(bytes) {
        match payload.map_err(not_wasm)? {
            Payload::ImportSection(imports) => {
                for import in imports.into_imports() {
                    let import = import.map_err(not_wasm)?;
                    let name = format!("{}.{}", import.module, import.name);
                    if !import.module.starts_with(PACKAGE) {
                        return Err(LoadError::ForeignImport(limits::tidy(&name, 100)));
                    }
                    if import.module != interface("host") || import.name != "log" {
                        return Err(newer(&name));
                    }
                }
            }
            Payload::ExportSection(exports) => {
                for export in exports {
                    let name = export.map_err(not_wasm)?.name;
                    let Some((exported, _)) = name.split_once('#').filter(|_| name.starts_with(PACKAGE)) else {
                        continue;
                    };
                    let mut known = Hook::ALL.iter().map(|hook| hook.name()).chain(["settings", SCHEMA, DATA]);
                    interfaces.insert(known.find(|name| interface(name) == exported).ok_or_else(|| newer(exported))?);
                }
            }
            _ => {}
        }
    }
    Ok(interfaces)
}
