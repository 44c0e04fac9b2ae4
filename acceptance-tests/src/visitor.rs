//! A client that keeps asking a published site, to show that a change never interrupts it.

use std::io::{BufRead, BufReader, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use tokio::net::TcpSocket;

use crate::sandbox::Cluster;
use crate::{block_on, retry};

const PAUSE: Duration = Duration::from_millis(40);

/// Asks for `https://HOST/v1` at a cluster's router, on a new connection each time, and verifies the certificate.
pub struct Visitor {
    host: String,
    source: Ipv4Addr,
    server: SocketAddr,
    tls: Arc<ClientConfig>,
}

impl Visitor {
    /// It trusts the router's own certificate, and those of `authority`.
    pub fn new(cluster: &Cluster, host: &str, authority: &str) -> Result<Self> {
        let mut roots = RootCertStore::empty();
        for pem in [authority, &cluster.router_certificate.authority] {
            roots.add(CertificateDer::from_pem_slice(pem.as_bytes())?)?;
        }
        let crypto = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let tls =
            ClientConfig::builder_with_provider(crypto).with_safe_default_protocol_versions()?;
        let mut tls = tls.with_root_certificates(roots).with_no_client_auth();
        // A resumed session would not show the certificate again.
        tls.resumption = rustls::client::Resumption::disabled();
        let port = cluster.router_port.context("the cluster has no router")?;
        Ok(Self {
            host: host.to_owned(),
            source: Ipv4Addr::LOCALHOST,
            server: (Ipv4Addr::LOCALHOST, port).into(),
            tls: Arc::new(tls),
        })
    }

    /// Has it connect from another loopback address, to a load balancer or a node.
    pub fn between(self, source: Ipv4Addr, server: SocketAddr) -> Self {
        Self {
            source,
            server,
            ..self
        }
    }

    fn connect(&self) -> Result<TcpStream> {
        let socket = TcpSocket::new_v4()?;
        socket.bind((self.source, 0).into())?;
        let stream = block_on(socket.connect(self.server))?.into_std()?;
        stream.set_nonblocking(false)?;
        Ok(stream)
    }

    /// Fails unless the site answers 200.
    pub fn ask(&self) -> Result<()> {
        let socket = self.connect()?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(Duration::from_secs(60)))?;
        let connection = ClientConnection::new(self.tls.clone(), self.host.clone().try_into()?)?;
        let mut stream = StreamOwned::new(connection, socket);
        let request = format!(
            "GET /v1 HTTP/1.1\r\nHost: {}\r\nConnection: close\r\n\r\n",
            self.host
        );
        stream.write_all(request.as_bytes())?;
        let mut status = String::new();
        BufReader::new(stream).read_line(&mut status)?;
        ensure!(status.contains(" 200"), "{} answers {status:?}", self.host);
        Ok(())
    }

    /// Waits until the site answers.
    pub fn await_answer(&self) -> Result<()> {
        retry(|| self.ask())
    }

    /// Once the site answers, asks it without pause until `work` is done, and fails if any request did.
    pub fn sees_no_error_during<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.await_answer()?;
        let is_done = AtomicBool::new(false);
        thread::scope(|scope| {
            let requests = scope.spawn(|| {
                while !is_done.load(Ordering::Relaxed) {
                    self.ask()?;
                    thread::sleep(PAUSE);
                }
                self.ask()
            });
            let outcome = {
                let _stop = SetOnDrop(&is_done);
                work()?
            };
            let requests = requests
                .join()
                .map_err(|_| anyhow!("the client panicked"))?;
            requests
                .context("the site was interrupted")
                .map(|()| outcome)
        })
    }
}

/// Also ends the client when an assertion fails.
struct SetOnDrop<'a>(&'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}
