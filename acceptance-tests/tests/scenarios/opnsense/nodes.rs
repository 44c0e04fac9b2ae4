//! Little servers behind the balancer, and the clients that find out which of them answer.

use std::io::{self, BufRead, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::atomic::{AtomicU16, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use acceptance_tests::{Task, block_on, lock};
use rustls::pki_types::PrivateKeyDer;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpSocket};
use tokio_rustls::TlsAcceptor;

use super::*;

/// Answers an HTTP request with its status and any other line with `NAME:PORT`, with or without TLS.
pub struct Node {
    state: Arc<State>,
    _listeners: Vec<Task>,
}

struct State {
    status: AtomicU16,
    heard: Mutex<BTreeSet<String>>,
}

impl Node {
    pub fn start(fw: &Firewall, host: u8, ports: &[u16]) -> Result<Self> {
        let state = Arc::new(State {
            status: AtomicU16::new(200),
            heard: Mutex::default(),
        });
        let identity = rcgen::generate_simple_self_signed(["node.test".to_owned()])?;
        let key = PrivateKeyDer::Pkcs8(identity.signing_key.serialize_der().into());
        let crypto = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let config = rustls::ServerConfig::builder_with_provider(crypto)
            .with_safe_default_protocol_versions()?;
        let tls = TlsAcceptor::from(Arc::new(
            config
                .with_no_client_auth()
                .with_single_cert(vec![identity.cert.into()], key)?,
        ));
        let listen = |&port: &u16| -> Result<Task> {
            let listener = block_on(TcpListener::bind(fw.socket(host, port)))?;
            let (state, tls) = (state.clone(), tls.clone());
            Ok(Task::spawn(async move {
                while let Ok((stream, _)) = listener.accept().await {
                    let (state, tls) = (state.clone(), tls.clone());
                    tokio::spawn(async move {
                        let (name, mut first) = (format!("n{host}:{port}"), [0]);
                        stream.peek(&mut first).await?;
                        if first != [TLS_HANDSHAKE] {
                            return state.talk(stream, &name, &port.to_string()).await;
                        }
                        let stream = tls.accept(stream).await?;
                        let label = format!(
                            "{port} tls({})",
                            stream.get_ref().1.server_name().unwrap_or_default()
                        );
                        state.talk(stream, &name, &label).await
                    });
                }
            }))
        };
        Ok(Self {
            _listeners: ports.iter().map(listen).collect::<Result<_>>()?,
            state,
        })
    }

    pub fn answer_checks_with(&self, status: u16) {
        self.state.status.store(status, Ordering::Relaxed);
    }

    pub fn has_heard(&self, start: &str) -> bool {
        let heard = lock(&self.state.heard);
        heard.iter().any(|line| line.starts_with(start))
    }

    /// Waits for a line that starts so. Lines are noted as `PORT LINE`, or `PORT tls(SERVER NAME) LINE`.
    pub fn hears(&self, start: &str) -> Result<()> {
        soon(|| {
            let heard = lock(&self.state.heard);
            ensure!(
                heard.iter().any(|line| line.starts_with(start)),
                "expected {start:?} among {heard:?}"
            );
            Ok(())
        })
    }
}

const TLS_HANDSHAKE: u8 = 0x16;

impl State {
    async fn talk(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin,
        name: &str,
        label: &str,
    ) -> io::Result<()> {
        let mut stream = BufReader::new(stream);
        if stream
            .fill_buf()
            .await?
            .starts_with(b"\r\n\r\n\0\r\nQUIT\n")
        {
            stream.read_exact(&mut [0; 14]).await?;
            let mut addresses = vec![0; stream.read_u16().await?.into()];
            stream.read_exact(&mut addresses).await?;
            lock(&self.heard).insert(format!("{label} PROXY v2 {addresses:?}"));
        }
        let (mut lines, mut http) = (stream.lines(), false);
        while let Some(line) = lines.next_line().await? {
            lock(&self.heard).insert(format!("{label} {line}"));
            http |= line.contains(" HTTP/1.");
            if http && line.is_empty() {
                let (status, length) = (self.status.load(Ordering::Relaxed), name.len());
                let answer = format!(
                    "HTTP/1.1 {status} -\r\ncontent-length: {length}\r\nconnection: close\r\n\r\n{name}"
                );
                lines.get_mut().write_all(answer.as_bytes()).await?;
                return lines.get_mut().shutdown().await;
            } else if !http && !line.starts_with("PROXY ") {
                lines
                    .get_mut()
                    .write_all(format!("{name}\n").as_bytes())
                    .await?;
            }
        }
        Ok(())
    }
}

/// A connection through the balancer.
pub struct Client(io::BufReader<TcpStream>);

impl Client {
    /// Connects from the address that ends in `from`.
    pub fn connect(fw: &Firewall, from: u8, to: SocketAddr) -> Result<Self> {
        let stream = block_on(async {
            let socket = TcpSocket::new_v4()?;
            socket.bind((fw.address(from), 0).into())?;
            socket.connect(to).await?.into_std()
        })?;
        stream.set_nonblocking(false)?;
        stream.set_read_timeout(Some(Duration::from_secs(10)))?;
        Ok(Self(io::BufReader::new(stream)))
    }

    pub fn into_stream(self) -> TcpStream {
        self.0.into_inner()
    }

    /// `NAME:PORT` of the node at the other end.
    pub fn ask(&mut self) -> Result<String> {
        self.0.get_mut().write_all(b"who\n")?;
        let mut line = String::new();
        ensure!(
            self.0.read_line(&mut line)? > 0,
            "the connection was closed"
        );
        Ok(line.trim_end().to_owned())
    }

    /// The whole answer to a GET with these header lines.
    pub fn get(mut self, headers: &str) -> Result<String> {
        write!(
            self.0.get_mut(),
            "GET /page HTTP/1.1\r\nhost: shop.test\r\nconnection: close\r\n{headers}\r\n"
        )?;
        Ok(io::read_to_string(self.0)?)
    }
}

/// Retries for as long as OKD allows a balancer to notice a change, and then fails with the last error.
pub fn soon(mut check: impl FnMut() -> Result<()>) -> Result<()> {
    let deadline = Instant::now() + Duration::from_secs(45);
    loop {
        match check() {
            Err(_) if Instant::now() < deadline => std::thread::sleep(Duration::from_millis(250)),
            result => return result,
        }
    }
}

impl Site {
    /// Who answers one connection from each of these clients.
    pub(super) fn answers(
        &self,
        to: SocketAddr,
        clients: impl IntoIterator<Item = u8>,
    ) -> Result<BTreeSet<String>> {
        clients
            .into_iter()
            .map(|from| Client::connect(&self.fw, from, to)?.ask())
            .collect()
    }

    /// Waits until many clients of `to` reach exactly these nodes, on `port`.
    pub(super) fn reaches(&self, to: SocketAddr, hosts: &[u8], port: u16) -> Result<()> {
        let expected: BTreeSet<_> = hosts.iter().map(|host| format!("n{host}:{port}")).collect();
        soon(|| {
            let found = self
                .answers(to, 200..250)
                .with_context(|| format!("asking {to}"))?;
            ensure!(
                found == expected,
                "{to} leads to {found:?}, not {expected:?}"
            );
            Ok(())
        })
    }

    /// As [`Self::reaches`], for a service of [`Self::service`] or a hand-made frontend.
    pub(super) fn serves(&self, port: u16, hosts: &[u8]) -> Result<()> {
        self.reaches(self.fw.socket(1, port), hosts, 8000)
    }

    pub(super) fn nodes<const N: usize>(&self, hosts: [u8; N], ports: &[u16]) -> Result<[Node; N]> {
        let nodes: Vec<_> = hosts
            .iter()
            .map(|host| Node::start(&self.fw, *host, ports))
            .collect::<Result<_>>()?;
        nodes.try_into().ok().context("one node for each host")
    }

    pub(super) fn listens(&self, host: u8, port: u16) -> bool {
        TcpStream::connect(self.fw.socket(host, port)).is_ok()
    }
}
