//! `plimsoll policy check`.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use plimsoll_cluster::manifest::InputError;
use plimsoll_controller::modules;
use plimsoll_sandbox::{Policy, PolicySpec, Runtime, Settings, limits};

use crate::output;

#[derive(clap::Args)]
pub struct Args {
    /// A module, plain or gzipped
    module: PathBuf,

    /// The NodePolicy's settings, as YAML or JSON
    #[arg(long, value_parser = settings, default_value = "{}")]
    settings: Settings,
}

pub fn settings(text: &str) -> Result<Settings, String> {
    serde_saphyr::from_str_with_options(text, serde_saphyr::options! { with_snippet: false })
        .map_err(|error| error.to_string())
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    Ok(output::print(&describe(&load(&args.module, &args.settings)?.1))?)
}

/// The module as it is stored, and as a policy with these settings.
pub fn load(module: &Path, settings: &Settings) -> anyhow::Result<(Arc<[u8]>, Arc<Policy>)> {
    let refused = |error: &dyn std::fmt::Display| InputError(format!("{}: {error}", module.display()));
    let stored = modules::read_file(module).map_err(|error| refused(&error))?;
    let spec = PolicySpec { settings: settings.clone(), ..PolicySpec::default() };
    let policy = Runtime::new(None)?.compile(&stored, None).and_then(|compiled| Policy::load("check", compiled, spec));
    Ok((stored, policy.map_err(|error| refused(&error))?))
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
