//! The arguments.

use super::options::{known_options, options_fit};
use harmony_engine::types::{Ip, OnDestroy};
use harmony_kubernetes::types::{LabelValue, Labels, ObjectName};
use ipnet::IpNet;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::str::FromStr;
use tfplugin::{Diagnostic, Model, Parsed};

const MODES: [&str; 7] = [
    "active-backup",
    "802.3ad",
    "balance-rr",
    "balance-xor",
    "broadcast",
    "balance-tlb",
    "balance-alb",
];

/// A bond of network ports on one node or several, through an NMState policy.
///
/// Apply waits for each node, and fails with that node's error.
#[derive(Model)]
#[tf(rule = fits_label(name), rule = selects(node, node_selector, addresses), rule = known_mode(mode))]
#[tf(rule = distinct(interface, ports), rule = known_options(options, ports), rule = among_ports(ports, mac_from, fallback_port))]
#[tf(rule = options_fit(mode, options, mac_from), rule = usable_mtu(mtu, ipv6_auto, addresses))]
#[tf(rule = reachable(addresses, gateways), rule = fallback_is_used(on_destroy, fallback_port, dhcp, ipv6_auto, addresses))]
pub struct Bond {
    /// The policy's name.
    #[tf(replace)]
    pub name: ObjectName,
    /// The node, by its label `kubernetes.io/hostname`.
    #[tf(replace)]
    pub node: Option<LabelValue>,
    /// Labels that the nodes must have, instead of `node`.
    #[tf(replace)]
    pub node_selector: Labels,
    /// The bond's name on the node.
    #[tf(default = "bond0", replace)]
    pub interface: Parsed<Interface>,
    /// The interfaces that it joins.
    #[tf(required)]
    pub ports: Vec<Parsed<Interface>>,
    /// `active-backup`, which needs nothing of the switch, or `802.3ad` (LACP), `balance-rr`, `balance-xor`, `broadcast`,
    /// `balance-tlb` or `balance-alb`.
    #[tf(default = "active-backup")]
    pub mode: String,
    /// The kernel's bonding options, such as `lacp_rate` and `xmit_hash_policy`. Without `miimon` or `arp_interval`,
    /// `miimon` is 100, so that a dead link is noticed.
    pub options: BTreeMap<String, String>,
    /// Default: as it is.
    #[tf(range = 68..=65535)]
    pub mtu: Option<u32>,
    /// The port whose MAC address the bond takes, and with it that port's DHCP lease. Default: the kernel picks one.
    pub mac_from: Option<Parsed<Interface>>,
    /// Whether it gets an IPv4 address by DHCP. Default: unless `addresses` has one.
    pub dhcp: Option<bool>,
    /// Whether it gets IPv6 addresses from router advertisements and DHCPv6.
    #[tf(default = false)]
    pub ipv6_auto: bool,
    /// Static addresses with their prefix length, such as `"192.0.2.20/24"`. They need `node`.
    pub addresses: Vec<Parsed<Prefixed>>,
    /// Static default gateways, one for each family at most.
    pub gateways: Vec<Ip>,
    /// The node's DNS servers. Default: as they are.
    pub dns_servers: Vec<Ip>,
    /// How many nodes may change at once.
    #[tf(default = 1, range = 1..=10_000)]
    pub max_unavailable: u32,
    /// What a destroy or a replacement does: leave the bond on the nodes, or take it apart.
    pub on_destroy: OnDestroy,
    /// For `on_destroy = "remove"`: the port that takes over the bond's addresses and gateways.
    pub fallback_port: Option<Parsed<Interface>>,
}

