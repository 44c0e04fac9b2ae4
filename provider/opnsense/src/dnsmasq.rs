//! dnsmasq's model, and what cannot go together in it although the API would save it.

use crate::names::MacAddress;
use crate::service::{Conflict, ItemPair, Progress};
use crate::{DesiredItem, Item, Kind, Service, ServiceInfo, WhenDisabled};
use std::time::Duration;

/// The DNS and DHCP server that comes with OPNsense.
pub const DNSMASQ: &dyn Service = &Dnsmasq;

#[derive(Debug)]
struct Dnsmasq;

const INFO: ServiceInfo = ServiceInfo {
    module: "dnsmasq",
    title: "dnsmasq",
    kinds: &[&TAG, &HOST, &OPTION, &BOOT],
    marker: &TAG,
    rules: &["dhcp_ranges"],
    enable_setting: "enable",
    when_disabled: WhenDisabled::Warn(
        "The entries are saved, but nothing serves them. harmony does not turn dnsmasq on, since another DHCP server may \
         be running. Enable it under Services > Dnsmasq DNS & DHCP.",
    ),
    privilege: "\"Services: Dnsmasq DNS/DHCP: Settings\" (page-services-dnsforwarder)",
    is_plugin: false,
    missing_advice: "The firewall is too old: upgrade to OPNsense 25.7 or newer. If it is that already, check `url`.",
    reload_limit: Duration::MAX,
    reload_settings: &[],
};

/// A label that rules put on a DHCP client.
pub const TAG: Kind = Kind {
    name: "tag",
    route: "Tag",
    path: &["dhcp_tags"],
    mark: "tag",
    mark_is_name: true,
    identity: &["tag"],
    ..Kind::of(DNSMASQ)
};

/// A DHCP reservation, a DNS name, or both.
pub const HOST: Kind = Kind {
    name: "host",
    route: "Host",
    path: &["hosts"],
    mark: "descr",
    identity: &["host", "hwaddr", "domain", "ip"],
    links: &["set_tag"],
    optional_fields: &["comments"],
    unordered_fields: &["hwaddr", "aliases"],
    delete_first: true,
    ..Kind::of(DNSMASQ)
};

/// A DHCP option to send or to match.
pub const OPTION: Kind = Kind {
    name: "option",
    route: "Option",
    path: &["dhcp_options"],
    identity: &["option", "value"],
    links: &["set_tag", "tag"],
    delete_first: true,
    ..Kind::of(DNSMASQ)
};

/// A boot file for the clients with some tags. Of those that match, the last one wins.
pub const BOOT: Kind = Kind {
    name: "boot",
    route: "Boot",
    path: &["dhcp_boot"],
    identity: &["filename", "interface"],
    links: &["tag"],
    delete_first: true,
    ..Kind::of(DNSMASQ)
};

impl Service for Dnsmasq {
    fn info(&self) -> &'static ServiceInfo {
        &INFO
    }

    fn item_conflicts(&self, pair: &ItemPair<'_>) -> Vec<Conflict> {
        let ItemPair {
            desired_item,
            other,
            ..
        } = pair;
        if desired_item.kind == &HOST {
            return host_conflicts(desired_item, other);
        }
        let (ours, theirs) = (desired_item.get("interface"), other.get("interface"));
        let overlaps = ours == theirs || ours.is_empty() || theirs.is_empty();
        if desired_item.kind == &BOOT && pair.is_another_resources && overlaps {
            return vec![Conflict::new("interface", "Network boot on this interface")];
        }
        Vec::new()
    }

    fn why_stopped(&self, _progress: &Progress<'_>) -> String {
        "Its log is under Services > Dnsmasq DNS & DHCP. Another DHCP or DNS server may hold its port.".to_owned()
    }
}

/// A name that a host answers to.
struct HostName {
    /// The field that gives it.
    field: &'static str,
    name: String,
}

fn names<'a>(value_of: impl Fn(&str) -> &'a str) -> Vec<HostName> {
    let host_name = |field, name: &str| HostName {
        field,
        name: name.trim_end_matches('.').to_lowercase(),
    };
    let mut names = Vec::new();
    if !value_of("host").is_empty() {
        names.push(host_name(
            "host",
            &format!("{}.{}", value_of("host"), value_of("domain")),
        ));
    }
    let aliases = value_of("aliases")
        .split(',')
        .filter(|alias| !alias.is_empty());
    names.extend(aliases.map(|alias| host_name("aliases", alias)));
    names
}

fn host_conflicts(desired_item: &DesiredItem, other: &Item) -> Vec<Conflict> {
    let theirs: Vec<MacAddress> = other
        .list("hwaddr")
        .filter_map(|mac| mac.parse().ok())
        .collect();
    let macs = desired_item
        .get("hwaddr")
        .split(',')
        .filter_map(|mac| mac.parse().ok());
    let mut found: Vec<_> = macs
        .filter(|mac| theirs.contains(mac))
        .map(|mac| Conflict::new("hwaddr", format!("The MAC address {mac}")))
        .collect();
    let address = desired_item.get("ip");
    let is_reserved = !theirs.is_empty() || !other.get("client_id").is_empty();
    if is_reserved
        && !desired_item.get("hwaddr").is_empty()
        && other.list("ip").any(|ip| ip == address)
    {
        found.push(Conflict::new("ip", format!("The address {address}")));
    }
    // One name may have an address of each family, from two entries.
    if other
        .list("ip")
        .any(|ip| ip.contains(':') == address.contains(':'))
    {
        let theirs = names(|field| other.get(field));
        for HostName { field, name } in names(|field| desired_item.get(field)) {
            if theirs.iter().any(|other| other.name == name) {
                found.push(Conflict::new(field, format!("The name {name}")));
            }
        }
    }
    found
}
