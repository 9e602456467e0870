//! `plimsoll policy check`.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use plimsoll_cluster::manifest::InputError;
use plimsoll_controller::modules;
use plimsoll_sandbox::{LoadError, Module, Policy, PolicySpec, Runtime, Settings, builtin_bytes, limits};

use crate::output;

#[derive(clap::Args)]
pub struct Args {
    /// A module, plain or gzipped, or builtin:NAME
    module: PathBuf,

    /// The NodePolicy's settings, as YAML or JSON
    #[arg(long, value_parser = settings)]
    settings: Option<Settings>,
}

pub fn settings(text: &str) -> Result<Settings, String> {
    serde_saphyr::from_str_with_options(text, serde_saphyr::options! { with_snippet: false })
        .map_err(|error| error.to_string())
}

/// The schema is printed for a module that refuses its settings too, since it says what they should be.
pub fn run(args: &Args) -> anyhow::Result<()> {
    let (_, module) = compile(&args.module)?;
    let schema = module.schema().map_err(|error| refused(&args.module, error))?;
    let policy = configure(module, &args.settings.clone().unwrap_or_default());
    output::print(&policy.as_deref().map(describe).unwrap_or_default())?;
    if let Some(schema) = schema {
        output::print(&format!("settings: {schema:#}\n"))?;
    }
    Ok(policy.map(drop).map_err(|error| refused(&args.module, error))?)
}

fn refused(module: &Path, error: impl std::fmt::Display) -> InputError {
    InputError(format!("{}: {error}", module.display()))
}

/// The module as it is stored, and compiled.
pub fn compile(module: &Path) -> anyhow::Result<(Arc<[u8]>, Arc<Module>)> {
    let stored = match module.to_str().and_then(|name| name.strip_prefix("builtin:")) {
        Some(name) => builtin_bytes(name).map_err(|error| refused(module, error))?.into(),
        None => modules::read_file(module).map_err(|error| refused(module, error))?,
    };
    let compiled = Runtime::new(None)?.compile(&stored, None).map_err(|error| refused(module, error))?;
    Ok((stored, compiled))
}

fn configure(module: Arc<Module>, settings: &Settings) -> Result<Arc<Policy>, LoadError> {
    Policy::load("check", module, PolicySpec { settings: settings.clone(), ..PolicySpec::default() })
}

/// The module as it is stored, and as a policy with these settings.
pub fn load(module: &Path, settings: &Settings) -> anyhow::Result<(Arc<[u8]>, Arc<Policy>)> {
    let (stored, compiled) = compile(module)?;
    Ok((stored, configure(compiled, settings).map_err(|error| refused(module, error))?))
}

pub fn describe(policy: &Policy) -> String {
    let hooks: Vec<&str> = policy.module.hooks.iter().map(|hook| hook.name()).collect();
    let fuel: Vec<String> = policy.trial_fuel.iter().map(|(function, fuel)| format!("{function} {fuel}")).collect();
    format!(
        "hooks:  {}\nsize:   {} KiB\nsha256: {}\nfuel:   {} in a trial call, of at least {}\n",
        hooks.join(", "),
        policy.module.size.div_ceil(1024),
        policy.module.digest,
        fuel.join(", "),
        limits::fuel(0),
    )
}
