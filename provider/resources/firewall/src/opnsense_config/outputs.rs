//! The attributes of `data harmony_opnsense_config`.

use harmony_opnsense::config_xml as xml;
use tfplugin::{Choice, Model};

#[derive(Model)]
pub struct Outputs {
    /// The firewall's host name.
    hostname: Option<String>,
    /// The firewall's domain.
    domain: Option<String>,
    /// The assigned interfaces and groups.
    interfaces: Vec<Interface>,
    /// The IPv4 DHCP reservations that have a MAC: ISC's, then dnsmasq's, then Kea's. A host with several MACs has an
    /// entry for each.
    static_mappings: Vec<StaticMapping>,
    /// The port forwards, in the order in which the firewall tries them.
    nat_rules: Vec<NatRule>,
    /// The bridges.
    bridges: Vec<Bridge>,
    /// The VLANs.
    vlans: Vec<Vlan>,
    /// The HAProxy plugin's frontends.
    haproxy_frontends: Vec<Frontend>,
}

impl From<xml::Config> for Outputs {
    fn from(config: xml::Config) -> Self {
        Self {
            hostname: config.hostname,
            domain: config.domain,
            interfaces: list(config.interfaces),
            static_mappings: list(config.static_mappings),
            nat_rules: list(config.nat_rules),
            bridges: list(config.bridges),
            vlans: list(config.vlans),
            haproxy_frontends: list(config.haproxy_frontends),
        }
    }
}

#[derive(Model)]
struct Interface {
    /// The identifier that other settings use, such as `lan` or `opt1`.
    name: String,
    /// The device, such as `igc0` or `vlan01`.
    device: Option<String>,
    /// The name that the web GUI shows, if one was given.
    description: Option<String>,
    /// Whether it is enabled.
    enabled: bool,
    /// Whether it is a group or an interface that OPNsense adds itself, such as `lo0`.
    is_virtual: bool,
    /// `static`, or how it gets an address, such as `dhcp` or `pppoe`.
    ipv4_mode: Option<String>,
    /// The static IPv4 address.
    ipv4_address: Option<String>,
    /// The prefix length of that address.
    ipv4_prefix: Option<u16>,
    /// `static`, or how it gets an address, such as `dhcp6` or `track6`.
    ipv6_mode: Option<String>,
    /// The static IPv6 address.
    ipv6_address: Option<String>,
    /// The prefix length of that address.
    ipv6_prefix: Option<u16>,
}

impl From<xml::Interface> for Interface {
    fn from(interface: xml::Interface) -> Self {
        Self {
            name: interface.name,
            device: interface.device,
            description: interface.description,
            enabled: interface.enabled,
            is_virtual: interface.is_virtual,
            ipv4_mode: interface.ipv4_mode,
            ipv4_address: interface.ipv4_address.map(|address| address.to_string()),
            ipv4_prefix: interface.ipv4_prefix.map(u16::from),
            ipv6_mode: interface.ipv6_mode,
            ipv6_address: interface.ipv6_address.map(|address| address.to_string()),
            ipv6_prefix: interface.ipv6_prefix.map(u16::from),
        }
    }
}

#[derive(Model)]
struct StaticMapping {
    /// The DHCP server that holds it.
    source: DhcpServer,
    /// For ISC, the interface that it is filed under. Otherwise the one whose static network holds the address, if any.
    interface: Option<String>,
    /// In lower case, with colons.
    mac: String,
    /// The address. A mapping without one takes its address from the pool.
    ip: Option<String>,
    /// The host name, as written.
    hostname: Option<String>,
    /// Its own domain, or else that of its ISC scope or Kea subnet.
    domain: Option<String>,
    /// Its description.
    description: Option<String>,
    /// False if its server or ISC scope is off, or if dnsmasq is told to ignore the host.
    enabled: bool,
}

impl From<xml::StaticMapping> for StaticMapping {
    fn from(mapping: xml::StaticMapping) -> Self {
        Self {
            source: mapping.source.into(),
            interface: mapping.interface,
            mac: mapping.mac,
            ip: mapping.ip.map(|address| address.to_string()),
            hostname: mapping.hostname,
            domain: mapping.domain,
            description: mapping.description,
            enabled: mapping.enabled,
        }
    }
}

