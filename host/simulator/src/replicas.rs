//! The controller's replicas: the one that leads or is about to, and perhaps one that has stalled.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::future::LocalBoxFuture;
use plimsoll_cluster::Tenure;
use plimsoll_controller::{Controller, Metrics, Settings};
use plimsoll_model::Time;
use plimsoll_sandbox::{PolicySet, Runtime};

use crate::access::{Access, Shared};
use crate::meter;

const LEASE: Duration = Duration::from_secs(15);
/// In real time, so that no step outlasts it.
const TENURE: Duration = Duration::from_secs(24 * 3600);

type Step = LocalBoxFuture<'static, Box<Controller>>;

pub struct Replicas {
    world: Shared,
    sandbox: (Runtime, PolicySet),
    /// Its seed also numbers the newest replica.
    settings: Settings,
    /// `None` only while it takes a step.
    newest: Option<Box<Controller>>,
    tenure: Tenure,
    leads_from: Time,
    stalled: Option<Step>,
}

impl Replicas {
    pub fn new(world: Shared, sandbox: (Runtime, PolicySet), settings: Settings) -> Self {
        let (newest, tenure, leads_from, stalled) = Default::default();
        let mut replicas = Self { world, sandbox, settings, newest, tenure, leads_from, stalled };
        replicas.start();
        replicas
    }

    /// Replaces the newest with one that remembers nothing.
    pub fn restart(&mut self) {
        self.settings.seed += 1;
        self.start();
    }

    fn start(&mut self) {
        let world = &mut *self.world.lock();
        world.store.relist();
        world.faults.crashed = false;
        self.tenure.set(None);
        self.tenure = Tenure::default();
        let access = Arc::new(Access { world: self.world.clone(), replica: self.settings.seed });
        let settings = Settings { tenure: Some(self.tenure.clone()), virtual_time: true, ..self.settings.clone() };
        self.newest = Some(Box::new(Controller::new(access.clone(), access, self.sandbox.clone(), settings)));
    }

    pub fn metrics(&self) -> Arc<Metrics> {
        self.newest.as_ref().map(|controller| controller.metrics()).unwrap_or_default()
    }

    pub fn step(&mut self, now: Time) {
        self.wake(now);
        let Some(mut controller) = self.newest.take() else { return };
        self.tenure.set((now >= self.leads_from).then(|| Instant::now() + TENURE));
        let news = self.world.lock().watch();
        meter::as_controller(|| news.into_iter().for_each(|news| controller.apply(news.read(), now)));
        let mut step: Step = Box::pin(async move {
            controller.step(now).await;
            controller
        });
        self.newest = self.run(&mut step, self.settings.seed, now);
        let fault = if self.newest.is_none() {
            (self.stalled, self.leads_from) = (Some(step), now + LEASE);
            "the leader stalls, and a standby waits for its Lease"
        } else if self.world.lock().faults.crashed {
            "the controller dies and is started again"
        } else {
            return;
        };
        self.world.lock().record("Fault".into(), String::new(), fault.into());
        self.restart();
    }

    /// A stalled replica finishes the step that it was in, without its Lease, and exits.
    fn wake(&mut self, now: Time) {
        let Some((replica, _)) = self.world.lock().faults.stalled.filter(|&(_, wakes)| now >= wakes) else { return };
        if let Some(mut step) = self.stalled.take() {
            self.run(&mut step, replica, now);
        }
        let world = &mut *self.world.lock();
        (world.faults.stalled, world.faults.crashed) = (None, false);
        world.record("Fault".into(), String::new(), "the stalled leader wakes".into());
    }

    /// `None` if the replica stalls before the step ends.
    fn run(&self, step: &mut Step, replica: u64, now: Time) -> Option<Box<Controller>> {
        loop {
            let finished = meter::as_controller(|| step.as_mut().now_or_never());
            if finished.is_some() || self.world.lock().faults.is_stalled(replica, now) {
                return finished;
            }
        }
    }
}
