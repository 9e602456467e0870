//! Writes to the controller's log, or to stderr in native tests. The host caps what one call may write.

use crate::bindings::module::plimsoll::policy::host::{self, Level};

/// Logs detail that is hidden by default.
pub fn debug(message: &str) {
    write(Level::Debug, message);
}

/// Logs something that an operator may want to know.
pub fn info(message: &str) {
    write(Level::Info, message);
}

/// Logs something that an operator should look into.
pub fn warn(message: &str) {
    write(Level::Warn, message);
}

/// A panic in Wasm is a bare trap, so its message has to reach the host first.
pub(crate) fn forward_panics() {
    std::panic::set_hook(Box::new(|panic| write(Level::Panic, &panic.to_string())));
}

fn write(level: Level, message: &str) {
    if cfg!(target_arch = "wasm32") {
        host::log(level, message);
    } else {
        eprintln!("{level:?}: {message}");
    }
}
