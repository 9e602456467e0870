//! Gives each packed node a zone and a subnet, as the policies advise and the ledger allows.

mod discounts;
mod options;
mod settle;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use plimsoll_model::policy::{AddressDemand, AdmitQuery, Blocked, Hook, Policies, Verdict, ZoneChoice};
use plimsoll_model::{AmiFamily, CapacityType, Debit, NodePool, Price, Refusal, names};

use crate::Ledger;
use crate::amounts::{self, ADDRESSES, Amounts, SLOTS};
use crate::bill::Bill;
use crate::masks::{Mask, Masks};
use crate::pack::{Bin, Item};
use crate::supply::Supply;

/// Verdicts asked for in one call, which keeps an answer well under the sandbox's limit.
const VERDICTS_PER_CALL: usize = 4000;
/// In a zone with more subnets, this many nodes in a row choose among the best this many. One of those is still
/// untouched for the last node, so a policy that judges each subnet by its own ledger picks as it would from them all.
const SHORTLIST: usize = 6;

#[derive(Clone)]
pub struct Siting<'a> {
    pub supply: Supply<'a>,
    ledger: Ledger<'a>,
    bill: Bill<'a>,
    sited: Vec<Sited>,
    /// Shelves that refused a node since they were last probed.
    strained: BTreeSet<usize>,
    /// By shelf: its best subnets when they were last all ranked, and how many more nodes may choose among them.
    shortlists: BTreeMap<usize, (Vec<usize>, usize)>,
}

/// The pods of one node.
#[derive(Clone)]
struct Cargo {
    pods: Vec<usize>,
    load: Amounts,
    branch_pods: u32,
    allowed: Mask,
}

#[derive(Clone)]
struct Sited {
    cargo: Cargo,
    /// The first is the one that the plan shows.
    berths: Vec<Berth>,
    /// The most that any of them takes.
    debits: Vec<Debit>,
    /// Shelves in the other zones of the policy's first tier.
    other_shelves: Vec<usize>,
}

/// An offering that a subnet has admitted.
#[derive(Clone)]
struct Berth {
    offering: usize,
    subnet: usize,
    debits: Vec<Debit>,
    /// The subnet can't back a pod in every slot.
    cramped: bool,
}

impl<'a> Siting<'a> {
    pub fn new(supply: Supply<'a>, ledger: Ledger<'a>, bill: Bill<'a>) -> Self {
        Self { supply, ledger, bill, sited: Vec::new(), strained: BTreeSet::new(), shortlists: BTreeMap::new() }
    }

    pub fn launched(&self) -> usize {
        self.sited.len()
    }

    /// Whether its nodes cost less than the other's or, within a hundredth in price, are fewer.
    pub fn beats(&self, other: &Self) -> bool {
        let price = |siting: &Self| {
            siting.sited.iter().map(|node| self.supply.offerings.all[node.berths[0].offering].price.0).sum::<u64>()
        };
        let (own, others) = (price(self), price(other));
        if own.abs_diff(others) * 100 <= own.min(others) {
            (self.launched(), own) < (other.launched(), others)
        } else {
            own < others
        }
    }

