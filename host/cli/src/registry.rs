//! Modules in OCI registries, for every command that reads or writes them.

use std::path::PathBuf;

#[cfg(not(feature = "live"))]
use plimsoll_model::{Artifact, PullError};

#[derive(clap::Args)]
pub struct Access {
    /// Logins to registries, in Docker's format. May be repeated [default: Docker's own file]
    #[arg(long, env = "REGISTRY_CONFIG", value_name = "FILE", value_delimiter = ',')]
    registry_config: Vec<PathBuf>,
}

#[cfg(not(feature = "live"))]
impl Access {
    pub fn pull(&self, _reference: &str) -> Result<Artifact, PullError> {
        Err(Self::lacking())
    }

    pub fn push(&self, _reference: &str, _module: &[u8]) -> Result<String, PullError> {
        Err(Self::lacking())
    }

    fn lacking() -> PullError {
        PullError::Unusable("this build can't reach a registry; build without --no-default-features".into())
    }
}

#[cfg(feature = "live")]
mod live {
    use std::sync::Arc;

    use plimsoll_model::{Artifact, PullError};
    use plimsoll_registry::{Key, Registries};

    use super::{Access, PathBuf};

    impl Access {
        pub fn registries(&self, keys: Vec<Key>) -> Registries {
            let mut configs = self.registry_config.clone();
            if configs.is_empty() {
                let folder = std::env::var_os("DOCKER_CONFIG")
                    .map(PathBuf::from)
                    .or_else(|| Some(std::env::home_dir()?.join(".docker")));
                configs.extend(folder.map(|folder| folder.join("config.json")));
            }
            let (cloud, max_module_bytes) =
                (Arc::new(plimsoll_aws::Ecr::default()), plimsoll_sandbox::limits::MODULE_BYTES);
            Registries { configs, cloud, keys, max_module_bytes }
        }

        pub fn pull(&self, reference: &str) -> Result<Artifact, PullError> {
            let pulled = block_on(self.registries(Vec::new()).pull(reference, None))?;
            pulled.ok_or_else(|| PullError::Unavailable("the registry gave nothing".into()))
        }

        pub fn push(&self, reference: &str, module: &[u8]) -> Result<String, PullError> {
            block_on(self.registries(Vec::new()).push(reference, module))
        }
    }

    fn block_on<T>(call: impl Future<Output = Result<T, PullError>>) -> Result<T, PullError> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        runtime.map_err(|error| PullError::Unavailable(error.to_string()))?.block_on(call)
    }
}
