//! From the stored form, which differs between versions, to a [`Config`].
//!
//! OPNsense leaves placeholders such as `<vlan/>` in empty lists. They are no entries.

mod dhcp;
mod values;

use super::stored::{self, Document, Text};
use super::{Bridge, Config, Endpoint, Frontend, Interface, NatRule, Server, Vlan};
use std::collections::HashMap;
use std::str::FromStr;
use values::{Values, Warnings};

pub(super) fn config(document: &Document) -> Config {
    let mut warnings = Warnings::default();
    let interfaces = interfaces(document, &mut warnings);
    Config {
        hostname: document
            .system
            .iter()
            .find_map(|system| system.hostname.text()),
        domain: document
            .system
            .iter()
            .find_map(|system| system.domain.text()),
        static_mappings: dhcp::mappings(document, &interfaces, &mut warnings),
        interfaces,
        nat_rules: nat_rules(document, &mut warnings),
        bridges: bridges(document),
        vlans: vlans(document, &mut warnings),
        haproxy_frontends: frontends(document, &mut warnings),
        warnings: warnings.0,
    }
}

fn interfaces(document: &Document, warnings: &mut Warnings) -> Vec<Interface> {
    let stored = document
        .interfaces
        .iter()
        .flat_map(|interfaces| &interfaces.0);
    let filled = stored.filter(|(_, it)| {
        [&it.enable, &it.device, &it.descr, &it.ipaddr, &it.ipaddrv6]
            .iter()
            .any(|text| text.first_text().is_some())
    });
    let interfaces = filled.map(|(name, interface)| {
        let label = format!("Interface {name}");
        let (ipv4_mode, ipv4_address) = addressing(&interface.ipaddr, &label, "ipaddr", warnings);
        let (ipv6_mode, ipv6_address) =
            addressing(&interface.ipaddrv6, &label, "ipaddrv6", warnings);
        Interface {
            name: name.clone(),
            device: interface.device.text(),
            description: interface.descr.text(),
            enabled: interface.enable.is_present(),
            is_virtual: interface.is_virtual.is_on(),
            ipv4_mode,
            ipv4_address,
            ipv4_prefix: ipv4_address
                .and_then(|_| warnings.parse(&interface.subnet, &label, "subnet")),
            ipv6_mode,
            ipv6_address,
            ipv6_prefix: ipv6_address
                .and_then(|_| warnings.parse(&interface.subnetv6, &label, "subnetv6")),
        }
    });
    interfaces.collect()
}

/// One element holds either an address or the name of a mode, such as `dhcp` or `6rd`.
fn addressing<A: FromStr>(
    value: &[Text],
    label: &str,
    field: &str,
    warnings: &mut Warnings,
) -> (Option<String>, Option<A>) {
    match value.first_text() {
        Some(address) if address.contains(['.', ':']) => {
            (Some("static".into()), warnings.parse(value, label, field))
        }
        _ => (value.text(), None),
    }
}

fn nat_rules(document: &Document, warnings: &mut Warnings) -> Vec<NatRule> {
    let mut rules = Vec::new();
    for (number, rule) in (1..).zip(document.nat.iter().flat_map(|nat| &nat.rule)) {
        let texts = [
            &rule.interface,
            &rule.protocol,
            &rule.target,
            &rule.local_port,
            &rule.descr,
        ];
        if rule.destination.is_empty() && texts.iter().all(|text| text.first_text().is_none()) {
            continue;
        }
        let sequence: Option<u32> = warnings.parse(
            &rule.sequence,
            &format!("Port forward {number}"),
            "sequence",
        );
        let rule = NatRule {
            description: rule.descr.text(),
            enabled: !rule.disabled.is_on(),
            no_redirect: rule.nordr.is_on(),
            interfaces: rule.interface.items(),
            ip_protocol: rule.ipprotocol.text(),
            protocol: rule.protocol.first_text().unwrap_or("any").to_lowercase(),
            source: endpoint(&rule.source, rule.sequence.is_present()),
            destination: endpoint(&rule.destination, rule.sequence.is_present()),
            target: rule.target.text(),
            local_port: rule.local_port.text(),
        };
        rules.push((sequence, rule));
    }
    // The firewall numbers the rules that have no sequence after all the others, in the file's order.
    rules.sort_by_key(|(sequence, _)| sequence.unwrap_or(u32::MAX));
    rules.into_iter().map(|(_, rule)| rule).collect()
}

