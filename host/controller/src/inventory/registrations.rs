//! Whether a pool's latest nodes have joined the cluster.

use std::collections::VecDeque;

use crate::world::World;

const KEPT: usize = 4;

#[derive(Default)]
pub struct Registrations {
    generations: Option<[i64; 2]>,
    joined: VecDeque<bool>,
}

impl World {
    /// A pool's own and its class's. An edit of either starts the count afresh.
    pub fn generations(&self, pool: &str) -> Option<[i64; 2]> {
        let pool = self.index.pools.get(pool)?;
        Some([pool.meta.generation, self.index.classes.get(pool.node.node_class_ref.name.as_str())?.meta.generation])
    }

    pub fn note_registration(&mut self, pool: &str, has_joined: bool) {
        let generations = self.generations(pool);
        self.inventory.registrations.retain(|pool, _| self.index.pools.contains_key(pool.as_str()));
        let known = self.inventory.registrations.entry(pool.into()).or_default();
        if known.generations != generations {
            *known = Registrations { generations, joined: VecDeque::new() };
        }
        known.joined.truncate(KEPT - 1);
        known.joined.push_front(has_joined);
    }

    /// Not if two of the last four timed out. `None` while too little is known.
    pub fn registration_is_healthy(&self, pool: &str) -> Option<bool> {
        let known =
            self.inventory.registrations.get(pool).filter(|known| known.generations == self.generations(pool))?;
        let timed_out = known.joined.iter().filter(|joined| !**joined).count();
        (timed_out >= 2 || timed_out < known.joined.len()).then_some(timed_out < 2)
    }
}
