//! Gives each packed node a zone and a subnet, as the policies advise and the ledger allows.

mod discounts;
mod gate;
mod options;
mod settle;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use plimsoll_model::policy::{AddressDemand, AdmitQuery, Blocked, Hook, Policies, Verdict, Veto, ZoneChoice};
use plimsoll_model::{AmiFamily, CapacityType, Debit, NodePool, PodNetwork, Price, Refusal, names};

use crate::Ledger;
use crate::amounts::{self, ADDRESSES, Amounts, SLOTS};
use crate::bill::Bill;
use crate::masks::{Mask, Masks};
use crate::pack::{Bin, Item};
use crate::supply::Supply;
use crate::totals::Charges;
use gate::Gated;

/// Verdicts asked for in one call, which keeps an answer well under the sandbox's limit.
const VERDICTS_PER_CALL: usize = 4000;
/// In a zone with more subnets, this many nodes in a row choose among the best this many. One of those is still
/// untouched for the last node, so a policy that judges each subnet by its own ledger picks as it would from them all.
const SHORTLIST: usize = 6;

#[derive(Clone)]
pub struct SubnetAssigner<'a> {
    pub supply: Supply<'a>,
    ledger: Ledger<'a>,
    bill: Bill<'a>,
    /// `None` if no policy would read them.
    pub charges: Option<Charges<'a>>,
    assigned: Vec<AssignedNode>,
    /// Offering groups that refused a node since they were last probed.
    strained: BTreeSet<usize>,
    /// By offering group: its best subnets when they were last all ranked, and how many more nodes may choose among them.
    shortlists: BTreeMap<usize, (Vec<usize>, usize)>,
}

/// The pods of one node.
#[derive(Clone)]
struct PackedPods {
    pods: Vec<usize>,
    load: Amounts,
    branch_pods: u32,
    needs_efa: bool,
    allowed: Mask,
    /// Why gates took some offerings out of `allowed`.
    exclusions: Vec<Veto>,
}

#[derive(Clone)]
struct AssignedNode {
    packed: PackedPods,
    /// The first is the one that the plan shows.
    subnet_choices: Vec<SubnetChoice>,
    /// The most that any of them takes.
    debits: Vec<Debit>,
    /// Offering groups in the other zones of the policy's first tier.
    other_offering_groups: Vec<usize>,
    partition: Option<u32>,
}

/// An offering that a subnet has admitted.
#[derive(Clone)]
struct SubnetChoice {
    offering: usize,
    subnet: usize,
    debits: Vec<Debit>,
    /// The subnet can't back a pod in every slot.
    cramped: bool,
}

impl<'a> SubnetAssigner<'a> {
    pub fn new(supply: Supply<'a>, ledger: Ledger<'a>, policies: &dyn Policies) -> Self {
        let (bill, charges) = (Bill::of(supply.snapshot, policies), Charges::of(supply.snapshot, policies));
        Self {
            supply,
            ledger,
            bill,
            charges,
            assigned: Vec::new(),
            strained: BTreeSet::new(),
            shortlists: BTreeMap::new(),
        }
    }

    pub fn launched(&self) -> usize {
        self.assigned.len()
    }

    /// Each node's first offering, and its pods.
    pub fn nodes(&self) -> impl Iterator<Item = (usize, &[usize])> {
        self.assigned.iter().map(|node| (node.subnet_choices[0].offering, &node.packed.pods[..]))
    }

    /// Whether its nodes cost less than the other's or, within a hundredth in price, are fewer.
    pub fn beats(&self, other: &Self) -> bool {
        let price = |subnet_assigner: &Self| {
            subnet_assigner
                .assigned
                .iter()
                .map(|node| self.supply.offerings.all[node.subnet_choices[0].offering].price.0)
                .sum::<u64>()
        };
        let (own, others) = (price(self), price(other));
        if own.abs_diff(others) * 100 <= own.min(others) {
            (self.launched(), own) < (other.launched(), others)
        } else {
            own < others
        }
    }

