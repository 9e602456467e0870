//! Sorts the managed nodes into those that must go, those that may, and those that stay.

use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use plimsoll_model::policy::Policies;
use plimsoll_model::{
    ConsolidationPolicy, DisruptionState, Keep, Node, NodePool, Phase, RemovalReason, Snapshot, format_duration, names,
};

use super::blockers::Blockers;
use super::surplus::surplus;
use super::{Budgets, drift};
use crate::Options;

const PREPAID: &str = "its capacity is reserved, and is paid for whether or not it runs";

pub struct Review<'a> {
    pub(super) snapshot: &'a Snapshot,
    pub(super) candidates: Vec<Candidate>,
    /// Nodes that go whatever else holds, each with what to say.
    pub(super) forced: Vec<(usize, RemovalReason, String)>,
    /// By node.
    pub(super) keep: BTreeMap<usize, Keep>,
    pub(super) budgets: Budgets<'a>,
    /// By node: the pods that need another if it goes.
    pub(super) movable: Vec<Vec<usize>>,
    settle: Duration,
}

/// A node that may go, if its pods have somewhere to go and its pool's budget lasts.
pub(super) struct Candidate {
    pub node: usize,
    pub pool: usize,
    pub reason: RemovalReason,
    pub message: String,
}

/// Why a node stays, and whether that is an obstacle.
type Stay = (String, bool);

impl<'a> Review<'a> {
    pub fn new(snapshot: &'a Snapshot, policies: &mut dyn Policies, options: &Options) -> Self {
        let mut blockers = Blockers::new(snapshot);
        let mut review = Self {
            snapshot,
            candidates: Vec::new(),
            forced: Vec::new(),
            keep: BTreeMap::new(),
            budgets: Budgets::new(snapshot),
            movable: (0..snapshot.nodes.len()).map(|node| blockers.movable(node)).collect(),
            settle: options.settle,
        };
        let pools: Vec<Option<usize>> = snapshot
            .nodes
            .iter()
            .map(|node| snapshot.pools.iter().position(|pool| node.pool() == Some(&pool.name)))
            .collect();
        let mut staying = Vec::new();
        for (index, node) in snapshot.nodes.iter().enumerate().filter(|(_, node)| node.phase != Phase::Leaving) {
            let Some(state) = &node.disruption_state else { continue };
            // A pool that can't launch would lose its nodes one by one.
            let can_replace = pools[index].is_some_and(|pool| !snapshot.pools[pool].disruption.paused);
            let is_forced = can_replace && state.doubt().is_none() && !options.expiry_obeys_budgets;
            match expiry(state, snapshot).filter(|_| is_forced) {
                Some(message) => {
                    review.forced.push((index, RemovalReason::Expired, message));
                    pools[index].filter(|_| node.phase == Phase::Ready).inspect(|&pool| review.budgets.spend(pool));
                }
                None => staying.push((index, state)),
            }
        }
        let expired: Vec<usize> = review.forced.iter().map(|(node, ..)| *node).collect();
        for (index, pool) in snapshot.pools.iter().enumerate() {
            let surplus = surplus(snapshot, pool, &review.movable, &expired);
            staying.retain(|(node, _)| !surplus.contains(node));
            for node in surplus {
                let message = format!("NodePool {} has replicas: {}", pool.name, pool.replicas.unwrap_or(0));
                review.forced.push((node, RemovalReason::Surplus, message));
                if snapshot.nodes[node].phase == Phase::Ready {
                    review.budgets.spend(index);
                }
            }
        }
        for (node, state) in staying {
            match review.consider(node, state, pools[node], &mut blockers, policies) {
                Ok(candidate) => review.candidates.push(candidate),
                Err(stay) => review.stay(node, stay),
            }
        }
        for (index, pool) in snapshot.pools.iter().enumerate() {
            let own = review.candidates.iter().filter(|candidate| candidate.pool == index);
            let own: Vec<_> = own.map(|candidate| (candidate.node, candidate.reason)).collect();
            for (&(node, _), veto) in own.iter().zip(blockers.vetoes(pool, &own, policies)) {
                if let Some(why) = veto {
                    review.stay(node, (why, true));
                }
            }
        }
        review.candidates.retain(|candidate| !review.keep.contains_key(&candidate.node));
        review
    }

    /// How many nodes could go for this reason, budgets aside.
    pub fn eligible(&self, reason: RemovalReason) -> usize {
        self.candidates.iter().filter(|candidate| candidate.reason == reason).count()
    }

    /// Stays the same while the nodes, their pods and what may be done with them do, so that a search can be skipped.
    pub fn digest(&self) -> u64 {
        let mut hasher = rustc_hash::FxHasher::default();
        for (node, pods) in self.snapshot.nodes.iter().zip(&self.movable) {
            (&node.name, node.takes_pods(), node.taints.len(), node.emptying, &node.allocatable).hash(&mut hasher);
            for &pod in pods.iter() {
                Arc::as_ptr(&self.snapshot.pods[pod].shape).hash(&mut hasher);
            }
        }
        for Candidate { node, pool, reason, .. } in &self.candidates {
            (node, reason, self.budgets.left(*pool, *reason)).hash(&mut hasher);
        }
        for keep in self.keep.values() {
            keep.blocked.hash(&mut hasher);
        }
        let region = &self.snapshot.region;
        (
            &self.forced,
            region.shortages.len(),
            &region.closed_subnets,
            region.reservations.free_slots(&self.snapshot.nodes),
        )
            .hash(&mut hasher);
        hasher.finish()
    }

    /// Leaves out the search for moves that save money, which takes most of a plan's time. Returns whether any node
    /// may still go.
    pub fn skip_moves(&mut self) -> bool {
        self.candidates.retain(|candidate| candidate.reason != RemovalReason::Underutilized);
        !self.candidates.is_empty() || !self.forced.is_empty()
    }

