//! The ways in which a module can fail.

use crate::limits;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum LoadError {
    #[error("the module is larger than {} MiB", limits::MODULE_BYTES >> 20)]
    TooLarge,
    #[error("the module is gzipped and damaged: {0}")]
    BadGzip(String),
    #[error("the module's sha256 is {found}, not the pinned {pinned}")]
    WrongDigest { pinned: String, found: String },
    #[error("this is not a whole WebAssembly module: {0}")]
    NotWasm(String),
    #[error(
        "the module imports {0}, and policies may import nothing but the SDK's log; build for wasm32-unknown-unknown"
    )]
    ForeignImport(String),
    #[error("the module needs {0}, which this release doesn't have; upgrade Plimsoll or build with its SDK")]
    NewerSdk(String),
    #[error("the module exports no hook; it needs `plimsoll_sdk::export!`")]
    NoHook,
    #[error("there is no built-in policy \"{0}\"; there are {names}", names = crate::builtin::names().join(", "))]
    NoSuchBuiltin(String),
    #[error("the module can't be compiled: {0}")]
    Compile(String),
    #[error("the module refuses its settings: {0}")]
    Settings(String),
    #[error("the module refuses its data: {0}")]
    Data(String),
    #[error("the module reads no data; it needs `Data` in its `plimsoll_sdk::export!`")]
    UnreadData,
    #[error("the data is more than {} MiB", limits::DATA_BYTES >> 20)]
    TooMuchData,
    #[error("a trial call of {function} failed: it {error}")]
    Trial { function: &'static str, error: CallError },
}

/// Each reads on from "it" or from a policy's name.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum CallError {
    #[error("used up its {0} units of fuel")]
    OutOfFuel(u64),
    #[error("asked for more than {} MiB of memory", limits::MEMORY_BYTES >> 20)]
    OutOfMemory,
    #[error("overflowed its stack")]
    StackOverflow,
    #[error("{0}")]
    Panicked(String),
    #[error("logged more than {} times in one call", limits::LOG_CALLS)]
    LogFlood,
    #[error("gave an answer of more than {} MiB", limits::ANSWER_BYTES >> 20)]
    HugeAnswer,
    #[error("refused its settings: {0}")]
    Settings(String),
    #[error("refused its data: {0}")]
    Data(String),
    #[error("gave an invalid answer: {0}")]
    Invalid(String),
    #[error("stopped: {0}")]
    Trapped(String),
}
