//! Keeps what NodeClaims record in line with the facts: their origin, drift, resources and last pod event.

use std::collections::BTreeMap;
use std::sync::Arc;

use plimsoll_cluster::Kind;
use plimsoll_cluster::objects::{NodeClaim, Object};
use plimsoll_cluster::write::{Edit, StatusEdit, StatusUpdate};
use plimsoll_model::{Node, NodePool, Origin, Resources, Snapshot, Time, names};
use plimsoll_planner::disrupt::{drift, origin};
use plimsoll_sandbox::Session;

use super::{condition, drifted};
use crate::outbox::Outbox;
use crate::reason::Reason;
use crate::reconciler::Reconciler;
use crate::world::World;
use crate::{Action, Effect};

/// Stands for a hash under which Karpenter had already found drift.
const OUTDATED: &str = "outdated";

#[derive(Default)]
pub struct ClaimUpkeep {
    /// By claim: what the last survey found, until the lane has had room for it.
    due: BTreeMap<Arc<str>, Upkeep>,
}

enum Upkeep {
    Stamp(Origin),
    Status(Vec<StatusEdit>),
}

impl Reconciler for ClaimUpkeep {
    const NAME: &'static str = "claim upkeep";
    type Tag = ();

    fn reconcile(&mut self, world: &World, out: &mut Outbox<()>) {
        if let Some(survey) = &world.survey {
            let session = Session::new(&world.policies.set, world.now);
            let needed = |node: &Node| Some((node.claim.clone()?, upkeep(node, survey, &session, world)?));
            self.due = survey.nodes.iter().filter_map(needed).collect();
        }
        while out.has_room(Action::Update)
            && let Some((name, upkeep)) = self.due.pop_first()
        {
            let Some(claim) = world.index.claims.get(&name).filter(|claim| claim.meta.deleted.is_none()) else {
                continue;
            };
            match upkeep {
                Upkeep::Stamp(origin) => {
                    out.send(Effect::update(Kind::NodeClaim, &claim.meta, [Edit::RecordOrigin(origin)]))
                }
                Upkeep::Status(edits) => {
                    out.send(Effect::write_status(
                        Kind::NodeClaim,
                        &claim.meta,
                        &claim.status.conditions,
                        edits,
                        world.now,
                    ));
                }
            }
        }
    }
}

fn upkeep(node: &Node, survey: &Snapshot, session: &Session, world: &World) -> Option<Upkeep> {
    let (state, claim) = node.disruption_state.as_ref().zip(world.index.claims.get(node.claim.as_ref()?))?;
    let pool = survey.pool_of(node).filter(|pool| world.policies.are_as_written(&pool.policies));
    let stored = claim.meta.annotation(names::ORIGIN);
    // A claim that Karpenter made is taken as it stands, so taking over drifts only what Karpenter would.
    if let Some(pool) = pool.filter(|_| stored.is_none()) {
        let mut adopted = origin(pool, session);
        if let Some(groups) = &state.security_groups {
            adopted.security_groups = groups.to_vec();
        }
        for (hash, is_outdated) in
            [(&mut adopted.pool, state.outdated_pool), (&mut adopted.class, state.outdated_class)]
        {
            if is_outdated {
                *hash = OUTDATED.into();
            }
        }
        return Some(Upkeep::Stamp(adopted));
    }
    if let Some(upgraded) =
        state.origin.as_ref().filter(|origin| stored.and_then(Origin::read).as_ref() != Some(origin))
    {
        return Some(Upkeep::Stamp(upgraded.clone()));
    }
    if !claim.is_initialized() {
        return None;
    }
    let drift_edit = pool.and_then(|pool| drift_change(node, claim, pool, survey, session));
    let mut edits: Vec<StatusEdit> = corrections(node, claim, world).into_iter().chain(drift_edit).collect();
    let conditions = conditions(node, claim, survey);
    if StatusUpdate::new(Kind::NodeClaim, &claim.meta, &claim.status.conditions, conditions.clone(), world.now)
        .changes_conditions()
    {
        edits.extend(conditions);
    }
    (!edits.is_empty()).then_some(Upkeep::Status(edits))
}

