//! libFuzzer's way in. `tests/fuzz/run` builds and starts it.

#![no_main]

use std::sync::LazyLock;

static TARGET: LazyLock<plimsoll_fuzz::Target> = LazyLock::new(|| {
    let name = std::env::var("PLIMSOLL_FUZZ").unwrap_or_default();
    plimsoll_fuzz::TARGETS.into_iter().find(|(known, _)| *known == name).expect("a target's name in PLIMSOLL_FUZZ").1
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| TARGET(&String::from_utf8_lossy(bytes)));
