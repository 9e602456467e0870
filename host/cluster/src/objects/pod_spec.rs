//! A pod's spec, and the requests and shape that follow from it.

use std::collections::BTreeMap;

use plimsoll_model::{
    ClaimSource, HostPort, Labels, NodeTerms, Owner, PodShape, Protection, ResourceList, Resources, Selector, Text,
    names, parse_duration,
};
use serde::Deserialize;

use super::pod_rules::{Affinity, SpreadConstraint, WrittenToleration};
use super::{Meta, RuntimeClass, VolumeClaim};
use crate::Kind;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodSpec {
    #[serde(deserialize_with = "Text::string")]
    pub node_name: String,
    pub containers: Vec<Container>,
    pub init_containers: Vec<Container>,
    resources: Requirements,
    overhead: ResourceList,
    #[serde(deserialize_with = "Text::map")]
    node_selector: Labels,
    affinity: Option<Box<Affinity>>,
    topology_spread_constraints: Vec<SpreadConstraint>,
    tolerations: Vec<WrittenToleration>,
    host_network: bool,
    pub priority: Option<i32>,
    pub priority_class_name: String,
    pub runtime_class_name: String,
    pub termination_grace_period_seconds: Option<i64>,
    volumes: Vec<PodVolume>,
    resource_claims: Vec<ClaimSource>,
    scheduling_gates: Vec<serde_json::Value>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Container {
    #[serde(deserialize_with = "Text::string")]
    pub name: String,
    pub resources: Requirements,
    ports: Vec<Port>,
    restart_policy: String,
    pub env: Vec<Variable>,
    pub env_from: Vec<VariableSource>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Requirements {
    pub requests: ResourceList,
    limits: ResourceList,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Port {
    container_port: u16,
    host_port: u16,
    #[serde(rename = "hostIP")]
    host_ip: String,
    protocol: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Variable {
    pub name: Text,
    pub value: Text,
    pub value_from: Option<VariableSource>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct VariableSource {
    #[serde(alias = "configMapKeyRef")]
    pub config_map_ref: Option<ConfigMapReference>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ConfigMapReference {
    pub name: String,
    pub key: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodVolume {
    name: Text,
    persistent_volume_claim: Option<NamedClaim>,
    ephemeral: Option<Ephemeral>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct NamedClaim {
    claim_name: String,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Ephemeral {
    volume_claim_template: ClaimTemplate,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ClaimTemplate {
    pub metadata: Meta,
    pub spec: VolumeClaim,
}

/// A PersistentVolumeClaim that a pod mounts.
#[derive(Clone, Debug)]
pub struct Mount {
    pub claim: String,
    /// What the claim will be, if it is made for the pod and doesn't exist yet.
    pub template: Option<VolumeClaim>,
}

impl Container {
    fn is_sidecar(&self) -> bool {
        self.restart_policy == "Always"
    }

    /// A missing request is the container's limit or, without one, the namespace's default.
    fn requests(&self, defaults: &BTreeMap<String, i64>) -> Resources {
        let mut requests = Resources::default();
        let Requirements { requests: ResourceList(asked), limits: ResourceList(limits) } = &self.resources;
        for (name, &amount) in defaults.iter().chain(limits).chain(asked) {
            requests.set(name, amount);
        }
        requests
    }
}

/// What the API server adds to a pod when it is created.
#[derive(Default)]
pub struct Admission<'a> {
    pub default_requests: BTreeMap<String, i64>,
    pub runtime: Option<&'a RuntimeClass>,
    pub priority: i32,
}

impl PodSpec {
    pub(super) fn reservation(&self) -> Option<Box<str>> {
        let mut tolerations = self.tolerations.iter().filter_map(WrittenToleration::read);
        tolerations.rfind(|own| own.key == names::RESERVED)?.value.map(Into::into)
    }

    /// `meta` gives the pod's labels and annotations.
    pub fn shape(&self, namespace: &str, meta: &Meta, owner: Owner, admission: &Admission) -> PodShape {
        let scheduling = admission.runtime.map(|runtime| &runtime.scheduling);
        let selectors = [Some(&self.node_selector), scheduling.map(|scheduling| &scheduling.node_selector)];
        let selectors = selectors.into_iter().flatten().filter(|labels| !labels.is_empty());
        let tolerations =
            self.tolerations.iter().chain(scheduling.into_iter().flat_map(|scheduling| &scheduling.tolerations));
        let mut shape = PodShape {
            namespace: namespace.into(),
            labels: (*meta.labels).clone(),
            requests: self.requests(admission),
            limits: self.limits(),
            priority: self.priority.unwrap_or(admission.priority),
            host_network: self.host_network,
            host_ports: self.host_ports(),
            // Our own toleration names one node, and would make every such pod a shape of its own.
            tolerations: tolerations
                .filter_map(WrittenToleration::read)
                .filter(|own| own.key != names::RESERVED)
                .collect(),
            node_terms: selectors.map(|labels| NodeTerms(vec![Selector::of_labels(labels)])).collect(),
            owner,
            stateful: meta.owner_references.iter().any(|owner| owner.kind == "StatefulSet"),
            deployment: deployment(meta),
            replicated_by: replicated_by(meta),
            resource_claims: self.resource_claims.clone(),
            is_gated: !self.scheduling_gates.is_empty(),
            deletion_cost: meta
                .annotation("controller.kubernetes.io/pod-deletion-cost")
                .and_then(|cost| cost.parse().ok())
                .unwrap_or(0),
            protection: match meta.annotation(names::DO_NOT_DISRUPT).or(meta.annotation("karpenter.sh/do-not-evict")) {
                Some("true") => Protection::Always,
                other => other.and_then(|text| parse_duration(text).ok()).map_or(Protection::None, Protection::For),
            },
            ..PodShape::default()
        };
        if let Some(affinity) = &self.affinity {
            affinity.add_to(&mut shape);
        }
        for constraint in &self.topology_spread_constraints {
            constraint.add_to(&mut shape);
        }
        shape
    }

    pub fn mounts(&self, pod_name: &str) -> Vec<Mount> {
        let mount = |volume: &PodVolume| match (&volume.persistent_volume_claim, &volume.ephemeral) {
            (Some(named), _) => Some(Mount { claim: named.claim_name.clone(), template: None }),
            (None, Some(ephemeral)) => Some(Mount {
                claim: format!("{pod_name}-{}", volume.name.0),
                template: Some(ephemeral.volume_claim_template.spec.clone()),
            }),
            (None, None) => None,
        };
        self.volumes.iter().filter_map(mount).collect()
    }

    /// The most that its containers have at one time.
    fn total(&self, of: impl Fn(&Container) -> Resources) -> Resources {
        let (mut total, mut peak) = (Resources::default(), Resources::default());
        for container in &self.init_containers {
            let mut requests = of(container);
            if container.is_sidecar() {
                total += &requests;
            } else {
                requests += &total;
                peak.raise_to(&requests);
            }
        }
        for container in &self.containers {
            total += &of(container);
        }
        total.raise_to(&peak);
        total
    }

    fn limits(&self) -> Resources {
        let mut total = self.total(|container| (&container.resources.limits).into());
        for (name, &amount) in &self.resources.limits.0 {
            total.set(name, amount);
        }
        total
    }

    /// What kube-scheduler counts for the pod.
    fn requests(&self, admission: &Admission) -> Resources {
        let mut total = self.total(|container| container.requests(&admission.default_requests));
        // A pod-level limit stands in for a missing pod-level request only where no container asks for the resource.
        let limits: Vec<_> = self.resources.limits.0.iter().filter(|(name, _)| total.get(name) == 0).collect();
        for (name, &amount) in limits.into_iter().chain(&self.resources.requests.0) {
            if name == names::CPU || name == names::MEMORY || name.starts_with("hugepages-") {
                total.set(name, amount);
            }
        }
        let overhead = admission
            .runtime
            .filter(|_| self.overhead.0.is_empty())
            .map_or(&self.overhead, |runtime| &runtime.overhead.pod_fixed);
        total += &overhead.into();
        total.pods = 1;
        total
    }

    fn host_ports(&self) -> Vec<HostPort> {
        let running = self.init_containers.iter().filter(|container| container.is_sidecar()).chain(&self.containers);
        let ports = running.flat_map(|container| &container.ports).map(|port| HostPort {
            protocol: port.protocol.clone().unwrap_or_else(|| "TCP".into()),
            port: if port.host_port == 0 && self.host_network { port.container_port } else { port.host_port },
            address: Some(port.host_ip.clone()).filter(|address| !address.is_empty() && address != "0.0.0.0"),
        });
        ports.filter(|port| port.port > 0).collect()
    }
}

/// A Deployment names each ReplicaSet after itself and the hash of its template.
fn deployment(meta: &Meta) -> Option<String> {
    let owner = meta.owner_references.iter().find(|owner| owner.controller && owner.kind == "ReplicaSet")?;
    Some(owner.name.strip_suffix(meta.label("pod-template-hash")?)?.strip_suffix('-')?.into())
}

fn replicated_by(meta: &Meta) -> Option<(&'static str, String)> {
    let owner = meta.owner_references.iter().find(|owner| owner.controller)?;
    let kind = Kind::REPLICATING.iter().map(|kind| kind.name()).find(|&kind| kind == owner.kind)?;
    Some((kind, owner.name.clone()))
}
