//! A small HTTPS server on loopback, for stand-ins, proxies and webhooks.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener};
use std::sync::{Arc, Mutex};

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::{HeaderValue, Request, Response, StatusCode};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use kube::client::Body;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::Acceptor;
use serde_json::{Value, json};
use tokio::task::JoinSet;
use tokio_rustls::LazyConfigAcceptor;

use crate::{Task, lock, proxy_protocol};

/// A server's certificate and key, and its authority, all as PEM.
pub struct Certificates {
    /// The authority's certificate.
    pub authority: String,
    /// The server's certificate.
    pub certificate: String,
    /// The server's key.
    pub key: String,
}

/// A certificate authority.
pub struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    /// The common name of each.
    pub const NAME: &str = "harmony sandbox authority";

    /// Draws a new key.
    pub fn new() -> Result<Self> {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params
            .distinguished_name
            .push(DnType::CommonName, Self::NAME);
        Ok(Self(CertifiedIssuer::self_signed(
            params,
            KeyPair::generate()?,
        )?))
    }

    /// Its own certificate and key.
    pub fn own(&self) -> Certificates {
        Certificates {
            authority: self.0.pem(),
            certificate: self.0.pem(),
            key: self.0.key().serialize_pem(),
        }
    }

    /// A server's certificate for these names, with a new key.
    pub fn issue(&self, names: &[&str]) -> Result<Certificates> {
        let key = KeyPair::generate()?;
        let names: Vec<_> = names.iter().map(ToString::to_string).collect();
        Ok(Certificates {
            authority: self.0.pem(),
            certificate: CertificateParams::new(names)?
                .signed_by(&key, &self.0)?
                .pem(),
            key: key.serialize_pem(),
        })
    }
}

impl Certificates {
    /// A fresh authority and its certificate for `127.0.0.1` and `localhost`.
    pub fn new() -> Result<Self> {
        Authority::new()?.issue(&["127.0.0.1", "localhost"])
    }

    /// A TLS Secret with the certificate and the key.
    pub fn secret(&self, namespace: &str, name: &str) -> Value {
        json!({
            "apiVersion": "v1", "kind": "Secret", "type": "kubernetes.io/tls", "metadata": { "namespace": namespace, "name": name },
            "stringData": { "tls.crt": self.certificate, "tls.key": self.key },
        })
    }

    /// The authority as kubeconfigs and webhook configurations hold it.
    pub fn authority_base64(&self) -> String {
        BASE64_STANDARD.encode(&self.authority)
    }
}

/// A complete response.
pub fn respond(code: u16, content_type: &'static str, body: impl Into<String>) -> Response<Body> {
    let mut response = Response::new(Body::from(body.into().into_bytes()));
    *response.status_mut() =
        StatusCode::from_u16(code).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    response
        .headers_mut()
        .insert("content-type", HeaderValue::from_static(content_type));
    response
}

/// An extension of each request: where it comes from.
#[derive(Clone, Copy)]
pub struct ClientAddress(pub IpAddr);

/// Serves until dropped.
pub struct Server {
    /// Its port on `127.0.0.1`.
    pub port: u16,
    tls: Arc<Mutex<Arc<ServerConfig>>>,
    _task: Task,
}

impl Server {
    /// Answers each request with `handler`. When that gives nothing, the connection is dropped.
    pub fn start<F>(
        certificates: &Certificates,
        handler: impl Fn(Request<Bytes>) -> F + Send + Sync + 'static,
    ) -> Result<Self>
    where
        F: Future<Output = Option<Response<Body>>> + Send + 'static,
    {
        Self::start_at(
            (Ipv4Addr::LOCALHOST, 0).into(),
            certificates,
            |_| None,
            handler,
        )
    }

