//! The rules that span fields or items, where a table cannot state them.

use super::config::Config;
use super::model::{Item, Model};
use super::{Service, aliases, virtual_ips};

/// The settings are the kind `""`.
pub fn about_item(
    config: &Config,
    model: &Model,
    kind: &str,
    item: &Item,
    complain: &mut impl FnMut(&str, &str),
) {
    let (dnsmasq, unbound) = (&config[Service::Dnsmasq], &config[Service::Unbound]);
    let same_port = dnsmasq.settings.get("port") == unbound.settings.get("general.port");
    match (model.service, kind) {
        (Service::Dnsmasq, "") if same_port && unbound.enabled() => {
            let name = if config.modern() {
                "Unbound"
            } else {
                "Unbound DNS"
            };
            complain("port", &format!("{name} is currently using this port."));
        }
        (Service::Unbound, "") if same_port && dnsmasq.enabled() && unbound.enabled() => {
            complain(
                "general.port",
                "Dnsmasq DNS/DHCP is currently using this port.",
            );
        }
        (Service::Dnsmasq, "host") => about_host(model, item, complain),
        (Service::Dnsmasq, "range") => about_range(item, complain),
        (Service::Dnsmasq, "option") => about_option(model, item, complain),
        (Service::Filter, "rule") => about_rule(config, item, complain),
        (Service::PortForward, "rule") => about_forward(item, complain),
        (Service::Alias, "alias") => aliases::about(model, item, complain),
        (Service::VirtualIp, "vip") => virtual_ips::about(model, item, complain),
        _ => {}
    }
}

fn has_ports(rule: &Item) -> bool {
    ["tcp", "udp", "tcp/udp"].contains(&rule.get("protocol").to_lowercase().as_str())
}

/// For each literal address of a field, whether the rule is for its family.
fn in_family<'a>(rule: &'a Item, field: &str) -> impl Iterator<Item = bool> + use<'a> {
    let literals = rule.list(field).filter_map(aliases::network);
    literals.map(|net| {
        rule.get("ipprotocol")
            == if net.addr().is_ipv4() {
                "inet"
            } else {
                "inet6"
            }
    })
}

fn about_rule(config: &Config, rule: &Item, complain: &mut impl FnMut(&str, &str)) {
    for (side, net, port) in [
        ("Source", "source_net", "source_port"),
        ("Destination", "destination_net", "destination_port"),
    ] {
        if !rule.get(port).is_empty() && !has_ports(rule) {
            complain(
                port,
                &format!("{side} ports are only valid for tcp or udp type rules."),
            );
        }
        let families: Vec<_> = in_family(rule, net).collect();
        if !families.contains(&false) {
            continue;
        }
        if !families.contains(&true) {
            complain(
                net,
                &format!("{side} address type should match selected TCP/IP protocol version."),
            );
        } else if config.modern() {
            // The field itself has said the same, and twice makes an array.
            complain(
                net,
                &format!(
                    "{} is not a valid source IP address or alias.",
                    rule.get(net)
                ),
            );
        }
    }
}

fn about_forward(forward: &Item, complain: &mut impl FnMut(&str, &str)) {
    let set = |field| !forward.get(field).is_empty();
    for field in ["source.port", "destination.port", "local-port"] {
        if set(field) && !has_ports(forward) {
            complain(field, "Ports are only valid for TCP or UDP type rules.");
        }
    }
    for field in ["source.network", "destination.network", "target"] {
        if ["inet", "inet6"].contains(&forward.get("ipprotocol"))
            && in_family(forward, field).any(|fits| !fits)
        {
            complain(
                field,
                "Address type should match selected TCP/IP protocol version.",
            );
        }
    }
    for (field, name) in [("target", "Target"), ("local-port", "Port")] {
        if forward.on("nordr") && set(field) {
            complain(field, &format!("{name} must be empty when No RDR is set."));
        }
    }
}

fn about_range(range: &Item, complain: &mut impl FnMut(&str, &str)) {
    let [start, end, mode, domain] =
        ["start_addr", "end_addr", "mode", "domain"].map(|field| range.get(field));
    if end.is_empty() && mode.is_empty() && !start.contains(':') {
        complain(
            "end_addr",
            "End address may only be left empty for static ipv4 ranges.",
        );
    }
    if !end.is_empty() && mode == "static" {
        complain("end_addr", "Static only accepts a starting address.");
    }
    if !end.is_empty() && end.contains(':') != start.contains(':') {
        complain("end_addr", "Protocol family doesn't match.");
    }
    match range.get("domain_type") {
        _ if domain.is_empty() => {}
        "range" if end.is_empty() => complain(
            "end_addr",
            "Can only configure a domain of type 'Range' when a full range (including end) is specified.",
        ),
        "interface" if range.get("interface").is_empty() => {
            complain(
                "interface",
                "A domain of type 'Interface' requires an interface to be selected.",
            );
        }
        _ => {}
    }
}

fn about_option(model: &Model, option: &Item, complain: &mut impl FnMut(&str, &str)) {
    if option.first(&["option", "option6"]).is_empty() {
        complain("option", "Either 'Option' or 'Option6' is required.");
    }
    let addresses =
        model.modern() && option.get("type") == "set" && ["3", "6"].contains(&option.get("option"));
    if addresses
        && option
            .list("value")
            .any(|value| value.parse::<std::net::Ipv4Addr>().is_err())
    {
        complain(
            "value",
            "Only IPv4 addresses are allowed for the selected DHCP option.",
        );
    }
}

fn about_host(model: &Model, host: &Item, complain: &mut impl FnMut(&str, &str)) {
    let reserves = |host: &Item| !host.first(&["hwaddr", "client_id"]).is_empty();
    let hosts = model.items("host");
    let (nameless, addressless) = (host.get("host").is_empty(), host.get("ip").is_empty());
    let mut incomplete = None;
    if reserves(host) {
        for ip in host.list("ip").filter(|ip| !ip.starts_with("::")) {
            let taken = hosts
                .iter()
                .filter(|host| reserves(host))
                .flat_map(|host| host.list("ip"));
            if taken.filter(|other| *other == ip).count() > 1 {
                complain(
                    "ip",
                    &format!("'{ip}' is already used in another DHCP host entry."),
                );
            }
        }
        if host.list("ip").filter(|ip| !ip.contains(':')).count() > 1 {
            complain(
                "ip",
                "For IPv4 dhcp reservations, only a single address is allowed.",
            );
        }
        if host.get("host") == "*" {
            complain(
                "host",
                "Wildcard entries are not allowed for DHCP reservations.",
            );
        }
        if nameless && addressless {
            incomplete =
                Some("At least a hostname or IP address must be provided for DHCP reservations.");
        }
    } else if nameless || addressless {
        incomplete = Some("Both hostname and IP address are required for host overrides.");
    }
    if let Some(message) = incomplete {
        complain("host", message);
        complain("ip", message);
    }
    for cname in host.list("cnames") {
        if hosts
            .iter()
            .flat_map(|host| host.list("cnames"))
            .filter(|other| *other == cname)
            .count()
            > 1
        {
            complain(
                "cnames",
                &format!("CNAME '{cname}' is already in use by a host override."),
            );
        }
    }
}
