//! Trusting a firewall, whose certificate is most often self-signed and for a name that nobody uses.

use crate::settings::{SettingError, Settings, wrong};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
};
use std::sync::{Arc, Mutex};

#[derive(Debug)]
pub(crate) enum Trust {
    Anything,
    /// The SHA-256 of the one certificate.
    Pin(String),
    /// These authorities or, if there are none, the system's; and the name to expect instead of the URL's.
    Authorities(Vec<CertificateDer<'static>>, Option<ServerName<'static>>),
}

impl Trust {
    pub fn from(settings: &Settings) -> Result<Self, SettingError> {
        let by_authority = settings.ca_certificate.is_some() || settings.tls_server_name.is_some();
        match (&settings.certificate_sha256, settings.insecure) {
            (Some(_), true) => Err(wrong(
                "insecure",
                "Set either `insecure` or `certificate_sha256`.",
            )),
            (Some(_), _) | (_, true) if by_authority => Err(wrong(
                if settings.insecure {
                    "insecure"
                } else {
                    "certificate_sha256"
                },
                "`ca_certificate` and `tls_server_name` do not go with `certificate_sha256` or `insecure`.",
            )),
            (_, true) => Ok(Self::Anything),
            (Some(pin), _) => {
                // As openssl and the browsers print it.
                let digits = pin
                    .rsplit('=')
                    .next()
                    .unwrap_or_default()
                    .replace([':', ' ', '\n', '\r'], "")
                    .to_lowercase();
                let is_digest = hex::decode(&digits).is_ok_and(|bytes| bytes.len() == 32);
                is_digest.then_some(Self::Pin(digits)).ok_or_else(|| {
                    wrong(
                        "certificate_sha256",
                        "`certificate_sha256` must be 64 hexadecimal digits, with or without colons.",
                    )
                })
            }
            (None, false) => {
                let name = settings
                    .tls_server_name
                    .clone()
                    .map(ServerName::try_from)
                    .transpose();
                let name = name.map_err(|_| {
                    wrong("tls_server_name", "`tls_server_name` is not a host name.")
                })?;
                Ok(Self::Authorities(
                    settings
                        .ca_certificate
                        .as_deref()
                        .map(certificates)
                        .transpose()?
                        .unwrap_or_default(),
                    name,
                ))
            }
        }
    }
}

fn certificates(pem: &str) -> Result<Vec<CertificateDer<'static>>, SettingError> {
    // An indented heredoc, or a file from Windows.
    let pem: String = pem
        .trim_start_matches('\u{feff}')
        .lines()
        .flat_map(|line| [line.trim(), "\n"])
        .collect();
    let found = CertificateDer::pem_slice_iter(pem.as_bytes())
        .collect::<Result<Vec<_>, _>>()
        .ok();
    found.filter(|found| !found.is_empty()).ok_or_else(|| {
        wrong(
            "ca_certificate",
            "`ca_certificate` holds no certificate. Give PEM text, such as file(\"ca.pem\").",
        )
    })
}

/// The certificate of the latest handshake.
#[derive(Clone, Debug, Default)]
pub(crate) struct Presented {
    pub sha256: String,
    /// Why we did not accept it.
    pub refusal: Option<String>,
}

#[derive(Debug)]
pub(crate) struct Verifier {
    trust: Trust,
    roots: RootCertStore,
    algorithms: WebPkiSupportedAlgorithms,
    presented: Mutex<Presented>,
}

impl Verifier {
    pub fn new(trust: Trust) -> Result<(Arc<Self>, ClientConfig), rustls::Error> {
        let crypto = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(match &trust {
            Trust::Authorities(given, _) if given.is_empty() => {
                rustls_native_certs::load_native_certs().certs
            }
            Trust::Authorities(given, _) => given.clone(),
            _ => Vec::new(),
        });
        let algorithms = crypto.signature_verification_algorithms;
        let verifier = Arc::new(Self {
            trust,
            roots,
            algorithms,
            presented: Mutex::default(),
        });
        let builder =
            ClientConfig::builder_with_provider(crypto).with_safe_default_protocol_versions()?;
        Ok((
            verifier.clone(),
            builder
                .dangerous()
                .with_custom_certificate_verifier(verifier)
                .with_no_client_auth(),
        ))
    }

    pub fn presented(&self) -> Presented {
        crate::lock(&self.presented).clone()
    }

    fn explain(&self, error: &rustls::Error) -> String {
        use CertificateError::{Expired, ExpiredContext, NotValidForName, NotValidForNameContext};
        match (&self.trust, error) {
            (Trust::Pin(pin), _) => format!("It is not the one in `certificate_sha256` ({pin})."),
            (_, rustls::Error::InvalidCertificate(why @ (NotValidForName | NotValidForNameContext { .. }))) => {
                format!("It is for another name: {why}. Set `tls_server_name` to the name in it.")
            }
            (_, rustls::Error::InvalidCertificate(Expired | ExpiredContext { .. })) => "It has expired.".to_owned(),
            (Trust::Authorities(given, _), _) if !given.is_empty() => "It is not signed by `ca_certificate`.".to_owned(),
            _ => "It is self-signed, or signed by a CA that this system does not trust. Give that CA in `ca_certificate`.".to_owned(),
        }
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let sha256 = crate::sha256(leaf);
        let verdict = match &self.trust {
            Trust::Anything => Ok(()),
            Trust::Pin(pin) => (*pin == sha256)
                .then_some(())
                .ok_or(CertificateError::UnknownIssuer.into()),
            // The firewall's own certificate is as good as a pin, and may be marked as a CA, which a chain check refuses.
            Trust::Authorities(given, name) if given.contains(leaf) => name
                .iter()
                .try_for_each(|name| verify_server_name(&ParsedCertificate::try_from(leaf)?, name)),
            Trust::Authorities(_, name) => ParsedCertificate::try_from(leaf).and_then(|leaf| {
                verify_server_cert_signed_by_trust_anchor(
                    &leaf,
                    &self.roots,
                    intermediates,
                    now,
                    self.algorithms.all,
                )?;
                verify_server_name(&leaf, name.as_ref().unwrap_or(host))
            }),
        };
        let refusal = verdict.as_ref().err().map(|error| self.explain(error));
        *crate::lock(&self.presented) = Presented { sha256, refusal };
        verdict.map(|()| ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, leaf, signed, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, leaf, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
