//! What a `config.xml` says, in one form for all versions.

use std::net::{Ipv4Addr, Ipv6Addr};

/// A firewall's settings. Lists keep the file's order unless they name another; missing or empty text is `None`.
#[derive(Clone, Debug, PartialEq, Eq, Default)]
pub struct Config {
    /// The firewall's host name.
    pub hostname: Option<String>,
    /// The firewall's domain.
    pub domain: Option<String>,
    /// The assigned interfaces and groups.
    pub interfaces: Vec<Interface>,
    /// The IPv4 DHCP reservations that have a MAC: ISC's, then dnsmasq's, then Kea's. A host with several MACs has an
    /// entry for each.
    pub static_mappings: Vec<StaticMapping>,
    /// The port forwards, in the order in which the firewall tries them.
    pub nat_rules: Vec<NatRule>,
    /// The bridges.
    pub bridges: Vec<Bridge>,
    /// The VLANs.
    pub vlans: Vec<Vlan>,
    /// The HAProxy plugin's frontends.
    pub haproxy_frontends: Vec<Frontend>,
    /// A sentence for each value that was left out as invalid. They name the entry, and never quote the value.
    pub warnings: Vec<String>,
}

/// One of the three DHCP servers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DhcpServer {
    /// ISC dhcpd.
    Isc,
    /// dnsmasq.
    Dnsmasq,
    /// Kea.
    Kea,
}

/// An assigned interface, or a group of them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Interface {
    /// The identifier that other settings use, such as `lan` or `opt1`.
    pub name: String,
    /// The device, such as `igc0` or `vlan01`.
    pub device: Option<String>,
    /// The name that the web GUI shows, if one was given.
    pub description: Option<String>,
    /// Whether it is enabled.
    pub enabled: bool,
    /// Whether it is a group or an interface that OPNsense adds itself, such as `lo0`.
    pub is_virtual: bool,
    /// `static`, or how it gets an address, such as `dhcp` or `pppoe`.
    pub ipv4_mode: Option<String>,
    /// The static IPv4 address.
    pub ipv4_address: Option<Ipv4Addr>,
    /// The prefix length of that address.
    pub ipv4_prefix: Option<u8>,
    /// `static`, or how it gets an address, such as `dhcp6` or `track6`.
    pub ipv6_mode: Option<String>,
    /// The static IPv6 address.
    pub ipv6_address: Option<Ipv6Addr>,
    /// The prefix length of that address.
    pub ipv6_prefix: Option<u8>,
}

/// An IPv4 DHCP reservation for one MAC.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StaticMapping {
    /// The DHCP server that holds it.
    pub source: DhcpServer,
    /// For ISC, the interface that it is filed under. Otherwise the one whose static network holds the address, if any.
    pub interface: Option<String>,
    /// In lower case, with colons.
    pub mac: String,
    /// The address. A mapping without one takes its address from the pool.
    pub ip: Option<Ipv4Addr>,
    /// The host name, as written.
    pub hostname: Option<String>,
    /// Its own domain, or else that of its ISC scope or Kea subnet.
    pub domain: Option<String>,
    /// Its description.
    pub description: Option<String>,
    /// False if its server or ISC scope is off, or if dnsmasq is told to ignore the host.
    pub enabled: bool,
}

/// A port forward.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NatRule {
    /// Its description.
    pub description: Option<String>,
    /// Whether it is enabled.
    pub enabled: bool,
    /// Whether it exempts its traffic from later rules instead of forwarding it.
    pub no_redirect: bool,
    /// The interfaces that it applies to.
    pub interfaces: Vec<String>,
    /// `inet`, `inet6` or `inet46`.
    pub ip_protocol: Option<String>,
    /// In lower case, such as `tcp`, `tcp/udp` or `any`.
    pub protocol: String,
    /// Where the traffic comes from.
    pub source: Endpoint,
    /// Where it was sent.
    pub destination: Endpoint,
    /// The address or alias that it is forwarded to.
    pub target: Option<String>,
    /// The port or alias that it is forwarded to.
    pub local_port: Option<String>,
}

/// One side of the traffic that a rule matches.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    /// `any`, an address, a network, an alias, or a name such as `wanip`.
    pub address: String,
    /// A port, a range or an alias.
    pub port: Option<String>,
    /// Whether the rule matches every address but this.
    pub inverted: bool,
}

/// A bridge device.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Bridge {
    /// Such as `bridge0`.
    pub device: Option<String>,
    /// The names of its interfaces.
    pub members: Vec<String>,
    /// Its description.
    pub description: Option<String>,
}

/// A VLAN device.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Vlan {
    /// Such as `vlan01`.
    pub device: Option<String>,
    /// The device that carries it.
    pub parent: Option<String>,
    /// The VLAN id.
    pub tag: Option<u16>,
    /// The 802.1p priority.
    pub priority: Option<u8>,
    /// Its description.
    pub description: Option<String>,
}

/// A public service of the HAProxy plugin.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Frontend {
    /// Its name.
    pub name: String,
    /// Its description.
    pub description: Option<String>,
    /// Whether the frontend is enabled. HAProxy as a whole may still be off.
    pub enabled: bool,
    /// The addresses and ports that it listens on.
    pub bind: Vec<String>,
    /// `http`, `ssl` or `tcp`.
    pub mode: String,
    /// The name of its default backend.
    pub default_backend: Option<String>,
    /// That backend's servers.
    pub servers: Vec<Server>,
}

/// A server of an HAProxy backend.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Server {
    /// Its name.
    pub name: String,
    /// Its address or host name.
    pub address: Option<String>,
    /// Its port.
    pub port: Option<u16>,
    /// Whether it is enabled.
    pub enabled: bool,
}
