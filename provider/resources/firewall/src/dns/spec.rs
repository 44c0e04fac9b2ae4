//! The arguments and their checks.

use super::records::{self, Record};
use crate::name::{DnsName, Name};
use harmony_engine::types::{Ip, Span};
use harmony_opnsense::dnsmasq::PORT_BEHIND_UNBOUND;
use harmony_opnsense::names::{HostPattern, is_below};
use itertools::Itertools;
use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;
use tfplugin::{Diagnostic, Model, Parsed, Path};

/// Names and forwarded domains in an OPNsense firewall's Unbound.
///
/// However many it has, an apply restarts Unbound once. It refuses records with which Unbound would not start.
#[derive(Model)]
#[tf(rule = is_something(host, forward), rule = hosts_fit(host), rule = forwards_fit(host, forward))]
pub struct Dns {
    /// Any text. It marks the records as this resource's.
    #[tf(replace)]
    pub name: Name,
    #[tf(block)]
    pub(crate) host: Vec<Host>,
    #[tf(block)]
    pub(crate) forward: Vec<Forward>,
}

/// The A and AAAA records of one name.
#[derive(Model)]
#[tf(rule = usable_addresses(addresses))]
pub struct Host {
    /// The whole name. `*.apps.example.com` is that domain and every name below it.
    pub name: Parsed<HostPattern>,
    /// Its IPv4 and IPv6 addresses. A query for a family that it lacks gets an empty answer.
    #[tf(required)]
    pub addresses: Vec<Ip>,
    /// Whether a reverse query for one of the addresses gives this name. Of several hosts with one address, the first
    /// has it. A wildcard never does.
    #[tf(default = true)]
    pub reverse: bool,
    /// How long clients may cache the answer. Default: an hour.
    pub ttl: Option<Span>,
}

/// A domain whose queries go to other servers.
#[derive(Model)]
#[tf(rule = usable_servers(servers))]
pub struct Forward {
    /// The domain, such as `corp.example.com` or `2.0.192.in-addr.arpa`.
    pub domain: DnsName,
    /// The servers, as `192.0.2.53`, `192.0.2.53:5353` or `[2001:db8::53]:5353`. They are asked without TLS.
    #[tf(required)]
    pub servers: Vec<Parsed<Server>>,
}

/// A DNS server's address, whose port is 53 unless it says otherwise.
pub struct Server(pub SocketAddr);

#[derive(Debug, thiserror::Error)]
#[error(
    "{0:?} is not valid: give an address such as \"192.0.2.53\", with a port if it is not 53. Unbound takes no name here."
)]
pub struct BadServer(String);

impl FromStr for Server {
    type Err = BadServer;
    fn from_str(text: &str) -> Result<Self, BadServer> {
        let bare = text.parse::<IpAddr>().map(|address| (address, 53).into());
        let server = bare.or_else(|_| text.parse::<SocketAddr>()).ok();
        let server = server.filter(|it| it.port() > 0 && !it.ip().is_unspecified());
        server.map(Self).ok_or_else(|| BadServer(text.to_owned()))
    }
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.port() {
            53 => self.0.ip().fmt(f),
            _ => self.0.fmt(f),
        }
    }
}

pub fn records(hosts: &[Host]) -> Vec<Record> {
    let mut records = Vec::new();
    for (index, host) in hosts.iter().enumerate() {
        records.extend(host.addresses.iter().map(|address| Record {
            host: host.name.0.clone(),
            address: address.0,
            may_be_reverse: host.reverse,
            ttl: host.ttl,
            argument: Path::from("host").index(index).attribute("name"),
        }));
    }
    records
}

type Verdict = Result<(), Diagnostic>;

fn is_something(hosts: &[Host], forwards: &[Forward]) -> Verdict {
    if hosts.is_empty() && forwards.is_empty() {
        return Err(Diagnostic::error(
            "Nothing to set up",
            "Add at least one `host` or `forward` block.",
        ));
    }
    Ok(())
}

fn once_each(argument: &str, values: impl Iterator<Item = String>, what: &str) -> Verdict {
    let values: Vec<_> = values.collect();
    match values.iter().duplicates().next() {
        Some(value) => Diagnostic::invalid(argument, format!("{value} is listed twice.")),
        None if values.is_empty() => {
            Diagnostic::invalid(argument, format!("Give at least one {what}."))
        }
        None => Ok(()),
    }
}

fn usable_addresses(addresses: &[Ip]) -> Verdict {
    once_each(
        "addresses",
        addresses.iter().map(ToString::to_string),
        "address",
    )
}

fn usable_servers(servers: &[Parsed<Server>]) -> Verdict {
    once_each("servers", servers.iter().map(ToString::to_string), "server")?;
    if servers
        .iter()
        .any(|it| it.0.0.ip().is_loopback() && it.0.0.port() == PORT_BEHIND_UNBOUND)
    {
        let detail = "dnsmasq sends what it cannot answer back to Unbound, unless the domain is local to it. \
                      `unbound = \"domain\"` on harmony_opnsense_dhcp_hosts sets up both sides.";
        return Err(Diagnostic::warning("A forward to dnsmasq can loop", detail).at("servers"));
    }
    Ok(())
}

fn hosts_fit(hosts: &[Host]) -> Verdict {
    let repeated = hosts
        .iter()
        .enumerate()
        .duplicates_by(|(_, host)| &host.name.0)
        .next();
    if let Some((index, host)) = repeated {
        let detail = format!(
            "{} has a `host` block already. Give all of its addresses there.",
            host.name
        );
        return Diagnostic::invalid(Path::from("host").index(index).attribute("name"), detail);
    }
    records::check(&records(hosts))
}

fn forwards_fit(hosts: &[Host], forwards: &[Forward]) -> Verdict {
    for (index, forward) in forwards.iter().enumerate() {
        let (at, domain) = (
            Path::from("forward").index(index).attribute("domain"),
            forward.domain.to_lowercase(),
        );
        if forwards[..index]
            .iter()
            .any(|it| it.domain.to_lowercase() == domain)
        {
            return Diagnostic::invalid(
                at,
                format!("{domain} has a `forward` block already. Give all of its servers there."),
            );
        }
        let mut wildcards = hosts
            .iter()
            .map(|host| &host.name)
            .filter(|it| it.is_wildcard);
        if let Some(wildcard) =
            wildcards.find(|it| it.name == domain || is_below(&domain, &it.name))
        {
            return Diagnostic::invalid(
                at,
                format!(
                    "The wildcard {wildcard} answers all of its queries, so none would be forwarded."
                ),
            );
        }
    }
    Ok(())
}
