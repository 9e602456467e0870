//! Everything but the controller, and the two traits through which the controller reaches it.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use plimsoll_cluster::api::{ApiError, Cluster, Patch};
use plimsoll_cluster::objects::{self, ModuleSource, Object, instance_id};
use plimsoll_cluster::offline::Input;
use plimsoll_cluster::{Decoded, Kind, View};
use plimsoll_controller::{Controller, Settings};
use plimsoll_model::cloud::{Cloud, CloudError, FleetOutcome, FleetRequest, Instance, Interruption, InterruptionKind};
use plimsoll_model::{CapacityType, Catalog, Image, Network, NodeClass, Region, Time, names};
use plimsoll_sandbox::{PolicySet, Runtime};
use serde_json::{Value, json};

use crate::ec2::{Ec2, Machine};
use crate::kubelets::{Kubelets, Write};
use crate::report::Happening;
use crate::scenario::{self, Scenario, Step};
use crate::scheduler;
use crate::store::Store;
use crate::workloads::{self, Workloads};

const BOOT_TIME: Duration = Duration::from_secs(40);
const SPOT_NOTICE: Duration = Duration::from_secs(120);

pub struct World {
    pub now: Time,
    pub store: Store,
    pub ec2: Ec2,
    pub kubelets: Kubelets,
    pub happenings: Vec<Happening>,
    queue: Vec<Interruption>,
    /// Spot instances that have been warned, and when each goes.
    reclaimed: Vec<(Time, String)>,
    /// When a pod, a node or a claim last changed.
    pub(crate) last_change: Time,
    start: Time,
    region: Region,
    overlay: bool,
    workloads: Workloads,
    /// The store's version when the cluster's own controllers last ran.
    reconciled: u64,
}

impl World {
    pub(crate) fn new(input: &Input, scenario: &Scenario, settings: &Settings, start: Time) -> Self {
        let mut world = Self {
            now: start,
            store: Store::default(),
            ec2: Ec2::new(&input.region, start),
            kubelets: Kubelets::new(scenario.boot_time.map_or(BOOT_TIME, |span| span.0), scenario.image.clone()),
            happenings: Vec::new(),
            queue: Vec::new(),
            reclaimed: Vec::new(),
            last_change: start,
            start,
            region: input.region.clone(),
            overlay: settings.overlay,
            workloads: Workloads::default(),
            reconciled: 0,
        };
        world.set_time(start);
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
        let unclaimed = index.paired().into_iter().filter_map(|(node, claim)| node.filter(|_| claim.is_none()));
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
                let claimed = self.store.index.claims.values().any(|claim| claim.instance() == Some(id));
                let tags = [(names::CLUSTER_NAME_TAG, cluster), (names::NODE_POOL, label(names::NODE_POOL)?)];
                Some(Machine {
                    id: id.into(),
                    hardware: kind.hardware.clone(),
                    subnet: self.ec2.subnets.iter().position(|live| live.subnet.zone == zone)?,
                    capacity_type,
                    price: kind.price(zone, capacity_type).unwrap_or_default(),
                    template: Default::default(),
                    tags: tags.into_iter().filter(|_| claimed).map(|(key, value)| (key.into(), value.into())).collect(),
                    launched_at: node.meta.created.unwrap_or(self.now),
                    terminated: false,
                    interfaces: Vec::new(),
                })
            };
            if let Some(machine) = adopt() {
                self.kubelets.adopt(&machine.id);
                self.ec2.machines.insert(machine.id.clone(), machine);
            }
        }
    }

    pub(crate) fn set_time(&mut self, now: Time) {
        (self.now, self.store.now, self.ec2.now) = (now, now, now);
    }

    /// Lets the cluster's own controllers, the scheduler and the kubelets do their work.
    pub(crate) fn advance(&mut self) {
        for (_, instance) in self.reclaimed.extract_if(.., |(due, _)| *due <= self.now) {
            self.ec2.terminate(&instance);
            self.queue.push(Interruption {
                kind: InterruptionKind::Terminated,
                instances: vec![instance],
                receipt: String::new(),
            });
        }
        let before = self.store.version;
        if self.reconciled != before {
            self.reconciled = before;
            self.workloads.reconcile(&mut self.store, &self.region);
            scheduler::schedule(&mut self.store, &self.region);
        }
        let view =
            View { index: &self.store.index, now: self.now, region: &self.region, overlay: self.overlay, live: None };
        let cni = view.cni(&mut Vec::new());
        for write in self.kubelets.step(&self.store.index, &mut self.ec2, &cni, self.now) {
            match write {
                Write::CreateNode(node) => drop(self.store.create(Kind::Node, node)),
                Write::Patch(kind, key, patch) => drop(self.store.patch(kind, &key, patch)),
                Write::DeleteNode(node) => drop(self.store.delete(Kind::Node, &node)),
                Write::RemovePod(pod) => self.store.remove(Kind::Pod, &pod),
            }
        }
        if self.store.version != before {
            self.last_change = self.now;
        }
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
            let unwarned = |machine: &&Machine| {
                machine.capacity_type == CapacityType::Spot && self.reclaimed.iter().all(|(_, id)| *id != machine.id)
            };
            let instances: Vec<String> =
                self.ec2.running().filter(unwarned).take(count).map(|machine| machine.id.clone()).collect();
            done.push(format!("EC2 gives notice on {} spot instances", instances.len()));
            self.reclaimed.extend(instances.iter().map(|id| (self.now + SPOT_NOTICE, id.clone())));
            self.queue.push(Interruption { kind: InterruptionKind::SpotWarning, instances, receipt: String::new() });
        }
        if let Some(shortages) = &step.unavailable {
            self.ec2.shortages.clone_from(shortages);
            done.push(format!("EC2 now has {} shortages", shortages.len()));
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

    fn record(&mut self, reason: String, object: String, message: String) {
        self.happenings.push(Happening { seconds: self.now.since(self.start).as_secs(), reason, object, message });
    }
}

