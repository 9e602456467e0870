//! Builds requests for native unit tests. Every field is public, so change what a test is about.

use serde::de::DeserializeOwned;

use crate::overhead::{AmiFamily, Kubelet, Overrides};
use crate::zone_spread::Zone;
use crate::{Architecture, Attribute, Cni, Hypervisor, InstanceType, PodNetwork, Subnet};
use crate::{disruption_veto, drain_order, image_choice, ip_headroom, launch_gate};
use crate::{move_review, offering_price, overhead, subnet_rank, zone_spread};

/// A policy as the host would configure it from these settings.
pub fn configured<P: DeserializeOwned>(json: &str) -> Result<P, String> {
    // Read from a value, an error has no line and column, which would point nowhere in the user's manifest.
    let settings: serde_json::Value = serde_json::from_str(json).map_err(|error| error.to_string())?;
    serde_path_to_error::deserialize(&settings).or_else(|error| {
        // A unit struct has no settings, and serde reads it from null alone.
        let unit = (json == "{}").then(|| P::deserialize(&serde_json::Value::Null).ok()).flatten();
        unit.ok_or_else(|| error.to_string())
    })
}

/// One entry of a list of labels or tags. For an `extra` list, the value is JSON.
pub fn attribute(key: &str, value: &str) -> Attribute {
    Attribute { key: key.into(), value: value.into() }
}

/// A Nitro x86 type with `interfaces` ENIs of `addresses` each.
pub fn instance_type(name: &str, vcpus: u32, memory_gib: u64, interfaces: u32, addresses: u32) -> InstanceType {
    InstanceType {
        name: name.into(),
        vcpus,
        memory_mib: memory_gib * 1024,
        architecture: Architecture::Amd64,
        hypervisor: Hypervisor::Nitro,
        network_interfaces: interfaces,
        addresses_per_interface: addresses,
        instance_store_gb: 0,
        extra: Vec::new(),
    }
}

/// The VPC CNI with nothing set.
pub fn cni() -> Cni {
    Cni {
        network: PodNetwork::Ipv4,
        warm_eni_target: None,
        warm_ip_target: None,
        minimum_ip_target: None,
        warm_prefix_target: None,
        max_eni: None,
        prefix_delegation: false,
        windows_prefix_delegation: false,
        custom_networking: false,
        pod_eni: false,
        subnet_discovery: true,
        cluster_name: "test".into(),
        extra: Vec::new(),
    }
}

/// A /24 in `us-east-1a`, or a larger subnet if `free` needs one.
pub fn subnet(id: &str, free: u32) -> Subnet {
    Subnet {
        id: id.into(),
        zone: "us-east-1a".into(),
        usable: free.max(251),
        free,
        in_flight: 0,
        promised: 0,
        free_prefixes: None,
        tags: Vec::new(),
        extra: Vec::new(),
    }
}

impl Subnet {
    /// The subnet with one more tag.
    pub fn with_tag(mut self, key: &str, value: &str) -> Self {
        self.tags.push(attribute(key, value));
        self
    }
}

/// A roomy zone in which the pool has `nodes` of two vCPUs.
pub fn zone(name: &str, dollars_an_hour: f64, nodes: u32) -> Zone {
    Zone {
        name: name.into(),
        price: (dollars_an_hour * 1e6).round() as u64,
        free_addresses: 1000,
        usable_addresses: 1019,
        cramped: false,
        nodes,
        vcpus: u64::from(nodes) * 2,
        extra: Vec::new(),
    }
}

/// A Linux node with the default maxPods, `pods` that need an address and two that don't.
pub fn node(instance_type: InstanceType, pods: u32) -> ip_headroom::Node {
    let pod_addresses = instance_type.network_interfaces * instance_type.addresses_per_interface.saturating_sub(1);
    ip_headroom::Node {
        instance_type,
        windows: false,
        pods,
        branch_pods: 0,
        host_network_pods: 2,
        max_pods: pod_addresses + 2,
        pod_addresses,
    }
}

/// AL2023 on a 20 GiB volume, with no kubelet settings.
pub fn overhead_request(instance_types: impl Into<Vec<InstanceType>>) -> overhead::Request {
    let unset = Overrides { millicores: None, memory_bytes: None, disk_bytes: None };
    overhead::Request {
        instance_types: instance_types.into(),
        ami_family: AmiFamily::Al2023,
        kubelet: Kubelet {
            max_pods: None,
            pods_per_core: None,
            kube_reserved: unset,
            system_reserved: unset,
            memory_eviction: None,
            disk_eviction: None,
        },
        volume_bytes: 20 << 30,
        use_instance_store: false,
        cni: cni(),
        observations: Vec::new(),
        extra: Vec::new(),
    }
}

/// One node that may go to any of the subnets.
pub fn admit_request(node: ip_headroom::Node, subnets: impl Into<Vec<Subnet>>) -> ip_headroom::AdmitRequest {
    let subnets = subnets.into();
    let candidates = subnets.iter().map(|subnet| subnet.id.clone()).collect();
    ip_headroom::AdmitRequest {
        nodes: vec![node],
        candidates,
        pod_subnet: None,
        subnets,
        rest_of_zone: ip_headroom::Totals { usable: 0, free: 0, promised: 0 },
        cni: cni(),
        extra: Vec::new(),
    }
}

