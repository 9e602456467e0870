//! Limits the tests that use a control plane at once, since more would starve each other on a small machine.

use std::sync::{Condvar, Mutex, PoisonError};

const MAX_AT_ONCE: usize = 3;

static TAKEN: Mutex<usize> = Mutex::new(0);
static RETURNED: Condvar = Condvar::new();

pub struct Turn(());

impl Turn {
    pub fn wait() -> Self {
        let taken = TAKEN.lock().unwrap_or_else(PoisonError::into_inner);
        *RETURNED.wait_while(taken, |taken| *taken >= MAX_AT_ONCE).unwrap_or_else(PoisonError::into_inner) += 1;
        Self(())
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        *TAKEN.lock().unwrap_or_else(PoisonError::into_inner) -= 1;
        RETURNED.notify_one();
    }
}
