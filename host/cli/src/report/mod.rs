//! `plimsoll report`. Others' scripts read its JSON, so fields are only ever added.

mod page;
mod risks;
mod subnets;
mod table;

use std::collections::BTreeMap;

use plimsoll_cluster::offline::Input;
use plimsoll_model::{Node, Price, Snapshot, Spending, names};
use serde::Serialize;

use crate::capture::Capture;
use crate::flags::Behaviour;
use crate::offline::Source;
use crate::{output, simulate};

const HOURS_A_MONTH: f64 = 730.0;

#[derive(clap::Args)]
#[command(mut_arg("files", |files| files.required(false)), after_help = "Without -f, it reads the live cluster.")]
pub struct Args {
    #[arg(short, long, value_enum, default_value_t = Format::Table)]
    output: Format,

    #[command(flatten)]
    source: Source,

    #[command(flatten)]
    capture: Capture,

    #[command(flatten)]
    behaviour: Behaviour,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Table,
    Json,
    Html,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Report {
    #[serde(flatten)]
    today: Spending,
    nodes: usize,
    pods_waiting: usize,
    /// The part of `pricePerHour` that comes from the built-in catalog.
    estimated_per_hour: Price,
    /// Prepaid, or of a type that isn't known. They count as free.
    unpriced_nodes: usize,
    after: After,
    subnets: Vec<subnets::Headroom>,
    risks: Vec<risks::Risk>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct After {
    price_per_hour: Price,
    nodes: usize,
    evictions: usize,
    pods_waiting: usize,
    /// Until the bill last changed.
    seconds: u64,
    /// Dearest first.
    blocked: Vec<Blocker>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Blocker {
    message: String,
    nodes: usize,
    price_per_hour: Price,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let loaded = args.source.load_or_capture(&args.capture)?;
    let snapshot = loaded.snapshot(&args.source.planning);
    let estimated = snapshot.nodes.iter().filter(|node| is_estimated(node, &loaded.input, &args.capture));
    let estimated_per_hour = estimated.map(|node| snapshot.list_price(node)).sum();
    let mut simulation = simulate::start(loaded, &args.source, &args.behaviour)?;
    let (subnets, risks, untouched) = {
        let world = simulation.world();
        let is_untouched = |node: &&Node| node.instance.as_ref().is_none_or(|id| !world.ec2.machines.contains_key(id));
        // The simulation launches its own instance for a claim that has none yet.
        let untouched: Vec<&Node> = snapshot
            .nodes
            .iter()
            .filter(is_untouched)
            .filter(|node| node.claim.as_ref() != Some(&node.name) || node.instance.is_some())
            .collect();
        (subnets::headroom(&snapshot, &world.ec2), risks::find(&snapshot, &world), untouched)
    };
    let rest = simulation.run_to_rest(simulate::progress());
    let report = Report {
        today: Spending::of(&snapshot),
        nodes: snapshot.nodes.len(),
        pods_waiting: snapshot.pods.iter().filter(|pod| pod.node.is_none() && pod.shape.buffer.is_none()).count(),
        estimated_per_hour,
        unpriced_nodes: snapshot.nodes.iter().filter(|node| snapshot.list_price(node) == Price(0)).count(),
        after: after(&rest, &untouched, &snapshot),
        subnets,
        risks,
    };
    match args.output {
        Format::Table => Ok(output::print(&table::render(&report))?),
        Format::Json => output::print_as(output::Format::Json, &report, String::new),
        Format::Html => Ok(output::print(&page::render(&report))?),
    }
}

fn is_estimated(node: &Node, input: &Input, capture: &Capture) -> bool {
    let kind = node.label(names::INSTANCE_TYPE).unwrap_or_default();
    input.index.regions.values().next().is_none_or(|region| match node.is_spot() {
        true => region.spot_prices.is_none(),
        false => capture.isolated_vpc || !region.on_demand_prices.contains_key(kind),
    })
}

/// `untouched` are the nodes that the simulation has no instance for.
fn after(rest: &plimsoll_simulator::Report, untouched: &[&Node], snapshot: &Snapshot) -> After {
    let verdicts =
        rest.events.iter().filter(|event| ["DisruptionBlocked", "Unconsolidatable"].contains(&event.reason.as_str()));
    let last: BTreeMap<&str, _> =
        verdicts.filter_map(|event| Some((event.object.strip_prefix("Node ")?, event))).collect();
    let managed = rest.nodes.iter().filter_map(|node| {
        let verdict = last.get(node.name.as_str()).filter(|verdict| verdict.reason == "DisruptionBlocked")?;
        Some((verdict.message.as_str(), node.price_per_hour))
    });
    let mut by_message: BTreeMap<&str, Blocker> = BTreeMap::new();
    for (message, price) in
        managed.chain(untouched.iter().map(|node| ("no NodePool manages it", snapshot.list_price(node))))
    {
        let blocker = by_message.entry(message).or_insert_with(|| Blocker {
            message: message.into(),
            nodes: 0,
            price_per_hour: Price(0),
        });
        blocker.nodes += 1;
        blocker.price_per_hour.0 += price.0;
    }
    let mut blocked: Vec<Blocker> = by_message.into_values().collect();
    blocked.sort_by_key(|blocker| std::cmp::Reverse(blocker.price_per_hour));
    let at_rest = rest.history.iter().rev().take_while(|sample| sample.price_per_hour == rest.price_per_hour);
    After {
        price_per_hour: untouched.iter().map(|node| snapshot.list_price(node)).chain([rest.price_per_hour]).sum(),
        nodes: rest.nodes.len() + untouched.len(),
        evictions: rest.evictions,
        pods_waiting: rest.pods_waiting,
        seconds: at_rest.last().map_or(0, |sample| sample.seconds),
        blocked,
    }
}

impl Report {
    /// Negative where the bill rises. It is that of the monthly figures as they are shown.
    fn saving(&self) -> f64 {
        let shown = |price: Price| (f64::from(price) * HOURS_A_MONTH).round();
        (shown(self.today.price_per_hour) - shown(self.after.price_per_hour)) / HOURS_A_MONTH
    }

    fn summary(&self) -> String {
        let (after, today) = (&self.after, f64::from(self.today.price_per_hour));
        let change = match self.saving() {
            saving if saving > 0.0 => format!("{:.0}% less", 100.0 * saving / today),
            saving if saving < 0.0 => format!("{} more", monthly(-saving)),
            _ => "the same".into(),
        };
        let waiting = match (self.pods_waiting, after.pods_waiting) {
            (0, 0) => String::new(),
            (now, then) => format!(" Pods that wait for a node go from {now} to {then}."),
        };
        format!(
            "Today's bill is {} a month, for {}. Plimsoll would come to rest at {} a month, which is {change}, with {}. That takes {} and {} minutes.{waiting}",
            monthly(today),
            output::count(self.nodes, "node"),
            monthly(after.price_per_hour.into()),
            output::count(after.nodes, "node"),
            output::count(after.evictions, "eviction"),
            after.seconds.div_ceil(60),
        )
    }

    fn price_note(&self) -> String {
        let source = match self.estimated_per_hour {
            Price(0) => "Today's are as the region lists them.".into(),
            estimated => format!(
                "Of today's bill, {} a month is estimated from the built-in catalog.",
                monthly(estimated.into())
            ),
        };
        let free = match self.unpriced_nodes {
            0 => String::new(),
            nodes => format!(" Prepaid nodes and those with no known price count as free: {nodes}."),
        };
        format!("Prices are list prices of instances, with no discounts, disks or traffic. {source}{free}")
    }
}

/// In whole dollars.
fn monthly(per_hour: f64) -> String {
    let digits = format!("{:.0}", per_hour * HOURS_A_MONTH);
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    format!("${}", groups.join(","))
}

/// The dearest, and one row for all the others.
fn dearest(prices: &BTreeMap<String, Price>, rows: usize) -> Vec<(String, Price)> {
    let mut all: Vec<(String, Price)> = prices.clone().into_iter().collect();
    all.sort_by_key(|(_, price)| std::cmp::Reverse(*price));
    if all.len() > rows {
        let others = all.split_off(rows - 1);
        all.push((format!("({} others)", others.len()), others.into_iter().map(|(_, price)| price).sum()));
    }
    all
}