    /// By offering group: where its pool's policy ranks its zone at equal prices. It breaks ties for pods that fix their zone.
    pub fn zone_order(&mut self, policies: &mut dyn Policies) -> Vec<usize> {
        let offering_groups = &self.supply.offerings.offering_groups;
        let mut order = Vec::with_capacity(offering_groups.len());
        for variant in offering_groups.chunk_by(|a, b| a.variant == b.variant) {
            let zones: BTreeMap<&str, usize> =
                variant.iter().zip(order.len()..).map(|(offering_group, index)| (offering_group.zone, index)).collect();
            let choices: Vec<_> =
                zones.values().map(|&offering_group| self.zone_choice(offering_group, Price(1), false)).collect();
            let ranked = policies.zone_spread(self.pool(order.len()), false, &choices).unwrap_or_default().concat();
            order.extend(variant.iter().map(|offering_group| {
                ranked.iter().position(|&zone| choices[zone].name == offering_group.zone).unwrap_or(usize::MAX)
            }));
        }
        order
    }

    /// Takes the pods of each node that can be launched out of `items`. The supply then reflects why the rest can't.
    pub fn launch_all(
        &mut self,
        mut bins: Vec<Bin>,
        items: &mut [Item],
        masks: &mut Masks,
        policies: &mut dyn Policies,
    ) {
        // Nodes with few zones go first, so that the free ones can even the zones out.
        bins.sort_by_cached_key(|bin| {
            let priority = bin.contents.iter().map(|&(item, _)| items[item].priority).max();
            let allowed = bin.allowed(items, masks);
            (Reverse(priority), masks[allowed].count_ones(..), Reverse(self.supply.offerings.all[bin.offering].price))
        });
        bins.reverse();
        while let Some(mut bin) = bins.pop() {
            self.trim_for_min_values(&mut bin, items, masks);
            let is_discounted = self.supply.offerings.all[bin.offering].is_discounted();
            let has_run_out =
                self.supply.is_short(bin.offering) || (is_discounted && !self.supply.is_open(bin.offering));
            if bin.contents.is_empty() || has_run_out {
                continue;
            }
            let is_launched = self.pass_gates(&bin, items, masks, policies).and_then(|gated| match gated {
                Gated::Passed { offering, packed } => self.site(offering, packed, masks, policies),
                Gated::Repack => Ok(false),
                Gated::TooLarge { units } => {
                    let mut part = bin.clone();
                    bins.extend([part.split_off(units), part]);
                    Ok(false)
                }
            });
            match is_launched {
                Ok(true) => bin.contents.iter().for_each(|&(item, units)| items[item].remove(units)),
                Ok(false) => {}
                Err(blocked) => {
                    self.supply.close_pool(self.supply.offerings.offering_group(bin.offering).pool, &blocked)
                }
            }
        }
        let strained = std::mem::take(&mut self.strained);
        self.probe(strained, policies);
    }

    /// Asks how many pods each type on these offering groups could carry, so that the packer builds nodes that fit.
    pub fn probe(&mut self, offering_groups: impl IntoIterator<Item = usize>, policies: &mut dyn Policies) {
        let offerings = self.supply.offerings;
        for offering_group in offering_groups {
            let open = offerings.offering_groups[offering_group]
                .offerings
                .clone()
                .filter(|&offering| self.supply.is_open(offering));
            let open: Vec<usize> = open.filter(|&offering| self.supply.room(offering)[SLOTS] > 0).collect();
            let subnets = &offerings.offering_groups[offering_group].subnets;
            for batch in open.chunks((VERDICTS_PER_CALL / subnets.len()).max(1)) {
                let demands: Vec<_> = batch.iter().map(|&offering| self.demand(offering, 1, 1, 0)).collect();
                match self.admit(offering_group, subnets, &demands, policies) {
                    Ok(answers) => {
                        for (&offering, verdicts) in batch.iter().zip(answers) {
                            self.learn_cap(offering, verdicts);
                        }
                    }
                    Err(blocked) => self.supply.close_pool(offerings.offering_groups[offering_group].pool, &blocked),
                }
            }
        }
    }

