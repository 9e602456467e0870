//! The objects that Plimsoll knows of, kept current one change at a time.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use plimsoll_model::{Features, Labels, LaunchOption, PodShape, Time};

use crate::decoded::{Content, Decoded, Invalid};
use crate::objects::{self, Meta, Object, Outline, Read};
use crate::shared::Shared;
use crate::write::Target;

/// Declares each kind once: its API, and where the index keeps it.
macro_rules! kinds {
    ($($kind:ident $name:literal $api:literal $plural:literal $namespaced:literal $field:ident: $value:ident;)+) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Kind { $($kind),+ }

        impl Kind {
            pub const ALL: &[Self] = &[$(Self::$kind),+];

            pub fn name(self) -> &'static str { match self { $(Self::$kind => $name),+ } }

            pub fn api_version(self) -> &'static str { match self { $(Self::$kind => $api),+ } }

            pub fn plural(self) -> &'static str { match self { $(Self::$kind => $plural),+ } }

            pub fn is_namespaced(self) -> bool { match self { $(Self::$kind => $namespaced),+ } }
        }

        #[derive(Debug)]
        pub(crate) enum Body { $($kind(Box<objects::$value>)),+ }

        pub(crate) fn read(kind: Kind, json: &str) -> Result<(Meta, Body), String> {
            match kind {
                $(Kind::$kind => objects::$value::read(json).map(|(meta, value)| (meta, Body::$kind(Box::new(value))))),+
            }
        }

        /// Each map is by key: `namespace/name`, or `name` alone.
        #[derive(Default)]
        pub struct Index {
            $(pub $field: BTreeMap<Arc<str>, Object<objects::$value>>,)+
            /// Objects that could not be read. They are in no other map, but for what can be read of a pod.
            pub invalid: BTreeMap<(Kind, Arc<str>), Invalid>,
            /// Other controllers' NodePools and NodeClaims. They are in no other map, so nothing acts on them.
            pub foreign: BTreeMap<(Kind, Arc<str>), Outline>,
            /// By ConfigMap: why the API server refuses to let it be watched.
            pub unwatchable: BTreeMap<String, String>,
            /// The keys of the pods bound to each node.
            pub pods_by_node: BTreeMap<Arc<str>, BTreeSet<Arc<str>>>,
            /// The keys of the pods that have no node.
            pub unbound_pods: BTreeSet<Arc<str>>,
            /// Which optional kinds and fields count.
            pub features: Features,
            /// Goes up whenever an object is stored or removed.
            pub revision: u64,
            listed: BTreeSet<(Kind, Option<String>)>,
            /// The UIDs of objects that are known to be gone, until the watch says so too.
            forgotten: BTreeMap<(Kind, Arc<str>), String>,
            shapes: Shared<PodShape>,
            claim_labels: Shared<Labels>,
            launch_options: Shared<LaunchOption>,
        }

        impl Index {
            pub fn meta(&self, kind: Kind, key: &str) -> Option<&Meta> {
                let valid = match kind { $(Kind::$kind => self.$field.get(key).map(|object| &*object.meta)),+ };
                valid.or_else(|| self.invalid.get(&(kind, key.into())).map(|invalid| &invalid.outline.meta))
            }

            fn keys(&self, kind: Kind) -> Vec<Arc<str>> {
                let apart = self.invalid.keys().chain(self.foreign.keys()).filter(|(of, _)| *of == kind).map(|(_, key)| key);
                match kind { $(Kind::$kind => self.$field.keys().chain(apart).cloned().collect()),+ }
            }

            fn insert(&mut self, key: Arc<str>, meta: Meta, body: Body) {
                match body { $(Body::$kind(value) => drop(self.$field.insert(key, Object { meta: Box::new(meta), value: *value }))),+ }
            }

            fn take_out(&mut self, kind: Kind, key: &str) {
                match kind { $(Kind::$kind => drop(self.$field.remove(key))),+ }
            }
        }
    };
}

