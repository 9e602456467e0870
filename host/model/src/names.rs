//! Labels, annotations, taints and resources that Kubernetes, Karpenter and Plimsoll define.

pub const HOSTNAME: &str = "kubernetes.io/hostname";
pub const ARCH: &str = "kubernetes.io/arch";
pub const OS: &str = "kubernetes.io/os";
pub const WINDOWS_BUILD: &str = "node.kubernetes.io/windows-build";
pub const INSTANCE_TYPE: &str = "node.kubernetes.io/instance-type";
pub const REGION: &str = "topology.kubernetes.io/region";
pub const ZONE: &str = "topology.kubernetes.io/zone";
pub const ZONE_ID: &str = "topology.k8s.aws/zone-id";
pub const NAMESPACE_NAME: &str = "kubernetes.io/metadata.name";

pub const NODE_POOL: &str = "karpenter.sh/nodepool";
pub const NODE_CLAIM: &str = "karpenter.sh/nodeclaim";
pub const NODE_CLASS: &str = "karpenter.k8s.aws/ec2nodeclass";
pub const CAPACITY_TYPE: &str = "karpenter.sh/capacity-type";
pub const RESERVATION: &str = "karpenter.k8s.aws/capacity-reservation-id";
/// A reserved node's reservation, its type and whether it is interruptible.
pub const RESERVATION_LABELS: [&str; 3] = [
    RESERVATION,
    "karpenter.k8s.aws/capacity-reservation-type",
    "karpenter.k8s.aws/capacity-reservation-interruptible",
];
pub const PLACEMENT_GROUP: &str = "karpenter.k8s.aws/placement-group-id";
pub const PARTITION: &str = "karpenter.k8s.aws/placement-group-partition";
/// Whether the instance type has enclaves.
pub const HAS_ENCLAVES: &str = "karpenter.k8s.aws/nitro-sandbox";
/// On a Node: something else keeps its taints.
pub const DO_NOT_SYNC_TAINTS: &str = "karpenter.sh/do-not-sync-taints";
/// These three annotate a claim.
pub const PRICE_OVERLAID: &str = "karpenter.sh/price-overlay-applied";
pub const CAPACITY_OVERLAID: &str = "karpenter.sh/capacity-overlay-applied";
pub const MIN_VALUES_RELAXED: &str = "karpenter.sh/nodeclaim-min-values-relaxed";
/// Karpenter's own hashes. Each has a twin that ends in `-version`.
pub const POOL_HASH: &str = "karpenter.sh/nodepool-hash";
pub const CLASS_HASH: &str = "karpenter.k8s.aws/ec2nodeclass-hash";
pub const REGISTERED: &str = "karpenter.sh/registered";
pub const INITIALIZED: &str = "karpenter.sh/initialized";
pub const UNREGISTERED: &str = "karpenter.sh/unregistered";
pub const DISRUPTED: &str = "karpenter.sh/disrupted";
pub const DO_NOT_DISRUPT: &str = "karpenter.sh/do-not-disrupt";
pub const TERMINATION_FINALIZER: &str = "karpenter.sh/termination";
pub const CLASS_FINALIZER: &str = "karpenter.k8s.aws/termination";
/// On a claim: when its drain ends, whatever is left.
pub const TERMINATION_DEADLINE: &str = "karpenter.sh/nodeclaim-termination-timestamp";
/// The start of every label that describes an instance type.
pub const INSTANCE_PREFIX: &str = "karpenter.k8s.aws/instance-";
pub const TENANCY: &str = "karpenter.k8s.aws/instance-tenancy";
pub const SHARED_TENANCY: &str = "default";
pub const DEDICATED_TENANCY: &str = "dedicated";
/// On a subnet: the CNI may put other subnets' nodes' ENIs there, unless it is 0.
pub const CNI_ROLE_TAG: &str = "kubernetes.io/role/cni";
pub const DEFAULT_STORAGE_CLASS: &str = "storageclass.kubernetes.io/is-default-class";
/// On a PersistentVolumeClaim: the node that its volume is being made for.
pub const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";
pub const CLUSTER_NAME_TAG: &str = "eks:eks-cluster-name";

