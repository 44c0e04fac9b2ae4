//! AutoMTLS: each side trusts exactly the certificate that the other handed over when the process started.

use base64::Engine;
use futures::{Stream, StreamExt};
use rustls::client::danger::HandshakeSignatureValid;
use rustls::crypto::{
    WebPkiSupportedAlgorithms, aws_lc_rs, verify_tls12_signature, verify_tls13_signature,
};
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, ServerConfig, SignatureScheme,
};
use std::sync::Arc;
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(30);
const PARALLEL_HANDSHAKES: usize = 64;

#[derive(Debug, thiserror::Error)]
pub(super) enum Error {
    #[error("PLUGIN_CLIENT_CERT holds no certificate: {0}")]
    Client(#[from] pem::Error),
    #[error(transparent)]
    Generate(#[from] rcgen::Error),
    #[error(transparent)]
    Configure(#[from] rustls::Error),
}

pub(super) struct MutualTls {
    acceptor: TlsAcceptor,
    certificate: String,
}

impl MutualTls {
    /// Makes our certificate, and admits only the holder of `client`'s key.
    pub fn for_client(client: &[u8]) -> Result<Self, Error> {
        let crypto = Arc::new(aws_lc_rs::default_provider());
        let pinned = Pinned {
            certificate: CertificateDer::from_pem_slice(client)?,
            algorithms: crypto.signature_verification_algorithms,
        };
        let ours = rcgen::generate_simple_self_signed(["localhost".to_owned()])?;
        let key = PrivateKeyDer::Pkcs8(ours.signing_key.serialize_der().into());
        let mut config = ServerConfig::builder_with_provider(crypto)
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(Arc::new(pinned))
            .with_single_cert(vec![ours.cert.der().clone()], key)?;
        config.alpn_protocols = vec![b"h2".to_vec()];
        let certificate = base64::engine::general_purpose::STANDARD_NO_PAD.encode(ours.cert.der());
        Ok(Self {
            acceptor: Arc::new(config).into(),
            certificate,
        })
    }

    /// Our certificate, as the handshake line carries it.
    pub fn certificate(&self) -> &str {
        &self.certificate
    }

    /// The connections that prove to be the CLI's. One that stalls or fails holds up no other.
    pub fn accept<C: AsyncRead + AsyncWrite + Unpin>(
        self,
        connections: impl Stream<Item = C>,
    ) -> impl Stream<Item = TlsStream<C>> {
        connections
            .map(move |connection| {
                tokio::time::timeout(HANDSHAKE_TIMEOUT, self.acceptor.accept(connection))
            })
            .buffer_unordered(PARALLEL_HANDSHAKES)
            .filter_map(|handshake| async {
                handshake
                    .ok()?
                    .inspect_err(|error| tracing::warn!("refused a connection: {error}"))
                    .ok()
            })
    }
}

/// The CLI's certificate is marked as a CA, which the usual verifier refuses for a client. Comparing its bytes
/// is stricter anyway; the handshake's signature still proves that the peer has the key.
#[derive(Debug)]
struct Pinned {
    certificate: CertificateDer<'static>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ClientCertVerifier for Pinned {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        presented: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, rustls::Error> {
        let same = presented.as_ref() == self.certificate.as_ref();
        same.then(ClientCertVerified::assertion)
            .ok_or(CertificateError::UnknownIssuer.into())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rustls::sign::{CertifiedKey, SingleCertAndKey};

    /// A certificate like the CLI's, in PEM, and its key.
    fn identity() -> (rcgen::Certificate, rcgen::KeyPair) {
        let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P521_SHA512).unwrap();
        let mut params = rcgen::CertificateParams::new(["localhost".to_owned()]).unwrap();
        params.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
        (params.self_signed(&key).unwrap(), key)
    }

    async fn admits(
        cli: &rcgen::Certificate,
        peer: Option<(&rcgen::Certificate, &rcgen::KeyPair)>,
    ) -> bool {
        let tls = MutualTls::for_client(cli.pem().as_bytes()).unwrap();
        let mut roots = rustls::RootCertStore::empty();
        roots
            .add(
                base64::engine::general_purpose::STANDARD_NO_PAD
                    .decode(tls.certificate())
                    .unwrap()
                    .into(),
            )
            .unwrap();
        let crypto = Arc::new(aws_lc_rs::default_provider());
        let builder = rustls::ClientConfig::builder_with_provider(crypto.clone());
        let builder = builder
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(roots);
        let config = match peer {
            None => builder.with_no_client_auth(),
            Some((certificate, key)) => {
                let key = crypto
                    .key_provider
                    .load_private_key(PrivateKeyDer::Pkcs8(key.serialize_der().into()));
                let pair = CertifiedKey::new(vec![certificate.der().clone()], key.unwrap());
                builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(pair)))
            }
        };
        let (near, far) = tokio::io::duplex(1 << 16);
        let client = tokio_rustls::TlsConnector::from(Arc::new(config))
            .connect("localhost".try_into().unwrap(), near);
        let (_client, admitted) =
            tokio::join!(client, tls.accept(futures::stream::iter([far])).count());
        admitted == 1
    }

    #[tokio::test]
    async fn only_the_holder_of_the_clis_key_is_admitted() {
        let ((cli, cli_key), (other, other_key)) = (identity(), identity());
        assert!(admits(&cli, Some((&cli, &cli_key))).await);
        assert!(!admits(&cli, None).await);
        assert!(!admits(&cli, Some((&other, &other_key))).await);
        assert!(
            !admits(&cli, Some((&cli, &other_key))).await,
            "the certificate alone is public"
        );
    }
}
