//! The `overhead` policy: EKS's formulas under the cluster's real CNI settings, corrected by real nodes.

mod formulas;
mod learning;

use plimsoll_sdk::overhead::{AmiFamily, Amounts, Answer, ExtendedResource, Node, Overrides, Request, Threshold};
use plimsoll_sdk::{InstanceType, Overhead};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::Percent;
use crate::cni::Addressing;
use formulas::MIB;

const NOTHING: Amounts = Amounts { millicores: 0, memory_bytes: 0, disk_bytes: 0 };
const POD_ENI: &str = "vpc.amazonaws.com/pod-eni";
const KUBELET_DEFAULT_MAX_PODS: u32 = 110;
/// EKS's maxPods leaves room for aws-node and kube-proxy, which need no address.
const HOST_NETWORK_SLOTS: u32 = 2;

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct OverheadPolicy {
    /// A flat share of memory lost to the hypervisor and kernel, in place of the fitted model.
    memory_overhead_percent: Option<Percent>,
    /// ENIs that carry no pod addresses. Those that the CNI's settings imply count toward it.
    #[serde(rename = "reservedENIs")]
    reserved_enis: Option<u32>,
    formula: Formula,
    /// Branch ENIs on every type with a trunk, in place of the estimate.
    #[serde(rename = "podENIs")]
    pod_enis: Option<u32>,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Formula {
    #[default]
    Eks,
    Gke,
}

impl Overhead for OverheadPolicy {
    fn predict(&self, request: &Request) -> Answer {
        let lessons = learning::Lessons::new(request, |kind| self.formula_node(request, kind));
        let predict = |kind| lessons.correct(kind, self.formula_node(request, kind));
        let nodes: Vec<Node> = request.instance_types.iter().map(predict).collect();
        Answer { nodes, notices: self.capped_notice(request).into_iter().collect() }
    }
}

impl OverheadPolicy {
    /// As with the setting `formula: gke`.
    pub fn gke() -> Self {
        Self { formula: Formula::Gke, ..Self::default() }
    }

    fn formula_node(&self, request: &Request, kind: &InstanceType) -> Node {
        let addressing = self.addressing(request, kind);
        let max_pods = max_pods(request, kind, &addressing);
        let flat_share = self.memory_overhead_percent.or_else(|| request.memory_overhead_percent()?.try_into().ok());
        let memory_mib = match flat_share {
            Some(percent) => formulas::flat_memory_mib(kind, percent),
            None => formulas::fitted_memory_mib(kind),
        };
        let capacity = Amounts {
            millicores: u64::from(kind.vcpus) * 1000,
            memory_bytes: memory_mib * MIB,
            disk_bytes: formulas::filesystem_bytes(request, kind),
        };
        let kube_reserved = match (self.formula, request.ami_family) {
            (Formula::Gke, _) => formulas::gke_reserved(kind, capacity.disk_bytes),
            (Formula::Eks, AmiFamily::Bottlerocket | AmiFamily::Windows) => formulas::eks_reserved(kind, max_pods),
            // These images size the reservation by the ENI table, whatever maxPods is.
            (Formula::Eks, _) => {
                formulas::eks_reserved(kind, kind.network_interfaces * addressing.slots + HOST_NETWORK_SLOTS)
            }
        };
        let pod_addresses = match addressing.draws_on_subnets() {
            true => addressing.pod_addresses().min(max_pods),
            false => max_pods,
        };
        let mut extended = Vec::new();
        if addressing.trunk {
            let amount = self.pod_enis.unwrap_or_else(|| formulas::branch_interfaces(kind)).into();
            extended.push(ExtendedResource { name: POD_ENI.into(), amount });
        }
        if request.ami_family == AmiFamily::Windows {
            let name = "vpc.amazonaws.com/PrivateIPv4Address".into();
            extended.push(ExtendedResource { name, amount: pod_addresses.into() });
        }
        let huge_pages = request.huge_page_bytes().min(capacity.memory_bytes);
        if huge_pages > 0 {
            extended.push(ExtendedResource { name: "hugepages-2Mi".into(), amount: huge_pages });
        }
        Node {
            capacity,
            max_pods,
            pod_addresses,
            kube_reserved: overridden(kube_reserved, request.kubelet.kube_reserved),
            system_reserved: overridden(NOTHING, request.kubelet.system_reserved),
            memory_eviction: request.kubelet.memory_eviction.unwrap_or(Threshold::Bytes(100 * MIB)),
            disk_eviction: request.kubelet.disk_eviction.unwrap_or(Threshold::Percent(10.0)),
            unwritten_reserved: Amounts { memory_bytes: huge_pages, ..NOTHING },
            extended,
            volume_gib: None,
        }
    }

    fn addressing<'a>(&self, request: &'a Request, kind: &InstanceType) -> Addressing<'a> {
        let windows = request.ami_family == AmiFamily::Windows;
        let mut addressing = Addressing::new(&request.cni, kind, windows);
        if !windows {
            // Karpenter's users reserve an ENI because of custom networking, so the two must not add up.
            let reserved = self.reserved_enis.or_else(|| request.reserved_enis()).unwrap_or(0);
            addressing.interfaces = addressing.interfaces.min(kind.network_interfaces.saturating_sub(reserved));
        }
        addressing
    }

    fn capped_notice(&self, request: &Request) -> Option<String> {
        let asked = request.kubelet.max_pods?;
        let limits = request.instance_types.iter();
        let limits =
            limits.filter_map(|kind| Some((addressable(request, &self.addressing(request, kind))?, &kind.name)));
        let (limit, name) = limits.filter(|&(limit, _)| limit < asked).max()?;
        Some(format!("maxPods {asked} is lowered on types where the CNI can address fewer pods: to {limit} on {name}"))
    }
}

/// The highest maxPods that strands no pod, where addresses set one.
fn addressable(request: &Request, addressing: &Addressing) -> Option<u32> {
    // Windows pods request their address as a resource, so the scheduler counts it already.
    let limited = addressing.draws_on_subnets() && request.ami_family != AmiFamily::Windows;
    limited.then(|| addressing.pod_addresses() + HOST_NETWORK_SLOTS)
}

fn max_pods(request: &Request, kind: &InstanceType, addressing: &Addressing) -> u32 {
    let addressable = addressable(request, addressing);
    let recommended = if kind.vcpus > 30 { 250 } else { KUBELET_DEFAULT_MAX_PODS };
    let default = match addressable {
        // Nothing is written to it, and the EKS images go by the ENI table whatever the CNI's settings are.
        _ if request.ami_family == AmiFamily::Custom => kind.network_interfaces * addressing.slots + HOST_NETWORK_SLOTS,
        Some(limit) if !addressing.prefixes => limit,
        Some(_) => recommended,
        None if request.cni.network == plimsoll_sdk::PodNetwork::Ipv6 => recommended,
        None => KUBELET_DEFAULT_MAX_PODS,
    };
    let by_cores = request.kubelet.pods_per_core.filter(|&pods| pods > 0).map(|pods| pods.saturating_mul(kind.vcpus));
    [addressable, by_cores].into_iter().flatten().fold(request.kubelet.max_pods.unwrap_or(default), u32::min)
}

fn overridden(default: Amounts, set: Overrides) -> Amounts {
    Amounts {
        millicores: set.millicores.unwrap_or(default.millicores),
        memory_bytes: set.memory_bytes.unwrap_or(default.memory_bytes),
        disk_bytes: set.disk_bytes.unwrap_or(default.disk_bytes),
    }
}
