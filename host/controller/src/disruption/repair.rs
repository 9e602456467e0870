//! Replaces nodes that stay unhealthy, unless so many are that the fault is unlikely to be theirs.

use std::collections::BTreeMap;
use std::time::Duration;

use plimsoll_cluster::Kind;
use plimsoll_cluster::objects::{Condition, Node};
use plimsoll_model::{Share, format_duration, names};

use crate::node::{Deletion, Deletions};
use crate::outbox::Outbox;
use crate::reason::Reason;
use crate::reconciler::Reconciler;
use crate::world::World;

const MAX_UNHEALTHY: Share = Share::Percent(20);

#[derive(Default)]
pub struct Repair {
    due: Deletions,
}

impl Reconciler for Repair {
    const NAME: &'static str = "repair";
    type Tag = ();

    fn reconcile(&mut self, world: &World, out: &mut Outbox<()>) {
        if world.survey.is_some() && world.settings.node_repair {
            self.due = find_unhealthy(world, out);
        }
        self.due.advance(world, out);
    }
}

/// The node's failing conditions, each with how long it is tolerated.
fn failing(node: &Node) -> impl Iterator<Item = (&Condition, Duration)> {
    node.conditions.0.iter().filter_map(|condition| {
        let minutes = match (condition.kind.as_str(), condition.status.as_str()) {
            ("Ready", "False" | "Unknown")
            | ("StorageReady" | "NetworkingReady" | "KernelReady" | "ContainerRuntimeReady", "False") => 30,
            ("AcceleratedHardwareReady", "False") => 10,
            _ => return None,
        };
        Some((condition, Duration::from_secs(minutes * 60)))
    })
}

fn find_unhealthy(world: &World, out: &mut Outbox<()>) -> Deletions {
    // By pool: its nodes, and how many of them are unhealthy.
    let mut counts: BTreeMap<&str, (u32, u32)> = BTreeMap::new();
    let mut lasting = Vec::new();
    for (node, claim) in world.index.claimed_nodes().filter(|(_, claim)| claim.is_initialized()) {
        let pool = claim.meta.label(names::NODE_POOL).unwrap_or_default();
        let (all, unhealthy) = counts.entry(pool).or_default();
        (*all, *unhealthy) = (*all + 1, *unhealthy + u32::from(failing(node).next().is_some()));
        let has_lasted = |(condition, timeout): &(&Condition, Duration)| {
            condition.last_transition_time.is_some_and(|since| world.now >= since + *timeout)
        };
        if let Some((Condition { kind, status, .. }, timeout)) = failing(node).find(has_lasted) {
            lasting.push((
                claim,
                pool,
                format!("its {kind} condition has been {status} for {}", format_duration(timeout)),
            ));
        }
    }
    let mut due = Deletions::default();
    for (claim, pool, why) in lasting.into_iter().filter(|(claim, ..)| !world.is_shifted(claim)) {
        let (all, unhealthy) = counts[pool];
        if unhealthy <= MAX_UNHEALTHY.of(all) {
            due.0.insert(claim.meta.name.as_str().into(), Deletion::forced(Reason::Unhealthy, why));
        } else if claim.deadline.is_none_or(|deadline| world.now < deadline) {
            let message = format!(
                "{why}, but {unhealthy} of the {all} nodes of NodePool {pool} are unhealthy, which is over {MAX_UNHEALTHY}"
            );
            out.warn(Kind::NodeClaim, &claim.meta.name, Reason::NodeRepairBlocked, message);
        }
    }
    due
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Settings;
    use crate::reconciler::register;
    use crate::testing::*;

    fn with_unhealthy(unhealthy: &[&str]) -> Harness {
        let settings = Settings { node_repair: true, ..Settings::default() };
        let mut harness =
            Harness::of(vec![register(Repair::default())], settings, ["a", "b", "c", "d", "e"].map(managed).concat());
        for node in unhealthy {
            let silent = json!({"type": "Ready", "status": "Unknown", "lastTransitionTime": START});
            harness.patch(Kind::Node, node, json!({"status": {"conditions": [silent]}}));
        }
        harness
    }

    #[test]
    fn a_node_that_stays_unhealthy_for_half_an_hour_goes_without_a_drain() {
        let mut harness = with_unhealthy(&["a"]);
        assert_eq!(harness.run(1795), NOTHING);
        assert_eq!(harness.run(30), ["Update NodeClaim a SetDeadline", "Delete NodeClaim a"]);
    }

    #[test]
    fn none_goes_while_over_a_fifth_of_the_pool_is_unhealthy() {
        let mut harness = with_unhealthy(&["a", "b"]);
        assert_eq!(harness.run(1900), NOTHING);
        assert_eq!(harness.events, ["NodeRepairBlocked"; 2]);
    }
}
