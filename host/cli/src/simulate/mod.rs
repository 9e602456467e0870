//! `plimsoll simulate`.

mod page;

use std::collections::BTreeMap;
use std::path::PathBuf;

use plimsoll_model::Price;
use plimsoll_simulator::{Happening, Report, Simulation};

use crate::flags::Behaviour;
use crate::offline::{Loaded, Source};
use crate::output::{self, Format, count, table};

#[derive(clap::Args)]
pub struct Args {
    #[arg(short, long, value_enum, default_value_t = Format::Table)]
    output: Format,

    /// Also write an HTML page that charts price, nodes, waiting pods and addresses over time
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,

    #[command(flatten)]
    source: Source,

    #[command(flatten)]
    behaviour: Behaviour,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let report = simulate(args.source.load()?, &args.source, &args.behaviour)?;
    for promise in &report.broken_promises {
        output::note("broken promise", promise);
    }
    if let Some(file) = &args.report {
        output::write_file(file, page::render(&report))?;
    }
    output::print_as(args.output, &report, || [timeline(&report.events), ending(&report)].join("\n"))
}

pub fn simulate(loaded: Loaded, source: &Source, behaviour: &Behaviour) -> anyhow::Result<Report> {
    loaded.snapshot(&source.planning);
    Ok(start(loaded, source, behaviour)?.run(progress()))
}

pub fn start(loaded: Loaded, source: &Source, behaviour: &Behaviour) -> anyhow::Result<Simulation> {
    let mut settings = behaviour.settings(&source.planning);
    settings.cluster.name = "simulated".into();
    // The controller loads the NodePolicies itself, as it would in a cluster.
    let mut builtins = loaded.policies;
    builtins.named.clear();
    let simulation = Simulation::new(&loaded.input, (loaded.runtime, builtins), settings, loaded.now)?;
    simulation.world().artifacts = loaded.artifacts;
    Ok(simulation)
}

pub fn progress() -> impl FnMut(std::time::Duration) {
    let mut progress = output::Progress::default();
    move |elapsed| progress.show(format_args!("simulated {}", clock(elapsed.as_secs())))
}

fn clock(seconds: u64) -> String {
    format!("{}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60)
}

/// Leaves out routine events, and gives one line for the many that say the same at once.
fn timeline(events: &[Happening]) -> String {
    let shown: Vec<&Happening> = events
        .iter()
        .filter(|event| !["Nominated", "Evicted", "Unconsolidatable"].contains(&event.reason.as_str()))
        .collect();
    let alike = |a: &&Happening, b: &&Happening| {
        a.reason == b.reason && (a.message == b.message || a.reason == "Initialized") && b.seconds <= a.seconds + 1
    };
    let line = |group: &[&Happening]| {
        let Happening { seconds, reason, object, message } = group[0];
        let subject = match group.len() {
            _ if object.is_empty() => String::new(),
            1 => format!("{object}: "),
            all => format!("{object} and {} more: ", all - 1),
        };
        format!("{}  {reason:<22} {subject}{message}\n", clock(*seconds))
    };
    shown.chunk_by(alike).map(line).collect()
}

fn ending(report: &Report) -> String {
    let mut kinds: BTreeMap<[&str; 4], (usize, usize, u64)> = BTreeMap::new();
    for node in &report.nodes {
        let (nodes, pods, price) =
            kinds.entry([&node.node_pool, &node.zone, &node.instance_type, node.capacity_type.label()]).or_default();
        (*nodes, *pods, *price) = (*nodes + 1, *pods + node.pods, *price + node.price_per_hour.0);
    }
    let nodes = kinds.into_iter().map(|([pool, zone, kind, capacity], (nodes, pods, price))| {
        [
            pool.into(),
            zone.into(),
            kind.into(),
            capacity.into(),
            nodes.to_string(),
            pods.to_string(),
            Price(price).to_string(),
        ]
    });
    let subnets = report.subnets.iter().map(|subnet| {
        let filled = (u64::from(subnet.usable - subnet.free) * 20).div_ceil(subnet.usable.max(1).into()) as usize;
        let [ours, others, free] = [subnet.ours, subnet.others, subnet.free].map(|addresses| addresses.to_string());
        [
            subnet.id.clone(),
            subnet.zone.clone(),
            ours,
            others,
            free,
            format!("[{}{}]", "#".repeat(filled), ".".repeat(20 - filled)),
        ]
    });
    format!(
        "{}\n{}\nAfter {}\n  nodes:                   {} ({} launched in all)\n  price:                   {} (${:.2} over the run)\n  pods running:            {}\n  pods waiting:            {}\n  pods without an address: {} ({} at some time)\n",
        table(["POOL", "ZONE", "TYPE", "CAPACITY", "NODES", "PODS", "PRICE"], nodes),
        table(["SUBNET", "ZONE", "OURS", "OTHERS", "FREE", "USE"], subnets),
        clock(report.seconds),
        report.nodes.len(),
        count(report.instances_launched, "instance"),
        report.price_per_hour,
        report.cost,
        report.pods_running,
        report.pods_waiting,
        report.pods_without_address,
        report.pods_ever_without_address,
    )
}
