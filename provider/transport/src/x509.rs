//! Certificates and private keys, in DER and PEM.

mod chain;

pub use chain::{BadCertificates, BadChain, Certificates};

use jiff::Timestamp;
use pem::{EncodeConfig, LineEnding, Pem};
use rustls::crypto::aws_lc_rs::sign::any_supported_type;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use x509_parser::prelude::{ASN1Time, FromDer, GeneralName, X509Certificate};
use x509_parser::public_key::PublicKey;

/// The signature algorithms that OpenSSL 3 refuses, by their object identifiers, each with its hash.
const WEAK_SIGNATURES: [(&str, &str); 6] = [
    ("1.2.840.113549.1.1.2", "MD2"),
    ("1.2.840.113549.1.1.4", "MD5"),
    ("1.2.840.113549.1.1.5", "SHA-1"),
    ("1.3.14.3.2.29", "SHA-1"),
    ("1.2.840.10040.4.3", "SHA-1"),
    ("1.2.840.10045.4.1", "SHA-1"),
];
const LEAST_RSA_BITS: usize = 2048;

/// Why OpenSSL 3 does not load a certificate. It displays as said of OKD's router.
#[derive(Debug, thiserror::Error)]
#[error("{}", self.explain("OKD's router"))]
pub enum Weakness {
    /// Its subject, and the hash that it is signed with.
    Signature(String, &'static str),
    /// Its subject, and the bits of its RSA key.
    Key(String, usize),
}

impl Weakness {
    /// What is wrong, for a `server` that is built on OpenSSL 3.
    pub fn explain(&self, server: &str) -> String {
        match self {
            Self::Signature(subject, hash) => format!(
                "{subject:?} is signed with {hash}, which {server} does not support. Have it signed with SHA-256."
            ),
            Self::Key(subject, bits) => format!(
                "{subject:?} has an RSA key of {bits} bits, and {server} needs {LEAST_RSA_BITS} or more."
            ),
        }
    }
}

/// One certificate, of any X.509 version.
#[derive(Clone, Debug, PartialEq)]
pub struct Certificate {
    /// Its encoding.
    pub der: CertificateDer<'static>,
    /// Its subject, for people.
    pub subject: String,
    /// Its issuer, for people.
    pub issuer: String,
    /// The DNS names that it is for, in lower case.
    pub names: Vec<String>,
    /// Its SubjectPublicKeyInfo.
    pub public_key: Vec<u8>,
    /// When it becomes valid.
    pub not_before: Timestamp,
    /// When it expires.
    pub not_after: Timestamp,
}

impl Certificate {
    /// Returns `None` if the bytes are not a certificate.
    pub fn from_der(der: &[u8]) -> Option<Self> {
        let (_, parsed) = X509Certificate::from_der(der).ok()?;
        let extension = parsed.subject_alternative_name().unwrap_or_default();
        let names = extension
            .iter()
            .flat_map(|extension| &extension.value.general_names)
            .filter_map(|name| match name {
                GeneralName::DNSName(name) => Some(name.to_lowercase()),
                _ => None,
            });
        // "No expiry" is written as the last second of 9999, which is past jiff's range.
        let timestamp =
            |time: ASN1Time| Timestamp::from_second(time.timestamp()).unwrap_or(Timestamp::MAX);
        Some(Self {
            der: der.to_vec().into(),
            subject: parsed.subject().to_string(),
            issuer: parsed.issuer().to_string(),
            names: names.collect(),
            public_key: parsed.public_key().raw.to_vec(),
            not_before: timestamp(parsed.validity().not_before),
            not_after: timestamp(parsed.validity().not_after),
        })
    }

    /// Reads the first PEM block of `text`. Returns `None` if that is not a whole certificate.
    pub fn from_pem(text: &str) -> Option<Self> {
        Self::from_der(pem::parse(trim_lines(text)).ok()?.contents())
    }

