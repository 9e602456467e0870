//! All that reconcilers decide from. Only the core changes it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use plimsoll_cluster::objects::{NodeClaim, NodeClass, Object, short_hash};
use plimsoll_cluster::{Index, Live, View};
use plimsoll_model::{Refusal, Region, Snapshot, Time, names};
use plimsoll_sandbox::PolicySet;

use crate::inventory::Inventory;
use crate::policies::PolicyState;
use crate::provisioning::{Batch, ClaimWrites};
use crate::reporting::events::EventQueue;
use crate::{Metrics, Settings};

const SPACING_PER_NODE: Duration = Duration::from_millis(4);
/// A new or changed node class is waited for this long, since until then its pools' pods would go to other pools.
const FIRST_RESOLUTION: Duration = Duration::from_secs(5);

pub struct World {
    pub now: Time,
    pub settings: Settings,
    pub metrics: Arc<Metrics>,
    pub index: Index,
    pub live: Live,
    pub region: Region,
    pub inventory: Inventory,
    pub policies: PolicyState,
    pub claims: ClaimWrites,
    pub batch: Batch,
    pub events: EventQueue,
    /// By pending pod: why no node may be launched for it yet.
    pub held_pods: BTreeMap<Arc<str>, Arc<Refusal>>,
    /// When a pod was last evicted, or a replacement opened.
    pub last_move: Option<Time>,
    /// When a pod was last made or bound.
    pub last_arrival: Time,
    /// Goes up when a pool, class, DaemonSet or policy changes.
    pub config_revision: u64,
    /// By CapacityBuffer: whether the last plan found all of its room on nodes that exist.
    pub buffers: BTreeMap<Arc<str>, bool>,
    /// A look at the whole cluster. It is there only during the call for which it was taken, every few seconds.
    pub survey: Option<Arc<Snapshot>>,
    pub survey_wanted_by: Option<Time>,
}

/// Tells whether a snapshot would show anything new.
#[derive(Clone, Default, PartialEq)]
pub struct Basis {
    index: u64,
    subnets_read: Time,
    closures: [usize; 3],
}

impl World {
    pub fn new(mut settings: Settings, builtins: PolicySet) -> Self {
        settings.planner.settle = settings.timers.settle;
        let mut index = Index::default();
        index.features = settings.features.clone();
        let certificate = Some(settings.cluster.certificate_authority.as_str()).filter(|text| !text.is_empty());
        let authority = certificate.map(|text| short_hash(&text.into())).unwrap_or_default();
        Self {
            now: Time::default(),
            metrics: Arc::default(),
            index,
            live: Live { authority, ..Live::default() },
            region: Region::default(),
            inventory: Inventory::default(),
            policies: PolicyState::new(builtins),
            claims: ClaimWrites::default(),
            batch: Batch::default(),
            events: EventQueue::new(&settings),
            held_pods: BTreeMap::new(),
            last_move: None,
            last_arrival: Time::default(),
            config_revision: 0,
            buffers: BTreeMap::new(),
            survey: None,
            survey_wanted_by: None,
            settings,
        }
    }

    pub fn view(&self) -> View<'_> {
        let (index, region, live) = (&self.index, &self.region, Some(&self.live));
        View { index, now: self.now, region, overlay: self.settings.overlay, live }
    }

    /// Without the pools that may not launch now, and with the pods that must wait marked.
    pub fn planning_snapshot(&self, notices: &mut Vec<String>) -> Arc<Snapshot> {
        let mut snapshot = Snapshot { limits: self.settings.limits.clone(), ..self.view().snapshot(notices) };
        self.inventory.paused_pools.withhold(&mut snapshot, self.now);
        self.policies.withhold_pools(&mut snapshot);
        if self.settings.planner.surge {
            self.index.mark_surges(&mut snapshot);
        }
        if !self.held_pods.is_empty() {
            for pod in snapshot.pods.iter_mut().filter(|pod| pod.node.is_none()) {
                pod.held = pod.held.take().or_else(|| self.held_pods.get(&pod.name).cloned());
            }
        }
        snapshot.into()
    }

    pub fn basis(&self) -> Basis {
        let region = &self.region;
        let paused = self.inventory.paused_pools.count(self.now);
        let closures = [region.shortages.len(), region.closed_subnets.len(), paused];
        Basis { index: self.index.revision, subnets_read: region.network.read_at, closures }
    }

    pub fn cni_is_known(&self) -> bool {
        self.view().cni_config_maps().iter().all(|key| self.index.has_looked_for(key))
    }

    /// Whether a node class has just changed, and EC2 has yet to say what it selects.
    pub fn awaits_class(&self) -> bool {
        let is_unresolved = |(name, class): (&Arc<str>, &Object<NodeClass>)| {
            class.meta.deleted.is_none() && !self.live.resolved.contains_key(&**name)
        };
        self.inventory.class_changed.is_some_and(|changed| self.now < changed + FIRST_RESOLUTION)
            && (self.index.classes.iter().any(is_unresolved) || self.awaits_reservations())
    }

    pub fn awaits_reservations(&self) -> bool {
        self.uses_reservations() && self.inventory.reservations.is_none()
    }

    pub fn uses_reservations(&self) -> bool {
        self.settings.features.reserved_capacity
            && self.index.classes.values().any(|class| !class.unresolved.reservation_terms.is_empty())
    }

    /// Whether a plan may launch a node although no pod waits.
    pub fn has_standing_demand(&self) -> bool {
        let (index, features) = (&self.index, &self.settings.features);
        (features.static_capacity && index.pools.values().any(|pool| pool.replicas.is_some()))
            || (features.capacity_buffer && !index.buffers.is_empty())
            || index.claims.values().any(|claim| claim.is_unplanned_standalone())
    }

    /// Whether a policy has yet to choose the images of a pool that could otherwise launch.
    pub fn awaits_images(&self) -> bool {
        self.index.pools.iter().filter(|(_, pool)| self.live.chooses_images(&pool.policies)).any(|(name, pool)| {
            let class = self.index.classes.get(pool.node.node_class_ref.name.as_str());
            let chosen = self.live.chosen_images.get(&**name).zip(class);
            !chosen.is_some_and(|(chosen, class)| chosen.is_for(&class.unresolved))
                && self.view().pools_as_written().0.iter().any(|usable| *usable.name == **name)
        })
    }

    /// A look at everything comes less often in a very large cluster, so that it leaves time for the rest.
    pub fn spaced(&self, every: Duration) -> Duration {
        every.max(SPACING_PER_NODE * self.index.nodes.len() as u32)
    }

    pub fn survey_by(&mut self, time: Time) {
        self.survey_wanted_by = Some(self.survey_wanted_by.map_or(time, |by| by.min(time)));
    }

    /// The pending pods that a plan gave this claim.
    pub fn pending_on(&self, claim: &str) -> impl Iterator<Item = &Arc<str>> {
        self.live.assignments.on(claim).filter(|pod| self.index.unbound_pods.contains(*pod))
    }

    /// What is seen of such a claim's node may be the zone's fault, and EC2 may not answer for it.
    pub fn is_shifted(&self, claim: &Object<NodeClaim>) -> bool {
        claim.meta.label(names::ZONE).is_some_and(|zone| self.region.is_shifted(zone))
    }

    pub fn is_awaited(&self, claim: &str) -> bool {
        self.pending_on(claim).next().is_some()
    }
}
