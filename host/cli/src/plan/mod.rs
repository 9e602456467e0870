//! `plimsoll plan`.

mod json;
mod table;

use std::io::Write;
use std::time::Duration;

use crate::offline::Source;
use crate::output::{self, Format};

#[derive(clap::Args)]
pub struct Args {
    #[arg(short, long, value_enum, default_value_t = Format::Table)]
    output: Format,

    /// End stderr with one line of JSON: readMs, compileMs, planMs and its part wasmMs
    #[arg(long)]
    timings: bool,

    #[command(flatten)]
    source: Source,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let loaded = args.source.load()?;
    let decision = loaded.decide(&args.source.planning, None);
    output::print_as(args.output, &json::Document::from(&decision.plan), || table::render(&decision.plan))?;
    if args.timings {
        let ms = |time: Duration| time.as_micros() as f64 / 1000.0;
        let timings = serde_json::json!({
            "readMs": ms(loaded.read_time + decision.snapshot_time),
            "compileMs": ms(loaded.compile_time),
            "planMs": ms(decision.plan_time),
            "wasmMs": ms(decision.usage.time()),
        });
        writeln!(std::io::stderr(), "{timings}")?;
    }
    Ok(())
}
