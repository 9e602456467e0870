//! Each function that a module can export, and what makes its answer valid.

use std::collections::HashMap;

use plimsoll_model::policy::Hook;
use plimsoll_model::quantity;
use serde::Serialize;
use serde::de::DeserializeOwned;
use wasmtime::component::{Lift, Lower};

use crate::wire::ip_headroom::{AdmitRequest, Debit, GuardRequest, SettleRequest, Settlement, Verdict};
use crate::wire::{
    InstanceType, Subnet, disruption_veto, move_review, offering_price, overhead, subnet_rank, zone_spread,
};

/// The largest EBS volume.
const MAX_VOLUME_GIB: u32 = 65_536;
/// Above what any instance type can address with prefixes.
const MAX_PODS: u32 = 65_536;
/// A million dollars an hour, which keeps sums of prices from overflowing.
const MAX_PRICE: u64 = 1_000_000_000_000;

/// A request to one exported function.
pub(crate) trait Call: Lower + Serialize + DeserializeOwned + Send + Sync + 'static {
    const HOOK: Hook;
    const FUNCTION: &'static str;
    type Answer: Lift + PartialEq + Serialize + DeserializeOwned + 'static;

    /// How large the request is, which decides its fuel.
    fn items(&self) -> usize;

    fn validate(&self, answer: &Self::Answer) -> Result<(), String>;
}

macro_rules! require {
    ($condition:expr, $($complaint:tt)+) => {
        match $condition {
            true => {}
            false => return Err(format!($($complaint)+)),
        }
    };
}

fn one_each(asked: usize, answered: usize, what: &str) -> Result<(), String> {
    require!(asked == answered, "{answered} answers for {asked} {what}");
    Ok(())
}

/// Each name must be one of those offered, and appear once.
fn a_selection<'a>(
    offered: impl Iterator<Item = &'a String>,
    chosen: impl Iterator<Item = &'a String>,
) -> Result<(), String> {
    let mut left: Vec<&String> = offered.collect();
    for name in chosen {
        let position = left.iter().position(|offer| *offer == name);
        left.swap_remove(position.ok_or_else(|| format!("\"{name}\" was not offered, or is listed twice"))?);
    }
    Ok(())
}

impl Call for overhead::Request {
    const HOOK: Hook = Hook::Overhead;
    const FUNCTION: &'static str = "predict";
    type Answer = overhead::Answer;

    fn items(&self) -> usize {
        self.instance_types.len() + self.observations.len()
    }

    fn validate(&self, answer: &overhead::Answer) -> Result<(), String> {
        one_each(self.instance_types.len(), answer.nodes.len(), "instance types")?;
        require!(answer.notices.len() <= 10, "{} notices, of 10 allowed", answer.notices.len());
        let mut nodes = self.instance_types.iter().zip(&answer.nodes);
        nodes.try_for_each(|(kind, node)| {
            self.within_hardware(kind, node).map_err(|why| format!("{}: {why}", kind.name))
        })
    }
}

impl overhead::Request {
    fn within_hardware(&self, kind: &InstanceType, node: &overhead::Node) -> Result<(), String> {
        let overhead::Amounts { millicores, memory_bytes, disk_bytes } = node.capacity;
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
                overhead::Threshold::Bytes(bytes) => sane(bytes),
                overhead::Threshold::Percent(percent) => (0.0..100.0).contains(&percent),
            };
            require!(valid, "{threshold:?} is not an eviction threshold");
        }
        require!(node.extended.len() <= 64, "more than 64 extended resources");
        for overhead::ExtendedResource { name, amount } in &node.extended {
            let plain =
                name.len() <= 316 && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"./-_".contains(&byte));
            let extended =
                name.contains('/') || name.starts_with("hugepages-") || name.starts_with("attachable-volumes-");
            require!(plain && extended && sane(*amount), "{amount} of \"{name}\" is not an extended resource");
        }
        Ok(())
    }
}

/// Checks that debits name distinct subnets of one zone, and passes each with its subnet to `check`.
fn each_debit<'a>(
    debits: &[Debit],
    zone: &str,
    find: impl Fn(&str) -> Option<&'a Subnet>,
    mut check: impl FnMut(&Debit, &'a Subnet) -> Result<(), String>,
) -> Result<(), String> {
    for (index, debit) in debits.iter().enumerate() {
        let subnet = find(&debit.subnet).filter(|subnet| subnet.zone == zone);
        let subnet = subnet.ok_or_else(|| format!("\"{}\" is not a subnet of {zone}", debit.subnet))?;
        require!(
            debits[..index].iter().all(|earlier| earlier.subnet != debit.subnet),
            "{} is debited twice",
            subnet.id
        );
        require!(debit.prefixes <= debit.addresses, "a debit has more prefixes than addresses");
        check(debit, subnet)?;
    }
    Ok(())
}

fn affordable(addresses: u64, prefixes: u64, subnet: &Subnet) -> Result<(), String> {
    require!(
        addresses <= subnet.free.into(),
        "it debits {addresses} addresses of {}, which has {}",
        subnet.id,
        subnet.free
    );
    let free = subnet.free_prefixes.unwrap_or(u32::MAX);
    require!(prefixes <= free.into(), "it debits {prefixes} prefixes of {}, which has {free}", subnet.id);
    Ok(())
}

impl Call for AdmitRequest {
    const HOOK: Hook = Hook::IpHeadroom;
    const FUNCTION: &'static str = "admit";
    type Answer = Vec<Vec<Verdict>>;

    fn items(&self) -> usize {
        self.nodes.len() * self.candidates.len() + self.subnets.len()
    }

