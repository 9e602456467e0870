//! The gauges that describe the cluster, under Karpenter's names. They are worked out from the last snapshot when they
//! are asked for, since a series for each pod and offering is too much to keep.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

use plimsoll_model::{CapacityType, Node, Owner, Phase, Pod, Price, Resources, Snapshot, Spending, names};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::metrics::MetricType;

type Labels<'a> = Vec<(&'a str, String)>;
type Series<'a> = (Labels<'a>, f64);

/// The series that are many.
#[derive(Clone, Copy, Debug)]
pub struct Detail {
    pub pods: bool,
    pub offerings: bool,
}

impl Default for Detail {
    fn default() -> Self {
        Self { pods: true, offerings: true }
    }
}

#[derive(Clone, Debug, Default)]
pub struct ClusterGauges(Arc<Mutex<(Arc<Snapshot>, Detail)>>);

impl ClusterGauges {
    pub fn describe(&self, snapshot: Arc<Snapshot>, detail: Detail) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = (snapshot, detail);
    }
}

impl Collector for ClusterGauges {
    fn encode(&self, encoder: DescriptorEncoder) -> fmt::Result {
        let (snapshot, detail) = self.0.lock().unwrap_or_else(PoisonError::into_inner).clone();
        let mut gauges = Gauges(encoder);
        gauges.of_nodes(&snapshot)?;
        gauges.of_pools(&snapshot)?;
        gauges.of_spending(Spending::of(&snapshot))?;
        let pods = || snapshot.pods.iter().filter(|pod| pod.shape.buffer.is_none());
        gauges.one(
            "karpenter_scheduler_queue_depth",
            "Pods that wait for a node",
            pods().filter(|pod| pod.node.is_none()).count(),
        )?;
        if detail.pods {
            let nodes: HashMap<_, _> = snapshot.nodes.iter().map(|node| (&node.name, node)).collect();
            let state = |pod: &Pod| (pod_labels(pod, pod.node.as_ref().and_then(|name| nodes.get(name).copied())), 1.0);
            gauges.family("karpenter_pods_state", "One for each pod", pods().map(state))?;
        }
        if detail.offerings {
            gauges.of_offerings(&snapshot)?;
        }
        Ok(())
    }
}

struct Gauges<'a>(DescriptorEncoder<'a>);

