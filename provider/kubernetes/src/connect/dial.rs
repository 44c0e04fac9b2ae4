//! Opens connections to one server: TCP, then a proxy's tunnel, then TLS.
//!
//! hyper-util resolves names, connects, speaks SOCKS and pools connections. This module puts those
//! steps in order, and records which step failed, so that an error can name the setting to fix.

use std::{
    future::ready,
    io,
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use futures::FutureExt;
use http::{HeaderValue, Request, Response, StatusCode, Uri, header};
use hyper::{body::Incoming, rt};
use hyper_util::{
    client::legacy::{
        self,
        connect::{Connected, Connection, HttpConnector, dns::GaiResolver, proxy::SocksV5},
    },
    rt::{TokioExecutor, TokioIo, TokioTimer},
};
use kube::client::Body;
use rustls::pki_types::ServerName;
use secrecy::ExposeSecret;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    time::timeout,
};
use tower::{BoxError, ServiceExt, service_fn, util::BoxCloneSyncService};

use super::{
    Environment,
    address::{Address, Login},
    credentials,
    error::Problem,
    pem::Identity,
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

/// Marks a failure as one on the way to the proxy, or in the proxy.
#[derive(Debug, thiserror::Error)]
#[error("cannot use the proxy")]
pub(super) struct ProxyError(#[source] pub LegError);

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
        let host = self.address.host().to_owned();
        let resolver = GaiResolver::new().map_err(move |_| LegError::Dns(host));
        let mut connector = HttpConnector::new_with_resolver(resolver);
        connector.set_nodelay(true);
        connector.set_connect_timeout(Some(CONNECT_TIMEOUT));
        connector.set_keepalive(Some(KEEPALIVE));
        connector.set_keepalive_interval(Some(KEEPALIVE));
        connector.set_keepalive_retries(Some(3));
        let stream = in_time(
            CONNECT_TIMEOUT + HANDSHAKE_TIMEOUT,
            connector.oneshot(self.uri()?).boxed(),
        )
        .await?;
        Ok(Box::new(
            stream
                .map_err(|error| LegError::Tcp(error.into()))?
                .into_inner(),
        ))
    }

    fn uri(&self) -> Result<Uri, LegError> {
        Uri::try_from(format!("http://{}", self.address.endpoint()))
            .map_err(|error| LegError::Tcp(error.into()))
    }

    async fn secure(&self, stream: Stream) -> Result<Stream, LegError> {
        let Some(HopTls { config, name }) = &self.tls else {
            return Ok(stream);
        };
        let handshake = config.connector().connect(name.clone(), stream);
        let stream = in_time(HANDSHAKE_TIMEOUT, handshake).await?;
        Ok(Box::new(stream.map_err(LegError::Tls)?))
    }

    fn is_socks(&self) -> bool {
        self.address.scheme.starts_with("socks")
    }

    fn login(&self) -> Option<HeaderValue> {
        let Login { user, password } = self.address.login.as_ref()?;
        credentials::basic(user, password.expose_secret())
    }

    /// Asks this SOCKS proxy for a way to `server`. `stream` is connected beforehand, because the
    /// SOCKS client hides why its connector failed.
    async fn socks_tunnel(&self, stream: Stream, server: &Hop) -> Result<Stream, LegError> {
        let mut stream = Some(TokioIo::new(stream));
        let connected = service_fn(move |_| ready(stream.take().ok_or("already in use")));
        let mut socks = SocksV5::new(self.uri()?, connected);
        if let Some(Login { user, password }) = &self.address.login {
            socks = socks.with_auth(user.clone(), password.expose_secret().to_owned());
        }
        let tunneled = socks.oneshot(server.uri()?).boxed().await;
        Ok(tunneled.map_err(tunnel_error)?.into_inner())
    }

    /// hyper-util's `Tunnel` drops the status, which tells a proxy's policy from a server that is down.
    async fn http_tunnel(&self, stream: Stream, server: &Hop) -> Result<Stream, LegError> {
        let endpoint = server.address.endpoint();
        let mut request = Request::connect(&endpoint).header(header::HOST, &endpoint);
        if let Some(login) = self.login() {
            request = request.header(header::PROXY_AUTHORIZATION, login);
        }
        let request = request.body(Body::empty()).map_err(tunnel_error)?;
        let mut http = hyper::client::conn::http1::Builder::new();
        let handshake = http
            .title_case_headers(true)
            .handshake(TokioIo::new(stream));
        let (mut sender, connection) = handshake.await.map_err(tunnel_error)?;
        tokio::spawn(connection.with_upgrades());
        let response = sender.send_request(request).await.map_err(tunnel_error)?;
        if !response.status().is_success() {
            return Err(LegError::Refused(response.status()));
        }
        let upgraded = hyper::upgrade::on(response).await.map_err(tunnel_error)?;
        Ok(Box::new(TokioIo::new(upgraded)))
    }
}

