//! The controller's replica that leads, or is about to.

use std::sync::Arc;
use std::time::Duration;

use plimsoll_controller::{Core, Metrics, Settings};
use plimsoll_model::Time;
use plimsoll_sandbox::{PolicySet, Runtime};

use crate::executor::{Caller, Due, Mishap, Queue};
use crate::{World, meter};

const LEASE: Duration = Duration::from_secs(15);
/// Far more than the largest cluster needs. A controller that takes more in one instant is going in circles.
const MAX_TURNS: u32 = 20_000;

pub struct Replicas {
    sandbox: (Runtime, PolicySet),
    /// Its seed also numbers the newest replica.
    settings: Settings,
    core: Core,
    leads_from: Time,
    /// It outlives a replica, as calls that are on their way do.
    queue: Queue,
}

impl Replicas {
    pub fn new(world: &mut World, sandbox: (Runtime, PolicySet), settings: Settings) -> Self {
        world.store.relist();
        let core = Core::new(sandbox.clone(), settings.clone());
        Self { sandbox, settings, core, leads_from: Time::default(), queue: Queue::default() }
    }

    /// Replaces the controller with one that remembers nothing.
    pub fn restart(&mut self, world: &mut World) {
        self.settings.seed += 1;
        world.store.follow(&[]);
        world.store.relist();
        self.core = Core::new(self.sandbox.clone(), self.settings.clone());
    }

    pub fn metrics(&self) -> Arc<Metrics> {
        self.core.metrics()
    }

    pub fn has_calls_in_flight(&self) -> bool {
        !self.queue.is_empty()
    }

    /// Gives the controller what its watches bring now, and runs it and its calls until just before `end`.
    pub fn run(&mut self, world: &mut World, end: Time) {
        let (now, news) = (world.now, world.watch());
        self.core.set_leader(now >= self.leads_from);
        meter::as_controller(|| {
            for news in news {
                self.core.handle_change(news.read(), now);
            }
        });
        let mut turns = 0;
        loop {
            if self.queue.next_time().is_none_or(|next| next > world.now) {
                turns += 1;
                if turns > MAX_TURNS {
                    world.promises.broken.insert("the controller goes in circles".into());
                    return;
                }
                if self.turn(world) {
                    continue;
                }
            }
            let Some((time, due)) = self.queue.pop_before(end) else { return };
            world.set_time(time.max(world.now));
            match due {
                Due::Apply { effect, answer } => self.queue.apply(effect, answer, world),
                Due::Answer(Caller { replica, id }, outcome) if replica == self.settings.seed => {
                    meter::as_controller(|| self.core.handle_outcome(id, outcome, world.now));
                }
                Due::Answer(..) => {}
            }
        }
    }

    /// Returns whether it wants another turn at once.
    fn turn(&mut self, world: &mut World) -> bool {
        for (id, effect) in meter::as_controller(|| self.core.reconcile(world.now)) {
            let fault = match self.queue.send(Caller { replica: self.settings.seed, id }, effect, world) {
                None => continue,
                Some(Mishap::Crash) => "the controller dies and is started again",
                Some(Mishap::Stall) => {
                    self.leads_from = world.now + LEASE;
                    "the leader stalls, and a standby waits for its Lease"
                }
            };
            world.record("Fault".into(), String::new(), fault.into());
            self.restart(world);
            return false;
        }
        self.core.next_wake() <= world.now
    }
}
