//! The argument `unbound`: having the resolver that clients ask answer for the hosts.

use super::range::Range;
use super::spec::Host;
use crate::dns::records::{self, Record};
use crate::name::DnsName;
use harmony_opnsense::dnsmasq::PORT_BEHIND_UNBOUND;
use harmony_opnsense::{DesiredItem, unbound};
use std::collections::BTreeSet;
use std::net::Ipv4Addr;
use tfplugin::{Choice, Diagnostic, Path};

#[derive(Choice, Clone, Copy, PartialEq)]
pub enum Unbound {
    Hosts,
    Domain,
}

/// Every name of the hosts. An address has the name of the machine that reserves it, if one does.
fn records(default: &Option<DnsName>, hosts: &[Host]) -> Vec<Record> {
    let mut hosts: Vec<_> = hosts.iter().enumerate().collect();
    hosts.sort_by_key(|(_, host)| host.macs.is_empty());
    let mut records = Vec::new();
    for (index, host) in hosts {
        let name = host.name.as_ref().map(|_| ("name", host.identity(default)));
        let wildcards = host
            .wildcard_domains(default)
            .map(|below| format!("*.{below}"));
        let aliases = host.plain_aliases(default).chain(wildcards);
        for (argument, name) in name
            .into_iter()
            .chain(aliases.map(|alias| ("aliases", alias)))
        {
            records.extend(name.parse().ok().map(|pattern| Record {
                host: pattern,
                address: host.address.0,
                may_be_reverse: argument == "name",
                ttl: None,
                argument: Path::from("host").index(index).attribute(argument),
            }));
        }
    }
    records
}

pub fn items(
    mode: Unbound,
    default: &Option<DnsName>,
    hosts: &[Host],
    ranges: &[Range],
) -> Vec<DesiredItem> {
    let mut items = records::items(&records(default, hosts));
    if mode == Unbound::Domain {
        let own = hosts.iter().map(|host| host.name_and_domain(default).1);
        // A domain that no host and no range has is unknown to dnsmasq, which would hand its queries back.
        let of_ranges = ranges.iter().filter_map(|range| range.domain(default));
        let domains = own.chain(of_ranges.map(|domain| &***domain));
        let domains: BTreeSet<_> = domains
            .filter(|it| !it.is_empty())
            .map(str::to_lowercase)
            .collect();
        let dnsmasq = (Ipv4Addr::LOCALHOST, PORT_BEHIND_UNBOUND).into();
        items.extend(
            domains
                .iter()
                .map(|it| unbound::forward(it, dnsmasq).from_argument("unbound")),
        );
    }
    items
}

pub fn fits_unbound(
    mode: &Option<Unbound>,
    default: &Option<DnsName>,
    hosts: &[Host],
) -> Result<(), Diagnostic> {
    if mode.is_none() {
        return Ok(());
    }
    let lacks_domain =
        |host: &Host| host.name.is_some() && host.name_and_domain(default).1.is_empty();
    if hosts.iter().any(lacks_domain)
        || default.is_none() && hosts.iter().all(|host| host.name.is_none())
    {
        return Diagnostic::invalid("unbound", "Unbound needs each name's domain. Set `domain`.");
    }
    records::check(&records(default, hosts))
}