    /// By shelf: where its pool's policy ranks its zone at equal prices. It breaks ties for pods that fix their zone.
    pub fn zone_order(&mut self, policies: &mut dyn Policies) -> Vec<usize> {
        let shelves = &self.supply.offerings.shelves;
        let mut order = Vec::with_capacity(shelves.len());
        for variant in shelves.chunk_by(|a, b| a.variant == b.variant) {
            let zones: BTreeMap<&str, usize> =
                variant.iter().zip(order.len()..).map(|(shelf, index)| (shelf.zone, index)).collect();
            let choices: Vec<_> = zones.values().map(|&shelf| self.zone_choice(shelf, Price(1), false)).collect();
            let ranked = policies.zone_spread(self.pool(order.len()), false, &choices).unwrap_or_default().concat();
            order.extend(
                variant.iter().map(|shelf| {
                    ranked.iter().position(|&zone| choices[zone].name == shelf.zone).unwrap_or(usize::MAX)
                }),
            );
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
        for mut bin in bins {
            self.trim_for_min_values(&mut bin, items, masks);
            let discount_lapsed =
                self.supply.offerings.all[bin.offering].is_discounted() && !self.supply.is_open(bin.offering);
            if bin.contents.is_empty() || discount_lapsed {
                continue;
            }
            let cargo = self.cargo(&bin, items, masks);
            match self.site(bin.offering, cargo, masks, policies) {
                Ok(true) => bin.contents.iter().for_each(|&(item, units)| items[item].remove(units)),
                Ok(false) => {}
                Err(blocked) => self.supply.close_pool(self.supply.offerings.shelf(bin.offering).pool, &blocked),
            }
        }
        let strained = std::mem::take(&mut self.strained);
        self.probe(strained, policies);
    }

    /// Asks how many pods each type on these shelves could carry, so that the packer builds nodes that fit.
    pub fn probe(&mut self, shelves: impl IntoIterator<Item = usize>, policies: &mut dyn Policies) {
        let offerings = self.supply.offerings;
        for shelf in shelves {
            let open = offerings.shelves[shelf].offerings.clone().filter(|&offering| self.supply.is_open(offering));
            let open: Vec<usize> = open.filter(|&offering| self.supply.room(offering)[SLOTS] > 0).collect();
            let subnets = &offerings.shelves[shelf].subnets;
            for batch in open.chunks((VERDICTS_PER_CALL / subnets.len()).max(1)) {
                let demands: Vec<_> = batch.iter().map(|&offering| self.demand(offering, 1, 1, 0)).collect();
                match self.admit(shelf, subnets, &demands, policies) {
                    Ok(answers) => {
                        batch.iter().zip(answers).for_each(|(&offering, verdicts)| self.learn_cap(offering, verdicts))
                    }
                    Err(blocked) => self.supply.close_pool(offerings.shelves[shelf].pool, &blocked),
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
                    let (name, zone) = (&offerings.hardware(offering).name, offerings.shelf(offering).zone);
                    Arc::new(Refusal::Addresses(vec![format!(
                        "the subnets of {zone} can address at most {most} pods on {name}"
                    )]))
                },
            ),
        }
    }

    fn pool(&self, shelf: usize) -> &'a NodePool {
        &self.supply.snapshot.pools[self.supply.offerings.shelves[shelf].pool]
    }

    fn cargo(&self, bin: &Bin, items: &[Item], masks: &mut Masks) -> Cargo {
        let pods: Vec<usize> =
            bin.contents.iter().flat_map(|&(item, units)| items[item].next_pods(units)).copied().collect();
        let requests = pods.iter().map(|&pod| &self.supply.snapshot.pods[pod].shape.requests);
        let branch_pods = requests.filter(|requests| requests.extended.contains_key(names::POD_ENI)).count() as u32;
        Cargo { pods, load: bin.load(items), branch_pods, allowed: bin.allowed(items, masks) }
    }

    /// The offerings of a shelf that could be launched for this load, cheapest first.
    fn holding(&self, shelf: usize, allowed: Mask, load: &[i64], masks: &Masks) -> impl Iterator<Item = usize> + Clone {
        let offerings = self.supply.offerings.shelves[shelf].offerings.clone();
        offerings.filter(move |&offering| masks[allowed].contains(offering) && self.supply.holds(offering, load))
    }

    /// Leaves pods for the next round until enough instance types can hold the rest.
    fn trim_for_min_values(&self, bin: &mut Bin, items: &[Item], masks: &mut Masks) {
        let shelf = self.supply.offerings.all[bin.offering].shelf;
        let pool = self.supply.offerings.shelves[shelf].pool;
        while self.supply.has_min_values(pool) && !bin.contents.is_empty() {
            let (allowed, load) = (bin.allowed(items, masks), bin.load(items));
            if self.supply.unmet_min_values(pool, self.holding(shelf, allowed, &load, masks)).is_none() {
                return;
            }
            bin.drop_last(load[SLOTS] as u32 / 16 + 1);
        }
    }

