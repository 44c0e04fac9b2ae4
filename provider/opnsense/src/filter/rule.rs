//! What a filter rule or a port forward matches, and the order in which pf reads the rules.

use super::aliases::{Element, Names};
use super::{PORT_FORWARD, RULE};
use crate::{Item, Mark};
use ipnet::IpNet;

/// Ports from the first to the last.
pub type PortRange = std::ops::RangeInclusive<u16>;

/// The classes of rules, as the firewall numbers them.
const FLOATING: u32 = 200_000;
const GROUP: u32 = 300_000;
const SINGLE_INTERFACE: u32 = 400_000;
/// The fields that narrow a filter rule in a way that we cannot judge.
pub(super) const CONDITIONS: [&str; 9] = [
    "source_port",
    "sched",
    "tagged",
    "tos",
    "prio",
    "tcpflags1",
    "tcpflags2",
    "icmptype",
    "icmp6type",
];

/// Reads a port, a range with `-` or `:`, or the name of a port that a web GUI may use.
pub fn port_range(text: &str) -> Option<PortRange> {
    let (first, last) = match text {
        "http" => ("80", "80"),
        "https" => ("443", "443"),
        _ => text.split_once(['-', ':']).unwrap_or((text, text)),
    };
    Some(first.parse().ok()?..=last.parse().ok()?)
}

/// A rule's source or destination.
#[derive(PartialEq)]
pub(super) struct Side {
    /// `None` stands for any.
    pub networks: Option<Vec<Element<IpNet>>>,
    pub is_negated: bool,
}

/// An enabled rule for incoming packets.
pub(super) struct Rule {
    /// For messages.
    pub title: String,
    /// `pass`, `block` or `reject`; for a forward, where it leads.
    pub action: String,
    /// Whether a match ends the search. Otherwise the last match decides.
    pub is_quick: bool,
    /// Its place: its class, whether it is from the legacy pages, and its sequence.
    pub rank: (u32, bool, u32),
    /// None stands for all.
    pub interfaces: Vec<String>,
    pub are_interfaces_negated: bool,
    /// `inet`, `inet6`, or empty for both.
    pub family: String,
    /// In lower case; none stands for all.
    pub protocols: Vec<String>,
    pub source: Side,
    pub destination: Side,
    /// `None` stands for all.
    pub ports: Option<Vec<Element<PortRange>>>,
    /// What else narrows it; empty if nothing does.
    pub conditions: String,
}

fn is_plain_interface(name: &str) -> bool {
    let number = name.strip_prefix("opt");
    matches!(name, "lan" | "wan") || number.is_some_and(|it| it.parse::<u16>().is_ok())
}

/// A rule's own words if it has any, and otherwise what it is.
fn title(item: &Item) -> String {
    let description = item.get(item.kind.mark);
    match (Mark::on(item), item.note()) {
        (None, _) if !description.is_empty() => item.to_string(),
        (Some(_), note) if !note.is_empty() => {
            format!("{} {note:?}", item.kind.name.replace('_', " "))
        }
        _ if item.kind == &PORT_FORWARD => {
            format!("forward of port {}", item.get("destination.port"))
        }
        _ => {
            let [action, source, destination, port] = [
                "action",
                "source_net",
                "destination_net",
                "destination_port",
            ]
            .map(|field| item.get(field));
            let port = if port.is_empty() {
                String::new()
            } else {
                format!(" port {port}")
            };
            format!("rule \"{action} from {source} to {destination}{port}\"")
        }
    }
}

impl Rule {
    /// `None` for an item that is off, or has no bearing on incoming packets.
    pub fn of(item: &Item, names: &Names<'_>) -> Option<Self> {
        let is_forward = item.kind == &PORT_FORWARD;
        let switch = item.kind.switch?;
        let is_on = (item.get(switch.field) == "1") == (switch.on == "1");
        if !is_on || item.get("direction") == "out" {
            return None;
        }
        let field = |side: &str, part: &str| match is_forward {
            true => item.get(&format!("{side}.{}", part.replace("net", "network"))),
            false => item.get(&format!("{side}_{part}")),
        };
        let side = |side| Side {
            networks: names.networks(field(side, "net")),
            is_negated: field(side, "not") == "1",
        };
        let identifier = |name: &str| {
            names
                .interfaces
                .named(name)
                .map_or(name, |it| &it.identifier)
                .to_owned()
        };
        let interfaces: Vec<_> = item.list("interface").map(identifier).collect();
        let are_interfaces_negated = item.get("interfacenot") == "1";
        let class = match &interfaces[..] {
            _ if is_forward => 0,
            [one] if !are_interfaces_negated && is_plain_interface(one) => SINGLE_INTERFACE,
            [_] if !are_interfaces_negated => GROUP,
            _ => FLOATING,
        };
        let sequence = item.get("sequence").parse().unwrap_or_default();
        let conditions = CONDITIONS
            .iter()
            .chain(is_forward.then_some(&"source.port"))
            .filter(|field| !item.get(field).is_empty());
        let protocols = item
            .get("protocol")
            .split_terminator('/')
            .filter(|it| *it != "any");
        Some(Self {
            title: title(item),
            action: match item.kind == &RULE {
                true => item.get("action").to_owned(),
                false => format!("{}:{}", item.get("target"), item.get("local-port")),
            },
            is_quick: item.get("quick") != "0",
            rank: (class, false, sequence),
            interfaces,
            are_interfaces_negated,
            family: item.get("ipprotocol").replace("inet46", ""),
            protocols: protocols.map(str::to_lowercase).collect(),
            source: side("source"),
            destination: side("destination"),
            ports: names.ports(field("destination", "port")),
            conditions: Vec::from_iter(conditions.map(|it| format!("{it}={}", item.get(it))))
                .join(" "),
        })
    }

    pub fn passes(&self) -> bool {
        self.action == "pass"
    }
}