#[derive(Model)]
pub struct Outputs {
    /// The nodes that had the current configuration at the last refresh.
    pub nodes: Vec<String>,
    /// Whether all of its nodes had.
    pub ready: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum BadText {
    #[error("{0:?} is not an interface's name: use up to 15 characters, and no '/', ':' or space.")]
    Interface(String),
    #[error("{0:?} is not an address with its prefix length, such as \"192.0.2.20/24\".")]
    Address(String),
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Interface(String);

impl FromStr for Interface {
    type Err = BadText;
    fn from_str(text: &str) -> Result<Self, BadText> {
        let is_valid = (1..16).contains(&text.len())
            && text
                .chars()
                .all(|c| c.is_ascii_graphic() && !"/:".contains(c));
        if is_valid {
            Ok(Self(text.to_owned()))
        } else {
            Err(BadText::Interface(text.to_owned()))
        }
    }
}

impl fmt::Display for Interface {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

pub struct Prefixed(pub IpNet);

impl FromStr for Prefixed {
    type Err = BadText;
    fn from_str(text: &str) -> Result<Self, BadText> {
        text.parse()
            .map(Self)
            .map_err(|_| BadText::Address(text.to_owned()))
    }
}

impl fmt::Display for Prefixed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Bond {
    pub(crate) fn uses_dhcp(&self) -> bool {
        self.dhcp.unwrap_or(
            self.addresses
                .iter()
                .all(|address| address.0.0.addr().is_ipv6()),
        )
    }
}

pub type Port = Parsed<Interface>;

fn fits_label(name: &ObjectName) -> Result<(), Diagnostic> {
    if name.len() > 63 {
        Diagnostic::invalid(
            "name",
            "NMState puts it in a label, so it can have 63 characters at most.",
        )
    } else {
        Ok(())
    }
}

fn selects(
    node: &Option<LabelValue>,
    selector: &Labels,
    addresses: &[Parsed<Prefixed>],
) -> Result<(), Diagnostic> {
    match node {
        None if selector.is_empty() => {
            Diagnostic::invalid("node", "Set `node`, or `node_selector` for several.")
        }
        None if !addresses.is_empty() => Diagnostic::invalid(
            "addresses",
            "Every node would get the same address. Set `node`, with one resource for each.",
        ),
        _ => Ok(()),
    }
}

fn known_mode(mode: &str) -> Result<(), Diagnostic> {
    if MODES.contains(&mode) {
        Ok(())
    } else {
        Diagnostic::invalid(
            "mode",
            format!("Expected one of {}, not {mode:?}.", MODES.join(", ")),
        )
    }
}

fn distinct(interface: &Port, ports: &[Port]) -> Result<(), Diagnostic> {
    match BTreeSet::from_iter(ports.iter().chain([interface])).len() {
        _ if ports.is_empty() => Diagnostic::invalid("ports", "A bond needs a port."),
        names if names <= ports.len() => Diagnostic::invalid(
            "ports",
            "A port is listed twice, or has the bond's own name.",
        ),
        _ => Ok(()),
    }
}

fn usable_mtu(
    mtu: &Option<u32>,
    ipv6_auto: &bool,
    addresses: &[Parsed<Prefixed>],
) -> Result<(), Diagnostic> {
    let has_ipv6 = *ipv6_auto || addresses.iter().any(|address| address.0.0.addr().is_ipv6());
    if has_ipv6 && mtu.is_some_and(|mtu| mtu < 1280) {
        return Diagnostic::invalid("mtu", "IPv6 needs 1280 or more.");
    }
    Ok(())
}

fn among_ports(
    ports: &[Port],
    mac_from: &Option<Port>,
    fallback: &Option<Port>,
) -> Result<(), Diagnostic> {
    [("mac_from", mac_from), ("fallback_port", fallback)]
        .into_iter()
        .try_for_each(|(argument, port)| match port {
            Some(port) if !ports.contains(port) => {
                Diagnostic::invalid(argument, format!("\"{port}\" is not one of `ports`."))
            }
            _ => Ok(()),
        })
}

fn reachable(addresses: &[Parsed<Prefixed>], gateways: &[Ip]) -> Result<(), Diagnostic> {
    if BTreeSet::from_iter(gateways.iter().map(|gateway| gateway.is_ipv4())).len() < gateways.len()
    {
        return Diagnostic::invalid("gateways", "Give one for IPv4 and one for IPv6 at most.");
    }
    let is_near = |gateway: &Ip| {
        let is_link_local =
            matches!(gateway.0, std::net::IpAddr::V6(address) if address.is_unicast_link_local());
        addresses.iter().any(|address| {
            address.0.0.contains(&gateway.0) || is_link_local && address.0.0.addr().is_ipv6()
        })
    };
    match gateways.iter().find(|gateway| !is_near(gateway)) {
        Some(gateway) => Diagnostic::invalid(
            "gateways",
            format!("{gateway} is in the network of none of `addresses`."),
        ),
        None => Ok(()),
    }
}

fn fallback_is_used(
    on_destroy: &OnDestroy,
    fallback: &Option<Port>,
    dhcp: &Option<bool>,
    ipv6_auto: &bool,
    addresses: &[Parsed<Prefixed>],
) -> Result<(), Diagnostic> {
    match fallback {
        Some(_) if *on_destroy == OnDestroy::Keep => {
            Diagnostic::invalid("fallback_port", "It is only for `on_destroy = \"remove\"`.")
        }
        Some(_) if *dhcp == Some(false) && !ipv6_auto && addresses.is_empty() => {
            Diagnostic::invalid("fallback_port", "The bond has no address to hand over.")
        }
        _ => Ok(()),
    }
}
