//! Checks cosign's signatures against keys. No transparency log is asked.

use base64::Engine;
use oci_client::manifest::OciDescriptor;
use plimsoll_model::PullError;
use serde_json::Value;

use crate::Key;
use crate::repository::Repository;

/// Cosign 2 keeps a signature in this annotation of its payload, under a tag that is named after the digest.
const SIGNATURE: &str = "dev.cosignproject.cosign/signature";
const PAYLOAD_TYPE: &str = "cosign container image signature";
/// Cosign 3 keeps a signed statement in a bundle that refers to the manifest.
const BUNDLE_TYPE: &str = "application/vnd.dev.sigstore.bundle";
const STATEMENT_TYPE: &str = "https://sigstore.dev/cosign/sign/v1";

const MAX_SIGNATURES: usize = 32;
const MAX_BYTES: usize = 256 << 10;

/// A message that vouches for the manifest, and a signature on it.
type Signed = (Vec<u8>, Vec<u8>);

/// A key that has signed the manifest with this digest.
pub async fn signer<'a>(repository: &Repository, digest: &str, keys: &'a [Key]) -> Result<&'a Key, PullError> {
    let referrers = repository.referrers(digest).await?;
    let tagged = repository.by_tag(format!("{}.sig", digest.replace(':', "-")));
    let places = referrers.iter().take(MAX_SIGNATURES).map(|referrer| repository.by_digest(referrer));
    let mut is_signed = false;
    for place in [tagged].into_iter().chain(places).collect::<Vec<_>>() {
        let layers = match repository.manifest(&place).await {
            Ok(None) | Err(PullError::Unusable(_)) => continue,
            found => found?.map(|manifest| manifest.layers).unwrap_or_default(),
        };
        for layer in layers.into_iter().take(MAX_SIGNATURES) {
            let signed = match annotation(&layer) {
                Some(signature) => of_payload(repository.blob(&layer, MAX_BYTES).await?, signature, digest),
                None if layer.media_type.starts_with(BUNDLE_TYPE) => {
                    of_bundle(&repository.blob(&layer, MAX_BYTES).await?, digest)
                }
                None => None,
            };
            let Some((message, signature)) = signed else { continue };
            is_signed = true;
            if let Some(key) = keys.iter().find(|key| key.has_signed(&message, &signature)) {
                return Ok(key);
            }
        }
    }
    let fault = if is_signed { "is signed by none of the trusted keys" } else { "has no signature" };
    Err(PullError::Unusable(format!("{digest} {fault}")))
}

fn annotation(layer: &OciDescriptor) -> Option<&str> {
    layer.annotations.as_ref()?.get(SIGNATURE).map(String::as_str)
}

fn decode(text: &str) -> Option<Vec<u8>> {
    base64::engine::general_purpose::STANDARD.decode(text).ok()
}

fn of_payload(payload: Vec<u8>, signature: &str, digest: &str) -> Option<Signed> {
    let critical = &serde_json::from_slice::<Value>(&payload).ok()?["critical"];
    let vouches = critical["type"] == PAYLOAD_TYPE && critical["image"]["docker-manifest-digest"] == digest;
    vouches.then_some((payload, decode(signature)?))
}

fn of_bundle(bundle: &[u8], digest: &str) -> Option<Signed> {
    let envelope = &serde_json::from_slice::<Value>(bundle).ok()?["dsseEnvelope"];
    let (kind, payload) = (envelope["payloadType"].as_str()?, decode(envelope["payload"].as_str()?)?);
    let (statement, (algorithm, hash)) = (serde_json::from_slice::<Value>(&payload).ok()?, digest.split_once(':')?);
    // An attestation by the same key, such as a failed scan, is no approval.
    let vouches = statement["predicateType"] == STATEMENT_TYPE
        && statement["subject"].as_array()?.iter().any(|subject| subject["digest"][algorithm] == hash);
    let message = [format!("DSSEv1 {} {kind} {} ", kind.len(), payload.len()).as_bytes(), &payload].concat();
    vouches.then_some((message, decode(envelope["signatures"][0]["sig"].as_str()?)?))
}
