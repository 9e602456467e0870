//! Overhead answers that are kept from plan to plan.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, PoisonError};

use plimsoll_model::policy::OverheadAnswer;

use crate::Policy;
use crate::hooks::overhead::Request;

/// For each policy: one for each distinct pairing of node class and instance types, or of pool if it is told that.
const KEPT: usize = 32;

#[derive(Default)]
pub struct Predictions(Mutex<VecDeque<Entry>>);

struct Entry {
    chain: Vec<[Arc<str>; 2]>,
    request: Arc<Request>,
    answer: Arc<OverheadAnswer>,
}

/// Those of one chain of policies. They are kept by its last, and so go when that does.
pub struct OfChain<'a> {
    kept: &'a Predictions,
    /// Each one's revision and data.
    chain: Vec<[Arc<str>; 2]>,
}

impl<'a> OfChain<'a> {
    pub fn new(chain: &[&'a Policy]) -> Option<Self> {
        let version = |policy: &&Policy| [policy.revision.clone(), policy.spec.data.digest.clone()];
        Some(Self { kept: &chain.last()?.predictions, chain: chain.iter().map(version).collect() })
    }

    pub fn get(&self, request: &Request) -> Option<Arc<OverheadAnswer>> {
        let entries = self.kept.0.lock().unwrap_or_else(PoisonError::into_inner);
        let found = entries.iter().find(|entry| entry.chain == self.chain && *entry.request == *request);
        found.map(|entry| entry.answer.clone())
    }

    pub fn put(self, request: Arc<Request>, answer: Arc<OverheadAnswer>) {
        let mut entries = self.kept.0.lock().unwrap_or_else(PoisonError::into_inner);
        entries.truncate(KEPT - 1);
        entries.push_front(Entry { chain: self.chain, request, answer });
    }
}
