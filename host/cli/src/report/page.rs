//! The report as one HTML page.

use plimsoll_model::Price;

use super::subnets::Headroom;
use super::{Report, dearest, monthly, risks};
use crate::html::{self, escape};

const ROWS: usize = 12;

pub fn render(report: &Report) -> String {
    let (today, after) = (&report.today, &report.after);
    let figures = html::figures(&[
        (monthly(today.price_per_hour.into()), "a month today"),
        (monthly(after.price_per_hour.into()), "a month with Plimsoll"),
        (monthly(report.saving().abs()), if report.saving() < 0.0 { "more a month" } else { "saved a month" }),
        (after.evictions.to_string(), "pods evicted on the way"),
    ]);
    let bills = [("Today", today.price_per_hour), ("With Plimsoll", after.price_per_hour), ("Idle today", today.idle)];
    let blocked = after
        .blocked
        .iter()
        .take(ROWS)
        .map(|each| [monthly(each.price_per_hour.into()), each.nodes.to_string(), each.message.clone()]);
    let sections = [
        section(
            "",
            "The monthly bill",
            bars(&bills.map(|(name, price)| (name.into(), price))),
            "Idle is the part of the nodes that no pod requests.",
        ),
        section("", "By node pool, today", bars(&dearest(&today.by_node_pool, ROWS)), ""),
        section(
            "",
            "By namespace, today",
            bars(&dearest(&today.by_namespace, ROWS)),
            "Each pod pays for its share of its node's CPU and memory.",
        ),
        section(
            "",
            "What blocks further savings",
            table(["A month", "Nodes", "Can't be removed because"], blocked),
            "",
        ),
        section(
            "wide",
            "Room to grow",
            table(Headroom::HEADER, report.subnets.iter().map(Headroom::row)),
            "With more nodes like today's, the first of these runs out of addresses first.",
        ),
        section("wide", "Risks", table(["Risk", "Count", "Where"], risks::rows(&report.risks, ROWS)), ""),
    ];
    let method = "The prediction runs Plimsoll's own controller on a simulated copy of the cluster, with today's load.";
    html::page(
        "Plimsoll report",
        &format!(
            "<p>{}</p>{figures}<main>{}</main><p><small>{method} {}</small></p>",
            report.summary(),
            sections.concat(),
            report.price_note()
        ),
    )
}

fn section(class: &str, title: &str, rows: Option<String>, note: &str) -> String {
    let content = rows.map_or("<p>None was found.</p>".into(), |rows| format!("{rows}<small>{note}</small>"));
    format!("<section class='{class}'><h2>{title}</h2>{content}</section>")
}

fn bars(prices: &[(String, Price)]) -> Option<String> {
    let most = prices.iter().map(|(_, price)| price.0).max()?.max(1);
    let row = |(name, price): &(String, Price)| {
        let percent = 100.0 * price.0 as f64 / most as f64;
        format!(
            "<tr><td>{}<td>{}<td><div class=bar style='width:{percent:.1}%'></div>",
            escape(name),
            monthly((*price).into())
        )
    };
    Some(format!("<table class=bars>{}</table>", prices.iter().map(row).collect::<String>()))
}

fn table<const N: usize>(header: [&str; N], rows: impl Iterator<Item = [String; N]>) -> Option<String> {
    let rows: String = rows.map(|row| format!("<tr><td>{}", row.map(|cell| escape(&cell)).join("<td>"))).collect();
    (!rows.is_empty()).then(|| format!("<table><tr><th>{}{rows}</table>", header.join("<th>")))
}
