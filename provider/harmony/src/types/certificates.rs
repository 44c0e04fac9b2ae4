//! X.509 certificates in PEM.

use base64::Engine;
use jiff::Timestamp;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use std::fmt;
use std::str::FromStr;
use x509_parser::prelude::{FromDer, GeneralName, X509Certificate};

/// One certificate.
#[derive(Clone, Debug, PartialEq)]
pub struct Certificate {
    der: Vec<u8>,
    /// Its subject, for people.
    pub subject: String,
    /// Its issuer, for people.
    pub issuer: String,
    /// The DNS names that it is for.
    pub names: Vec<String>,
    /// Its SubjectPublicKeyInfo.
    pub public_key: Vec<u8>,
    /// When it becomes valid.
    pub not_before: Timestamp,
    /// When it expires.
    pub not_after: Timestamp,
}

impl Certificate {
    /// `None` if the bytes are no certificate.
    pub fn from_der(der: &[u8]) -> Option<Self> {
        let (_, parsed) = X509Certificate::from_der(der).ok()?;
        let names = parsed
            .subject_alternative_name()
            .ok()?
            .into_iter()
            .flat_map(|names| &names.value.general_names);
        let dns = |name: &GeneralName<'_>| {
            if let GeneralName::DNSName(name) = name {
                Some(name.to_lowercase())
            } else {
                None
            }
        };
        let moment = |time: x509_parser::time::ASN1Time| {
            Timestamp::from_second(time.timestamp()).unwrap_or(Timestamp::MAX)
        };
        Some(Self {
            der: der.to_vec(),
            subject: parsed.subject().to_string(),
            issuer: parsed.issuer().to_string(),
            names: names.filter_map(dns).collect(),
            public_key: parsed.public_key().raw.to_vec(),
            not_before: moment(parsed.validity().not_before),
            not_after: moment(parsed.validity().not_after),
        })
    }

    /// Those that can be read in any text, such as a bundle with comments.
    pub fn all_in(text: &str) -> Vec<Self> {
        CertificateDer::pem_slice_iter(text.as_bytes())
            .filter_map(|der| Self::from_der(&der.ok()?))
            .collect()
    }

    /// Whether `issuer` is a CA and has signed it.
    pub fn is_signed_by(&self, issuer: &Self) -> bool {
        let parsed = X509Certificate::from_der(&self.der)
            .ok()
            .zip(X509Certificate::from_der(&issuer.der).ok());
        parsed.is_some_and(|((_, ours), (_, theirs))| {
            self.issuer == issuer.subject
                && theirs.is_ca()
                && ours.verify_signature(Some(theirs.public_key())).is_ok()
        })
    }

    /// In PEM's usual spelling, with a line break at the end.
    pub fn pem(&self) -> String {
        let lines = self
            .der
            .chunks(48)
            .map(|line| base64::engine::general_purpose::STANDARD.encode(line) + "\n");
        format!(
            "-----BEGIN CERTIFICATE-----\n{}-----END CERTIFICATE-----\n",
            lines.collect::<String>()
        )
    }
}

/// PEM text with one certificate or more, and no key.
#[derive(Clone, Debug)]
pub struct Certificates {
    text: String,
    /// The first.
    pub first: Certificate,
    /// The others, in order.
    pub rest: Vec<Certificate>,
}

/// Text that is not [`Certificates`].
#[derive(Debug, thiserror::Error)]
pub enum BadCertificates {
    #[error(
        "It holds a private key, which would enter the state. Give only the certificates here."
    )]
    Key,
    #[error(
        "It holds no \"-----BEGIN CERTIFICATE-----\". Give the PEM text itself, not base64 of it or a file's name."
    )]
    NotPem,
    #[error("Certificate {0} in it is damaged or cut short.")]
    Damaged(usize),
}

impl Certificates {
    /// All, in order.
    pub fn iter(&self) -> impl Iterator<Item = &Certificate> {
        [&self.first].into_iter().chain(&self.rest)
    }

    /// Without comments, carriage returns or anything else that a strict reader stumbles on.
    pub fn pem(&self) -> String {
        self.iter().map(Certificate::pem).collect()
    }
}

impl FromStr for Certificates {
    type Err = BadCertificates;
    fn from_str(text: &str) -> Result<Self, BadCertificates> {
        if text.contains("PRIVATE KEY-----") {
            return Err(BadCertificates::Key);
        }
        // Files that were joined may lack the line break between them.
        let blocks = text
            .split("-----BEGIN CERTIFICATE-----")
            .skip(1)
            .enumerate()
            .map(|(index, block)| {
                let encoded: Option<String> = block
                    .split_once("-----END CERTIFICATE-----")
                    .map(|(body, _)| body.split_whitespace().collect());
                let der = encoded.and_then(|encoded| {
                    base64::engine::general_purpose::STANDARD
                        .decode(encoded)
                        .ok()
                });
                der.and_then(|der| Certificate::from_der(&der))
                    .ok_or(BadCertificates::Damaged(index + 1))
            });
        let mut all = blocks.collect::<Result<Vec<_>, _>>()?.into_iter();
        Ok(Self {
            text: text.to_owned(),
            first: all.next().ok_or(BadCertificates::NotPem)?,
            rest: all.collect(),
        })
    }
}

impl fmt::Display for Certificates {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}
