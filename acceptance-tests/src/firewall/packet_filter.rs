//! The rules that pf has loaded, and what they do with a new TCP connection. No real packet passes through them.

use std::net::{IpAddr, SocketAddr};
use std::ops::RangeInclusive;

use super::config::Config;
use super::filter_rules::{self, Gui};
use super::interfaces::Interfaces;
use super::model::{Item, Model};
use super::{Service, aliases};

/// Any will do, as long as it is not one that a rule is likely to name.
const SOURCE_PORT: u16 = 50000;

/// How a kind of rule names the network, the port and the negation of each side.
pub type Sides = [[&'static str; 3]; 2];
pub const RULE: Sides = [
    ["source_net", "source_port", "source_not"],
    ["destination_net", "destination_port", "destination_not"],
];
pub const FORWARD: Sides = [
    ["source.network", "source.port", "source.not"],
    ["destination.network", "destination.port", "destination.not"],
];

pub struct PacketFilter {
    pub gui: Gui,
    pub rules: Vec<Item>,
    pub forwards: Vec<Item>,
    /// As of the last reload of the rules. Port aliases are macros in their file.
    pub aliases: Model,
    /// As of the last refresh of the address tables.
    pub tables: Model,
}

#[derive(Clone, Copy)]
pub struct Connection<'a> {
    pub interfaces: &'a Interfaces,
    pub interface: &'a str,
    pub source: IpAddr,
    pub destination: SocketAddr,
}

impl PacketFilter {
    /// It has no rules until the GUI's port is known and they are loaded.
    pub fn new(config: &Config) -> Self {
        Self {
            gui: Gui {
                port: 443,
                anti_lockout: true,
            },
            rules: Vec::new(),
            forwards: Vec::new(),
            aliases: config[Service::Alias].clone(),
            tables: config[Service::Alias].clone(),
        }
    }

    pub fn load_rules(&mut self, config: &Config) {
        self.rules = filter_rules::in_order(config, &self.gui);
        self.forwards = config[Service::PortForward].items("rule").to_vec();
        self.forwards.sort_by_cached_key(|forward| {
            (
                forward.get("sequence").parse::<u32>().ok(),
                forward.uuid.clone(),
            )
        });
        self.aliases = config[Service::Alias].clone();
    }

    pub fn load_tables(&mut self, config: &Config) {
        self.tables = config[Service::Alias].clone();
    }

    /// The others are written as comments: those that are disabled, lack a target or name a port alias that is gone.
    pub fn is_active(&self, rule: &Item, sides: Sides) -> bool {
        let known = |port: &str| {
            aliases::find(&self.aliases, port).is_some() || !self.ports(port, 0).is_empty()
        };
        let targetless = sides == FORWARD && rule.get("target").is_empty() && !rule.on("nordr");
        rule.get("enabled") != "0"
            && !rule.on("disabled")
            && !targetless
            && sides.iter().all(|side| known(rule.get(side[1])))
    }

    pub fn passes(&self, mut connection: Connection) -> bool {
        if let Some((forward, target)) = self.forward(connection) {
            if forward.get("pass") == "pass" {
                return true;
            }
            connection.destination = target;
        }
        let mut passes = true;
        for rule in self
            .rules
            .iter()
            .filter(|rule| self.matches(rule, RULE, connection))
        {
            passes = !["block", "reject"].contains(&rule.get("action"));
            if rule.on("quick") {
                break;
            }
        }
        passes
    }

    /// The first forward that matches, and where it sends the connection.
    pub fn forward(&self, connection: Connection) -> Option<(&Item, SocketAddr)> {
        let (address, port) = (connection.destination.ip(), connection.destination.port());
        let to_gui = connection.interface == "lan"
            && port == self.gui.port
            && self.holds("lanip", address, connection.interfaces);
        if self.gui.anti_lockout && to_gui {
            return None;
        }
        let forward = self
            .forwards
            .iter()
            .find(|forward| self.matches(forward, FORWARD, connection))?;
        let target = forward.get("target");
        let target = match (
            target.strip_suffix("ip"),
            aliases::find(&self.tables, target),
        ) {
            (_, Some(alias)) => alias.get("content").lines().find_map(aliases::network)?,
            (Some(interface), _) => connection.interfaces.networks(interface).next()?,
            _ => aliases::network(target)?,
        };
        let first_port = |field| Some(*self.ports(forward.get(field), 0).first()?.start());
        let port = match (
            forward.get("local-port"),
            forward.get("destination.port").contains('-'),
        ) {
            ("", _) => port,
            (_, true) => first_port("local-port")?
                .checked_add(port.checked_sub(first_port("destination.port")?)?)?,
            (_, false) => first_port("local-port")?,
        };
        Some((forward, (target.addr(), port).into()))
    }

    fn matches(&self, rule: &Item, sides: Sides, connection: Connection) -> bool {
        let named = rule
            .list("interface")
            .any(|interface| interface == connection.interface);
        let other_family = if connection.source.is_ipv4() {
            "inet6"
        } else {
            "inet"
        };
        let ends = [
            (connection.source, SOURCE_PORT).into(),
            connection.destination,
        ];
        let side_matches = |([network, port, not], end): ([&str; 3], SocketAddr)| {
            let held = rule
                .get(network)
                .split(',')
                .any(|name| self.holds(name, end.ip(), connection.interfaces));
            held != rule.on(not)
                && self
                    .ports(rule.get(port), 0)
                    .iter()
                    .any(|range| range.contains(&end.port()))
        };
        self.is_active(rule, sides)
            && (rule.get("interface").is_empty() || named != rule.on("interfacenot"))
            && rule.get("direction") != "out"
            && rule.get("ipprotocol") != other_family
            && ["", "any", "tcp", "tcp/udp"].contains(&rule.get("protocol").to_lowercase().as_str())
            && sides.into_iter().zip(ends).all(side_matches)
    }

    fn holds(&self, name: &str, address: IpAddr, interfaces: &Interfaces) -> bool {
        match name {
            "" | "any" => true,
            "(self)" => interfaces.addresses().any(|own| own == address),
            "lan" | "wan" => interfaces.networks(name).any(|net| net.contains(&address)),
            "lanip" | "wanip" => interfaces
                .networks(&name[..3])
                .any(|net| net.addr() == address),
            _ => self.table_holds(name, address, 0),
        }
    }

    /// `depth` ends aliases that contain each other.
    fn table_holds(&self, entry: &str, address: IpAddr, depth: u8) -> bool {
        if let Some(alias) =
            aliases::find(&self.tables, entry).filter(|alias| alias.on("enabled") && depth < 8)
        {
            let holds = |entry: &str| self.table_holds(entry, address, depth + 1);
            let entries = || alias.get("content").lines();
            return entries().any(holds)
                && !entries()
                    .filter_map(|entry| entry.strip_prefix('!'))
                    .any(holds);
        }
        aliases::network(entry).is_some_and(|net| net.contains(&address))
            || aliases::address_range(entry)
                .is_some_and(|(first, last)| (first..=last).contains(&address))
    }

    fn ports(&self, entry: &str, depth: u8) -> Vec<RangeInclusive<u16>> {
        if let Some(alias) = aliases::find(&self.aliases, entry).filter(|_| depth < 8) {
            return alias
                .get("content")
                .lines()
                .flat_map(|entry| self.ports(entry, depth + 1))
                .collect();
        }
        let (first, last) = entry.split_once(['-', ':']).unwrap_or((entry, entry));
        let port = |text: &str| text.parse().ok().or_else(|| aliases::port(text));
        let range = if entry.is_empty() {
            Some((0, u16::MAX))
        } else {
            port(first).zip(port(last))
        };
        range
            .map(|(first, last)| first..=last)
            .into_iter()
            .collect()
    }
}
