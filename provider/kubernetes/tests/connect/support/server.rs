//! An HTTP server that records what it is sent.

use std::{
    convert::Infallible,
    net::SocketAddr,
    sync::{Arc, Mutex},
};

use http::{HeaderMap, Request, Response};
use http_body_util::BodyExt;
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use rustls::{
    DigitallySignedStruct, DistinguishedName, Error, ServerConfig, SignatureScheme,
    client::danger::HandshakeSignatureValid,
    crypto::{self, WebPkiSupportedAlgorithms, aws_lc_rs},
    pki_types::{CertificateDer, PrivateKeyDer, UnixTime},
    server::{
        ParsedCertificate,
        danger::{ClientCertVerified, ClientCertVerifier},
    },
    sign::{CertifiedKey, SingleCertAndKey},
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpListener,
};
use tokio_rustls::TlsAcceptor;

use super::pki::Leaf;

#[derive(Clone, Debug, Default)]
pub struct Seen {
    pub uri: String,
    pub headers: HeaderMap,
    pub body: String,
    pub sni: Option<String>,
    pub chain: Vec<CertificateDer<'static>>,
    /// Tells connections apart.
    pub peer_port: u16,
}

impl Seen {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.to_str().unwrap())
    }

    pub fn token(&self) -> Option<&str> {
        self.header("authorization")?.strip_prefix("Bearer ")
    }
}

type Answer = Box<dyn FnMut(&Seen) -> (u16, String) + Send>;

struct State {
    seen: Vec<Seen>,
    answer: Answer,
}

pub struct Server {
    pub address: SocketAddr,
    scheme: &'static str,
    state: Arc<Mutex<State>>,
}

impl Server {
    /// Plain HTTP without a certificate.
    pub async fn start(certificate: Option<&Leaf>) -> Self {
        Self::serve(
            TcpListener::bind("127.0.0.1:0").await.unwrap(),
            certificate.map(|leaf| acceptor(leaf, false)),
        )
    }

    pub fn serve(listener: TcpListener, tls: Option<TlsAcceptor>) -> Self {
        let state = Arc::new(Mutex::new(State {
            seen: Vec::new(),
            answer: Box::new(|_| (200, "{}".to_owned())),
        }));
        let scheme = if tls.is_some() { "https" } else { "http" };
        let server = Self {
            address: listener.local_addr().unwrap(),
            scheme,
            state: Arc::clone(&state),
        };
        tokio::spawn(async move {
            while let Ok((stream, peer)) = listener.accept().await {
                let (tls, state) = (tls.clone(), Arc::clone(&state));
                let seen = Seen {
                    peer_port: peer.port(),
                    ..Seen::default()
                };
                tokio::spawn(async move {
                    let Some(tls) = tls else {
                        return converse(stream, seen, state).await;
                    };
                    let stream = match tls.accept(stream).into_fallible().await {
                        Ok(stream) => stream,
                        // Closing with unread input would reset the connection before the client reads the alert.
                        Err((_, mut stream)) => {
                            return drop(
                                tokio::io::copy(&mut stream, &mut tokio::io::sink()).await,
                            );
                        }
                    };
                    let session = stream.get_ref().1;
                    let sni = session.server_name().map(Into::into);
                    let chain = session.peer_certificates().unwrap_or_default().to_vec();
                    converse(stream, Seen { sni, chain, ..seen }, state).await;
                });
            }
        });
        server
    }

    pub fn url(&self) -> String {
        format!("{}://{}", self.scheme, self.address)
    }

    pub fn url_as(&self, host: &str) -> String {
        format!("{}://{host}:{}", self.scheme, self.address.port())
    }

    pub fn answer(&self, answer: impl FnMut(&Seen) -> (u16, String) + Send + 'static) {
        self.state.lock().unwrap().answer = Box::new(answer);
    }

    /// Answers 401 to every other token.
    pub fn accept_only(&self, token: &str) {
        let token = token.to_owned();
        self.answer(move |seen| {
            (
                if seen.token() == Some(&token) {
                    200
                } else {
                    401
                },
                "{}".to_owned(),
            )
        });
    }

    pub fn requests(&self) -> Vec<Seen> {
        self.state.lock().unwrap().seen.clone()
    }

    pub fn last(&self) -> Seen {
        self.requests().pop().unwrap()
    }
}

async fn converse(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    connection: Seen,
    state: Arc<Mutex<State>>,
) {
    let service = service_fn(|request: Request<Incoming>| async {
        let (head, body) = request.into_parts();
        let body = String::from_utf8(body.collect().await.unwrap().to_bytes().into()).unwrap();
        let seen = Seen {
            uri: head.uri.to_string(),
            headers: head.headers,
            body,
            ..connection.clone()
        };
        let mut state = state.lock().unwrap();
        let (status, body) = (state.answer)(&seen);
        state.seen.push(seen);
        Ok::<_, Infallible>(Response::builder().status(status).body(body).unwrap())
    });
    http1::Builder::new()
        .serve_connection(TokioIo::new(stream), service)
        .await
        .ok();
}

pub fn acceptor(leaf: &Leaf, needs_certificate: bool) -> TlsAcceptor {
    let provider = aws_lc_rs::default_provider();
    let verifier = AnyClient {
        algorithms: provider.signature_verification_algorithms,
        needs_certificate,
    };
    let key = provider
        .key_provider
        .load_private_key(PrivateKeyDer::try_from(leaf.key.serialize_der()).unwrap());
    let certificate = SingleCertAndKey::from(CertifiedKey::new(leaf.chain(), key.unwrap()));
    let builder = ServerConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()
        .unwrap();
    Arc::new(
        builder
            .with_client_cert_verifier(Arc::new(verifier))
            .with_cert_resolver(Arc::new(certificate)),
    )
    .into()
}

/// Like the API server, it asks for a certificate and leaves judging it until after the handshake.
#[derive(Debug)]
struct AnyClient {
    algorithms: WebPkiSupportedAlgorithms,
    needs_certificate: bool,
}

impl ClientCertVerifier for AnyClient {
    fn client_auth_mandatory(&self) -> bool {
        self.needs_certificate
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls12_signature(message, leaf, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        match ParsedCertificate::try_from(leaf) {
            Ok(_) => crypto::verify_tls13_signature(message, leaf, signature, &self.algorithms),
            // rustls cannot read an X.509 v1 certificate's key.
            Err(_) => Ok(HandshakeSignatureValid::assertion()),
        }
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
