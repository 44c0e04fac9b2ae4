//! What the API refuses to save, in the words that it uses. It lets through as much as the real one does.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::LazyLock;

use regex_lite::Regex;

use super::config::Config;
use super::model::{Item, Model};
use super::schema::{Field, Kind, Rule};
use super::{Service, aliases, constraints};

const LENGTH: &str = "Should be a string between 1 and 255 characters.";
const SPAN: &str = r#"Should be a number between 1 and 8 characters, optionally followed by either "d", "h", "m", "s", "ms" or "us"."#;
const LABELS: &str = "Labels must be 1–63 characters, start with a letter or digit, and may contain only letters, digits, '-' or '_'. ";
const HOST: &str = "Please specify a valid IP address or hostname.";
const NETWORK: &str = "Please specify a valid network segment or IP address.";
const BIND: &str = "Please provide a valid listen address, i.e. 127.0.0.1:8080, [::1]:8080, www.example.com:443, \
    quic4@www.example.com or unix@socket-name. Port range as start-end, i.e. 127.0.0.1:1220-1240.";

/// Each form of text: its name in the tables, its pattern and its complaint.
const FORMS: [(&str, &str, &str); 19] = [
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
    (
        "description",
        r".{1,255}",
        "Description should be a string between 1 and 255 characters.",
    ),
    (
        "dns-name",
        r"(\w[\w-]{0,62}\.)*[\w-]*[[:alpha:]][\w-]*\.?",
        HOST,
    ),
    ("host-name", r"\*|(\w[\w-]{0,62}\.)*\w[\w-]{0,62}", HOST),
    (
        "zone",
        r"([[:alnum:]]([[:alnum:]-]*[[:alnum:]])?\.)*[[:alnum:]]([[:alnum:]-]*[[:alnum:]])?",
        "A valid domain must be specified.",
    ),
    (
        "alias-name",
        r"[[:alpha:]]\w{0,30}|_[[:alnum:]]\w{0,29}",
        "Text does not validate.",
    ),
    ("refid", r"[0-9a-f]{13}", "Must match format."),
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

pub fn fits(form: &str, value: &str) -> bool {
    PATTERNS[form].0.is_match(value)
}

/// Every complaint about an item of `model`, with the field that it is about.
pub fn complaints(
    config: &Config,
    model: &Model,
    kind: &Kind,
    item: &Item,
) -> Vec<(String, String)> {
    let mut found = Vec::new();
    let mut complain =
        |field: &str, message: &str| found.push((field.to_owned(), message.to_owned()));
    for field in &kind.fields {
        let value = item.get(&field.name);
        let own_words = kind
            .directives
            .about("message", &field.name)
            .filter(|_| !value.is_empty());
        for message in about_field(config, model, field, value) {
            complain(&field.name, own_words.map_or(&message, |words| words.text));
        }
    }
    for unique in kind.directives.all("unique") {
        let field = unique.word();
        if model
            .shown(kind.name)
            .filter(|other| other.get(field) == item.get(field))
            .count()
            > 1
        {
            complain(field, unique.text);
        }
    }
    for needs in kind.directives.all("needs") {
        if let [field, other, value] = needs.words[..]
            && item.get(field).is_empty()
            && item.get(other) == value
        {
            // Each of a field's constraints raises this, and several complaints make an array.
            for _ in kind
                .directives
                .all("needs")
                .filter(|sibling| sibling.word() == field)
            {
                complain(field, needs.text);
            }
        }
    }
    constraints::about_item(config, model, kind.name, item, &mut complain);
    found
}

fn about_field(config: &Config, model: &Model, field: &Field, value: &str) -> Vec<String> {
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
        Rule::Id | Rule::Text("text" | "entries") => None,
        Rule::Flag => {
            (value != "0" && value != "1").then(|| "Value should be a boolean (0,1).".to_owned())
        }
        Rule::Number(least, most) => (!value
            .parse()
            .is_ok_and(|number| (*least..=*most).contains(&number)))
        .then(|| format!("Please specify a value between {least} and {most}.")),
        Rule::Options(keys) => (!keys.iter().any(|key| key == value)).then(|| unlisted(value)),
        Rule::Sequence(_) => (!value
            .parse()
            .is_ok_and(|number: u32| (1..=999_999).contains(&number)))
        .then(|| "Invalid integer value.".to_owned()),
        Rule::Link(target) => {
            let known = config
                .link_targets(model, target)
                .iter()
                .any(|(key, _)| *key == value);
            (!known).then(|| dangling(target).unwrap_or_else(|| unlisted(value)))
        }
        Rule::Text("ip") => value.parse::<IpAddr>().is_err().then(|| NETWORK.to_owned()),
        Rule::Text("prefix") => aliases::network(value)
            .is_none()
            .then(|| NETWORK.to_owned()),
        Rule::Text(form @ ("network" | "networks")) => {
            about_networks(config, value, *form == "networks")
        }
        Rule::Text(form @ ("port" | "ports")) => {
            let alias = aliases::find(&config[Service::Alias], value)
                .is_some_and(|alias| alias.get("type") == "port");
            let mut ends = value.splitn(if *form == "ports" { 2 } else { 1 }, '-');
            (!alias && !ends.all(|end| aliases::port(end).is_some()))
                .then(|| "Please specify a valid port.".to_owned())
        }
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

fn about_networks(config: &Config, value: &str, several: bool) -> Option<String> {
    let known = |name: &str| {
        ["any", "(self)", "lan", "lanip", "wan", "wanip", "lo0"].contains(&name)
            || aliases::find(&config[Service::Alias], name)
                .is_some_and(|alias| alias.get("type") != "port")
            || aliases::network(name).is_some()
    };
    let names: Vec<_> = if several {
        value.split(',').collect()
    } else {
        vec![value]
    };
    let literals: Vec<_> = names
        .iter()
        .filter_map(|name| aliases::network(name))
        .collect();
    let mixed = literals
        .windows(2)
        .any(|pair| pair[0].addr().is_ipv4() != pair[1].addr().is_ipv4());
    if names.len() > 1 && names.contains(&"any") {
        return Some("Any can not be combined with other aliases".to_owned());
    }
    (mixed || !names.into_iter().all(known))
        .then(|| format!("{value} is not a valid source IP address or alias."))
}

fn dangling(kind: &str) -> Option<String> {
    Some(match kind {
        "tag" => return None,
        "healthcheck" => "Related health check item not found".to_owned(),
        "socket" => "Related frontend item not found".to_owned(),
        "resolver" | "mailer" => format!("Related {kind} not found"),
        "authority.ca" => "Please select one or more CAs from the list.".to_owned(),
        "crl" => "Please select a valid CRL from the list.".to_owned(),
        "certificate.cert" => "Please select a valid certificate from the list.".to_owned(),
        _ => format!("Related {kind} item not found"),
    })
}
