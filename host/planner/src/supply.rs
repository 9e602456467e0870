//! What can still be launched as a plan goes on: limits fill up, subnets run dry and policies close zones.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;

use plimsoll_model::policy::Blocked;
use plimsoll_model::{Node, NodePool, Phase, Price, Refusal, Requirement, ResourceList, Resources, Snapshot, names};
use rustc_hash::FxHashMap;

use crate::amounts::{self, ADDRESSES};
use crate::masks::{Mask, Masks};
use crate::offerings::Offerings;
use crate::placement::Placements;

#[derive(Clone)]
pub struct Supply<'a> {
    pub snapshot: &'a Snapshot,
    pub offerings: &'a Offerings<'a>,
    /// The offerings' room, with addresses cut down to what the subnets can back.
    room: Vec<i64>,
    closed: Vec<bool>,
    /// Why an offering is closed or has less room than it had.
    causes: Vec<Option<Arc<Refusal>>>,
    /// By pool: the capacity of its nodes, with their number as `nodes`.
    used: Vec<Resources>,
    /// The same for all pools, those that can't launch included.
    used_by_all: Resources,
    /// By reservation: how many more nodes it takes.
    slots: Vec<u32>,
    placements: Placements<'a>,
    /// By pool and zone: nodes and vCPUs.
    presence: FxHashMap<(usize, &'a str), (u32, u64)>,
    tiers: FxHashMap<Mask, Rc<[Tier]>>,
}

/// Offerings that are equally welcome, so that price decides among them.
struct Tier {
    rank: Rank,
    mask: Mask,
    by_price: Vec<usize>,
}

/// Lower is better: a heavier pool, then ordinary hardware.
pub type Rank = (std::cmp::Reverse<u32>, bool);

/// The best tier that can hold a pod.
#[derive(Clone, Copy)]
pub struct Choice {
    pub rank: Rank,
    pub mask: Mask,
    /// The cheapest of them, and its price.
    pub offering: usize,
    pub price: Price,
}

pub fn blocked(pool: &NodePool, Blocked { policy, error }: &Blocked) -> Arc<Refusal> {
    Arc::new(Refusal::Policy {
        pool: pool.name.clone(),
        policy: policy.clone(),
        why: format!("blocks launches: it {error}"),
    })
}

pub fn add_node(used: &mut Resources, capacity: &Resources) {
    *used += capacity;
    used.set(names::NODES, used.get(names::NODES) + 1);
}

impl<'a> Supply<'a> {
    pub fn new(snapshot: &'a Snapshot, offerings: &'a Offerings<'a>) -> Self {
        let mut supply = Self {
            snapshot,
            offerings,
            room: offerings.room.clone(),
            closed: offerings.all.iter().map(|offering| offering.short).collect(),
            causes: vec![None; offerings.all.len()],
            used: vec![Resources::default(); snapshot.pools.len()],
            used_by_all: Resources::default(),
            slots: snapshot.region.reservations.free_slots(&snapshot.nodes),
            placements: Placements::of(snapshot),
            presence: FxHashMap::default(),
            tiers: FxHashMap::default(),
        };
        for node in snapshot.nodes.iter().filter(|node| node.phase != Phase::Leaving) {
            if let Some(pool) = snapshot.pools.iter().position(|pool| node.pool() == Some(&pool.name)) {
                supply.count_node(pool, node.label(names::ZONE).unwrap_or_default(), &node.capacity);
            } else if node.pool().is_some() {
                add_node(&mut supply.used_by_all, &node.capacity);
            }
        }
        for (pool, overhead) in offerings.overheads.iter().enumerate() {
            if let Err(cause) = overhead {
                supply.close_pool(pool, cause);
            }
        }
        supply.close_full_reservations();
        supply.close_full_placements();
        supply
    }

    /// Whether EC2 has none of it, or this plan has used up its reservation.
    pub fn is_short(&self, offering: usize) -> bool {
        self.offerings.all[offering].short
            || self.offerings.offering_group(offering).reservation.is_some_and(|index| self.slots[index] == 0)
    }

