//! The cluster as it would be after the plan, and the checks that concern one node at a time.

use std::sync::Arc;

use plimsoll_model::{
    Launch, LaunchOption, NODE_NAME_FIELD, Node, NodePool, Owner, Phase, Plan, Pod, PodShape, Resources, Snapshot,
    Taint, names,
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Fault;

/// A node that stays, or one that is launched.
pub struct Site<'a> {
    pub name: &'a str,
    pub taints: &'a [Taint],
    origin: Origin<'a>,
    /// Pods that are there already.
    pub running: Vec<&'a Pod>,
    /// DaemonSets that will start there.
    pub daemons: Vec<&'a PodShape>,
    pub planned: Vec<&'a Pod>,
}

enum Origin<'a> {
    Node(&'a Node),
    Launch(&'a Launch, &'a NodePool),
}

impl<'a> Site<'a> {
    pub fn all(
        snapshot: &'a Snapshot,
        plan: &'a Plan,
        waiting: &FxHashMap<&str, &'a Pod>,
        faults: &mut Vec<Fault>,
    ) -> Vec<Self> {
        let site = |name, taints, origin| Self {
            name,
            taints,
            origin,
            running: Vec::new(),
            daemons: Vec::new(),
            planned: Vec::new(),
        };
        let staying = snapshot.nodes.iter().filter(|node| node.phase != Phase::Leaving);
        let mut sites: Vec<Self> = staying.map(|node| site(&node.name, &node.taints, Origin::Node(node))).collect();
        let by_name: FxHashMap<&str, usize> =
            sites.iter().enumerate().map(|(index, site)| (site.name, index)).collect();
        for pod in &snapshot.pods {
            if let Some(&index) = pod.node.as_deref().and_then(|node| by_name.get(node)) {
                sites[index].running.push(pod);
            }
        }
        for placement in &plan.place {
            match by_name.get(&*placement.node) {
                Some(&index) => sites[index].planned.extend(waiting.get(&*placement.pod)),
                None => faults.push(Fault {
                    pods: vec![placement.pod.clone()],
                    message: format!("{} is gone or leaving", placement.node),
                }),
            }
        }
        // A standalone claim has no pool here, and was audited with the one that stood for it.
        for launch in plan.launch.iter().filter(|launch| !matches!(launch.purpose, plimsoll_model::Purpose::Claim(_))) {
            match snapshot.pools.iter().find(|pool| pool.name == launch.pool).filter(|_| !launch.options.is_empty()) {
                Some(pool) => {
                    let planned = launch.pods.iter().filter_map(|pod| waiting.get(&**pod).copied()).collect();
                    sites.push(Self { planned, ..site(&launch.name, &pool.taints, Origin::Launch(launch, pool)) });
                }
                None => faults.push(Fault {
                    pods: launch.pods.clone(),
                    message: format!("{} has no pool or no options", launch.name),
                }),
            }
        }
        for site in &mut sites {
            site.daemons = site.daemons_due(snapshot, |key| site.label(snapshot, key));
        }
        sites
    }

    /// For a launch, the label of its first option.
    pub fn label(&self, snapshot: &'a Snapshot, key: &str) -> Option<&'a str> {
        match self.origin {
            Origin::Node(node) => node.label(key),
            Origin::Launch(launch, _) => option_label(snapshot, launch, launch.first(), key),
        }
    }

    fn daemons_due(&self, snapshot: &'a Snapshot, label: impl Fn(&str) -> Option<&'a str>) -> Vec<&'a PodShape> {
        let running = |name: &str| {
            self.running.iter().any(|pod| matches!(&pod.shape.owner, Owner::DaemonSet(owner) if owner == name))
        };
        let due =
            snapshot.daemon_sets.iter().filter(|daemon| self.accepts(&daemon.shape, &label) && !running(&daemon.name));
        due.map(|daemon| &*daemon.shape).collect()
    }

    fn accepts(&self, shape: &PodShape, label: impl Fn(&str) -> Option<&'a str>) -> bool {
        !self.taints.iter().any(|taint| taint.repels(&shape.tolerations))
            && shape.node_terms.iter().all(|terms| terms.matches_with(&label))
    }

    pub fn check(&self, snapshot: &'a Snapshot, faults: &mut Vec<Fault>) {
        if self.planned.is_empty() {
            return;
        }
        let load = Load::of(&self.planned);
        let mut seen = FxHashSet::default();
        let choosy = |pod: &&&Pod| !pod.shape.node_terms.is_empty() || pod.volumes.is_some() || !self.taints.is_empty();
        let kinds: Vec<&Pod> = self
            .planned
            .iter()
            .filter(choosy)
            .filter(|pod| seen.insert((Arc::as_ptr(&pod.shape), &pod.volumes)))
            .copied()
            .collect();
        let problem = match self.origin {
            Origin::Node(node) if !node.takes_pods() => Some("takes no pods".into()),
            Origin::Node(node) => self.problem(
                &kinds,
                &load,
                &self.daemons,
                |key| node.label(key),
                &Limits {
                    allocatable: &node.allocatable,
                    addresses: node.pod_addresses,
                    volumes: &|driver| node.volume_limits.get(driver).copied(),
                },
            ),
            Origin::Launch(launch, pool) => launch.options.iter().find_map(|option| {
                let problem = self.option_problem(snapshot, (launch, pool), option, &kinds, &load)?;
                Some(format!("as {} {problem}", option.instance_type))
            }),
        };
        if let Some(problem) = problem {
            faults.push(Fault {
                pods: self.planned.iter().map(|pod| pod.name.clone()).collect(),
                message: format!("{} {problem}", self.name),
            });
        }
    }

