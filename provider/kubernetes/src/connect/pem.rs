//! Certificates and keys in PEM.

use std::sync::Arc;

use harmony_transport::x509::{self, Certificate};
use jiff::Timestamp;
use rustls::{crypto::aws_lc_rs::sign::any_supported_type, sign::CertifiedKey};

use super::text;

#[derive(Debug, thiserror::Error)]
pub(super) enum PemError {
    #[error(
        "holds no certificate. Give one in PEM, starting with -----BEGIN CERTIFICATE-----. If it is still in base64, decode it, as with base64decode()"
    )]
    NoCertificate,
    #[error(
        "holds no private key. Give one in PEM, as PKCS#1, SEC1 or PKCS#8. If it is still in base64, decode it, as with base64decode()"
    )]
    NoKey,
    #[error("holds a key with a passphrase. Decrypt it first")]
    Encrypted,
    #[error(
        "holds an unsupported key. Use RSA of 2048 to 8192 bits, ECDSA on P-256, P-384 or P-521, or Ed25519"
    )]
    Unsupported,
    #[error(
        "is not the key of the client certificate. Give the key that the certificate was issued for"
    )]
    Mismatch,
}

/// Returns at least one certificate.
pub(super) fn certificates(bytes: &[u8]) -> Result<Vec<Certificate>, PemError> {
    let found = Certificate::all_in(&text::decode(bytes));
    if found.is_empty() {
        return Err(PemError::NoCertificate);
    }
    Ok(found)
}

/// A client certificate with its key.
#[derive(Clone)]
pub(super) struct Identity {
    pub certified: Arc<CertifiedKey>,
    pub not_after: Timestamp,
}

impl Identity {
    /// Checks that `key` is the key of the first certificate in `chain`.
    pub fn new(chain: Vec<Certificate>, key: &[u8]) -> Result<Self, PemError> {
        let text = text::decode(key);
        let key = match x509::private_key(&text) {
            Some(key) => any_supported_type(&key).map_err(|_| PemError::Unsupported)?,
            None if text.contains("ENCRYPTED") => return Err(PemError::Encrypted),
            None => return Err(PemError::NoKey),
        };
        // rustls has this comparison too, but it refuses the X.509 v1 certificates that `openssl x509 -req` writes.
        let leaf = chain.first().ok_or(PemError::NoCertificate)?;
        if key
            .public_key()
            .is_some_and(|public| *public != leaf.public_key)
        {
            return Err(PemError::Mismatch);
        }
        let not_after = leaf.not_after;
        let chain = chain
            .into_iter()
            .map(|certificate| certificate.der)
            .collect();
        Ok(Self {
            certified: Arc::new(CertifiedKey::new(chain, key)),
            not_after,
        })
    }
}

impl PartialEq for Identity {
    fn eq(&self, other: &Self) -> bool {
        self.certified.cert == other.certified.cert
    }
}
