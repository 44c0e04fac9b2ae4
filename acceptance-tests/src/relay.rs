//! Forward proxies on loopback. Whatever a client asks for, they lead only to one loopback port.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use anyhow::Result;

/// A proxy that counts its clients.
pub struct Relay {
    /// For `proxy_url` or `HTTPS_PROXY`, or in place of the server's own URL.
    pub url: String,
    clients: Arc<AtomicUsize>,
}

impl Relay {
    /// An HTTP proxy that refuses everyone.
    pub fn refusing() -> Result<Self> {
        Self::start("http", |mut client| {
            skip_request(&client);
            client.write_all(b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\n\r\n")
        })
    }

    /// An HTTP proxy to `port`.
    pub fn http(port: u16) -> Result<Self> {
        Self::start("http", move |mut client| {
            skip_request(&client);
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
            tunnel(&client, port)
        })
    }

    /// Stands in the place of the HTTPS server on `port`, and passes each connection on as it is.
    pub fn tcp(port: u16) -> Result<Self> {
        Self::start("https", move |client| tunnel(&client, port))
    }

    /// SOCKS5 without a login, to `port`, for a client that asks for `host`: a name or an IPv4 address.
    pub fn socks(host: &str, port: u16) -> Result<Self> {
        let expected = match host.parse::<Ipv4Addr>() {
            Ok(address) => [&[1], &address.octets()[..]].concat(),
            Err(_) => [&[3, host.len().try_into()?], host.as_bytes()].concat(),
        };
        Self::start("socks5", move |mut client| {
            client.read_exact(&mut [0; 3])?;
            client.write_all(&[5, 0])?;
            let mut request = vec![0; 3 + expected.len() + 2];
            client.read_exact(&mut request)?;
            if !request[3..].starts_with(&expected) {
                return Err(io::ErrorKind::InvalidData.into());
            }
            client.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0])?;
            tunnel(&client, port)
        })
    }

    fn start(
        scheme: &str,
        serve: impl Fn(TcpStream) -> io::Result<()> + Clone + Send + 'static,
    ) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let relay = Self {
            url: format!("{scheme}://{}", listener.local_addr()?),
            clients: Arc::default(),
        };
        let clients = relay.clients.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                clients.fetch_add(1, Ordering::SeqCst);
                let serve = serve.clone();
                thread::spawn(move || serve(client));
            }
        });
        Ok(relay)
    }

    /// The number of clients since the last call.
    pub fn take(&self) -> usize {
        self.clients.swap(0, Ordering::SeqCst)
    }
}

fn skip_request(client: &TcpStream) {
    BufReader::new(client)
        .lines()
        .map_while(Result::ok)
        .find(String::is_empty);
}

fn tunnel(client: &TcpStream, port: u16) -> io::Result<()> {
    let server = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
    server.set_nodelay(true).and(client.set_nodelay(true))?;
    let pump = |mut from: &TcpStream, mut to: &TcpStream| {
        let copied = io::copy(&mut from, &mut to);
        to.shutdown(Shutdown::Both).and(copied).map(drop)
    };
    thread::scope(|scope| {
        scope.spawn(|| pump(&server, client));
        pump(client, &server)
    })
}
