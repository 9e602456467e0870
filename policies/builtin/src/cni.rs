//! How many pods the VPC CNI can address on a node, and what it takes from the subnets to do so.

use plimsoll_sdk::ip_headroom::Node;
use plimsoll_sdk::{Cni, Hypervisor, InstanceType, PodNetwork};

/// Addresses in a delegated /28.
pub const PREFIX: u32 = 16;

/// The CNI on one instance type.
#[derive(Clone, Copy)]
pub struct Addressing<'a> {
    cni: &'a Cni,
    windows: bool,
    /// ENIs that can carry pod addresses.
    pub interfaces: u32,
    /// Secondary addresses or prefixes on each of them.
    pub slots: u32,
    pub prefixes: bool,
    pub trunk: bool,
}

/// What a node holds beyond the one address of its primary ENI.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Holding {
    pub addresses: u32,
    pub prefixes: u32,
    /// How many pods that serves.
    pub pods: u32,
}

impl<'a> Addressing<'a> {
    pub fn new(cni: &'a Cni, kind: &InstanceType, windows: bool) -> Self {
        let trunk = cni.pod_eni && takes_trunk(kind);
        let attachable = cni.max_eni.filter(|&most| most > 0).unwrap_or(u32::MAX).min(kind.network_interfaces);
        let elsewhere = u32::from(cni.custom_networking) + u32::from(trunk);
        let delegating = if windows { cni.windows_prefix_delegation } else { cni.prefix_delegation };
        Self {
            cni,
            windows,
            interfaces: if windows { 1 } else { attachable.saturating_sub(elsewhere) },
            slots: kind.addresses_per_interface.saturating_sub(1).max(1),
            prefixes: delegating && kind.hypervisor != Hypervisor::Xen,
            trunk,
        }
    }

    /// Whether pods take IPv4 addresses from subnets at all.
    pub fn draws_on_subnets(&self) -> bool {
        self.cni.network == PodNetwork::Ipv4
    }

    /// Whether the primary ENI carries no pods, so that a pod subnet pays for all of them.
    pub fn uses_pod_subnet(&self) -> bool {
        self.draws_on_subnets() && self.cni.custom_networking && !self.windows
    }

    /// The most pods that can have an address.
    pub fn pod_addresses(&self) -> u32 {
        self.interfaces * self.slots * if self.prefixes { PREFIX } else { 1 }
    }

    /// The pods served by one more step of growth: a prefix, an ENI or a single address.
    pub fn step(&self) -> u32 {
        match (self.prefixes, self.ip_target(0)) {
            (true, _) => PREFIX,
            (false, Some(_)) => 1,
            (false, None) => self.slots,
        }
    }

    /// What the node holds once `pods` have addresses and the warm pool is full. Growth stops at `max_pods`.
    pub fn holding(&self, node: &Node, pods: u32, max_pods: u32) -> Holding {
        if !self.draws_on_subnets() {
            return Holding { addresses: 0, prefixes: 0, pods: node.pod_addresses };
        }
        let pods = pods.saturating_sub(node.branch_pods);
        // With no warm target the CNI still grows as soon as nothing is free.
        let steps = |size: u32, warm: u32| match warm {
            0 => (pods + 1).div_ceil(size),
            _ => pods.div_ceil(size).saturating_add(warm),
        };
        let (wanted, size) = match (self.ip_target(pods), self.prefixes) {
            (Some(target), true) => (target.div_ceil(PREFIX), PREFIX),
            (Some(target), false) => (target, 1),
            (None, true) => (steps(PREFIX, self.cni.warm_prefix_target.unwrap_or(0)), PREFIX),
            (None, false) => (steps(self.slots, self.cni.warm_eni_target.unwrap_or(1)), self.slots),
        };
        let served = (wanted.min(max_pods.div_ceil(size)).max(1) * size).min(self.pod_addresses());
        let slots = if self.prefixes { served / PREFIX } else { served };
        let secondary_interfaces = slots.div_ceil(self.slots).saturating_sub(u32::from(!self.uses_pod_subnet()));
        Holding {
            addresses: served + secondary_interfaces + u32::from(self.trunk) + node.branch_pods,
            prefixes: if self.prefixes { slots } else { 0 },
            pods: served + node.branch_pods,
        }
    }

    fn ip_target(&self, pods: u32) -> Option<u32> {
        // Windows nodes are served by the VPC resource controller, whose default pool is one warm address of three.
        let (warm, minimum) = match self.windows {
            true => (1, 3),
            false => (self.cni.warm_ip_target.unwrap_or(0), self.cni.minimum_ip_target.unwrap_or(0)),
        };
        (warm > 0 || minimum > 0).then(|| pods.saturating_add(warm).max(minimum))
    }
}

/// EC2 doesn't publish this. All but Xen and T-family types is right for 95% of types.
fn takes_trunk(kind: &InstanceType) -> bool {
    let burstable = matches!(kind.name.as_bytes(), [b't', generation, ..] if generation.is_ascii_digit());
    kind.hypervisor != Hypervisor::Xen && !burstable
}
