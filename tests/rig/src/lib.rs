//! What the end-to-end tests run on: a real control plane, the simulator's EC2 over HTTP, and stand-in kubelets.
//! Everything listens on loopback and ends with the tests.

mod aws;
mod cluster;
mod control_plane;
pub mod devices;
pub mod manifests;
mod moto;
mod process;
pub mod random;
mod registry;
mod servers;
mod turns;
pub mod workloads;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

pub use aws::{Account, Image};
pub use cluster::{Rig, State};
pub use control_plane::ControlPlane;
pub use moto::Moto;
pub use process::{Process, Usage, status};
pub use registry::Registry;

/// Generous, since a test shares two cores with a control plane.
pub const TIMEOUT: Duration = Duration::from_secs(300);

/// A path in the repository.
pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

/// A program or folder that `tests/run` installed.
pub fn tool(path: &str) -> PathBuf {
    let default = || std::env::home_dir().expect("a home folder").join(".cache/plimsoll-tests");
    let tool = std::env::var_os("PLIMSOLL_TEST_TOOLS").map_or_else(default, PathBuf::from).join(path);
    assert!(tool.exists(), "{} is missing; run tests/run, which installs it", tool.display());
    tool
}

/// Polls until `probe` gives a value, or for as long as `timeout`.
pub fn poll<T>(timeout: Duration, mut probe: impl FnMut() -> Option<T>) -> Option<T> {
    let deadline = Instant::now() + timeout;
    loop {
        let found = probe();
        if found.is_some() || Instant::now() >= deadline {
            return found;
        }
        std::thread::sleep(Duration::from_millis(50));
    }
}

/// The first `quick` seeds, or the first `full` under `tests/run --full`. `PLIMSOLL_SEEDS=0..5000` names others.
pub fn seeds(quick: u64, full: u64) -> std::ops::Range<u64> {
    match std::env::var("PLIMSOLL_SEEDS") {
        Ok(range) => {
            let (first, end) = range.split_once("..").expect("a range such as 0..200");
            first.parse().expect("a first seed")..end.parse().expect("an end")
        }
        Err(_) => 0..if std::env::var_os("PLIMSOLL_FULL").is_some() { full } else { quick },
    }
}