    pub fn take_slot(&mut self, offering: usize) {
        if let Some(reservation) = self.offerings.offering_group(offering).reservation {
            self.slots[reservation] -= 1;
            self.close_full_reservations();
        }
    }

    /// Counts a node in its pool's placement group, and returns its partition.
    pub fn take_place(&mut self, offering: usize) -> Option<u32> {
        let own = self.offerings.offering_group(offering);
        let group = self.snapshot.pools[own.pool].class.placement_group.as_ref()?;
        let needed = own.label(names::PARTITION).and_then(|number| number.parse().ok());
        let partition = self.placements.add(group, own.zone, needed);
        self.close_full_placements();
        partition
    }

    fn close_full_placements(&mut self) {
        for each in &self.offerings.offering_groups {
            let group = self.snapshot.pools[each.pool].class.placement_group.as_ref();
            if let Some(why) = group.and_then(|group| self.placements.obstacle(group, each.zone)) {
                self.close(each.offerings.clone(), &Refusal::Zone(why).into());
            }
        }
    }

    pub fn full_reservations(&self) -> usize {
        self.slots.iter().filter(|&&slots| slots == 0).count()
    }

    fn close_full_reservations(&mut self) {
        let groups = self.offerings.offering_groups.iter();
        let full = groups.filter(|group| group.reservation.is_some_and(|index| self.slots[index] == 0));
        self.withdraw(&full.flat_map(|group| group.offerings.clone()).collect::<Vec<_>>());
    }

    pub fn room(&self, offering: usize) -> &[i64] {
        &self.room[offering * self.offerings.stride..][..self.offerings.stride]
    }

    pub fn is_open(&self, offering: usize) -> bool {
        !self.closed[offering] && self.over_limit(offering).is_none()
    }

    pub fn holds(&self, offering: usize, load: &[i64]) -> bool {
        amounts::fits(load, self.room(offering)) && self.is_open(offering)
    }

    pub fn cause(&self, offering: usize) -> Option<&Arc<Refusal>> {
        self.causes[offering].as_ref()
    }

    pub fn presence(&self, pool: usize, zone: &'a str) -> (u32, u64) {
        self.presence.get(&(pool, zone)).copied().unwrap_or_default()
    }

    pub fn count_node(&mut self, pool: usize, zone: &'a str, capacity: &Resources) {
        add_node(&mut self.used[pool], capacity);
        add_node(&mut self.used_by_all, capacity);
        let (nodes, vcpus) = self.presence.entry((pool, zone)).or_default();
        (*nodes, *vcpus) = (*nodes + 1, *vcpus + capacity.millicores as u64 / 1000);
        if self.limited(pool).next().is_some() {
            self.tiers.clear();
        }
    }

    /// Takes a node that was staying out of the limits and the zones' counts.
    pub fn remove_node(&mut self, pool: usize, node: &'a Node) {
        for used in [&mut self.used[pool], &mut self.used_by_all] {
            for (name, amount) in node.capacity.iter().chain([(names::NODES, 1)]) {
                used.set(name, used.get(name).saturating_sub(amount));
            }
        }
        let (nodes, vcpus) = self.presence.entry((pool, node.label(names::ZONE).unwrap_or_default())).or_default();
        (*nodes, *vcpus) = (nodes.saturating_sub(1), vcpus.saturating_sub(node.capacity.millicores as u64 / 1000));
        if self.limited(pool).next().is_some() {
            self.tiers.clear();
        }
    }

    /// Of the pool's nodes together.
    pub fn millicores(&self, pool: usize) -> i64 {
        self.used[pool].millicores
    }

    /// The resources that a limit of the pool or of the cluster names.
    pub fn limited(&self, pool: usize) -> impl Iterator<Item = &'a String> + use<'a> {
        self.snapshot.pools[pool].limits.0.keys().chain(self.snapshot.limits.0.keys())
    }

