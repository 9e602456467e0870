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

#[cfg(test)]
mod tests {
    use plimsoll_model::{Reservation, Reservations};

    use super::*;
    use crate::testing::*;

    /// One node that was launched into this reservation, and whose instance EC2 lists as in it or not.
    fn launched_into(reservation: Reservation, is_member: bool) -> Harness {
        let mut labels = plimsoll_model::Labels::from(reservation.labels());
        labels.insert(names::CAPACITY_TYPE.into(), CapacityType::Reserved.label().into());
        let objects = managed("a").map(|object| object.with(json!({"metadata": {"labels": labels}})));
        let mut harness = Harness::new(Lapses::default(), objects);
        let instances = Some([("i-a".into(), is_member.then(|| reservation.id.clone()))].into());
        harness.world().apply(Signal::Reservations(Ok(Reservations { all: vec![reservation], instances })));
        harness
    }

    fn of_kind(kind: ReservationKind) -> Reservation {
        Reservation { id: "cr-1".into(), kind, ..Reservation::default() }
    }

    #[test]
    fn a_blocks_node_is_deleted_forty_minutes_before_the_block_ends() {
        let end_time = Some(START + std::time::Duration::from_secs(42 * 60));
        let mut harness = launched_into(Reservation { end_time, ..of_kind(ReservationKind::CapacityBlock) }, true);
        assert_eq!(harness.run(115), NOTHING);
        assert_eq!(harness.run(60), ["Delete NodeClaim a"]);
        assert_eq!(harness.events, ["CapacityBlockExpiring"]);
    }

    #[test]
    fn a_node_that_has_left_its_reservation_is_relabelled_before_its_claim() {
        let mut harness = launched_into(of_kind(ReservationKind::Default), false);
        let sent = harness.run(60);
        let updated = Vec::from_iter(sent.iter().filter_map(|each| each.strip_prefix("Update ")?.split(' ').next()));
        assert_eq!(updated, ["Node", "NodeClaim"]);
        let index = &harness.store.index;
        for meta in [&index.nodes["a"].meta, &index.claims["a"].meta] {
            assert_eq!(
                [names::CAPACITY_TYPE, names::RESERVATION].map(|key| meta.label(key)),
                [Some("on-demand"), None]
            );
        }
    }

    #[test]
    fn a_member_and_an_instance_that_ec2_will_end_are_left_as_they_are() {
        let interruptible = Reservation { interruptible: true, ..of_kind(ReservationKind::Default) };
        for (reservation, is_member) in [
            (of_kind(ReservationKind::Default), true),
            (of_kind(ReservationKind::CapacityBlock), false),
            (interruptible, false),
        ] {
            assert_eq!(launched_into(reservation, is_member).run(60), NOTHING);
        }
    }
}
