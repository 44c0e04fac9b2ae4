//! Unbound's overrides and forwards: the lines that they become, and the fields that are derived from them.

use std::collections::{BTreeMap, HashSet};

use serde_json::{Value, json};

use super::config::{DOMAIN, HOST_NAME};
use super::interfaces::Interfaces;
use super::model::{Item, Model};

/// The name of an override, or of one of its aliases. An alias takes the part that it lacks from its host.
pub fn full_name(entry: &Item, host: &Item) -> String {
    let (name, domain) = name_parts(entry, host);
    format!("{name}.{domain}")
        .trim_start_matches('.')
        .to_owned()
}

fn name_parts<'a>(entry: &'a Item, host: &'a Item) -> (&'a str, &'a str) {
    let part = |field| {
        if entry.get(field).is_empty() {
            host.get(field)
        } else {
            entry.get(field)
        }
    };
    (part("hostname"), part("domain"))
}

fn aliases_of<'a>(model: &'a Model, host: &'a Item) -> impl Iterator<Item = &'a Item> {
    model
        .items("alias")
        .iter()
        .filter(|alias| alias.get("host") == host.uuid)
}

pub fn derive(model: &mut Model) {
    let saved = model.clone();
    for host in model.items_mut("host") {
        let names: Vec<_> = aliases_of(&saved, host)
            .map(|alias| full_name(alias, host))
            .collect();
        if saved.modern() {
            host.set("aliases", names.join(","));
        } else {
            host.set("aliascount", names.len().to_string());
        }
    }
}

/// From 26.1 a host's row holds the rows of its aliases.
pub fn nest_aliases(model: &Model, host: &Item, row: &mut Value) {
    let child = |alias: &Item| {
        let mut fields = host.fields.clone();
        fields.extend(alias.fields.clone());
        fields.retain(|field, _| field != "aliases" && field != "host");
        let mut child = json!(fields);
        (child["uuid"], child["isAlias"]) = (json!(alias.uuid), json!(true));
        child
    };
    row["isAlias"] = json!(false);
    let children: Vec<_> = aliases_of(model, host).map(child).collect();
    if !children.is_empty() {
        row["_children"] = json!(children);
    }
}

pub fn render(model: &Model, interfaces: &Interfaces) -> String {
    let mut lines = vec!["server:".to_owned()];
    let private = model.settings.list("advanced.privateaddress");
    lines.extend(private.map(|network| format!("private-address: {network}")));
    lines.push(format!("private-domain: \"{DOMAIN}\""));
    let mut with_pointer = HashSet::from(["127.0.0.1".to_owned(), "::1".to_owned()]);
    if let Some(own) = interfaces.networks("lan").next().map(|net| net.addr()) {
        let record_type = if own.is_ipv4() { "A" } else { "AAAA" };
        if with_pointer.insert(own.to_string()) {
            lines.push(format!("local-data-ptr: \"{own} {HOST_NAME}.{DOMAIN}\""));
        }
        lines.push(format!(
            "local-data: \"{HOST_NAME}.{DOMAIN} {record_type} {own}\""
        ));
    }
    for host in model.items("host").iter().filter(|host| host.on("enabled")) {
        for entry in [host]
            .into_iter()
            .chain(aliases_of(model, host).filter(|alias| alias.on("enabled")))
        {
            records(entry, host, &mut with_pointer, &mut lines);
        }
    }
    forwards(model, &mut lines);
    lines.join("\n") + "\n"
}

fn records(entry: &Item, host: &Item, with_pointer: &mut HashSet<String>, lines: &mut Vec<String>) {
    let [record_type, address, ttl] = ["rr", "server", "ttl"].map(|field| host.get(field));
    let mut name = full_name(entry, host);
    let data = match (record_type, name_parts(entry, host)) {
        ("MX", _) => format!("{} {}", host.get("mxprio"), host.get("mx")),
        ("TXT", _) => format!("'{}'", host.get("txtdata")),
        (_, ("*", domain)) => {
            lines.push(format!("local-zone: \"{domain}\" redirect"));
            domain.clone_into(&mut name);
            address.to_owned()
        }
        _ => {
            // Only the first name of an address gets its PTR record.
            if entry.uuid == host.uuid
                && host.get("addptr") != "0"
                && with_pointer.insert(address.to_owned())
            {
                lines.push(format!("local-data-ptr: \"{address} {name}\""));
            }
            address.to_owned()
        }
    };
    lines.push(format!(
        "local-data: \"{name} {ttl} IN {record_type} {data}\""
    ));
}

fn forwards(model: &Model, lines: &mut Vec<String>) {
    let enabled = || {
        model
            .items("dot")
            .iter()
            .filter(|forward| forward.on("enabled"))
    };
    let of_type =
        |wanted: &'static str| enabled().filter(move |forward| forward.get("type") == wanted);
    lines.extend(
        [
            "server:",
            "# Set private domains in case authoritative name server returns a Private IP address",
        ]
        .map(String::from),
    );
    for domain in of_type("forward")
        .map(|forward| forward.get("domain"))
        .filter(|domain| !domain.is_empty())
    {
        lines.push(format!("domain-insecure: \"{domain}\""));
        lines.push(
            match domain.ends_with(".in-addr.arpa") || domain.ends_with(".ip6.arpa") {
                true => format!("local-zone: {domain} typetransparent"),
                false => format!("private-domain: \"{domain}\""),
            },
        );
    }
    lines.extend(["server:", "  do-not-query-localhost: no"].map(String::from));
    for (wanted, heading) in [
        ("forward", "# Forward zones"),
        (
            "dot",
            "# Forward zones over TLS\nserver:\n  tls-cert-bundle: /usr/local/etc/ssl/cert.pem",
        ),
    ] {
        let mut zones = BTreeMap::<_, Vec<_>>::new();
        for forward in of_type(wanted) {
            zones
                .entry(forward.get("domain"))
                .or_default()
                .push(forward);
        }
        lines.extend((!zones.is_empty()).then(|| heading.to_owned()));
        for (domain, servers) in zones {
            lines.push(format!(
                "forward-zone:\n  name: \"{}\"",
                if domain.is_empty() { "." } else { domain }
            ));
            lines.extend((wanted == "dot").then(|| "  forward-tls-upstream: yes".to_owned()));
            for server in servers {
                let address = format!("{}@{}", server.get("server"), server.get("port"));
                lines.push(format!("  forward-addr: {}", address.trim_end_matches('@')));
            }
        }
    }
}
