//! Stands in for every node's kubelet and CNI, in the simulator and against a real control plane alike.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use plimsoll_cluster::api::Patch;
use plimsoll_cluster::objects::{Node, Object, instance_id};
use plimsoll_cluster::{Index, Kind};
use plimsoll_model::{Cni, Time, names};
use serde_json::{Value, json};

use crate::ec2::Ec2;
use crate::ipamd::Ipamd;
use crate::scenario::ImageQuirks;
use crate::{boot, image};

#[derive(Clone)]
pub enum Write {
    CreateNode(Value),
    Patch(Kind, Arc<str>, Patch),
    DeleteNode {
        name: Arc<str>,
        uid: String,
    },
    /// With no grace period.
    RemovePod(Arc<str>),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Defect {
    NeverJoins,
    NeverReady,
    /// A second Node for the same instance comes a boot time after the first.
    JoinsTwice,
}

/// It sorts before the first Node's name.
const TWIN_PREFIX: &str = "again-";

pub struct Kubelets {
    /// By instance.
    pub defects: BTreeMap<String, Defect>,
    /// The subnets of the nodes on which pods were stranded.
    pub ever_dry: BTreeSet<String>,
    pub boot_time: Duration,
    pub pod_start_time: Duration,
    pub quirks: ImageQuirks,
    /// The address of the cluster's DNS Service.
    pub cluster_dns: Option<IpAddr>,
    /// The agents that startup taints wait for are not done yet.
    pub keeps_startup_taints: bool,
    /// Every pod that has been bound to a node with no address to give it.
    pub ever_stranded: BTreeSet<Arc<str>>,
    /// Instances whose Node has been created.
    joined: BTreeSet<String>,
    /// By node: the uids of the pods that were started. A real API server takes a while to show that.
    started: BTreeMap<Arc<str>, BTreeSet<String>>,
    /// What the last step saw, if it changed nothing and left nothing that comes with time.
    at_rest: Option<Seen>,
}

#[derive(PartialEq)]
struct Seen {
    revision: u64,
    instances: [usize; 2],
    free_addresses: Vec<u32>,
    keeps_startup_taints: bool,
}

impl Kubelets {
    pub fn new(boot_time: Duration, quirks: ImageQuirks) -> Self {
        let (defects, ever_dry, ever_stranded, joined, started) = Default::default();
        Self {
            boot_time,
            pod_start_time: Duration::ZERO,
            quirks,
            cluster_dns: None,
            keeps_startup_taints: false,
            defects,
            ever_dry,
            ever_stranded,
            joined,
            started,
            at_rest: None,
        }
    }

    /// At the tenth address of the service range, as EKS does.
    pub fn serve_dns_in(&mut self, service_cidr: &str) {
        self.cluster_dns = image::tenth_address(service_cidr);
    }

    /// For an instance whose Node exists already.
    pub fn adopt(&mut self, instance: &str) {
        self.joined.insert(instance.into());
    }

    /// What the nodes do now.
    pub fn step(&mut self, index: &Index, ec2: &mut Ec2, cni: &Cni, now: Time) -> Vec<Write> {
        let seen = self.seen(index, ec2);
        if self.at_rest.as_ref() == Some(&seen) {
            return Vec::new();
        }
        let mut writes = self.boot(index, ec2, cni, now);
        let is_booting = ec2.running().any(|machine| {
            !self.joined.contains(&machine.id) || self.defects.get(&machine.id) == Some(&Defect::JoinsTwice)
        });
        self.tend_nodes(index, ec2, cni, now, &mut writes);
        let is_starting = !self.pod_start_time.is_zero() && index.pods.values().any(|pod| pod.running && !pod.ready);
        self.at_rest =
            (writes.is_empty() && !is_booting && !is_starting && seen == self.seen(index, ec2)).then_some(seen);
        writes
    }

    fn seen(&self, index: &Index, ec2: &Ec2) -> Seen {
        Seen {
            revision: index.revision,
            instances: [ec2.machines.len(), ec2.running().count()],
            free_addresses: ec2.subnets.iter().map(|live| live.free_with_reserved()).collect(),
            keeps_startup_taints: self.keeps_startup_taints,
        }
    }

    fn boot(&mut self, index: &Index, ec2: &Ec2, cni: &Cni, now: Time) -> Vec<Write> {
        let mut writes = Vec::new();
        for machine in ec2.running().filter(|machine| now >= machine.launched_at + self.boot_time) {
            if !self.joined.contains(&machine.id)
                && !self.defects.contains_key(&machine.id)
                && let Some(defect) = image::defect(machine, cni, self.cluster_dns)
            {
                self.defects.insert(machine.id.clone(), defect);
            }
            let defect = self.defects.get(&machine.id).copied();
            let again = defect == Some(Defect::JoinsTwice) && now >= machine.launched_at + self.boot_time * 2;
            if defect == Some(Defect::NeverJoins) || (self.joined.contains(&machine.id) && !again) {
                continue;
            }
            let place = (ec2.catalog.region(), &ec2.subnets[machine.subnet].subnet);
            let mut node = boot::node(machine, place, cni, &self.quirks, now);
            boot::add_declared_resources(&mut node, machine, index);
            if !self.joined.insert(machine.id.clone()) {
                self.defects.remove(&machine.id);
                node["metadata"]["name"] = format!("{TWIN_PREFIX}{}", boot::node_name(machine)).into();
            }
            if defect == Some(Defect::NeverReady) {
                node["status"]["conditions"][0]["status"] = "False".into();
                let taint = json!({"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"});
                if let Some(taints) = node["spec"]["taints"].as_array_mut() {
                    taints.push(taint.clone());
                }
            }
            writes.push(Write::CreateNode(node));
        }
        writes
    }

