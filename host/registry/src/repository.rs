//! The calls to one repository.

use std::error::Error;
use std::time::Duration;

use futures::TryStreamExt;
use oci_client::client::{ClientConfig, ClientProtocol, Config, ImageLayer};
use oci_client::errors::{OciDistributionError, OciErrorCode};
use oci_client::manifest::{OCI_IMAGE_MEDIA_TYPE, OciDescriptor, OciImageManifest, OciManifest};
use oci_client::secrets::RegistryAuth;
use oci_client::{Client, Reference};
use plimsoll_model::PullError;

const LAYER_TYPE: &str = "application/wasm";
const CONFIG_TYPE: &str = "application/vnd.plimsoll.policy.config.v1+json";
const TIMEOUT: Duration = Duration::from_secs(15);
/// Of a registry's own words.
const MAX_ERROR_BYTES: usize = 400;

pub struct Repository {
    client: Client,
    reference: Reference,
    login: RegistryAuth,
}

fn unavailable(error: impl Error) -> PullError {
    let cause = std::iter::successors(error.source(), |&cause| cause.source()).last();
    let text = cause.map_or(error.to_string(), |cause| format!("{error}: {cause}"));
    PullError::Unavailable(text[..text.floor_char_boundary(MAX_ERROR_BYTES)].replace(char::is_control, " "))
}

impl Repository {
    pub fn new(reference: Reference, login: RegistryAuth) -> Result<Self, PullError> {
        let registry = reference.resolve_registry();
        let is_local = matches!(registry.split(':').next(), Some("localhost" | "127.0.0.1"));
        let config = ClientConfig {
            protocol: ClientProtocol::HttpsExcept(Vec::from_iter(is_local.then(|| registry.into()))),
            use_monolithic_push: true,
            connect_timeout: Some(TIMEOUT),
            read_timeout: Some(TIMEOUT),
            ..ClientConfig::default()
        };
        Ok(Self { client: Client::try_from(config).map_err(unavailable)?, reference, login })
    }

    pub fn by_digest(&self, digest: &str) -> Reference {
        self.reference.clone_with_digest(digest.into())
    }

    pub fn by_tag(&self, tag: String) -> Reference {
        Reference::with_tag(self.reference.registry().into(), self.reference.repository().into(), tag)
    }

    /// Of the manifest that the reference names.
    pub async fn digest(&self) -> Result<String, PullError> {
        match self.reference.digest() {
            Some(digest) => Ok(digest.into()),
            None => self.client.fetch_manifest_digest(&self.reference, &self.login).await.map_err(unavailable),
        }
    }

    /// The client checks it against a digest in the reference.
    pub async fn manifest(&self, reference: &Reference) -> Result<Option<OciImageManifest>, PullError> {
        let is_unknown = |code: &OciErrorCode| matches!(code, OciErrorCode::ManifestUnknown | OciErrorCode::NotFound);
        match self.client.pull_manifest(reference, &self.login).await {
            Ok((OciManifest::Image(manifest), _)) => Ok(Some(manifest)),
            Ok(_) => Err(PullError::Unusable("it is an index of images, and not one artifact".into())),
            Err(OciDistributionError::ImageManifestNotFoundError(_)) => Ok(None),
            Err(OciDistributionError::RegistryError { envelope, .. })
                if envelope.errors.iter().any(|error| is_unknown(&error.code)) =>
            {
                Ok(None)
            }
            Err(error) => Err(unavailable(error)),
        }
    }

    /// The digests of the manifests that are about this one.
    pub async fn referrers(&self, digest: &str) -> Result<Vec<String>, PullError> {
        let index = self.client.pull_referrers(&self.by_digest(digest), None).await.map_err(unavailable)?;
        Ok(index.manifests.into_iter().map(|entry| entry.digest).collect())
    }

    /// The client checks it against its digest.
    pub async fn blob(&self, layer: &OciDescriptor, most_bytes: usize) -> Result<Vec<u8>, PullError> {
        // By digest alone, since the descriptor may name other hosts to ask.
        let mut stream =
            self.client.pull_blob_stream(&self.reference, layer.digest.as_str()).await.map_err(unavailable)?;
        let mut bytes = Vec::new();
        while let Some(chunk) = stream.try_next().await.map_err(unavailable)? {
            bytes.extend(chunk);
            if bytes.len() > most_bytes {
                return Err(PullError::Unusable(format!("it has a layer of more than {most_bytes} bytes")));
            }
        }
        Ok(bytes)
    }

    pub async fn push(&self, module: &[u8]) -> Result<String, PullError> {
        let layers = [ImageLayer::new(module.to_vec(), LAYER_TYPE.into(), None)];
        let config = Config::new(&b"{}"[..], CONFIG_TYPE.into(), None);
        let manifest = OciImageManifest {
            media_type: Some(OCI_IMAGE_MEDIA_TYPE.into()),
            ..OciImageManifest::build(&layers, &config, None)
        };
        self.client.store_auth_if_needed(self.reference.resolve_registry(), &self.login).await;
        for (blob, described) in [(&layers[0].data, &manifest.layers[0]), (&config.data, &manifest.config)] {
            match self.client.push_blob(&self.reference, blob.clone(), &described.digest).await {
                // Some registries take a blob and don't say where it is, which isn't needed.
                Ok(_) | Err(OciDistributionError::RegistryNoLocationError) => {}
                Err(error) => return Err(unavailable(error)),
            }
        }
        self.client.push_manifest(&self.reference, &OciManifest::Image(manifest)).await.map_err(unavailable)?;
        Ok(self.by_digest(&self.digest().await?).whole())
    }
}
