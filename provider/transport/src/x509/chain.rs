//! Several certificates in PEM, such as a server's with its intermediates.

use super::Certificate;
use jiff::Timestamp;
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

/// Why a server could not present some [`Certificates`].
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each variant's message says what it is")]
pub enum BadChain {
    #[error(
        "{0:?} is followed by {1:?}, which did not sign it. Put the server's certificate first, and then each one's issuer."
    )]
    Order(String, String),
    #[error("{0:?} expired at {1}.")]
    Expired(String, Timestamp),
    #[error("{0:?} is not valid until {1}.")]
    NotYetValid(String, Timestamp),
}

impl Certificates {
    /// Fails unless each certificate is signed by the next.
    pub fn check_order(&self) -> Result<(), BadChain> {
        let mut pairs = self.iter().zip(&self.rest);
        match pairs.find(|(certificate, next)| !certificate.is_signed_by(next)) {
            Some((first, next)) => {
                Err(BadChain::Order(first.subject.clone(), next.subject.clone()))
            }
            None => Ok(()),
        }
    }

    /// Fails unless all are valid now.
    pub fn check_dates(&self) -> Result<(), BadChain> {
        let now = Timestamp::now();
        for it in self.iter() {
            if it.not_after < now {
                return Err(BadChain::Expired(it.subject.clone(), it.not_after));
            }
            if it.not_before > now {
                return Err(BadChain::NotYetValid(it.subject.clone(), it.not_before));
            }
        }
        Ok(())
    }

    /// When the first of them expires.
    pub fn not_after(&self) -> Timestamp {
        let ends = self.rest.iter().map(|issuer| issuer.not_after);
        ends.fold(self.first.not_after, Ord::min)
    }

    /// Whether one of them has expired, or will within two weeks.
    pub fn expires_soon(&self) -> bool {
        self.not_after().duration_since(Timestamp::now())
            < jiff::SignedDuration::from_hours(14 * 24)
    }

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
