//! Addresses as HAProxy and its plugin spell them.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr};
use std::str::FromStr;

/// Text that is not the address asked for.
#[derive(Debug, thiserror::Error)]
#[error("{text:?} is not valid: give {expected}.")]
pub struct BadAddress {
    text: String,
    expected: &'static str,
}

/// A machine: an IP address or a DNS name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Node {
    /// By address.
    Ip(IpAddr),
    /// By name, in lower case. HAProxy resolves it at each reload.
    Name(String),
}

impl FromStr for Node {
    type Err = BadAddress;
    fn from_str(text: &str) -> Result<Self, BadAddress> {
        let bad = || BadAddress {
            text: text.to_owned(),
            expected: "the IP address or DNS name of one machine, without a port",
        };
        if let Ok(ip) = text.parse::<IpAddr>() {
            return if ip.is_unspecified() || ip.is_multicast() {
                Err(bad())
            } else {
                Ok(Self::Ip(ip))
            };
        }
        // A numeric last label is a mistyped address, which a resolver might read as octal.
        let is_name = crate::names::is_dns_name(text.strip_suffix('.').unwrap_or(text));
        is_name
            .then(|| Self::Name(text.to_lowercase()))
            .ok_or_else(bad)
    }
}

impl fmt::Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ip(ip) => ip.fmt(f),
            Self::Name(name) => f.write_str(name),
        }
    }
}

/// The host and the port. An IPv6 address must be in brackets, or its last group could be either.
fn split(text: &str) -> Option<(&str, u16)> {
    let (host, port) = text.rsplit_once(':')?;
    let bracketed = host
        .strip_prefix('[')
        .and_then(|host| host.strip_suffix(']'))
        .filter(|host| host.contains(':'));
    let port = port
        .parse()
        .ok()
        .filter(|number| *number > 0 && !port.starts_with('+'))?;
    Some((bracketed.or((!host.contains(':')).then_some(host))?, port))
}

fn join(f: &mut fmt::Formatter<'_>, host: &str, port: u16) -> fmt::Result {
    if host.contains(':') {
        write!(f, "[{host}]:{port}")
    } else {
        write!(f, "{host}:{port}")
    }
}

/// Where a server listens.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Endpoint {
    /// The machine.
    pub node: Node,
    /// The port.
    pub port: u16,
}

impl FromStr for Endpoint {
    type Err = BadAddress;
    fn from_str(text: &str) -> Result<Self, BadAddress> {
        let parsed = split(text).and_then(|(host, port)| {
            Some(Self {
                node: host.parse().ok()?,
                port,
            })
        });
        parsed.ok_or_else(|| {
            BadAddress { text: text.to_owned(), expected: "\"192.0.2.21:443\", \"[2001:db8::21]:443\" or \"web.example.com:443\", with a port from 1 to 65535" }
        })
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        join(f, &self.node.to_string(), self.port)
    }
}

/// Where a frontend listens.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Bind {
    /// One of the firewall's addresses, or the unspecified one for all of a family.
    pub node: Node,
    /// The port.
    pub port: u16,
}

fn bind_host(text: &str) -> Option<Node> {
    let any = (text == "*").then_some(Ipv4Addr::UNSPECIFIED.into());
    any.or(text.parse().ok())
        .map(Node::Ip)
        .or_else(|| text.parse().ok())
}

/// The address in whatever the plugin accepts as a bind.
pub(super) fn host_of(bind: &str) -> Option<IpAddr> {
    let (host, _) = bind.rsplit('@').next()?.rsplit_once(':')?;
    host.trim_matches(['[', ']']).parse().ok()
}

impl Bind {
    /// Whether connections to this address of the firewall arrive here.
    pub fn covers(&self, address: IpAddr) -> bool {
        matches!(self.node, Node::Ip(ip) if ip == address || ip.is_unspecified() && ip.is_ipv4() == address.is_ipv4())
    }

    /// Whether some connection could arrive at either.
    pub fn overlaps(&self, other: &Self) -> bool {
        let covers = |a: &Self, b: &Self| matches!(b.node, Node::Ip(ip) if a.covers(ip));
        self.port == other.port
            && (self.node == other.node || covers(self, other) || covers(other, self))
    }

    /// As [`Bind::overlaps`], for whatever the plugin accepts: also port ranges, and IPv6 without brackets.
    pub(crate) fn overlaps_text(&self, text: &str) -> bool {
        let overlaps = || {
            let (host, ports) = text.rsplit_once(':')?;
            let (first, last) = ports.split_once('-').unwrap_or((ports, ports));
            let other = Self {
                node: bind_host(host.trim_matches(['[', ']']))?,
                port: self.port,
            };
            Some(
                (first.parse().ok()?..=last.parse().ok()?).contains(&self.port)
                    && self.overlaps(&other),
            )
        };
        overlaps().unwrap_or_default()
    }
}

impl FromStr for Bind {
    type Err = BadAddress;
    fn from_str(text: &str) -> Result<Self, BadAddress> {
        let parsed = split(text).and_then(|(host, port)| {
            Some(Self {
                node: bind_host(host)?,
                port,
            })
        });
        parsed.ok_or_else(|| {
            BadAddress { text: text.to_owned(), expected: "\"192.0.2.10:443\", \"[2001:db8::10]:443\" or \"0.0.0.0:443\", with a port from 1 to 65535" }
        })
    }
}

impl fmt::Display for Bind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        join(f, &self.node.to_string(), self.port)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn endpoints_are_normalised_and_ambiguous_ones_refused() {
        let read = |text: &str| {
            text.parse::<Endpoint>()
                .ok()
                .map(|endpoint| endpoint.to_string())
        };
        assert_eq!(
            read("[2001:DB8:0::1]:443").as_deref(),
            Some("[2001:db8::1]:443")
        );
        assert_eq!(
            read("Web.Example.com:80").as_deref(),
            Some("web.example.com:80")
        );
        for text in [
            "2001:db8::1:443",
            "a",
            "a:0",
            "a:99999",
            ":80",
            "a b:80",
            "192.0.2.300:80",
            "010.0.0.1:80",
            "0.0.0.0:80",
            "[a]:80",
        ] {
            assert_eq!(read(text), None, "{text}");
        }
    }

    #[test]
    fn a_bind_overlaps_wildcards_and_ranges_of_its_family() {
        let bind: Bind = "192.0.2.1:443".parse().unwrap();
        for text in ["192.0.2.1:443", "*:443", "0.0.0.0:400-500"] {
            assert!(bind.overlaps_text(text), "{text}");
        }
        for text in [
            "192.0.2.2:443",
            "0.0.0.0:80",
            "[::]:443",
            "quic4@0.0.0.0:443",
            "unix@a",
        ] {
            assert!(!bind.overlaps_text(text), "{text}");
        }
        assert!("[::1]:443".parse::<Bind>().unwrap().overlaps_text(":::443"));
    }
}
