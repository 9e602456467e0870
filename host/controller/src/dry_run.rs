//! Says what the controller would do, whenever that changes.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use plimsoll_model::{Phase, Plan, Snapshot, some_of};
use plimsoll_planner::disrupt::drift;
use plimsoll_sandbox::Session;

use crate::job::Question;
use crate::outbox::Outbox;
use crate::outcome::Decision;
use crate::reconciler::Reconciler;
use crate::reporting::unsupported;
use crate::timers::Interval;
use crate::world::World;
use crate::{Job, Outcome, Reply};

const EVERY: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct DryRun {
    interval: Interval,
    /// What was said the last time.
    said: BTreeSet<String>,
}

impl Reconciler for DryRun {
    const NAME: &'static str = "dry run";
    /// The snapshot, and its notices.
    type Tag = (Arc<Snapshot>, Vec<String>);

    fn reconcile(&mut self, world: &World, out: &mut Outbox<Self::Tag>) {
        let mut named = world.index.pools.values().flat_map(|pool| &pool.policies);
        if named.any(|name| world.policies.is_pending(name))
            || world.awaits_images()
            || world.awaits_class()
            || !self.interval.is_due(world.now, EVERY)
        {
            return;
        }
        let mut notices = Vec::new();
        let snapshot = world.planning_snapshot(&mut notices);
        let job = Job::decide(world, Question::DryRun, snapshot.clone(), world.settings.planner.clone());
        let _ = out.send_tagged(job, (snapshot, notices));
    }

    fn on_outcome(
        &mut self,
        (snapshot, mut lines): Self::Tag,
        outcome: Outcome,
        world: &World,
        _: &mut Outbox<Self::Tag>,
    ) {
        let Outcome::Done(Reply::Decided(Decision::Plan(plan), _)) = outcome else { return };
        lines.extend(describe(&snapshot, &plan, world));
        for line in lines.iter().filter(|line| !self.said.contains(*line)) {
            tracing::info!(dry_run = true, "{line}");
        }
        self.said = lines.into_iter().collect();
        world.metrics.describe(&snapshot, world.settings.metric_detail);
    }
}

/// It ends with a summary.
fn describe(snapshot: &Snapshot, plan: &Plan, world: &World) -> Vec<String> {
    let mut lines = plan.notices.clone();
    lines.extend(plan.audit_faults.iter().map(|fault| format!("audit: {fault}")));
    lines.extend(unsupported(&world.index).map(|(kind, key, why)| format!("{} {key}: {why}", kind.name())));
    lines.extend(snapshot.broken_pools.iter().map(|(pool, why)| format!("NodePool {pool} could not launch: {why}")));
    for pool in &snapshot.pools {
        lines.extend(
            snapshot.why_no_offering(pool).map(|why| format!("NodePool {} could not launch: {why}", pool.name)),
        );
    }
    // Budgets keep a plan to a few nodes, but all that have drifted would be replaced in the end.
    let (session, mut drifted) = (Session::new(&world.policies.set, world.now), 0);
    for node in snapshot.nodes.iter().filter(|node| node.phase != Phase::Leaving) {
        if let Some(found) = snapshot.pool_of(node).and_then(|pool| drift(snapshot, node, pool, &session)) {
            lines.push(format!("would replace {} in time, as {}: {}", node.name, found.reason, found.message));
            drifted += 1;
        }
    }
    lines.extend(
        plan.remove.iter().map(|each| format!("would remove {} as {:?}: {}", each.node, each.reason, each.message)),
    );
    for launch in &plan.launch {
        let (first, capacity_type) = (launch.first(), launch.capacity_type.label());
        let pods = if launch.purpose.is_pods() { some_of(&launch.pods, 3, ", ") } else { launch.purpose.to_string() };
        lines.push(format!(
            "would launch {capacity_type} {} in {} at {} for {pods}",
            first.instance_type,
            first.subnet,
            first.cost()
        ));
    }
    lines
        .extend(plan.unschedulable.iter().map(|each| format!("would find no node for {}: {}", each.pod, each.refusal)));
    lines.extend(plan.unfilled.iter().map(|(purpose, why)| format!("would find no node for {purpose}: {why}")));
    lines.push(format!(
        "would find {drifted} of {} managed nodes drifted, remove {} now and launch {}; {} pods would get no node",
        snapshot.nodes.iter().filter(|node| node.disruption_state.is_some()).count(),
        plan.remove.len(),
        plan.launch.len(),
        plan.unschedulable.len(),
    ));
    lines
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::reconciler::register;
    use crate::testing::*;
    use crate::{Settings, inventory};

    #[test]
    fn it_plans_every_ten_seconds_and_no_write_leaves() {
        let reconcilers = vec![register(DryRun::default()), register(inventory::ClassFinalizer::default())];
        let settings = Settings { dry_run: true, ..Settings::default() };
        let mut harness = Harness::of(reconcilers, settings, [pool("default", &["m5"]), pending("web", 500)]);
        assert_eq!(harness.run(15), ["DryRun", "DryRun"]);
        assert_eq!(harness.events, NOTHING);
    }
}
