//! Tells other threads whether the core is still turning.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

/// Far longer than any one turn takes, even over 150,000 pods.
const MAX_SILENCE: Duration = Duration::from_secs(20);

#[derive(Clone)]
pub struct Heartbeat(Arc<Mutex<Instant>>);

impl Default for Heartbeat {
    fn default() -> Self {
        Self(Arc::new(Mutex::new(Instant::now())))
    }
}

impl Heartbeat {
    pub fn is_alive(&self) -> bool {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).elapsed() < MAX_SILENCE
    }

    pub(crate) fn beat(&self) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = Instant::now();
    }
}
