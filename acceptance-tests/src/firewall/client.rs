//! A blocking client for a firewall's API that trusts one certificate, and the firewall of the shared scenario.

use std::env;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{
    WebPkiSupportedAlgorithms, aws_lc_rs, verify_tls12_signature, verify_tls13_signature,
};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, ClientConnection, DigitallySignedStruct, SignatureScheme, StreamOwned};
use serde_json::Value;

use super::{Firewall, Key, sha256};
use crate::{Workspace, quoted};

/// Where a firewall is, and how to be let in.
#[derive(Clone)]
pub struct Client {
    /// `https://HOST[:PORT]`.
    pub url: String,
    /// Of its certificate, in hexadecimal.
    pub certificate_sha256: String,
    /// Without one, no `Authorization` header is sent.
    pub key: Option<Key>,
}

/// An answer as it came.
pub struct Reply {
    /// The status code.
    pub status: u16,
    /// The status line and the headers.
    pub head: String,
    /// The rest.
    pub body: String,
}

/// The settings of a TLS client that trusts only the certificate with this SHA-256 or, without one, any certificate.
pub fn pinning(sha256: Option<&str>) -> Result<ClientConfig> {
    let crypto = Arc::new(aws_lc_rs::default_provider());
    let pin = Pin(
        sha256.map(|text| text.replace(':', "").to_lowercase()),
        crypto.signature_verification_algorithms,
    );
    let config =
        ClientConfig::builder_with_provider(crypto).with_safe_default_protocol_versions()?;
    let config = config
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(pin));
    Ok(config.with_no_client_auth())
}

impl Client {
    /// One exchange. `path` starts with a slash; a body, even an empty one, is declared as JSON.
    pub fn send(&self, method: &str, path: &str, body: Option<&str>) -> Result<Reply> {
        let url: http::Uri = self.url.parse()?;
        let authority = url.authority().context("the firewall's URL has no host")?;
        let host = authority.host().trim_matches(['[', ']']);
        let config = pinning(Some(&self.certificate_sha256))?;
        let tcp = TcpStream::connect((host, authority.port_u16().unwrap_or(443)))?;
        tcp.set_nodelay(true)?;
        tcp.set_read_timeout(Some(Duration::from_secs(120)))?;
        let mut stream = StreamOwned::new(
            ClientConnection::new(Arc::new(config), host.to_owned().try_into()?)?,
            tcp,
        );

        // HTTP/1.0 rules out chunks, and ends the answer by closing.
        let mut request = format!("{method} {path} HTTP/1.0\r\nHost: {authority}\r\n");
        if let Some(Key { key, secret }) = &self.key {
            request += &format!(
                "Authorization: Basic {}\r\n",
                BASE64_STANDARD.encode(format!("{key}:{secret}"))
            );
        }
        request.extend(body.map(|_| "Content-Type: application/json\r\n"));
        let body = body.unwrap_or_default();
        stream.write_all(
            format!("{request}Content-Length: {}\r\n\r\n{body}", body.len()).as_bytes(),
        )?;
        let mut answer = Vec::new();
        if let Err(error) = stream.read_to_end(&mut answer) {
            ensure!(error.kind() == std::io::ErrorKind::UnexpectedEof, error);
        }
        let answer = String::from_utf8(answer)?;
        let (head, body) = answer
            .split_once("\r\n\r\n")
            .context("the firewall closed the connection")?;
        let status = head.split(' ').nth(1).context("no status")?.parse()?;
        Ok(Reply {
            status,
            head: head.to_owned(),
            body: body.to_owned(),
        })
    }

    /// A GET, or with a body a POST, to a path below `/api/`. It fails unless the firewall accepts it.
    pub fn call(&self, path: &str, body: Option<Value>) -> Result<Value> {
        let (method, body) = (
            if body.is_some() { "POST" } else { "GET" },
            body.map(|body| body.to_string()),
        );
        let reply = self.send(method, &format!("/api/{path}"), body.as_deref())?;
        accepted(
            path,
            reply.status,
            serde_json::from_str(&reply.body).unwrap_or(Value::String(reply.body)),
        )
    }

