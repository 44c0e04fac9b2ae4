//! Checks across arguments. They include what OPNsense would save, and then silently leave out or read otherwise.

use super::render;
use super::spec::{Alias, IpVersion, PortForward, Protocol, Rule};
use super::values::{ANY, Address, AliasEntry, Port};
use harmony_engine::types::Ip;
use harmony_opnsense::filter::shadowed_among;
use itertools::Itertools;
use std::collections::HashMap;
use tfplugin::{Diagnostic, Parsed, Path};

type Verdict = Result<(), Diagnostic>;
type Addresses = [Parsed<Address>];

/// The most rules that one block may become.
const MOST_RULES: usize = 100;

pub fn is_something(aliases: &[Alias], rules: &[Rule], forwards: &[PortForward]) -> Verdict {
    if aliases.is_empty() && rules.is_empty() && forwards.is_empty() {
        return Err(Diagnostic::error(
            "Nothing to set up",
            "Add at least one `rule`, `alias` or `port_forward` block.",
        ));
    }
    Ok(())
}

pub fn holds_one_sort(
    addresses: &Option<Vec<Parsed<AliasEntry>>>,
    ports: &Option<Vec<Parsed<Port>>>,
) -> Verdict {
    match (addresses, ports) {
        (Some(all), None)
            if all.iter().any(|it| it.is_prefix) && all.iter().any(|it| it.is_host_name) =>
        {
            let detail = "OPNsense takes no prefixes beside host names. Put the host names into an alias of their own, and list that here.";
            Diagnostic::invalid("addresses", detail)
        }
        (None, Some(ports)) if ports.is_empty() || ports.contains(&Parsed(Port::Any)) => {
            Diagnostic::invalid("ports", "Give at least one port, and not \"any\".")
        }
        (Some(_), None) | (None, Some(_)) => Ok(()),
        _ => Diagnostic::invalid("name", "An alias needs either `addresses` or `ports`."),
    }
}

/// An empty list must never come to mean "any", as it would if a variable were empty by mistake.
fn usable_list(argument: &str, entries: &[impl ToString]) -> Verdict {
    let entries: Vec<_> = entries.iter().map(ToString::to_string).collect();
    let sole = entries.iter().find(|it| *it == ANY || it.starts_with('!'));
    let detail = match (sole, entries.iter().duplicates().next()) {
        _ if entries.is_empty() => "Give at least one entry, or write [\"any\"].".to_owned(),
        (Some(entry), _) if entries.len() > 1 => format!(
            "{entry:?} must be the only entry. To leave out several, put them into an alias."
        ),
        (_, Some(entry)) => format!("{entry} is listed twice."),
        _ => return Ok(()),
    };
    Diagnostic::invalid(argument, detail)
}

pub fn usable_source(source: &Addresses) -> Verdict {
    usable_list("source", source)
}

pub fn usable_destination(destination: &Addresses) -> Verdict {
    usable_list("destination", destination)
}

pub fn ports_fit(protocol: &Protocol, ports: &[Parsed<Port>]) -> Verdict {
    match protocol.has_ports() {
        true => usable_list("ports", ports),
        false if ports.iter().all(|port| port.0 == Port::Any) => Ok(()),
        false => Diagnostic::invalid("ports", "Only TCP and UDP have ports."),
    }
}

pub fn families_fit(
    source: &Addresses,
    destination: &Addresses,
    version: &Option<IpVersion>,
) -> Verdict {
    for (argument, ours, theirs) in [
        ("source", source, destination),
        ("destination", destination, source),
    ] {
        let is_unused = |it: &&Parsed<Address>| {
            it.network.is_some()
                && !theirs.is_empty()
                && theirs
                    .iter()
                    .all(|other| render::family(it, other, *version).is_none())
        };
        if let Some(address) = ours.iter().find(is_unused) {
            let detail = format!(
                "No packet can match {address}: the rest of the rule is for the other IP version."
            );
            return Diagnostic::invalid(argument, detail);
        }
    }
    Ok(())
}

pub fn is_small(source: &Addresses, destination: &Addresses, ports: &[Parsed<Port>]) -> Verdict {
    let count = source.len() * destination.len() * ports.len().max(1);
    if count > MOST_RULES {
        let detail = format!(
            "This block would become {count} rules, one for each combination. Put its longest list into an `alias`."
        );
        return Diagnostic::invalid("source", detail);
    }
    Ok(())
}

