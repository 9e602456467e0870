//! What each subnet and zone can spare, and which subnet pays for a node's addresses.

use std::cell::Cell;

use plimsoll_sdk::ip_headroom::{Debit, Node, Totals};
use plimsoll_sdk::{Cni, Subnet};

use super::floor::{self, Floor, Scope};
use crate::cni::{Addressing, Holding, PREFIX};

const CNI_ROLE: &str = "kubernetes.io/role/cni";
const CLUSTER_TAG: &str = "cni.networking.k8s.aws/cluster/";

pub struct Budget<'a> {
    subnets: &'a [Subnet],
    accounts: Vec<Account>,
    zones: Vec<ZoneAccount<'a>>,
    /// Subnets where the CNI may put the ENIs of other subnets' nodes.
    discovered: Vec<usize>,
    /// Where the next search for a node's subnet starts, since candidates come in the order of `subnets`.
    cursor: Cell<usize>,
}

struct Account {
    spare: u32,
    spare_prefixes: u32,
    /// Free blocks in prefix reservations, and free addresses outside them.
    reserved: u32,
    unreserved: u32,
    /// Nodes take prefixes, and this subnet's free blocks were counted.
    blocks_matter: bool,
    zone: usize,
    /// The CNI gives no pod an address here.
    excluded: bool,
}

struct ZoneAccount<'a> {
    name: &'a str,
    free: u64,
    usable: u64,
    spare: u64,
}

/// Where a node is launched, and where its ENIConfig points.
#[derive(Clone, Copy)]
pub struct Site {
    own: usize,
    pod_subnet: Option<usize>,
}

#[derive(Clone, Copy)]
pub struct Charge {
    subnet: usize,
    addresses: u32,
    prefixes: u32,
    /// How many of its prefixes come from reservations.
    reserved: u32,
}

impl Charge {
    fn unreserved(self) -> u32 {
        self.addresses - self.reserved * PREFIX
    }
}

/// What a new node's first ENIs take from its own subnet.
#[derive(Clone, Copy, Default)]
pub struct AtLaunch {
    pub interfaces: u32,
    /// On each of them.
    pub prefixes: u32,
}

pub enum Shortfall {
    Unreserved(Charge),
    Addresses(Charge),
    Prefixes(Charge),
    ZoneFloor { zone: usize, addresses: u32 },
    NoPodSubnet(usize),
    Excluded(usize),
}

impl<'a> Budget<'a> {
    /// `rest` adds to the first zone.
    pub fn new(subnets: &'a [Subnet], rest: Option<Totals>, cni: &Cni, floors: &[Floor], keep_promises: bool) -> Self {
        let discovering = cni.subnet_discovery && !cni.custom_networking;
        let mut zones: Vec<ZoneAccount> = Vec::new();
        let (mut accounts, mut discovered) = (Vec::with_capacity(subnets.len()), Vec::new());
        for subnet in subnets {
            let zone = zones.iter().position(|zone| zone.name == subnet.zone).unwrap_or_else(|| {
                zones.push(ZoneAccount { name: &subnet.zone, free: 0, usable: 0, spare: 0 });
                zones.len() - 1
            });
            let promised = if keep_promises { subnet.promised } else { 0 };
            let free = subnet.free.saturating_sub(promised);
            zones[zone].free += u64::from(free);
            zones[zone].usable += u64::from(subnet.usable);
            let floor = floor::highest(floors, Scope::Subnet, subnet.usable.into());
            let role = subnet.tag(CNI_ROLE).filter(|role| discovering && !role.is_empty());
            let prefixes = subnet.free_prefixes.unwrap_or(subnet.free / PREFIX);
            if role.is_some_and(|role| role != "0" && serves_cluster(subnet, &cni.cluster_name)) {
                discovered.push(accounts.len());
            }
            accounts.push(Account {
                spare: u64::from(free).saturating_sub(floor) as u32,
                spare_prefixes: prefixes.saturating_sub(promised / PREFIX),
                reserved: subnet.reserved_prefixes(),
                unreserved: subnet.free.saturating_sub(subnet.reserved_prefixes() * PREFIX),
                blocks_matter: cni.prefix_delegation && subnet.free_prefixes.is_some(),
                zone,
                excluded: role == Some("0"),
            });
        }
        if let Some((zone, rest)) = zones.first_mut().zip(rest) {
            zone.free += rest.free.saturating_sub(if keep_promises { rest.promised } else { 0 });
            zone.usable += rest.usable;
        }
        for zone in &mut zones {
            zone.spare = zone.free.saturating_sub(floor::highest(floors, Scope::Zone, zone.usable));
        }
        Self { subnets, accounts, zones, discovered, cursor: Cell::new(0) }
    }