    fn learn_cap(&mut self, offering: usize, verdicts: Vec<Verdict>) {
        let most = verdicts.iter().filter_map(|verdict| {
            if let Verdict::Admitted { most_pods, .. } = verdict { Some(*most_pods) } else { None }
        });
        let offerings = self.supply.offerings;
        match most.max() {
            None => self.supply.close([offering], &address_refusal(verdicts)),
            Some(most) => self.supply.cap_addresses(
                offering,
                i64::from(most) - offerings.daemons(offering).demand[ADDRESSES],
                || {
                    let (name, zone) = (&offerings.hardware(offering).name, offerings.offering_group(offering).zone);
                    Arc::new(Refusal::Addresses(vec![format!(
                        "the subnets of {zone} can address at most {most} pods on {name}"
                    )]))
                },
            ),
        }
    }

    fn pool(&self, offering_group: usize) -> &'a NodePool {
        &self.supply.snapshot.pools[self.supply.offerings.offering_groups[offering_group].pool]
    }

    fn packed(&self, bin: &Bin, items: &[Item], masks: &mut Masks) -> PackedPods {
        let pods: Vec<usize> =
            bin.contents.iter().flat_map(|&(item, units)| items[item].next_pods(units)).copied().collect();
        let requests = pods.iter().map(|&pod| &self.supply.snapshot.pods[pod].shape.requests);
        let needs_efa = requests.clone().any(|requests| requests.get(names::EFA) > 0);
        let branch_pods = requests.filter(|requests| requests.extended.contains_key(names::POD_ENI)).count() as u32;
        PackedPods {
            pods,
            load: bin.load(items),
            branch_pods,
            needs_efa,
            allowed: bin.allowed(items, masks),
            exclusions: Vec::new(),
        }
    }

    /// The offerings of an offering group that could be launched for this load, cheapest first.
    fn holding(
        &self,
        offering_group: usize,
        allowed: Mask,
        load: &[i64],
        masks: &Masks,
    ) -> impl Iterator<Item = usize> + Clone {
        let offerings = self.supply.offerings.offering_groups[offering_group].offerings.clone();
        offerings.filter(move |&offering| masks[allowed].contains(offering) && self.supply.holds(offering, load))
    }

    /// Leaves pods for the next round until enough instance types can hold the rest.
    fn trim_for_min_values(&self, bin: &mut Bin, items: &[Item], masks: &mut Masks) {
        let offering_group = self.supply.offerings.all[bin.offering].offering_group;
        let pool = self.supply.offerings.offering_groups[offering_group].pool;
        if !self.supply.has_min_values(pool) || bin.contents.is_empty() {
            return;
        }
        let mut choice = |bin: &Bin| {
            let (allowed, load) = (bin.allowed(items, masks), bin.load(items));
            self.supply
                .unmet_min_values(pool, self.holding(offering_group, allowed, &load, masks))
                .map(|(_, found)| found)
        };
        // What its first pod can't have alone is given up, and no more.
        let first = Bin { offering: bin.offering, contents: vec![(bin.contents[0].0, 1)] };
        let least = self.supply.snapshot.features.relaxes_min_values.then(|| choice(&first)).flatten();
        while !bin.contents.is_empty() && choice(bin).is_some_and(|found| least.is_none_or(|least| found < least)) {
            bin.drop_last(bin.load(items)[SLOTS] as u32 / 16 + 1);
        }
    }

    /// Returns whether the node is launched.
    fn site(
        &mut self,
        packed_on: usize,
        packed: PackedPods,
        masks: &Masks,
        policies: &mut dyn Policies,
    ) -> Result<bool, Blocked> {
        let offerings = self.supply.offerings;
        let (home, specialised) = (offerings.offering_group(packed_on), offerings.hardware(packed_on).is_specialised());
        let pool = &self.supply.snapshot.pools[home.pool];
        let siblings = offerings.offering_groups.iter().enumerate().filter(|(_, offering_group)| {
            offering_group.variant == home.variant && offering_group.capacity_type == home.capacity_type
        });
        // For each zone: its cheapest offering, and the subnet choice there once it has been asked for.
        let mut zones: Vec<(usize, Option<SubnetChoice>)> = siblings
            .filter_map(|(offering_group, _)| {
                let mut holding = self.holding(offering_group, packed.allowed, &packed.load, masks);
                let enough = !self.supply.lacks_min_values(home.pool, holding.clone());
                holding
                    .find(|&offering| enough && (specialised || !offerings.hardware(offering).is_specialised()))
                    .map(|offering| (offering, None))
            })
            .collect();
        // A zone may have several reservations, and is offered once.
        let mut seen = BTreeSet::new();
        zones.sort_by_key(|&(offering, _)| home.reservation.is_some() && offering != packed_on);
        zones.retain(|&(offering, _)| seen.insert(offerings.offering_group(offering).zone));
        while !zones.is_empty() {
            let choice = |(offering, subnet_choice): &(usize, Option<SubnetChoice>)| {
                let offering = &offerings.all[*offering];
                self.zone_choice(
                    offering.offering_group,
                    offering.price,
                    subnet_choice.as_ref().is_some_and(|subnet_choice| subnet_choice.cramped),
                )
            };
            let choices: Vec<ZoneChoice> = zones.iter().map(choice).collect();
            let tiers = policies.zone_spread(pool, home.capacity_type == CapacityType::Spot, &choices)?;
            let Some((best, tier)) = tiers.first().and_then(|tier| {
                Some((*tier.iter().min_by_key(|&&zone| offerings.all[zones[zone].0].cheapness())?, tier))
            }) else {
                for &(offering, _) in zones.iter() {
                    self.close_by_policy(offerings.all[offering].offering_group, Hook::ZoneSpread, policies)
                }
                break;
            };
            let (offering, asked_before) = (zones[best].0, zones[best].1.is_some());
            let subnet_choice = match zones[best].1.take() {
                Some(subnet_choice) => Some(subnet_choice),
                None => self.subnet_choice(offering, &packed, policies)?,
            };
            let subnet_choices = match subnet_choice {
                Some(subnet_choice) if subnet_choice.cramped && !asked_before && zones.len() > 1 => {
                    zones[best].1 = Some(subnet_choice);
                    continue;
                }
                Some(subnet_choice) => self.with_alternatives(subnet_choice, &packed, masks, policies)?,
                None => None,
            };
            let Some((mut subnet_choices, debits)) = subnet_choices else {
                self.strained.insert(offerings.all[offering].offering_group);
                zones.remove(best);
                continue;
            };
            if !self.keep_valid_prices(&mut subnet_choices, policies)? {
                break;
            }
            self.bill.add(offerings.priced(offering), Some(&pool.name));
            if let Some(charges) = &mut self.charges {
                charges.launch(&pool.name, offerings.priced(offering), &packed.pods);
            }
            self.ledger.debit(&debits);
            self.supply.take_slot(offering);
            let partition = self.supply.take_place(offering);
            let mut capacity = offerings.prediction(offering).capacity.clone();
            if self.supply.limited(home.pool).next().is_some() {
                for subnet_choice in subnet_choices.iter() {
                    capacity.raise_to(&offerings.prediction(subnet_choice.offering).capacity);
                }
            }
            self.supply.count_node(home.pool, offerings.offering_group(offering).zone, &capacity);
            let is_counted_in_zone = home.reservation.is_some() || pool.class.placement_group.is_some();
            let other_offering_groups = tier
                .iter()
                .filter(|&&zone| zone != best && !is_counted_in_zone)
                .map(|&zone| offerings.all[zones[zone].0].offering_group)
                .collect();
            self.assigned.push(AssignedNode { packed, subnet_choices, debits, other_offering_groups, partition });
            return Ok(true);
        }
        Ok(false)
    }

    /// The subnet that the policies choose for an offering. Without one, the supply is cut so that it isn't tried again.
    fn subnet_choice(
        &mut self,
        offering: usize,
        packed: &PackedPods,
        policies: &mut dyn Policies,
    ) -> Result<Option<SubnetChoice>, Blocked> {
        let offering_group = self.supply.offerings.all[offering].offering_group;
        let (subnet_choice, refusals) = self.best_subnet_choice(offering, packed, policies)?;
        if subnet_choice.is_none() {
            match refusals.len() == self.supply.offerings.offering_groups[offering_group].subnets.len() {
                true => self.supply.cap_addresses(offering, packed.load[ADDRESSES] - 1, || address_refusal(refusals)),
                false => self.close_by_policy(offering_group, Hook::SubnetRank, policies),
            }
        }
        Ok(subnet_choice)
    }

    /// The best subnet that admits an offering, if any, and the refusals of those that don't.
    fn best_subnet_choice(
        &mut self,
        offering: usize,
        packed: &PackedPods,
        policies: &mut dyn Policies,
    ) -> Result<(Option<SubnetChoice>, Vec<Verdict>), Blocked> {
        let offering_group = self.supply.offerings.all[offering].offering_group;
        if let Some((best, turns)) = self.shortlists.remove(&offering_group).filter(|(_, turns)| *turns > 0) {
            let (ranked, _) = self.rank_subnet_choices(offering, &best, packed, policies)?;
            if let Some(subnet_choice) = ranked.into_iter().next().filter(|subnet_choice| !subnet_choice.cramped) {
                self.shortlists.insert(offering_group, (best, turns - 1));
                return Ok((Some(subnet_choice), Vec::new()));
            }
        }
        let (ranked, refusals) = self.rank_subnet_choices(
            offering,
            &self.supply.offerings.offering_groups[offering_group].subnets,
            packed,
            policies,
        )?;
        if ranked.len() > SHORTLIST && refusals.is_empty() {
            let mut best: Vec<usize> = ranked[..SHORTLIST].iter().map(|subnet_choice| subnet_choice.subnet).collect();
            best.sort_unstable();
            self.shortlists.insert(offering_group, (best, SHORTLIST - 1));
        }
        Ok((ranked.into_iter().next(), refusals))
    }

    fn rank_subnet_choices(
        &self,
        offering: usize,
        subnets: &[usize],
        packed: &PackedPods,
        policies: &mut dyn Policies,
    ) -> Result<(Vec<SubnetChoice>, Vec<Verdict>), Blocked> {
        let offering_group = self.supply.offerings.all[offering].offering_group;
        let demand = self.packed_demand(offering, packed);
        let (mut admitted, mut refusals) = (Vec::new(), Vec::new());
        for (&subnet, verdict) in subnets.iter().zip(self.admit(offering_group, subnets, &[demand], policies)?.concat())
        {
            match verdict {
                Verdict::Admitted { most_pods, debits } => {
                    admitted.push(SubnetChoice { offering, subnet, debits, cramped: most_pods < demand.pod_addresses })
                }
                refused => refusals.push(refused),
            }
        }
        if admitted.is_empty() {
            return Ok((admitted, refusals));
        }
        let ledgers =
            self.ledger.select(&admitted.iter().map(|subnet_choice| subnet_choice.subnet).collect::<Vec<_>>());
        let ranked = policies.subnet_rank(self.pool(offering_group), demand.hardware, &ledgers)?;
        Ok((ranked.into_iter().take(SHORTLIST + 1).map(|index| admitted[index].clone()).collect(), refusals))
    }

    fn close_by_policy(&mut self, offering_group: usize, hook: Hook, policies: &dyn Policies) {
        let (pool, offering_group) =
            (self.pool(offering_group), &self.supply.offerings.offering_groups[offering_group]);
        let why = format!(
            "leaves out {}{}",
            if hook == Hook::SubnetRank { "the subnets of " } else { "" },
            offering_group.zone
        );
        let refusal =
            Refusal::Policy { pool: pool.name.clone(), policy: policies.identity(pool, hook).name.to_string(), why };
        self.supply.close(offering_group.offerings.clone(), &Arc::new(refusal));
    }

    fn zone_choice(&self, offering_group: usize, price: Price, cramped: bool) -> ZoneChoice<'a> {
        let offering_group = &self.supply.offerings.offering_groups[offering_group];
        let accounts = offering_group.reachable.iter().map(|&subnet| &self.ledger.accounts()[subnet]);
        let paying = accounts.filter(|account| offering_group.pod_subnet.is_none_or(|id| account.subnet.id == id));
        let (free_addresses, usable_addresses) = paying.fold((0, 0), |(free, usable), account| {
            (free + u64::from(account.free), usable + u64::from(account.subnet.usable))
        });
        let (nodes, vcpus) = self.supply.presence(offering_group.pool, offering_group.zone);
        ZoneChoice { name: offering_group.zone, price, free_addresses, usable_addresses, cramped, nodes, vcpus }
    }

    fn packed_demand(&self, offering: usize, packed: &PackedPods) -> AddressDemand<'a> {
        let mut demand = self.demand(offering, packed.load[SLOTS], packed.load[ADDRESSES], packed.branch_pods);
        if packed.needs_efa && demand.interfaces.addressed == 0 {
            demand.interfaces.efa = demand.hardware.efa_interfaces;
        }
        demand
    }

    /// A node with its DaemonSets and `pods` more, of which `addressed` need an address.
    fn demand(&self, offering: usize, pods: i64, addressed: i64, branch_pods: u32) -> AddressDemand<'a> {
        let offerings = self.supply.offerings;
        let (prediction, daemons) = (offerings.prediction(offering), &offerings.daemons(offering).demand);
        let (pods, addressed) = (pods + daemons[SLOTS], addressed + daemons[amounts::ADDRESSES]);
        let class = &self.pool(offerings.all[offering].offering_group).class;
        let mut interfaces = class.interface_counts();
        if self.supply.snapshot.cni.network == PodNetwork::Ipv6 {
            interfaces.prefixes = 0;
        }
        AddressDemand {
            hardware: offerings.hardware(offering),
            windows: matches!(class.family, AmiFamily::Windows(_)),
            pods: addressed as u32,
            branch_pods,
            interfaces,
            host_network_pods: (pods - addressed) as u32,
            max_pods: prediction.kubelet.max_pods,
            pod_addresses: prediction.pod_addresses,
        }
    }

    fn admit(
        &self,
        offering_group: usize,
        subnets: &[usize],
        nodes: &[AddressDemand],
        policies: &mut dyn Policies,
    ) -> Result<Vec<Vec<Verdict>>, Blocked> {
        let (pool, offering_group) =
            (self.pool(offering_group), &self.supply.offerings.offering_groups[offering_group]);
        let candidates: Vec<&str> =
            subnets.iter().map(|&subnet| self.ledger.accounts()[subnet].subnet.id.as_str()).collect();
        let listed = |subnet: &&usize| subnets.contains(subnet) || offering_group.shared.contains(subnet);
        let (listed, rest): (Vec<usize>, Vec<usize>) = offering_group.reachable.iter().partition(listed);
        let (subnets, rest_of_zone) = (self.ledger.select(&listed), &self.ledger.select(&rest));
        policies.admit(
            pool,
            &AdmitQuery {
                nodes,
                candidates: &candidates,
                pod_subnet: offering_group.pod_subnet,
                subnets: &subnets,
                rest_of_zone,
                cni: &self.supply.snapshot.cni,
            },
        )
    }
}

fn address_refusal(verdicts: Vec<Verdict>) -> Arc<Refusal> {
    let reason = |verdict| if let Verdict::Refused(why) = verdict { Some(why) } else { None };
    Arc::new(Refusal::Addresses(verdicts.into_iter().filter_map(reason).collect()))
}
