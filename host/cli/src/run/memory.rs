//! Gives freed memory back to the system, since a controller is idle for long after each burst.

use std::cell::Cell;
use std::time::{Duration, Instant};

use mimalloc::sys::{mi_option_page_full_retain, mi_option_purge_delay};

const EVERY: Duration = Duration::from_secs(1);

thread_local! {
    static TIDIED: Cell<Instant> = Cell::new(Instant::now());
}

pub fn release_eagerly() {
    mimalloc::option_set(mi_option_purge_delay, 0);
    mimalloc::option_set(mi_option_page_full_retain, 0);
}

/// For each thread to call as it rests. What other threads freed of its memory is otherwise kept for it.
pub fn tidy() {
    if TIDIED.get().elapsed() >= EVERY {
        mimalloc::collect(true);
        TIDIED.set(Instant::now());
    }
}
