//! Checks a launch again just before it is made. It may have waited its turn for minutes, a removal that made room
//! for it may have been called off, and a plan that never saw it may have given its room away.

use std::collections::BTreeMap;

use plimsoll_model::{Cni, Debit, Node, Phase, Region, ResourceList, Resources};

use crate::Ledger;
use crate::supply::add_node;

pub struct Allowance<'a> {
    ledger: Ledger<'a>,
    /// By pool. `None` stands for all pools together.
    used: BTreeMap<Option<&'a str>, Resources>,
    /// By reservation: how many more nodes it takes.
    slots: BTreeMap<&'a str, u32>,
    /// Reservations that lack room for the nodes that are counted already.
    overdrawn: Vec<&'a str>,
}

/// A pool's own limits, and those on all pools together.
#[derive(Clone, Copy)]
pub struct Limits<'a> {
    pub pool: &'a ResourceList,
    pub cluster: &'a ResourceList,
}

impl<'a> Allowance<'a> {
    /// `nodes` are those that have an instance, or may have.
    pub fn new(region: &'a Region, cni: &Cni, nodes: &'a [Node]) -> Self {
        let ids = region.reservations.all.iter().map(|reservation| reservation.id.as_str());
        let slots = ids.zip(region.reservations.free_slots(nodes)).collect();
        let overdrawn = region.reservations.all.iter().filter(|each| region.reservations.is_overdrawn(each, nodes));
        let overdrawn = overdrawn.map(|reservation| reservation.id.as_str()).collect();
        let mut allowance = Self { ledger: Ledger::new(region, cni, nodes), used: BTreeMap::new(), slots, overdrawn };
        for node in nodes.iter().filter(|node| node.phase != Phase::Leaving) {
            if let Some(pool) = node.pool() {
                allowance.count(pool, &node.capacity);
            }
        }
        allowance
    }

    /// Counts another node, or says why there is no room for it.
    pub fn take(
        &mut self,
        pool: &'a str,
        limits: Limits,
        capacity: &Resources,
        debits: &[Debit],
        reservation: Option<&str>,
    ) -> Result<(), String> {
        let mut added = Resources::default();
        add_node(&mut added, capacity);
        self.within_limits(pool, limits, &added)?;
        if let Some(debit) = debits.iter().find(|debit| !self.ledger.can_afford(std::slice::from_ref(debit))) {
            let free = self.ledger.account(&debit.subnet).map_or(0, |account| account.free);
            return Err(format!(
                "{} no longer has room for its {} addresses: {free} are free",
                debit.subnet, debit.addresses
            ));
        }
        if let Some(id) = reservation {
            *self.slots.get_mut(id).filter(|slots| **slots > 0).ok_or_else(|| format!("{id} no longer has room"))? -= 1;
        }
        self.ledger.debit(debits);
        self.count(pool, capacity);
        Ok(())
    }

    /// For a node that is counted already. Its subnets aren't checked, since it may be what took their addresses.
    pub fn keep(&self, pool: &'a str, limits: Limits, reservation: Option<&str>) -> Result<(), String> {
        match reservation.filter(|id| self.overdrawn.contains(id) || !self.slots.contains_key(id)) {
            Some(id) => Err(format!("{id} no longer has room")),
            None => self.within_limits(pool, limits, &Resources::default()),
        }
    }

    /// Whether what is counted so far, and `added`, is within the limits.
    fn within_limits(&self, pool: &'a str, limits: Limits, added: &Resources) -> Result<(), String> {
        for (holder, limits) in [(Some(pool), limits.pool), (None, limits.cluster)] {
            for (name, &limit) in &limits.0 {
                let total = self.used.get(&holder).map_or(0, |used| used.get(name)).saturating_add(added.get(name));
                if total > limit {
                    let holder = holder.map_or("the cluster".into(), |pool| format!("NodePool {pool}"));
                    let [total, limit] = [total, limit].map(|amount| Resources::describe_amount(name, amount));
                    return Err(format!("it would now take {holder} to {total} {name}, over its limit of {limit}"));
                }
            }
        }
        Ok(())
    }

    fn count(&mut self, pool: &'a str, capacity: &Resources) {
        for holder in [Some(pool), None] {
            add_node(self.used.entry(holder).or_default(), capacity);
        }
    }
}
