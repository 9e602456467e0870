//! `plimsoll policy diff`.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use plimsoll_model::{Plan, Price};
use plimsoll_simulator::Report;

use crate::flags::Behaviour;
use crate::offline::Source;
use crate::output::{self, table};

#[derive(clap::Args)]
pub struct Args {
    /// NodePolicies for every pool, separated by commas. Empty for the built-ins alone
    before: String,

    /// The NodePolicies to compare them with
    after: String,

    /// Run the input's scenario, and not just one plan
    #[arg(long)]
    simulate: bool,

    #[command(flatten)]
    source: Source,

    #[command(flatten)]
    behaviour: Behaviour,
}

#[derive(Default)]
struct Outcome {
    price: Price,
    /// By the row's place and its title.
    counts: BTreeMap<(u8, String), u64>,
}

impl Outcome {
    fn add_node(&mut self, zone: &str) {
        for row in [(0, "nodes".into()), (1, format!("nodes in {zone}"))] {
            *self.counts.entry(row).or_default() += 1;
        }
    }

    fn add_addresses(&mut self, subnet: &str, addresses: u32) {
        *self.counts.entry((2, format!("addresses of {subnet}"))).or_default() += u64::from(addresses);
    }

    fn of_plan(plan: &Plan) -> Self {
        let mut outcome = Self { price: plan.price(), ..Self::default() };
        for first in plan.launch.iter().map(|launch| launch.first()) {
            outcome.add_node(&first.zone);
            for debit in &first.debits {
                outcome.add_addresses(&debit.subnet, debit.addresses);
            }
        }
        outcome.counts.insert((3, "pods waiting".into()), plan.unschedulable.len() as u64);
        outcome
    }

    fn of_run(report: &Report) -> Self {
        let mut outcome = Self { price: report.price_per_hour, ..Self::default() };
        for node in &report.nodes {
            outcome.add_node(&node.zone);
        }
        for subnet in &report.subnets {
            outcome.add_addresses(&subnet.id, subnet.ours);
        }
        outcome.counts.insert((3, "pods waiting".into()), report.pods_waiting as u64);
        outcome.counts.insert((4, "pods without an address".into()), report.pods_without_address as u64);
        outcome
    }
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let documents = args.source.read()?;
    let outcome = |policies: &str| -> anyhow::Result<Outcome> {
        let loaded = args.source.load_from(documents.clone(), Some(policies), Instant::now())?;
        Ok(match args.simulate {
            true => Outcome::of_run(&crate::simulate::simulate(loaded, &args.source, &args.behaviour)?),
            false => Outcome::of_plan(&loaded.decide(&args.source.planning).plan),
        })
    };
    let sides = [outcome(&args.before)?, outcome(&args.after)?];
    let titles: BTreeSet<_> = sides.iter().flat_map(|side| side.counts.keys()).collect();
    let counts = titles
        .into_iter()
        .map(|title| (title.1.as_str(), sides.each_ref().map(|side| side.counts.get(title).unwrap_or(&0).to_string())));
    let rows = [("price", sides.each_ref().map(|side| side.price.to_string()))].into_iter().chain(counts).map(
        |(title, [before, after])| {
            let mark = if before == after { "" } else { "*" };
            [title.into(), before, after, mark.into()]
        },
    );
    let [before, after] = [&args.before, &args.after].map(|names| if names.is_empty() { "built-in" } else { names });
    Ok(output::print(&table(["", before, after, ""], rows))?)
}
