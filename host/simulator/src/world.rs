//! Everything but the controller.

use std::time::Duration;

use plimsoll_cluster::api::Patch;
use plimsoll_cluster::objects::{self, ModuleSource, Object, instance_id};
use plimsoll_cluster::offline::Input;
use plimsoll_cluster::{Decoded, Kind, View};
use plimsoll_controller::Settings;
use plimsoll_model::cloud::{Interruption, InterruptionKind};
use plimsoll_model::{CapacityType, Region, Time, format_duration, names};
use serde_json::{Value, json};

use crate::classes::Classes;
use crate::devices::{self, Drivers};
use crate::ec2::{Ec2, Machine};
use crate::faults::Faults;
use crate::kubelets::{Kubelets, Write};
use crate::latency::Latency;
use crate::promises::Promises;
use crate::report::Happening;
use crate::scenario::{self, Hang, Scenario, Step};
use crate::scheduler;
use crate::store::{News, Store};
use crate::successors::Successors;
use crate::throttle::RateLimits;
use crate::workloads::{self, Workloads};

const BOOT_TIME: Duration = Duration::from_secs(40);
const LAUNCHES_PER_SECOND: u32 = 5;
const SPOT_NOTICE: Duration = Duration::from_secs(120);

pub struct World {
    /// The modules in registries, by reference.
    pub artifacts: std::collections::BTreeMap<String, plimsoll_model::Artifact>,
    pub now: Time,
    pub store: Store,
    pub ec2: Ec2,
    pub kubelets: Kubelets,
    pub happenings: Vec<Happening>,
    pub faults: Faults,
    pub promises: Promises,
    pub limits: RateLimits,
    pub(crate) latency: Latency,
    pub(crate) cluster: String,
    pub queue: Vec<Interruption>,
    /// When a pod, a node or a claim last changed.
    pub(crate) last_change: Time,
    start: Time,
    region: Region,
    overlay: bool,
    pub workloads: Workloads,
    successors: Successors,
    drivers: Drivers,
    pub(crate) classes: Classes,
    /// Some that will end by themselves.
    pub(crate) has_running_jobs: bool,
    /// In dollars, so far.
    pub(crate) cost: f64,
    /// The store's version when the cluster's own controllers last ran.
    reconciled: u64,
}

impl World {
    pub(crate) fn new(input: &Input, scenario: &Scenario, settings: &Settings, start: Time) -> Self {
        let mut world = Self {
            now: start,
            store: Store::default(),
            ec2: Ec2::new(&input.region, start),
            artifacts: Default::default(),
            kubelets: Kubelets::new(scenario.boot_time.map_or(BOOT_TIME, |span| span.0), scenario.image.clone()),
            happenings: Vec::new(),
            faults: Faults::new(scenario.faults.clone(), start),
            promises: Promises::new(&settings.cluster.name),
            latency: Latency::new(scenario.latency.clone()),
            cluster: settings.cluster.name.clone(),
            queue: Vec::new(),
            limits: RateLimits::new(scenario.launches_per_second.map_or(LAUNCHES_PER_SECOND, Into::into)),
            last_change: start,
            start,
            region: input.region.clone(),
            overlay: settings.overlay,
            workloads: Workloads::default(),
            successors: Successors::default(),
            drivers: Drivers::default(),
            classes: Classes::default(),
            has_running_jobs: false,
            cost: 0.0,
            reconciled: 0,
        };
        world.set_time(start);
        world.kubelets.serve_dns_in(&settings.cluster.service_cidr);
        (world.store.surges, world.store.index.features) = (settings.planner.surge, settings.features.clone());
        world.kubelets.pod_start_time = scenario.pod_start_time.0;
        for (kind, document) in input
            .documents
            .iter()
            .filter_map(|document| Some((Kind::of(&document.api_version, &document.kind)?, document)))
        {
            let mut object = document.value();
            if kind == Kind::NodePolicy
                && let Some(policy) = input.index.policies.get(&Decoded::from_json(kind, &document.json).key())
                && let ModuleSource::File(path) = &policy.spec.module.source
            {
                object["spec"]["module"]["file"] = json!(path.to_string_lossy());
            }
            if kind == Kind::PodBudget {
                // Nothing here would keep it current.
                object["status"] = Value::Null;
            }
            world.store.apply(kind, object);
        }
        world.claim_nodes();
        world.adopt_nodes(&settings.cluster.name);
        let cni = input.view(start, settings.overlay).cni(&mut Vec::new());
        world.ec2.footprints = crate::footprint::measure(&world.store.index, &world.ec2, &cni);
        (world.classes, world.drivers) = (Classes::new(&world.store), Drivers::new(&world.store));
        let adopted = world.workloads.adopt(&world.store);
        world.successors = Successors::new(&world.store, |pod| adopted.contains(pod));
        for reservation in &mut world.ec2.reservations {
            let used = world.ec2.machines.values().filter(|machine| machine.is_in(&reservation.id)).count();
            reservation.available = reservation.available.saturating_add(used as u32);
        }
        world
    }