    /// Returns whether the node is launched.
    fn site(
        &mut self,
        packed_on: usize,
        cargo: Cargo,
        masks: &Masks,
        policies: &mut dyn Policies,
    ) -> Result<bool, Blocked> {
        let offerings = self.supply.offerings;
        let (home, specialised) = (offerings.shelf(packed_on), offerings.hardware(packed_on).is_specialised());
        let pool = &self.supply.snapshot.pools[home.pool];
        let siblings = offerings
            .shelves
            .iter()
            .enumerate()
            .filter(|(_, shelf)| shelf.variant == home.variant && shelf.capacity_type == home.capacity_type);
        // For each zone: its cheapest offering, and the berth there once it has been asked for.
        let mut zones: Vec<(usize, Option<Berth>)> = siblings
            .filter_map(|(shelf, _)| {
                let mut holding = self.holding(shelf, cargo.allowed, &cargo.load, masks);
                let enough = self.supply.unmet_min_values(home.pool, holding.clone()).is_none();
                holding
                    .find(|&offering| enough && (specialised || !offerings.hardware(offering).is_specialised()))
                    .map(|offering| (offering, None))
            })
            .collect();
        while !zones.is_empty() {
            let choice = |(offering, berth): &(usize, Option<Berth>)| {
                let offering = &offerings.all[*offering];
                self.zone_choice(offering.shelf, offering.price, berth.as_ref().is_some_and(|berth| berth.cramped))
            };
            let choices: Vec<ZoneChoice> = zones.iter().map(choice).collect();
            let tiers = policies.zone_spread(pool, home.capacity_type == CapacityType::Spot, &choices)?;
            let Some((best, tier)) =
                tiers.first().and_then(|tier| Some((*tier.iter().min_by_key(|&&zone| choices[zone].price)?, tier)))
            else {
                zones.iter().for_each(|&(offering, _)| {
                    self.close_by_policy(offerings.all[offering].shelf, Hook::ZoneSpread, policies)
                });
                break;
            };
            let (offering, asked_before) = (zones[best].0, zones[best].1.is_some());
            let berth = match zones[best].1.take() {
                Some(berth) => Some(berth),
                None => self.berth(offering, &cargo, policies)?,
            };
            let berths = match berth {
                Some(berth) if berth.cramped && !asked_before && zones.len() > 1 => {
                    zones[best].1 = Some(berth);
                    continue;
                }
                Some(berth) => self.with_alternatives(berth, &cargo, masks, policies)?,
                None => None,
            };
            let Some((mut berths, debits)) = berths else {
                self.strained.insert(offerings.all[offering].shelf);
                zones.remove(best);
                continue;
            };
            if !self.keep_valid_prices(&mut berths, policies)? {
                break;
            }
            self.bill.add(offerings.priced(offering));
            self.ledger.debit(&debits);
            let mut capacity = offerings.prediction(offering).capacity.clone();
            if self.supply.limited(home.pool).next().is_some() {
                berths.iter().for_each(|berth| capacity.raise_to(&offerings.prediction(berth.offering).capacity));
            }
            self.supply.count_node(home.pool, offerings.shelf(offering).zone, &capacity);
            let other_shelves =
                tier.iter().filter(|&&zone| zone != best).map(|&zone| offerings.all[zones[zone].0].shelf).collect();
            self.sited.push(Sited { cargo, berths, debits, other_shelves });
            return Ok(true);
        }
        Ok(false)
    }

    /// The subnet that the policies choose for an offering. Without one, the supply is cut so that it isn't tried again.
    fn berth(&mut self, offering: usize, cargo: &Cargo, policies: &mut dyn Policies) -> Result<Option<Berth>, Blocked> {
        let shelf = self.supply.offerings.all[offering].shelf;
        let (berth, refusals) = self.best_berth(offering, cargo, policies)?;
        if berth.is_none() {
            match refusals.len() == self.supply.offerings.shelves[shelf].subnets.len() {
                true => self.supply.cap_addresses(offering, cargo.load[ADDRESSES] - 1, || address_refusal(refusals)),
                false => self.close_by_policy(shelf, Hook::SubnetRank, policies),
            }
        }
        Ok(berth)
    }

    /// The best subnet that admits an offering, if any, and the refusals of those that don't.
    fn best_berth(
        &mut self,
        offering: usize,
        cargo: &Cargo,
        policies: &mut dyn Policies,
    ) -> Result<(Option<Berth>, Vec<Verdict>), Blocked> {
        let shelf = self.supply.offerings.all[offering].shelf;
        if let Some((best, turns)) = self.shortlists.remove(&shelf).filter(|(_, turns)| *turns > 0) {
            let (ranked, _) = self.rank_berths(offering, &best, cargo, policies)?;
            if let Some(berth) = ranked.into_iter().next().filter(|berth| !berth.cramped) {
                self.shortlists.insert(shelf, (best, turns - 1));
                return Ok((Some(berth), Vec::new()));
            }
        }
        let (ranked, refusals) =
            self.rank_berths(offering, &self.supply.offerings.shelves[shelf].subnets, cargo, policies)?;
        if ranked.len() > SHORTLIST && refusals.is_empty() {
            let mut best: Vec<usize> = ranked[..SHORTLIST].iter().map(|berth| berth.subnet).collect();
            best.sort_unstable();
            self.shortlists.insert(shelf, (best, SHORTLIST - 1));
        }
        Ok((ranked.into_iter().next(), refusals))
    }

