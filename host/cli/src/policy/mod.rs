//! `plimsoll policy`: the policy author's tools.

mod build;
mod check;
mod diff;
mod new;
mod push;
mod replay;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make a crate with a working policy and a test
    New(new::Args),
    /// Build a crate's module, and a ConfigMap and NodePolicy that are ready to apply
    Build(build::Args),
    /// Load a module as the controller would, and print its hooks, size, fuel and settings
    Check(check::Args),
    /// Put a module in an OCI registry
    Push(push::Args),
    /// Plan or simulate the same input under two lists of policies
    Diff(Box<diff::Args>),
    /// Run a module on the hook calls that `run --record` kept, and compare its answers
    Replay(replay::Args),
}

pub fn run(command: &Command) -> anyhow::Result<()> {
    match command {
        Command::New(args) => new::run(args),
        Command::Build(args) => build::run(args),
        Command::Check(args) => check::run(args),
        Command::Push(args) => push::run(args),
        Command::Diff(args) => diff::run(args),
        Command::Replay(args) => replay::run(args),
    }
}
