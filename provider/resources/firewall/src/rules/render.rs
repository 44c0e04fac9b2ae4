//! The items that the blocks become.
//!
//! A rule's field takes one address and one port, so a block becomes a rule for each combination. Each has a key that
//! follows from what it matches. A changed rule is thus a new item, which is checked before it replaces the old one.

use super::spec::{Alias, IpVersion, PortForward, Protocol, Rule};
use super::values::{ANY, Address, Port};
use harmony_opnsense::filter::{self, ALIAS, PORT_FORWARD};
use harmony_opnsense::{DesiredItem, digest, key};
use itertools::{Itertools, iproduct};
use std::net::IpAddr;
use tfplugin::Path;

pub fn items(
    sequence: u32,
    aliases: &[Alias],
    rules: &[Rule],
    forwards: &[PortForward],
) -> Vec<DesiredItem> {
    let mut items = Vec::new();
    for (index, alias) in aliases.iter().enumerate() {
        let content = if alias.ports.is_some() {
            "ports"
        } else {
            "addresses"
        };
        let argument = |field: &str| if field == "content" { content } else { "name" };
        let block = Path::from("alias").index(index);
        items.push(
            alias_item(alias).with_arguments(|_, field| block.clone().attribute(argument(field))),
        );
    }
    let rules = rules
        .iter()
        .map(rule_items)
        .enumerate()
        .map(|it| ("rule", it));
    let forwards = forwards
        .iter()
        .map(forward_items)
        .enumerate()
        .map(|it| ("port_forward", it));
    for (name, (index, block_items)) in rules.chain(forwards) {
        let (block, sequence) = (Path::from(name).index(index), sequence as usize + index);
        items.extend(block_items.into_iter().map(|item| {
            let item = item.with("sequence", sequence);
            item.with_arguments(|_, field| block.clone().attribute(argument(field)))
        }));
    }
    items
}

fn argument(field: &str) -> &'static str {
    match field {
        "source_net" | "source.network" => "source",
        "destination_net" | "destination.network" => "destination",
        "destination_port" => "ports",
        "destination.port" => "port",
        "protocol" => "protocol",
        "target" => "target",
        "local-port" => "target_port",
        "note" => "description",
        _ => "interface",
    }
}

fn alias_item(alias: &Alias) -> DesiredItem {
    let item = DesiredItem::new(&ALIAS, &[&alias.name.0.0])
        .with_flag("enabled", true)
        .with("name", &alias.name)
        .with_note(alias.description.as_ref());
    let addresses = || alias.addresses.iter().flatten();
    match &alias.ports {
        Some(ports) => item
            .with("type", "port")
            .with_list("content", ports.iter().map(|it| it.in_alias())),
        None if addresses().any(|it| it.is_host_name) => {
            item.with("type", "host").with_list("content", addresses())
        }
        None => item
            .with("type", "network")
            .with_list("content", addresses()),
    }
}

impl IpVersion {
    pub fn of(address: IpAddr) -> Self {
        if address.is_ipv4() {
            Self::Ipv4
        } else {
            Self::Ipv6
        }
    }

    /// Whether an address can be in a rule of this version.
    pub fn admits(self, address: &Address) -> bool {
        address
            .network
            .is_none_or(|network| Self::of(network.addr()) == self)
    }

    fn family(self) -> &'static str {
        match self {
            Self::Ipv4 => "inet",
            Self::Ipv6 => "inet6",
        }
    }
}

/// The value of `ipprotocol` for a pair of addresses; `None` if no packet could have both.
pub fn family(
    source: &Address,
    destination: &Address,
    version: Option<IpVersion>,
) -> Option<&'static str> {
    let literal = source.network.or(destination.network);
    match version.or(literal.map(|network| IpVersion::of(network.addr()))) {
        Some(version) => {
            (version.admits(source) && version.admits(destination)).then(|| version.family())
        }
        None => Some("inet46"),
    }
}

/// Gives an item the key that follows from `label` and its fields so far.
fn keyed(mut item: DesiredItem, label: &str) -> DesiredItem {
    let fields = item
        .fields
        .iter()
        .map(|(field, value)| format!("{field}={value}"))
        .join(" ");
    item.key = key(item.kind, &[&format!("{label}-{}", digest(&fields))]);
    item
}

fn interface_field(interface: &str) -> &str {
    if interface == ANY { "" } else { interface }
}

pub fn rule_items(rule: &Rule) -> Vec<DesiredItem> {
    let ports: Vec<_> = match rule.protocol.has_ports() {
        true => rule.ports.iter().map(|port| port.0.clone()).collect(),
        false => vec![Port::Any],
    };
    let combinations = iproduct!(&rule.source, &rule.destination, &ports);
    let items = combinations.filter_map(|(source, destination, port)| {
        let family = family(source, destination, rule.ip_version)?;
        // OPNsense 25.7 takes a protocol only in capitals.
        let protocol = match rule.protocol {
            Protocol::Any => ANY.to_owned(),
            Protocol::Icmp if family == "inet6" => "IPV6-ICMP".to_owned(),
            other => other.as_str().to_uppercase().replace('_', "/"),
        };
        let item = filter::rule(&[])
            .with("action", rule.action.as_str())
            .with("interface", interface_field(&rule.interface))
            .with("ipprotocol", family)
            .with("protocol", protocol)
            .with("source_net", &source.text)
            .with_flag("source_not", source.is_negated)
            .with("destination_net", &destination.text)
            .with_flag("destination_not", destination.is_negated)
            .with("destination_port", port.in_rule());
        let item = keyed(
            item,
            &format!("{}-{}", rule.action.as_str(), rule.interface),
        );
        Some(
            item.with_flag("log", rule.log)
                .with_note(rule.description.as_ref()),
        )
    });
    items.collect()
}

pub fn forward_items(forward: &PortForward) -> Vec<DesiredItem> {
    let items = forward.source.iter().map(|source| {
        let item = DesiredItem::new(&PORT_FORWARD, &[])
            .with_flag("disabled", false)
            .with_flag("nordr", false)
            .with("interface", interface_field(&forward.interface))
            .with("ipprotocol", IpVersion::of(forward.target.0).family())
            .with("protocol", forward.protocol.as_str().replace('_', "/"))
            .with("source.network", &source.text)
            .with_flag("source.not", source.is_negated)
            .with("source.port", "")
            .with("tagged", "")
            .with("destination.network", &forward.destination.text)
            .with_flag("destination.not", forward.destination.is_negated)
            .with("destination.port", forward.port.in_rule())
            .with("target", forward.target)
            .with_some("local-port", forward.target_port);
        // Unlike "pass", a registered rule leaves earlier block rules in force.
        keyed(item, &format!("{}-{}", forward.interface, forward.port))
            .with_some("pass", forward.pass.then_some("rule"))
            .with_note(forward.description.as_ref())
    });
    items.collect()
}
