//! The status of NodePools, EC2NodeClasses and NodePolicies, and word of objects that can't be used.

use std::collections::BTreeMap;
use std::sync::Arc;

use plimsoll_cluster::objects::{Conditions, NodeClass, NodePool};
use plimsoll_cluster::write::{OverriddenStatus, PolicyStatus, ShadowStatus, StatusEdit, StatusUpdate, Target, Write};
use plimsoll_cluster::{Index, Kind};
use plimsoll_model::policy::Mode;
use plimsoll_model::{GroupFault, Phase, Reservation, Snapshot, names, some_of};

use super::condition;
use crate::outbox::Outbox;
use crate::reason::Reason;
use crate::reconciler::Reconciler;
use crate::signal::Signal;
use crate::world::World;
use crate::{Effect, Outcome, Rejection};

pub(super) type Name = (Kind, Arc<str>);

#[derive(Default)]
pub struct Statuses {
    /// What the last survey found that each should show.
    wanted: BTreeMap<Name, Vec<StatusEdit>>,
    /// Each object's UID, and what was last written to it.
    written: BTreeMap<Name, (String, Vec<StatusEdit>)>,
}

impl Reconciler for Statuses {
    const NAME: &'static str = "status";
    type Tag = (Target, Vec<StatusEdit>);

    fn reconcile(&mut self, world: &World, out: &mut Outbox<Self::Tag>) {
        let index = &world.index;
        if let Some(survey) = &world.survey {
            self.written.retain(|(kind, key), (uid, _)| index.meta(*kind, key).is_some_and(|meta| meta.uid == *uid));
            self.wanted = wanted(survey, world);
            for ((kind, key), invalid) in &index.invalid {
                out.warn(*kind, key, Reason::Invalid, format!("Plimsoll can't use this object: {}", invalid.error));
            }
            for (kind, key, why) in unsupported(index) {
                out.warn(kind, key, Reason::Unsupported, why);
            }
        }
        for (name @ (kind, key), edits) in &std::mem::take(&mut self.wanted) {
            let Some((meta, stored)) = index.meta(*kind, key).zip(stored_conditions(name, index)) else { continue };
            let update = StatusUpdate::new(*kind, meta, stored, edits.clone(), world.now);
            if update.changes_conditions() || self.written.get(name).is_none_or(|(_, written)| written != edits) {
                let tag = (update.target.clone(), edits.clone());
                if out.send_tagged(Effect::Write(Write::UpdateStatus(update)), tag).is_err() {
                    self.wanted.insert(name.clone(), edits.clone());
                }
            }
        }
    }

    fn on_outcome(&mut self, (target, edits): Self::Tag, outcome: Outcome, _: &World, out: &mut Outbox<Self::Tag>) {
        if outcome.is_done() {
            self.written.insert((target.kind, target.key), (target.uid, edits));
        } else if matches!(outcome, Outcome::Refused(Rejection::Conflict)) {
            // What it should show may have changed with it.
            out.signal(Signal::Survey);
        }
    }
}

/// Each object that Plimsoll doesn't act on in full, with what to tell it.
pub fn unsupported(index: &Index) -> impl Iterator<Item = (Kind, &Arc<str>, String)> {
    index
        .unheeded()
        .chain(index.classes.iter().filter_map(|(name, class)| Some((Kind::NodeClass, name, ignoring(class)?))))
}

fn ignoring(class: &NodeClass) -> Option<String> {
    class.ignored.map(|what| format!("Plimsoll doesn't act on {what}"))
}

fn stored_conditions<'a>(name @ (kind, key): &Name, index: &'a Index) -> Option<&'a Conditions> {
    let readable = match kind {
        Kind::NodePool => index.pools.get(key).map(|pool| &pool.status.conditions),
        Kind::NodeClass => index.classes.get(key).map(|class| &class.status.conditions),
        Kind::NodeOverlay => index.overlays.get(key).map(|overlay| &overlay.conditions),
        Kind::CapacityBuffer => index.buffers.get(key).map(|buffer| &buffer.conditions),
        _ => index.policies.get(key).map(|policy| &policy.conditions),
    };
    readable.or_else(|| Some(&index.invalid.get(name)?.outline.conditions))
}

fn wanted(survey: &Snapshot, world: &World) -> BTreeMap<Name, Vec<StatusEdit>> {
    let (index, mut wanted) = (&world.index, BTreeMap::new());
    for (name, invalid) in
        index.invalid.iter().filter(|((kind, _), _)| matches!(kind, Kind::NodePool | Kind::NodeClass))
    {
        let refuse = |kind| condition(kind, Err((Reason::Invalid, invalid.error.clone())));
        wanted.insert(name.clone(), ["ValidationSucceeded", "Ready"].map(refuse).into());
    }
    for (name, pool) in &index.pools {
        wanted.insert((Kind::NodePool, name.clone()), of_pool(name, pool, survey, world));
    }
    for (name, class) in &index.classes {
        wanted.insert((Kind::NodeClass, name.clone()), of_class(name, class, world));
    }
    for (name, standing) in &world.policies.standings {
        wanted.insert((Kind::NodePolicy, name.clone()), of_policy(name, standing.error.as_ref(), world));
    }
    wanted.extend(super::gated::statuses(world));
    wanted
}

