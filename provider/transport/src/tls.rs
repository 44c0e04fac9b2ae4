//! Which servers a client trusts.

use crate::lock;
use crate::x509::Certificate;
use aws_lc_rs::digest::{SHA256, digest};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, CryptoProvider};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
};
use std::sync::{Arc, Mutex};

/// What a server's certificate must be.
#[derive(Debug)]
pub enum Trust {
    /// Any certificate. This is the setting `insecure`.
    Anyone,
    /// The one certificate with this SHA-256, in lower-case hex, whatever its names and dates.
    Fingerprint(String),
    /// A certificate that these authorities vouch for.
    Authorities(Authorities),
}

/// Trusted certificates. As in Go, a server may present one of these itself: it then needs no
/// issuer and may be marked as a CA, but its name and dates are still checked.
#[derive(Debug)]
pub struct Authorities {
    certificates: Vec<CertificateDer<'static>>,
    roots: RootCertStore,
    /// The name to expect in place of the host's.
    pub server_name: Option<ServerName<'static>>,
    /// Whether a server that presents one of these certificates is accepted whatever its dates and
    /// its host, as by fingerprint. A `server_name` must still match.
    pub pins_certificates: bool,
}

impl Authorities {
    /// Trusts `certificates`, and no others.
    pub fn new(certificates: impl IntoIterator<Item = CertificateDer<'static>>) -> Self {
        let mut certificates = Vec::from_iter(certificates);
        certificates.sort_by(|a, b| a.as_ref().cmp(b.as_ref()));
        certificates.dedup();
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates.iter().cloned());
        Self {
            certificates,
            roots,
            server_name: None,
            pins_certificates: false,
        }
    }

    /// Trusts the system's authorities. Blocks while it reads them.
    pub fn of_system() -> Self {
        Self::new(rustls_native_certs::load_native_certs().certs)
    }

    /// Whether none of the certificates can serve as an authority.
    pub fn is_empty(&self) -> bool {
        self.roots.is_empty()
    }

    /// The SHA-256 of all the certificates in hex. Their order and repeats do not change it.
    pub fn sha256(&self) -> String {
        let encodings: Vec<&[u8]> = self.certificates.iter().map(AsRef::as_ref).collect();
        sha256(&encodings.concat())
    }

    fn verify(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        now: UnixTime,
        crypto: &CryptoProvider,
    ) -> Result<(), Error> {
        let is_listed = self.certificates.iter().any(|listed| listed == leaf);
        let is_pinned = is_listed && self.pins_certificates;
        if is_pinned && self.server_name.is_none() {
            return Ok(());
        }
        let parsed = ParsedCertificate::try_from(leaf)?;
        if !is_listed {
            verify_server_cert_signed_by_trust_anchor(
                &parsed,
                &self.roots,
                intermediates,
                now,
                crypto.signature_verification_algorithms.all,
            )?;
        } else if !is_pinned {
            verify_dates(leaf, now)?;
        }
        verify_server_name(&parsed, self.server_name.as_ref().unwrap_or(host))
    }
}

fn verify_dates(der: &[u8], now: UnixTime) -> Result<(), CertificateError> {
    let certificate = Certificate::from_der(der).ok_or(CertificateError::BadEncoding)?;
    let now = i64::try_from(now.as_secs()).unwrap_or(i64::MAX);
    if now < certificate.not_before.as_second() {
        Err(CertificateError::NotValidYet)
    } else if now > certificate.not_after.as_second() {
        Err(CertificateError::Expired)
    } else {
        Ok(())
    }
}

fn sha256(bytes: &[u8]) -> String {
    hex::encode(digest(&SHA256, bytes))
}

/// The certificate that a server presented.
#[derive(Clone, Debug, Default)]
pub struct Presented {
    /// Its SHA-256 in hex. Empty before the first handshake.
    pub sha256: String,
    /// Why it was refused, if it was.
    pub refusal: Option<Error>,
}

/// Enforces a [`Trust`], and remembers the certificate of the latest handshake.
#[derive(Debug)]
pub struct Verifier {
    trust: Trust,
    crypto: Arc<CryptoProvider>,
    presented: Mutex<Presented>,
}

impl Verifier {
    /// A verifier for `trust`.
    pub fn new(trust: Trust) -> Arc<Self> {
        Arc::new(Self {
            trust,
            crypto: Arc::new(crypto::aws_lc_rs::default_provider()),
            presented: Mutex::default(),
        })
    }

    /// A client configuration that uses this verifier and presents no certificate.
    pub fn client_config(self: &Arc<Self>) -> Result<ClientConfig, Error> {
        Ok(ClientConfig::builder_with_provider(self.crypto.clone())
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(self.clone())
            .with_no_client_auth())
    }

    /// What this verifier enforces.
    pub fn trust(&self) -> &Trust {
        &self.trust
    }

    /// The certificate of the latest handshake.
    pub fn presented(&self) -> Presented {
        lock(&self.presented).clone()
    }

    /// A signature by a key that nobody vouches for proves nothing, and checking it would refuse
    /// the X.509 v1 certificates that `insecure` is often set for.
    fn skips_signatures(&self) -> bool {
        matches!(self.trust, Trust::Anyone)
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let sha256 = sha256(leaf);
        let verdict = match &self.trust {
            Trust::Anyone => Ok(()),
            Trust::Fingerprint(expected) if *expected == sha256 => Ok(()),
            Trust::Fingerprint(_) => Err(CertificateError::UnknownIssuer.into()),
            Trust::Authorities(authorities) => {
                authorities.verify(leaf, intermediates, host, now, &self.crypto)
            }
        };
        let refusal = verdict.clone().err();
        *lock(&self.presented) = Presented { sha256, refusal };
        verdict.map(|()| ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        if self.skips_signatures() {
            return Ok(HandshakeSignatureValid::assertion());
        }
        let algorithms = &self.crypto.signature_verification_algorithms;
        crypto::verify_tls12_signature(message, leaf, signature, algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        if self.skips_signatures() {
            return Ok(HandshakeSignatureValid::assertion());
        }
        let algorithms = &self.crypto.signature_verification_algorithms;
        crypto::verify_tls13_signature(message, leaf, signature, algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        let algorithms = &self.crypto.signature_verification_algorithms;
        algorithms.supported_schemes()
    }
}
