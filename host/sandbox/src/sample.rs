//! The made-up cluster of the trial calls.

use plimsoll_model::policy::{AddressDemand, Priced, SubnetLedger};
use plimsoll_model::{CapacityType, Cni, Hardware, Node, PodShape, Price, Subnet};

pub const POOL: &str = "trial";
pub const PRICE: Price = Price(96_000);

pub struct Sample {
    pub hardware: Hardware,
    pub subnet: Subnet,
    pub cni: Cni,
    pub node: Node,
    pub pod: PodShape,
}

impl Sample {
    pub fn new() -> Self {
        let (id, zone) = ("subnet-trial".into(), "us-east-1a".into());
        Self {
            hardware: Hardware {
                name: "m5.large".into(),
                vcpus: 2,
                memory_mib: 8192,
                network_interfaces: 3,
                addresses_per_interface: 10,
                ..Hardware::default()
            },
            subnet: Subnet { id, zone, usable: 251, available: 200, ..Subnet::default() },
            cni: Cni::default(),
            node: Node { name: "trial".into(), ..Node::default() },
            pod: PodShape::default(),
        }
    }

    pub fn ledgers(&self) -> [SubnetLedger<'_>; 1] {
        let subnet = &self.subnet;
        [SubnetLedger { subnet, free: 200, free_prefixes: None, reserved_prefixes: 0, in_flight: 0, promised: 0 }]
    }

    pub fn demand(&self) -> AddressDemand<'_> {
        AddressDemand {
            hardware: &self.hardware,
            windows: false,
            pods: 5,
            branch_pods: 0,
            interfaces: Default::default(),
            host_network_pods: 2,
            max_pods: 29,
            pod_addresses: 27,
        }
    }

    pub fn offering(&self) -> Priced<'_> {
        Priced {
            hardware: &self.hardware,
            zone: &self.subnet.zone,
            capacity_type: CapacityType::OnDemand,
            list_price: PRICE,
            on_demand_price: Some(PRICE),
        }
    }
}