impl Gauges<'_> {
    fn one(&mut self, name: &str, help: &str, count: usize) -> fmt::Result {
        self.0.encode_descriptor(name, help, None, MetricType::Gauge)?.encode_gauge(&(count as i64))
    }

    fn family<'a>(&mut self, name: &str, help: &str, series: impl Iterator<Item = Series<'a>>) -> fmt::Result {
        let mut family = self.0.encode_descriptor(name, help, None, MetricType::Gauge)?;
        for (labels, value) in series {
            family.encode_family(&labels)?.encode_gauge(&value)?;
        }
        Ok(())
    }

    fn of_nodes(&mut self, snapshot: &Snapshot) -> fmt::Result {
        self.one("karpenter_cluster_state_node_count", "Nodes, and claims that have none yet", snapshot.nodes.len())?;
        let mut totals: HashMap<&str, [Resources; 4]> = HashMap::new();
        for (node, Pod { shape, .. }) in snapshot.pods.iter().filter_map(|pod| Some((pod.node.as_deref()?, pod))) {
            let [requests, limits, daemon_requests, daemon_limits] = totals.entry(node).or_default();
            *requests += &shape.requests;
            *limits += &shape.limits;
            if matches!(shape.owner, Owner::DaemonSet(_)) {
                *daemon_requests += &shape.requests;
                *daemon_limits += &shape.limits;
            }
        }
        let mut family = |name, help, of: &dyn Fn(&Node) -> Resources| {
            self.family(name, help, snapshot.nodes.iter().flat_map(|node| amounts(&node_labels(node), of(node).iter())))
        };
        family("karpenter_nodes_allocatable", "What a node offers to pods", &|node| node.allocatable.clone())?;
        let of_pods = [
            ("karpenter_nodes_total_pod_requests", "What a node's pods request"),
            ("karpenter_nodes_total_pod_limits", "The limits of a node's pods"),
            ("karpenter_nodes_total_daemon_requests", "What its DaemonSets' pods request"),
            ("karpenter_nodes_total_daemon_limits", "The limits of its DaemonSets' pods"),
        ];
        for (index, (name, help)) in of_pods.into_iter().enumerate() {
            family(name, help, &|node| totals.get(&*node.name).map(|all| all[index].clone()).unwrap_or_default())?;
        }
        family("karpenter_nodes_system_overhead", "A node's capacity less its allocatable", &|node| {
            let mut overhead = Resources::default();
            for (name, amount) in node.capacity.iter() {
                overhead.set(name, amount.saturating_sub(node.allocatable.get(name)).max(0));
            }
            overhead
        })
    }

    fn of_pools(&mut self, snapshot: &Snapshot) -> fmt::Result {
        let (mut used, mut costs) = (BTreeMap::<&str, Resources>::new(), BTreeMap::<&str, f64>::new());
        for (pool, node) in snapshot.nodes.iter().filter_map(|node| Some((node.pool()?, node))) {
            *costs.entry(pool).or_default() +=
                snapshot.offering_of(node).map_or(0.0, |offering| offering.list_price.into());
            if node.phase != Phase::Leaving {
                let used = used.entry(pool).or_default();
                *used += &node.capacity;
                used.set(names::NODES, used.get(names::NODES) + 1);
            }
        }
        let named = |pool: &str| vec![("nodepool", pool.to_owned())];
        let usage = used.iter().flat_map(|(pool, used)| amounts(&named(pool), used.iter()));
        self.family("karpenter_nodepools_usage", "The capacity of a pool's nodes", usage)?;
        let limits = snapshot.pools.iter().flat_map(|pool| {
            amounts(&named(&pool.name), pool.limits.0.iter().map(|(name, &limit)| (name.as_str(), limit)))
        });
        self.family("karpenter_nodepools_limit", "A pool's limit", limits)?;
        let costs = costs.into_iter().map(|(pool, cost)| (named(pool), cost));
        self.family("karpenter_nodepools_cost_total", "Dollars an hour for a pool's nodes", costs)
    }

    fn of_spending(&mut self, spending: Spending) -> fmt::Result {
        let by = |label, prices: BTreeMap<String, Price>| {
            prices.into_iter().map(move |(name, price)| (vec![(label, name)], price.into()))
        };
        self.family(
            "plimsoll_pool_dollars_per_hour",
            "The list price of a pool's nodes",
            by("nodepool", spending.by_node_pool),
        )?;
        self.family(
            "plimsoll_namespace_dollars_per_hour",
            "What a namespace's pods request of that",
            by("namespace", spending.by_namespace),
        )?;
        let mut idle = self.0.encode_descriptor(
            "plimsoll_idle_dollars_per_hour",
            "What no pod requests",
            None,
            MetricType::Gauge,
        )?;
        idle.encode_gauge(&f64::from(spending.idle))
    }

    fn of_offerings(&mut self, snapshot: &Snapshot) -> fmt::Result {
        let (region, types) = (&snapshot.region, snapshot.region.catalog.types());
        let cores = types.iter().map(|kind| (vec![("instance_type", kind.name().into())], kind.hardware.vcpus.into()));
        self.family("karpenter_cloudprovider_instance_type_cpu_cores", "A type's vCPUs", cores)?;
        let memory = types
            .iter()
            .map(|kind| (vec![("instance_type", kind.name().into())], kind.hardware.memory_mib as f64 * 1_048_576.0));
        self.family("karpenter_cloudprovider_instance_type_memory_bytes", "A type's memory", memory)?;
        let offerings = || {
            let zones = types.iter().flat_map(|kind| kind.offers.iter().map(move |offer| (kind, &*offer.zone)));
            let sold = zones.flat_map(|(kind, zone)| CapacityType::SOLD.map(|way| (kind, zone, way)));
            sold.filter_map(|(kind, zone, way)| {
                let labels = vec![
                    ("instance_type", kind.name().into()),
                    ("capacity_type", way.label().into()),
                    ("zone", zone.into()),
                ];
                let is_short = region.is_short(kind.name(), zone, way, None);
                Some((labels, kind.price(zone, way)?, !is_short))
            })
        };
        let prices = offerings().map(|(labels, price, _)| (labels, price.into()));
        self.family("karpenter_cloudprovider_instance_type_offering_price_estimate", "Dollars an hour", prices)?;
        let available = offerings().map(|(labels, _, is_available)| (labels, u8::from(is_available).into()));
        self.family("karpenter_cloudprovider_instance_type_offering_available", "0 while EC2 has none", available)
    }
}

