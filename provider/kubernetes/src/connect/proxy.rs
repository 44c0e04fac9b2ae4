//! Which proxy, if any, leads to a server. The rules are those of Go, and so of kubectl.
//!
//! hyper-util's matcher has other rules for `NO_PROXY`: it knows no ports and no `*.domain`, its
//! `.domain` covers the domain itself, and its `*` covers no IP address.

use std::net::IpAddr;

use ipnet::IpNet;

use super::{Environment, address::Address, error::Problem};

pub(super) struct Proxy {
    pub address: Address,
    /// The phrase that names where it was configured.
    pub setting: String,
}

impl Proxy {
    pub fn parse(url: &str, setting: String) -> Result<Self, Problem> {
        match Address::of_proxy(url) {
            Ok(address) => Ok(Self { address, setting }),
            Err(cause) => Err(Problem::Address { setting, cause }),
        }
    }

    /// Loopback servers are always reached directly, and `ALL_PROXY` is not read.
    pub fn from_environment(
        server: &Address,
        environment: &Environment,
    ) -> Result<Option<Self>, Problem> {
        let names = if server.is_tls() {
            ["HTTPS_PROXY", "https_proxy"]
        } else {
            ["HTTP_PROXY", "http_proxy"]
        };
        let Some((name, url)) = environment.first(&names) else {
            return Ok(None);
        };
        let (_, exempt) = environment
            .first(&["NO_PROXY", "no_proxy"])
            .unwrap_or_default();
        if server.is_loopback()
            || exempt
                .to_ascii_lowercase()
                .split(',')
                .any(|rule| covers(rule.trim(), server))
        {
            return Ok(None);
        }
        Self::parse(&url, format!("{name} (NO_PROXY exempts a server from it)")).map(Some)
    }
}

/// Whether one `NO_PROXY` entry covers `server`. Names are never resolved, so a network covers only addresses.
fn covers(rule: &str, server: &Address) -> bool {
    if rule == "*" {
        return true;
    }
    if let Ok(network) = rule.parse::<IpNet>() {
        return server.ip().is_some_and(|ip| network.contains(&ip));
    }
    let (host, port) = match rule.rsplit_once(':') {
        Some((host, port)) if host.ends_with(']') || !host.contains(':') => (host, port),
        _ => (rule, ""),
    };
    if host.is_empty() || !(port.is_empty() || port.parse() == Ok(server.port())) {
        return false;
    }
    if let Ok(ip) = host.trim_matches(['[', ']']).parse::<IpAddr>() {
        return server.ip() == Some(ip.to_canonical());
    }
    let name = server.host();
    server.ip().is_none()
        && match host.strip_prefix("*.").or_else(|| host.strip_prefix('.')) {
            Some(domain) => name.ends_with(&format!(".{domain}")),
            None => name == host || name.ends_with(&format!(".{host}")),
        }
}
