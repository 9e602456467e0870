//! Finds the login for a registry.

use std::fs::File;
use std::io::{BufReader, ErrorKind};
use std::path::PathBuf;

use docker_credential::{CredentialRetrievalError, DockerCredential};
use oci_client::secrets::RegistryAuth;

use crate::Registries;

impl Registries {
    pub(crate) async fn login(&self, host: &str) -> Result<RegistryAuth, String> {
        let (configs, own_host) = (self.configs.clone(), host.to_owned());
        // A file may name a helper program.
        let stored = tokio::task::spawn_blocking(move || stored(&configs, &own_host)).await;
        let login = match stored.map_err(|error| error.to_string())?? {
            None => self.cloud.login(host).await.map_err(|error| error.to_string())?,
            login => login,
        };
        Ok(login.map_or(RegistryAuth::Anonymous, |(user, password)| RegistryAuth::Basic(user, password)))
    }
}

fn stored(configs: &[PathBuf], host: &str) -> Result<Option<(String, String)>, String> {
    for path in configs {
        let file = match File::open(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            file => file.map_err(|error| format!("{}: {error}", path.display()))?,
        };
        match docker_credential::get_credential_from_reader(BufReader::new(file), host) {
            Ok(DockerCredential::UsernamePassword(user, password)) => return Ok(Some((user, password))),
            Ok(DockerCredential::IdentityToken(_)) => {
                return Err(format!("{} has an identity token for {host}, and a password is needed", path.display()));
            }
            // A helper fails for a host that it doesn't know.
            Err(CredentialRetrievalError::NoCredentialConfigured | CredentialRetrievalError::HelperFailure { .. }) => {}
            Err(error) => return Err(format!("{}: {error}", path.display())),
        }
    }
    Ok(None)
}
