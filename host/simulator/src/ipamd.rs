//! The VPC CNI's address pool on one node. It grows and shrinks a step at a time, as the real one does.

use plimsoll_model::{Cni, Hardware, Hypervisor, PodNetwork};

use crate::ec2::{Interface, LiveSubnet, Machine};

pub struct Ipamd<'a> {
    pub cni: &'a Cni,
    pub windows: bool,
    pub max_pods: u32,
    /// The subnet that the node's ENIConfig names.
    pub pod_subnet: Option<usize>,
}

pub fn has_trunk(cni: &Cni, hardware: &Hardware) -> bool {
    cni.pod_eni
        && hardware.hypervisor != Hypervisor::Xen
        && !["t1", "t2", "t3", "t4", "t8", "t9"].iter().any(|family| hardware.name.starts_with(family))
}

impl Ipamd<'_> {
    /// Brings the pool in line with this many pods, as far as the subnets allow, and returns how many it can serve.
    pub fn reconcile(&self, machine: &mut Machine, subnets: &mut [LiveSubnet], pods: u32) -> u32 {
        if self.cni.network != PodNetwork::Ipv4 || machine.interfaces.is_empty() {
            return u32::MAX;
        }
        let own_subnet_excluded = self.discovers() && role(&subnets[machine.subnet]) == Some("0");
        machine.interfaces[0].carries_pods = self.windows || !(self.cni.custom_networking || own_subnet_excluded);
        if has_trunk(self.cni, &machine.hardware)
            && machine.interfaces[1..].iter().all(|interface| interface.carries_pods || interface.is_on_other_card)
        {
            self.attach(machine, subnets, false);
        }
        if !self.uses_prefixes(machine) {
            for interface in machine.interfaces.iter_mut().filter(|interface| !interface.is_on_other_card) {
                for start in interface.prefixes.drain(..) {
                    subnets[interface.subnet].pool.release(start, 16);
                }
            }
        }
        while self.shortfall(machine, machine.pod_addresses(), pods) > 0
            && machine.pod_addresses() < self.max_pods
            && self.grow(machine, subnets, pods)
        {}
        while self.shrink(machine, subnets, pods) {}
        machine.pod_addresses()
    }

    fn discovers(&self) -> bool {
        self.cni.subnet_discovery && !self.cni.custom_networking
    }

    fn uses_prefixes(&self, machine: &Machine) -> bool {
        let enabled = if self.windows { self.cni.windows_prefix_delegation } else { self.cni.prefix_delegation };
        enabled && machine.hardware.hypervisor != Hypervisor::Xen
    }

    fn ip_targets(&self) -> Option<(u32, u32)> {
        let targets = if self.windows {
            (1, 3)
        } else {
            (self.cni.warm_ip_target.unwrap_or(0), self.cni.minimum_ip_target.unwrap_or(0))
        };
        Some(targets).filter(|&targets| targets != (0, 0))
    }

    /// How many more addresses a pool of this size wants.
    fn shortfall(&self, machine: &Machine, pool: u32, pods: u32) -> u32 {
        let spare_wanted = match self.ip_targets() {
            Some((warm, minimum)) => warm.max(minimum.saturating_sub(pods)),
            None if self.uses_prefixes(machine) => self.cni.warm_prefix_target.unwrap_or(0).saturating_mul(16).max(1),
            None => self.cni.warm_eni_target.unwrap_or(1).saturating_mul(slots(machine)).max(1),
        };
        pods.saturating_add(spare_wanted).saturating_sub(pool)
    }

    fn grow(&self, machine: &mut Machine, subnets: &mut [LiveSubnet], pods: u32) -> bool {
        let (slots, prefixes) = (slots(machine) as usize, self.uses_prefixes(machine));
        let has_room = |interface: &Interface| {
            interface.carries_pods && interface.secondary.len() + interface.prefixes.len() < slots
        };
        if !machine.interfaces.iter().any(has_room) && (self.windows || !self.attach(machine, subnets, true)) {
            return false;
        }
        let pool = machine.pod_addresses();
        let wanted = if self.ip_targets().is_some() {
            self.shortfall(machine, pool, pods).min(self.max_pods - pool) as usize
        } else {
            slots
        };
        let Some(interface) = machine.interfaces.iter_mut().find(|interface| has_room(interface)) else { return false };
        let (addresses, before) = (&mut subnets[interface.subnet].pool, interface.pod_addresses());
        if prefixes {
            interface.prefixes.extend(addresses.take_block());
        } else {
            let count = wanted.min(slots - interface.secondary.len());
            interface.secondary.extend(std::iter::from_fn(|| addresses.take()).take(count));
        }
        interface.pod_addresses() > before
    }

    fn shrink(&self, machine: &mut Machine, subnets: &mut [LiveSubnet], pods: u32) -> bool {
        let Some(last) = machine
            .interfaces
            .iter()
            .rposition(|interface| interface.pod_addresses() > 0 && !interface.is_on_other_card)
        else {
            return false;
        };
        let (prefixes, whole_interface) = (self.uses_prefixes(machine), self.ip_targets().is_none());
        let step = if prefixes {
            16
        } else if whole_interface {
            machine.interfaces[last].pod_addresses()
        } else {
            1
        };
        if self.shortfall(machine, machine.pod_addresses() - step, pods) > 0 {
            return false;
        }
        let interface = &mut machine.interfaces[last];
        let addresses = &mut subnets[interface.subnet].pool;
        match interface.prefixes.pop() {
            Some(start) => addresses.release(start, 16),
            None => interface
                .secondary
                .drain(interface.secondary.len() - step as usize..)
                .for_each(|address| addresses.release(address, 1)),
        }
        if last > 0 && interface.pod_addresses() == 0 {
            machine.interfaces.remove(last).release(subnets);
        }
        true
    }

    fn attach(&self, machine: &mut Machine, subnets: &mut [LiveSubnet], carries_pods: bool) -> bool {
        let most =
            self.cni.max_eni.filter(|&most| most > 0).unwrap_or(u32::MAX).min(machine.hardware.network_interfaces);
        let home = &subnets[machine.subnet].subnet;
        let eligible = |&index: &usize| {
            let (live, tagged) = (&subnets[index], role(&subnets[index]).filter(|_| self.discovers()));
            let beside = live.subnet.zone == home.zone && live.subnet.vpc == home.vpc;
            tagged != Some("0") && (index == machine.subnet || (beside && tagged.is_some_and(|role| !role.is_empty())))
        };
        let roomiest =
            (0..subnets.len()).filter(eligible).max_by_key(|&index| (subnets[index].free(), index == machine.subnet));
        let subnet = if self.cni.custom_networking { self.pod_subnet } else { roomiest };
        let efa_only = machine.template.interfaces.iter().filter(|each| each.card == 0 && !each.has_address()).count();
        let attached =
            (machine.interfaces.iter().filter(|interface| !interface.is_on_other_card).count() + efa_only) as u32;
        let Some(subnet) = subnet.filter(|_| attached < most) else { return false };
        let Some(own) = subnets[subnet].pool.take() else { return false };
        machine.interfaces.push(Interface::new(subnet, own, carries_pods));
        true
    }
}

fn slots(machine: &Machine) -> u32 {
    machine.hardware.addresses_per_interface.saturating_sub(1)
}

fn role(live: &LiveSubnet) -> Option<&str> {
    live.subnet.tags.get("kubernetes.io/role/cni").map(String::as_str)
}
