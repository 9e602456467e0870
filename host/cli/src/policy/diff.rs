//! `plimsoll policy diff`.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use plimsoll_model::{CapacityType, Cost, Plan};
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

    /// Exit with 1 if the two differ
    #[arg(long)]
    exit_code: bool,

    #[command(flatten)]
    source: Source,

    #[command(flatten)]
    behaviour: Behaviour,
}

/// In the order of the table.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Section {
    Nodes,
    Zones,
    CapacityTypes,
    Types,
    Addresses,
    Removals,
    Pods,
}

#[derive(Default, PartialEq)]
struct Outcome {
    cost: Cost,
    counts: BTreeMap<(Section, String), u64>,
}

impl Outcome {
    fn add(&mut self, section: Section, title: impl Into<String>, count: usize) {
        *self.counts.entry((section, title.into())).or_default() += count as u64;
    }

    fn add_node(&mut self, zone: &str, capacity_type: CapacityType, instance_type: &str) {
        self.add(Section::Nodes, "nodes", 1);
        self.add(Section::Zones, format!("nodes in {zone}"), 1);
        self.add(Section::CapacityTypes, format!("{} nodes", capacity_type.label()), 1);
        self.add(Section::Types, format!("{instance_type} nodes"), 1);
    }

    fn of_plan(plan: &Plan) -> Self {
        let mut outcome = Self { cost: plan.cost(), ..Self::default() };
        for launch in &plan.launch {
            let first = launch.first();
            outcome.add_node(&first.zone, launch.capacity_type, &first.instance_type);
            for debit in &first.debits {
                outcome.add(Section::Addresses, format!("addresses of {}", debit.subnet), debit.addresses as usize);
            }
        }
        for removal in &plan.remove {
            outcome.add(Section::Removals, format!("nodes removed as {:?}", removal.reason), 1);
        }
        outcome.add(Section::Pods, "pods waiting", plan.unschedulable.len());
        outcome
    }

    fn of_run(report: &Report) -> Self {
        let mut outcome =
            Self { cost: Cost { price: report.price_per_hour, list: report.price_per_hour }, ..Self::default() };
        for node in &report.nodes {
            outcome.add_node(&node.zone, node.capacity_type, &node.instance_type);
        }
        for subnet in &report.subnets {
            outcome.add(Section::Addresses, format!("addresses of {}", subnet.id), subnet.ours as usize);
        }
        let times = |reason: &str| report.events.iter().filter(|event| event.reason == reason).count();
        outcome.add(Section::Removals, "nodes removed", times("Terminated"));
        outcome.add(Section::Pods, "pods evicted", times("Evicted"));
        outcome.add(Section::Pods, "pods waiting", report.pods_waiting);
        outcome.add(Section::Pods, "pods without an address", report.pods_without_address);
        outcome
    }
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let documents = args.source.read()?;
    let outcome = |policies: &str| -> anyhow::Result<Outcome> {
        let loaded = args.source.load_from(documents.clone(), Some(policies), Instant::now())?;
        Ok(match args.simulate {
            true => Outcome::of_run(&crate::simulate::simulate(loaded, &args.source, &args.behaviour)?),
            false => Outcome::of_plan(&loaded.decide(&args.source.planning, None).plan),
        })
    };
    let sides = [outcome(&args.before)?, outcome(&args.after)?];
    let titles: BTreeSet<_> = sides.iter().flat_map(|side| side.counts.keys()).collect();
    let counts = titles
        .into_iter()
        .map(|title| (title.1.as_str(), sides.each_ref().map(|side| side.counts.get(title).unwrap_or(&0).to_string())));
    let rows = [("price", sides.each_ref().map(|side| side.cost.to_string()))].into_iter().chain(counts).map(
        |(title, [before, after])| {
            let mark = if before == after { "" } else { "*" };
            [title.into(), before, after, mark.into()]
        },
    );
    let [before, after] = [&args.before, &args.after].map(|names| if names.is_empty() { "built-in" } else { names });
    output::print(&table(["", before, after, ""], rows))?;
    anyhow::ensure!(!args.exit_code || sides[0] == sides[1], "the outcomes differ");
    Ok(())
}
