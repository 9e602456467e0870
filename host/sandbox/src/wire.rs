//! The WIT types, and the model's values written in them.

use plimsoll_model::policy::{self as model, AddressDemand, SubnetLedger};
use plimsoll_model::{self as host, NodeClass, ResourceList, Resources, names};

/// Of one GPU, by time-slicing.
const MAX_SHARES: i64 = 128;

mod generated {
    wasmtime::component::bindgen!({
        path: "../../sdk/wit",
        inline: "
            package plimsoll:sandbox;
            world every-hook {
                import plimsoll:policy/host@1.0.0;
                export plimsoll:policy/overhead@1.0.0;
                export plimsoll:policy/ip-headroom@1.0.0;
                export plimsoll:policy/zone-spread@1.0.0;
                export plimsoll:policy/subnet-rank@1.0.0;
                export plimsoll:policy/offering-price@1.0.0;
                export plimsoll:policy/disruption-veto@1.0.0;
                export plimsoll:policy/move-review@1.0.0;
            }
        ",
        world: "plimsoll:sandbox/every-hook",
        additional_derives: [PartialEq, serde::Serialize, serde::Deserialize],
    });
}

pub use generated::exports::plimsoll::policy::{
    disruption_veto, ip_headroom, move_review, offering_price, overhead, subnet_rank, zone_spread,
};
pub use generated::plimsoll::policy::host::Level;
pub use generated::plimsoll::policy::types::*;

pub fn instance_type(hardware: &host::Hardware) -> InstanceType {
    InstanceType {
        name: hardware.name.clone(),
        vcpus: hardware.vcpus,
        memory_mib: hardware.memory_mib,
        architecture: match hardware.architecture {
            host::Architecture::Amd64 => Architecture::Amd64,
            host::Architecture::Arm64 => Architecture::Arm64,
        },
        hypervisor: match hardware.hypervisor {
            host::Hypervisor::Nitro => Hypervisor::Nitro,
            host::Hypervisor::Xen => Hypervisor::Xen,
            host::Hypervisor::Metal => Hypervisor::BareMetal,
        },
        network_interfaces: hardware.network_interfaces,
        addresses_per_interface: hardware.addresses_per_interface,
        instance_store_gb: if hardware.instance_store_nvme { hardware.instance_store_gb } else { 0 },
        extra: Vec::new(),
    }
}

pub fn cni(cni: &host::Cni) -> Cni {
    Cni {
        network: match cni.network {
            host::PodNetwork::Ipv4 => PodNetwork::Ipv4,
            host::PodNetwork::Ipv6 => PodNetwork::Ipv6,
            host::PodNetwork::Overlay => PodNetwork::Overlay,
        },
        warm_eni_target: cni.warm_eni_target,
        warm_ip_target: cni.warm_ip_target,
        minimum_ip_target: cni.minimum_ip_target,
        warm_prefix_target: cni.warm_prefix_target,
        max_eni: cni.max_eni,
        prefix_delegation: cni.prefix_delegation,
        windows_prefix_delegation: cni.windows_prefix_delegation,
        custom_networking: cni.custom_networking,
        pod_eni: cni.pod_eni,
        subnet_discovery: cni.subnet_discovery,
        cluster_name: cni.cluster_name.clone(),
        extra: Vec::new(),
    }
}

fn attributes(labels: &host::Labels) -> Vec<Attribute> {
    labels.iter().map(|(key, value)| Attribute { key: key.clone(), value: value.clone() }).collect()
}

/// An `extra` list with one count, which is left out when it is zero.
fn counted(key: &str, count: u32) -> Vec<Attribute> {
    Vec::from_iter((count > 0).then(|| Attribute { key: key.into(), value: count.to_string() }))
}

pub fn subnets(ledgers: &[SubnetLedger]) -> Vec<Subnet> {
    let subnet = |ledger: &SubnetLedger| Subnet {
        id: ledger.subnet.id.clone(),
        zone: ledger.subnet.zone.clone(),
        usable: ledger.subnet.usable,
        free: ledger.free,
        in_flight: ledger.in_flight,
        promised: ledger.promised,
        free_prefixes: ledger.free_prefixes,
        tags: attributes(&ledger.subnet.tags),
        extra: counted("reserved-prefixes", ledger.reserved_prefixes),
    };
    ledgers.iter().map(subnet).collect()
}

