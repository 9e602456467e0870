//! Policy modules in OCI registries.

use std::sync::Arc;

#[derive(Clone, Debug, PartialEq)]
pub struct Artifact {
    /// Its manifest's, as `sha256:` and hex.
    pub digest: String,
    pub module: Arc<[u8]>,
    /// The fingerprint of the key that signed it, where signatures are checked.
    pub signer: Option<String>,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum PullError {
    /// The registry didn't give it, and may later.
    #[error("it can't be pulled: {0}")]
    Unavailable(String),
    #[error("{0}")]
    Unusable(String),
}