/// Labels of a node, by the names that they have in a metric.
const PLACE: [(&str, &str); 5] = [
    ("nodepool", names::NODE_POOL),
    ("instance_type", names::INSTANCE_TYPE),
    ("capacity_type", names::CAPACITY_TYPE),
    ("zone", names::ZONE),
    ("arch", names::ARCH),
];
const HARDWARE: [(&str, &str); 7] = [
    ("os", names::OS),
    ("instance_category", "karpenter.k8s.aws/instance-category"),
    ("instance_family", "karpenter.k8s.aws/instance-family"),
    ("instance_generation", "karpenter.k8s.aws/instance-generation"),
    ("instance_size", "karpenter.k8s.aws/instance-size"),
    ("instance_cpu", "karpenter.k8s.aws/instance-cpu"),
    ("instance_memory", "karpenter.k8s.aws/instance-memory"),
];

fn label_of(node: Option<&Node>, (name, key): (&'static str, &str)) -> (&'static str, String) {
    (name, node.and_then(|node| node.label(key)).unwrap_or_default().into())
}

fn node_labels(node: &Node) -> Labels<'static> {
    let labels = PLACE.into_iter().chain(HARDWARE).map(|label| label_of(Some(node), label));
    [("node_name", node.name.to_string())].into_iter().chain(labels).collect()
}

fn pod_labels(pod: &Pod, node: Option<&Node>) -> Labels<'static> {
    let (shape, name) = (&pod.shape, |key: &str| key.rsplit('/').next().unwrap_or_default().to_owned());
    let owner = match &shape.owner {
        Owner::DaemonSet(key) => Some(("daemonsets", name(key))),
        _ => shape.deployment.clone().map(|deployment| ("deployments", deployment)),
    };
    let own = [
        ("name", name(&pod.name)),
        ("namespace", shape.namespace.clone()),
        (
            "owner",
            owner
                .map(|(kind, name)| format!("/apis/apps/v1/namespaces/{}/{kind}/{name}", shape.namespace))
                .unwrap_or_default(),
        ),
        ("node", pod.node.as_deref().unwrap_or_default().into()),
        ("phase", if pod.running { "Running" } else { "Pending" }.into()),
        ("ready", pod.ready.to_string()),
    ];
    own.into_iter().chain(PLACE.map(|label| label_of(node, label))).collect()
}

fn amounts<'a>(
    labels: &[(&'static str, String)],
    amounts: impl Iterator<Item = (&'a str, i64)>,
) -> Vec<Series<'static>> {
    let series = |(name, amount): (&str, i64)| {
        let labels = [labels, &[("resource_type", name.replace('-', "_"))]].concat();
        (labels, amount as f64 / if name == names::CPU { 1000.0 } else { 1.0 })
    };
    amounts.map(series).collect()
}
