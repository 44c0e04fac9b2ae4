//! From items back to blocks. The items of one block have one sequence number.

use super::values::ANY;
use super::{Rules, SCOPE};
use crate::name::note_of;
use harmony_engine::imported;
use harmony_opnsense::backend::Imported;
use harmony_opnsense::filter::{ALIAS, PORT_FORWARD, RULE};
use harmony_opnsense::{Item, Kind, Snapshot, network};
use itertools::Itertools;
use serde_json::{Value as Json, json};
use tfplugin::Diagnostic;

fn sequence(item: &Item) -> u32 {
    item.get("sequence").parse().unwrap_or_default()
}

/// The items of each block, in the order of the blocks. `shared` are the fields that a block gives all of its items.
fn blocks<'a>(items: &[&'a Item], kind: &Kind, shared: &[&str]) -> Vec<Vec<&'a Item>> {
    let of_kind = items.iter().copied().filter(|item| item.kind == kind);
    let block = |item: &&'a Item| {
        (
            sequence(item),
            Vec::from_iter(shared.iter().map(|field| item.get(field))),
        )
    };
    let sorted = of_kind.sorted_by_key(block).chunk_by(block);
    sorted
        .into_iter()
        .map(|(_, block)| block.collect())
        .collect()
}

fn or_any(text: &str) -> &str {
    if text.is_empty() { ANY } else { text }
}

/// The different values of an address field in a block, each with `!` if it is negated.
fn addresses(block: &[&Item], field: &str, negation: &str) -> Vec<String> {
    let address = |item: &&Item| {
        format!(
            "{}{}",
            if item.get(negation) == "1" { "!" } else { "" },
            or_any(item.get(field))
        )
    };
    block.iter().map(address).unique().collect()
}

fn protocol(item: &Item) -> String {
    let name = or_any(item.get("protocol")).to_lowercase();
    name.replace('/', "_").replace("ipv6-", "")
}

fn alias(item: &Item) -> Json {
    let mut block = json!({"name": item.get("name"), "description": note_of(item)});
    match item.get("type") {
        "port" => {
            block["ports"] = item
                .list("content")
                .map(|it| it.replace(':', "-"))
                .collect()
        }
        _ => block["addresses"] = item.list("content").collect(),
    }
    block
}

fn rule(block: Vec<&Item>) -> Json {
    let first = block[0];
    let has_only_names = |item: &&&Item| {
        ["source_net", "destination_net"]
            .iter()
            .all(|it| network(item.get(it)).is_none())
    };
    let ip_version = match block
        .iter()
        .find(has_only_names)
        .map(|item| item.get("ipprotocol"))
    {
        Some("inet") => Some("ipv4"),
        Some("inet6") => Some("ipv6"),
        _ => None,
    };
    let protocol = protocol(first);
    let ports = block
        .iter()
        .map(|item| or_any(item.get("destination_port")))
        .unique();
    let has_ports = protocol.contains("tcp") || protocol.contains("udp");
    json!({
        "action": first.get("action"),
        "interface": or_any(first.get("interface")),
        "protocol": protocol,
        "source": addresses(&block, "source_net", "source_not"),
        "destination": addresses(&block, "destination_net", "destination_not"),
        "ports": has_ports.then(|| Vec::from_iter(ports)),
        "ip_version": ip_version,
        "log": first.get("log") == "1",
        "description": note_of(first),
    })
}

fn port_forward(block: Vec<&Item>) -> Json {
    let first = block[0];
    json!({
        "interface": or_any(first.get("interface")),
        "protocol": protocol(first),
        "source": addresses(&block, "source.network", "source.not"),
        "destination": addresses(&[first], "destination.network", "destination.not")[0],
        "port": or_any(first.get("destination.port")),
        "target": first.get("target"),
        "target_port": first.get("local-port").parse::<u16>().ok(),
        "pass": !first.get("pass").is_empty(),
        "description": note_of(first),
    })
}

/// The arguments that render what the firewall has under this name.
pub fn find<'a>(
    name: &str,
    snapshot: &'a Snapshot,
) -> Result<Option<Imported<'a, Rules>>, Diagnostic> {
    let found = snapshot.marked(SCOPE.mark_type, name);
    let items: Vec<_> = found.iter().map(|it| it.item).collect();
    if items.is_empty() {
        return Ok(None);
    }
    let rules = blocks(&items, &RULE, &["action", "interface"]);
    let forwards = blocks(
        &items,
        &PORT_FORWARD,
        &["interface", "destination.port", "target"],
    );
    let first = rules.iter().chain(&forwards).next();
    let arguments = json!({
        "name": name,
        "sequence": first.map(|block| sequence(block[0])),
        "alias": items.iter().filter(|item| item.kind == &ALIAS).map(|item| alias(item)).collect::<Json>(),
        "rule": rules.into_iter().map(rule).collect::<Json>(),
        "port_forward": forwards.into_iter().map(port_forward).collect::<Json>(),
    });
    Ok(Some(Imported {
        arguments: imported(&arguments)?,
        items: found,
    }))
}