kinds! {
    Pod "Pod" "v1" "pods" true pods: Pod;
    Node "Node" "v1" "nodes" false nodes: Node;
    Namespace "Namespace" "v1" "namespaces" false namespaces: MetaOnly;
    ConfigMap "ConfigMap" "v1" "configmaps" true config_maps: ConfigMap;
    PodTemplate "PodTemplate" "v1" "podtemplates" true pod_templates: PodTemplate;
    Service "Service" "v1" "services" true services: Selecting;
    ReplicationController "ReplicationController" "v1" "replicationcontrollers" true replication_controllers: Selecting;
    LimitRange "LimitRange" "v1" "limitranges" true limit_ranges: LimitRange;
    Volume "PersistentVolume" "v1" "persistentvolumes" false volumes: Volume;
    VolumeClaim "PersistentVolumeClaim" "v1" "persistentvolumeclaims" true volume_claims: VolumeClaim;
    StorageClass "StorageClass" "storage.k8s.io/v1" "storageclasses" false storage_classes: StorageClass;
    CsiNode "CSINode" "storage.k8s.io/v1" "csinodes" false csi_nodes: CsiNode;
    Attachment "VolumeAttachment" "storage.k8s.io/v1" "volumeattachments" false attachments: Attachment;
    PodBudget "PodDisruptionBudget" "policy/v1" "poddisruptionbudgets" true pod_budgets: PodBudget;
    RuntimeClass "RuntimeClass" "node.k8s.io/v1" "runtimeclasses" false runtime_classes: RuntimeClass;
    PriorityClass "PriorityClass" "scheduling.k8s.io/v1" "priorityclasses" false priority_classes: PriorityClass;
    DaemonSet "DaemonSet" "apps/v1" "daemonsets" true daemon_sets: Workload;
    Deployment "Deployment" "apps/v1" "deployments" true deployments: Workload;
    ReplicaSet "ReplicaSet" "apps/v1" "replicasets" true replica_sets: Workload;
    StatefulSet "StatefulSet" "apps/v1" "statefulsets" true stateful_sets: Workload;
    Job "Job" "batch/v1" "jobs" true jobs: Workload;
    DeviceClass "DeviceClass" "resource.k8s.io/v1" "deviceclasses" false device_classes: DeviceClass;
    ResourceSlice "ResourceSlice" "resource.k8s.io/v1" "resourceslices" false resource_slices: ResourceSlice;
    ResourceClaim "ResourceClaim" "resource.k8s.io/v1" "resourceclaims" true resource_claims: ResourceClaim;
    ClaimTemplate "ResourceClaimTemplate" "resource.k8s.io/v1" "resourceclaimtemplates" true claim_templates: ResourceClaimTemplate;
    EniConfig "ENIConfig" "crd.k8s.amazonaws.com/v1alpha1" "eniconfigs" false eni_configs: EniConfig;
    NodePool "NodePool" "karpenter.sh/v1" "nodepools" false pools: NodePool;
    NodeClaim "NodeClaim" "karpenter.sh/v1" "nodeclaims" false claims: NodeClaim;
    NodeClass "EC2NodeClass" "karpenter.k8s.aws/v1" "ec2nodeclasses" false classes: NodeClass;
    NodeOverlay "NodeOverlay" "karpenter.sh/v1alpha1" "nodeoverlays" false overlays: NodeOverlay;
    CapacityBuffer "CapacityBuffer" "autoscaling.x-k8s.io/v1beta1" "capacitybuffers" true buffers: CapacityBuffer;
    NodePolicy "NodePolicy" "plimsoll.sh/v1alpha1" "nodepolicies" false policies: NodePolicy;
    Region "Region" "plimsoll.sh/v1alpha1" "regions" false regions: Region;
}

impl Kind {
    /// What the controller watches. The other kinds are followed by name, or only read from files.
    pub const WATCHED: &[Self] = &[
        Self::Pod,
        Self::Node,
        Self::Namespace,
        Self::LimitRange,
        Self::Volume,
        Self::VolumeClaim,
        Self::StorageClass,
        Self::CsiNode,
        Self::Attachment,
        Self::PodBudget,
        Self::RuntimeClass,
        Self::DaemonSet,
        Self::EniConfig,
        Self::NodePool,
        Self::NodeClaim,
        Self::NodeClass,
        Self::NodePolicy,
        Self::NodeOverlay,
        Self::CapacityBuffer,
    ];

    /// What a CapacityBuffer can name.
    pub const SHAPES_OF_BUFFERS: &[Self] = &[Self::Deployment, Self::StatefulSet, Self::ReplicaSet, Self::PodTemplate];