/// An on-demand node of the pool `default`.
pub fn zone_request(zones: impl Into<Vec<Zone>>) -> zone_spread::Request {
    zone_spread::Request { pool: "default".into(), spot: false, zones: zones.into(), extra: Vec::new() }
}

/// An `m5.large` of the pool `default`.
pub fn subnet_request(subnets: impl Into<Vec<Subnet>>) -> subnet_rank::Request {
    let (pool, instance_type) = ("default".into(), "m5.large".into());
    subnet_rank::Request { pool, instance_type, subnets: subnets.into(), extra: Vec::new() }
}

/// An on-demand offering in `us-east-1a`.
pub fn offering(instance_type: &str, vcpus: u32, dollars_an_hour: f64) -> offering_price::Offering {
    let list_price = (dollars_an_hour * 1e6).round() as u64;
    offering_price::Offering {
        instance_type: instance_type.into(),
        vcpus,
        zone: "us-east-1a".into(),
        spot: false,
        list_price,
    }
}

/// Offerings for the pool `default`, beside so many running nodes of each kind.
pub fn price_request(
    offerings: impl Into<Vec<offering_price::Offering>>,
    running: impl IntoIterator<Item = (offering_price::Offering, u32)>,
) -> offering_price::Request {
    let running = running.into_iter().map(|(offering, nodes)| offering_price::Fleet { offering, nodes }).collect();
    offering_price::Request { pool: "default".into(), offerings: offerings.into(), running, extra: Vec::new() }
}

/// One bare node of the pool `default`, at `now` seconds since 1970.
pub fn veto_request(reason: disruption_veto::Reason, now: i64) -> disruption_veto::Request {
    let (labels, workloads, extra) = Default::default();
    let node = disruption_veto::Node { name: "node".into(), reason, labels, age_seconds: None, workloads, extra };
    disruption_veto::Request { pool: "default".into(), now, nodes: vec![node], extra: Vec::new() }
}

/// Removes a node of the pool `default` that costs $1 an hour, and moves its `pods` to other nodes. Each is a day old
/// and uses ten cents an hour.
pub fn move_request(pods: usize, waste_seconds: u64) -> move_review::Request {
    let node = move_review::Node {
        name: "node".into(),
        instance_type: "m5.large".into(),
        spot: false,
        price: 1_000_000,
        used: (pods as f64 / 10.0).min(1.0),
        extra: Vec::new(),
    };
    let workload = move_review::Workload {
        namespace: "default".into(),
        labels: Vec::new(),
        disruption_cost: 1.0,
        ages: vec![Some(86_400); pods],
        extra: Vec::new(),
    };
    move_review::Request {
        pool: "default".into(),
        now: 0,
        saving: node.price,
        nodes: vec![node],
        replacements: Vec::new(),
        workloads: vec![workload],
        price_per_pod: 100_000,
        waste_seconds: Some(waste_seconds),
        leaving: 0,
        extra: Vec::new(),
    }
}

/// The first node of the pool `default`, for one pod of this namespace. It could be an `m5.large` in `us-east-1a`, as
/// spot at $0.04 an hour or on demand at $0.10.
pub fn gate_request(namespace: &str) -> launch_gate::Request {
    let offering = |(spot, price)| launch_gate::Offering {
        instance_type: "m5.large".into(),
        vcpus: 2,
        memory_mib: 8192,
        gpus: 0,
        zone: "us-east-1a".into(),
        spot,
        price,
        on_demand_price: Some(100_000),
        extra: Vec::new(),
    };
    let (namespace, labels, extra) = (namespace.into(), Vec::new(), Vec::new());
    launch_gate::Request {
        pool: "default".into(),
        now: 0,
        offerings: [(true, 40_000), (false, 100_000)].map(offering).into(),
        workloads: vec![launch_gate::Workload { namespace, labels, priority: 0, pods: 1, share: 1.0, extra }],
        replacing: false,
        pools: Vec::new(),
        namespaces: Vec::new(),
        launches: Vec::new(),
        extra: Vec::new(),
    }
}

/// Selected x86 images that no node runs, each an id and its age in hours, for the pool `default`.
pub fn image_request(images: &[(&str, u64)]) -> image_choice::Request {
    let image = |&(id, hours): &(&str, u64)| image_choice::Image {
        id: id.into(),
        name: id.into(),
        age_seconds: Some(hours * 3600),
        deprecated: false,
        selected: true,
        pool_nodes: 0,
        class_nodes: 0,
        extra: Vec::new(),
    };
    let (pool, images) = ("default".into(), images.iter().map(image).collect());
    image_choice::Request { pool, now: 0, architecture: Architecture::Amd64, images, extra: Vec::new() }
}

/// A node of the pool `default`, with an ordinary pod for each list of labels.
pub fn drain_request(labels: impl IntoIterator<Item = Vec<Attribute>>) -> drain_order::Request {
    let pod = |(number, labels)| drain_order::Pod {
        namespace: "default".into(),
        name: format!("pod-{number}"),
        labels,
        priority: 0,
        daemon_set: false,
        extra: Vec::new(),
    };
    let (pool, node, pods) = ("default".into(), "node".into(), labels.into_iter().enumerate().map(pod).collect());
    drain_order::Request { pool, now: 0, node, labels: Vec::new(), pods, extra: Vec::new() }
}