fn of_pool(name: &str, pool: &NodePool, survey: &Snapshot, world: &World) -> Vec<StatusEdit> {
    let listed = pool.status.resources.iter().map(|(name, _)| name).chain([
        names::CPU,
        names::MEMORY,
        names::PODS,
        names::NODES,
    ]);
    let mut used: BTreeMap<String, i64> = listed.map(|name| (name.into(), 0)).collect();
    for node in survey.nodes.iter().filter(|node| node.pool() == Some(name) && node.phase != Phase::Leaving) {
        for (resource, amount) in node.capacity.iter().chain([(names::NODES, 1)]) {
            let total = used.entry(resource.into()).or_default();
            *total = total.saturating_add(amount);
        }
    }
    let broken = survey.broken_pools.get(name);
    let no_offering =
        survey.pools.iter().find(|usable| usable.name == name).and_then(|usable| survey.why_no_offering(usable));
    let class_broken = broken.filter(|_| world.view().class(&pool.node.node_class_ref.name).is_err());
    let unless = |why: Option<&String>, reason| why.map_or(Ok(()), |why| Err((reason, why.clone())));
    let is_pending = is_being_resolved(&pool.node.node_class_ref.name, world);
    let pending_or = |reason| if is_pending { Reason::AwaitingReconciliation } else { reason };
    let mut edits = vec![
        StatusEdit::Usage(used),
        StatusEdit::reached("ValidationSucceeded"),
        condition("NodeClassReady", unless(class_broken, pending_or(Reason::NodeClassNotReady))),
        condition("PoliciesReady", world.policies.readiness(&pool.policies)),
        condition("LaunchesAccepted", unless(world.inventory.paused_pools.cause(name), Reason::LaunchFailed)),
        condition(
            "Ready",
            unless(broken, pending_or(Reason::NotReady))
                .and(no_offering.map_or(Ok(()), |why| Err((Reason::NoOfferings, why.into())))),
        ),
    ];
    edits.extend(registration_health(name, pool, world));
    edits
}

fn is_being_resolved(class: &str, world: &World) -> bool {
    world.index.classes.get(class).is_some_and(|class| class.meta.deleted.is_none())
        && !world.live.resolved.contains_key(class)
}

/// What an earlier process found stands until the pool or its class is edited.
fn registration_health(name: &str, pool: &NodePool, world: &World) -> Vec<StatusEdit> {
    const KIND: &str = "NodeRegistrationHealthy";
    let Some(generations) = world.generations(name) else { return Vec::new() };
    let stored =
        pool.status.conditions.get(KIND).map(|stored| [stored.observed_generation, pool.status.class_generation]);
    let state = match world.registration_is_healthy(name) {
        None if stored == Some(generations) => {
            pool.status.conditions.get(KIND).and_then(|stored| stored.status.to_lowercase().parse().ok())
        }
        known => known,
    };
    let state = match state {
        Some(true) => Ok(()),
        Some(false) => Err((Reason::RegistrationFailed, "two of its last four nodes did not join in time".into())),
        None => Err((Reason::AwaitingReconciliation, "no node has joined since it or its class was edited".into())),
    };
    vec![StatusEdit::ClassGeneration(generations[1]), condition(KIND, state)]
}

fn of_class(name: &str, class: &NodeClass, world: &World) -> Vec<StatusEdit> {
    let selected = || world.region.network.subnets.iter().filter(|subnet| class.unresolved.selects(subnet));
    let has_subnets = selected().next().map(drop).ok_or((Reason::SubnetsNotFound, "it selects no subnet".into()));
    let is_allowed = world.inventory.denials.get(name).cloned().map_or(Ok(()), Err);
    let is_usable = world.view().class(name).map(drop).map_err(|why| {
        (
            if is_being_resolved(name, world) { Reason::AwaitingReconciliation } else { Reason::NotReady },
            format!("it {why}"),
        )
    });
    let mut edits = vec![
        StatusEdit::subnets(selected()),
        condition("ValidationSucceeded", is_allowed.clone()),
        condition("SubnetsReady", has_subnets),
        condition("FieldsSupported", ignoring(class).map_or(Ok(()), |why| Err((Reason::Unsupported, why)))),
        condition("Ready", is_usable.and(is_allowed)),
    ];
    let uses_reservations = world.uses_reservations() && !class.unresolved.reservation_terms.is_empty();
    let reservations = world
        .region
        .reservations
        .all
        .iter()
        .filter(|each| uses_reservations && class.unresolved.selects_reservation(each));
    edits.push(StatusEdit::Reservations(
        reservations.map(|each| (Reservation { available: 0, ..each.clone() }, each.is_expiring(world.now))).collect(),
    ));
    edits.push(condition(
        "CapacityReservationsReady",
        match &world.inventory.reservations {
            None if uses_reservations => Err((Reason::AwaitingReconciliation, "they have yet to be read".into())),
            Some(Err(why)) if uses_reservations => Err((Reason::NotResolved, format!("they can't be read: {why}"))),
            _ => Ok(()),
        },
    ));
    let resolved = match world.live.resolved.get(name) {
        Some(Ok(resolved)) => {
            edits.push(StatusEdit::Resolved(resolved.clone()));
            Ok(())
        }
        Some(Err(why)) => Err((Reason::NotResolved, format!("it {why}"))),
        None => Err((Reason::AwaitingReconciliation, "it is not resolved yet".into())),
    };
    let answer = world.live.resolved.get(name).and_then(|answer| answer.as_ref().ok());
    let has_group = match answer.and_then(|answer| answer.placement_group.as_ref()) {
        Some(Err(fault @ GroupFault::NotFound)) => Err((Reason::PlacementGroupNotFound, format!("it {fault}"))),
        Some(Err(fault)) => Err((Reason::PlacementGroupResolutionFailed, format!("it {fault}"))),
        None if class.unresolved.placement_selector.is_some() => resolved.clone(),
        _ => Ok(()),
    };
    edits.push(condition("PlacementGroupReady", has_group));
    edits.extend(
        ["AMIsReady", "SecurityGroupsReady", "InstanceProfileReady"].map(|kind| condition(kind, resolved.clone())),
    );
    edits
}

