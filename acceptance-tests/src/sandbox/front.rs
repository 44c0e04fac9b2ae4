//! The HTTPS port of a stand-in router. It answers for the pods itself, from the objects as they are at that moment.

use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::sync::Arc;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use ipnet::IpNet;
use rustls::ServerConfig;
use serde_json::Value;

use crate::https::{Certificates, ClientAddress, Server, respond, server_config};
use crate::text;

/// What a router serves at a host.
pub(super) struct Site {
    /// `None` for the router's own certificate.
    pub tls: Option<Arc<ServerConfig>>,
    pub has_service: bool,
    /// The clients that may connect; empty for all.
    pub allow: Vec<IpNet>,
}

impl Site {
    fn admits(&self, ClientAddress(client): &ClientAddress) -> bool {
        self.allow.is_empty() || self.allow.iter().any(|network| network.contains(client))
    }
}

pub(super) const ANY_PORT: SocketAddr = SocketAddr::V4(SocketAddrV4::new(Ipv4Addr::LOCALHOST, 0));

/// `site_at` is given a host and a path.
pub(super) fn start(
    address: SocketAddr,
    certificate: &Certificates,
    expects_proxy: impl Fn() -> bool + Send + 'static,
    site_at: impl Fn(&str, &str) -> Option<Site> + Send + Sync + 'static,
) -> Result<Server> {
    let site_at = Arc::new(site_at);
    let for_handshake = site_at.clone();
    let choose = move |host: &str| for_handshake(host, "/v1")?.tls;
    Server::start_behind_proxy(
        address,
        certificate,
        expects_proxy,
        choose,
        move |request| {
            let host = request
                .headers()
                .get("host")
                .and_then(|host| host.to_str().ok());
            let host = host
                .and_then(|host| host.split(':').next())
                .unwrap_or_default();
            let client = request.extensions().get();
            std::future::ready(match site_at(host, request.uri().path()) {
                Some(site) if !client.is_some_and(|client| site.admits(client)) => None,
                Some(site) if site.has_service => Some(respond(200, "text/plain", "ok\n")),
                _ => Some(respond(503, "text/plain", "Application is not available\n")),
            })
        },
    )
}

/// The certificate and the key in a Secret.
pub(super) fn key_pair(secret: &Value) -> [String; 2] {
    ["tls.crt", "tls.key"].map(|key| {
        let bytes = BASE64_STANDARD.decode(text(&secret["data"][key]));
        String::from_utf8_lossy(&bytes.unwrap_or_default()).into_owned()
    })
}

/// Fails unless the Secret has a certificate and its key.
pub(super) fn tls_of(secret: &Value) -> Result<Arc<ServerConfig>> {
    let [certificate, key] = key_pair(secret);
    server_config(&certificate, &key)
}
