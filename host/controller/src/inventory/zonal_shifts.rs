//! Follows the zones that AWS has shifted the cluster away from. A read that fails leaves each shift until its end.

use std::collections::BTreeSet;
use std::time::Duration;

use plimsoll_cluster::Kind;
use plimsoll_model::cloud::ZonalShift;
use plimsoll_model::names;

use crate::outbox::Outbox;
use crate::reason::Reason;
use crate::reconciler::Reconciler;
use crate::signal::Signal;
use crate::timers::Interval;
use crate::world::World;
use crate::{Effect, Outcome, Read, Reply};

const POLL: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct ZonalShifts {
    polls: Interval,
    shifts: Vec<ZonalShift>,
}

impl Reconciler for ZonalShifts {
    const NAME: &'static str = "zonal shifts";
    type Tag = ();

    fn reconcile(&mut self, world: &World, out: &mut Outbox<()>) {
        if world.settings.zonal_shift && self.polls.is_due(world.now, POLL) {
            let _ = out.send_tagged(Effect::Read(Read::ZonalShifts), ());
        }
        self.shifts.retain(|shift| shift.ends.is_none_or(|end| world.now < end));
        let now = world.region.network.shifted_zones(&self.shifts);
        let before = BTreeSet::from_iter(&world.region.shifted_zones);
        if now == before {
            return;
        }
        for zone in now.symmetric_difference(&before) {
            let (reason, message) = match now.contains(zone) {
                true => (Reason::ZonalShiftStarted, format!("no node is launched or removed in {zone} until it ends")),
                false => (Reason::ZonalShiftEnded, format!("nodes are launched and removed in {zone} again")),
            };
            for pool in pools_in(zone, world) {
                out.inform(Kind::NodePool, pool, reason, message.clone());
            }
        }
        out.signal(Signal::ShiftedZones(now.into_iter().cloned().collect()));
    }

    fn on_outcome(&mut self, (): (), outcome: Outcome, _: &World, _: &mut Outbox<()>) {
        if let Outcome::Done(Reply::ZonalShifts(shifts)) = outcome {
            self.shifts = shifts;
        }
    }
}

fn pools_in<'a>(zone: &'a str, world: &'a World) -> impl Iterator<Item = &'a str> {
    let subnets = move || world.region.network.subnets.iter().filter(move |subnet| subnet.zone == zone);
    let reaching = world.index.pools.values().filter(move |pool| {
        let class = world.index.classes.get(pool.node.node_class_ref.name.as_str());
        let mut on_zones = pool.node.requirements.iter().filter(|each| names::canonical(&each.key) == names::ZONE);
        class.is_some_and(|class| subnets().any(|subnet| class.unresolved.selects(subnet)))
            && on_zones.all(|requirement| requirement.allows(Some(zone)))
    });
    reaching.map(|pool| pool.meta.name.as_str())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::reconciler::register;
    use crate::testing::*;
    use crate::{Action, Settings};

    #[test]
    fn a_shift_outlasts_a_failed_read_and_ends_at_its_time() {
        let settings = Settings { zonal_shift: true, ..Settings::default() };
        let mut harness = Harness::of(vec![register(ZonalShifts::default())], settings, [pool("default", &["m5"])]);
        assert_eq!(harness.run(1), ["ReadZonalShifts"]);
        let shift = ZonalShift { zone_id: "us-east-1b".into(), ends: Some(START + Duration::from_secs(300)) };
        harness.answer(Action::ReadZonalShifts, Outcome::Done(Reply::ZonalShifts(vec![shift])));
        harness.run(31);
        harness.answer(Action::ReadZonalShifts, lost());
        harness.run(200);
        assert_eq!(harness.world().region.shifted_zones, ["us-east-1b"]);
        harness.run(100);
        assert!(harness.world().region.shifted_zones.is_empty());
    }
}
