//! What the API refuses to save, in the words that it uses. It lets through as much as the real one does.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::LazyLock;

use regex_lite::Regex;

use super::model::{Item, Model};
use super::schema::{Field, Rule};

const LENGTH: &str = "Should be a string between 1 and 255 characters.";
const SPAN: &str = r#"Should be a number between 1 and 8 characters, optionally followed by either "d", "h", "m", "s", "ms" or "us"."#;
const LABELS: &str = "Labels must be 1–63 characters, start with a letter or digit, and may contain only letters, digits, '-' or '_'. ";
const BIND: &str = "Please provide a valid listen address, i.e. 127.0.0.1:8080, [::1]:8080, www.example.com:443, \
    quic4@www.example.com or unix@socket-name. Port range as start-end, i.e. 127.0.0.1:1220-1240.";

/// Each form of text: its name in the tables, its pattern and its complaint.
const FORMS: [(&str, &str, &str); 13] = [
    ("name", r"[\w.-]{1,255}", LENGTH),
    ("title", r"[^\t,;.\[\]{}^]{1,255}", LENGTH),
    ("line", r".{1,255}", LENGTH),
    ("uri", r".*", LENGTH),
    ("span", r"\d{1,8}(us|ms|s|m|h|d)?", SPAN),
    (
        "address",
        r"[\w.,:-]+",
        "Please specify a valid servername or IP address.",
    ),
    (
        "cookie",
        r"[\w.,:-]+",
        "Does not look like a valid cookie name (most special characters are not allowed).",
    ),
    (
        "bind",
        r"(quic[46]@)?[\w.*:\[\]-]+:\d+(-\d+)?|unix@[\w-]+",
        BIND,
    ),
    ("label", r"\*|[[:alnum:]][\w-]{0,62}", LABELS),
    (
        "domain",
        r"[[:alnum:]][\w-]{0,62}(\.[[:alnum:]][\w-]{0,62})*",
        LABELS,
    ),
    (
        "mac",
        r"(?i)([\da-f]{2}:){5}[\da-f]{2}|([\da-f]{2}-){5}[\da-f]{2}|([\da-f]{4}\.){2}[\da-f]{4}",
        "Invalid MAC address.",
    ),
    ("word", r"[[:alnum:]]+", "Text does not validate."),
    ("strict", r"\S+", "Text may not contain spaces or tabs."),
];

#[allow(clippy::expect_used, reason = "the patterns are constants")]
static PATTERNS: LazyLock<HashMap<&str, (Regex, &str)>> = LazyLock::new(|| {
    let whole = |pattern| Regex::new(&format!("^(?:{pattern})$")).expect("a valid pattern");
    FORMS
        .into_iter()
        .map(|(form, pattern, complaint)| (form, (whole(pattern), complaint)))
        .collect()
});

/// Every complaint about an item of `model`, with the field that it is about. The settings are the kind `""`.
pub fn complaints(
    model: &Model,
    kind: &str,
    fields: &[Field],
    item: &Item,
) -> Vec<(String, String)> {
    let mut found = Vec::new();
    for field in fields {
        let messages = about_field(model, field, item.get(&field.name));
        found.extend(
            messages
                .into_iter()
                .map(|message| (field.name.clone(), message)),
        );
    }
    about_item(model, kind, item, &mut |field, message| {
        found.push((field.to_owned(), message.to_owned()))
    });
    found
}

fn about_field(model: &Model, field: &Field, value: &str) -> Vec<String> {
    if value.is_empty() {
        return Vec::from_iter(field.required.then(|| "A value is required.".to_owned()));
    }
    let values: Vec<_> = if field.many {
        value.split(',').collect()
    } else {
        vec![value]
    };
    let unlisted = |value: &str| match (model.modern(), field.many) {
        (false, _) => "Option not in list.".to_owned(),
        (true, false) => "Option [] not in list.".to_owned(),
        (true, true) => format!("Option [{value}] not in list."),
    };
    let complaint = |value: &str| match &field.rule {
        Rule::Id | Rule::Text("text") => None,
        Rule::Flag => {
            (value != "0" && value != "1").then(|| "Value should be a boolean (0,1).".to_owned())
        }
        Rule::Number(least, most) => (!value
            .parse()
            .is_ok_and(|number| (*least..=*most).contains(&number)))
        .then(|| format!("Please specify a value between {least} and {most}.")),
        Rule::Options(keys) => (!keys.iter().any(|key| key == value)).then(|| unlisted(value)),
        Rule::Link(kind) => model
            .find(kind, value)
            .is_none()
            .then(|| dangling(kind).unwrap_or_else(|| unlisted(value))),
        Rule::Text("ip") => value
            .parse::<IpAddr>()
            .is_err()
            .then(|| "Please specify a valid network segment or IP address.".to_owned()),
        Rule::Text(form) => {
            let (pattern, complaint) = &PATTERNS[form];
            let absent = if model.modern() {
                ""
            } else {
                ", quic4@www.example.com"
            };
            (!pattern.is_match(value)).then(|| complaint.replace(absent, ""))
        }
    };
    let mut found: Vec<_> = values.into_iter().filter_map(complaint).collect();
    match field.rule {
        Rule::Link(_) if model.modern() => {}
        // Two validators complain about what is no number at all, which turns the answer into an array.
        Rule::Number(..) if value.parse::<i64>().is_err() => found.extend(found.clone()),
        _ => found.truncate(1),
    }
    found
}

fn dangling(kind: &str) -> Option<String> {
    Some(match kind {
        "tag" => return None,
        "healthcheck" => "Related health check item not found".to_owned(),
        "socket" => "Related frontend item not found".to_owned(),
        "resolver" | "mailer" => format!("Related {kind} not found"),
        "ca" => "Please select one or more CAs from the list.".to_owned(),
        "crl" => "Please select a valid CRL from the list.".to_owned(),
        "cert" => "Please select a valid certificate from the list.".to_owned(),
        _ => format!("Related {kind} item not found"),
    })
}

/// The rules that span fields or items. Only dnsmasq has any.
fn about_item(model: &Model, kind: &str, item: &Item, complain: &mut impl FnMut(&str, &str)) {
    let empty = |field| item.get(field).is_empty();
    match kind {
        "" if item.get("port") == "53" => {
            complain("port", "Unbound DNS is currently using this port.")
        }
        "host" => about_host(model, item, complain),
        "tag"
            if model
                .items(kind)
                .iter()
                .filter(|tag| tag.label() == item.label())
                .count()
                > 1 =>
        {
            complain("tag", "Tag names should be unique.");
        }
        "range" if empty("end_addr") && empty("mode") && !item.get("start_addr").contains(':') => {
            complain(
                "end_addr",
                "End address may only be left empty for static ipv4 ranges.",
            );
        }
        "option" => {
            if empty("option") && empty("option6") {
                complain("option", "Either 'Option' or 'Option6' is required.");
            }
            if item.get("type") == "match" && empty("set_tag") {
                complain("set_tag", "When type is 'Match', a tag must be set.");
            }
            let addresses = model.modern()
                && item.get("type") == "set"
                && ["3", "6"].contains(&item.get("option"));
            if addresses
                && item
                    .list("value")
                    .any(|value| value.parse::<std::net::Ipv4Addr>().is_err())
            {
                complain(
                    "value",
                    "Only IPv4 addresses are allowed for the selected DHCP option.",
                );
            }
        }
        _ => {}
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