/// Those that Karpenter's users watch. No decision reads them.
fn conditions(node: &Node, claim: &NodeClaim, survey: &Snapshot) -> Vec<StatusEdit> {
    let after =
        survey.pool_of(node).filter(|pool| pool.replicas.is_none()).and_then(|pool| pool.disruption.consolidate_after);
    let last_event = node.disruption_state.as_ref().and_then(|state| state.last_pod_event);
    let is_quiet = after.is_some_and(|after| last_event.is_none_or(|event| survey.now >= event + after));
    vec![
        if is_quiet { StatusEdit::reached("Consolidatable") } else { StatusEdit::RemoveCondition("Consolidatable") },
        consistency(&node.capacity, claim),
        claim.removal.as_ref().map_or(StatusEdit::RemoveCondition("DisruptionReason"), |removal| {
            StatusEdit::SetCondition {
                kind: "DisruptionReason",
                holds: Some(true),
                reason: format!("{:?}", removal.reason),
                message: removal.message.clone(),
            }
        }),
    ]
}

/// Whether the node has about the capacity that it was launched for.
pub fn consistency(capacity: &Resources, claim: &NodeClaim) -> StatusEdit {
    let mut requested = claim.spec.resources.requests.iter().map(|(name, _)| name);
    let short = claim
        .option()
        .and_then(|option| requested.find(|name| capacity.get(name) < option.capacity.get(name) / 10 * 9));
    let problem = short
        .map(|name| (Reason::ConsistencyCheckFailed, format!("it has less than 90% of the {name} that was expected")));
    condition("ConsistentStateFound", problem.map_or(Ok(()), Err))
}

fn corrections(node: &Node, claim: &Object<NodeClaim>, world: &World) -> Vec<StatusEdit> {
    let mut edits = Vec::new();
    let differs =
        |recorded: &Resources, reported: &Resources| reported.iter().any(|(name, amount)| recorded.get(name) != amount);
    if let Some(real) = world.index.nodes.get(&node.name)
        && (differs(&claim.status.capacity, &real.capacity) || differs(&claim.status.allocatable, &real.allocatable))
    {
        edits.push(StatusEdit::Resources { capacity: real.capacity.clone(), allocatable: real.allocatable.clone() });
    }
    let seconds = |time: Time| time.0 / 1000;
    if let Some(&event) = world.live.pod_events.get(&node.name)
        && Some(seconds(event)) > claim.status.last_pod_event_time.map(seconds)
    {
        edits.push(StatusEdit::LastPodEvent(event));
    }
    edits
}

fn drift_change(
    node: &Node,
    claim: &NodeClaim,
    pool: &NodePool,
    survey: &Snapshot,
    session: &Session,
) -> Option<StatusEdit> {
    match (drift(survey, node, pool, session), claim.status.conditions.get("Drifted")) {
        (Some(found), Some(shown))
            if shown.is_true() && shown.reason == found.reason && shown.message == found.message =>
        {
            None
        }
        (Some(found), _) => Some(drifted(&found)),
        (None, Some(_)) => Some(StatusEdit::RemoveCondition("Drifted")),
        (None, None) => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    #[test]
    fn an_inherited_claim_is_stamped_without_drift_and_drifts_on_a_later_edit() {
        let mut harness =
            Harness::new(ClaimUpkeep::default(), managed("a").into_iter().chain([pool("default", &["m5"])]));
        assert_eq!(
            harness.run(60),
            ["Update NodeClaim a RecordOrigin", "WriteStatus NodeClaim a +ConsistentStateFound"]
        );
        harness.apply(
            pool("default", &["m5"]).with(json!({"spec": {"template": {"metadata": {"labels": {"team": "red"}}}}})),
        );
        assert_eq!(harness.run(2), ["WriteStatus NodeClaim a +Drifted"]);
    }
}