    pub fn site(&self, subnet: &str, pod_subnet: Option<&str>) -> Result<Site, String> {
        let start = self.cursor.get();
        let find = |id: &str| (start..self.subnets.len()).chain(0..start).find(|&index| self.subnets[index].id == id);
        let own = find(subnet).ok_or_else(|| format!("{subnet} is unknown"))?;
        self.cursor.set(own + 1);
        let beside = |id| {
            let found = find(id).filter(|&found| self.accounts[found].zone == self.accounts[own].zone);
            found
                .ok_or_else(|| format!("the ENIConfig names {id}, which is not a subnet in {}", self.subnets[own].zone))
        };
        Ok(Site { own, pod_subnet: pod_subnet.map(beside).transpose()? })
    }

    /// Divides a holding among the subnets that pay for it.
    pub fn charge(
        &self,
        site: &Site,
        addressing: &Addressing,
        holding: Holding,
        at_launch: AtLaunch,
    ) -> Result<[Charge; 2], Shortfall> {
        let payer = self.payer(site, addressing, holding)?;
        let mut own = Charge { subnet: site.own, addresses: at_launch.interfaces, prefixes: 0, reserved: 0 };
        let mut other = Charge { subnet: payer, addresses: holding.addresses, prefixes: holding.prefixes, reserved: 0 };
        // The primary ENI stays in the node's subnet and fills first.
        let stays = if payer == site.own {
            other
        } else if at_launch.interfaces == 0 || addressing.uses_pod_subnet() || self.accounts[site.own].excluded {
            Charge { addresses: 0, prefixes: 0, ..other }
        } else {
            let prefixes = holding.prefixes.min(addressing.slots);
            let addresses = if addressing.prefixes { prefixes * PREFIX } else { holding.pods.min(addressing.slots) };
            Charge { addresses, prefixes, ..other }
        };
        own.addresses += stays.addresses;
        own.prefixes += stays.prefixes;
        other.addresses -= stays.addresses;
        other.prefixes -= stays.prefixes;
        // Only those on the primary ENI are sure to serve pods.
        let further = at_launch.prefixes * at_launch.interfaces - at_launch.prefixes.min(own.prefixes);
        own.prefixes += further;
        own.addresses += further * PREFIX;

        for charge in [&mut own, &mut other] {
            let account = &self.accounts[charge.subnet];
            charge.reserved = charge.prefixes.min(account.reserved);
            if account.blocks_matter {
                // EC2 picks where a single address goes, and one is enough to spoil a block that a prefix needs.
                let spoiled = (charge.addresses - charge.prefixes * PREFIX).div_ceil(PREFIX);
                // A node that takes no prefix there needs no block itself, but must spare those held for other launches.
                let harmless = match charge.prefixes {
                    0 => charge.subnet != payer || self.subnets[charge.subnet].in_flight == 0,
                    prefixes => prefixes == charge.reserved,
                };
                let spoilable = account.spare_prefixes.saturating_sub(account.reserved);
                charge.prefixes += if harmless { spoiled.min(spoilable) } else { spoiled };
            }
            let charge = *charge;
            if charge.addresses > account.spare {
                return Err(Shortfall::Addresses(charge));
            }
            if charge.prefixes > account.spare_prefixes {
                return Err(Shortfall::Prefixes(charge));
            }
            if charge.unreserved() > account.unreserved {
                return Err(Shortfall::Unreserved(charge));
            }
        }
        let (zone, addresses) = (self.accounts[site.own].zone, own.addresses + other.addresses);
        if u64::from(addresses) > self.zones[zone].spare {
            return Err(Shortfall::ZoneFloor { zone, addresses });
        }
        Ok([own, other])
    }