pub fn node(demand: &AddressDemand) -> ip_headroom::Node {
    ip_headroom::Node {
        instance_type: InstanceType {
            extra: counted("launch-efa-interfaces", demand.efa_interfaces),
            ..instance_type(demand.hardware)
        },
        windows: demand.windows,
        pods: demand.pods,
        branch_pods: demand.branch_pods,
        host_network_pods: demand.host_network_pods,
        max_pods: demand.max_pods,
        pod_addresses: demand.pod_addresses,
    }
}

pub fn admit_request(query: &model::AdmitQuery) -> ip_headroom::AdmitRequest {
    let sum = |field: fn(&SubnetLedger) -> u32| query.rest_of_zone.iter().map(|ledger| u64::from(field(ledger))).sum();
    ip_headroom::AdmitRequest {
        rest_of_zone: ip_headroom::Totals {
            usable: sum(|each| each.subnet.usable),
            free: sum(|each| each.free),
            promised: sum(|each| each.promised),
        },
        nodes: query.nodes.iter().map(node).collect(),
        candidates: query.candidates.iter().map(|&id| id.into()).collect(),
        pod_subnet: query.pod_subnet.map(Into::into),
        subnets: subnets(query.subnets),
        cni: cni(query.cni),
        extra: Vec::new(),
    }
}

pub fn settle_request(query: &model::NodesQuery<model::PlannedNode>) -> ip_headroom::SettleRequest {
    let debit = |debit: &host::Debit| ip_headroom::Debit {
        subnet: debit.subnet.clone(),
        addresses: debit.addresses,
        prefixes: debit.prefixes,
    };
    let planned = |planned: &model::PlannedNode| ip_headroom::PlannedNode {
        node: node(&planned.demand),
        subnet: planned.subnet.into(),
        pod_subnet: planned.pod_subnet.map(Into::into),
        debits: planned.debits.iter().map(debit).collect(),
    };
    let nodes = query.nodes.iter().map(planned).collect();
    ip_headroom::SettleRequest { nodes, subnets: subnets(query.subnets), cni: cni(query.cni), extra: Vec::new() }
}

pub fn guard_request(query: &model::NodesQuery<model::RunningNode>) -> ip_headroom::GuardRequest {
    let running = |running: &model::RunningNode| ip_headroom::RunningNode {
        node: node(&running.demand),
        subnet: running.subnet.into(),
        pod_subnet: running.pod_subnet.map(Into::into),
        held: running.held,
    };
    let nodes = query.nodes.iter().map(running).collect();
    ip_headroom::GuardRequest { nodes, subnets: subnets(query.subnets), cni: cni(query.cni), extra: Vec::new() }
}

pub fn zone_request(pool: &str, spot: bool, zones: &[model::ZoneChoice]) -> zone_spread::Request {
    let zone = |zone: &model::ZoneChoice| zone_spread::Zone {
        name: zone.name.into(),
        price: zone.price.0,
        free_addresses: zone.free_addresses,
        usable_addresses: zone.usable_addresses,
        cramped: zone.cramped,
        nodes: zone.nodes,
        vcpus: zone.vcpus,
        extra: Vec::new(),
    };
    zone_spread::Request { pool: pool.into(), spot, zones: zones.iter().map(zone).collect(), extra: Vec::new() }
}

pub fn subnet_request(pool: &str, kind: &host::Hardware, ledgers: &[SubnetLedger]) -> subnet_rank::Request {
    subnet_rank::Request {
        pool: pool.into(),
        instance_type: kind.name.clone(),
        subnets: subnets(ledgers),
        extra: Vec::new(),
    }
}

pub fn price_request(
    pool: &str,
    offerings: &[model::Priced],
    running: &[(model::Priced, u32)],
) -> offering_price::Request {
    let offering = |priced: &model::Priced| offering_price::Offering {
        instance_type: priced.hardware.name.clone(),
        vcpus: priced.hardware.vcpus,
        zone: priced.zone.into(),
        spot: priced.capacity_type == host::CapacityType::Spot,
        list_price: priced.list_price.0,
    };
    let fleet =
        |(priced, nodes): &(model::Priced, u32)| offering_price::Fleet { offering: offering(priced), nodes: *nodes };
    offering_price::Request {
        pool: pool.into(),
        offerings: offerings.iter().map(offering).collect(),
        running: running.iter().map(fleet).collect(),
        extra: Vec::new(),
    }
}

