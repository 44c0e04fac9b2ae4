//! A real nats-server, and a client of it.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::time::Duration;

use acceptance_tests::process::Daemon;
use acceptance_tests::{Workspace, eventually};
use anyhow::{Result, ensure};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use serde_json::{Value, json};

/// A nats-server on ports of its own choosing.
pub struct Server {
    log: std::path::PathBuf,
    _daemon: Daemon,
}

impl Server {
    /// `trust` is the file with the CAs for its gateway, and `peers` its routes and gateways.
    pub fn start(
        ws: &Workspace,
        name: &str,
        site: &str,
        trust: &str,
        (routes, gateways): (Value, Value),
    ) -> Result<Self> {
        let tls = |role: &str, authority: &str| {
            let file = |name: &str| ws.dir().join(site).join(name);
            json!({ "cert_file": file(&format!("{role}.crt")), "key_file": file(&format!("{role}.key")), "ca_file": file(authority) })
        };
        let log = ws.dir().join(name).join("server.log");
        let config = json!({
            "server_name": name, "listen": "127.0.0.1:-1", "log_file": log, "tls": tls("server", "ca.crt"),
            "cluster": { "name": site, "listen": "127.0.0.1:-1", "tls": tls("route", "ca.crt"), "routes": routes },
            "gateway": { "name": site, "listen": "127.0.0.1:-1", "tls": tls("gateway", trust), "gateways": gateways },
        });
        ws.file(&format!("{name}/nats.conf"), format!("{config:#}"))?;
        let mut daemon = Daemon::start(
            "nats-server",
            &ws.dir().join(name),
            &["--config", "nats.conf"],
        )?;
        eventually("nats-server", || {
            daemon.check()?;
            Ok(std::fs::read_to_string(&log)
                .ok()
                .filter(|log| log.contains("Server is ready")))
        })?;
        Ok(Self {
            log,
            _daemon: daemon,
        })
    }

    /// The rest of the first line of its log that has these words.
    pub fn logged(&self, words: &str) -> Result<String> {
        eventually(words, || {
            Ok(std::fs::read_to_string(&self.log)?
                .lines()
                .find_map(|line| Some(line.split_once(words)?.1.trim().to_owned())))
        })
    }

    pub fn url(&self, connections: &str) -> Result<String> {
        Ok(format!(
            "tls://{}",
            self.logged(&format!("Listening for {connections} connections on"))?
        ))
    }

    pub fn connect(
        &self,
        authority: &str,
    ) -> Result<BufReader<StreamOwned<ClientConnection, TcpStream>>> {
        let stream = TcpStream::connect(self.logged("Listening for client connections on")?)?;
        let mut greeting = String::new();
        BufReader::new(&stream).read_line(&mut greeting)?;
        ensure!(greeting.contains("\"tls_required\":true"), "{greeting}");
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_slice(authority.as_bytes())?)?;
        let config = Arc::new(
            ClientConfig::builder_with_provider(
                rustls::crypto::aws_lc_rs::default_provider().into(),
            )
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_no_client_auth(),
        );
        let mut stream =
            StreamOwned::new(ClientConnection::new(config, "nats".try_into()?)?, stream);
        stream.write_all(b"CONNECT {\"verbose\":false}\r\n")?;
        stream
            .sock
            .set_read_timeout(Some(Duration::from_millis(200)))?;
        Ok(BufReader::new(stream))
    }
}
