//! Makes a Snapshot from the index.

mod assignments;
mod attachments;
mod budgets;
mod buffers;
mod cni;
mod daemons;
mod default_spread;
mod devices;
mod disruption;
mod holds;
mod images;
mod nodes;
mod observations;
mod overlays;
mod pods;
mod shared_claims;
mod standalone;
mod subnets;
mod surge;
mod volumes;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use plimsoll_model::{Features, FoundGroup, History, Image, NodeClass, NodePool, Region, ResourceList, Snapshot, Time};

use crate::objects::{self, Object};
use crate::{Index, Kind};
pub use assignments::PodAssignments;
pub use buffers::BufferFault;
pub(crate) use cni::{AWS_NODE, CNI_VARIABLES, WINDOWS_PREFIXES};
pub use images::ChosenImages;
pub use surge::{Surge, SurgeObstacle};

/// What EC2 said of a node class's selectors.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Resolved {
    pub images: Vec<Image>,
    pub other_images: Vec<Image>,
    pub security_groups: Vec<String>,
    pub instance_profile: Option<String>,
    pub placement_group: Option<FoundGroup>,
}

impl Resolved {
    /// Sorts what `Cloud::images` found. The first of each kind is the one that is launched.
    pub fn new(found: Vec<Image>, security_groups: Vec<String>, instance_profile: Option<String>) -> Self {
        let mut resolved = Self { security_groups, instance_profile, ..Self::default() };
        for image in found {
            let is_first = !image.is_superseded && !resolved.images.iter().any(|first| first.is_like(&image));
            if is_first { resolved.images.push(image) } else { resolved.other_images.push(image) }
        }
        resolved
    }
}

/// The index, with the facts from outside Kubernetes that a Snapshot needs.
#[derive(Clone, Copy)]
pub struct View<'a> {
    pub index: &'a Index,
    pub now: Time,
    pub region: &'a Region,
    /// Pods take no VPC addresses.
    pub overlay: bool,
    /// Offline, classes are not resolved, every unbound pod is pending, and a workload stands for its missing pods.
    pub live: Option<&'a Live>,
}

/// What only a running controller knows.
#[derive(Default)]
pub struct Live {
    /// By node class. An error reads on from the class's name.
    pub resolved: BTreeMap<String, Result<Resolved, String>>,
    pub assignments: PodAssignments,
    /// By node: when a pod last came or went.
    pub pod_events: BTreeMap<Arc<str>, Time>,
    /// By claim: until when its node is not removed, and why.
    pub holds: BTreeMap<Arc<str>, (Time, String)>,
    pub history: Arc<History>,
    /// The NodePolicies that export `image-choice`.
    pub image_policies: BTreeSet<String>,
    /// By pool.
    pub chosen_images: BTreeMap<String, ChosenImages>,
    /// A hash of the cluster's certificate.
    pub authority: String,
    /// By instance, as EC2 last listed them.
    pub security_groups: BTreeMap<String, Arc<[String]>>,
}

