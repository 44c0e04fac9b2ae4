//! What is particular to filter rules and forwards: their order, the rules that the firewall adds, and their rows.

use std::time::UNIX_EPOCH;

use anyhow::Result;
use serde_json::{Value, json};

use super::api::Request;
use super::config::Config;
use super::model::{Item, Model};
use super::{Service, aliases, sha256};

const COLUMNS: [&str; 12] = [
    "#priority",
    "interface",
    "action",
    "quick",
    "direction",
    "ipprotocol",
    "protocol",
    "source_net",
    "source_port",
    "destination_net",
    "destination_port",
    "description",
];

/// The settings of the web GUI that decide automatic rules.
#[derive(Clone, Copy)]
pub struct Gui {
    pub port: u16,
    pub anti_lockout: bool,
}

/// Rules of exactly one interface come after the floating ones.
fn priority(rule: &Item) -> &'static str {
    if rule.list("interface").count() == 1 && !rule.on("interfacenot") {
        "400000"
    } else {
        "200000"
    }
}

fn sort_order(rule: &Item) -> String {
    format!("{}.0{:0>6}", priority(rule), rule.get("sequence"))
}

pub fn derive(model: &mut Model) {
    for rule in model.items_mut("rule") {
        rule.set("prio_group", priority(rule));
        rule.set("sort_order", sort_order(rule));
    }
}

/// Notes who made and who last changed a forward.
pub fn stamp(forward: &mut Item) -> Result<()> {
    let now = format!("{:.2}", UNIX_EPOCH.elapsed()?.as_secs_f64());
    for event in ["created", "updated"] {
        if event == "updated" || forward.get("created.time").is_empty() {
            forward.set(&format!("{event}.username"), "apiadmin");
            forward.set(&format!("{event}.time"), &now);
            forward.set(&format!("{event}.description"), "/api/api.php made changes");
        }
    }
    Ok(())
}

/// The ports that a forward leads to. After a range, `local-port` is the first of an equal range.
pub fn target_ports(forward: &Item) -> String {
    let range = || {
        let (first, last) = forward.get("destination.port").split_once('-')?;
        let [first, last, local] =
            [first, last, forward.get("local-port")].map(|port| port.parse::<i32>().ok());
        Some(format!("{}-{}", local?, local? + last? - first?))
    };
    range().unwrap_or_else(|| {
        forward
            .first(&["local-port", "destination.port"])
            .to_owned()
    })
}

/// The rules that are not in the filter's model.
fn legacy(config: &Config, gui: &Gui) -> Vec<Item> {
    let table = include_str!("tables/automatic.rules")
        .lines()
        .filter(|line| !line.starts_with('#'));
    let table = table.filter_map(|line| config.release.keeps(line));
    let table = table.filter(|line| gui.anti_lockout || !line.ends_with("anti-lockout rule"));
    let mut lines: Vec<_> = table
        .map(|line| line.replace("GUI", &gui.port.to_string()))
        .collect();
    for forward in config[Service::PortForward].items("rule") {
        if forward.get("pass") == "rule" && !forward.on("disabled") {
            let from = [
                "ipprotocol",
                "protocol",
                "source.network",
                "source.port",
                "target",
            ]
            .map(|field| forward.get(field));
            let port = target_ports(forward);
            lines.push(format!(
                "500000|{}|pass|1|in|{}|{port}|{}",
                forward.get("interface"),
                from.join("|"),
                forward.get("descr")
            ));
        }
    }
    let rule = |(index, line): (usize, &String)| {
        let values = COLUMNS.into_iter().zip(line.splitn(COLUMNS.len(), '|'));
        let mut rule = Item {
            uuid: sha256(line.as_bytes())[..32].to_owned(),
            fields: values
                .map(|(field, value)| (field.to_owned(), value.to_owned()))
                .collect(),
        };
        rule.set("enabled", "1");
        rule.set(
            "sort_order",
            format!("{:0>6}.1{:06}", rule.get("#priority"), index + 1),
        );
        rule
    };
    lines.iter().enumerate().map(rule).collect()
}

fn is_legacy(rule: &Item) -> bool {
    rule.fields.contains_key("#priority")
}

/// Every rule, in the order in which pf tries them. Among those of one sequence, the random uuid decides.
pub fn in_order(config: &Config, gui: &Gui) -> Vec<Item> {
    let mut rules = legacy(config, gui);
    rules.extend_from_slice(config[Service::Filter].items("rule"));
    rules.sort_by_cached_key(|rule| (rule.get("sort_order").to_owned(), rule.uuid.clone()));
    rules
}

