//! The arguments.

use super::checks::*;
use super::values::{Address, AliasEntry, AliasName, Port};
use crate::name::{Interface, Name, Note};
use harmony_engine::types::Ip;
use tfplugin::{Choice, Model, Parsed};

/// Filter rules, aliases and port forwards on an OPNsense firewall.
///
/// Nothing defaults to "any". Each rule is saved disabled, and is enabled only once it has been read back as written. A
/// change that could cut off the provider's own connection is refused.
#[derive(Model)]
#[tf(rule = is_something(alias, rule, port_forward), rule = aliases_fit(alias, rule, port_forward))]
#[tf(rule = each_can_match(alias, rule, port_forward))]
pub struct Rules {
    /// Any text. It marks the rules as this resource's.
    #[tf(replace)]
    pub name: Name,
    /// The sequence number of the first rule and of the first port forward; the others count on from it. On an
    /// interface, the firewall reads everyone's rules in the order of these numbers.
    #[tf(default = 100000, range = 1..=990000)]
    pub sequence: u32,
    #[tf(block)]
    pub(crate) alias: Vec<Alias>,
    #[tf(block)]
    pub(crate) rule: Vec<Rule>,
    #[tf(block)]
    pub(crate) port_forward: Vec<PortForward>,
}

/// A named list of addresses or of ports, for the rules of this resource and for anyone else's.
#[derive(Model)]
#[tf(rule = holds_one_sort(addresses, ports))]
pub struct Alias {
    /// Up to 31 letters, digits and `_`, unique on the firewall.
    pub name: Parsed<AliasName>,
    /// IP addresses, prefixes, host names and other aliases. One alias cannot have both prefixes and host names.
    pub addresses: Option<Vec<Parsed<AliasEntry>>>,
    /// Ports, ranges such as `"30000-32767"`, and other port aliases.
    pub ports: Option<Vec<Parsed<Port>>>,
    /// A note, shown after the mark in its description.
    pub description: Option<Note>,
}

/// A rule for packets that come in on an interface. The first rule that matches decides.
#[derive(Model)]
#[tf(rule = usable_source(source), rule = usable_destination(destination), rule = ports_fit(protocol, ports))]
#[tf(rule = families_fit(source, destination, ip_version), rule = is_small(source, destination, ports))]
pub struct Rule {
    /// `block` drops a packet silently, and `reject` tells the sender.
    pub action: Action,
    /// The identifier of an interface, such as `wan` or `opt1`, or the name of a group. Rules for `any` interface are
    /// read before all others.
    pub interface: Interface,
    /// The protocol.
    pub protocol: Protocol,
    /// Addresses, prefixes, aliases, `lan` for that interface's network, `wanip` for its address, `(self)` for all of the
    /// firewall's addresses, or `any`. A sole entry may start with `!`, for everything else.
    #[tf(required)]
    pub source: Vec<Parsed<Address>>,
    /// The same for where the packet goes.
    #[tf(required)]
    pub destination: Vec<Parsed<Address>>,
    /// The destination ports, which TCP and UDP require: ports, ranges such as `"6000-6010"`, port aliases, or `any`.
    pub ports: Vec<Parsed<Port>>,
    /// Default: the version of the addresses in `source` and `destination`, or both if those have only names.
    pub ip_version: Option<IpVersion>,
    /// Logs the packets that it matches.
    #[tf(default = false)]
    pub log: bool,
    /// A note, shown after the mark in its description.
    pub description: Option<Note>,
}

/// Sends connections to a port of the firewall on to another machine. It needs OPNsense 26.1 or newer.
#[derive(Model)]
#[tf(rule = usable_source(source), rule = forward_fits(protocol, port, target_port))]
#[tf(rule = target_fits(source, destination, target))]
pub struct PortForward {
    /// The identifier of the interface on which the connections come in, such as `wan`.
    pub interface: Interface,
    /// The protocol. A forward takes only `tcp`, `udp` and `tcp_udp`.
    pub protocol: Protocol,
    /// Who is forwarded, as in a `rule`. Write `["any"]` for everyone.
    #[tf(required)]
    pub source: Vec<Parsed<Address>>,
    /// The address that clients connect to, such as `wanip`.
    pub destination: Parsed<Address>,
    /// The port that they connect to, a range, or a port alias.
    pub port: Parsed<Port>,
    /// The machine that gets the connections.
    pub target: Ip,
    /// The port there, or for a range its first. Default: `port`.
    #[tf(range = 1..=65535)]
    pub target_port: Option<u16>,
    /// Whether the firewall also adds the filter rule that lets these connections through.
    #[tf(default = true)]
    pub pass: bool,
    /// A note, shown after the mark in its description.
    pub description: Option<Note>,
}

#[derive(Choice, Clone, Copy)]
pub enum Action {
    Pass,
    Block,
    Reject,
}

#[derive(Choice, Clone, Copy, PartialEq)]
pub enum Protocol {
    Tcp,
    Udp,
    TcpUdp,
    Icmp,
    Esp,
    Gre,
    Any,
}

impl Protocol {
    pub fn has_ports(self) -> bool {
        matches!(self, Self::Tcp | Self::Udp | Self::TcpUdp)
    }
}

#[derive(Choice, Clone, Copy, PartialEq)]
pub enum IpVersion {
    Ipv4,
    Ipv6,
}
