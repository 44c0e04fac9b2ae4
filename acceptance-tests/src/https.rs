//! A small HTTPS server on loopback, for stand-ins, proxies and webhooks.

use std::io;
use std::net::{Ipv4Addr, TcpListener};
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
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;

use crate::{Task, lock};

/// A fresh authority and its certificate for `127.0.0.1` and `localhost`, all as PEM.
pub struct Certificates {
    /// The authority's certificate.
    pub authority: String,
    /// The server's certificate.
    pub certificate: String,
    /// The server's key.
    pub key: String,
}

impl Certificates {
    /// Draws new keys.
    pub fn new() -> Result<Self> {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params
            .distinguished_name
            .push(DnType::CommonName, "harmony sandbox authority");
        let authority = CertifiedIssuer::self_signed(params, KeyPair::generate()?)?;
        let key = KeyPair::generate()?;
        let certificate = CertificateParams::new(["127.0.0.1".into(), "localhost".into()])?
            .signed_by(&key, &authority)?;
        Ok(Self {
            authority: authority.pem(),
            certificate: certificate.pem(),
            key: key.serialize_pem(),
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

/// Serves until dropped.
pub struct Server {
    /// Its port on `127.0.0.1`.
    pub port: u16,
    tls: Arc<Mutex<TlsAcceptor>>,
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
        let tls = Arc::new(Mutex::new(acceptor(certificates)?));
        let current = tls.clone();
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        listener.set_nonblocking(true)?;
        let port = listener.local_addr()?.port();
        let listener = crate::block_on(async { tokio::net::TcpListener::from_std(listener) })?;
        let handler = Arc::new(handler);
        let service = service_fn(move |request: Request<Incoming>| {
            let handler = handler.clone();
            async move {
                let (head, body) = request.into_parts();
                let body = body.collect().await.map_err(io::Error::other)?.to_bytes();
                handler(Request::from_parts(head, body))
                    .await
                    .ok_or(io::Error::from(io::ErrorKind::ConnectionReset))
            }
        });
        let task = Task::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((stream, _)) = listener.accept().await {
                while connections.try_join_next().is_some() {}
                let (tls, service) = (lock(&current).clone(), service.clone());
                connections.spawn(async move {
                    stream.set_nodelay(true).ok()?;
                    let stream = TokioIo::new(tls.accept(stream).await.ok()?);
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
        *lock(&self.tls) = acceptor(certificates)?;
        Ok(())
    }

    /// Its address.
    pub fn url(&self) -> String {
        format!("https://127.0.0.1:{}", self.port)
    }
}

fn acceptor(certificates: &Certificates) -> Result<TlsAcceptor> {
    let chain = vec![CertificateDer::from_pem_slice(
        certificates.certificate.as_bytes(),
    )?];
    let key = PrivateKeyDer::from_pem_slice(certificates.key.as_bytes())?;
    let crypto = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let config = rustls::ServerConfig::builder_with_provider(crypto)
        .with_safe_default_protocol_versions()?;
    Ok(TlsAcceptor::from(Arc::new(
        config.with_no_client_auth().with_single_cert(chain, key)?,
    )))
}
