//! Reads the capacity reservations while a class selects any. A read that fails leaves the last answer in force.

use crate::outbox::Outbox;
use crate::reconciler::Reconciler;
use crate::signal::Signal;
use crate::timers::Interval;
use crate::world::World;
use crate::{Effect, Outcome, Read, Reply};

#[derive(Default)]
pub struct ReservationReader(Interval);

impl Reconciler for ReservationReader {
    const NAME: &'static str = "reservations";
    type Tag = ();

    fn reconcile(&mut self, world: &World, out: &mut Outbox<()>) {
        if world.uses_reservations() && self.0.is_due(world.now, world.settings.subnet_refresh) {
            let _ = out.send_tagged(Effect::Read(Read::Reservations), ());
        }
    }

    fn on_outcome(&mut self, (): (), outcome: Outcome, _: &World, out: &mut Outbox<()>) {
        out.signal(Signal::Reservations(match outcome {
            Outcome::Done(Reply::Reservations(reservations)) => Ok(reservations),
            failed => Err(failed.error().unwrap_or_default()),
        }));
    }
}

#[cfg(test)]
mod tests {
    use plimsoll_cluster::Kind;

    use super::*;
    use crate::Action;
    use crate::testing::*;

    #[test]
    fn they_are_read_only_for_a_class_that_selects_some_and_a_failure_is_kept() {
        let mut harness = Harness::new(ReservationReader::default(), []);
        assert_eq!(harness.run(5), NOTHING);
        harness.patch(
            Kind::NodeClass,
            "default",
            json!({"spec": {"capacityReservationSelectorTerms": [{"id": "cr-1"}]}}),
        );
        assert_eq!(harness.run(1), ["ReadReservations"]);
        harness.answer(Action::ReadReservations, lost());
        assert!(matches!(harness.world().inventory.reservations, Some(Err(_))));
    }
}