fn of_policy(name: &str, load_error: Option<&String>, world: &World) -> Vec<StatusEdit> {
    let policy = world.policies.set.named.get(name);
    let health = policy.map(|policy| policy.health().clone()).unwrap_or_default();
    let ready = match (load_error, policy, health.faults.values().next()) {
        (Some(error), Some(_), _) => {
            Err((Reason::UpgradeFailed, format!("the last good version stays in force: {error}")))
        }
        (Some(error), None, _) => Err((Reason::LoadFailed, error.clone())),
        (None, None, _) => Err((Reason::Loading, "it is being compiled".into())),
        (None, Some(_), Some(fault)) => {
            Err((Reason::Failing, format!("it {}, and is rested until {}", fault.error, fault.benched_until)))
        }
        (None, Some(_), None) => Ok(()),
    };
    let users = world.index.pools.iter().filter(|(_, pool)| pool.policies.iter().any(|listed| listed == name));
    let shadow =
        ShadowStatus { compared: health.compared, differed: health.differed, last_difference: health.last_difference };
    let mut overridden = Vec::new();
    for (pool, listed) in users.clone() {
        let own = world.policies.set.overridden(&listed.policies).into_iter().filter(|each| *each.policy == *name);
        overridden.extend(own.map(|each| OverriddenStatus { pool: pool.clone(), hook: each.hook, by: each.by }));
    }
    let describe = |OverriddenStatus { pool, hook, by }: &OverriddenStatus| {
        format!("{by} answers {} in its place for NodePool {pool}", hook.name())
    };
    let is_heard = match overridden.is_empty() {
        true => Ok(()),
        false => Err((Reason::Overridden, some_of(overridden.iter().map(describe), 3, "; "))),
    };
    let status = PolicyStatus {
        revision: policy.map(|policy| policy.revision.clone()),
        data_digest: policy.map(|policy| policy.spec.data.digest.clone()).filter(|digest| !digest.is_empty()),
        overridden,
        digest: policy.map(|policy| policy.module.digest.clone()),
        short_digest: policy.and_then(|policy| policy.module.digest.get(..12)).map(Into::into),
        hooks: policy.map(|policy| policy.module.hooks.clone()),
        mode: policy.map(|policy| policy.spec.mode),
        pools: users.map(|(pool, _)| pool.clone()).collect(),
        last_error: load_error.cloned().or(health.last_error),
        shadow: policy.is_some_and(|policy| policy.spec.mode == Mode::Shadow).then_some(shadow),
    };
    vec![StatusEdit::Policy(status), condition("Effective", is_heard), condition("Ready", ready)]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    #[test]
    fn a_changed_objects_status_is_written_within_two_seconds_and_only_then() {
        let mut harness = Harness::new(Statuses::default(), [pool("default", &["m5"])]);
        assert_eq!(harness.run(1).len(), 2);
        for seconds in 20..35 {
            assert_eq!(harness.run(seconds), NOTHING);
            let (class, ready) = if seconds % 2 == 0 { ("missing", '-') } else { ("default", '+') };
            harness.apply(pool("default", &["m5"]).with_pod(json!({"nodeClassRef": {"name": class}})));
            let health = if class == "default" { " ?NodeRegistrationHealthy" } else { "" };
            let conditions = format!(
                "+ValidationSucceeded {ready}NodeClassReady +PoliciesReady +LaunchesAccepted {ready}Ready{health}"
            );
            assert_eq!(harness.run(2), [format!("WriteStatus NodePool default {conditions}")]);
        }
    }
}
