//! A dry run: says what the controller would do, whenever that changes.

use std::collections::BTreeSet;
use std::time::Duration;

use plimsoll_model::Phase;
use plimsoll_planner::disrupt::drift;
use plimsoll_sandbox::Session;

use crate::Controller;

const EVERY: Duration = Duration::from_secs(10);

/// What was said the last time.
#[derive(Default)]
pub struct Rehearsal(BTreeSet<String>);

impl Controller {
    pub(crate) fn rehearse(&mut self) {
        let mut named = self.index.pools.values().flat_map(|pool| &pool.policies);
        if named.any(|name| self.policies.is_pending(name)) || !self.is_due("rehearse", EVERY) {
            return;
        }
        let mut lines = Vec::new();
        let snapshot = self.snapshot_with(&mut lines);
        let mut session = Session::new(&self.policies.set, self.now);
        let plan = plimsoll_planner::plan(&snapshot, &mut session, &self.settings.planner);
        lines.extend(plan.notices.iter().cloned());
        lines
            .extend(self.ignored_objects().into_iter().map(|(kind, key, why)| format!("{} {key}: {why}", kind.name())));
        lines
            .extend(snapshot.broken_pools.iter().map(|(pool, why)| format!("NodePool {pool} could not launch: {why}")));
        // Budgets keep a plan to a few nodes, but all that have drifted would be replaced in the end.
        let staying = snapshot.nodes.iter().filter(|node| node.phase != Phase::Leaving);
        let drifted = staying.filter_map(|node| {
            let found =
                drift(&snapshot, node, snapshot.pools.iter().find(|pool| node.pool() == Some(&pool.name))?, &session)?;
            Some(format!("would replace {} in time, as {}: {}", node.name, found.reason, found.message))
        });
        let drifted: Vec<String> = drifted.collect();
        let summary = format!(
            "would find {} of {} managed nodes drifted, remove {} now and launch {}; {} pods would get no node",
            drifted.len(),
            snapshot.nodes.iter().filter(|node| node.life.is_some()).count(),
            plan.remove.len(),
            plan.launch.len(),
            plan.unschedulable.len(),
        );
        lines.extend(drifted);
        lines.extend(
            plan.remove.iter().map(|each| format!("would remove {} as {:?}: {}", each.node, each.reason, each.message)),
        );
        lines.extend(plan.launch.iter().map(|launch| {
            let (first, pods) = (launch.first(), plimsoll_model::some_of(&launch.pods, 3, ", "));
            format!(
                "would launch {} {} in {} at {} for {pods}",
                launch.capacity_type.label(),
                first.instance_type,
                first.subnet,
                first.price
            )
        }));
        lines.extend(
            plan.unschedulable.iter().map(|each| format!("would find no node for {}: {}", each.pod, each.refusal)),
        );
        lines.push(summary);
        lines
            .iter()
            .filter(|line| !self.rehearsal.0.contains(*line))
            .for_each(|line| tracing::info!(dry_run = true, "{line}"));
        self.rehearsal.0 = lines.into_iter().collect();
        self.metrics.describe(&snapshot);
    }
}
