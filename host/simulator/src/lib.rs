//! An in-memory cluster and EC2 that the controller's effects act on, on virtual time.
//!
//! It does its own arithmetic for allocatable, addresses and scheduling, and never uses the planner's. So when the
//! two disagree, a pod is stranded here as it would be in a real cluster.

mod addresses;
mod boot;
mod classes;
mod devices;
pub mod ec2;
mod effects;
mod eviction;
mod executor;
mod faults;
pub mod fleet;
mod footprint;
mod history;
mod image;
mod ipamd;
pub mod kubelets;
mod latency;
mod launches;
pub mod meter;
mod promises;
mod replicas;
mod report;
pub mod scenario;
mod scheduler;
mod store;
mod successors;
mod throttle;
mod volumes;
mod workloads;
mod world;

use std::cell::{RefCell, RefMut};
use std::sync::Arc;
use std::time::Duration;

use plimsoll_cluster::manifest::InputError;
use plimsoll_cluster::offline::Input;
use plimsoll_controller::Settings;
use plimsoll_model::{PodNetwork, Time};
use plimsoll_sandbox::{PolicySet, Runtime};

pub use faults::Sabotage;
pub use footprint::Footprint;
pub use history::Sample;
use replicas::Replicas;
pub use report::{Happening, NodeSummary, Report, SubnetUse};
use scenario::{Scenario, Step};
pub use store::{News, Store};
pub use world::World;

const TICK: Duration = Duration::from_secs(1);
/// Without a set duration, a run ends once no node or pod has changed for this long, or after `LONGEST`.
const QUIET: Duration = Duration::from_secs(300);
/// After this long with no change, time passes in longer steps. It is longer than a node takes to boot by default.
const IDLE_AFTER: Duration = Duration::from_secs(120);
const IDLE_TICK: Duration = Duration::from_secs(20);
const LONGEST: Duration = Duration::from_secs(3600);
/// A move's toll can hold it back for hours, so a cluster is at rest only after this long with no change.
const AT_REST: Duration = Duration::from_secs(12 * 3600);
const LONGEST_TO_REST: Duration = Duration::from_secs(7 * 24 * 3600);

pub struct Simulation {
    world: RefCell<World>,
    replicas: Replicas,
    /// Those still to come, last first.
    steps: Vec<Step>,
    duration: Option<Duration>,
    start: Time,
    idle_tick: Duration,
}

impl Simulation {
    pub fn new(
        input: &Input,
        sandbox: (Runtime, PolicySet),
        mut settings: Settings,
        start: Time,
    ) -> Result<Self, InputError> {
        let scenario = Scenario::find(input)?;
        let is_ipv6 = input.view(start, settings.overlay).cni(&mut Vec::new()).network == PodNetwork::Ipv6;
        if settings.cluster.service_cidr.is_empty() {
            settings.cluster.service_cidr = if is_ipv6 { "fd00:10:100::/108" } else { "10.100.0.0/16" }.into();
        }
        let mut world = World::new(input, &scenario, &settings, start);
        let replicas = Replicas::new(&mut world, sandbox, settings);
        let mut steps = scenario.steps;
        steps.sort_by_key(|step| step.at);
        steps.reverse();
        Ok(Self {
            world: world.into(),
            replicas,
            steps,
            duration: scenario.duration.map(|span| span.0),
            start,
            idle_tick: IDLE_TICK,
        })
    }

    pub fn world(&self) -> RefMut<'_, World> {
        self.world.borrow_mut()
    }

    pub fn elapsed(&self) -> Duration {
        self.world().now.since(self.start)
    }

    /// Runs the scenario to its end, and tells `progress` how much virtual time has passed.
    pub fn run(&mut self, mut progress: impl FnMut(Duration)) -> Report {
        let mut history = Vec::new();
        let last_step = self.steps.first().map_or(Duration::ZERO, |step| step.at.0);
        loop {
            self.tick();
            let world = self.world();
            let (elapsed, quiet) = (world.now.since(self.start), world.now.since(world.last_change));
            history::extend(&mut history, &world, elapsed.as_secs());
            progress(elapsed);
            if self.duration.map_or(
                elapsed > last_step && ((quiet >= QUIET && !world.has_running_jobs) || elapsed >= last_step + LONGEST),
                |duration| elapsed >= duration,
            ) {
                return Report { history, ..Report::of(&world, self.start) };
            }
        }
    }

    /// Runs with no scenario until nothing changes any more. The longer nothing has, the faster time passes.
    pub fn run_to_rest(&mut self, mut progress: impl FnMut(Duration)) -> Report {
        (self.steps, self.duration) = (Vec::new(), None);
        let mut history = Vec::new();
        loop {
            self.tick();
            let world = self.world.get_mut();
            let (elapsed, quiet) = (world.now.since(self.start), world.now.since(world.last_change));
            history::extend(&mut history, world, elapsed.as_secs());
            progress(elapsed);
            if quiet >= AT_REST || elapsed >= LONGEST_TO_REST {
                return Report { history, ..Report::of(world, self.start) };
            }
            self.idle_tick = IDLE_TICK.max(Duration::from_secs(quiet.as_secs() / 4));
        }
    }

    /// One second, or more when nothing is happening: the scenario's steps, then the cluster, then the controller.
    pub fn tick(&mut self) {
        let elapsed = self.elapsed();
        while let Some(step) = self.steps.pop_if(|step| step.at.0 <= elapsed) {
            self.world().perform(&step);
            if step.restart_controller {
                self.restart_controller();
            }
        }
        let world = self.world.get_mut();
        let now = world.now;
        world.advance();
        self.replicas.run(world, now + TICK);
        world.promises.after_step(&world.store, &world.ec2);
        let idle = now.since(world.last_change) >= IDLE_AFTER
            && !world.store.has_changes()
            && !self.replicas.has_calls_in_flight();
        let next_fixed = self.steps.last().map(|step| step.at.0).into_iter().chain(self.duration).min();
        let tick = if idle {
            next_fixed.map_or(self.idle_tick, |at| at.saturating_sub(elapsed)).clamp(TICK, self.idle_tick)
        } else {
            TICK
        };
        world.set_time(now + tick);
    }

    /// Replaces the controller with one that remembers nothing.
    pub fn restart_controller(&mut self) {
        self.replicas.restart(self.world.get_mut());
    }

    pub fn metrics(&self) -> Arc<plimsoll_controller::Metrics> {
        self.replicas.metrics()
    }
}
