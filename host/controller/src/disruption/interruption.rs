//! Acts on EC2's word that an instance is about to go.

use std::time::Duration;

use plimsoll_cluster::Kind;
use plimsoll_cluster::objects::{NodeClaim, Object};
use plimsoll_model::cloud::{Interruption, InterruptionKind};
use plimsoll_model::{CapacityType, Interrupted, Shortage, names};

use crate::inventory::COOL_OFF;
use crate::node::{Deletion, Urgency};
use crate::outbox::Outbox;
use crate::reason::Reason;
use crate::reconciler::Reconciler;
use crate::signal::Signal;
use crate::timers::Interval;
use crate::world::World;
use crate::{Effect, Outcome, Read, Reply};

const POLL: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Interruptions {
    polls: Interval,
    /// Each stays in the queue, and may come again, until its claims are deleted.
    received: Vec<Received>,
}

struct Received {
    message: Interruption,
    is_acknowledging: bool,
}

impl Reconciler for Interruptions {
    const NAME: &'static str = "interruption";
    /// The message that is acknowledged, or `None` for a poll.
    type Tag = Option<Interruption>;

    fn reconcile(&mut self, world: &World, out: &mut Outbox<Self::Tag>) {
        if self.polls.is_due(world.now, POLL) {
            let _ = out.send_tagged(Effect::Read(Read::Interruptions), None);
        }
        for each in self.received.iter_mut().filter(|each| !each.is_acknowledging) {
            let mut is_handled = true;
            if let Some(deletion) = deletion(each.message.kind).filter(|_| drains(each.message.kind, world)) {
                for claim in concerned(&each.message, world) {
                    is_handled &= deletion.advance(claim, world, out);
                }
            }
            if is_handled {
                let message = each.message.clone();
                each.is_acknowledging = out.send_tagged(Effect::Acknowledge(message.clone()), Some(message)).is_ok();
            }
        }
    }

    fn on_outcome(&mut self, acknowledged: Self::Tag, outcome: Outcome, world: &World, out: &mut Outbox<Self::Tag>) {
        match (acknowledged, outcome) {
            (Some(message), _) => self.received.retain(|each| each.message != message),
            (None, Outcome::Done(Reply::Interruptions(messages))) => {
                for message in messages {
                    if self.received.iter().all(|each| each.message != message) {
                        take_note(&message, world, out);
                        self.received.push(Received { message, is_acknowledging: false });
                    }
                }
            }
            (None, _) => {}
        }
    }
}

fn concerned<'a>(message: &'a Interruption, world: &'a World) -> impl Iterator<Item = &'a Object<NodeClaim>> {
    world
        .index
        .claims
        .values()
        .filter(|claim| claim.instance().is_some_and(|id| message.instances.iter().any(|named| named == id)))
}

fn drains(kind: InterruptionKind, world: &World) -> bool {
    kind != InterruptionKind::Rebalance || world.settings.drain_on_rebalance
}

/// What is done once for each message.
fn take_note(message: &Interruption, world: &World, out: &mut Outbox<Option<Interruption>>) {
    world.metrics.interrupted(message.kind, message.time.map(|time| world.now.since(time)));
    let Some(Deletion { reason, why, .. }) = deletion(message.kind) else { return };
    for claim in concerned(message, world) {
        let label = |key| claim.meta.label(key).map(String::from);
        if let (InterruptionKind::SpotWarning, Some(instance_type), Some(zone)) =
            (message.kind, label(names::INSTANCE_TYPE), label(names::ZONE))
        {
            out.signal(Signal::Interrupted(Interrupted {
                claim: claim.meta.name.clone(),
                instance_type,
                zone,
                at: world.now,
            }));
        }
        if !drains(message.kind, world) {
            out.inform(Kind::NodeClaim, &claim.meta.name, reason, why.clone());
        } else if matches!(message.kind, InterruptionKind::SpotWarning | InterruptionKind::Rebalance)
            && let (instance_type @ Some(_), zone @ Some(_)) = (label(names::INSTANCE_TYPE), label(names::ZONE))
        {
            let shortage =
                Shortage { instance_type, zone, capacity_type: Some(CapacityType::Spot), placement_group: None };
            out.signal(Signal::Unavailable { shortage, lasting: COOL_OFF });
        }
    }
}

fn deletion(kind: InterruptionKind) -> Option<Deletion> {
    let (reason, why, urgency) = match kind {
        InterruptionKind::SpotWarning => {
            (Reason::SpotInterrupted, "EC2 takes its spot instance back in two minutes", Urgency::Hurried)
        }
        InterruptionKind::ReservationWarning => {
            (Reason::CapacityReservationInstanceInterrupted, "EC2 takes its reserved capacity back", Urgency::Hurried)
        }
        InterruptionKind::Rebalance => (
            Reason::SpotRebalanceRecommendation,
            "its spot instance is at raised risk of interruption",
            Urgency::Hurried,
        ),
        InterruptionKind::ScheduledChange => {
            (Reason::InstanceUnhealthy, "AWS has scheduled maintenance or retirement of its instance", Urgency::Hurried)
        }
        InterruptionKind::Stopped => (Reason::InstanceStopping, "its instance is stopping", Urgency::Forced),
        InterruptionKind::Terminated => {
            (Reason::InstanceTerminating, "its instance is being terminated", Urgency::Forced)
        }
        InterruptionKind::Other => return None,
    };
    Some(Deletion { reason, why: why.into(), urgency })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Action;
    use crate::testing::*;

    fn told(kind: InterruptionKind) -> Harness {
        let mut harness = Harness::new(Interruptions::default(), [managed("a"), managed("b")].concat());
        assert_eq!(harness.run(1), ["ReadInterruptions"]);
        let message = Interruption { kind, instances: vec!["i-a".into()], receipt: "1".into(), time: None };
        harness.answer(Action::ReadInterruptions, Outcome::Done(Reply::Interruptions(vec![message])));
        harness
    }

    #[test]
    fn a_spot_warning_stays_in_the_queue_until_its_claim_is_deleted() {
        let mut harness = told(InterruptionKind::SpotWarning);
        harness.hanging = vec![Action::Delete];
        assert_eq!(harness.run(5), ["ReadInterruptions", "Delete NodeClaim a"]);
        harness.answer_late(Action::Delete, |_| {});
        assert_eq!(harness.run(1), ["Acknowledge"]);
        assert_eq!(harness.world().region.shortages.len(), 1);
    }

    #[test]
    fn a_stopped_instance_is_not_waited_for_and_a_rebalance_is_only_told() {
        let forced = ["ReadInterruptions", "Update NodeClaim a SetDeadline", "Delete NodeClaim a", "Acknowledge"];
        assert_eq!(told(InterruptionKind::Stopped).run(1), forced);
        assert_eq!(told(InterruptionKind::Rebalance).run(1), ["ReadInterruptions", "Acknowledge"]);
    }
}
