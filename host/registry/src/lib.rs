//! Pulls, verifies and pushes policy modules in OCI registries.

mod keys;
mod logins;
mod repository;
mod signatures;

use std::path::PathBuf;
use std::sync::Arc;

use oci_client::Reference;
use plimsoll_model::cloud::RegistryLogins;
use plimsoll_model::{Artifact, PullError};

pub use keys::Key;
use repository::Repository;

pub struct Registries {
    /// Files in Docker's format. Each is read at every pull, since a mounted Secret may change.
    pub configs: Vec<PathBuf>,
    /// For a host that no file has a login for.
    pub cloud: Arc<dyn RegistryLogins>,
    /// With any, a module must be signed by one of them.
    pub keys: Vec<Key>,
    pub max_module_bytes: usize,
}

impl Registries {
    /// `None` if its manifest still has the `known` digest.
    pub async fn pull(&self, reference: &str, known: Option<&str>) -> Result<Option<Artifact>, PullError> {
        let repository = self.open(reference).await?;
        let digest = repository.digest().await?;
        if known == Some(&digest) {
            return Ok(None);
        }
        let manifest = repository.manifest(&repository.by_digest(&digest)).await?;
        let layer = match manifest.as_ref().map(|manifest| &manifest.layers[..]) {
            Some([layer]) if layer.media_type.ends_with("wasm") => layer,
            Some(_) => return Err(PullError::Unusable("it is not an artifact with one Wasm layer".into())),
            None => return Err(PullError::Unavailable(format!("there is no manifest {digest}"))),
        };
        let signer = match self.keys.is_empty() {
            true => None,
            false => Some(signatures::signer(&repository, &digest, &self.keys).await?.fingerprint.clone()),
        };
        Ok(Some(Artifact { module: repository.blob(layer, self.max_module_bytes).await?.into(), digest, signer }))
    }

    /// Returns a reference by digest. The same module always gets the same digest.
    pub async fn push(&self, reference: &str, module: &[u8]) -> Result<String, PullError> {
        self.open(reference).await?.push(module).await
    }

    async fn open(&self, reference: &str) -> Result<Repository, PullError> {
        let reference: Reference = reference.parse().map_err(|error| PullError::Unusable(format!("{error}")))?;
        let login = self.login(reference.resolve_registry()).await.map_err(PullError::Unavailable)?;
        Repository::new(reference, login)
    }
}
