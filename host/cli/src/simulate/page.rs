//! A run as one HTML page.

use std::collections::BTreeSet;

use plimsoll_simulator::{Report, Sample};

use super::{clock, timeline};
use crate::html::{self, escape};

const COLOURS: [&str; 8] = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#8c6d31", "#888888"];
/// The plot's left, top, width and height, in a picture of 560 by 240.
const PLOT: [f64; 4] = [56.0, 10.0, 476.0, 204.0];

type Series = (String, Vec<f64>);

pub fn render(report: &Report) -> String {
    let series =
        |name: &str, value: &dyn Fn(&Sample) -> f64| (name.to_owned(), report.history.iter().map(value).collect());
    let by_name = |counts: fn(&Sample) -> &std::collections::BTreeMap<String, u32>| -> Vec<Series> {
        let names: BTreeSet<&String> = report.history.iter().flat_map(|sample| counts(sample).keys()).collect();
        names
            .into_iter()
            .map(|name| series(name, &|sample| counts(sample).get(name).copied().unwrap_or(0).into()))
            .collect()
    };
    let waiting = vec![
        series("waiting for a node", &|sample| sample.pods_waiting as f64),
        series("bound, without an address", &|sample| sample.pods_without_address as f64),
    ];
    let charts = [
        ("Price, in dollars an hour", vec![series("all nodes", &|sample| sample.price_per_hour.into())]),
        ("Nodes in each zone", by_name(|sample| &sample.nodes_by_zone)),
        ("Pods that aren't running", waiting),
        ("Free addresses in each subnet", by_name(|sample| &sample.free_addresses)),
    ];
    let downtime: u64 = report.downtime.values().sum();
    let figures = html::figures(&[
        (format!("${:.2}", report.cost), "over the whole run"),
        (report.evictions.to_string(), "evictions"),
        (format!("{downtime} s"), "of downtime, summed over workloads"),
    ]);
    let body = format!(
        "<p>After {}: {} at {}, with {} running, {} waiting and {} without an address.</p>{figures}\
         <main>{}</main><details><summary>What happened</summary><pre>{}</pre></details>",
        clock(report.seconds),
        crate::output::count(report.nodes.len(), "node"),
        report.price_per_hour,
        crate::output::count(report.pods_running, "pod"),
        report.pods_waiting,
        report.pods_without_address,
        charts.map(|(title, series)| chart(report, title, &series)).concat(),
        escape(&timeline(&report.events)),
    );
    html::page("Plimsoll simulation", &body)
}

fn chart(report: &Report, title: &str, series: &[Series]) -> String {
    let [left, top, width, height] = PLOT;
    let step = round_up(
        series.iter().flat_map(|(_, values)| values).fold(0.0, |most, &value| value.max(most)) / 4.0,
        series.iter().flat_map(|(_, values)| values).all(|value| value.fract() == 0.0),
    );
    let x = |seconds: u64| left + width * seconds as f64 / report.seconds.max(1) as f64;
    let y = |value: f64| top + height * (1.0 - value / (4.0 * step));
    let axes = (0..=4u32).map(|tick| {
        let (value, seconds) = (f64::from(tick) * step, report.seconds * u64::from(tick) / 4);
        format!(
            "<line x1={left} x2={} y1={2:.1} y2={2:.1} /><text x={} y={:.1} text-anchor=end>{}</text><text x={:.1} y=234 text-anchor=middle>{}</text>",
            left + width,
            left - 6.0,
            y(value),
            (value * 1e4).round() / 1e4,
            x(seconds),
            clock(seconds)
        )
    });
    let coloured = || series.iter().zip(COLOURS.iter().cycle());
    let lines = coloured().map(|((name, values), colour)| {
        let steps: String = report
            .history
            .iter()
            .zip(values)
            .map(|(sample, &value)| format!("H{:.1}V{:.1}", x(sample.seconds), y(value)))
            .collect();
        let start = y(values.first().copied().unwrap_or(0.0));
        format!(
            "<path stroke='{colour}' d='M{left} {start:.1}{steps}H{}'><title>{}</title></path>",
            left + width,
            escape(name)
        )
    });
    let legend: String = coloured()
        .map(|((name, _), colour)| format!("<li><span style='color:{colour}'>■</span> {}", escape(name)))
        .collect();
    format!(
        "<section><h2>{title}</h2><svg viewBox='0 0 560 240' role=img aria-label=\"{title}\">{}</svg><ul>{legend}</ul></section>",
        axes.chain(lines).collect::<String>()
    )
}

/// To 1, 2 or 5 times a power of ten.
fn round_up(step: f64, whole: bool) -> f64 {
    let step = step.max(if whole { 1.0 } else { 0.0001 });
    let unit = 10f64.powf(step.log10().floor());
    [1.0, 2.0, 5.0].into_iter().find(|factor| factor * unit >= step).unwrap_or(10.0) * unit
}