#[derive(Model)]
struct NatRule {
    /// Its description.
    description: Option<String>,
    /// Whether it is enabled.
    enabled: bool,
    /// Whether it exempts its traffic from later rules instead of forwarding it.
    no_redirect: bool,
    /// The interfaces that it applies to.
    interfaces: Vec<String>,
    /// `inet`, `inet6` or `inet46`.
    ip_protocol: Option<String>,
    /// In lower case, such as `tcp`, `tcp/udp` or `any`.
    protocol: String,
    /// Where the traffic comes from.
    source: Endpoint,
    /// Where it was sent.
    destination: Endpoint,
    /// The address or alias that it is forwarded to.
    target: Option<String>,
    /// The port or alias that it is forwarded to.
    local_port: Option<String>,
}

impl From<xml::NatRule> for NatRule {
    fn from(rule: xml::NatRule) -> Self {
        Self {
            description: rule.description,
            enabled: rule.enabled,
            no_redirect: rule.no_redirect,
            interfaces: rule.interfaces,
            ip_protocol: rule.ip_protocol,
            protocol: rule.protocol,
            source: rule.source.into(),
            destination: rule.destination.into(),
            target: rule.target,
            local_port: rule.local_port,
        }
    }
}

#[derive(Model)]
struct Endpoint {
    /// `any`, an address, a network, an alias, or a name such as `wanip`.
    address: String,
    /// A port, a range or an alias.
    port: Option<String>,
    /// Whether the rule matches every address but this.
    inverted: bool,
}

impl From<xml::Endpoint> for Endpoint {
    fn from(endpoint: xml::Endpoint) -> Self {
        Self {
            address: endpoint.address,
            port: endpoint.port,
            inverted: endpoint.inverted,
        }
    }
}

#[derive(Model)]
struct Bridge {
    /// Such as `bridge0`.
    device: Option<String>,
    /// The names of its interfaces.
    members: Vec<String>,
    /// Its description.
    description: Option<String>,
}

impl From<xml::Bridge> for Bridge {
    fn from(bridge: xml::Bridge) -> Self {
        Self {
            device: bridge.device,
            members: bridge.members,
            description: bridge.description,
        }
    }
}

#[derive(Model)]
struct Vlan {
    /// Such as `vlan01`.
    device: Option<String>,
    /// The device that carries it.
    parent: Option<String>,
    /// The VLAN id.
    tag: Option<u16>,
    /// The 802.1p priority.
    priority: Option<u16>,
    /// Its description.
    description: Option<String>,
}

impl From<xml::Vlan> for Vlan {
    fn from(vlan: xml::Vlan) -> Self {
        Self {
            device: vlan.device,
            parent: vlan.parent,
            tag: vlan.tag,
            priority: vlan.priority.map(u16::from),
            description: vlan.description,
        }
    }
}

#[derive(Model)]
struct Frontend {
    /// Its name.
    name: String,
    /// Its description.
    description: Option<String>,
    /// Whether the frontend is enabled. HAProxy as a whole may still be off.
    enabled: bool,
    /// The addresses and ports that it listens on.
    bind: Vec<String>,
    /// `http`, `ssl` or `tcp`.
    mode: String,
    /// The name of its default backend.
    default_backend: Option<String>,
    /// That backend's servers.
    servers: Vec<Server>,
}

impl From<xml::Frontend> for Frontend {
    fn from(frontend: xml::Frontend) -> Self {
        Self {
            name: frontend.name,
            description: frontend.description,
            enabled: frontend.enabled,
            bind: frontend.bind,
            mode: frontend.mode,
            default_backend: frontend.default_backend,
            servers: list(frontend.servers),
        }
    }
}

#[derive(Model)]
struct Server {
    /// Its name.
    name: String,
    /// Its address or host name.
    address: Option<String>,
    /// Its port.
    port: Option<u16>,
    /// Whether it is enabled.
    enabled: bool,
}

impl From<xml::Server> for Server {
    fn from(server: xml::Server) -> Self {
        Self {
            name: server.name,
            address: server.address,
            port: server.port,
            enabled: server.enabled,
        }
    }
}

#[derive(Choice)]
enum DhcpServer {
    Isc,
    Dnsmasq,
    Kea,
}

impl From<xml::DhcpServer> for DhcpServer {
    fn from(server: xml::DhcpServer) -> Self {
        match server {
            xml::DhcpServer::Isc => Self::Isc,
            xml::DhcpServer::Dnsmasq => Self::Dnsmasq,
            xml::DhcpServer::Kea => Self::Kea,
        }
    }
}

fn list<T, U: From<T>>(items: Vec<T>) -> Vec<U> {
    items.into_iter().map(U::from).collect()
}
