//! Whom to trust, and the TLS configuration that follows from it.

use std::{path::Path, sync::Arc};

use aws_lc_rs::digest;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{self, WebPkiSupportedAlgorithms},
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::ParsedCertificate,
    sign::SingleCertAndKey,
};

use super::{
    Environment,
    error::Problem,
    material::Material,
    pem::{self, Facts, Identity, PemError},
};

pub(super) enum Trust {
    /// The system's authorities. The phrase names the setting that would replace them.
    System(String),
    Authority(Material),
    Anyone,
}

pub(super) fn server_name(text: &str) -> Option<ServerName<'static>> {
    ServerName::try_from(text.trim().trim_matches(['[', ']']).to_owned()).ok()
}

/// A TLS configuration without a client certificate.
#[derive(Clone)]
pub(super) struct Tls {
    config: Arc<ClientConfig>,
    pub authority_sha256: Option<String>,
}

impl Tls {
    /// Blocks while it reads files.
    pub fn new(trust: &Trust, environment: &Environment) -> Result<Self, Problem> {
        match trust {
            Trust::Anyone => Self::verifying(Anyone(algorithms()), None),
            Trust::System(setting) => {
                let verifier = Authorities::new(system_roots(environment));
                Self::verifying(
                    verifier.ok_or_else(|| Problem::NoSystemRoots(setting.clone()))?,
                    None,
                )
            }
            Trust::Authority(material) => {
                let verifier = material.read_pem(|bytes| {
                    Authorities::new(pem::certificates(bytes)?).ok_or(PemError::NoCertificate)
                })?;
                let sha256 = verifier.sha256();
                Self::verifying(verifier, Some(sha256))
            }
        }
    }

    /// For an https proxy. kubectl trusts it as it trusts the cluster; here the system's authorities count as well.
    pub fn for_proxy(trust: &Trust, environment: &Environment) -> Result<Self, Problem> {
        let Trust::Authority(material) = trust else {
            return Self::new(trust, environment);
        };
        let verifier = material.read_pem(|bytes| {
            Authorities::new([pem::certificates(bytes)?, system_roots(environment)].concat())
                .ok_or(PemError::NoCertificate)
        })?;
        Self::verifying(verifier, None)
    }

    fn verifying(
        verifier: impl ServerCertVerifier + 'static,
        authority_sha256: Option<String>,
    ) -> Result<Self, Problem> {
        let config =
            ClientConfig::builder_with_provider(Arc::new(crypto::aws_lc_rs::default_provider()))
                .with_safe_default_protocol_versions()
                .map_err(Problem::Tls)?
                .dangerous()
                .with_custom_certificate_verifier(Arc::new(verifier))
                .with_no_client_auth();
        Ok(Self {
            config: Arc::new(config),
            authority_sha256,
        })
    }

    pub fn presenting(&self, identity: Option<&Identity>) -> Arc<ClientConfig> {
        let Some(identity) = identity else {
            return Arc::clone(&self.config);
        };
        let mut config = ClientConfig::clone(&self.config);
        config.client_auth_cert_resolver =
            Arc::new(SingleCertAndKey::from(Arc::clone(&identity.certified)));
        // A session resumed from an earlier certificate would keep that certificate.
        config.resumption = rustls::client::Resumption::default();
        Arc::new(config)
    }
}

fn algorithms() -> WebPkiSupportedAlgorithms {
    crypto::aws_lc_rs::default_provider().signature_verification_algorithms
}

fn system_roots(environment: &Environment) -> Vec<CertificateDer<'static>> {
    let variable = |name| environment.get(name).filter(|value| !value.is_empty());
    let (file, folders) = (
        variable("SSL_CERT_FILE").map(Path::new),
        variable("SSL_CERT_DIR"),
    );
    if file.is_none() && folders.is_none() {
        return rustls_native_certs::load_native_certs().certs;
    }
    let mut roots = rustls_native_certs::load_certs_from_paths(file, None).certs;
    for folder in folders.into_iter().flat_map(std::env::split_paths) {
        roots.extend(rustls_native_certs::load_certs_from_paths(None, Some(&folder)).certs);
    }
    roots
}

/// The usual verification, with one addition from Go: a certificate that is itself among the trusted ones needs no
/// issuer and may be marked as a CA. Its name and dates are still checked.
#[derive(Debug)]
struct Authorities {
    certificates: Vec<CertificateDer<'static>>,
    roots: RootCertStore,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Authorities {
    fn new(mut certificates: Vec<CertificateDer<'static>>) -> Option<Self> {
        certificates.sort_by(|a, b| a.as_ref().cmp(b.as_ref()));
        certificates.dedup();
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates.iter().cloned());
        (!roots.is_empty()).then_some(Self {
            certificates,
            roots,
            algorithms: algorithms(),
        })
    }

    fn sha256(&self) -> String {
        let mut sha256 = digest::Context::new(&digest::SHA256);
        self.certificates
            .iter()
            .for_each(|certificate| sha256.update(certificate));
        hex::encode(sha256.finish())
    }
}

impl ServerCertVerifier for Authorities {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let parsed = ParsedCertificate::try_from(leaf)?;
        if self
            .certificates
            .iter()
            .any(|trusted| trusted.as_ref() == leaf.as_ref())
        {
            let facts = Facts::of(leaf).ok_or(CertificateError::BadEncoding)?;
            let now = i64::try_from(now.as_secs()).unwrap_or(i64::MAX);
            if now < facts.not_before.as_second() {
                return Err(CertificateError::NotValidYet.into());
            }
            if now > facts.not_after.as_second() {
                return Err(CertificateError::Expired.into());
            }
        } else {
            verify_server_cert_signed_by_trust_anchor(
                &parsed,
                &self.roots,
                intermediates,
                now,
                self.algorithms.all,
            )?;
        }
        verify_server_name(&parsed, name)?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, leaf, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, leaf, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

/// For `insecure`. A signature by a key that nobody vouches for proves nothing, and checking it would refuse the
/// X.509 v1 certificates that this setting is often used for.
#[derive(Debug)]
struct Anyone(WebPkiSupportedAlgorithms);

impl ServerCertVerifier for Anyone {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
