//! Tells the controller's work from the simulator's on this thread, so that a benchmark can count it alone.

use std::cell::Cell;
use std::time::{Duration, Instant};

thread_local! {
    /// Since when the controller has been running, if it is.
    static RUNNING: Cell<Option<Instant>> = const { Cell::new(None) };
    static SPENT: Cell<Duration> = const { Cell::new(Duration::ZERO) };
}

pub fn controller_is_running() -> bool {
    RUNNING.get().is_some()
}

pub fn controller_time() -> Duration {
    SPENT.get()
}

pub(crate) fn as_controller<T>(work: impl FnOnce() -> T) -> T {
    let before = switch(true);
    let result = work();
    switch(before);
    result
}

/// Returns whether the controller was running.
fn switch(to_controller: bool) -> bool {
    let since = RUNNING.replace(to_controller.then(Instant::now));
    since.inspect(|since| SPENT.set(SPENT.get() + since.elapsed())).is_some()
}