impl View<'_> {
    /// Adds to `notices` each assumption that the input made necessary.
    pub fn snapshot(&self, notices: &mut Vec<String>) -> Snapshot {
        let (pools, broken_pools) = self.pools();
        let (cni, mut pods) = (self.cni(notices), self.pods(notices));
        let mut nodes = self.nodes();
        for node in &mut nodes {
            self.expect_attach_limits(&pools, node);
        }
        self.hold_pods(&mut pods, &nodes);
        let daemon_sets = self.daemon_sets_as_run(&pods, &nodes, &pools);
        let (pod_budgets, (overlays, conflicts)) = (self.pod_budgets(&pods), self.overlays());
        notices.extend(
            conflicts
                .iter()
                .map(|(name, other)| format!("NodeOverlay {name} is dropped, since it conflicts with {other}")),
        );
        pods.extend(self.placeholders(notices));
        self.index.add_default_spread(&mut pods);
        self.index.follow_resource_claims(&mut pods, &mut nodes);
        Snapshot {
            features: self.index.features.clone(),
            region: self.region_priced_by(&overlays),
            overlays,
            standalone: self.standalone(),
            now: self.now,
            cni,
            pools,
            broken_pools,
            nodes,
            pod_budgets,
            pods,
            limits: ResourceList::default(),
            daemon_sets,
            history: self.live.map(|live| live.history.clone()).unwrap_or_default(),
            namespaces: self
                .index
                .namespaces
                .iter()
                .map(|(name, object)| (name.to_string(), (*object.meta.labels).clone()))
                .collect(),
        }
    }

    fn is_offline(&self) -> bool {
        self.live.is_none()
    }

    /// The pools that can launch, and why each of the others can't.
    pub fn pools(&self) -> (Vec<NodePool>, BTreeMap<String, String>) {
        let (mut pools, mut broken) = self.pools_as_written();
        self.apply_chosen_images(&mut pools, &mut broken);
        self.learn_attach_limits(&mut pools);
        (pools, broken)
    }

    /// The same, before any policy has chosen their images.
    pub fn pools_as_written(&self) -> (Vec<NodePool>, BTreeMap<String, String>) {
        let classes: BTreeMap<&str, _> = self.index.classes.keys().map(|name| (&**name, self.class(name))).collect();
        let invalid = self.index.invalid.iter().filter(|((kind, _), _)| *kind == Kind::NodePool);
        let mut broken: BTreeMap<_, _> =
            invalid.map(|((_, name), invalid)| (name.to_string(), invalid.error.clone())).collect();
        let mut pools = Vec::new();
        for (name, pool) in &self.index.pools {
            let class_name = &pool.node.node_class_ref.name;
            let class = classes.get(class_name.as_str()).cloned().unwrap_or_else(|| self.class(class_name));
            match class
                .map_err(|why| format!("EC2NodeClass {class_name} {why}"))
                .and_then(|class| usable(pool, class, &self.index.features))
            {
                Ok(pool) => pools.push(pool),
                Err(why) => drop(broken.insert(name.to_string(), why)),
            }
        }
        (pools, broken)
    }

    /// An error reads on from the class's name.
    pub fn class(&self, name: &str) -> Result<Arc<NodeClass>, String> {
        if let Some(invalid) = self.index.invalid.get(&(Kind::NodeClass, name.into())) {
            return Err(format!("is invalid: {}", invalid.error));
        }
        let object = self.index.classes.get(name).ok_or("does not exist")?;
        if object.meta.deleted.is_some() {
            return Err("is being deleted".into());
        }
        let mut class = object.unresolved.clone();
        if !self.index.features.reserved_capacity {
            class.reservation_terms.clear();
        }
        if !object.expressions.is_empty() {
            if !self.index.features.class_expressions {
                return Err("has expressions in spec.kubelet, and the NodeClassCEL gate is off".into());
            }
            let by_type = object.expressions.by_type(&class.kubelet, &self.region.catalog);
            class.kubelet_by_type = by_type.map_err(|error| format!("is invalid: {error}"))?;
        }
        let listed = class.placement_selector.as_ref().zip(self.region.placement_groups.as_ref());
        let mut found_group = listed.map(|(selector, groups)| selector.find(groups));
        if let Some(Live { resolved, authority, .. }) = self.live {
            let Resolved { images, other_images, security_groups, placement_group, .. } =
                resolved.get(name).ok_or("is not resolved yet")?.clone()?;
            (class.images, class.other_images, class.security_groups) = (images, other_images, security_groups);
            (found_group, class.authority) = (placement_group, authority.clone());
        }
        class.placement_group = found_group.transpose().map_err(|fault| fault.to_string())?;
        if !self.region.network.subnets.iter().any(|subnet| class.selects(subnet)) {
            return Err("selects no subnet".into());
        }
        class.observations = self.observations(&class, object.observed.as_ref());
        Ok(Arc::new(class))
    }
}

fn usable(pool: &Object<objects::NodePool>, class: Arc<NodeClass>, features: &Features) -> Result<NodePool, String> {
    if pool.meta.deleted.is_some() {
        return Err("it is being deleted".into());
    }
    if pool.replicas.is_some() && !features.static_capacity {
        return Err("it sets spec.replicas, and the StaticCapacity gate is off".into());
    }
    if let Some((key, nearest)) = pool.misspelt_key() {
        return Err(format!("it requires {key}, which is not a label that nodes have; did you mean {nearest}?"));
    }
    Ok(NodePool {
        name: pool.meta.name.clone(),
        uid: pool.meta.uid.clone(),
        weight: pool.weight,
        labels: class.boot_labels.iter().chain(&pool.labels).map(|(key, value)| (key.clone(), value.clone())).collect(),
        class,
        annotations: pool.annotations.clone(),
        requirements: pool.node.requirements.clone(),
        taints: pool.node.taints.clone(),
        startup_taints: pool.node.startup_taints.clone(),
        limits: pool.limits.clone(),
        replicas: pool.replicas,
        expire_after: pool.node.expire_after.0,
        termination_grace_period: pool.node.termination_grace_period.0,
        disruption: pool.disruption.clone(),
        template_hash: pool.template_hash.clone(),
        policies: pool.policies.clone(),
        image_policy: None,
        attach_limits: Default::default(),
    })
}
