//! Reads the instance types and the subnets. A read that fails or hangs leaves the last answer in force.

use std::time::Duration;

use plimsoll_model::{Network, Time};

use crate::effect::Key;
use crate::outbox::Outbox;
use crate::reconciler::Reconciler;
use crate::signal::Signal;
use crate::world::World;
use crate::{Action, Effect, Outcome, Read, Reply};

const CATALOG_REFRESH: Duration = Duration::from_secs(3600);
const STALE_CATALOG_REFRESH: Duration = Duration::from_secs(120);

#[derive(Default)]
pub struct RegionReader {
    catalog_due: Time,
    subnets_due: Time,
    /// The subnets whose ENIs were last read.
    detailed: Vec<String>,
    /// The configuration under which no other subnet was found to be in use.
    checked: Option<u64>,
}

/// When a read began, and the subnets whose ENIs it is for.
type Began = (Time, Vec<String>);

impl Reconciler for RegionReader {
    const NAME: &'static str = "region";
    type Tag = Began;

    fn reconcile(&mut self, world: &World, out: &mut Outbox<Began>) {
        let now = world.now;
        if now >= self.catalog_due {
            let _ = out.send_tagged(Effect::Read(Read::Catalog), (now, Vec::new()));
        }
        if !out.may(&Key { object: None, action: Action::ReadSubnets }) {
            return;
        }
        let is_wanted = world.inventory.subnets_wanted_by.is_some_and(|by| now >= by);
        if self.lacks_detail(world, out) || is_wanted || now >= self.subnets_due {
            // The first read knows of no subnet, so it is quick.
            let in_detail = world.view().subnets_in_use();
            if out.send_tagged(Effect::Read(Read::Subnets { in_detail: in_detail.clone() }), (now, in_detail)).is_ok() {
                self.subnets_due = now;
                out.signal(Signal::SubnetsRequested);
            }
        }
    }

    fn on_outcome(&mut self, (began, in_detail): Began, outcome: Outcome, world: &World, out: &mut Outbox<Began>) {
        match outcome {
            Outcome::Done(Reply::Catalog(catalog)) => {
                self.catalog_due =
                    began + if catalog.has_stale_prices { STALE_CATALOG_REFRESH } else { CATALOG_REFRESH };
                out.signal(Signal::Catalog(catalog));
            }
            Outcome::Done(Reply::Subnets(network)) => {
                (self.subnets_due, self.detailed, self.checked) =
                    (began + world.settings.subnet_refresh, in_detail, None);
                out.signal(Signal::Subnets(Network { read_at: began, ..network }));
            }
            _ => {}
        }
    }
}

impl RegionReader {
    fn lacks_detail(&mut self, world: &World, out: &mut Outbox<Began>) -> bool {
        if !world.inventory.has_subnets || self.checked == Some(world.config_revision) {
            return false;
        }
        let lacks = world.view().subnets_in_use().iter().any(|subnet| !self.detailed.contains(subnet));
        if !lacks {
            self.checked = Some(world.config_revision);
            out.signal(Signal::InterfacesRead);
        }
        lacks
    }
}

#[cfg(test)]
mod tests {
    use super::*;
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
    fn only_the_enis_of_subnets_in_use_are_read() {
        let only = |id: &str| class().with(json!({"spec": {"subnetSelectorTerms": [{"id": id}]}}));
        let mut harness = Harness::new(RegionReader::default(), [only("subnet-b")]);
        harness.run(1);
        let asked =
            |effect: &Effect| matches!(effect, Effect::Read(Read::Subnets { in_detail }) if *in_detail == ["subnet-b"]);
        assert!(harness.in_flight().any(asked));
        let network = (*harness.world().region.network).clone();
        harness.answer(Action::ReadSubnets, Outcome::Done(Reply::Subnets(network)));
        assert_eq!(harness.run(5), NOTHING);
        harness.apply(only("subnet-c"));
        assert_eq!(harness.run(1), ["ReadSubnets"]);
    }

    #[test]
    fn stale_prices_are_read_again_within_minutes() {
        let mut harness = Harness::new(RegionReader::default(), []);
        harness.run(1);
        let mut catalog = plimsoll_model::Catalog::default();
        catalog.has_stale_prices = true;
        harness.answer(Action::ReadCatalog, Outcome::Done(Reply::Catalog(catalog)));
        assert_eq!(harness.run(130), ["ReadCatalog"]);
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