    /// The provider's `opnsense` block, with `extra` inside it.
    pub fn block(&self, extra: &str) -> String {
        let arguments = self
            .settings()
            .into_iter()
            .map(|(name, value)| format!("  {name} = {}\n", quoted(&value)));
        format!(
            "opnsense {{\n{}  {extra}\n}}\n",
            arguments.collect::<String>()
        )
    }

    fn settings(&self) -> [(&'static str, String); 4] {
        let Key { key, secret } = self.key.clone().unwrap_or_default();
        let pin = self.certificate_sha256.clone();
        [
            ("url", self.url.clone()),
            ("api_key", key),
            ("api_secret", secret),
            ("certificate_sha256", pin),
        ]
    }

    /// The same as the provider's variables.
    pub fn env(&self) -> Vec<(&'static str, String)> {
        let names = [
            "HARMONY_OPNSENSE_URL",
            "HARMONY_OPNSENSE_API_KEY",
            "HARMONY_OPNSENSE_API_SECRET",
            "HARMONY_OPNSENSE_CERTIFICATE_SHA256",
        ];
        names
            .into_iter()
            .zip(self.settings().map(|setting| setting.1))
            .collect()
    }
}

impl Workspace {
    /// [Signed in](Self::sign_in) as this firewall's administrator.
    pub fn on_firewall(self, firewall: &Firewall) -> Self {
        self.sign_in(&firewall.client());
        self
    }

    /// Has the provider reach this firewall through its variables, which unlike HCL are in no saved plan.
    pub fn sign_in(&self, client: &Client) {
        client
            .env()
            .into_iter()
            .for_each(|(name, value)| self.set_env(name, value));
    }
}

pub(super) fn accepted(path: &str, status: u16, answer: Value) -> Result<Value> {
    ensure!(
        status == 200 && answer["result"] != "failed",
        "{path} answers {status}: {answer}"
    );
    Ok(answer)
}

#[derive(Debug)]
struct Pin(Option<String>, WebPkiSupportedAlgorithms);

type Signed = Result<HandshakeSignatureValid, rustls::Error>;

impl ServerCertVerifier for Pin {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let is_pinned = self
            .0
            .as_ref()
            .is_none_or(|pin| *pin == sha256(certificate));
        let pinned = is_pinned.then(ServerCertVerified::assertion);
        pinned.ok_or_else(|| {
            rustls::Error::General("the certificate is not the pinned one".to_owned())
        })
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        by: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Signed {
        verify_tls12_signature(message, by, signed, &self.1)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        by: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Signed {
        verify_tls13_signature(message, by, signed, &self.1)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.1.supported_schemes()
    }
}

/// The firewall of the shared scenario: the user's own if `HARMONY_TEST_OPNSENSE_URL` is set, and otherwise a stand-in.
pub struct Target {
    pub(crate) client: Client,
    address: String,
    stand_in: Option<Firewall>,
}

impl Target {
    /// Reads the variables, or starts a stand-in.
    pub fn new() -> Result<Self> {
        let variable = |name| {
            let name = format!("HARMONY_TEST_OPNSENSE_{name}");
            env::var(&name)
                .ok()
                .filter(|value| !value.is_empty())
                .with_context(|| format!("{name} is not set"))
        };
        let Ok(url) = variable("URL") else {
            let firewall = Firewall::start()?;
            let (client, address) = (firewall.client(), firewall.address(1).to_string());
            return Ok(Self {
                client,
                address,
                stand_in: Some(firewall),
            });
        };
        let key = Some(Key {
            key: variable("API_KEY")?,
            secret: variable("API_SECRET")?,
        });
        let client = Client {
            url,
            certificate_sha256: variable("CERTIFICATE_SHA256")?,
            key,
        };
        Ok(Self {
            client,
            address: variable("ADDRESS")?,
            stand_in: None,
        })
    }

    /// An address that the firewall can bind.
    pub fn address(&self) -> String {
        self.address.clone()
    }

    /// Reads a path below `/api/`.
    pub fn get(&self, path: &str) -> Result<Value> {
        self.client.call(path, None)
    }

    /// Posts to a path below `/api/`.
    pub fn post(&self, path: &str, body: Value) -> Result<Value> {
        self.client.call(path, Some(body))
    }

    /// Nothing on the user's own firewall.
    pub fn stand_in(&self) -> Option<&Firewall> {
        self.stand_in.as_ref()
    }
}