    pub fn spend(&mut self, charges: &[Charge]) {
        for charge in charges {
            let account = &mut self.accounts[charge.subnet];
            account.spare -= charge.addresses;
            account.spare_prefixes -= charge.prefixes;
            account.reserved -= charge.reserved;
            account.unreserved -= charge.unreserved();
            self.zones[account.zone].spare -= u64::from(charge.addresses);
        }
    }

    /// One debit for each subnet that is charged anything.
    pub fn debits(&self, charges: &[Charge]) -> Vec<Debit> {
        let mut debits: Vec<Debit> = Vec::with_capacity(2);
        for charge in charges.iter().filter(|charge| charge.addresses > 0) {
            let id = &self.subnets[charge.subnet].id;
            match debits.iter_mut().find(|debit| debit.subnet == *id) {
                Some(debit) => {
                    debit.addresses += charge.addresses;
                    debit.prefixes += charge.prefixes;
                }
                None => {
                    debits.push(Debit { subnet: id.clone(), addresses: charge.addresses, prefixes: charge.prefixes })
                }
            }
        }
        debits
    }

    pub fn explain(&self, shortfall: Shortfall, node: &Node) -> String {
        let who =
            format!("{} with {} pod{}", node.instance_type.name, node.pods, if node.pods == 1 { "" } else { "s" });
        match shortfall {
            Shortfall::Addresses(Charge { subnet, addresses, .. }) => {
                let (Subnet { id, free, .. }, spare) = (&self.subnets[subnet], self.accounts[subnet].spare);
                let kept =
                    if spare < *free { format!(", of which {} must stay free", free - spare) } else { String::new() };
                format!("{who} needs {addresses} addresses of {id}, which has {free}{kept}")
            }
            Shortfall::Prefixes(Charge { subnet, prefixes, .. }) => {
                let (id, spare) = (&self.subnets[subnet].id, self.accounts[subnet].spare_prefixes);
                format!("{who} needs {prefixes} whole /28 blocks of {id}, which has {spare}")
            }
            Shortfall::Unreserved(charge) => {
                let (id, free) = (&self.subnets[charge.subnet].id, self.accounts[charge.subnet].unreserved);
                format!(
                    "{who} needs {} addresses outside the CIDR reservations of {id}, which has {free}",
                    charge.unreserved()
                )
            }
            Shortfall::ZoneFloor { zone, addresses } => {
                let ZoneAccount { name, free, spare, .. } = self.zones[zone];
                format!(
                    "{who} needs {addresses} addresses in {name}, which has {free}, of which {} must stay free",
                    free - spare
                )
            }
            Shortfall::NoPodSubnet(subnet) => {
                format!("custom networking is on, and no ENIConfig applies to nodes in {}", self.subnets[subnet].id)
            }
            Shortfall::Excluded(subnet) => {
                format!(
                    "{} is tagged {CNI_ROLE}=0, and no other subnet of its zone takes pods",
                    self.subnets[subnet].id
                )
            }
        }
    }

    /// The subnet that further ENIs go to.
    fn payer(&self, site: &Site, addressing: &Addressing, holding: Holding) -> Result<usize, Shortfall> {
        if holding.addresses == 0 {
            return Ok(site.own);
        }
        if addressing.uses_pod_subnet() {
            return site.pod_subnet.ok_or(Shortfall::NoPodSubnet(site.own));
        }
        let own = &self.accounts[site.own];
        let mut best = (!own.excluded).then_some(site.own);
        for &index in &self.discovered {
            let account = &self.accounts[index];
            if account.zone == own.zone && best.is_none_or(|best| account.spare > self.accounts[best].spare) {
                best = Some(index);
            }
        }
        best.ok_or(Shortfall::Excluded(site.own))
    }
}

/// A subnet that names clusters serves only those.
fn serves_cluster(subnet: &Subnet, cluster: &str) -> bool {
    let mut named = subnet.tags.iter().filter_map(|tag| tag.key.strip_prefix(CLUSTER_TAG)).peekable();
    named.peek().is_none() || named.any(|name| name == cluster)
}
