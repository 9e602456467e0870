//! How a reconciler changes the world, and so tells the others. The core applies its signals as soon as it returns.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use plimsoll_cluster::objects::Meta;
use plimsoll_cluster::write::{NewClaim, Target};
use plimsoll_cluster::{ChosenImages, Kind, PodAssignments, Resolved};
use plimsoll_model::policy::Hook;
use plimsoll_model::{Catalog, Interrupted, Network, Refusal, Reservations, Shortage, Time};

use crate::policies::PolicyState;
use crate::reason::{Problem, Reason};
use crate::reporting::events::Notice;
use crate::reporting::metrics::Count;
use crate::world::World;

pub enum Signal {
    Event(Notice),
    Count(Count),
    /// Opens a batch of pods, or keeps it open.
    Replan,
    /// Closes the batch without waiting for more pods.
    ReplanNow,
    PlanStarted,
    PlanEnded,
    /// Replaces every assignment.
    Assign(PodAssignments),
    AssignPods {
        claim: Arc<str>,
        pods: Vec<Arc<str>>,
    },
    /// By pending pod: why no node may be launched for it yet.
    HoldPods(BTreeMap<Arc<str>, Arc<Refusal>>),
    CreateClaims(Vec<NewClaim>),
    /// These are written, or won't be.
    DropUnwritten(Vec<Arc<str>>),
    /// While a search's removals are being recorded, the claims show only part of its plan.
    RecordingRemovals(bool),
    /// A claim, or with `None` all of them, has been read since it was doubted for the `serial`th time.
    ClaimsRead {
        name: Option<Arc<str>>,
        serial: u64,
    },
    Forget(Target),
    /// Keeps a claim's node from removal.
    HoldClaim {
        claim: Arc<str>,
        until: Time,
        why: String,
    },
    /// A replacement has been opened to pods.
    Moved,
    Catalog(Catalog),
    Subnets(Network),
    /// The ENIs of every subnet in use have been read.
    InterfacesRead,
    Reservations(Result<Reservations, String>),
    /// By CapacityBuffer: whether the nodes that exist have all of its room.
    Buffers(BTreeMap<Arc<str>, bool>),
    /// A node of this pool has joined, or has been given up for not joining.
    Registration {
        pool: String,
        has_joined: bool,
    },
    ReadSubnetsBy(Time),
    SubnetsRequested,
    /// With `None`, nothing is known of the class as it now is.
    Resolved {
        class: String,
        answer: Option<Result<Resolved, String>>,
    },
    /// By class: why its launches would be denied.
    Denials(BTreeMap<Arc<str>, Problem>),
    Unavailable {
        shortage: Shortage,
        lasting: Duration,
    },
    CloseSubnet(String),
    ShiftedZones(Vec<String>),
    /// By instance.
    SecurityGroups(BTreeMap<String, Arc<[String]>>),
    /// For a refusal that no other plan would avoid.
    PausePool {
        pool: String,
        why: String,
    },
    ResumePool(String),
    Policies(Box<PolicyState>),
    /// Replaces every pool's.
    ChosenImages(BTreeMap<String, ChosenImages>),
    Interrupted(Interrupted),
    /// Brings the next look at the whole cluster forward.
    Survey,
}

impl Signal {
    pub fn inform(kind: Kind, meta: &Meta, reason: Reason, message: String) -> Self {
        Self::Event(Notice { about: Target::of(kind, meta), is_warning: false, reason, message })
    }

    pub fn warn(kind: Kind, meta: &Meta, reason: Reason, message: String) -> Self {
        Self::Event(Notice { about: Target::of(kind, meta), is_warning: true, reason, message })
    }
}