    /// The owners from whose selectors the scheduler makes that of a default spread.
    pub const REPLICATING: &[Self] = &[Self::ReplicaSet, Self::StatefulSet, Self::ReplicationController];

    /// Those of Dynamic Resource Allocation.
    pub const OF_DEVICES: &[Self] = &[Self::DeviceClass, Self::ResourceSlice, Self::ResourceClaim, Self::ClaimTemplate];

    pub fn watched(surge: bool, features: &Features) -> impl Iterator<Item = Self> + use<> {
        let spreads = !features.default_spread.is_empty();
        let optional: [(bool, &[Self]); 5] = [
            (surge, &[Self::Deployment]),
            (features.capacity_buffer, Self::SHAPES_OF_BUFFERS),
            (features.devices, Self::OF_DEVICES),
            (spreads, Self::REPLICATING),
            (spreads, &[Self::Service, Self::Deployment]),
        ];
        let wanted = optional.into_iter().filter(|(is_on, _)| *is_on).flat_map(|(_, kinds)| kinds.iter().copied());
        Self::WATCHED.iter().copied().chain(BTreeSet::from_iter(wanted))
    }

    /// Whether a cluster may not serve it.
    pub fn is_optional(self) -> bool {
        matches!(self, Self::EniConfig | Self::NodePolicy | Self::NodeOverlay | Self::CapacityBuffer)
            || Self::OF_DEVICES.contains(&self)
    }

    /// Any version of the kind's group will do. An absent `apiVersion` is taken to be the usual one.
    pub fn of(api_version: &str, name: &str) -> Option<Self> {
        let group = |api_version| str::rsplit_once(api_version, '/').map(|(group, _)| group);
        let same_group = |kind: Self| api_version.is_empty() || group(kind.api_version()) == group(api_version);
        Self::ALL.iter().copied().find(|&kind| kind.name() == name && same_group(kind))
    }
}

#[derive(Debug)]
pub enum Change {
    Applied(Box<Decoded>),
    Deleted(Kind, Arc<str>),
    /// A full listing of the kind, or of its `only` object, has ended and held these keys.
    Listed {
        kind: Kind,
        only: Option<String>,
        keys: HashSet<Arc<str>>,
    },
    /// A ConfigMap is no longer watched.
    Unfollowed(String),
    /// The watch on a ConfigMap is refused, and waiting won't help.
    Unwatchable {
        key: String,
        why: String,
    },
}

impl Index {
    pub fn apply(&mut self, change: Change) {
        match change {
            Change::Applied(object) => self.store(*object),
            Change::Deleted(kind, key) => {
                self.remove(kind, &key);
                self.forgotten.remove(&(kind, key));
            }
            Change::Listed { kind, only, keys } => {
                let covered = |key: &Arc<str>| only.as_ref().is_none_or(|only| **key == **only);
                for gone in self.keys(kind).iter().filter(|key| covered(key) && !keys.contains(*key)) {
                    self.remove(kind, gone);
                }
                self.forgotten.retain(|(of, key), _| *of != kind || keys.contains(key));
                self.unwatchable.retain(|key, _| only.as_ref() != Some(key));
                self.listed.insert((kind, only));
            }
            Change::Unfollowed(key) => {
                self.remove(Kind::ConfigMap, &key.as_str().into());
                self.unwatchable.remove(&key);
                self.listed.remove(&(Kind::ConfigMap, Some(key)));
            }
            Change::Unwatchable { key, why } => drop(self.unwatchable.insert(key, why)),
        }
    }

    /// Drops an object that is known to be gone, and ignores the older versions of it that the watch has yet to bring.
    pub fn forget(&mut self, Target { kind, key, uid }: &Target) {
        if self.meta(*kind, key).is_some_and(|meta| meta.uid == *uid) {
            self.remove(*kind, key);
            self.forgotten.insert((*kind, key.clone()), uid.clone());
        }
    }

    /// An eviction's reply doesn't hold the pod, and the watch may be slow to show that it is going.
    pub fn note_eviction(&mut self, evicted: &Target, now: Time) {
        if let Some(pod) = self.pods.get_mut(&evicted.key).filter(|pod| pod.meta.uid == evicted.uid) {
            pod.meta.deleted.get_or_insert(now + pod.value.grace_period);
            self.revision += 1;
        }
    }

