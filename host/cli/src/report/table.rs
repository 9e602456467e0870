//! The report on one screen.

use super::subnets::Headroom;
use super::{Report, dearest, monthly, risks};
use crate::output::table;

const ROWS: usize = 4;

pub fn render(report: &Report) -> String {
    let today = &report.today;
    let (pools, mut users) = (dearest(&today.by_node_pool, ROWS + 1), dearest(&today.by_namespace, ROWS));
    users.push(("(idle)".into(), today.idle));
    let side_by_side = (0..pools.len().max(users.len())).map(|row| {
        let [[pool, of_pool], [user, of_user]] = [&pools, &users]
            .map(|all| all.get(row).map(|(name, price)| [name.clone(), monthly((*price).into())]).unwrap_or_default());
        [pool, of_pool, user, of_user]
    });
    let mut parts = vec![
        report.summary().replace(". ", ".\n") + "\n",
        table(["Pool", "A month", "Namespace", "A month"], side_by_side),
    ];
    if !report.after.blocked.is_empty() {
        let blocked = report.after.blocked.iter().take(ROWS - 1);
        let rows =
            blocked.map(|each| [monthly(each.price_per_hour.into()), each.nodes.to_string(), each.message.clone()]);
        parts.push(table(["A month", "Nodes", "Can't be removed because"], rows));
    }
    if !report.subnets.is_empty() {
        parts.push(table(Headroom::HEADER, report.subnets.iter().take(ROWS).map(Headroom::row)));
    }
    if !report.risks.is_empty() {
        parts.push(table(["Risk", "Count", "Such as"], risks::rows(&report.risks, 1)));
    }
    parts.push(report.price_note().replace(". ", ".\n") + "\n");
    parts.join("\n")
}