    fn tend_nodes(&mut self, index: &Index, ec2: &mut Ec2, cni: &Cni, now: Time, writes: &mut Vec<Write>) {
        self.started.retain(|node, _| index.nodes.contains_key(node));
        for (name, node) in &index.nodes {
            if instance_id(&node.provider_id)
                .and_then(|id| ec2.machines.get(id))
                .is_some_and(|machine| machine.terminated)
            {
                // As the node controller and then the cloud provider would.
                let silent = json!({"status": {"conditions": [{"type": "Ready", "status": "Unknown", "lastTransitionTime": now}]}});
                writes.extend(node.is_ready().then(|| Write::Patch(Kind::Node, name.clone(), Patch::Status(silent))));
                writes.extend(
                    node.meta
                        .deleted
                        .is_none()
                        .then(|| Write::DeleteNode { name: name.clone(), uid: node.meta.uid.clone() }),
                );
            } else {
                self.run_pods(index, ec2, cni, (name, node), now, writes);
            }
        }
        for (node, claim) in index.claimed_nodes().filter(|_| !self.keeps_startup_taints) {
            // Whatever agent a startup taint waits for is taken to be done once the node is open to it.
            let lasting: Vec<_> = node
                .taints
                .iter()
                .filter(|taint| !claim.spec.startup_taints.iter().any(|startup| startup.same_as(taint)))
                .collect();
            if lasting.len() < node.taints.len() && !node.has_taint(names::UNREGISTERED) {
                let patch =
                    json!({"metadata": {"resourceVersion": node.meta.resource_version}, "spec": {"taints": lasting}});
                writes.push(Write::Patch(Kind::Node, node.meta.name.as_str().into(), Patch::Merge(patch)));
            }
        }
        let orphans = index.pods_by_node.iter().filter(|(node, _)| index.meta(Kind::Node, node).is_none());
        writes.extend(orphans.flat_map(|(_, pods)| pods).cloned().map(Write::RemovePod));
    }

    fn run_pods(
        &mut self,
        index: &Index,
        ec2: &mut Ec2,
        cni: &Cni,
        (name, node): (&Arc<str>, &Object<Node>),
        now: Time,
        writes: &mut Vec<Write>,
    ) {
        let (ending, living): (Vec<_>, Vec<_>) =
            index.pods_on(name).filter(|(_, pod)| !pod.finished).partition(|(_, pod)| pod.meta.deleted.is_some());
        writes.extend(ending.into_iter().map(|(key, _)| Write::RemovePod(key.clone())));
        let started = self.started.entry(name.clone()).or_default();
        let before = std::mem::take(started);
        let (running, waiting): (Vec<_>, Vec<_>) =
            living.iter().partition(|(_, pod)| pod.running || before.contains(&pod.meta.uid));
        started.extend(running.iter().filter(|(_, pod)| !pod.running).map(|(_, pod)| pod.meta.uid.clone()));

        for (key, pod) in running.iter().filter(|(_, pod)| pod.running && !pod.ready && !self.pod_start_time.is_zero())
        {
            if pod.started.is_some_and(|started| now >= started + self.pod_start_time) {
                let status = json!({"conditions": conditions(true, pod.bound_at.unwrap_or(now), now)});
                writes.push(Write::Patch(Kind::Pod, (*key).clone(), Patch::Status(json!({"status": status}))));
            }
        }

        let wanted = living.iter().filter(|(_, pod)| !pod.shape.host_network).count() as u32;
        let pod_subnet = cni.pod_subnet(|key| node.meta.label(key), &node.meta.annotations);
        let ipamd = Ipamd {
            cni,
            windows: node.meta.label(names::OS) == Some("windows"),
            max_pods: node.capacity.pods as u32,
            pod_subnet: ec2.subnets.iter().position(|live| pod_subnet == Some(&live.subnet.id)),
        };
        let instance = instance_id(&node.provider_id).filter(|_| !name.starts_with(TWIN_PREFIX));
        let machine = instance.and_then(|id| ec2.machines.get_mut(id));
        let subnet = machine.as_ref().map(|machine| machine.subnet);
        let held = machine.map_or(u32::MAX, |machine| ipamd.reconcile(machine, &mut ec2.subnets, wanted));
        let mut spare = held.saturating_sub(running.iter().filter(|(_, pod)| !pod.shape.host_network).count() as u32);
        for (key, pod) in waiting {
            if !pod.shape.host_network {
                let Some(left) = spare.checked_sub(1) else {
                    self.ever_stranded.insert(key.clone());
                    self.ever_dry.extend(subnet.map(|subnet| ec2.subnets[subnet].subnet.id.clone()));
                    continue;
                };
                spare = left;
            }
            started.insert(pod.meta.uid.clone());
            let conditions = conditions(self.pod_start_time.is_zero(), now, now);
            // Nothing reads the address itself.
            let status = json!({"phase": "Running", "podIP": "10.0.0.4", "startTime": now, "conditions": conditions});
            writes.push(Write::Patch(Kind::Pod, key.clone(), Patch::Status(json!({"status": status}))));
        }
    }
}

fn conditions(is_ready: bool, bound: Time, now: Time) -> Value {
    let ready = if is_ready { "True" } else { "False" };
    let all = [("PodScheduled", "True", bound), ("ContainersReady", ready, now), ("Ready", ready, now)];
    json!(all.map(|(kind, status, since)| json!({"type": kind, "status": status, "lastTransitionTime": since})))
}
