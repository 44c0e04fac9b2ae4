//! dnsmasq's model, and what cannot go together in it although the API would save it.

use crate::{Item, Kind, Service, Wanted};
use std::fmt;
use std::str::FromStr;

/// The DNS and DHCP server that comes with OPNsense.
pub const DNSMASQ: Service = Service {
    module: "dnsmasq",
    title: "dnsmasq",
    kinds: &[&TAG, &HOST, &OPTION, &BOOT],
    marker: &TAG,
    rules: &["dhcp_ranges"],
    switch: "enable",
};

/// A label that rules put on a DHCP client.
pub const TAG: Kind =
    Kind { name: "tag", route: "Tag", path: &["dhcp_tags"], mark: "tag", identity: &["tag"], ..Kind::PLAIN };

/// A DHCP reservation, a DNS name, or both.
pub const HOST: Kind = Kind {
    name: "host",
    route: "Host",
    path: &["hosts"],
    mark: "descr",
    identity: &["host", "hwaddr", "domain", "ip"],
    links: &["set_tag"],
    makes_room: true,
    ..Kind::PLAIN
};

/// A DHCP option to send or to match.
pub const OPTION: Kind = Kind {
    name: "option",
    route: "Option",
    path: &["dhcp_options"],
    identity: &["option", "value"],
    links: &["set_tag", "tag"],
    makes_room: true,
    ..Kind::PLAIN
};

/// A boot file for the clients with some tags. Of those that match, the last one wins.
pub const BOOT: Kind = Kind {
    name: "boot",
    route: "Boot",
    path: &["dhcp_boot"],
    identity: &["filename", "interface"],
    links: &["tag"],
    makes_room: true,
    ..Kind::PLAIN
};

/// A hardware address. It displays in lower case with colons, the only spelling that OPNsense passes on to dnsmasq.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct MacAddress([u8; 6]);

/// Text that is not a [`MacAddress`].
#[derive(Debug, thiserror::Error)]
#[error(
    "{0:?} is not the MAC address of a machine. Write it as 52:54:00:12:34:56, 52-54-00-12-34-56, 5254.0012.3456 or 525400123456."
)]
pub struct BadMac(String);

impl FromStr for MacAddress {
    type Err = BadMac;
    fn from_str(text: &str) -> Result<Self, BadMac> {
        let groups: Vec<_> = text.trim().split([':', '-', '.', ' ']).collect();
        let digits = match groups.len() {
            // BSD's and macOS's tools drop leading zeros.
            6 if groups.iter().all(|group| matches!(group.len(), 1 | 2)) => {
                groups.iter().map(|group| format!("{group:0>2}")).collect()
            }
            1..=3 if groups.iter().all(|group| group.len() * groups.len() == 12) => groups.concat(),
            _ => String::new(),
        };
        let bytes = hex::decode(digits).ok().and_then(|bytes| <[u8; 6]>::try_from(bytes).ok());
        bytes.filter(|bytes| *bytes != [0; 6] && *bytes != [0xff; 6]).map(Self).ok_or_else(|| BadMac(text.to_owned()))
    }
}

impl fmt::Display for MacAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.map(|byte| format!("{byte:02x}")).join(":"))
    }
}

/// Whether text is one label of a DNS name.
pub fn is_dns_label(text: &str) -> bool {
    let is_legal = |c: char| c.is_ascii_alphanumeric() || c == '-' || c == '_';
    (1..=63).contains(&text.len()) && text.chars().all(is_legal) && !text.starts_with('-') && !text.ends_with('-')
}

/// Whether text is a DNS name, and cannot be taken for an address.
pub fn is_dns_name(text: &str) -> bool {
    let is_number = |label: &str| label.chars().all(|c| c.is_ascii_digit());
    text.len() <= 253 && text.split('.').all(is_dns_label) && !text.rsplit('.').next().is_some_and(is_number)
}

/// The names that a host answers to.
fn names<'a>(field: impl Fn(&str) -> &'a str) -> Vec<(&'static str, String)> {
    let own = Some(format!("{}.{}", field("host"), field("domain"))).filter(|_| !field("host").is_empty());
    let aliases =
        field("aliases").split(',').filter(|alias| !alias.is_empty()).map(|alias| ("aliases", alias.to_owned()));
    own.map(|name| ("host", name))
        .into_iter()
        .chain(aliases)
        .map(|(field, name)| (field, name.trim_end_matches('.').to_lowercase()))
        .collect()
}

/// What of `wanted` another item of its kind holds, and in which field.
pub(crate) fn clashes(wanted: &Wanted, other: &Item, is_another_resources: bool) -> Vec<(&'static str, String)> {
    let mut found = Vec::new();
    let interfaces = [wanted.get("interface"), other.get("interface")];
    if wanted.kind == &BOOT && is_another_resources && (interfaces[0] == interfaces[1] || interfaces.contains(&"")) {
        found.push(("interface", "Network boot on this interface".to_owned()));
    }
    if wanted.kind != &HOST {
        return found;
    }
    let theirs: Vec<MacAddress> = other.list("hwaddr").filter_map(|mac| mac.parse().ok()).collect();
    let macs = wanted.get("hwaddr").split(',').filter_map(|mac| mac.parse().ok());
    found.extend(macs.filter(|mac| theirs.contains(mac)).map(|mac| ("hwaddr", format!("The MAC address {mac}"))));
    let (address, is_reserved) = (wanted.get("ip"), !theirs.is_empty() || !other.get("client_id").is_empty());
    if is_reserved && !wanted.get("hwaddr").is_empty() && other.list("ip").any(|ip| ip == address) {
        found.push(("ip", format!("The address {address}")));
    }
    // One name may have an address of each family, from two entries.
    if other.list("ip").any(|ip| ip.contains(':') == address.contains(':')) {
        let theirs = names(|field| other.get(field));
        let shared = names(|field| wanted.get(field))
            .into_iter()
            .filter(|(_, name)| theirs.iter().any(|(_, other)| other == name));
        found.extend(shared.map(|(field, name)| (field, format!("The name {name}"))));
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn macs_are_read_in_every_usual_spelling() {
        for text in [
            "52:54:00:0A:BC:de",
            "52-54-00-0a-bc-de",
            "5254.000a.bcde",
            "5254000ABCDE",
            "52:54:0:a:bc:de",
            "525400-0abcde",
            " 52 54 00 0a bc de\n",
        ] {
            assert_eq!(text.parse::<MacAddress>().unwrap().to_string(), "52:54:00:0a:bc:de", "{text}");
        }
        for text in [
            "",
            "52:54:00:0a:bc",
            "52:54:00:0a:bc:de:01",
            "52:54:00:0a:bc:dg",
            "5254.a.bcde",
            "00:00:00:00:00:00",
            "52:54:00:0a:bc:é",
        ] {
            assert!(text.parse::<MacAddress>().is_err(), "{text}");
        }
    }
}