impl World {
    pub fn apply(&mut self, signal: Signal) {
        let now = self.now;
        match signal {
            Signal::Event(notice) => self.events.record(notice, now),
            Signal::Count(count) => self.metrics.count(count),
            Signal::Replan => self.batch.extend(now),
            Signal::ReplanNow => self.batch.close_now(),
            Signal::PlanStarted => self.batch.start_plan(),
            Signal::PlanEnded => self.batch.end_plan(),
            Signal::Assign(assignments) => self.live.assignments = assignments,
            Signal::AssignPods { claim, pods } => self.live.assignments.assign(&claim, &pods),
            Signal::HoldPods(held) => self.held_pods = held,
            Signal::CreateClaims(claims) => {
                let launches = claims.iter().map(|claim| (claim.name.clone(), claim.pool.key.clone()));
                Arc::make_mut(&mut self.live.history).note_launches(launches, now);
                self.claims.add_unwritten(claims);
            }
            Signal::Interrupted(interrupted) => Arc::make_mut(&mut self.live.history).note_interruption(interrupted),
            Signal::ChosenImages(chosen) => {
                self.live.chosen_images = chosen;
                self.config_revision += 1;
                self.batch.extend(now);
                self.survey_by(now);
            }
            Signal::DropUnwritten(names) => self.claims.drop_unwritten(&names),
            Signal::RecordingRemovals(is_recording) => self.claims.set_recording(is_recording),
            Signal::ClaimsRead { name, serial } => self.claims.confirm(name, serial),
            Signal::Forget(target) => self.index.forget(&target),
            Signal::HoldClaim { claim, until, why } => {
                self.live.holds.retain(|claim, _| self.index.claims.contains_key(claim));
                self.live.holds.insert(claim, (until, why));
            }
            Signal::Moved => self.last_move = Some(now),
            Signal::Catalog(catalog) => {
                self.region.catalog = catalog.into();
                self.inventory.has_catalog = true;
            }
            Signal::Subnets(network) => {
                self.region.network = network.into();
                self.inventory.has_subnets = true;
            }
            Signal::Reservations(read) => {
                self.inventory.reservations =
                    Some(read.map(|reservations| self.region.reservations = reservations.into()));
                self.survey_by(now);
            }
            Signal::Buffers(buffers) => self.buffers = buffers,
            Signal::Registration { pool, has_joined } => self.note_registration(&pool, has_joined),
            Signal::InterfacesRead => self.inventory.has_interfaces = true,
            Signal::Denials(denials) => {
                self.inventory.denials = denials;
                self.survey_by(now);
            }
            Signal::ReadSubnetsBy(time) => {
                self.inventory.subnets_wanted_by =
                    Some(self.inventory.subnets_wanted_by.map_or(time, |by| by.min(time)));
            }
            Signal::SubnetsRequested => self.inventory.subnets_wanted_by = None,
            Signal::Resolved { class, answer: None } => {
                self.live.resolved.remove(&class);
                self.inventory.class_changed = Some(now);
            }
            Signal::Resolved { class, answer: Some(answer) } => {
                self.live.resolved.insert(class, answer);
                self.batch.extend(now);
                self.survey_by(now);
            }
            Signal::Unavailable { shortage, lasting } => {
                self.inventory.unavailable.note_shortage(shortage, now + lasting, &mut self.region);
            }
            Signal::CloseSubnet(subnet) => self.inventory.unavailable.close_subnet(subnet, now, &mut self.region),
            Signal::ShiftedZones(zones) => {
                self.region.shifted_zones = zones;
                self.config_revision += 1;
                self.batch.extend(now);
            }
            Signal::SecurityGroups(groups) => self.live.security_groups = groups,
            Signal::PausePool { pool, why } => {
                self.inventory.paused_pools.pause(pool, why, now);
                self.survey_by(now);
            }
            Signal::ResumePool(pool) => self.inventory.paused_pools.resume(&pool),
            Signal::Policies(state) => {
                if state.generation != self.policies.generation {
                    self.config_revision += 1;
                    self.batch.extend(now);
                }
                let choosers =
                    state.set.named.iter().filter(|(_, policy)| policy.module.hooks.contains(&Hook::ImageChoice));
                self.live.image_policies = choosers.map(|(name, _)| name.clone()).collect();
                self.policies = *state;
                self.survey_by(now);
            }
            Signal::Survey => self.survey_by(now),
        }
    }
}