pub fn veto_request(pool: &str, now: host::Time, nodes: &[model::Departure]) -> disruption_veto::Request {
    let workload = |&(shape, pods): &(&host::PodShape, u32)| disruption_veto::Workload {
        namespace: shape.namespace.clone(),
        labels: attributes(&shape.labels),
        pods,
    };
    let node = |model::Departure { node, reason, workloads }: &model::Departure| disruption_veto::Node {
        name: node.name.to_string(),
        reason: match reason {
            host::RemovalReason::Empty => disruption_veto::Reason::Empty,
            host::RemovalReason::Underutilized => disruption_veto::Reason::Underutilized,
            host::RemovalReason::Drifted => disruption_veto::Reason::Drifted,
            host::RemovalReason::Expired => disruption_veto::Reason::Expired,
        },
        labels: attributes(&node.labels),
        age_seconds: node
            .disruption_state
            .as_ref()
            .and_then(|state| state.created)
            .map(|created| now.since(created).as_secs()),
        workloads: workloads.iter().map(workload).collect(),
        extra: Vec::new(),
    };
    let (pool, now) = (pool.into(), now.0.div_euclid(1000));
    disruption_veto::Request { pool, now, nodes: nodes.iter().map(node).collect(), extra: Vec::new() }
}

pub fn move_request(pool: &str, now: host::Time, proposal: &model::ProposedMove) -> move_review::Request {
    let node = |&model::RemovedNode { node, price, used }: &model::RemovedNode| move_review::Node {
        name: node.name.to_string(),
        instance_type: node.label(names::INSTANCE_TYPE).unwrap_or_default().into(),
        spot: node.is_spot(),
        price: price.0,
        used,
        extra: Vec::new(),
    };
    let replacement = |launch: &host::Launch| move_review::Replacement {
        instance_type: launch.first().instance_type.clone(),
        zone: launch.first().zone.clone(),
        spot: launch.capacity_type == host::CapacityType::Spot,
        price: launch.first().price.0,
        extra: Vec::new(),
    };
    let workload = |(shape, starts): &(&host::PodShape, Vec<Option<host::Time>>)| move_review::Workload {
        namespace: shape.namespace.clone(),
        labels: attributes(&shape.labels),
        disruption_cost: shape.disruption_cost(),
        ages: starts.iter().map(|start| start.map(|start| now.since(start).as_secs())).collect(),
        extra: Vec::new(),
    };
    move_review::Request {
        pool: pool.into(),
        now: now.0.div_euclid(1000),
        nodes: proposal.nodes.iter().map(node).collect(),
        replacements: proposal.replacements.iter().map(replacement).collect(),
        workloads: proposal.workloads.iter().map(workload).collect(),
        saving: proposal.saving.0,
        price_per_pod: proposal.price_per_pod.0,
        waste_seconds: proposal.waste_age.map(|age| age.as_secs()),
        leaving: proposal.leaving,
        extra: Vec::new(),
    }
}

pub fn overhead_request(class: &NodeClass, query: &model::OverheadQuery) -> overhead::Request {
    let overrides = |list: &ResourceList| {
        let amount = |name: &str| list.0.get(name).map(|&amount| amount as u64);
        overhead::Overrides {
            millicores: amount(names::CPU),
            memory_bytes: amount(names::MEMORY),
            disk_bytes: amount(names::DISK),
        }
    };
    let threshold = |threshold| match threshold {
        model::Threshold::Bytes(bytes) => overhead::Threshold::Bytes(bytes as u64),
        model::Threshold::Percent(percent) => overhead::Threshold::Percent(percent),
    };
    overhead::Request {
        instance_types: query.types.iter().map(|hardware| instance_type(hardware)).collect(),
        ami_family: match class.family {
            host::AmiFamily::Al2023 => overhead::AmiFamily::Al2023,
            host::AmiFamily::Al2 => overhead::AmiFamily::Al2,
            host::AmiFamily::Bottlerocket => overhead::AmiFamily::Bottlerocket,
            host::AmiFamily::Windows(_) => overhead::AmiFamily::Windows,
            host::AmiFamily::Custom => overhead::AmiFamily::Custom,
        },
        kubelet: overhead::Kubelet {
            max_pods: class.kubelet.max_pods,
            pods_per_core: class.kubelet.pods_per_core,
            kube_reserved: overrides(&class.kubelet.kube_reserved),
            system_reserved: overrides(&class.kubelet.system_reserved),
            memory_eviction: class.kubelet.memory_eviction.map(threshold),
            disk_eviction: class.kubelet.disk_eviction.map(threshold),
        },
        volume_bytes: class.data_volume_bytes() as u64,
        use_instance_store: class.use_instance_store,
        cni: cni(query.cni),
        observations: query.observations.iter().map(|(hardware, seen)| observation(hardware, seen)).collect(),
        extra: counted("huge-pages-2mi", class.huge_pages),
    }
}