/// Those that a search's `interface` and `show_all` select.
pub fn searched(config: &Config, gui: &Gui, request: &Request) -> Vec<Item> {
    let wanted = request.parameter("interface");
    let show_all = request
        .parameter("show_all")
        .is_some_and(|value| !["", "0"].contains(&value.as_str()));
    let selected = |rule: &Item| {
        let (names, count) = (
            wanted.as_deref().unwrap_or_default(),
            rule.list("interface").count(),
        );
        let named = rule
            .list("interface")
            .any(|interface| names.split(',').any(|name| name == interface));
        match (config.modern(), names.is_empty()) {
            (true, _) if wanted.is_none() || count == 0 => true,
            (true, _) if rule.on("interfacenot") => !named,
            (false, _) if is_legacy(rule) && !show_all => false,
            (_, true) => count != 1,
            (false, false) if !show_all => named && count == 1,
            (_, false) => named || count == 0,
        }
    };
    in_order(config, gui).into_iter().filter(selected).collect()
}

pub fn complete_row(config: &Config, rule: &Item, row: &mut Value) {
    row["category_colors"] = json!([]);
    for field in aliases::REFERENCES.iter().flat_map(|(_, fields)| *fields) {
        if !["", "0"].contains(&rule.get(field)) {
            row[format!("alias_meta_{field}")] = rule
                .list(field)
                .map(|value| alias_meta(config, value))
                .collect();
        }
    }
    if !rule.fields.contains_key("sort_order") {
        (row["sort_order"], row["prio_group"]) = (json!(sort_order(rule)), json!(priority(rule)));
    }
    if is_legacy(rule) {
        legacy_row(config.modern(), rule, row);
    }
}

fn alias_meta(config: &Config, value: &str) -> Value {
    let alias = config[Service::Alias]
        .items("alias")
        .iter()
        .find(|alias| alias.get("name") == value);
    let mut meta = json!({ "value": value, "isAlias": alias.is_some(), "description": "" });
    if let Some(alias) = alias {
        let (summary, description) = (
            alias.get("content").replace('\n', "<br/>"),
            alias.get("description"),
        );
        if config.modern() {
            (meta["summary"], meta["description"]) = (json!(summary), json!(description));
        } else {
            meta["description"] = json!(if description.is_empty() {
                &summary
            } else {
                description
            });
        }
    }
    meta
}

/// Such a row has only the keys that its rule sets, some as booleans, and labels in place of some values.
fn legacy_row(modern: bool, rule: &Item, row: &mut Value) {
    row["legacy"] = json!(true);
    // A rule counts as automatic until someone saves it in the GUI, so the factory's LAN rules do too.
    row["is_automatic"] = json!(true);
    row["#priority"] = json!(rule.get("#priority").parse::<u32>().ok());
    row["interface"] = json!(rule.get("interface").to_uppercase());
    row["quick"] = json!(false);
    // Only the rules of the legacy pages, and not those that the firewall makes, say that they are not negated.
    if rule.get("#priority") == "400000" {
        (row["source_not"], row["destination_not"]) = (json!("0"), json!("0"));
    }
    if let Some(row) = row.as_object_mut() {
        row.retain(|key, value| match key.as_str() {
            "quick" => !rule.on("quick"),
            "interface" => value != "",
            "protocol" => modern || value != "",
            _ => true,
        });
    }
    if !modern {
        let label = |field| match rule.get(field) {
            "pass" => "Pass",
            "block" => "Block",
            "inet6" => "IPv6",
            "inet46" => "IPv4+IPv6",
            _ if field == "ipprotocol" => "IPv4",
            other => other,
        };
        (row["action"], row["ipprotocol"]) = (json!(label("action")), json!(label("ipprotocol")));
        (row["categories"], row["category_colors"]) =
            (json!("Automatically generated rules"), json!(["#000"]));
    }
}

/// What a search of forwards puts first, and does not count.
pub fn lockout_row(gui: &Gui) -> Option<Value> {
    let (port, meta) = (
        gui.port.to_string(),
        |value: &str| json!([{ "value": value, "isAlias": false, "description": "" }]),
    );
    gui.anti_lockout.then(|| json!({
        "uuid": "lockout_0", "ipprotocol": "", "protocol": "tcp", "disabled": "0", "nordr": "1", "interface": "lan",
        "destination.network": "lanip", "alias_meta_destination.network": meta("lanip"),
        "destination.port": port, "alias_meta_destination.port": meta(&port),
        "descr": "Anti-Lockout Rule", "is_automatic": true, "sort_order": "100000.0000000", "prio_group": "100000",
    }))
}
