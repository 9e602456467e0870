//! `plimsoll policy push`.

use std::path::PathBuf;

use plimsoll_cluster::manifest::InputError;
use plimsoll_model::PullError;

use super::check;
use crate::output;

#[derive(clap::Args)]
pub struct Args {
    /// A module, such as the one that `policy build` put in dist
    module: PathBuf,

    /// Where it goes, such as registry.example/team/spread:v2
    reference: String,

    #[command(flatten)]
    registry: crate::registry::Access,
}

/// Prints a reference by digest, which is what to sign.
pub fn run(args: &Args) -> anyhow::Result<()> {
    let (stored, _) = check::compile(&args.module)?;
    match args.registry.push(&args.reference, &stored) {
        Ok(pushed) => Ok(output::print(&format!("{pushed}\n"))?),
        Err(PullError::Unusable(why)) => Err(InputError(format!("{}: {why}", args.reference)).into()),
        Err(PullError::Unavailable(why)) => anyhow::bail!("can't push {}: {why}", args.reference),
    }
}