    /// Gives a claim to each Node of the input that is labelled with a pool and has none.
    fn claim_nodes(&mut self) {
        let index = &self.store.index;
        let claim = |node: &Object<objects::Node>| {
            let pool = index.pools.get(node.meta.label(names::NODE_POOL)?).filter(|_| !node.provider_id.is_empty())?;
            let spec = &self.store.get(Kind::NodePool, &pool.meta.name).ok()?["spec"]["template"]["spec"];
            let conditions = ["Launched", "Registered", "Initialized"]
                .map(|kind| json!({"type": kind, "status": "True", "lastTransitionTime": node.meta.created}));
            let metadata = json!({"name": node.meta.name, "labels": node.meta.labels, "creationTimestamp": node.meta.created, "finalizers": [names::TERMINATION_FINALIZER]});
            Some(
                json!({"metadata": metadata, "spec": spec, "status": {"nodeName": node.meta.name, "providerID": node.provider_id, "conditions": conditions}}),
            )
        };
        let ownership = index.ownership();
        let unclaimed = index.paired().into_iter().filter_map(|(node, claim)| node.filter(|_| claim.is_none()));
        let unclaimed = unclaimed.filter(|node| !ownership.is_foreign(node));
        for claim in unclaimed.filter_map(claim).collect::<Vec<_>>() {
            let _ = self.store.create(Kind::NodeClaim, claim);
        }
    }

    /// Gives each managed Node of the input an instance. Its addresses are among those that the Region counts as used.
    fn adopt_nodes(&mut self, cluster: &str) {
        for node in self.store.index.nodes.values() {
            let adopt = || {
                let (label, id) = (|key| node.meta.label(key), instance_id(&node.provider_id)?);
                let (kind, zone) = (self.ec2.catalog.get(label(names::INSTANCE_TYPE)?)?, label(names::ZONE)?);
                let capacity_type =
                    label(names::CAPACITY_TYPE).and_then(CapacityType::from_label).unwrap_or(CapacityType::OnDemand);
                let claim = self.store.index.claims.values().find(|claim| claim.instance() == Some(id));
                let mut tags = vec![(names::CLUSTER_NAME_TAG, cluster), (names::NODE_POOL, label(names::NODE_POOL)?)];
                tags.extend(claim.map(|claim| (names::NODE_CLASS, claim.spec.node_class_ref.name.as_str())));
                let recorded = claim.and_then(|claim| claim.option()).map(|option| &option.subnet);
                let class =
                    claim.and_then(|claim| self.store.index.classes.get(claim.spec.node_class_ref.name.as_str()));
                let in_zone = self.ec2.subnets.iter().enumerate().filter(|(_, live)| live.subnet.zone == zone);
                let (subnet, _) = in_zone.min_by_key(|(_, live)| {
                    (
                        recorded != Some(&live.subnet.id),
                        class.is_none_or(|class| !class.unresolved.selects(&live.subnet)),
                    )
                })?;
                let offering = (subnet, capacity_type, kind.price(zone, capacity_type).unwrap_or_default());
                let mut machine =
                    Machine::adopted(id, kind.hardware.clone(), offering, &tags, node.meta.created.unwrap_or(self.now));
                machine.template.reservation = plimsoll_model::ReservationTarget::of(&node.meta.labels);
                machine.template.placement = plimsoll_model::PlacementTarget::of(&node.meta.labels);
                Some(machine)
            };
            if let Some(machine) = adopt() {
                self.kubelets.adopt(&machine.id);
                self.ec2.machines.insert(machine.id.clone(), machine);
            }
        }
    }

    pub(crate) fn set_time(&mut self, now: Time) {
        if now > self.now {
            self.cost += f64::from(self.ec2.price()) * now.since(self.now).as_secs_f64() / 3600.0;
        }
        (self.now, self.store.now, self.ec2.now) = (now, now, now);
    }

    /// Lets the cluster's own controllers, the scheduler and the kubelets do their work.
    pub(crate) fn advance(&mut self) {
        let reclaimed = self.ec2.running().filter(|machine| machine.reclaimed_at.is_some_and(|due| due <= self.now));
        for instance in reclaimed.map(|machine| machine.id.clone()).collect::<Vec<_>>() {
            self.ec2.terminate(&instance);
            self.queue.push(Interruption {
                kind: InterruptionKind::Terminated,
                instances: vec![instance],
                receipt: String::new(),
                time: Some(self.now),
            });
        }
        let before = self.store.version;
        self.has_running_jobs = self.workloads.finish_jobs(&mut self.store);
        let is_changed = self.reconciled != self.store.version;
        if is_changed {
            self.reconciled = self.store.version;
            self.workloads.note_readiness(&self.store);
            self.workloads.reconcile(&mut self.store, &self.region);
            self.successors.reconcile(&mut self.store);
            devices::release(&mut self.store);
            scheduler::schedule(&mut self.store, &self.region);
        }
        let view =
            View { index: &self.store.index, now: self.now, region: &self.region, overlay: self.overlay, live: None };
        let cni = view.cni(&mut Vec::new());
        for write in self.kubelets.step(&self.store.index, &mut self.ec2, &cni, self.now) {
            match write {
                Write::CreateNode(node) => {
                    self.drivers.publish(&node, &mut self.store);
                    let _ = self.store.create(Kind::Node, node);
                }
                Write::Patch(kind, key, patch) => drop(self.store.patch(kind, &key, patch)),
                Write::DeleteNode { name, .. } => drop(self.store.delete(Kind::Node, &name)),
                Write::RemovePod(pod) => self.store.remove(Kind::Pod, &pod),
            }
        }
        if self.store.version != before {
            self.workloads.note_readiness(&self.store);
            self.last_change = self.now;
        }
    }

