//! The receiving side of the PROXY protocol, versions 1 and 2.

use std::net::IpAddr;

use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;

const V2_SIGNATURE: &[u8; 12] = b"\r\n\r\n\0\r\nQUIT\n";
const V2_LOCAL: u8 = 0x20;
const V2_PROXY: u8 = 0x21;
const TCP_OVER_IPV4: u8 = 0x11;
const TCP_OVER_IPV6: u8 = 0x21;
const V1_MAX_LENGTH: usize = 107;

/// Reads the header and nothing after it, and returns the client's address. `None` if the stream starts otherwise.
pub(crate) async fn read_client(stream: &mut TcpStream) -> Option<IpAddr> {
    let mut start = [0; 12];
    stream.read_exact(&mut start).await.ok()?;
    if start == *V2_SIGNATURE {
        read_v2(stream).await
    } else if start.starts_with(b"PROXY ") {
        read_v1(stream, start.into()).await
    } else {
        None
    }
}

async fn read_v1(stream: &mut TcpStream, mut line: Vec<u8>) -> Option<IpAddr> {
    while !line.ends_with(b"\r\n") && line.len() < V1_MAX_LENGTH {
        line.push(stream.read_u8().await.ok()?);
    }
    str::from_utf8(&line).ok()?.split(' ').nth(2)?.parse().ok()
}

async fn read_v2(stream: &mut TcpStream) -> Option<IpAddr> {
    let [command, transport] = stream.read_u16().await.ok()?.to_be_bytes();
    let mut addresses = vec![0; stream.read_u16().await.ok()?.into()];
    stream.read_exact(&mut addresses).await.ok()?;
    match (command, transport) {
        (V2_LOCAL, _) => Some(stream.peer_addr().ok()?.ip()),
        (V2_PROXY, TCP_OVER_IPV4) => Some((*addresses.first_chunk::<4>()?).into()),
        (V2_PROXY, TCP_OVER_IPV6) => Some((*addresses.first_chunk::<16>()?).into()),
        _ => None,
    }
}