fn observation(hardware: &host::Hardware, seen: &model::Observation) -> overhead::Observation {
    let amounts = |resources: &Resources| overhead::Amounts {
        millicores: resources.millicores as u64,
        memory_bytes: resources.memory_bytes as u64,
        disk_bytes: resources.disk_bytes as u64,
    };
    let pods = |resources: &Resources| u32::try_from(resources.pods).unwrap_or(u32::MAX);
    // A node with fewer devices than its hardware is starting or faulty.
    let is_shared =
        |name: &str, amount: i64| host::Hardware::is_shareable(name) && amount > hardware.devices().get(name);
    let extended = seen
        .allocatable
        .extended
        .iter()
        .filter(|&(name, &amount)| !host::Hardware::is_device(name) || is_shared(name, amount));
    overhead::Observation {
        instance_type: instance_type(hardware),
        capacity: amounts(&seen.capacity),
        allocatable: amounts(&seen.allocatable),
        max_pods: pods(&seen.capacity),
        extended: extended
            .map(|(name, &amount)| overhead::ExtendedResource { name: name.clone(), amount: amount as u64 })
            .collect(),
        written: seen
            .written
            .as_ref()
            .map(|written| overhead::Written { held_back: amounts(written), max_pods: pods(written) }),
    }
}

pub fn read_debits(debits: Vec<ip_headroom::Debit>) -> Vec<host::Debit> {
    let read = |ip_headroom::Debit { subnet, addresses, prefixes }| host::Debit { subnet, addresses, prefixes };
    debits.into_iter().map(read).collect()
}

/// Applies the kubelet's own arithmetic to a validated answer, and adds the type's devices.
pub fn read_prediction(hardware: &host::Hardware, node: overhead::Node) -> model::Prediction {
    let resources = |amounts: overhead::Amounts| Resources {
        millicores: amounts.millicores as i64,
        memory_bytes: amounts.memory_bytes as i64,
        disk_bytes: amounts.disk_bytes as i64,
        ..Resources::default()
    };
    let threshold = |threshold| match threshold {
        overhead::Threshold::Bytes(bytes) => model::Threshold::Bytes(bytes as i64),
        overhead::Threshold::Percent(percent) => model::Threshold::Percent(percent),
    };
    let mut capacity =
        Resources { pods: node.max_pods.into(), extended: hardware.devices().extended, ..resources(node.capacity) };
    for overhead::ExtendedResource { name, amount } in node.extended {
        let shares = if host::Hardware::is_shareable(&name) { MAX_SHARES } else { 1 };
        let most = if host::Hardware::is_device(&name) { shares * hardware.devices().get(&name) } else { i64::MAX };
        capacity.set(&name, most.min(amount as i64));
    }
    let kubelet = model::KubeletValues {
        max_pods: node.max_pods,
        kube_reserved: resources(node.kube_reserved),
        system_reserved: resources(node.system_reserved),
        memory_eviction: threshold(node.memory_eviction),
        disk_eviction: threshold(node.disk_eviction),
    };
    let unwritten = resources(node.unwritten_reserved);
    let mut held_back = kubelet.held_back(&capacity);
    held_back += &unwritten;
    let mut allocatable = capacity.clone();
    for (name, held) in held_back.iter() {
        allocatable.set(name, (capacity.get(name) - held).max(0));
    }
    allocatable.disk_bytes = allocatable.disk_bytes >> 20 << 20;
    model::Prediction {
        capacity,
        allocatable,
        kubelet,
        unwritten,
        pod_addresses: node.pod_addresses,
        volume_gib: node.volume_gib,
    }
}