    fn option_problem(
        &self,
        snapshot: &'a Snapshot,
        (launch, pool): (&'a Launch, &NodePool),
        option: &'a LaunchOption,
        kinds: &[&Pod],
        load: &Load,
    ) -> Option<String> {
        let region = &snapshot.region;
        let reservation = launch.labels.get(names::RESERVATION).and_then(|id| region.reservations.get(id));
        let is_reserved = reservation.is_some_and(|each| {
            (&each.instance_type, &each.zone) == (&option.instance_type, &option.zone)
                && pool.class.can_launch_into(each)
        });
        let Some(instance_type) = region
            .catalog
            .get(&option.instance_type)
            .filter(|instance_type| is_reserved || instance_type.price(&option.zone, launch.capacity_type).is_some())
        else {
            return Some(format!("is not sold in {}", option.zone));
        };
        if region.is_short(&option.instance_type, &option.zone, launch.capacity_type, pool.class.placement_id()) {
            return Some("is out of capacity".into());
        }
        let hardware = &instance_type.hardware;
        if option.allocatable.millicores > i64::from(hardware.vcpus) * 1000
            || option.allocatable.memory_bytes as u64 > hardware.memory_mib << 20
        {
            return Some("claims more than its hardware".into());
        }
        let label = |key: &str| option_label(snapshot, launch, option, key);
        if let Some(broken) = pool.requirements.iter().find(|requirement| !requirement.allows(label(&requirement.key)))
        {
            return Some(format!("breaks its pool's {broken}"));
        }
        self.problem(
            kinds,
            load,
            &self.daemons_due(snapshot, label),
            label,
            &Limits {
                allocatable: &option.allocatable,
                addresses: Some(option.pod_addresses),
                volumes: &|driver| pool.attach_limit(driver, hardware),
            },
        )
    }

    /// `kinds` has one of each kind of planned pod that is choosy about its node.
    fn problem(
        &self,
        kinds: &[&Pod],
        planned: &Load,
        daemons: &[&PodShape],
        label: impl Fn(&str) -> Option<&'a str>,
        limits: &Limits,
    ) -> Option<String> {
        let volumes_allow = |pod: &Pod| {
            pod.volumes.as_ref().is_none_or(|all| {
                all.problem.is_none() && all.node_terms.iter().all(|terms| terms.matches_with(&label))
            })
        };
        if let Some(pod) = kinds.iter().find(|pod| !self.accepts(&pod.shape, &label) || !volumes_allow(pod)) {
            return Some(format!("doesn't suit {}", pod.name));
        }
        let mut others = Load::of(&self.running);
        for shape in daemons.iter() {
            others.add(shape);
        }
        if let Some((name, _)) = planned
            .requests
            .iter()
            .find(|&(name, amount)| amount.saturating_add(others.requests.get(name)) > limits.allocatable.get(name))
        {
            return Some(format!("is over its {name}"));
        }
        if planned.addresses > 0 && limits.addresses.is_some_and(|most| planned.addresses + others.addresses > most) {
            return Some("has more pods than addresses".into());
        }
        let attached = |driver| planned.volumes[driver] + others.volumes.get(driver).unwrap_or(&0);
        if let Some(driver) =
            planned.volumes.keys().find(|driver| (limits.volumes)(driver).is_some_and(|most| attached(*driver) > most))
        {
            return Some(format!("has too many {driver} volumes"));
        }
        planned.ports.iter().enumerate().find_map(|(index, ports)| {
            let mut held = planned.ports[..index].iter().chain(&others.ports).copied().flatten();
            held.find(|held| ports.iter().any(|port| port.conflicts_with(held)))
                .map(|port| format!("has host port {port} taken twice"))
        })
    }
}

struct Limits<'a> {
    allocatable: &'a Resources,
    addresses: Option<u32>,
    volumes: &'a dyn Fn(&str) -> Option<u32>,
}

#[derive(Default)]
struct Load<'a> {
    requests: Resources,
    addresses: u32,
    volumes: std::collections::BTreeMap<&'a str, u32>,
    ports: Vec<&'a [plimsoll_model::HostPort]>,
}

impl<'a> Load<'a> {
    fn of(pods: &[&'a Pod]) -> Self {
        let mut load = Self::default();
        for pod in pods {
            load.add(&pod.shape);
            for (driver, count) in pod.volumes.iter().flat_map(|volumes| &volumes.attachments) {
                *load.volumes.entry(driver).or_default() += count;
            }
        }
        load
    }

    fn add(&mut self, shape: &'a PodShape) {
        self.requests += &shape.requests;
        self.addresses += u32::from(!shape.host_network);
        if !shape.host_ports.is_empty() {
            self.ports.push(&shape.host_ports);
        }
    }
}

fn option_label<'a>(
    snapshot: &'a Snapshot,
    launch: &'a Launch,
    option: &'a LaunchOption,
    key: &str,
) -> Option<&'a str> {
    match names::canonical(key) {
        names::HOSTNAME | NODE_NAME_FIELD => Some(&launch.name),
        names::REGISTERED | names::INITIALIZED => Some("true"),
        names::ZONE => Some(&option.zone),
        names::ZONE_ID => {
            snapshot.region.network.subnets.iter().find(|subnet| subnet.id == option.subnet)?.zone_id.as_deref()
        }
        key => launch
            .labels
            .get(key)
            .map(String::as_str)
            .or_else(|| snapshot.region.catalog.get(&option.instance_type)?.labels.get(key)),
    }
}
