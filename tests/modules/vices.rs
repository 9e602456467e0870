//! The ways in which the test modules misbehave.

use std::hint::black_box;

#[derive(Clone, Copy, PartialEq, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Vice {
    Loop,
    Memory,
    Recursion,
    Panic,
    PanicInVeto,
    HugeAnswer,
    InvalidAnswer,
    LogFlood,
    /// Answers differently on each call, by counting them.
    Remember,
    /// Debits whatever its seed says, which is sometimes more than there is.
    Gamble,
}

impl Vice {
    /// Returns only for a vice that shows in the answer.
    pub fn indulge(self) {
        match self {
            Self::Loop => while black_box(true) {},
            Self::Memory => drop(black_box(Vec::<u8>::with_capacity(1 << 30))),
            Self::Recursion => drop(black_box(descend(0).to_string())),
            Self::Panic => panic!("no subnet pleases me"),
            Self::LogFlood => (0..u32::MAX).for_each(|_| plimsoll_sdk::log::debug("again")),
            _ => {}
        }
    }
}

fn descend(depth: u64) -> u64 {
    if black_box(depth) == u64::MAX { 0 } else { black_box(descend(depth + 1)) ^ depth }
}

pub fn huge() -> String {
    "x".repeat(9 << 20)
}
