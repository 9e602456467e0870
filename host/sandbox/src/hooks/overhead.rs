//! `overhead`: what a node of each type will offer to pods.

use std::sync::Arc;

use plimsoll_model::policy::{self as model, Blocked, Hook, Mode, OverheadAnswer, OverheadQuery};
use plimsoll_model::{self as host, NodeClass, NodePool, ResourceList, Resources, names, quantity};

pub use super::wit::overhead::Request;
use super::wit::overhead::{
    AmiFamily, Amounts, Answer, ExtendedResource, Kubelet, Node, Observation, Overrides, Threshold, Written,
};
use super::{Call, one_each};
use crate::predictions::OfChain;
use crate::sample::Sample;
use crate::wire::{self, InstanceType, cni, counted, fact, instance_type_with};
use crate::{Session, limits};

/// The largest EBS volume.
const MAX_VOLUME_GIB: u32 = 65_536;
/// Above what any instance type can address with prefixes.
const MAX_PODS: u32 = 65_536;
/// Of one GPU, by time-slicing.
const MAX_SHARES: i64 = 128;

pub fn ask(session: &mut Session, pool: &NodePool, query: &OverheadQuery) -> Result<Arc<OverheadAnswer>, Blocked> {
    session.unblocked(pool)?;
    if !pool.class.kubelet_by_type.is_empty() {
        return ask_by_kubelet(session, pool, query);
    }
    let mut request = request(&pool.class, query);
    request.extra.extend(session.set.overhead_defaults.iter().map(|(key, value)| fact(key, value)));
    if session.is_overheard(pool, Hook::Overhead) {
        for (kind, hardware) in request.instance_types.iter_mut().zip(query.types) {
            kind.extra.push(fact("hardware", wire::hardware(hardware)));
        }
    }
    let request = session.prepare(pool, request);
    let chain = session.set.chain(&pool.policies, Hook::Overhead);
    let is_shadowed = session.set.exporting(&pool.policies, Hook::Overhead, Mode::Shadow).next().is_some();
    if let Some(answer) = OfChain::new(&chain).filter(|_| !is_shadowed).and_then(|kept| kept.get(&request)) {
        return Ok(answer);
    }
    let answer = session.ask(pool, &request)?;
    let answer = Arc::new(OverheadAnswer {
        nodes: query.types.iter().zip(answer.nodes).map(|(hardware, node)| read_prediction(hardware, node)).collect(),
        notices: answer.notices.iter().map(|notice| limits::message(notice)).collect(),
    });
    let has_failed = chain.iter().any(|policy| session.failure_of(policy, Hook::Overhead).is_some());
    if let Some(kept) = OfChain::new(&chain).filter(|_| !has_failed && !is_shadowed) {
        kept.put(request, answer.clone());
    }
    Ok(answer)
}

/// A request has one set of kubelet values, so types whose expressions differ are asked about apart.
fn ask_by_kubelet(
    session: &mut Session,
    pool: &NodePool,
    query: &OverheadQuery,
) -> Result<Arc<OverheadAnswer>, Blocked> {
    let mut groups: Vec<(&host::KubeletOverrides, Vec<usize>)> = Vec::new();
    for (index, hardware) in query.types.iter().enumerate() {
        let kubelet = pool.class.kubelet_by_type.get(&hardware.name).unwrap_or(&pool.class.kubelet);
        match groups.iter_mut().find(|(known, _)| *known == kubelet) {
            Some((_, members)) => members.push(index),
            None => groups.push((kubelet, vec![index])),
        }
    }
    let mut all = OverheadAnswer { nodes: vec![Default::default(); query.types.len()], notices: Vec::new() };
    let mut pool = pool.clone();
    for (kubelet, members) in groups {
        let class = Arc::make_mut(&mut pool.class);
        (class.kubelet, class.kubelet_by_type) = (kubelet.clone(), Arc::default());
        let types: Vec<_> = members.iter().map(|&index| query.types[index]).collect();
        let answer = ask(session, &pool, &OverheadQuery { types: &types, ..*query })?;
        for (index, node) in members.into_iter().zip(&answer.nodes) {
            all.nodes[index] = node.clone();
        }
        all.notices.extend(answer.notices.iter().take(10 - all.notices.len()).cloned());
    }
    Ok(all.into())
}

impl Call for Request {
    const HOOK: Hook = Hook::Overhead;
    const FUNCTION: &'static str = "predict";
    type Answer = Answer;

    has_extra!();

    fn items(&self) -> usize {
        self.instance_types.len() + self.observations.len()
    }

    fn validate(&self, answer: &Answer) -> Result<(), String> {
        one_each(self.instance_types.len(), answer.nodes.len(), "instance types")?;
        require!(answer.notices.len() <= 10, "{} notices, of 10 allowed", answer.notices.len());
        let mut nodes = self.instance_types.iter().zip(&answer.nodes);
        nodes.try_for_each(|(kind, node)| {
            self.within_hardware(kind, node).map_err(|why| format!("{}: {why}", kind.name))
        })
    }

    fn trial(sample: &Sample) -> Self {
        request(
            &NodeClass::default(),
            &OverheadQuery { types: &[&sample.hardware], observations: &[], cni: &sample.cni },
        )
    }