pub const POLICIES: &str = "plimsoll.sh/policies";
pub const LAUNCH_RECORD: &str = "plimsoll.sh/launch";
pub const OBSERVED: &str = "plimsoll.sh/observed";
pub const ORIGIN: &str = "plimsoll.sh/origin";
pub const REMOVAL: &str = "plimsoll.sh/removal";
pub const PAUSE_DISRUPTION: &str = "plimsoll.sh/pause-disruption";
pub const ADDRESSES_EXHAUSTED: &str = "plimsoll.sh/addresses-exhausted";
/// Keeps a new node for the pods that were planned on it.
pub const RESERVED: &str = "plimsoll.sh/reserved";
/// Keeps a replacement closed until its own pods are evicted.
pub const STANDBY: &str = "plimsoll.sh/standby";

/// Soft taints that steer new pods away from a node, so that it empties by itself. The more it has, the fewer come.
pub const EMPTYING: [&str; 3] = ["plimsoll.sh/emptying", "plimsoll.sh/emptying-2", "plimsoll.sh/emptying-3"];
/// On a Deployment's pod template: the UID of the pod that its last restart was to replace.
pub const SURGED_FOR: &str = "plimsoll.sh/surged-for";
pub const RESTARTED_AT: &str = "kubectl.kubernetes.io/restartedAt";

pub const CPU: &str = "cpu";
pub const MEMORY: &str = "memory";
pub const DISK: &str = "ephemeral-storage";
pub const PODS: &str = "pods";
/// Not a resource of a node, but a NodePool can limit it like one.
pub const NODES: &str = "nodes";
pub const POD_ENI: &str = "vpc.amazonaws.com/pod-eni";
pub const EFA: &str = "vpc.amazonaws.com/efa";
/// A node that is launched for a request of this has enclaves enabled.
pub const SANDBOX: &str = "eks.amazonaws.com/nitro-sandbox";
/// With a DeviceClass's name, the resource that stands for its devices. Kubernetes has the same rule.
pub const DEVICE_CLASS_PREFIX: &str = "deviceclass.resource.kubernetes.io/";
pub const EBS_DRIVER: &str = "ebs.csi.aws.com";

/// The domains in which only Karpenter defines labels.
pub const RESERVED_DOMAINS: [&str; 2] = ["karpenter.sh/", "karpenter.k8s.aws/"];

/// Every node label in those domains.
pub fn reserved_labels() -> impl Iterator<Item = String> {
    let of_types = "category family generation size capability-flex cpu cpu-manufacturer cpu-sustained-clock-speed-mhz \
        memory hypervisor local-nvme ebs-bandwidth network-bandwidth encryption-in-transit-supported tenancy gpu-name \
        gpu-manufacturer gpu-count gpu-memory accelerator-name accelerator-manufacturer accelerator-count";
    let others = "capacity-reservation-id capacity-reservation-type capacity-reservation-interruptible nitro-sandbox \
        placement-group-id placement-group-partition";
    let of_types = of_types.split(' ').map(|name| format!("{INSTANCE_PREFIX}{name}"));
    let others = others.split(' ').map(|name| format!("karpenter.k8s.aws/{name}"));
    [CAPACITY_TYPE, NODE_POOL, NODE_CLASS].map(String::from).into_iter().chain(of_types).chain(others)
}

/// Older spellings that nodes carry beside the current label.
const ALIASES: [(&str, &str); 6] = [
    ("beta.kubernetes.io/arch", ARCH),
    ("beta.kubernetes.io/os", OS),
    ("beta.kubernetes.io/instance-type", INSTANCE_TYPE),
    ("failure-domain.beta.kubernetes.io/region", REGION),
    ("failure-domain.beta.kubernetes.io/zone", ZONE),
    ("topology.ebs.csi.aws.com/zone", ZONE),
];

/// The current spelling of a node label.
pub fn canonical(key: &str) -> &str {
    ALIASES.iter().find(|(alias, _)| *alias == key).map_or(key, |(_, current)| current)
}

/// Whether an instance type, not its pool or zone, decides this label.
pub fn describes_type(key: &str) -> bool {
    key == ARCH || key == INSTANCE_TYPE || key == HAS_ENCLAVES || (key.starts_with(INSTANCE_PREFIX) && key != TENANCY)
}

/// Whether a pool's requirement on this label filters what EC2 offers, instead of putting the label on its nodes.
pub fn is_well_known(key: &str) -> bool {
    let listed =
        [HOSTNAME, OS, WINDOWS_BUILD, REGION, ZONE, ZONE_ID, NODE_POOL, CAPACITY_TYPE, REGISTERED, INITIALIZED];
    describes_type(key) || key.starts_with("karpenter.k8s.aws/") || listed.contains(&key)
}
