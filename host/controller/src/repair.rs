//! Replaces nodes that stay unhealthy, unless so many are that the fault is unlikely to be theirs.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use plimsoll_cluster::Kind;
use plimsoll_cluster::objects::{Condition, Node};
use plimsoll_model::{Share, format_duration, names};

use crate::Controller;

const MOST_UNHEALTHY: Share = Share::Percent(20);

/// The node's failing conditions, each with how long it is put up with.
fn ailments(node: &Node) -> impl Iterator<Item = (&Condition, Duration)> {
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

impl Controller {
    pub(crate) async fn repair_nodes(&mut self) {
        // By pool: its nodes, and how many of them are unhealthy.
        let mut counts: BTreeMap<String, (u32, u32)> = BTreeMap::new();
        let mut due: Vec<(Arc<str>, String, String)> = Vec::new();
        for (node, claim) in self.index.claimed_nodes() {
            if !claim.is_initialized() {
                continue;
            }
            let pool = claim.meta.label(names::NODE_POOL).unwrap_or_default();
            let (all, unhealthy) = counts.entry(pool.into()).or_default();
            (*all, *unhealthy) = (*all + 1, *unhealthy + u32::from(ailments(node).next().is_some()));
            let lasting = ailments(node).find(|(condition, patience)| {
                condition.last_transition_time.is_some_and(|since| self.now >= since + *patience)
            });
            if let Some((condition, patience)) =
                lasting.filter(|_| claim.deadline.is_none_or(|deadline| self.now < deadline))
            {
                let why = format!(
                    "its {} condition has been {} for {}",
                    condition.kind,
                    condition.status,
                    format_duration(patience)
                );
                due.push((claim.meta.name.as_str().into(), pool.into(), why));
            }
        }
        for (claim, pool, why) in due {
            let (all, unhealthy) = counts[&pool];
            if unhealthy > MOST_UNHEALTHY.of(all) {
                let message = format!(
                    "{why}, but {unhealthy} of the {all} nodes of NodePool {pool} are unhealthy, which is over {MOST_UNHEALTHY}"
                );
                self.warn(Kind::NodeClaim, &claim, "NodeRepairBlocked", message);
            } else {
                self.force_out(&claim, "Unhealthy", why).await;
            }
        }
    }
}
