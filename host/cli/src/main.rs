//! The `plimsoll` command.

mod capture;
mod convert;
mod explain;
mod flags;
mod html;
mod offline;
mod output;
mod plan;
mod policy;
#[cfg(feature = "live")]
mod preflight;
mod registry;
mod report;
#[cfg(feature = "live")]
mod run;
mod simulate;
#[cfg(feature = "live")]
mod snapshot;
#[cfg(not(feature = "live"))]
mod unavailable;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use plimsoll_cluster::manifest::InputError;
#[cfg(not(feature = "live"))]
use {unavailable as preflight, unavailable as run, unavailable as snapshot};

/// A fifth of a plan's time went to the system allocator.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A Kubernetes node autoscaler for AWS whose placement rules are WebAssembly policies.
#[derive(Parser)]
#[command(name = "plimsoll", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the controller against a cluster and AWS
    Run(run::Args),
    /// Run the controller on an embedded cluster and EC2, on virtual time
    Simulate(simulate::Args),
    /// Make one decision from manifests, with no cluster and no AWS account
    Plan(plan::Args),
    /// Say why a pod has no node, why a node stays, or how an instance type's allocatable was derived
    Explain(explain::Args),
    /// Say what a cluster costs, what Plimsoll would make of it, and what is at risk. It changes nothing
    Report(report::Args),
    /// Check that a live cluster and its account are ready for Plimsoll, and exit with 1 if not
    Preflight(preflight::Args),
    /// Write a live cluster and its region to stdout, as input for `plan` and `simulate`
    Snapshot(snapshot::Args),
    /// Convert Karpenter's v1beta1 and v1alpha5 manifests to v1
    Convert(convert::Args),
    /// Write, build and try out policies
    #[command(subcommand)]
    Policy(policy::Command),
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
}

fn main() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Run(args) => run::run(&args),
        Command::Simulate(args) => simulate::run(&args),
        Command::Policy(command) => policy::run(&command),
        Command::Convert(args) => convert::run(&args),
        Command::Snapshot(args) => snapshot::run(&args),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "plimsoll", &mut script);
            output::print(&String::from_utf8_lossy(&script)).map_err(Into::into)
        }
        Command::Report(args) => report::run(&args),
        Command::Preflight(args) => preflight::run(&args),
        Command::Plan(args) => plan::run(&args),
        Command::Explain(args) => explain::run(&args),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        // Whoever was reading, such as `head`, has what it wanted.
        Err(error)
            if error
                .downcast_ref::<std::io::Error>()
                .is_some_and(|error| error.kind() == std::io::ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            output::note("error", format_args!("{error:#}"));
            ExitCode::from(if error.is::<InputError>() { 2 } else { 1 })
        }
    }
}
