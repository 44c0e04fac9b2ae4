//! dnsmasq's model, and what cannot go together in it although the API would save it.

use crate::names::MacAddress;
use crate::{Item, Kind, Service, Wanted};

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
pub const TAG: Kind = Kind {
    name: "tag",
    route: "Tag",
    path: &["dhcp_tags"],
    mark: "tag",
    identity: &["tag"],
    ..Kind::PLAIN
};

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

/// The names that a host answers to.
fn names<'a>(field: impl Fn(&str) -> &'a str) -> Vec<(&'static str, String)> {
    let own = Some(format!("{}.{}", field("host"), field("domain")))
        .filter(|_| !field("host").is_empty());
    let aliases = field("aliases")
        .split(',')
        .filter(|alias| !alias.is_empty())
        .map(|alias| ("aliases", alias.to_owned()));
    own.map(|name| ("host", name))
        .into_iter()
        .chain(aliases)
        .map(|(field, name)| (field, name.trim_end_matches('.').to_lowercase()))
        .collect()
}

/// What of `wanted` another item of its kind holds, and in which field.
pub(crate) fn clashes(
    wanted: &Wanted,
    other: &Item,
    is_another_resources: bool,
) -> Vec<(&'static str, String)> {
    let mut found = Vec::new();
    let interfaces = [wanted.get("interface"), other.get("interface")];
    if wanted.kind == &BOOT
        && is_another_resources
        && (interfaces[0] == interfaces[1] || interfaces.contains(&""))
    {
        found.push(("interface", "Network boot on this interface".to_owned()));
    }
    if wanted.kind != &HOST {
        return found;
    }
    let theirs: Vec<MacAddress> = other
        .list("hwaddr")
        .filter_map(|mac| mac.parse().ok())
        .collect();
    let macs = wanted
        .get("hwaddr")
        .split(',')
        .filter_map(|mac| mac.parse().ok());
    found.extend(
        macs.filter(|mac| theirs.contains(mac))
            .map(|mac| ("hwaddr", format!("The MAC address {mac}"))),
    );
    let (address, is_reserved) = (
        wanted.get("ip"),
        !theirs.is_empty() || !other.get("client_id").is_empty(),
    );
    if is_reserved && !wanted.get("hwaddr").is_empty() && other.list("ip").any(|ip| ip == address) {
        found.push(("ip", format!("The address {address}")));
    }
    // One name may have an address of each family, from two entries.
    if other
        .list("ip")
        .any(|ip| ip.contains(':') == address.contains(':'))
    {
        let theirs = names(|field| other.get(field));
        let shared = names(|field| wanted.get(field))
            .into_iter()
            .filter(|(_, name)| theirs.iter().any(|(_, other)| other == name));
        found.extend(shared.map(|(field, name)| (field, format!("The name {name}"))));
    }
    found
}
