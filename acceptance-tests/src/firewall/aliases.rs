//! What is particular to aliases: their names and entries, and the rules that use them by name.

use std::net::IpAddr;

use ipnet::IpNet;

use super::Service;
use super::config::Config;
use super::deletion::InUse;
use super::json::Json;
use super::model::{Item, Model};
use super::validation::fits;
use super::view::option;

const SERVICES: [(&str, u16); 12] = [
    ("ftp", 21),
    ("ssh", 22),
    ("telnet", 23),
    ("smtp", 25),
    ("domain", 53),
    ("tftp", 69),
    ("http", 80),
    ("ntp", 123),
    ("imap", 143),
    ("ldap", 389),
    ("https", 443),
    ("imaps", 993),
];
const PROTOCOLS: &str = "ip icmp tcp udp gre esp carp";
const PF_KEYWORDS: &str = "all any anchor block from in inet inet6 label log nat no on out pass port proto queue quick rdr \
    set state table tag to user";

/// The fields that may name an alias.
pub const REFERENCES: [(Service, &[&str]); 2] = [
    (
        Service::Filter,
        &[
            "source_net",
            "source_port",
            "destination_net",
            "destination_port",
        ],
    ),
    (
        Service::PortForward,
        &[
            "source.network",
            "source.port",
            "destination.network",
            "destination.port",
            "target",
            "local-port",
        ],
    ),
];

pub fn find<'a>(model: &'a Model, name: &str) -> Option<&'a Item> {
    model.shown("alias").find(|alias| alias.get("name") == name)
}

/// A port by its number or its well-known name.
pub fn port(text: &str) -> Option<u16> {
    let named = || Some(SERVICES.iter().find(|service| service.0 == text)?.1);
    text.parse().ok().filter(|port| *port != 0).or_else(named)
}

/// An address or a prefix.
pub fn network(text: &str) -> Option<IpNet> {
    text.parse()
        .ok()
        .or_else(|| Some(text.parse::<IpAddr>().ok()?.into()))
}

pub fn address_range(text: &str) -> Option<(IpAddr, IpAddr)> {
    let (first, last) = text.split_once('-')?;
    Some((first.parse().ok()?, last.parse().ok()?))
}

pub fn about(model: &Model, alias: &Item, complain: &mut impl FnMut(&str, &str)) {
    let name = alias.get("name");
    let among = |words: &str| words.split(' ').any(|word| word == name);
    if among(PF_KEYWORDS) {
        // Upstream leaves the placeholder unfilled.
        complain(
            "name",
            r#"The name cannot be the internally reserved keyword "%s"."#,
        );
    } else if !name.is_empty() && !fits("alias-name", name) {
        complain(
            "name",
            "The name must start with a letter or single underscore, be less than 32 characters and only \
            consist of alphanumeric characters or underscores.",
        );
    } else if among(PROTOCOLS) || port(name).is_some() {
        complain("name", "Reserved protocol or service names may not be used");
    }
    for entry in alias
        .get("content")
        .lines()
        .filter(|entry| find(model, entry).is_none())
    {
        let address = entry.trim_start_matches('!');
        let host = address.parse::<IpAddr>().is_ok() || address_range(address).is_some();
        let expected = match alias.get("type") {
            "port" if !entry.splitn(2, ':').all(|end| port(end).is_some()) => "port number",
            "host" if !host && !fits("dns-name", address) => "hostname, IP address or range",
            "network" if !host && network(address).is_none() => {
                return complain("content", &format!(r#"Entry "{entry}" is not a network."#));
            }
            _ => continue,
        };
        complain(
            "content",
            &format!(r#"Entry "{entry}" is not a valid {expected}."#),
        );
    }
}

/// `getItem` offers every alias as an entry, even for a uuid that it does not know.
pub fn with_other_aliases(model: &Model, view: Option<Json>) -> Json {
    let mut view = view.unwrap_or(Json::Map(Vec::new()));
    let mut content = match view.take("content") {
        Some(Json::Map(entries)) => entries,
        _ => Vec::new(),
    };
    for name in model.shown("alias").map(Item::label) {
        if !content.iter().any(|(entry, _)| entry == name) {
            content.push(option(name, name, false));
        }
    }
    view.put("content", Json::Map(content));
    view
}

pub fn rename(config: &mut Config, old: &str, new: &str) {
    let renamed = |value: &str, separator| {
        let elements = value
            .split(separator)
            .map(|element| if element == old { new } else { element });
        elements.collect::<Vec<_>>().join(separator)
    };
    for (service, fields) in REFERENCES {
        for rule in config[service].items_mut("rule") {
            fields
                .iter()
                .for_each(|field| rule.set(field, renamed(rule.get(field), ",")));
        }
    }
    for alias in config[Service::Alias].items_mut("alias") {
        alias.set("content", renamed(alias.get("content"), "\n"));
    }
}

pub fn in_use(config: &Config, alias: &Item) -> Option<InUse> {
    let (name, mut users) = (alias.get("name"), String::new());
    for (service, fields) in REFERENCES {
        let model = &config[service];
        let path = model.schema.kind("rule")?.path;
        for (index, rule) in model.items("rule").iter().enumerate() {
            for field in fields
                .iter()
                .filter(|field| rule.list(field).any(|used| used == name))
            {
                users += &format!(
                    "\n[{}.{path}.{index}/{field}] {}",
                    model.section(),
                    rule.get("descr")
                );
            }
        }
    }
    for other in config[Service::Alias].items("alias") {
        if other.get("content").lines().any(|entry| entry == name) {
            users += &format!(
                "\n[aliases.alias.{}] {}",
                other.uuid,
                other.get("description")
            );
        }
    }
    let named = if config.modern() {
        format!(" {name}")
    } else {
        String::new()
    };
    (!users.is_empty()).then(|| InUse {
        title: "Alias in use".to_owned(),
        message: format!("Cannot delete alias{named}. Currently in use by {users}"),
    })
}
