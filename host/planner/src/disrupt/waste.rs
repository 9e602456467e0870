//! How much of each pool's price buys nothing, and for how long that has been so.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use plimsoll_model::{Phase, Snapshot, Time};
use rustc_hash::FxHashMap;

/// Load repeats by the day and by the week.
const MEMORY: Duration = Duration::from_secs(7 * 24 * 3600);

/// Of a pool's ready nodes, at list prices.
#[derive(Clone, Copy, Default)]
pub struct PoolUsage {
    pub price: f64,
    pub used: f64,
    pub pods: usize,
}

pub struct Usage<'a> {
    /// By node: the shares of its CPU and of its memory that pods request.
    pub shares: Vec<[f64; 2]>,
    /// Nodes of no pool are under the empty name.
    pub pools: BTreeMap<&'a str, PoolUsage>,
}

impl<'a> Usage<'a> {
    pub fn of(snapshot: &'a Snapshot) -> Self {
        let by_name: FxHashMap<&str, usize> = snapshot.nodes.iter().map(|node| &*node.name).zip(0..).collect();
        let (mut shares, mut pods) = (vec![[0.0; 2]; snapshot.nodes.len()], vec![0; snapshot.nodes.len()]);
        for pod in snapshot.pods.iter().filter(|pod| !pod.is_ending()) {
            let Some(&node) = pod.node.as_deref().and_then(|node| by_name.get(node)) else { continue };
            let (asked, all) = (&pod.shape.requests, &snapshot.nodes[node].allocatable);
            shares[node][0] += asked.millicores as f64 / all.millicores.max(1) as f64;
            shares[node][1] += asked.memory_bytes as f64 / all.memory_bytes.max(1) as f64;
            pods[node] += usize::from(pod.shape.is_movable());
        }
        let mut usage = Self { shares, pools: BTreeMap::new() };
        for (index, node) in snapshot.nodes.iter().enumerate().filter(|(_, node)| node.phase == Phase::Ready) {
            let price = snapshot.offering_of(node).map_or(0.0, |offering| offering.list_price.0 as f64);
            let used = price * usage.share(index);
            let pool = usage.pools.entry(node.pool().unwrap_or_default()).or_default();
            *pool = PoolUsage { price: pool.price + price, used: pool.used + used, pods: pool.pods + pods[index] };
        }
        usage
    }

    /// The mean of a node's two shares.
    pub fn share(&self, node: usize) -> f64 {
        f64::midpoint(self.shares[node][0].min(1.0), self.shares[node][1].min(1.0))
    }
}

impl PoolUsage {
    pub fn waste(self) -> f64 {
        self.price - self.used
    }
}

/// It starts empty, so after a restart waste seems younger than it is, and moves wait longer.
#[derive(Clone, Debug, Default)]
pub struct WasteHistory {
    pools: BTreeMap<String, Lows>,
}

#[derive(Clone, Debug)]
struct Lows {
    since: Time,
    /// Each level that the waste has stayed above ever since, and when it was last there. Both rise.
    levels: VecDeque<(f64, Time)>,
}

impl WasteHistory {
    pub fn record(&mut self, snapshot: &Snapshot) {
        let (usage, now) = (Usage::of(snapshot), snapshot.now);
        self.pools.retain(|pool, _| usage.pools.contains_key(pool.as_str()));
        for (&pool, usage) in &usage.pools {
            let lows = self.pools.entry(pool.into()).or_insert(Lows { since: now, levels: VecDeque::new() });
            while lows.levels.pop_back_if(|(level, _)| *level >= usage.waste()).is_some() {}
            while lows.levels.pop_front_if(|(_, seen)| *seen + MEMORY < now).is_some() {}
            lows.levels.push_back((usage.waste(), now));
        }
    }

    /// How long the pool's waste has been at least `level`.
    pub(super) fn age(&self, pool: &str, level: f64, now: Time) -> Duration {
        let since = self.pools.get(pool).map_or(now, |lows| {
            lows.levels.iter().rev().find(|(low, _)| *low < level).map_or(lows.since, |&(_, seen)| seen)
        });
        now.since(since)
    }
}
