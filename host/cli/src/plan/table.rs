//! A plan for a person to read at a glance.

use std::collections::BTreeMap;

use plimsoll_model::{Cost, Launch, Plan, Removal, names, some_of};

use crate::output::{count, table};

pub fn render(plan: &Plan) -> String {
    let mut sections = Vec::new();
    if !plan.launch.is_empty() {
        let pods = plan.launch.iter().map(|launch| launch.pods.len()).sum();
        let header = ["NODE", "TYPE", "CAPACITY", "ZONE", "SUBNET", "PRICE", "PODS", "CPU", "MEMORY", "ADDRESSES"];
        let title =
            format!("Launch {} for {}, at {}", count(plan.launch.len(), "node"), count(pods, "pod"), plan.cost());
        sections.push(format!("{title}\n{}", table(header, plan.launch.iter().map(row))));
    }
    if !plan.place.is_empty() {
        let mut by_node: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
        for placement in &plan.place {
            by_node.entry(&placement.node).or_default().push(&placement.pod);
        }
        let rows = by_node.into_iter().map(|(node, pods)| [node.into(), some_of(pods, 3, ", ")]);
        sections.push(format!(
            "Place {} on existing nodes\n{}",
            count(plan.place.len(), "pod"),
            table(["NODE", "PODS"], rows)
        ));
    }
    if !plan.remove.is_empty() {
        let price: Cost = plan.remove.iter().filter_map(Removal::cost).sum();
        let moves = plan.move_numbers();
        let rows = plan.remove.iter().map(|removal @ Removal { node, reason, message, .. }| {
            [
                moves.get(node).map(|number| (number + 1).to_string()).unwrap_or_default(),
                node.to_string(),
                format!("{reason:?}"),
                removal.cost().map_or("-".into(), |price| price.to_string()),
                message.clone(),
            ]
        });
        sections.push(format!(
            "Remove {}, at {price}\n{}",
            count(plan.remove.len(), "node"),
            table(["MOVE", "NODE", "REASON", "PRICE", "WHY"], rows)
        ));
    }
    if !plan.keep.is_empty() {
        let rows = plan.keep.iter().map(|keep| [keep.node.to_string(), keep.message.clone()]);
        sections.push(format!("Keep {}\n{}", count(plan.keep.len(), "node"), table(["NODE", "WHY"], rows)));
    }
    if !plan.unschedulable.is_empty() {
        let mut by_cause: BTreeMap<_, Vec<&str>> = BTreeMap::new();
        for unplaced in &plan.unschedulable {
            by_cause.entry((unplaced.refusal.reason(), unplaced.refusal.to_string())).or_default().push(&unplaced.pod);
        }
        let causes = by_cause
            .into_iter()
            .map(|((reason, message), pods)| format!("{}\n  {reason:?}: {message}\n", some_of(pods, 3, ", ")));
        sections.push(format!(
            "No node for {}\n{}",
            count(plan.unschedulable.len(), "pod"),
            causes.collect::<String>()
        ));
    }
    if sections.is_empty() { "Nothing to do: no pod is waiting for a node.\n".into() } else { sections.join("\n") }
}

fn row(launch: &Launch) -> [String; 10] {
    let first = launch.first();
    let used = |name| format!("{}%", launch.requests.get(name) * 100 / first.allocatable.get(name).max(1));
    let lowered = first.lowered_from.map_or(String::new(), |from| format!(" (lowered from {from})"));
    [
        launch.name.clone(),
        first.instance_type.clone(),
        launch.capacity_type.label().into(),
        first.zone.clone(),
        first.subnet.clone(),
        first.cost().to_string(),
        format!("{}/{}{lowered}", launch.requests.pods, first.allocatable.pods),
        used(names::CPU),
        used(names::MEMORY),
        first.debits.iter().map(|debit| debit.addresses).sum::<u32>().to_string(),
    ]
}
