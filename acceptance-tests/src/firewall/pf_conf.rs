//! The loaded rules in the words of `rules.debug`.

use super::aliases;
use super::filter_rules::target_ports;
use super::interfaces::device;
use super::model::Item;
use super::packet_filter::{FORWARD, PacketFilter, RULE, Sides};

pub fn render(filter: &PacketFilter) -> String {
    let mut text = String::new();
    for alias in filter.aliases.items("alias") {
        let name = alias.get("name");
        text += &match alias.get("type") {
            "port" => format!(
                "{name} = \"{{ {} }}\"\n",
                alias.get("content").replace('\n', " ")
            ),
            _ => format!("table <{name}>  persist  \n{name} = \"<{name}>\"\n"),
        };
    }
    for table in filter
        .tables
        .items("alias")
        .iter()
        .filter(|alias| alias.get("type") != "port")
    {
        text += &format!(
            "# <{}> holds {}\n",
            table.get("name"),
            table.get("content").replace('\n', " ")
        );
    }
    text += "no rdr proto carp all\n";
    if filter.gui.anti_lockout {
        text += &format!(
            "no rdr on vtnet0 proto tcp to {{(vtnet0)}} port {{{}}} \
             # Anti-lockout; prevent redirects for protected ports to this interface address\n",
            filter.gui.port
        );
    }
    text.extend(filter.forwards.iter().map(|item| forward(filter, item)));
    text.extend(filter.rules.iter().map(|item| rule(filter, item)));
    text
}

fn word(condition: bool, word: &str) -> &str {
    if condition { word } else { "" }
}

fn rule(filter: &PacketFilter, rule: &Item) -> String {
    let action = match rule.get("action") {
        "" => "pass",
        "reject" => "block return",
        action => action,
    };
    let direction = word(rule.get("direction") != "any", rule.get("direction"));
    let head = [
        action,
        direction,
        word(rule.on("log"), "log"),
        word(rule.on("quick"), "quick"),
    ];
    let state = word(
        action == "pass" && rule.get("statetype") == "keep",
        "keep state",
    );
    let tail = format!(
        "{state} label \"{}\" # {}",
        rule.uuid,
        rule.get("description")
    );
    lines(filter, rule, RULE, &head, tail.trim_start())
}

fn forward(filter: &PacketFilter, forward: &Item) -> String {
    let head = [
        word(forward.on("nordr"), "no"),
        "rdr",
        word(forward.get("pass") == "pass", "pass"),
        word(forward.on("log"), "log"),
    ];
    let target = match forward.get("target") {
        "" => String::new(),
        target if aliases::find(&filter.aliases, target).is_some() => format!("-> ${target} "),
        target => format!("-> {target} "),
    };
    let port = match forward.get("local-port") {
        "" => String::new(),
        _ => format!("port {} ", target_ports(forward).replace('-', ":")),
    };
    lines(
        filter,
        forward,
        FORWARD,
        &head,
        &format!("{target}{port}# {}", forward.get("descr")),
    )
}

/// One line for each of the rule's interfaces.
fn lines(filter: &PacketFilter, rule: &Item, sides: Sides, head: &[&str], tail: &str) -> String {
    let protocol = match rule.get("protocol").to_lowercase().as_str() {
        "" | "any" => String::new(),
        "tcp/udp" => "proto {tcp udp}".to_owned(),
        protocol => format!("proto {protocol}"),
    };
    let family = word(rule.get("ipprotocol") != "inet46", rule.get("ipprotocol"));
    let [from, to] = sides.map(|[network, port, not]| {
        let networks: Vec<_> = rule
            .get(network)
            .split(',')
            .map(|name| operand(filter, name))
            .collect();
        let port = match rule.get(port) {
            "" => String::new(),
            port => format!(" port {}", operand(filter, &port.replace('-', ":"))),
        };
        format!("{}{}{port}", word(rule.on(not), "!"), networks.join(" "))
    });
    let line = |interface: &str| {
        let on = if interface.is_empty() {
            String::new()
        } else {
            format!(
                "on {}{}",
                word(rule.on("interfacenot"), "!"),
                device(interface)
            )
        };
        let comment = [word(!filter.is_active(rule, sides), "#")];
        let mut words = [
            &comment,
            head,
            &[&on, family, &protocol, "from", &from, "to", &to, tail],
        ]
        .concat();
        words.retain(|word| !word.is_empty());
        words.join(" ") + "\n"
    };
    rule.get("interface").split(',').map(line).collect()
}

fn operand(filter: &PacketFilter, name: &str) -> String {
    match name {
        "" => "{any}".to_owned(),
        "lan" | "wan" => format!("{{({}:network)}}", device(name)),
        "lanip" | "wanip" => format!("{{({})}}", device(&name[..3])),
        _ if aliases::find(&filter.aliases, name).is_some() => format!("${name}"),
        _ => format!("{{{name}}}"),
    }
}