    /// Whether every watched kind has been listed once. Until then an absent object means nothing.
    pub fn is_synced(&self, surge: bool) -> bool {
        Kind::watched(surge, &self.features).all(|kind| self.listed.contains(&(kind, None)))
    }

    /// The objects whose feature gate is off, each with what to tell it.
    pub fn unheeded(&self) -> impl Iterator<Item = (Kind, &Arc<str>, String)> {
        let overlays = self.overlays.keys().filter(|_| !self.features.node_overlay).map(|key| (Kind::NodeOverlay, key));
        let buffers =
            self.buffers.keys().filter(|_| !self.features.capacity_buffer).map(|key| (Kind::CapacityBuffer, key));
        overlays.chain(buffers).map(|(kind, key)| {
            (kind, key, format!("Plimsoll doesn't act on this kind without the {} feature gate", kind.name()))
        })
    }

    /// Whether it is known if this ConfigMap exists, or that this can't be found out.
    pub fn has_looked_for(&self, config_map: &str) -> bool {
        self.listed.contains(&(Kind::ConfigMap, Some(config_map.into()))) || self.unwatchable.contains_key(config_map)
    }

    pub fn pods_on<'a>(
        &'a self,
        node: &str,
    ) -> impl Iterator<Item = (&'a Arc<str>, &'a Object<objects::Pod>)> + use<'a> {
        self.pods_by_node.get(node).into_iter().flatten().filter_map(|key| self.pods.get_key_value(key))
    }

    fn store(&mut self, object: Decoded) {
        let key = object.key();
        // Snapshots and assignments hold a pod's key, so it is kept from one version to the next.
        let key = self.pods.get_key_value(&key).map_or(key, |(kept, _)| kept.clone());
        let Decoded { kind, mut meta, content } = object;
        // The replies to our own writes are stored at once, so the watch then brings versions that are older.
        let outdated = self.meta(kind, &key).is_some_and(|stored| stored.is_newer_than(&meta));
        if outdated || self.forgotten.get(&(kind, key.clone())) == Some(&meta.uid) {
            return;
        }
        self.remove(kind, &key);
        let mut body = match content {
            Content::Read(body) => body,
            Content::Foreign(outline) => return drop(self.foreign.insert((kind, key), *outline)),
            Content::Invalid(mut invalid, readable) => {
                invalid.outline.meta.clone_from(&meta);
                self.invalid.insert((kind, key.clone()), *invalid);
                let Some(body) = readable else { return };
                body
            }
        };
        if let Body::Pod(pod) = &mut body {
            self.shapes.share(&mut pod.shape);
            let listing = match &pod.node {
                Some(node) => self.pods_by_node.entry(node.clone()).or_default(),
                None => &mut self.unbound_pods,
            };
            listing.insert(key.clone());
        }
        if let Body::NodeClaim(claim) = &mut body {
            self.claim_labels.share(&mut meta.labels);
            for option in claim.record.iter_mut().flat_map(|record| &mut Arc::make_mut(record).options) {
                self.launch_options.share(option);
            }
        }
        self.insert(key.clone(), meta, body);
        self.note_stored_devices(kind, &key);
    }

    fn remove(&mut self, kind: Kind, key: &Arc<str>) {
        self.revision += 1;
        if kind == Kind::Pod
            && let Some(node) = self.pods.get(key).and_then(|pod| pod.node.as_ref())
            && let Some(pods) = self.pods_by_node.get_mut(node)
            && pods.remove(key)
            && pods.is_empty()
        {
            self.pods_by_node.remove(node);
        }
        if kind == Kind::Pod {
            self.unbound_pods.remove(key);
        }
        let slice = self.resource_slices.get(key).filter(|_| kind == Kind::ResourceSlice);
        let had_devices = slice.map(|slice| slice.node_name.clone());
        self.take_out(kind, key);
        if let Some(node) = had_devices {
            self.count_devices(&node);
        } else if kind == Kind::DeviceClass {
            self.recount_all_devices();
        }
        self.invalid.remove(&(kind, key.clone()));
        self.foreign.remove(&(kind, key.clone()));
    }
}
