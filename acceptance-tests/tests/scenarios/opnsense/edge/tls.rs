//! Certificates, and a client that shows which one it was given.

use std::io::{self, BufRead, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::time::Duration;

use acceptance_tests::firewall::pinning;
use rustls::{ClientConnection, StreamOwned};

use super::*;

/// A self-signed certificate with its key, in PEM.
pub struct Identity {
    pub certificate: String,
    pub key: String,
    der: Vec<u8>,
}

impl Identity {
    pub fn new(name: &str) -> Result<Self> {
        let made = rcgen::generate_simple_self_signed([name.to_owned()])?;
        Ok(Self {
            certificate: made.cert.pem(),
            key: made.signing_key.serialize_pem(),
            der: made.cert.der().to_vec(),
        })
    }

    /// The last whole line of the key's PEM, which is past what all such keys have in common.
    pub fn secret(&self) -> &str {
        self.key.lines().nth(2).unwrap_or_default()
    }

    /// The resource with this name. Its key is in a file, so that no saved plan has it.
    pub fn resource(&self, ws: &Workspace, name: &str) -> Result<String> {
        ws.file(&format!("{name}.key"), &self.key)?;
        let certificate = quoted(&self.certificate);
        Ok(resource(
            CERTIFICATE,
            name,
            &format!(r#"certificate = {certificate};private_key_wo = file("{name}.key")"#),
        ))
    }
}

/// A TLS connection that trusts any certificate.
pub struct TlsClient(io::BufReader<StreamOwned<ClientConnection, TcpStream>>);

impl TlsClient {
    pub fn connect(to: SocketAddr, server_name: &str) -> Result<Self> {
        let config = Arc::new(pinning(None)?);
        let mut connection = ClientConnection::new(config, server_name.to_owned().try_into()?)?;
        let mut socket = TcpStream::connect(to)?;
        socket.set_read_timeout(Some(Duration::from_secs(10)))?;
        connection.complete_io(&mut socket)?;
        Ok(Self(io::BufReader::new(StreamOwned::new(
            connection, socket,
        ))))
    }

    pub fn was_shown(&self, identity: &Identity) -> bool {
        let chain = self.0.get_ref().conn.peer_certificates();
        chain.is_some_and(|chain| *chain[0] == *identity.der)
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

    pub fn get(self, host: &str) -> Result<String> {
        get(self.0.into_inner(), host)
    }
}

/// The whole answer to a GET of `/page?a=1`.
pub fn get(mut stream: impl Read + Write, host: &str) -> Result<String> {
    write!(
        stream,
        "GET /page?a=1 HTTP/1.1\r\nhost: {host}\r\nconnection: close\r\n\r\n"
    )?;
    let mut answer = Vec::new();
    // A server may close without ending TLS properly.
    let _ = stream.read_to_end(&mut answer);
    Ok(String::from_utf8(answer)?)
}

/// Fails unless `answer` came from this node, as in `n21:80`.
pub fn is_from(answer: Result<String>, node: &str) -> Result<()> {
    let answer = answer?;
    ensure!(answer.ends_with(node), "expected {node}, not {answer:?}");
    Ok(())
}