#[derive(Clone)]
pub struct Shared(Arc<Mutex<World>>);

impl Shared {
    pub(crate) fn new(world: World) -> Self {
        Self(Arc::new(Mutex::new(world)))
    }

    pub fn lock(&self) -> MutexGuard<'_, World> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn new_controller(&self, sandbox: (Runtime, PolicySet), settings: Settings) -> Controller {
        self.lock().store.relist();
        Controller::new(Arc::new(self.clone()), Arc::new(self.clone()), sandbox, settings)
    }
}

#[async_trait]
impl Cluster for Shared {
    async fn create(&self, kind: Kind, object: Value) -> Result<String, ApiError> {
        self.lock().store.create(kind, object)
    }

    async fn patch(&self, kind: Kind, key: &str, patch: Patch) -> Result<String, ApiError> {
        self.lock().store.patch(kind, key, patch)
    }

    async fn delete(&self, kind: Kind, key: &str) -> Result<(), ApiError> {
        self.lock().store.delete(kind, key)
    }

    async fn evict(&self, pod: &str, uid: &str) -> Result<(), ApiError> {
        let store = &mut self.lock().store;
        match store.index.pods.get(pod) {
            Some(found) if found.meta.uid != uid => Err(ApiError::Conflict),
            Some(found) => crate::eviction::check(store, found).and_then(|()| store.delete(Kind::Pod, pod)),
            None => Err(ApiError::NotFound),
        }
    }

    async fn publish(&self, event: Value) -> Result<(), ApiError> {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let object = &event["involvedObject"];
        let name = [text(&object["namespace"]), text(&object["name"])].join("/");
        self.lock().record(
            text(&event["reason"]),
            format!("{} {}", text(&object["kind"]), name.trim_start_matches('/')),
            text(&event["message"]),
        );
        Ok(())
    }

    fn follow_config_maps(&self, keys: &[String]) {
        self.lock().store.follow(keys);
    }
}

#[async_trait]
impl Cloud for Shared {
    async fn catalog(&self) -> Result<Catalog, CloudError> {
        Ok((*self.lock().ec2.catalog).clone())
    }

    async fn network(&self) -> Result<Network, CloudError> {
        Ok(self.lock().ec2.network())
    }

    async fn images(&self, _: &NodeClass) -> Result<Vec<Image>, CloudError> {
        Ok(Ec2::images())
    }

    async fn security_groups(&self, _: &NodeClass) -> Result<Vec<String>, CloudError> {
        Ok(vec!["sg-nodes".into()])
    }

    async fn instance_profile(&self, _: &str, _: &str, role: &str, _: Option<&str>) -> Result<String, CloudError> {
        Ok(role.into())
    }

    /// The simulated EC2 has no IAM.
    async fn delete_instance_profiles(&self, _: &str, _: &str) -> Result<(), CloudError> {
        Ok(())
    }

    async fn launch(&self, request: &FleetRequest) -> Result<FleetOutcome, CloudError> {
        let mut world = self.lock();
        world.last_change = world.now;
        world.ec2.create_fleet(request)
    }

    async fn instances(&self, cluster: &str) -> Result<Vec<Instance>, CloudError> {
        let ec2 = &self.lock().ec2;
        let own = ec2
            .running()
            .filter(|machine| machine.tags.get(names::CLUSTER_NAME_TAG).is_some_and(|name| name == cluster));
        Ok(own.map(|machine| ec2.describe(machine)).collect())
    }

    async fn terminate(&self, instance: &str) -> Result<bool, CloudError> {
        Ok(self.lock().ec2.terminate(instance))
    }

    /// The simulated EC2 takes each template with its fleet, and keeps none.
    async fn collect_templates(&self, _: &str, _: Duration) -> Result<usize, CloudError> {
        Ok(0)
    }

    async fn interruptions(&self) -> Result<Vec<Interruption>, CloudError> {
        Ok(self.lock().queue.clone())
    }

    async fn acknowledge(&self, interruption: &Interruption) -> Result<(), CloudError> {
        self.lock().queue.retain(|queued| queued != interruption);
        Ok(())
    }
}
