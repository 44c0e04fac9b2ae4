//! A stand-in for an OPNsense firewall: its API over TLS with the real one's faults, and a real HAProxy, dnsmasq and Unbound.
//!
//! It needs no root and stays on loopback. `docs/guides/verification.md` says how closely it follows the real API.

mod aliases;
mod api;
mod by_hand;
mod calls;
mod certificate_diff;
mod client;
mod config;
mod config_xml;
mod confine;
mod constraints;
mod deletion;
mod dhcp;
mod dns;
mod dnsmasq;
mod dnsmasq_conf;
mod edge;
mod filter_rules;
mod front;
mod haproxy;
mod haproxy_conf;
mod haproxy_routing;
mod hasync;
mod interfaces;
mod json;
mod machine;
mod model;
mod network;
mod options;
mod packet_filter;
mod pf_conf;
mod phrases;
mod routes;
mod schema;
mod search;
mod settings;
mod trust;
mod unbound;
mod unbound_conf;
mod validation;
mod view;
mod virtual_ips;

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use aws_lc_rs::digest::{SHA256, digest};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

pub use self::calls::Counts;
pub use self::client::{Client, Reply, Target, pinning};
pub use self::dhcp::{DhcpClient, Offer};
pub use self::dns::{DnsAnswer, RecordType};
use self::front::Front;
pub use self::front::{Call, Fault};
pub use self::json::Json;
use self::machine::Machine;
pub use self::model::Item;
pub use self::options::{Options, Privilege, Quirks, Release, Service, Spelling};
pub use self::phrases::expect_phrases;
use crate::https::{Certificates, Server};
use crate::process::Scratch;
use crate::{lock, port_of, random_hex};

/// An API key.
#[derive(Clone, Debug, Default)]
pub struct Key {
    /// The user name of HTTP Basic.
    pub key: String,
    /// The password.
    pub secret: String,
}

/// A firewall that runs until it is dropped.
pub struct Firewall {
    server: Server,
    front: Arc<Front>,
    options: Options,
    admin: Key,
    /// The authority as PEM, and the SHA-256 of the certificate that is served.
    trust: Mutex<(String, String)>,
    _scratch: Scratch,
}

impl Firewall {
    /// The newest release in its factory configuration: HAProxy is disabled and empty, and dnsmasq and Unbound run.
    pub fn start() -> Result<Self> {
        Self::start_with(Options::default())
    }

    /// Another firewall in its factory configuration.
    pub fn start_with(options: Options) -> Result<Self> {
        let (scratch, release) = (Scratch::new()?, options.release);
        let (certificates, pin) = certificates(options)?;
        let mut machine = Machine::new(release, scratch.path(), &certificates)?;
        machine.reconfigure(Service::Dnsmasq)?;
        let log =
            || std::fs::read_to_string(scratch.path().join("dnsmasq.log")).unwrap_or_default();
        ensure!(
            machine.running(Service::Dnsmasq),
            "dnsmasq does not start: {}",
            log()
        );
        let front = Arc::new(Front {
            machine: machine.into(),
            log: Mutex::default(),
            release: Default::default(),
        });
        let serving = front.clone();
        let server = Server::start(&certificates, move |request| serving.clone().serve(request))?;
        let trust = Mutex::new((certificates.authority, pin));
        let mut firewall = Self {
            server,
            front,
            options,
            admin: Key::default(),
            trust,
            _scratch: scratch,
        };
        firewall.admin = firewall.key(&Privilege::GRANTS)?;
        firewall.machine().packet_filter.gui.port = port_of(&firewall.url())?;
        firewall.activate(Service::Filter)?;
        Ok(firewall)
    }

