//! `plimsoll policy replay`.

use std::path::PathBuf;

use plimsoll_cluster::manifest::InputError;
use plimsoll_sandbox::{Replay, Settings};

use super::check;
use crate::output::{self, Format, count, table};

#[derive(clap::Args)]
pub struct Args {
    /// A module, plain or gzipped, or builtin:NAME
    module: PathBuf,

    /// The folder that `run --record` wrote, or one of its files
    recording: PathBuf,

    /// The NodePolicy's settings, as YAML or JSON
    #[arg(long, value_parser = check::settings, default_value = "{}")]
    settings: Settings,

    /// Replay only this NodePool's calls
    #[arg(long, value_name = "NAME")]
    pool: Option<String>,

    /// Exit with 1 if any answer differs
    #[arg(long)]
    exit_code: bool,

    #[arg(short, long, value_enum, default_value_t = Format::Table)]
    output: Format,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let (_, policy) = check::load(&args.module, &args.settings)?;
    let replay = Replay::run(&policy, &args.recording, args.pool.as_deref());
    let replay = replay.map_err(|error| InputError(format!("{}: {error}", args.recording.display())))?;
    if replay.unreadable_lines > 0 {
        output::note(
            "notice",
            format_args!("passed over {} that can't be read", count(replay.unreadable_lines as usize, "line")),
        );
    }
    output::print_as(args.output, &replay, || describe(&replay))?;
    let failed: u64 = replay.functions.values().map(|tally| tally.failed).sum();
    anyhow::ensure!(failed == 0, "the module failed {}", count(failed as usize, "call"));
    let whose = args.pool.as_ref().map_or(String::new(), |pool| format!(" of NodePool {pool}"));
    anyhow::ensure!(!replay.functions.is_empty(), "no recorded call{whose} is to a hook that the module exports");
    let differed: u64 = replay.functions.values().map(|tally| tally.differed).sum();
    anyhow::ensure!(!args.exit_code || differed == 0, "the module differed in {}", count(differed as usize, "call"));
    Ok(())
}

fn describe(replay: &Replay) -> String {
    let rows = replay.functions.iter().map(|(function, tally)| {
        [function.to_string(), tally.calls.to_string(), tally.differed.to_string(), tally.failed.to_string()]
    });
    let mut text = table(["FUNCTION", "CALLS", "DIFFERED", "FAILED"], rows);
    for (function, tally) in &replay.functions {
        for (what, first) in [("differed", &tally.first_difference), ("failed", &tally.first_failure)] {
            text.extend(first.iter().map(|first| format!("{function} first {what} at {first}\n")));
        }
    }
    text + &format!("{} went to hooks that the module doesn't export.\n", count(replay.skipped as usize, "call"))
}