pub fn forward_fits(
    protocol: &Protocol,
    port: &Parsed<Port>,
    target_port: &Option<u16>,
) -> Verdict {
    match (&port.0, target_port) {
        _ if !protocol.has_ports() => Diagnostic::invalid(
            "protocol",
            "A port forward is for `tcp`, `udp` or `tcp_udp`.",
        ),
        (Port::Range(range), Some(first))
            if first.checked_add(range.end() - range.start()).is_none() =>
        {
            Diagnostic::invalid(
                "target_port",
                "A range of the same size that starts there would end beyond 65535.",
            )
        }
        _ => Ok(()),
    }
}

pub fn target_fits(source: &Addresses, destination: &Parsed<Address>, target: &Ip) -> Verdict {
    let mut addresses = source.iter().chain([destination]);
    match addresses.find(|address| !IpVersion::of(target.0).admits(address)) {
        Some(address) => Diagnostic::invalid(
            "target",
            format!("It has another IP version than {address}."),
        ),
        None if target.is_unspecified() || target.is_multicast() => Diagnostic::invalid(
            "target",
            format!("{target} is not the address of one machine."),
        ),
        None => Ok(()),
    }
}

/// Aliases of other resources are checked by the firewall, when it saves the rule.
pub fn aliases_fit(aliases: &[Alias], rules: &[Rule], forwards: &[PortForward]) -> Verdict {
    let at = |block: &str, index: usize, argument: &str| {
        Path::from(block).index(index).attribute(argument)
    };
    let mut holds_ports = HashMap::new();
    for (index, alias) in aliases.iter().enumerate() {
        if holds_ports
            .insert(alias.name.to_string(), alias.ports.is_some())
            .is_some()
        {
            return Diagnostic::invalid(
                at("alias", index, "name"),
                format!("Two aliases are called {}.", alias.name),
            );
        }
    }
    let check = |path: Path, names: Vec<String>, wants_ports: bool| {
        let mut names = names.iter().map(|name| name.trim_start_matches('!'));
        let held = if wants_ports { "addresses" } else { "ports" };
        match names.find(|name| holds_ports.get(*name) == Some(&!wants_ports)) {
            Some(name) => Diagnostic::invalid(path, format!("The alias {name} holds {held}.")),
            None => Ok(()),
        }
    };
    fn names<T: ToString>(values: impl IntoIterator<Item = T>) -> Vec<String> {
        values.into_iter().map(|value| value.to_string()).collect()
    }
    for (index, alias) in aliases.iter().enumerate() {
        check(
            at("alias", index, "addresses"),
            names(alias.addresses.iter().flatten()),
            false,
        )?;
        check(
            at("alias", index, "ports"),
            names(alias.ports.iter().flatten()),
            true,
        )?;
    }
    for (index, rule) in rules.iter().enumerate() {
        check(at("rule", index, "source"), names(&rule.source), false)?;
        check(
            at("rule", index, "destination"),
            names(&rule.destination),
            false,
        )?;
        check(at("rule", index, "ports"), names(&rule.ports), true)?;
    }
    for (index, forward) in forwards.iter().enumerate() {
        check(
            at("port_forward", index, "source"),
            names(&forward.source),
            false,
        )?;
        check(
            at("port_forward", index, "destination"),
            names([&forward.destination]),
            false,
        )?;
        check(
            at("port_forward", index, "port"),
            names([&forward.port]),
            true,
        )?;
    }
    Ok(())
}

/// Refuses a repeated rule, and warns of one that an earlier one shadows.
pub fn each_can_match(aliases: &[Alias], rules: &[Rule], forwards: &[PortForward]) -> Verdict {
    let rule_items = rules
        .iter()
        .map(render::rule_items)
        .enumerate()
        .map(|it| ("rule", it));
    let forward_items = forwards
        .iter()
        .map(render::forward_items)
        .enumerate()
        .map(|it| ("port_forward", it));
    let mut first_blocks = HashMap::new();
    for (block, (index, items)) in rule_items.chain(forward_items) {
        if let Some(first) = items
            .into_iter()
            .find_map(|item| first_blocks.insert(item.key, index))
        {
            let detail = format!(
                "This repeats all or part of `{block}` block number {}.",
                first + 1
            );
            return Diagnostic::invalid(
                Path::from(block).index(index).attribute("interface"),
                detail,
            );
        }
    }
    shadowed_among(&render::items(1, aliases, rules, forwards)).map_or(Ok(()), Err)
}