    /// The first limit that launching this offering would break: its pool's or the cluster's, the resource, and then
    /// the limit, the use and the addition.
    pub fn over_limit(&self, offering: usize) -> Option<(Option<&'a str>, &'a str, [i64; 3])> {
        let index = self.offerings.offering_group(offering).pool;
        let pool = &self.snapshot.pools[index];
        let first = |holder, limits: &'a ResourceList, used: &Resources| {
            limits.0.iter().find_map(|(name, &limit)| {
                let takes =
                    if name == names::NODES { 1 } else { self.offerings.prediction(offering).capacity.get(name) };
                let used = used.get(name);
                (used.saturating_add(takes) > limit).then_some((holder, name.as_str(), [limit, used, takes]))
            })
        };
        first(Some(pool.name.as_str()), &pool.limits, &self.used[index])
            .or_else(|| first(None, &self.snapshot.limits, &self.used_by_all))
    }

    /// Closes offerings that others stand in for, so no pod needs to be told.
    pub fn withdraw(&mut self, offerings: &[usize]) {
        for &offering in offerings.iter() {
            self.closed[offering] = true;
        }
        self.tiers.clear();
    }

    /// Withdraws the offerings under a limit on this resource that, for each of the demands, hold clearly fewer pods
    /// for it than another of their offering group does.
    pub fn withdraw_wasteful(&mut self, resource: &str, demands: &[&[i64]]) {
        const TOLERANCE: f64 = 0.9;
        const MAX_DEMANDS: usize = 64;
        let mut wasteful = Vec::new();
        for group in
            self.offerings.offering_groups.iter().filter(|group| self.limited(group.pool).any(|name| name == resource))
        {
            let mut others: BTreeSet<usize> =
                group.offerings.clone().filter(|&offering| self.is_open(offering)).collect();
            let open = others.clone();
            for demand in demands.iter().take(MAX_DEMANDS) {
                let density = |offering: usize| {
                    let takes = self.offerings.prediction(offering).capacity.get(resource).max(1);
                    f64::from(amounts::times(demand, self.room(offering), u32::MAX)) / takes as f64
                };
                let best = open.iter().map(|&offering| density(offering)).fold(0.0, f64::max);
                others.retain(|&offering| best == 0.0 || density(offering) < TOLERANCE * best);
            }
            wasteful.extend(others);
        }
        self.withdraw(&wasteful);
    }

    pub fn close(&mut self, offerings: impl IntoIterator<Item = usize>, cause: &Arc<Refusal>) {
        for offering in offerings {
            (self.closed[offering], self.causes[offering]) = (true, Some(cause.clone()));
        }
        self.tiers.clear();
    }

    pub fn close_pool(&mut self, pool: usize, cause: &Blocked) {
        let offering_groups =
            self.offerings.offering_groups.iter().filter(|offering_group| offering_group.pool == pool);
        self.close(
            offering_groups.flat_map(|offering_group| offering_group.offerings.clone()),
            &blocked(&self.snapshot.pools[pool], cause),
        );
    }

    /// Lets an offering carry at most this many pods with addresses, beside its DaemonSets.
    pub fn cap_addresses(&mut self, offering: usize, pods: i64, cause: impl FnOnce() -> Arc<Refusal>) {
        let room = &mut self.room[offering * self.offerings.stride + ADDRESSES];
        if pods < *room {
            *room = pods;
            self.causes[offering] = Some(cause());
            self.closed[offering] |= pods < 0;
        }
    }

    /// Carries over from an earlier attempt what policies ruled out, which no other packing would change.
    pub fn inherit_policy_closures(&mut self, earlier: &Self) {
        for (offering, cause) in earlier.causes.iter().enumerate() {
            if let Some(cause) = cause.as_ref().filter(|cause| matches!(***cause, Refusal::Policy { .. })) {
                self.close([offering], cause);
            }
        }
    }

    /// The first `minValues` on an instance label that these offerings of one offering group don't meet, and the count found.
    pub fn unmet_min_values(
        &self,
        pool: usize,
        offerings: impl Iterator<Item = usize> + Clone,
    ) -> Option<(&'a Requirement, u32)> {
        self.snapshot.pools[pool].requirements.iter().find_map(|requirement| {
            // A choice is for finding capacity, which a reservation has.
            let is_reserved = |offering| self.offerings.offering_group(offering).reservation.is_some();
            let wanted = requirement.min_values.filter(|_| !offerings.clone().next().is_some_and(is_reserved))?;
            let key = names::canonical(&requirement.key);
            let values: BTreeSet<&str> = match names::describes_type(key) {
                true => offerings.clone().filter_map(|offering| self.offerings.label(offering, key)).collect(),
                false => self
                    .offerings
                    .offering_groups
                    .iter()
                    .filter(|offering_group| offering_group.pool == pool)
                    .filter_map(|offering_group| offering_group.label(key))
                    .collect(),
            };
            (values.len() < wanted as usize).then_some((requirement, values.len() as u32))
        })
    }

    /// The same, unless a launch may go ahead without.
    pub fn lacks_min_values(&self, pool: usize, offerings: impl Iterator<Item = usize> + Clone) -> bool {
        !self.snapshot.features.relaxes_min_values && self.unmet_min_values(pool, offerings).is_some()
    }

    pub fn has_min_values(&self, pool: usize) -> bool {
        self.snapshot.pools[pool].requirements.iter().any(|requirement| requirement.min_values.is_some())
    }

    /// Where a node for this demand alone would come from.
    pub fn choose(&mut self, masks: &mut Masks, mask: Mask, demand: &[i64]) -> Option<Choice> {
        let mask = self.meeting_min_values(masks, mask, demand);
        if !self.tiers.contains_key(&mask) {
            let tiers = self.sort_into_tiers(masks, mask);
            self.tiers.insert(mask, tiers.into());
        }
        self.tiers[&mask].iter().find_map(|tier| {
            let cheapest = tier
                .by_price
                .iter()
                .find(|&&offering| amounts::fits(demand, self.room(offering)) && !self.closed[offering])?;
            Some(Choice {
                rank: tier.rank,
                mask: tier.mask,
                offering: *cheapest,
                price: self.offerings.all[*cheapest].price,
            })
        })
    }

    fn meeting_min_values(&self, masks: &mut Masks, mask: Mask, demand: &[i64]) -> Mask {
        let mut failing = Vec::new();
        for (index, offering_group) in self
            .offerings
            .offering_groups
            .iter()
            .enumerate()
            .filter(|(_, offering_group)| self.has_min_values(offering_group.pool))
        {
            let holding = offering_group
                .offerings
                .clone()
                .filter(|&offering| masks[mask].contains(offering) && self.holds(offering, demand));
            if self.lacks_min_values(offering_group.pool, holding) {
                failing.push(index);
            }
        }
        if failing.is_empty() {
            mask
        } else {
            masks.filter(mask, |offering| !failing.contains(&self.offerings.all[offering].offering_group))
        }
    }

    fn sort_into_tiers(&self, masks: &mut Masks, mask: Mask) -> Vec<Tier> {
        let key = |offering: usize| {
            let offering_group = self.offerings.offering_group(offering);
            let rank = (
                std::cmp::Reverse(self.snapshot.pools[offering_group.pool].weight),
                self.offerings.hardware(offering).is_specialised(),
            );
            (rank, self.offerings.all[offering].cheapness(), offering_group.capacity_type, offering)
        };
        let mut open: Vec<_> = masks[mask].ones().filter(|&offering| self.is_open(offering)).map(key).collect();
        open.sort_unstable();
        let tier = |members: &[(Rank, _, _, usize)]| {
            let by_price: Vec<usize> = members.iter().map(|member| member.3).collect();
            Tier { rank: members[0].0, mask: masks.of(by_price.iter().copied()), by_price }
        };
        open.chunk_by(|a, b| a.0 == b.0).map(tier).collect()
    }
}
