//! Certificates and keys in PEM.

use std::sync::Arc;

use jiff::Timestamp;
use rustls::{
    crypto::aws_lc_rs::sign::any_supported_type,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::CertifiedKey,
};
use yasna::{ASN1Result, BERReader, Tag};

use super::text;

#[derive(Debug, thiserror::Error)]
pub(super) enum PemError {
    #[error("holds no certificate. Give one in PEM, starting with -----BEGIN CERTIFICATE-----")]
    NoCertificate,
    #[error("holds no private key. Give one in PEM, as PKCS#1, SEC1 or PKCS#8")]
    NoKey,
    #[error(
        "holds PEM that is still encoded in base64. Decode it once more, as with base64decode()"
    )]
    Encoded,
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

/// Drops the indentation that a heredoc leaves.
fn tidy(bytes: &[u8]) -> String {
    text::decode(bytes)
        .lines()
        .flat_map(|line| [line.trim(), "\n"])
        .collect()
}

fn encoded_or(text: &str, otherwise: PemError) -> PemError {
    let is_encoded =
        text::from_base64(text).is_some_and(|bytes| text::decode(&bytes).contains("-----BEGIN"));
    if is_encoded {
        PemError::Encoded
    } else {
        otherwise
    }
}

/// At least one certificate. Other blocks, damaged ones and text between them are skipped, as Go skips them.
pub(super) fn certificates(bytes: &[u8]) -> Result<Vec<CertificateDer<'static>>, PemError> {
    let text = tidy(bytes);
    let mut found: Vec<_> = CertificateDer::pem_slice_iter(text.as_bytes())
        .flatten()
        .collect();
    found.retain(|certificate| Facts::of(certificate).is_some());
    if found.is_empty() {
        Err(encoded_or(&text, PemError::NoCertificate))
    } else {
        Ok(found)
    }
}

/// A client certificate with its key.
#[derive(Clone)]
pub(super) struct Identity {
    pub certified: Arc<CertifiedKey>,
    pub not_after: Timestamp,
}

impl Identity {
    pub fn new(chain: Vec<CertificateDer<'static>>, key: &[u8]) -> Result<Self, PemError> {
        let text = tidy(key);
        let Ok(labelled) = PrivateKeyDer::from_pem_slice(text.as_bytes()) else {
            let is_encrypted = text.contains("ENCRYPTED");
            return Err(if is_encrypted {
                PemError::Encrypted
            } else {
                encoded_or(&text, PemError::NoKey)
            });
        };
        // Go ignores the block's label, so tools get away with PKCS#8 under "RSA PRIVATE KEY".
        let key = PrivateKeyDer::try_from(labelled.secret_der()).map_err(|_| PemError::NoKey)?;
        let key = any_supported_type(&key).map_err(|_| PemError::Unsupported)?;

        // rustls has this comparison too, but it refuses the X.509 v1 certificates that `openssl x509 -req` writes.
        let facts = chain
            .first()
            .and_then(|leaf| Facts::of(leaf))
            .ok_or(PemError::NoCertificate)?;
        if key
            .public_key()
            .is_some_and(|public| public.as_ref() != facts.public_key)
        {
            return Err(PemError::Mismatch);
        }
        Ok(Self {
            certified: Arc::new(CertifiedKey::new(chain, key)),
            not_after: facts.not_after,
        })
    }
}

impl PartialEq for Identity {
    fn eq(&self, other: &Self) -> bool {
        self.certified.cert == other.certified.cert
    }
}

/// The parts of a certificate of any X.509 version that rustls does not expose.
pub(super) struct Facts {
    pub not_before: Timestamp,
    pub not_after: Timestamp,
    public_key: Vec<u8>,
}

impl Facts {
    pub fn of(certificate: &[u8]) -> Option<Self> {
        let signed = elements(certificate)?.into_iter().next()?;
        let fields = elements(&signed)?;
        let has_version = yasna::parse_ber(fields.first()?, |field| field.read_tagged_der())
            .ok()?
            .tag()
            == Tag::context(0);
        let [
            _serial,
            _algorithm,
            _issuer,
            validity,
            _subject,
            public_key,
            ..,
        ] = &fields[usize::from(has_version)..]
        else {
            return None;
        };
        let [not_before, not_after] = &elements(validity)?[..] else {
            return None;
        };
        Some(Self {
            not_before: time(not_before)?,
            not_after: time(not_after)?,
            public_key: public_key.clone(),
        })
    }
}

fn elements(sequence: &[u8]) -> Option<Vec<Vec<u8>>> {
    yasna::parse_ber(sequence, |reader| {
        reader.collect_sequence_of(|element| element.read_der())
    })
    .ok()
}

fn time(der: &[u8]) -> Option<Timestamp> {
    fn seconds(reader: BERReader<'_, '_>) -> ASN1Result<i64> {
        if reader.lookahead_tag()? == yasna::tags::TAG_UTCTIME {
            Ok(reader.read_utctime()?.datetime().unix_timestamp())
        } else {
            Ok(reader.read_generalized_time()?.datetime().unix_timestamp())
        }
    }
    // "No expiry" is written as the last second of 9999, which is past jiff's range.
    Some(Timestamp::from_second(yasna::parse_ber(der, seconds).ok()?).unwrap_or(Timestamp::MAX))
}
