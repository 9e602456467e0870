//! What a module may use. docs/writing-policies.md repeats these for authors.

/// Compiling is not metered, so size is what bounds it. Measured after gunzip.
pub const MODULE_BYTES: usize = 4 << 20;
pub const MEMORY_BYTES: usize = 64 << 20;
pub const STACK_BYTES: usize = 256 << 10;
pub const TABLE_ELEMENTS: usize = 10_000;
/// Of the lists and strings in one answer.
pub const ANSWER_BYTES: usize = 8 << 20;
/// Of log output in one call. The rest is dropped.
pub const LOG_BYTES: usize = 4096;
/// A call that logs more often than this is stopped.
pub const LOG_CALLS: u32 = 10_000;
/// Of a refusal or a notice. Longer ones are cut.
pub const MESSAGE_BYTES: usize = 400;
/// Of all the entries of a NodePolicy's `dataFrom`.
pub const DATA_BYTES: usize = 1 << 20;
pub const SCHEMA_BYTES: usize = 256 << 10;

const BASE_FUEL: u64 = 20_000_000;
const FUEL_PER_ITEM: u64 = 100_000;
const MAX_FUEL: u64 = 2_000_000_000;

/// About one unit for each Wasm instruction, for a request with this many types, nodes, subnets or zones.
pub fn fuel(items: usize) -> u64 {
    (BASE_FUEL + FUEL_PER_ITEM * items as u64).min(MAX_FUEL)
}

/// Text from a module, made safe for a terminal, a log line and an event.
pub(crate) fn tidy(text: &str, most_bytes: usize) -> String {
    text[..text.floor_char_boundary(most_bytes)].replace(char::is_control, " ")
}

pub(crate) fn message(text: &str) -> String {
    tidy(text, MESSAGE_BYTES)
}
