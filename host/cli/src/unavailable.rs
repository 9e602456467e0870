//! Stands in for `run`, `snapshot` and `preflight` in a build without the `live` feature.

#[derive(clap::Args)]
pub struct Args {
    #[arg(hide = true, trailing_var_arg = true, allow_hyphen_values = true)]
    _ignored: Vec<String>,
}

const WHY: &str = "this build can't reach a cluster; build without --no-default-features";

pub fn run(_: &Args) -> anyhow::Result<()> {
    anyhow::bail!(WHY)
}

pub fn objects(_: &crate::capture::Capture) -> anyhow::Result<Vec<serde_json::Value>> {
    anyhow::bail!(WHY)
}