fn endpoint(stored: &[stored::Endpoint], from_model: bool) -> Endpoint {
    // An empty `<not/>` inverted a legacy rule. To the model that replaced those, it is off.
    let inverts = |not: &[Text]| {
        if from_model {
            not.is_on()
        } else {
            not.is_present() && not.is_on_by_default()
        }
    };
    let address = stored
        .iter()
        .find_map(|side| side.address.text().or_else(|| side.network.text()));
    Endpoint {
        address: address.unwrap_or_else(|| "any".into()),
        port: stored.iter().find_map(|side| side.port.text()),
        inverted: stored.iter().any(|side| inverts(&side.not)),
    }
}

fn bridges(document: &Document) -> Vec<Bridge> {
    let bridges = document
        .bridges
        .iter()
        .flat_map(|bridges| &bridges.bridged)
        .map(|bridge| Bridge {
            device: bridge.bridgeif.text(),
            members: bridge.members.items(),
            description: bridge.descr.text(),
        });
    bridges
        .filter(|bridge| bridge.device.is_some() || !bridge.members.is_empty())
        .collect()
}

fn vlans(document: &Document, warnings: &mut Warnings) -> Vec<Vlan> {
    let vlans = (1..)
        .zip(document.vlans.iter().flat_map(|vlans| &vlans.vlan))
        .map(|(number, vlan)| {
            let label = format!("VLAN {number}");
            Vlan {
                device: vlan.vlanif.text(),
                parent: vlan.parent.text(),
                tag: warnings.parse(&vlan.tag, &label, "tag"),
                priority: warnings.parse(&vlan.pcp, &label, "pcp"),
                description: vlan.descr.text(),
            }
        });
    vlans
        .filter(|vlan| vlan.device.is_some() || vlan.parent.is_some() || vlan.tag.is_some())
        .collect()
}

fn frontends(document: &Document, warnings: &mut Warnings) -> Vec<Frontend> {
    let sections = || document.models.iter().flat_map(|models| &models.haproxy);
    let servers = sections()
        .flat_map(|haproxy| &haproxy.servers)
        .flat_map(|servers| &servers.server);
    let servers = (1..).zip(servers).filter_map(|(number, server)| {
        let port = warnings.parse(&server.port, &format!("HAProxy server {number}"), "port");
        let (name, address) = (
            server.name.text().unwrap_or_default(),
            server.address.text(),
        );
        Some((
            server.uuid.as_deref()?,
            Server {
                name,
                address,
                port,
                enabled: server.enabled.is_on_by_default(),
            },
        ))
    });
    let servers: HashMap<_, _> = servers.collect();
    let backends = sections()
        .flat_map(|haproxy| &haproxy.backends)
        .flat_map(|backends| &backends.backend);
    let backends: HashMap<_, _> = backends
        .filter_map(|backend| Some((backend.uuid.as_deref()?, backend)))
        .collect();

    let stored = sections()
        .flat_map(|haproxy| &haproxy.frontends)
        .flat_map(|frontends| &frontends.frontend);
    let frontends = stored.map(|frontend| {
        let backend = frontend
            .default_backend
            .first_text()
            .and_then(|uuid| backends.get(uuid));
        let linked = backend
            .map(|backend| backend.linked_servers.items())
            .unwrap_or_default();
        Frontend {
            name: frontend.name.text().unwrap_or_default(),
            description: frontend.description.text(),
            enabled: frontend.enabled.is_on_by_default(),
            bind: frontend.bind.items(),
            mode: frontend.mode.first_text().unwrap_or("http").to_owned(),
            default_backend: backend.and_then(|backend| backend.name.text()),
            servers: linked
                .iter()
                .filter_map(|uuid| servers.get(uuid.as_str()).cloned())
                .collect(),
        }
    });
    frontends
        .filter(|frontend| !frontend.name.is_empty() || !frontend.bind.is_empty())
        .collect()
}
