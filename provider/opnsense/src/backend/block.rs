//! The provider's `opnsense` block.

use crate::{Firewall, Settings};
use harmony_engine::ConnectionBlock;
use harmony_engine::types::{Ip, Secret};
use std::fmt::Display;
use std::sync::Arc;
use tfplugin::Model;

/// One firewall, of OPNsense 25.7 or newer. The [firewall guide](guides/firewall.md) says how to set up its API key.
#[derive(Clone, Model, Default)]
pub struct OpnsenseBlock {
    /// What resources call it in `firewall`. Resources that name none use a sole block, or the one called
    /// `default`. Default: `"default"`.
    name: Option<String>,
    /// The address of its web GUI, such as `https://fw.example.com:8443`.
    url: Option<String>,
    /// An API key.
    api_key: Option<Secret>,
    /// Its secret.
    api_secret: Option<Secret>,
    /// Trusts only the certificate with this SHA-256, whatever its name, dates and issuer.
    certificate_sha256: Option<String>,
    /// Trusts this CA instead of the system's, in PEM. It may be the firewall's own self-signed certificate.
    ca_certificate: Option<String>,
    /// The name to expect in the certificate, if not the host of `url`.
    tls_server_name: Option<String>,
    /// Skips the check of the certificate.
    insecure: Option<bool>,
    /// An `http`, `https` or `socks5` proxy. It wins over `HTTPS_PROXY` and `NO_PROXY`.
    proxy_url: Option<String>,
    /// Lets a reload also activate HAProxy edits that someone has saved but not applied. Default: `false`.
    allow_pending_changes: Option<bool>,
    /// For the primary of a high-availability pair: after each change, syncs the peer and restarts the changed services
    /// there. `false` says that this node is managed on its own, even if it looks like a backup.
    ha_sync: Option<bool>,
    /// The address from which the firewall sees this machine connect, if NAT or a proxy lies between them. It is used
    /// to tell whether a filter rule would cut off the provider.
    client_address: Option<Ip>,
    /// The port on which the web GUI listens, if a tunnel or NAT makes the port of `url` another one. It is used to tell
    /// whether a filter rule or a bind would cut off the provider.
    #[tf(range = 1..=65535)]
    gui_port: Option<u16>,
}

impl OpnsenseBlock {
    fn into_settings(self, name: &str) -> Settings {
        Settings {
            name: name.to_owned(),
            url: self.url,
            api_key: self.api_key.map(Into::into),
            api_secret: self.api_secret.map(Into::into),
            certificate_sha256: self.certificate_sha256,
            ca_certificate: self.ca_certificate,
            tls_server_name: self.tls_server_name,
            insecure: self.insecure.unwrap_or_default(),
            proxy_url: self.proxy_url,
            allow_pending_changes: self.allow_pending_changes.unwrap_or_default(),
            ha_sync: self.ha_sync,
            client_address: self.client_address.map(|address| address.0),
            gui_port: self.gui_port,
        }
    }
}

impl ConnectionBlock for OpnsenseBlock {
    const BLOCK: &'static str = "opnsense";
    const NOUN: &'static str = "firewall";
    type Handle = Firewall;

    fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    fn check(&self, name: &str) -> Result<(), (&'static str, impl Display)> {
        self.clone()
            .into_settings(name)
            .check()
            .map_err(|error| (error.setting, error))
    }

    async fn connect(&self, name: &str) -> Result<Arc<Firewall>, impl Display> {
        self.clone().into_settings(name).connect()
    }

    fn url(firewall: &Firewall) -> &str {
        &firewall.url
    }
}
