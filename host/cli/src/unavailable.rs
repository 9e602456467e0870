//! Stands in for `run` and `snapshot` in a build without the `live` feature.

#[derive(clap::Args)]
pub struct Args {
    #[arg(hide = true, trailing_var_arg = true, allow_hyphen_values = true)]
    _ignored: Vec<String>,
}

pub fn run(_: &Args) -> anyhow::Result<()> {
    anyhow::bail!("this build can't reach a cluster; build without --no-default-features")
}
