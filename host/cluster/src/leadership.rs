//! The time for which a leader may write.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

/// Whether this process may write now. It lapses by itself, so one that stalls wakes without it.
#[derive(Clone, Debug, Default)]
pub struct Leadership(Arc<Mutex<Option<Instant>>>);

impl Leadership {
    pub fn is_held(&self) -> bool {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).is_some_and(|until| Instant::now() < until)
    }

    /// `None` ends it.
    pub fn set(&self, until: Option<Instant>) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = until;
    }
}
