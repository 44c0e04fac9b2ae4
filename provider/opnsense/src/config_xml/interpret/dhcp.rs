//! The reservations of the three DHCP servers.

use super::values::{self, Values, Warnings};
use crate::config_xml::stored::{Document, Options, Text};
use crate::config_xml::{DhcpServer, Interface, StaticMapping};
use std::collections::{HashMap, HashSet};
use std::net::{IpAddr, Ipv4Addr};

pub(super) fn mappings(
    document: &Document,
    interfaces: &[Interface],
    warnings: &mut Warnings,
) -> Vec<StaticMapping> {
    let mut found = Mappings {
        interfaces,
        warnings,
        list: Vec::new(),
    };
    found.isc(document);
    found.dnsmasq(document);
    found.kea(document);
    found.list
}

/// A reservation in any server's form.
struct Entry<'a> {
    /// How a warning names it.
    label: String,
    source: DhcpServer,
    /// The element's name, and its values.
    macs: (&'static str, &'a [Text]),
    addresses: (&'static str, &'a [Text]),
    interface: Option<String>,
    hostname: &'a [Text],
    domain: Option<String>,
    description: &'a [Text],
    enabled: bool,
}

struct Mappings<'a> {
    interfaces: &'a [Interface],
    warnings: &'a mut Warnings,
    list: Vec<StaticMapping>,
}

impl Mappings<'_> {
    fn isc(&mut self, document: &Document) {
        for (interface, scope) in document.dhcpd.iter().flat_map(|scopes| &scopes.0) {
            for (number, map) in (1..).zip(&scope.staticmap) {
                self.add(Entry {
                    label: format!("ISC mapping {number} of {interface}"),
                    source: DhcpServer::Isc,
                    macs: ("mac", &map.mac),
                    addresses: ("ipaddr", &map.ipaddr),
                    interface: Some(interface.clone()),
                    hostname: &map.hostname,
                    domain: map.domain.text().or_else(|| scope.domain.text()),
                    description: &map.descr,
                    enabled: scope.enable.is_present(),
                });
            }
        }
    }

    fn dnsmasq(&mut self, document: &Document) {
        let running = document
            .dnsmasq
            .iter()
            .any(|dnsmasq| dnsmasq.enable.is_on());
        for (number, host) in (1..).zip(document.dnsmasq.iter().flat_map(|dnsmasq| &dnsmasq.hosts))
        {
            self.add(Entry {
                label: format!("dnsmasq host {number}"),
                source: DhcpServer::Dnsmasq,
                macs: ("hwaddr", &host.hwaddr),
                addresses: ("ip", &host.ip),
                interface: None,
                hostname: &host.host,
                domain: host.domain.text(),
                description: &host.descr,
                enabled: running && !host.ignore.is_on(),
            });
        }
    }

    fn kea(&mut self, document: &Document) {
        let sections = || {
            document
                .models
                .iter()
                .flat_map(|models| &models.kea)
                .flat_map(|kea| &kea.dhcp4)
        };
        let running = sections()
            .flat_map(|kea| &kea.general)
            .any(|general| general.enabled.is_on());
        let subnets = sections()
            .flat_map(|kea| &kea.subnets)
            .flat_map(|subnets| &subnets.subnet4);
        let subnets: HashMap<_, _> = subnets
            .filter_map(|subnet| Some((subnet.uuid.as_deref()?, subnet)))
            .collect();
        let domain = |options: &[Options]| {
            options
                .iter()
                .find_map(|options| options.domain_name.text())
        };
        let reservations = sections()
            .flat_map(|kea| &kea.reservations)
            .flat_map(|all| &all.reservation);
        for (number, reservation) in (1..).zip(reservations) {
            let subnet = reservation
                .subnet
                .first_text()
                .and_then(|uuid| subnets.get(uuid));
            let network = subnet
                .and_then(|subnet| subnet.subnet.first_text()?.split('/').next()?.parse().ok());
            self.add(Entry {
                label: format!("Kea reservation {number}"),
                source: DhcpServer::Kea,
                macs: ("hw_address", &reservation.hw_address),
                addresses: ("ip_address", &reservation.ip_address),
                interface: network.and_then(|network| self.interface_of(network)),
                hostname: &reservation.hostname,
                domain: domain(&reservation.option_data).or_else(|| domain(&subnet?.option_data)),
                description: &reservation.description,
                enabled: running,
            });
        }
    }

    fn add(&mut self, entry: Entry<'_>) {
        let (macs, addresses) = (entry.macs.1.items(), entry.addresses.1.items());
        let ip = addresses
            .iter()
            .find_map(|address| address.parse::<Ipv4Addr>().ok());
        if !macs.is_empty()
            && addresses
                .iter()
                .any(|address| address.parse::<IpAddr>().is_err())
        {
            self.warnings.invalid(&entry.label, entry.addresses.0);
        }
        if ip.is_none() && !addresses.is_empty() {
            return;
        }
        let interface = entry.interface.or_else(|| self.interface_of(ip?));
        let mut seen = HashSet::new();
        for mac in macs {
            match values::mac(&mac) {
                None => self.warnings.invalid(&entry.label, entry.macs.0),
                Some(mac) if seen.insert(mac.clone()) => self.list.push(StaticMapping {
                    source: entry.source,
                    interface: interface.clone(),
                    mac,
                    ip,
                    hostname: entry.hostname.text(),
                    domain: entry.domain.clone(),
                    description: entry.description.text(),
                    enabled: entry.enabled,
                }),
                Some(_) => {}
            }
        }
    }

    /// The interface with the narrowest static network that holds `address`. An enabled one comes first.
    fn interface_of(&self, address: Ipv4Addr) -> Option<String> {
        let holding = self.interfaces.iter().filter(|interface| {
            let network = interface.ipv4_address.zip(interface.ipv4_prefix);
            network.is_some_and(|(own, prefix)| {
                (own.to_bits() ^ address.to_bits()).leading_zeros() >= prefix.into()
            })
        });
        let best = holding
            .rev()
            .max_by_key(|interface| (interface.enabled, interface.ipv4_prefix));
        best.map(|interface| interface.name.clone())
    }
}
