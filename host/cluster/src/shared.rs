//! Keeps one copy of a value that many objects hold.

use std::hash::Hash;
use std::sync::Arc;

use rustc_hash::FxHashSet;

pub struct Shared<T> {
    values: FxHashSet<Arc<T>>,
    at_last_sweep: usize,
}

impl<T> Default for Shared<T> {
    fn default() -> Self {
        Self { values: FxHashSet::default(), at_last_sweep: 0 }
    }
}

impl<T: Eq + Hash> Shared<T> {
    /// Swaps the value for an equal one that is kept already. Unused ones are swept whenever the set has doubled.
    pub fn share(&mut self, value: &mut Arc<T>) {
        if let Some(kept) = self.values.get(value) {
            *value = kept.clone();
            return;
        }
        if self.values.len() > 2 * self.at_last_sweep + 100 {
            self.values.retain(|kept| Arc::strong_count(kept) > 1);
            self.at_last_sweep = self.values.len();
        }
        self.values.insert(value.clone());
    }
}
