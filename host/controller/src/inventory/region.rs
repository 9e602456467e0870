//! Reads the instance types and the subnets. A read that fails or hangs leaves the last answer in force.

use std::time::Duration;

use plimsoll_model::{Network, Time};

use crate::outbox::Outbox;
use crate::reconciler::Reconciler;
use crate::signal::Signal;
use crate::world::World;
use crate::{Effect, Outcome, Read, Reply};

const CATALOG_REFRESH: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub struct RegionReader {
    catalog_due: Time,
    subnets_due: Time,
}

impl Reconciler for RegionReader {
    const NAME: &'static str = "region";
    /// When the read began.
    type Tag = Time;

    fn reconcile(&mut self, world: &World, out: &mut Outbox<Time>) {
        let now = world.now;
        if now >= self.catalog_due {
            let _ = out.send_tagged(Effect::Read(Read::Catalog), now);
        }
        let is_wanted = world.inventory.subnets_wanted_by.is_some_and(|by| now >= by);
        if (is_wanted || now >= self.subnets_due) && out.send_tagged(Effect::Read(Read::Subnets), now).is_ok() {
            self.subnets_due = now;
            out.signal(Signal::SubnetsRequested);
        }
    }

    fn on_outcome(&mut self, began: Time, outcome: Outcome, world: &World, out: &mut Outbox<Time>) {
        match outcome {
            Outcome::Done(Reply::Catalog(catalog)) => {
                self.catalog_due = began + CATALOG_REFRESH;
                out.signal(Signal::Catalog(catalog));
            }
            Outcome::Done(Reply::Subnets(network)) => {
                self.subnets_due = began + world.settings.subnet_refresh;
                out.signal(Signal::Subnets(Network { read_at: began, ..network }));
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Action;
    use crate::testing::*;

    #[test]
    fn subnets_are_read_each_minute_whatever_becomes_of_the_catalog() {
        let mut harness = Harness::new(RegionReader::default(), []);
        assert_eq!(harness.run(1), ["ReadCatalog", "ReadSubnets"]);
        harness.answer(Action::ReadSubnets, Outcome::Done(Reply::Subnets(Network::default())));
        assert_eq!(harness.run(55), NOTHING);
        assert_eq!(harness.run(600), ["ReadSubnets"]);
    }

    #[test]
    fn a_failed_read_leaves_the_last_answer_and_is_repeated() {
        let mut harness = Harness::new(RegionReader::default(), []);
        harness.run(1);
        harness.answer(Action::ReadSubnets, lost());
        assert_eq!(harness.run(2), ["ReadSubnets"]);
        assert_eq!(harness.world().region.network.subnets.len(), 3);
    }
}
