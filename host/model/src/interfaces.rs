//! The network interfaces that a node is launched with.

use serde::Deserialize;

use crate::{Hardware, Hypervisor, NodeClass};

/// Reads as in a class's `networkInterfaces`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
#[serde(default)]
pub struct NetworkInterface {
    #[serde(rename = "networkCardIndex")]
    pub card: u32,
    #[serde(rename = "deviceIndex")]
    pub device: u32,
    #[serde(rename = "interfaceType")]
    pub kind: InterfaceKind,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum InterfaceKind {
    #[default]
    Interface,
    /// An ordinary interface and an EFA in one. A class can't ask for it.
    #[serde(skip)]
    Efa,
    EfaOnly,
}

impl NetworkInterface {
    pub fn has_address(&self) -> bool {
        self.kind != InterfaceKind::EfaOnly
    }

    pub fn is_efa(&self) -> bool {
        self.kind != InterfaceKind::Interface
    }

    pub fn is_primary(&self) -> bool {
        (self.card, self.device) == (0, 0)
    }
}

/// What a node's first interfaces take. All are zero for one plain interface.
#[derive(Clone, Copy, Debug, Default)]
pub struct InterfaceCounts {
    /// Those that come with a request for EFA. Each has an address.
    pub efa: u32,
    /// Those of its class that have an address.
    pub addressed: u32,
    /// Those of its class that have none, and yet take an ENI's place on the default card.
    pub unaddressed: u32,
    /// IPv4 prefixes on each that has an address.
    pub prefixes: u32,
}

impl NodeClass {
    /// Empty for one plain interface.
    pub fn interfaces_for(&self, hardware: &Hardware, needs_efa: bool) -> Vec<NetworkInterface> {
        let efa = |card| NetworkInterface { card, device: u32::from(card > 0), kind: InterfaceKind::Efa };
        match needs_efa && self.interfaces.is_empty() {
            true => (0..hardware.efa_interfaces).map(efa).collect(),
            false => self.interfaces.clone(),
        }
    }

    pub fn interface_counts(&self) -> InterfaceCounts {
        let (addressed, others): (Vec<&NetworkInterface>, Vec<_>) =
            self.interfaces.iter().partition(|each| each.has_address());
        InterfaceCounts {
            efa: 0,
            addressed: addressed.len() as u32,
            unaddressed: others.iter().filter(|each| each.card == 0).count() as u32,
            prefixes: self.prefixes,
        }
    }

    /// How many EFAs every node has, if the class lists its interfaces.
    pub fn listed_efas(&self) -> Option<u32> {
        (!self.interfaces.is_empty()).then(|| self.interfaces.iter().filter(|each| each.is_efa()).count() as u32)
    }

    pub(crate) fn fits_interfaces(&self, hardware: &Hardware) -> bool {
        let has_place =
            |each: &NetworkInterface| !hardware.lacks_ena && each.device < hardware.interfaces_on(each.card);
        let needs_nitro = self.prefixes > 0 || self.connection_tracking.is_some();
        self.interfaces.iter().all(has_place)
            && self.listed_efas().is_none_or(|efas| efas <= hardware.efa_interfaces)
            && (!needs_nitro || hardware.hypervisor != Hypervisor::Xen)
            && (self.prefixes == 0 || self.prefixes < hardware.addresses_per_interface)
    }
}

/// For how many seconds an interface remembers an idle connection.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ConnectionTracking {
    pub tcp_established_timeout: Option<i32>,
    pub udp_stream_timeout: Option<i32>,
    pub udp_timeout: Option<i32>,
}