    fn rank_berths(
        &self,
        offering: usize,
        subnets: &[usize],
        cargo: &Cargo,
        policies: &mut dyn Policies,
    ) -> Result<(Vec<Berth>, Vec<Verdict>), Blocked> {
        let shelf = self.supply.offerings.all[offering].shelf;
        let demand = self.cargo_demand(offering, cargo);
        let (mut admitted, mut refusals) = (Vec::new(), Vec::new());
        for (&subnet, verdict) in subnets.iter().zip(self.admit(shelf, subnets, &[demand], policies)?.concat()) {
            match verdict {
                Verdict::Admitted { most_pods, debits } => {
                    admitted.push(Berth { offering, subnet, debits, cramped: most_pods < demand.pod_addresses })
                }
                refused => refusals.push(refused),
            }
        }
        if admitted.is_empty() {
            return Ok((admitted, refusals));
        }
        let ledgers = self.ledger.select(&admitted.iter().map(|berth| berth.subnet).collect::<Vec<_>>());
        let ranked = policies.subnet_rank(self.pool(shelf), demand.hardware, &ledgers)?;
        Ok((ranked.into_iter().take(SHORTLIST + 1).map(|index| admitted[index].clone()).collect(), refusals))
    }

    fn close_by_policy(&mut self, shelf: usize, hook: Hook, policies: &dyn Policies) {
        let (pool, shelf) = (self.pool(shelf), &self.supply.offerings.shelves[shelf]);
        let why = format!("leaves out {}{}", if hook == Hook::SubnetRank { "the subnets of " } else { "" }, shelf.zone);
        let refusal =
            Refusal::Policy { pool: pool.name.clone(), policy: policies.identity(pool, hook).name.to_string(), why };
        self.supply.close(shelf.offerings.clone(), &Arc::new(refusal));
    }

    fn zone_choice(&self, shelf: usize, price: Price, cramped: bool) -> ZoneChoice<'a> {
        let shelf = &self.supply.offerings.shelves[shelf];
        let accounts = shelf.reachable.iter().map(|&subnet| &self.ledger.accounts()[subnet]);
        let paying = accounts.filter(|account| shelf.pod_subnet.is_none_or(|id| account.subnet.id == id));
        let (free_addresses, usable_addresses) = paying.fold((0, 0), |(free, usable), account| {
            (free + u64::from(account.free), usable + u64::from(account.subnet.usable))
        });
        let (nodes, vcpus) = self.supply.presence(shelf.pool, shelf.zone);
        ZoneChoice { name: shelf.zone, price, free_addresses, usable_addresses, cramped, nodes, vcpus }
    }

    fn cargo_demand(&self, offering: usize, cargo: &Cargo) -> AddressDemand<'a> {
        self.demand(offering, cargo.load[SLOTS], cargo.load[ADDRESSES], cargo.branch_pods)
    }

    /// A node with its DaemonSets and `pods` more, of which `addressed` need an address.
    fn demand(&self, offering: usize, pods: i64, addressed: i64, branch_pods: u32) -> AddressDemand<'a> {
        let offerings = self.supply.offerings;
        let (prediction, daemons) = (offerings.prediction(offering), &offerings.daemons(offering).demand);
        let (pods, addressed) = (pods + daemons[SLOTS], addressed + daemons[amounts::ADDRESSES]);
        AddressDemand {
            hardware: offerings.hardware(offering),
            windows: matches!(self.pool(offerings.all[offering].shelf).class.family, AmiFamily::Windows(_)),
            pods: addressed as u32,
            branch_pods,
            host_network_pods: (pods - addressed) as u32,
            max_pods: prediction.kubelet.max_pods,
            pod_addresses: prediction.pod_addresses,
        }
    }

    fn admit(
        &self,
        shelf: usize,
        subnets: &[usize],
        nodes: &[AddressDemand],
        policies: &mut dyn Policies,
    ) -> Result<Vec<Vec<Verdict>>, Blocked> {
        let (pool, shelf) = (self.pool(shelf), &self.supply.offerings.shelves[shelf]);
        let candidates: Vec<&str> =
            subnets.iter().map(|&subnet| self.ledger.accounts()[subnet].subnet.id.as_str()).collect();
        let listed = |subnet: &&usize| subnets.contains(subnet) || shelf.shared.contains(subnet);
        let (listed, rest): (Vec<usize>, Vec<usize>) = shelf.reachable.iter().partition(listed);
        let (subnets, rest_of_zone) = (self.ledger.select(&listed), &self.ledger.select(&rest));
        policies.admit(
            pool,
            &AdmitQuery {
                nodes,
                candidates: &candidates,
                pod_subnet: shelf.pod_subnet,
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
