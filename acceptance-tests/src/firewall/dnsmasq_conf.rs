//! The lines of `dnsmasq.conf` and of its hosts file that decide what a client is told.

use super::interfaces::device;
use super::model::{Item, Model};

pub const HOSTS_FILE: &str = "/var/etc/dnsmasq-hosts";

/// A directive with those of its parts that are not empty.
fn directive(name: &str, parts: &[&str]) -> String {
    format!(
        "{name}={}",
        parts
            .iter()
            .copied()
            .filter(|part| !part.is_empty())
            .collect::<Vec<_>>()
            .join(",")
    )
}

/// Tags are known to dnsmasq by their uuids, not their names.
fn tags(item: &Item, field: &str, prefix: &str) -> String {
    item.list(field)
        .map(|tag| format!("{prefix}:{}", device(tag).replace('-', "")))
        .collect::<Vec<_>>()
        .join(",")
}

fn full_name(host: &Item) -> String {
    format!("{}.{}", host.get("host"), host.get("domain"))
        .trim_end_matches('.')
        .to_owned()
}

pub fn render(model: &Model) -> String {
    let settings = &model.settings;
    let domain = settings.first(&["dhcp.domain", "dhcp.%domain", "dhcp.this_domain"]);
    let mut lines = vec![
        format!("port={}", settings.get("dns_port")),
        format!("addn-hosts={HOSTS_FILE}"),
    ];
    if !settings.get("interface").is_empty() {
        lines.push(directive(
            "interface",
            &settings.list("interface").map(device).collect::<Vec<_>>(),
        ));
    }
    if settings.on("dhcp.fqdn") {
        lines.extend(["dhcp-fqdn".to_owned(), format!("domain={domain}")]);
        if settings.on("dhcp.local") && !model.items("range").is_empty() {
            let of_ranges = model
                .items("range")
                .iter()
                .flat_map(|range| range.list("domain"));
            lines.extend(
                [domain]
                    .into_iter()
                    .chain(of_ranges)
                    .map(|domain| format!("local=/{domain}/")),
            );
        }
    }
    for range in model.items("range") {
        range_lines(range, &mut lines);
    }
    for host in model.items("host") {
        host_lines(host, &mut lines);
    }
    for option in model
        .items("option")
        .iter()
        .filter(|option| option.get("option6").is_empty())
    {
        let (number, value) = (option.get("option"), option.get("value"));
        lines.push(if option.get("type") == "match" {
            directive(
                "dhcp-match",
                &[&tags(option, "set_tag", "set"), number, value],
            )
        } else {
            let name = if option.on("force") {
                "dhcp-option-force"
            } else {
                "dhcp-option"
            };
            directive(
                name,
                &[
                    &tags(option, "tag", "tag"),
                    &tags(option, "interface", "tag"),
                    number,
                    value,
                ],
            )
        });
    }
    for boot in model.items("boot") {
        // Without a server name, the address slips into its place.
        let [file, name, address] =
            ["filename", "servername", "address"].map(|field| boot.get(field));
        lines.push(directive(
            "dhcp-boot",
            &[
                &tags(boot, "interface", "tag"),
                &tags(boot, "tag", "tag"),
                file,
                name,
                address,
            ],
        ));
    }
    lines.join("\n") + "\n"
}

fn range_lines(range: &Item, lines: &mut Vec<String>) {
    let [start, end, mode, domain] =
        ["start_addr", "end_addr", "mode", "domain"].map(|field| range.get(field));
    let (interface, set) = (
        tags(range, "interface", "tag"),
        tags(range, "set_tag", "set"),
    );
    let constructor = tags(range, "constructor", "constructor");
    let size = match range.get("prefix_len") {
        _ if !start.contains(':') => range.get("subnet_mask"),
        "" => "64",
        length => length,
    };
    let lease = match range.get("lease_time") {
        "" => "86400",
        "0" => "infinite",
        seconds => seconds,
    };
    lines.push(directive(
        "dhcp-range",
        &[
            &interface,
            &set,
            start,
            end,
            &constructor,
            mode,
            range.get("ra_mode"),
            size,
            lease,
        ],
    ));
    match range.get("domain_type") {
        _ if domain.is_empty() => {}
        "interface" => lines.push(directive(
            "domain",
            &[domain, device(range.get("interface"))],
        )),
        _ => lines.push(directive("domain", &[domain, start, end])),
    }
}

fn host_lines(host: &Item, lines: &mut Vec<String>) {
    let (name, domain) = (host.get("host"), host.get("domain"));
    if host.on("local") && !domain.is_empty() {
        lines.push(format!("local=/{domain}/"));
    }
    if name == "*" {
        let domain = if domain.is_empty() { "#" } else { domain };
        lines.extend(host.list("ip").map(|ip| format!("address=/{domain}/{ip}")));
    }
    if !name.is_empty() && !host.get("cnames").is_empty() {
        lines.push(directive("cname", &[host.get("cnames"), &full_name(host)]));
    }
    // A MAC in any other spelling is saved, and silently left out here.
    if host.get("hwaddr").contains(':') {
        let bracketed = |ip: &str| {
            if ip.contains(':') {
                format!("[{ip}]")
            } else {
                ip.to_owned()
            }
        };
        let addresses = host.list("ip").map(bracketed).collect::<Vec<_>>().join(",");
        let (set, ignore) = (
            tags(host, "set_tag", "set"),
            if host.on("ignore") { "ignore" } else { "" },
        );
        lines.push(directive(
            "dhcp-host",
            &[
                host.get("hwaddr"),
                &set,
                &addresses,
                name,
                host.get("lease_time"),
                ignore,
            ],
        ));
    }
}

pub fn hosts(model: &Model) -> String {
    let mut text = String::new();
    for host in model.items("host") {
        for ip in host.list("ip").filter(|ip| !ip.starts_with("::")) {
            match (host.get("host"), host.get("domain")) {
                ("" | "*", _) => {}
                (name, "") => text += &format!("{ip}\t{name}\n"),
                (name, _) => text += &format!("{ip}\t{} {name}\n", full_name(host)),
            }
            text.extend(host.list("aliases").map(|alias| format!("{ip}\t{alias}\n")));
        }
    }
    text
}