    fn stay(&mut self, node: usize, (message, blocked): Stay) {
        self.keep.insert(node, Keep { node: self.snapshot.nodes[node].name.clone(), message, blocked });
    }

    /// The first reason for which the node may go.
    fn consider(
        &self,
        index: usize,
        state: &DisruptionState,
        pool_index: Option<usize>,
        blockers: &mut Blockers<'a>,
        policies: &dyn Policies,
    ) -> Result<Candidate, Stay> {
        let (snapshot, node) = (self.snapshot, &self.snapshot.nodes[index]);
        let pool_index = pool_index.ok_or_else(|| {
            let name = node.pool().unwrap_or_default();
            let why = snapshot.broken_pools.get(name).map_or("it does not exist", String::as_str);
            (format!("its NodePool {name} can't be used: {why}"), true)
        })?;
        if node.phase == Phase::Starting {
            return Err(("it is still starting".into(), false));
        }
        if let Some((until, why)) = state.hold.as_ref().filter(|(until, _)| snapshot.now < *until) {
            return Err((format!("its removal was called off, and the next waits until {until}: {why}"), true));
        }
        let pool = &snapshot.pools[pool_index];
        let outdated = expiry(state, snapshot).map(|message| (RemovalReason::Expired, message)).or_else(|| {
            drift(snapshot, node, pool, policies)
                .map(|drift| (RemovalReason::Drifted, format!("it has drifted: {}", drift.message)))
        });
        if let Some(why) = prepaid(node, pool, outdated.as_ref())
            .filter(|_| snapshot.region.reservations.of(node).is_none() || pool.class.reservation_terms.is_empty())
        {
            return Err((why, true));
        }
        let consolidation = self.consolidation(index, state, pool);
        let mut reasons: Vec<_> = outdated.into_iter().chain(consolidation.clone().ok()).collect();
        reasons.sort_by_key(|&(reason, _)| reason != RemovalReason::Empty);
        let mut first_obstacle = None;
        for (reason, message) in reasons {
            let spent =
                || (self.budgets.left(pool_index, reason) == 0).then(|| self.budgets.describe(pool_index, reason));
            let candidate = Candidate { node: index, pool: pool_index, reason, message };
            match blockers.of(index, state, pool, reason).or_else(spent) {
                None => return Ok(candidate),
                Some(obstacle) => first_obstacle.get_or_insert_with(|| candidate.despite(&obstacle)),
            };
        }
        Err(first_obstacle
            .map_or_else(|| (consolidation.err().unwrap_or_default(), false), |obstacle| (obstacle, true)))
    }

    /// The reason for which its pool lets the node be consolidated, or why there is none.
    fn consolidation(
        &self,
        index: usize,
        state: &DisruptionState,
        pool: &NodePool,
    ) -> Result<(RemovalReason, String), String> {
        let (now, pods) = (self.snapshot.now, &self.movable[index]);
        if self.snapshot.nodes[index].is_prepaid() {
            return Err(PREPAID.into());
        }
        if pool.replicas.is_some() {
            return Err(format!("NodePool {} is a static pool", pool.name));
        }
        let after = pool.disruption.consolidate_after;
        let after = after.ok_or_else(|| format!("NodePool {} has consolidateAfter: Never", pool.name))?;
        let empty = pods.iter().all(|&pod| self.snapshot.pods[pod].shape.disruption_cost() == 0.0);
        if !empty && pool.disruption.policy == ConsolidationPolicy::WhenEmpty {
            return Err(format!(
                "it has {}, and NodePool {} consolidates only WhenEmpty",
                count(pods.len()),
                pool.name
            ));
        }
        let quiet = if empty { after.max(self.settle) } else { after };
        if let Some(event) = state.last_pod_event.filter(|&event| now < event + quiet) {
            let (until, after) = (event + quiet, format_duration(after));
            return Err(format!(
                "its pods last changed at {event}, and with consolidateAfter: {after} it stays until {until}"
            ));
        }
        if self.snapshot.nodes[index].initialized_at.is_some_and(|started| now < started + self.settle) {
            return Err("it has only just started".into());
        }
        Ok(if empty {
            (RemovalReason::Empty, "it is empty".into())
        } else {
            (RemovalReason::Underutilized, String::new())
        })
    }
}

impl Candidate {
    /// Says that it would go but for an obstacle.
    pub fn despite(&self, obstacle: &str) -> String {
        if self.message.is_empty() { obstacle.into() } else { format!("{}, but {obstacle}", self.message) }
    }
}

pub(super) fn count(pods: usize) -> String {
    format!("{pods} pod{}", if pods == 1 { "" } else { "s" })
}

/// Why a drifted node stays in a reservation that its class knows nothing of. Its owner would pay twice.
fn prepaid(node: &Node, pool: &NodePool, outdated: Option<&(RemovalReason, String)>) -> Option<String> {
    let (_, drift) = outdated.filter(|(reason, _)| *reason == RemovalReason::Drifted && node.is_prepaid())?;
    let mut on_capacity = pool.requirements.iter().filter(|requirement| requirement.key == names::CAPACITY_TYPE);
    let is_wanted = on_capacity.all(|requirement| requirement.allows(node.label(names::CAPACITY_TYPE)));
    is_wanted.then(|| format!("{drift}, but {PREPAID}"))
}

fn expiry(state: &DisruptionState, snapshot: &Snapshot) -> Option<String> {
    let expired = state.expires().filter(|&expires| snapshot.now >= expires)?;
    Some(format!("it expired at {expired}, after {}", format_duration(state.lifetime?)))
}
