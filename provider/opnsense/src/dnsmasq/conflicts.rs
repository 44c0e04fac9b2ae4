//! What cannot go together in dnsmasq, although the API would save it.

use super::{BOOT, HOST, RANGE};
use crate::names::MacAddress;
use crate::service::{Conflict, ItemPair};
use crate::{DesiredItem, Item};
use ipnet::IpNet;
use std::net::IpAddr;

pub(super) fn between(pair: &ItemPair<'_>) -> Vec<Conflict> {
    let (desired_item, other) = (pair.desired_item, pair.other);
    if pair.is_of(&HOST) {
        return host_conflicts(desired_item, other);
    }
    if pair.is_of(&RANGE) {
        return Vec::from_iter(range_conflict(desired_item, other));
    }
    let (ours, theirs) = (desired_item.get("interface"), other.get("interface"));
    let overlaps = ours == theirs || ours.is_empty() || theirs.is_empty();
    if pair.is_of(&BOOT) && pair.is_another_resources && overlaps {
        return vec![Conflict::new("interface", "Network boot on this interface")];
    }
    Vec::new()
}

/// Whether two addresses are taken to be on one network, where dnsmasq could give a machine only one of them. An entry
/// does not say how large its network is, so this assumes the usual /24 or /64.
pub fn are_on_one_network(a: IpAddr, b: IpAddr) -> bool {
    IpNet::new(a, if a.is_ipv4() { 24 } else { 64 }).is_ok_and(|network| network.contains(&b))
}

fn range_conflict(desired_item: &DesiredItem, other: &Item) -> Option<Conflict> {
    let ends =
        |start: &str, end: &str| start.parse::<IpAddr>().ok().zip(end.parse::<IpAddr>().ok());
    let (start, end) = ends(desired_item.get("start_addr"), desired_item.get("end_addr"))?;
    let (a, b) = ends(other.get("start_addr"), other.get("end_addr"))?;
    let (first, last) = (start.max(a.min(b)), end.min(a.max(b)));
    (first <= last).then(|| Conflict::new("", format!("The range from {first} to {last}")))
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
    let address = desired_item.get("ip");
    let is_apart = |theirs: &str| {
        let both = address.parse().ok().zip(theirs.parse().ok());
        both.is_some_and(|(ours, theirs)| !are_on_one_network(ours, theirs))
    };
    // One machine may have an address on each of its networks, and of each family.
    let is_elsewhere = !other.get("ip").is_empty() && other.list("ip").all(is_apart);
    let mut found: Vec<_> = macs
        .filter(|mac| theirs.contains(mac) && !is_elsewhere)
        .map(|mac| Conflict::new("hwaddr", format!("The MAC address {mac}")))
        .collect();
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