    /// Reads a bundle as Go does: comments, other blocks and damaged certificates are skipped.
    pub fn all_in(text: &str) -> Vec<Self> {
        CertificateDer::pem_slice_iter(trim_lines(text).as_bytes())
            .filter_map(|der| Self::from_der(&der.ok()?))
            .collect()
    }

    /// Whether `issuer` is a CA and has signed this certificate.
    pub fn is_signed_by(&self, issuer: &Self) -> bool {
        let (Ok((_, ours)), Ok((_, theirs))) = (
            X509Certificate::from_der(&self.der),
            X509Certificate::from_der(&issuer.der),
        ) else {
            return false;
        };
        self.issuer == issuer.subject
            && theirs.is_ca()
            && ours.verify_signature(Some(theirs.public_key())).is_ok()
    }

    /// Whether one of its names is `host`, or a wildcard for it.
    pub fn covers(&self, host: &str) -> bool {
        let wildcard = host
            .split_once('.')
            .map(|(_, domain)| format!("*.{domain}"));
        self.names
            .iter()
            .any(|name| name == host || Some(name) == wildcard.as_ref())
    }

    /// Whether `key` is its private key; `None` for a type or size of key that cannot be checked.
    pub fn has_key(&self, key: &PrivateKeyDer<'_>) -> Option<bool> {
        Some(*any_supported_type(key).ok()?.public_key()? == self.public_key)
    }

    /// A weak signature does not count on a self-signed certificate, since nobody verifies that.
    pub fn weakness(&self) -> Option<Weakness> {
        let (_, parsed) = X509Certificate::from_der(&self.der).ok()?;
        let algorithm = parsed.signature_algorithm.algorithm.to_id_string();
        if self.issuer != self.subject
            && let Some((_, hash)) = WEAK_SIGNATURES.iter().find(|(id, _)| *id == algorithm)
        {
            return Some(Weakness::Signature(self.subject.clone(), hash));
        }
        match parsed.public_key().parsed() {
            Ok(PublicKey::RSA(key)) if key.key_size() < LEAST_RSA_BITS => {
                Some(Weakness::Key(self.subject.clone(), key.key_size()))
            }
            _ => None,
        }
    }

    /// Whether its key is an Ed25519 key.
    pub fn is_ed25519(&self) -> bool {
        X509Certificate::from_der(&self.der).is_ok_and(|(_, parsed)| {
            parsed.public_key().algorithm.algorithm == x509_parser::oid_registry::OID_SIG_ED25519
        })
    }

    /// The certificate as [`to_pem`] writes it.
    pub fn pem(&self) -> String {
        to_pem("CERTIFICATE", &self.der)
    }
}

/// Reads the first unencrypted private key in PEM text.
pub fn private_key(text: &str) -> Option<PrivateKeyDer<'static>> {
    let labelled = PrivateKeyDer::from_pem_slice(trim_lines(text).as_bytes()).ok()?;
    // Go ignores the block's label, so some tools write PKCS#8 under "RSA PRIVATE KEY".
    PrivateKeyDer::try_from(labelled.secret_der().to_vec()).ok()
}

/// Writes a private key in PEM, under the label of its format.
pub fn private_key_pem(key: &PrivateKeyDer<'_>) -> String {
    let label = match key {
        PrivateKeyDer::Pkcs1(_) => "RSA PRIVATE KEY",
        PrivateKeyDer::Sec1(_) => "EC PRIVATE KEY",
        _ => "PRIVATE KEY",
    };
    to_pem(label, key.secret_der())
}

/// Writes one PEM block, in lines of 64 characters that each end with LF.
pub fn to_pem(label: &str, der: &[u8]) -> String {
    let config = EncodeConfig::new().set_line_ending(LineEnding::LF);
    pem::encode_config(&Pem::new(label, der), config)
}

/// Drops the byte order mark, indentation and blank lines that an editor or a heredoc leaves.
fn trim_lines(text: &str) -> String {
    text.trim_start_matches('\u{feff}')
        .lines()
        .map(str::trim)
        .filter(|line| !line.is_empty())
        .flat_map(|line| [line, "\n"])
        .collect()
}
