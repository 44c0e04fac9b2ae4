//! The arguments.

use super::rules::*;
use super::status::Statuses;
use super::tls::{Refid, redirects_to_tls};
use crate::name::{DnsName, Interface, Name};
use crate::pass_on::binds_are_addresses;
use harmony_engine::types::Span;
use harmony_opnsense::haproxy::{Bind, Endpoint};
use harmony_opnsense::names::HostPattern;
use std::collections::BTreeMap;
use tfplugin::{Choice, Model, Parsed};

/// Load-balanced TCP and HTTP services on an OPNsense firewall's HAProxy.
///
/// Each `service` becomes a frontend, a backend, a health check and its servers. An apply tests the configuration and
/// reloads once, without dropping connections.
#[derive(Model)]
#[tf(rule = distinct_services(service))]
pub struct Haproxy {
    /// Any text. It starts the names of the items.
    #[tf(replace)]
    pub name: Name,
    #[tf(block)]
    pub(crate) service: Vec<Service>,
}

/// One service. At least one is needed.
#[derive(Model)]
#[tf(rule = listens(bind, redirect_from), rule = has_servers_or_routes(servers, route), rule = no_loop(bind, servers))]
#[tf(typo_rule = drains_servers(drain, servers), rule = distinct_routes(bind, route))]
#[tf(rule = redirects_to_tls(redirect_from, bind), rule = binds_are_addresses(pass_on, bind, redirect_from))]
#[tf(rule = fits_mode(mode, balance, persistence, forwarded_for))]
#[tf(rule = usable_timeouts(client_timeout, server_timeout, tunnel_timeout, connect_timeout))]
pub struct Service {
    /// Any text, unique in the resource.
    pub name: Name,
    /// Where the firewall listens, as `192.0.2.10:443` or `[2001:db8::10]:443`. `0.0.0.0` and `[::]` include the WAN.
    #[tf(required)]
    pub bind: Vec<Parsed<Bind>>,
    /// `tcp` passes the bytes through untouched, TLS included. `http` reads the requests: plain ones, or with
    /// `certificates` encrypted ones.
    #[tf(default = "tcp")]
    pub mode: Mode,
    /// By any name, each server's address or host name with its port. With `route` blocks, these servers get the
    /// hosts that no route names, and may be left out.
    pub servers: BTreeMap<Name, Parsed<Endpoint>>,
    /// Names of servers that keep their connections and their persistent clients, and get no new ones.
    pub drain: Vec<Name>,
    /// How a server is picked.
    #[tf(default = "roundrobin")]
    pub balance: Balance,
    /// Keeps a client on its server, by its address or by a cookie.
    #[tf(default = "none")]
    pub persistence: Persistence,
    /// Tells the servers the client's address with the PROXY protocol, which they must expect.
    pub proxy_protocol: Option<ProxyProtocol>,
    /// In `http` mode, whether to add `X-Forwarded-For`. Default: `true`.
    pub forwarded_for: Option<bool>,
    /// How long a client may stay silent. Default: the firewall's, which is 30 s from the factory.
    pub client_timeout: Option<Span>,
    /// How long a server may stay silent. Default: the same.
    pub server_timeout: Option<Span>,
    /// Replaces both for an established TCP connection or a websocket.
    pub tunnel_timeout: Option<Span>,
    /// How long connecting to a server may take. Default: the firewall's.
    pub connect_timeout: Option<Span>,
    /// Ends TLS on the firewall with these certificates, each by its `refid`. The servers then get plain text. A client
    /// gets the certificate for the name that it asks for, or else the first.
    pub certificates: Vec<Parsed<Refid>>,
    /// Where the firewall also listens for plain HTTP, such as `192.0.2.10:80`, only to redirect it to HTTPS on the port
    /// of `bind`.
    pub redirect_from: Vec<Parsed<Bind>>,
    /// The interfaces, such as `wan`, on which a filter rule lets anyone reach `bind` and `redirect_from`.
    pub pass_on: Vec<Interface>,
    #[tf(block)]
    pub health_check: Check,
    #[tf(block)]
    pub route: Vec<Route>,
}

