//! The public keys that modules may be signed by.

use aws_lc_rs::digest::{SHA256, digest};
use aws_lc_rs::signature::{self, ParsedPublicKey, VerificationAlgorithm};
use rustls_pki_types::SubjectPublicKeyInfoDer;
use rustls_pki_types::pem::PemObject;

/// What cosign signs with, for its own keys and those of AWS KMS.
const ALGORITHMS: [&dyn VerificationAlgorithm; 4] = [
    &signature::ECDSA_P256_SHA256_ASN1,
    &signature::ECDSA_P384_SHA256_ASN1,
    &signature::ECDSA_P384_SHA384_ASN1,
    &signature::RSA_PKCS1_2048_8192_SHA256,
];

pub struct Key {
    /// The SHA-256 of its DER form, in hex.
    pub fingerprint: String,
    verifiers: Vec<ParsedPublicKey>,
}

impl Key {
    /// Every public key in the text. There must be one.
    pub fn from_pem(text: &str) -> Result<Vec<Self>, String> {
        let found = SubjectPublicKeyInfoDer::pem_slice_iter(text.as_bytes());
        let keys: Vec<Self> =
            found.map(|der| Self::new(&der.map_err(|error| error.to_string())?)).collect::<Result<_, _>>()?;
        if keys.is_empty() { Err("it holds no PUBLIC KEY".into()) } else { Ok(keys) }
    }

    fn new(der: &[u8]) -> Result<Self, String> {
        let verifiers: Vec<_> =
            ALGORITHMS.iter().filter_map(|&algorithm| ParsedPublicKey::new(algorithm, der).ok()).collect();
        if verifiers.is_empty() {
            return Err("it holds a key that is not ECDSA P-256, ECDSA P-384 or RSA".into());
        }
        Ok(Self { fingerprint: hex::encode(digest(&SHA256, der)), verifiers })
    }

    pub(crate) fn has_signed(&self, message: &[u8], signature: &[u8]) -> bool {
        self.verifiers.iter().any(|verifier| verifier.verify_sig(message, signature).is_ok())
    }
}
