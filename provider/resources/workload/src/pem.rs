//! X.509 certificates in PEM.

pub use harmony_transport::x509::{Certificate, Weakness};
use std::fmt;
use std::str::FromStr;

const BEGIN: &str = "-----BEGIN CERTIFICATE-----";

/// PEM text with one certificate or more, and no key.
#[derive(Clone, Debug)]
pub struct Certificates {
    text: String,
    /// The first certificate.
    pub first: Certificate,
    /// The others, in order.
    pub rest: Vec<Certificate>,
}

/// Text that is not [`Certificates`].
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each variant's message says what it is")]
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
    /// All certificates, in order.
    pub fn iter(&self) -> impl Iterator<Item = &Certificate> {
        [&self.first].into_iter().chain(&self.rest)
    }

    /// The certificates without comments, carriage returns or anything else that a strict reader refuses.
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
        // Each block is read on its own, so that an error can say which one is damaged.
        let blocks = text.split(BEGIN).enumerate().skip(1).map(|(number, rest)| {
            Certificate::from_pem(&format!("{BEGIN}{rest}")).ok_or(BadCertificates::Damaged(number))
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