    fn after(&self, previous: &Answer) -> Self {
        let mut next = self.clone();
        next.extra.push(fact("previous", previous));
        next
    }
}

impl Request {
    fn within_hardware(&self, kind: &InstanceType, node: &Node) -> Result<(), String> {
        let Amounts { millicores, memory_bytes, disk_bytes } = node.capacity;
        require!(
            millicores <= u64::from(kind.vcpus) * 1000,
            "{millicores}m of CPU is more than its {} vCPUs",
            kind.vcpus
        );
        require!(
            memory_bytes <= kind.memory_mib << 20,
            "{memory_bytes} bytes of memory is more than its {} MiB",
            kind.memory_mib
        );
        require!(
            node.volume_gib.is_none_or(|size| (1..=MAX_VOLUME_GIB).contains(&size)),
            "EBS has no volume of that size"
        );
        let disk = match node.volume_gib {
            _ if self.use_instance_store && kind.instance_store_gb > 0 => kind.instance_store_gb * 1_000_000_000,
            Some(size) => u64::from(size) << 30,
            None => self.volume_bytes,
        };
        require!(disk_bytes <= disk, "{disk_bytes} bytes of storage is more than its disk of {disk}");
        require!(node.max_pods <= MAX_PODS && node.pod_addresses <= MAX_PODS, "more than {MAX_PODS} pods");
        let sane = |amount: u64| amount <= quantity::LARGEST as u64;
        for held in [node.kube_reserved, node.system_reserved, node.unwritten_reserved] {
            require!(
                [held.millicores, held.memory_bytes, held.disk_bytes].into_iter().all(sane),
                "a reservation is above 1Pi"
            );
        }
        for threshold in [node.memory_eviction, node.disk_eviction] {
            let valid = match threshold {
                Threshold::Bytes(bytes) => sane(bytes),
                Threshold::Percent(percent) => (0.0..100.0).contains(&percent),
            };
            require!(valid, "{threshold:?} is not an eviction threshold");
        }
        require!(node.extended.len() <= 64, "more than 64 extended resources");
        for ExtendedResource { name, amount } in &node.extended {
            let plain =
                name.len() <= 316 && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"./-_".contains(&byte));
            let extended =
                name.contains('/') || name.starts_with("hugepages-") || name.starts_with("attachable-volumes-");
            require!(plain && extended && sane(*amount), "{amount} of \"{name}\" is not an extended resource");
        }
        Ok(())
    }
}

fn request(class: &NodeClass, query: &model::OverheadQuery) -> Request {
    let overrides = |list: &ResourceList| {
        let amount = |name: &str| list.0.get(name).map(|&amount| amount as u64);
        Overrides {
            millicores: amount(names::CPU),
            memory_bytes: amount(names::MEMORY),
            disk_bytes: amount(names::DISK),
        }
    };
    let threshold = |threshold| match threshold {
        model::Threshold::Bytes(bytes) => Threshold::Bytes(bytes as u64),
        model::Threshold::Percent(percent) => Threshold::Percent(percent),
    };
    let interfaces = class.interface_counts();
    let observations = query.observations.iter().map(|(hardware, seen)| observation(hardware, interfaces, seen));
    Request {
        instance_types: query.types.iter().map(|hardware| instance_type_with(hardware, interfaces)).collect(),
        ami_family: match class.family {
            host::AmiFamily::Al2023 => AmiFamily::Al2023,
            host::AmiFamily::Al2 => AmiFamily::Al2,
            host::AmiFamily::Bottlerocket => AmiFamily::Bottlerocket,
            host::AmiFamily::Windows(_) => AmiFamily::Windows,
            host::AmiFamily::Custom => AmiFamily::Custom,
        },
        kubelet: Kubelet {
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
        observations: observations.collect(),
        extra: counted("huge-pages-2mi", class.huge_pages),
    }
}

fn observation(hardware: &host::Hardware, interfaces: host::InterfaceCounts, seen: &model::Observation) -> Observation {
    let amounts = |resources: &Resources| Amounts {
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
    Observation {
        instance_type: instance_type_with(hardware, interfaces),
        capacity: amounts(&seen.capacity),
        allocatable: amounts(&seen.allocatable),
        max_pods: pods(&seen.capacity),
        extended: extended
            .map(|(name, &amount)| ExtendedResource { name: name.clone(), amount: amount as u64 })
            .collect(),
        written: seen.written.as_ref().map(|written| Written { held_back: amounts(written), max_pods: pods(written) }),
    }
}

/// Applies the kubelet's own arithmetic to a validated answer, and adds the type's devices.
fn read_prediction(hardware: &host::Hardware, node: Node) -> model::Prediction {
    let resources = |amounts: Amounts| Resources {
        millicores: amounts.millicores as i64,
        memory_bytes: amounts.memory_bytes as i64,
        disk_bytes: amounts.disk_bytes as i64,
        ..Resources::default()
    };
    let threshold = |threshold| match threshold {
        Threshold::Bytes(bytes) => model::Threshold::Bytes(bytes as i64),
        Threshold::Percent(percent) => model::Threshold::Percent(percent),
    };
    let mut capacity =
        Resources { pods: node.max_pods.into(), extended: hardware.devices().extended, ..resources(node.capacity) };
    for ExtendedResource { name, amount } in node.extended {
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
