//! HTTP and SOCKS5 proxies that lead every request to one test server, whatever name it asks for.

use std::{
    io,
    net::SocketAddr,
    sync::{Arc, Mutex},
};

use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};
use tokio_rustls::TlsAcceptor;

#[derive(Clone, Copy)]
pub enum Kind {
    Http(SocketAddr),
    Refusing(u16),
    Socks(SocketAddr),
}

pub struct Proxy {
    pub address: SocketAddr,
    asked: Arc<Mutex<Vec<String>>>,
}

impl Proxy {
    pub async fn start(kind: Kind, tls: Option<TlsAcceptor>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let proxy = Self {
            address: listener.local_addr().unwrap(),
            asked: Arc::default(),
        };
        let asked = Arc::clone(&proxy.asked);
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let (tls, asked) = (tls.clone(), Arc::clone(&asked));
                tokio::spawn(async move {
                    match tls {
                        Some(tls) => relay(tls.accept(stream).await?, kind, &asked).await,
                        None => relay(stream, kind, &asked).await,
                    }
                });
            }
        });
        proxy
    }

    /// A CONNECT request's head, or SOCKS's `user:password@host:port`, for each tunnel.
    pub fn asked(&self) -> Vec<String> {
        self.asked.lock().unwrap().clone()
    }
}

async fn relay(
    mut client: impl AsyncRead + AsyncWrite + Unpin,
    kind: Kind,
    asked: &Mutex<Vec<String>>,
) -> io::Result<()> {
    let request = match kind {
        Kind::Socks(_) => socks_request(&mut client).await?,
        Kind::Http(_) | Kind::Refusing(_) => http_request(&mut client).await?,
    };
    asked.lock().unwrap().push(request);
    let (target, reply): (_, &[u8]) = match kind {
        Kind::Refusing(status) => {
            return client
                .write_all(format!("HTTP/1.1 {status} No\r\nContent-Length: 0\r\n\r\n").as_bytes())
                .await;
        }
        Kind::Http(target) => (target, b"HTTP/1.0 200 Connection established\r\n\r\n"),
        Kind::Socks(target) => (target, &[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]),
    };
    client.write_all(reply).await?;
    tokio::io::copy_bidirectional(&mut client, &mut TcpStream::connect(target).await?)
        .await
        .map(drop)
}

async fn http_request(client: &mut (impl AsyncRead + Unpin)) -> io::Result<String> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        head.push(client.read_u8().await?.into());
    }
    Ok(head)
}

async fn socks_request(client: &mut (impl AsyncRead + AsyncWrite + Unpin)) -> io::Result<String> {
    assert_eq!(client.read_u8().await?, 5);
    let has_login = counted(client).await?.contains('\u{2}');
    client
        .write_all(&[5, if has_login { 2 } else { 0 }])
        .await?;
    let mut login = String::new();
    if has_login {
        client.read_u8().await?;
        login = format!("{}:{}@", counted(client).await?, counted(client).await?);
        client.write_all(&[1, 0]).await?;
    }
    let host = match client.read_u32().await?.to_be_bytes() {
        [5, 1, 0, 1] => std::net::Ipv4Addr::from(client.read_u32().await?).to_string(),
        [5, 1, 0, 3] => counted(client).await?,
        other => panic!("unexpected SOCKS request {other:?}"),
    };
    Ok(format!("{login}{host}:{}", client.read_u16().await?))
}

async fn counted(client: &mut (impl AsyncRead + Unpin)) -> io::Result<String> {
    let mut bytes = vec![0; client.read_u8().await?.into()];
    client.read_exact(&mut bytes).await?;
    Ok(String::from_utf8(bytes).unwrap())
}