    /// The same at `address`. `choose` may give other settings for the host that a client names.
    pub fn start_at<F>(
        address: SocketAddr,
        certificates: &Certificates,
        choose: impl Fn(&str) -> Option<Arc<ServerConfig>> + Send + Sync + 'static,
        handler: impl Fn(Request<Bytes>) -> F + Send + Sync + 'static,
    ) -> Result<Self>
    where
        F: Future<Output = Option<Response<Body>>> + Send + 'static,
    {
        Self::start_behind_proxy(address, certificates, || false, choose, handler)
    }

    /// The same behind a proxy. While `expects_proxy` holds, a connection is closed unless it starts with a PROXY header.
    pub fn start_behind_proxy<F>(
        address: SocketAddr,
        certificates: &Certificates,
        expects_proxy: impl Fn() -> bool + Send + 'static,
        choose: impl Fn(&str) -> Option<Arc<ServerConfig>> + Send + Sync + 'static,
        handler: impl Fn(Request<Bytes>) -> F + Send + Sync + 'static,
    ) -> Result<Self>
    where
        F: Future<Output = Option<Response<Body>>> + Send + 'static,
    {
        let tls = Arc::new(Mutex::new(server_config(
            &certificates.certificate,
            &certificates.key,
        )?));
        let usual = tls.clone();
        let choose = Arc::new(move |host: Option<&str>| {
            host.and_then(&choose)
                .unwrap_or_else(|| lock(&usual).clone())
        });
        let listener = TcpListener::bind(address)?;
        listener.set_nonblocking(true)?;
        let port = listener.local_addr()?.port();
        let listener = crate::block_on(async { tokio::net::TcpListener::from_std(listener) })?;
        let handler = Arc::new(handler);
        let answer = move |request: Request<Incoming>| {
            let handler = handler.clone();
            async move {
                let (head, body) = request.into_parts();
                let body = body.collect().await.map_err(io::Error::other)?.to_bytes();
                handler(Request::from_parts(head, body))
                    .await
                    .ok_or(io::Error::from(io::ErrorKind::ConnectionReset))
            }
        };
        let task = Task::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((mut stream, peer)) = listener.accept().await {
                while connections.try_join_next().is_some() {}
                let (choose, answer, has_header) =
                    (choose.clone(), answer.clone(), expects_proxy());
                connections.spawn(async move {
                    stream.set_nodelay(true).ok()?;
                    let client = match has_header {
                        true => proxy_protocol::read_client(&mut stream).await?,
                        false => peer.ip(),
                    };
                    let service = service_fn(move |mut request: Request<Incoming>| {
                        request.extensions_mut().insert(ClientAddress(client));
                        answer(request)
                    });
                    let handshake = LazyConfigAcceptor::new(Acceptor::default(), stream)
                        .await
                        .ok()?;
                    let config = choose(handshake.client_hello().server_name());
                    let stream = TokioIo::new(handshake.into_stream(config).await.ok()?);
                    http1::Builder::new()
                        .serve_connection(stream, service)
                        .await
                        .ok()
                });
            }
        });
        Ok(Self {
            port,
            tls,
            _task: task,
        })
    }

    /// Serves other certificates to new connections.
    pub fn present(&self, certificates: &Certificates) -> Result<()> {
        *lock(&self.tls) = server_config(&certificates.certificate, &certificates.key)?;
        Ok(())
    }

    /// Its address.
    pub fn url(&self) -> String {
        format!("https://127.0.0.1:{}", self.port)
    }
}

/// Fails unless the PEM texts are a certificate and its key.
pub fn server_config(certificate: &str, key: &str) -> Result<Arc<ServerConfig>> {
    let chain = vec![CertificateDer::from_pem_slice(certificate.as_bytes())?];
    let key = PrivateKeyDer::from_pem_slice(key.as_bytes())?;
    let crypto = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let config =
        ServerConfig::builder_with_provider(crypto).with_safe_default_protocol_versions()?;
    Ok(Arc::new(
        config.with_no_client_auth().with_single_cert(chain, key)?,
    ))
}
