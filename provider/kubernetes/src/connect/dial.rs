//! Opens connections to one server: TCP, then a proxy's tunnel, then TLS.
//!
//! hyper-util resolves names, connects, speaks SOCKS and pools connections. This module puts those
//! steps in order, and records which step failed, so that an error can name the setting to fix.

use std::{
    future::ready,
    io,
    net::SocketAddr,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use futures::{FutureExt, future::BoxFuture};
use http::{HeaderValue, Request, Response, StatusCode, Uri, header};
use hyper::{body::Incoming, rt};
use hyper_util::{
    client::legacy::{
        self,
        connect::{Connected, Connection, HttpConnector, proxy::SocksV5},
    },
    rt::{TokioExecutor, TokioIo, TokioTimer},
};
use kube::client::Body;
use rustls::{ClientConfig, pki_types::ServerName};
use secrecy::ExposeSecret;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    time::timeout,
};
use tokio_rustls::TlsConnector;
use tower::{BoxError, ServiceExt, service_fn};

use super::{
    Environment,
    address::{Address, Login},
    credentials,
    error::Problem,
    pem::Identity,
    proxy::Proxy,
    tls::{self, Tls, Trust},
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// Finds a peer that vanished under a quiet watch, and keeps a NAT from forgetting it.
const KEEPALIVE: Duration = Duration::from_secs(15);
/// Below the idle limits of common load balancers, so that a pooled connection is rarely a dead one.
const IDLE_TIMEOUT: Duration = Duration::from_secs(45);

/// One leg of a connection that failed.
#[derive(Debug, thiserror::Error)]
pub(super) enum LegError {
    #[error("the name {0} does not resolve")]
    Dns(String),
    #[error("the connection failed")]
    Tcp(#[source] BoxError),
    #[error("the TLS handshake failed")]
    Tls(#[source] io::Error),
    #[error("there was no answer within {0:?}")]
    Timeout(Duration),
    #[error("it answered {0} when asked for a tunnel to the server")]
    Refused(StatusCode),
    #[error("it opened no tunnel to the server")]
    Tunnel(#[source] BoxError),
}

#[derive(Debug, thiserror::Error)]
pub(super) enum DialError {
    #[error("cannot reach the server")]
    Server(#[source] LegError),
    #[error("cannot use the proxy")]
    Proxy(#[source] LegError),
}

trait Io: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}
type Stream = Box<dyn Io>;

/// A server or a proxy.
#[derive(Clone)]
struct Hop {
    address: Address,
    tls: Option<HopTls>,
}

#[derive(Clone)]
struct HopTls {
    config: Tls,
    name: ServerName<'static>,
}

impl Hop {
    fn new(
        address: Address,
        name: Option<ServerName<'static>>,
        load: impl FnOnce() -> Result<Tls, Problem>,
    ) -> Result<Self, Problem> {
        let mut tls = None;
        if address.is_tls() {
            let name = name.or_else(|| tls::server_name(address.host()));
            let name = name.ok_or_else(|| Problem::ServerName(format!("the host of {address}")))?;
            tls = Some(HopTls {
                config: load()?,
                name,
            });
        }
        Ok(Self { address, tls })
    }

    async fn tcp(&self) -> Result<Stream, LegError> {
        let (host, port) = (self.address.host(), self.address.port());
        let found = timeout(HANDSHAKE_TIMEOUT, tokio::net::lookup_host((host, port))).await;
        let found: Vec<SocketAddr> = found
            .ok()
            .and_then(Result::ok)
            .ok_or_else(|| LegError::Dns(host.into()))?
            .collect();
        // hyper's connector races IPv6 against IPv4. It is handed the addresses, so that a DNS fault is told apart.
        let resolver = service_fn(move |_| ready(Ok::<_, io::Error>(found.clone().into_iter())));
        let mut connector = HttpConnector::new_with_resolver(resolver);
        connector.set_nodelay(true);
        connector.set_connect_timeout(Some(CONNECT_TIMEOUT));
        connector.set_keepalive(Some(KEEPALIVE));
        connector.set_keepalive_interval(Some(KEEPALIVE));
        connector.set_keepalive_retries(Some(3));
        let stream = connector
            .oneshot(self.uri()?)
            .boxed()
            .await
            .map_err(|error| LegError::Tcp(error.into()))?;
        Ok(Box::new(stream.into_inner()))
    }

    fn uri(&self) -> Result<Uri, LegError> {
        Uri::try_from(format!("http://{}", self.address.endpoint()))
            .map_err(|error| LegError::Tcp(error.into()))
    }

    async fn secure(
        &self,
        stream: Stream,
        config: Option<Arc<ClientConfig>>,
    ) -> Result<Stream, LegError> {
        let Some(HopTls { config: tls, name }) = &self.tls else {
            return Ok(stream);
        };
        let connector = TlsConnector::from(config.unwrap_or_else(|| tls.presenting(None)));
        let handshake = timeout(HANDSHAKE_TIMEOUT, connector.connect(name.clone(), stream)).await;
        Ok(Box::new(
            handshake
                .map_err(|_| LegError::Timeout(HANDSHAKE_TIMEOUT))?
                .map_err(LegError::Tls)?,
        ))
    }

    fn is_socks(&self) -> bool {
        self.address.scheme.starts_with("socks")
    }

    fn login(&self) -> Option<HeaderValue> {
        self.address
            .login
            .as_ref()
            .and_then(|login| credentials::basic(&login.user, login.password.expose_secret()))
    }

    /// Asks this proxy for a way to `server`. The proxy resolves the name.
    async fn tunnel(&self, stream: Stream, server: &Hop) -> Result<Stream, LegError> {
        if self.is_socks() {
            let mut stream = Some(TokioIo::new(stream));
            let connected = service_fn(move |_| {
                ready(
                    stream
                        .take()
                        .ok_or(io::Error::from(io::ErrorKind::NotConnected)),
                )
            });
            let mut socks = SocksV5::new(self.uri()?, connected);
            if let Some(Login { user, password }) = &self.address.login {
                socks = socks.with_auth(user.clone(), password.expose_secret().to_owned());
            }
            let stream = socks
                .oneshot(server.uri()?)
                .boxed()
                .await
                .map_err(|error| LegError::Tunnel(error.into()))?;
            return Ok(stream.into_inner());
        }
        // hyper-util's tunnel drops the status, which tells a proxy's policy from a server that is down.
        let broken = |error: hyper::Error| LegError::Tunnel(error.into());
        let endpoint = server.address.endpoint();
        let request = Request::connect(&endpoint)
            .header(header::HOST, &endpoint)
            .body(Body::empty());
        let mut request = request.map_err(|error| LegError::Tunnel(error.into()))?;
        request.headers_mut().extend(
            self.login()
                .map(|login| (header::PROXY_AUTHORIZATION, login)),
        );
        let mut builder = hyper::client::conn::http1::Builder::new();
        let (mut sender, connection) = builder
            .title_case_headers(true)
            .handshake(TokioIo::new(stream))
            .await
            .map_err(broken)?;
        tokio::spawn(connection.with_upgrades());
        let response = sender.send_request(request).await.map_err(broken)?;
        if !response.status().is_success() {
            return Err(LegError::Refused(response.status()));
        }
        Ok(Box::new(TokioIo::new(
            hyper::upgrade::on(response).await.map_err(broken)?,
        )))
    }
}

/// The way to one server.
#[derive(Clone)]
pub(super) struct Dialer {
    server: Hop,
    proxy: Option<ProxyHop>,
}

#[derive(Clone)]
struct ProxyHop {
    proxy: Proxy,
    hop: Hop,
}

impl Dialer {
    /// Blocks while it reads the authorities.
    pub fn new(
        server: Address,
        name: Option<ServerName<'static>>,
        trust: &Trust,
        proxy: Option<Proxy>,
        environment: &Environment,
    ) -> Result<Self, Problem> {
        let server = Hop::new(server, name, || Tls::new(trust, environment))?;
        let proxy = proxy.map(|proxy| {
            let hop = Hop::new(proxy.address.clone(), None, || {
                Tls::for_proxy(trust, environment)
            })?;
            Ok::<_, Problem>(ProxyHop { proxy, hop })
        });
        Ok(Self {
            server,
            proxy: proxy.transpose()?,
        })
    }

    pub fn server(&self) -> &Address {
        &self.server.address
    }

    pub fn proxy(&self) -> Option<&Proxy> {
        self.proxy.as_ref().map(|through| &through.proxy)
    }

    pub fn authority_sha256(&self) -> Option<String> {
        self.server.tls.as_ref()?.config.authority_sha256.clone()
    }

    /// The proxy that is handed whole requests, as an HTTP proxy is for a plain HTTP server.
    fn forwarder(&self) -> Option<&Hop> {
        self.proxy
            .as_ref()
            .map(|through| &through.hop)
            .filter(|hop| !hop.is_socks() && self.server.tls.is_none())
    }

    /// A new pool whose connections all present `identity`.
    ///
    /// It speaks HTTP/1.1, where giving up on a request closes its connection. On a shared HTTP/2 connection that
    /// has silently died, every retry would wait on the same socket.
    pub fn client(&self, identity: Option<&Identity>) -> Client {
        let config = self
            .server
            .tls
            .as_ref()
            .map(|tls| tls.config.presenting(identity));
        let connector = Connector {
            dialer: Arc::new(self.clone()),
            config,
        };
        let mut builder = legacy::Client::builder(TokioExecutor::new());
        let pool = builder
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(IDLE_TIMEOUT)
            .build(connector);
        Client {
            pool,
            proxy_login: self.forwarder().and_then(Hop::login),
        }
    }

    async fn dial(&self, config: Option<Arc<ClientConfig>>) -> Result<Socket, DialError> {
        let forwards = self.forwarder().is_some();
        let stream = match &self.proxy {
            None => self.server.tcp().await.map_err(DialError::Server)?,
            Some(ProxyHop { hop, .. }) => self
                .through(hop, forwards)
                .await
                .map_err(DialError::Proxy)?,
        };
        let stream = self
            .server
            .secure(stream, config)
            .await
            .map_err(DialError::Server)?;
        Ok(Socket {
            stream: TokioIo::new(stream),
            forwards,
        })
    }

    async fn through(&self, proxy: &Hop, forwards: bool) -> Result<Stream, LegError> {
        let stream = proxy.secure(proxy.tcp().await?, None).await?;
        if forwards {
            return Ok(stream);
        }
        let tunnel = timeout(HANDSHAKE_TIMEOUT, proxy.tunnel(stream, &self.server)).await;
        tunnel.map_err(|_| LegError::Timeout(HANDSHAKE_TIMEOUT))?
    }
}

/// A pool of connections to one server. Clones share it.
#[derive(Clone)]
pub(super) struct Client {
    pool: legacy::Client<Connector, Body>,
    proxy_login: Option<HeaderValue>,
}

impl Client {
    pub async fn send(
        &self,
        mut request: Request<Body>,
    ) -> Result<Response<Incoming>, legacy::Error> {
        const AGENT: &str = concat!("terraform-provider-harmony/", env!("CARGO_PKG_VERSION"));
        let headers = request.headers_mut();
        headers
            .entry(header::USER_AGENT)
            .or_insert(HeaderValue::from_static(AGENT));
        headers.extend(
            self.proxy_login
                .clone()
                .map(|login| (header::PROXY_AUTHORIZATION, login)),
        );
        self.pool.request(request).await
    }
}

#[derive(Clone)]
struct Connector {
    dialer: Arc<Dialer>,
    config: Option<Arc<ClientConfig>>,
}

impl tower::Service<Uri> for Connector {
    type Response = Socket;
    type Error = DialError;
    type Future = BoxFuture<'static, Result<Socket, DialError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), DialError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, _: Uri) -> Self::Future {
        let Self { dialer, config } = self.clone();
        Box::pin(async move { dialer.dial(config).await })
    }
}

/// Tells the pool whether requests go to a forwarding proxy, which needs absolute URIs.
struct Socket {
    stream: TokioIo<Stream>,
    forwards: bool,
}

impl Connection for Socket {
    fn connected(&self) -> Connected {
        Connected::new().proxy(self.forwards)
    }
}

impl rt::Read for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: rt::ReadBufCursor<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, buf)
    }
}

impl rt::Write for Socket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, buf)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