/// Servers for some host names: by the `Host` header in `http` mode, and by SNI in `tcp` mode. They are balanced and
/// checked as the service says.
#[derive(Model)]
#[tf(rule = has_hosts(hosts), rule = has_servers(servers), typo_rule = drains_servers(drain, servers))]
pub struct Route {
    /// Names such as `shop.example.com`, or `*.example.com` for every name below that domain. A name wins over a
    /// wildcard, and a longer wildcard over a shorter one.
    #[tf(required)]
    pub hosts: Vec<Parsed<HostPattern>>,
    /// By any name, each server's address or host name with its port.
    #[tf(required)]
    pub servers: BTreeMap<Name, Parsed<Endpoint>>,
    /// Names of servers that keep their connections and their persistent clients, and get no new ones.
    pub drain: Vec<Name>,
}

impl Route {
    /// What tells it from the service's other routes.
    pub fn name(&self) -> String {
        let lowest = self.hosts.iter().min();
        lowest.map(ToString::to_string).unwrap_or_default()
    }
}

impl Service {
    /// Every address that it listens on.
    pub fn binds(&self) -> impl Iterator<Item = &Bind> {
        self.bind.iter().chain(&self.redirect_from).map(|it| &it.0)
    }
}

#[derive(Choice, Clone, Copy, PartialEq)]
pub enum Mode {
    Tcp,
    Http,
}

#[derive(Choice, Clone, Copy, PartialEq)]
pub enum Balance {
    Roundrobin,
    Leastconn,
    Source,
    Random,
    StaticRr,
    Uri,
}

#[derive(Choice, Clone, Copy, PartialEq)]
pub enum Persistence {
    None,
    Source,
    Cookie,
}

#[derive(Choice)]
pub enum ProxyProtocol {
    V1,
    V2,
}

/// How a server is found to be up. Without this block it must accept a TCP connection.
#[derive(Model)]
#[tf(rule = plain_path(path), rule = fits_type(r#type, path, method, status), rule = nothing_unused(r#type, port, tls))]
#[tf(rule = tls_is_complete(tls, host, verify), rule = usable_periods(interval, timeout))]
pub struct Check {
    /// Default: `http` if `path`, `method` or `status` is set, and otherwise `tcp`.
    pub r#type: Option<CheckType>,
    /// Default: the server's.
    #[tf(range = 1..=65535)]
    pub port: Option<u16>,
    /// The path and query to ask for. Default: `"/"`.
    pub path: Option<String>,
    /// Default: `GET`.
    pub method: Option<Method>,
    /// The answers that count as healthy, such as `"200"`, `"2xx,3xx"` or `"200-204,401"`. Default: `"2xx"`.
    pub status: Option<Parsed<Statuses>>,
    /// Whether the check speaks TLS. `sni` also sends `host` in the handshake.
    #[tf(default = "none")]
    pub tls: Handshake,
    /// The name for the `Host` header and for SNI. Without it the request is HTTP/1.0.
    pub host: Option<DnsName>,
    /// Whether a server's certificate must be signed by a CA that the firewall trusts.
    #[tf(default = false)]
    pub verify: bool,
    /// The time between checks.
    #[tf(default = "2s")]
    pub interval: Span,
    /// How long an answer may take. Default: `interval`.
    pub timeout: Option<Span>,
    /// The successes in a row that bring a server back.
    #[tf(default = 2, range = 1..=100)]
    pub rise: u32,
    /// The failures in a row that take it out.
    #[tf(default = 3, range = 1..=100)]
    pub fall: u32,
}

#[derive(Choice, Clone, Copy, PartialEq)]
pub enum CheckType {
    Tcp,
    Http,
    None,
}

#[derive(Choice)]
#[tf(verbatim)]
#[allow(clippy::upper_case_acronyms, reason = "spelled as in HTTP")]
pub enum Method {
    GET,
    HEAD,
    OPTIONS,
    POST,
    PUT,
    DELETE,
    TRACE,
}

#[derive(Choice, Clone, Copy, PartialEq)]
pub enum Handshake {
    None,
    Tls,
    Sni,
}

impl Check {
    pub fn kind(&self) -> CheckType {
        let is_http = self.path.is_some() || self.method.is_some() || self.status.is_some();
        self.r#type.unwrap_or(if is_http {
            CheckType::Http
        } else {
            CheckType::Tcp
        })
    }
}