    fn machine(&self) -> MutexGuard<'_, Machine> {
        lock(&self.front.machine)
    }

    /// The API's address.
    pub fn url(&self) -> String {
        self.server.url()
    }

    /// A key with every privilege.
    pub fn admin(&self) -> Key {
        self.admin.clone()
    }

    /// A new key. Like a real one, it holds characters that a URL would have to escape.
    pub fn key(&self, privileges: &[Privilege]) -> Result<Key> {
        let (key, secret) = (
            format!("{}+/k", random_hex(16)?),
            format!("{}+/s", random_hex(16)?),
        );
        self.machine()
            .users
            .insert(format!("{key}:{secret}"), privileges.to_vec());
        Ok(Key { key, secret })
    }

    /// The certificate's SHA-256, in lowercase hexadecimal.
    pub fn certificate_sha256(&self) -> String {
        lock(&self.trust).1.clone()
    }

    /// As PEM: the authority, or the self-signed certificate itself.
    pub fn ca_certificate(&self) -> String {
        lock(&self.trust).0.clone()
    }

    /// Serves a new certificate at the same URL.
    pub fn renew_certificate(&self) -> Result<()> {
        let (certificates, pin) = certificates(self.options)?;
        self.server.present(&certificates)?;
        *lock(&self.trust) = (certificates.authority, pin);
        Ok(())
    }

    /// A client over TLS, with the key that has every privilege.
    pub fn client(&self) -> Client {
        Client {
            url: self.url(),
            certificate_sha256: self.certificate_sha256(),
            key: Some(self.admin()),
        }
    }

    /// The provider's `HARMONY_OPNSENSE_*` variables.
    pub fn env(&self) -> Vec<(&'static str, String)> {
        self.client().env()
    }

    /// The provider's `opnsense` block, with `extra` inside it.
    pub fn block(&self, extra: &str) -> String {
        self.client().block(extra)
    }
}

/// The network.
impl Firewall {
    /// An address in this firewall's own `127.x.y.0/24`. Wildcard binds listen on the first.
    pub fn address(&self, host: u8) -> Ipv4Addr {
        self.machine().network.address(host)
    }

    /// The port that really serves a configured one: those below 1024 are moved up by 20000.
    pub fn port(&self, port: u16) -> u16 {
        network::real_port(port)
    }

    /// Where to reach a frontend, or to listen as a node.
    pub fn socket(&self, host: u8, port: u16) -> SocketAddr {
        (self.address(host), self.port(port)).into()
    }

    /// Lets HAProxy resolve a host name. No other name resolves, except `localhost`.
    pub fn resolve(&self, name: &str, address: Ipv4Addr) {
        self.machine()
            .network
            .names
            .insert(name.to_owned(), address);
    }

    /// What a real dnsmasq offers on the LAN, `192.168.1.1/24`. A [`Skip`](crate::Skip) where namespaces are not allowed.
    pub fn dhcp(&self, client: &DhcpClient) -> Result<Option<Offer>> {
        if !self.running(Service::Dnsmasq) {
            return Ok(None);
        }
        let config = self
            .machine()
            .dnsmasq
            .live_without(&["port=", "addn-hosts="]);
        dhcp::ask(&config, client)
    }
}

impl Drop for Firewall {
    /// The server's tasks may hold the machine a little longer than its folder lasts.
    fn drop(&mut self) {
        let mut machine = self.machine();
        Service::ALL
            .into_iter()
            .for_each(|service| machine.stop(service));
    }
}

/// New certificates, and the SHA-256 of the one that is served.
fn certificates(options: Options) -> Result<(Certificates, String)> {
    let mut params = CertificateParams::new(["fw.test".into()])?;
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.distinguished_name.push(
        DnType::CommonName,
        if options.ca_signed {
            "an authority"
        } else {
            "fw.test"
        },
    );
    let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate()?)?;
    let (certificate, key, pin) = if options.ca_signed {
        let key = KeyPair::generate()?;
        let leaf = CertificateParams::new(["fw.test".into(), "127.0.0.1".into()])?
            .signed_by(&key, &issuer)?;
        (leaf.pem(), key.serialize_pem(), sha256(leaf.der()))
    } else {
        (
            issuer.pem(),
            issuer.key().serialize_pem(),
            sha256(issuer.der()),
        )
    };
    Ok((
        Certificates {
            authority: issuer.pem(),
            certificate,
            key,
        },
        pin,
    ))
}

fn sha256(bytes: &[u8]) -> String {
    hex::encode(digest(&SHA256, bytes))
}

/// Like `eventually`, for what takes milliseconds and happens in every scenario.
fn soon<T>(what: &str, mut seen: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    let deadline = Instant::now() + Duration::from_secs(60);
    loop {
        if let Some(found) = seen()? {
            return Ok(found);
        }
        ensure!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}