    fn validate(&self, answer: &Self::Answer) -> Result<(), String> {
        one_each(self.nodes.len(), answer.len(), "nodes")?;
        let find = |id: &str| self.subnets.iter().find(|subnet| subnet.id == id);
        let zone = self.subnets.first().map_or("", |subnet| &subnet.zone);
        for (node, verdicts) in self.nodes.iter().zip(answer) {
            one_each(self.candidates.len(), verdicts.len(), "subnets")?;
            for (candidate, verdict) in self.candidates.iter().zip(verdicts) {
                let Verdict::Admitted(admission) = verdict else { continue };
                let pays = admission.debits.iter().any(|debit| debit.subnet == *candidate && debit.addresses > 0);
                require!(pays, "it admits a node to {candidate} without debiting the node's own address");
                require!(
                    admission.most_pods >= node.pods,
                    "it admits {} pods where {} fit",
                    node.pods,
                    admission.most_pods
                );
                each_debit(&admission.debits, zone, find, |debit, subnet| {
                    affordable(debit.addresses.into(), debit.prefixes.into(), subnet)
                })?;
            }
        }
        Ok(())
    }
}

impl Call for SettleRequest {
    const HOOK: Hook = Hook::IpHeadroom;
    const FUNCTION: &'static str = "settle";
    type Answer = Vec<Settlement>;

    fn items(&self) -> usize {
        self.nodes.len() * (1 + self.subnets.len() / 20) + self.subnets.len()
    }

    fn validate(&self, answer: &Self::Answer) -> Result<(), String> {
        one_each(self.nodes.len(), answer.len(), "nodes")?;
        let subnets: HashMap<&str, &Subnet> = self.subnets.iter().map(|subnet| (subnet.id.as_str(), subnet)).collect();
        let mut reserved: HashMap<&str, (u64, u64)> = HashMap::new();
        for (planned, settlement) in self.nodes.iter().zip(answer) {
            let allowed = planned.node.pods + planned.node.host_network_pods..=planned.node.max_pods;
            require!(
                settlement.max_pods.is_none_or(|pods| allowed.contains(&pods)),
                "a maxPods is outside {allowed:?}"
            );
            let zone = subnets.get(planned.subnet.as_str()).map_or("", |subnet| &subnet.zone);
            each_debit(
                &settlement.growth,
                zone,
                |id| subnets.get(id).copied(),
                |debit, subnet| {
                    require!(debit.addresses <= subnet.usable, "a node's growth is more than {} holds", subnet.id);
                    if !settlement.reserve_growth {
                        return Ok(());
                    }
                    let (addresses, prefixes) = reserved.entry(&subnet.id).or_default();
                    *addresses += u64::from(debit.addresses);
                    *prefixes += u64::from(debit.prefixes);
                    affordable(*addresses, *prefixes, subnet)
                },
            )?;
        }
        Ok(())
    }
}

impl Call for GuardRequest {
    const HOOK: Hook = Hook::IpHeadroom;
    const FUNCTION: &'static str = "guard";
    type Answer = Vec<bool>;

    fn items(&self) -> usize {
        self.nodes.len() + self.subnets.len()
    }

    fn validate(&self, answer: &Self::Answer) -> Result<(), String> {
        one_each(self.nodes.len(), answer.len(), "nodes")
    }
}

impl Call for zone_spread::Request {
    const HOOK: Hook = Hook::ZoneSpread;
    const FUNCTION: &'static str = "spread";
    type Answer = Vec<Vec<String>>;

    fn items(&self) -> usize {
        self.zones.len()
    }

    fn validate(&self, answer: &Self::Answer) -> Result<(), String> {
        require!(answer.len() <= self.zones.len(), "{} tiers for {} zones", answer.len(), self.zones.len());
        a_selection(self.zones.iter().map(|zone| &zone.name), answer.iter().flatten())
    }
}

impl Call for subnet_rank::Request {
    const HOOK: Hook = Hook::SubnetRank;
    const FUNCTION: &'static str = "rank";
    type Answer = Vec<String>;

    fn items(&self) -> usize {
        self.subnets.len()
    }

    fn validate(&self, answer: &Self::Answer) -> Result<(), String> {
        a_selection(self.subnets.iter().map(|subnet| &subnet.id), answer.iter())
    }
}

impl Call for offering_price::Request {
    const HOOK: Hook = Hook::OfferingPrice;
    const FUNCTION: &'static str = "price";
    type Answer = Vec<u64>;

    fn items(&self) -> usize {
        self.offerings.len() + self.running.len()
    }

    fn validate(&self, answer: &Self::Answer) -> Result<(), String> {
        require!(answer.iter().all(|&price| price <= MAX_PRICE), "a price is above a million dollars an hour");
        one_each(self.offerings.len(), answer.len(), "offerings")
    }
}

impl Call for disruption_veto::Request {
    const HOOK: Hook = Hook::DisruptionVeto;
    const FUNCTION: &'static str = "veto";
    type Answer = Vec<Option<String>>;

    fn items(&self) -> usize {
        self.nodes.iter().map(|node| 1 + node.workloads.len()).sum()
    }

    fn validate(&self, answer: &Self::Answer) -> Result<(), String> {
        one_each(self.nodes.len(), answer.len(), "nodes")
    }
}

impl Call for move_review::Request {
    const HOOK: Hook = Hook::MoveReview;
    const FUNCTION: &'static str = "review";
    type Answer = move_review::Verdict;

    fn items(&self) -> usize {
        let pods: usize = self.workloads.iter().map(|workload| workload.ages.len()).sum();
        self.nodes.len() + self.replacements.len() + self.workloads.len() + pods / 10
    }

    fn validate(&self, _: &Self::Answer) -> Result<(), String> {
        Ok(())
    }
}