fn tunnel_error(error: impl Into<BoxError>) -> LegError {
    LegError::Tunnel(error.into())
}

async fn in_time<T>(limit: Duration, step: impl Future<Output = T>) -> Result<T, LegError> {
    timeout(limit, step).await.or(Err(LegError::Timeout(limit)))
}

/// The way to one server.
#[derive(Clone)]
pub(super) struct Dialer {
    server: Hop,
    proxy: Option<Hop>,
}

impl Dialer {
    /// Blocks while it reads the authorities.
    pub fn new(
        server: Address,
        name: Option<ServerName<'static>>,
        trust: &Trust,
        proxy: Option<Address>,
        environment: &Environment,
    ) -> Result<Self, Problem> {
        let server = Hop::new(server, name, || Tls::new(trust, environment))?;
        let proxy = proxy.map(|proxy| Hop::new(proxy, None, || Tls::for_proxy(trust, environment)));
        Ok(Self {
            server,
            proxy: proxy.transpose()?,
        })
    }

    pub fn server(&self) -> &Address {
        &self.server.address
    }

    pub fn proxy(&self) -> Option<&Address> {
        Some(&self.proxy.as_ref()?.address)
    }

    pub fn authority_sha256(&self) -> Option<String> {
        self.server.tls.as_ref()?.config.authority_sha256.clone()
    }

    /// The proxy that is handed whole requests, as an HTTP proxy is for a plain HTTP server.
    fn forwarder(&self) -> Option<&Hop> {
        self.proxy
            .as_ref()
            .filter(|hop| !hop.is_socks() && self.server.tls.is_none())
    }

    /// A new pool whose connections all present `identity`.
    ///
    /// It speaks HTTP/1.1, where giving up on a request closes its connection. On a shared HTTP/2 connection that
    /// has silently died, every retry would wait on the same socket.
    pub fn client(&self, identity: Option<&Identity>) -> Client {
        let mut dialer = self.clone();
        if let (Some(tls), Some(identity)) = (&mut dialer.server.tls, identity) {
            tls.config.present(identity);
        }
        let connector = BoxCloneSyncService::new(service_fn(move |_| dialer.clone().dial()));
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

    async fn dial(self) -> Result<Socket, BoxError> {
        let stream = match &self.proxy {
            None => self.server.tcp().await?,
            Some(proxy) => self.through(proxy).await.map_err(ProxyError)?,
        };
        Ok(Socket {
            stream: TokioIo::new(self.server.secure(stream).await?),
            forwards: self.forwarder().is_some(),
        })
    }

    async fn through(&self, proxy: &Hop) -> Result<Stream, LegError> {
        let stream = proxy.secure(proxy.tcp().await?).await?;
        if self.forwarder().is_some() {
            Ok(stream)
        } else if proxy.is_socks() {
            in_time(HANDSHAKE_TIMEOUT, proxy.socks_tunnel(stream, &self.server)).await?
        } else {
            in_time(HANDSHAKE_TIMEOUT, proxy.http_tunnel(stream, &self.server)).await?
        }
    }
}

/// A pool of connections to one server. Clones share it.
#[derive(Clone)]
pub(super) struct Client {
    pool: legacy::Client<BoxCloneSyncService<Uri, Socket, BoxError>, Body>,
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