    /// What the controller's watches bring now.
    pub(crate) fn watch(&mut self) -> Vec<News> {
        if self.faults.strike(self.now, |chances| chances.watch_drop) {
            self.store.relist();
        }
        if self.faults.watch_lags(self.now) {
            return Vec::new();
        }
        self.promises.on_watch(&self.store);
        let mut changes = self.store.take_changes();
        if let Some(sabotage) = self.faults.sabotage {
            changes.retain_mut(|change| sabotage.lets_through(change));
        }
        changes
    }

    pub fn perform(&mut self, step: &Step) {
        let mut done = Vec::new();
        if let Some(object) = &step.apply
            && let Some(kind) = scenario::kind_of(object)
        {
            self.store.apply(kind, object.clone());
            done.push(format!(
                "{} {} is applied",
                kind.name(),
                object["metadata"]["name"].as_str().unwrap_or_default()
            ));
        }
        if let Some(scale) = &step.scale {
            for kind in workloads::KINDS {
                let field = if kind == Kind::Job { "parallelism" } else { "replicas" };
                let _ = self.store.patch(kind, &scale.key(), Patch::Merge(json!({"spec": {field: scale.replicas}})));
            }
            done.push(format!("{} scales to {}", scale.key(), scale.replicas));
        }
        for (addresses, taking) in [(&step.take_addresses, true), (&step.release_addresses, false)] {
            let Some((count, live)) = addresses
                .as_ref()
                .and_then(|named| Some((named.count.unwrap_or(u32::MAX), self.ec2.subnet(&named.subnet)?)))
            else {
                continue;
            };
            if taking {
                live.lend(count)
            } else {
                live.take_back(count)
            }
            done.push(format!("another tenant leaves {} with {} free addresses", live.subnet.id, live.free()));
        }
        if let Some(count) = step.reclaim_spot {
            let unwarned = |machine: &&mut Machine| {
                machine.capacity_type == CapacityType::Spot && !machine.terminated && machine.reclaimed_at.is_none()
            };
            let warn = |machine: &mut Machine| {
                machine.reclaimed_at = Some(self.now + SPOT_NOTICE);
                machine.id.clone()
            };
            let instances: Vec<String> =
                self.ec2.machines.values_mut().filter(unwarned).take(count).map(warn).collect();
            done.push(format!("EC2 gives notice on {} spot instances", instances.len()));
            let (kind, time) = (InterruptionKind::SpotWarning, Some(self.now));
            self.queue.push(Interruption { kind, instances, receipt: String::new(), time });
        }
        if let Some(shortages) = &step.unavailable {
            self.ec2.shortages.clone_from(shortages);
            done.push(format!("EC2 now has {} shortages", shortages.len()));
        }
        if let Some(Hang { call, lasting }) = step.hang {
            self.latency.hang(call, self.now + lasting.0);
            done.push(format!("{call:?} gets no answer for {}", format_duration(lasting.0)));
        }
        if let Some(zone) = &step.fail_zone {
            done.push(format!("{zone} fails, with {} instances", self.ec2.fail_zone(zone)));
        }
        if let Some(zones) = &step.shifted_zones {
            self.ec2.shifted_zones.clone_from(zones);
            done.push(format!("the cluster is now shifted away from {} zones", zones.len()));
        }
        if let Some(name) = &step.publish_image {
            self.ec2.publish_image(name);
            done.push(format!("image {name} is published"));
        }
        if let Some(prices) = &step.on_demand_prices {
            self.ec2.reprice(prices);
            done.push(format!("{} prices change", prices.len()));
        }
        if let Some((kind, name)) =
            step.delete.as_ref().and_then(|target| Some((Kind::of("", &target.kind)?, &target.name)))
        {
            done.push(self.store.delete(kind, name).map_or_else(
                |_| format!("there is no {} {name} to delete", kind.name()),
                |()| format!("{} {name} is deleted", kind.name()),
            ));
        }
        done.extend(step.restart_controller.then(|| "the controller restarts".into()));
        self.last_change = self.now;
        self.record("Scenario".into(), String::new(), done.join("; "));
    }

    pub(crate) fn record(&mut self, reason: String, object: String, message: String) {
        self.happenings.push(Happening { seconds: self.now.since(self.start).as_secs(), reason, object, message });
    }
}
