//! Acts on what ends by itself: a node's capacity reservation, and a standalone claim's lifetime.

use plimsoll_cluster::Kind;
use plimsoll_cluster::objects::{NodeClaim, Object};
use plimsoll_cluster::write::Edit;
use plimsoll_model::{CapacityType, Purpose, ReservationKind, ReservationTarget, names};

use crate::Effect;
use crate::node::{Deletion, Urgency};
use crate::outbox::Outbox;
use crate::reason::Reason;
use crate::reconciler::Reconciler;
use crate::signal::Signal;
use crate::timers::Interval;
use crate::world::World;

#[derive(Default)]
pub struct Lapses(Interval);

impl Reconciler for Lapses {
    const NAME: &'static str = "lapses";
    type Tag = ();

    fn reconcile(&mut self, world: &World, out: &mut Outbox<()>) {
        if !self.0.is_due(world.now, world.settings.timers.upkeep) {
            return;
        }
        for claim in world.index.claims.values().filter(|claim| claim.meta.deleted.is_none()) {
            if let Some(deletion) = ending(claim, world) {
                deletion.advance(claim, world, out);
            } else if has_left_reservation(claim, world) {
                relabel(claim, world, out);
            }
        }
    }
}

fn ending(claim: &Object<NodeClaim>, world: &World) -> Option<Deletion> {
    let reservation = claim.meta.label(names::RESERVATION).and_then(|id| world.region.reservations.get(id));
    if let Some(block) = reservation.filter(|reservation| reservation.is_expiring(world.now)) {
        let why = format!("its capacity block {} is about to end", block.id);
        return Some(Deletion { reason: Reason::CapacityBlockExpiring, why, urgency: Urgency::Hurried });
    }
    let is_standalone = claim.record.as_ref().is_some_and(|record| matches!(record.purpose, Purpose::Claim(_)));
    let expired = claim.meta.created.zip(claim.spec.expire_after.0).map(|(created, lifetime)| created + lifetime);
    expired
        .filter(|&expired| is_standalone && world.now >= expired)
        .map(|expired| Deletion::usual(Reason::Expired, format!("it expired at {expired}")))
}

/// EC2 ends the instances of a block or an interruptible reservation, and bills the others on demand.
fn has_left_reservation(claim: &Object<NodeClaim>, world: &World) -> bool {
    let listed =
        claim.instance().zip(world.region.reservations.instances.as_ref()).and_then(|(id, listed)| listed.get(id));
    listed == Some(&None)
        && claim.is_initialized()
        && ReservationTarget::of(&claim.meta.labels)
            .is_some_and(|target| target.kind == ReservationKind::Default && !target.interruptible)
}

/// The claim goes last, since it is how the work is found again.
fn relabel(claim: &Object<NodeClaim>, world: &World, out: &mut Outbox<()>) {
    let mut edits = Vec::from(names::RESERVATION_LABELS.map(Edit::RemoveLabel));
    edits.push(Edit::label(names::CAPACITY_TYPE, CapacityType::OnDemand.label()));
    match world
        .index
        .nodes
        .get(claim.status.node_name.as_str())
        .filter(|node| node.meta.label(names::RESERVATION).is_some())
    {
        Some(node) => out.send(Effect::update_node(node, edits)),
        None => {
            let message = "its instance has left its reservation, and now runs on demand".into();
            let event = Signal::inform(Kind::NodeClaim, &claim.meta, Reason::CapacityReservationEnded, message);
            out.send_then(Effect::update(Kind::NodeClaim, &claim.meta, edits), [event]);
        }
    }
}
