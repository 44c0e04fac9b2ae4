//! The argument `pass_on`: filter rules that let anyone reach a balancer's addresses.

use crate::name::Interface;
use harmony_opnsense::filter::{self, RULE};
use harmony_opnsense::haproxy::{Bind, Node};
use harmony_opnsense::{DesiredItem, KeyedItem, unkey};
use itertools::Itertools;
use tfplugin::{Diagnostic, Parsed, Path};

/// One rule for each interface and address, since a rule for several interfaces would come before all others.
pub fn rules<'a>(
    interfaces: &[Interface],
    binds: impl IntoIterator<Item = &'a Bind>,
    argument: &Path,
) -> Vec<DesiredItem> {
    let rule = |(bind, interface): (&Bind, &Interface)| {
        let Node::Ip(address) = bind.node else {
            return None;
        };
        let destination = match address.is_unspecified() {
            true => "(self)".to_owned(),
            false => address.to_string(),
        };
        let rule = filter::rule(&[interface, &bind.to_string()])
            .with("action", "pass")
            .with("interface", interface)
            .with(
                "ipprotocol",
                if address.is_ipv4() { "inet" } else { "inet6" },
            )
            .with("protocol", "TCP")
            .with("source_net", "any")
            .with("destination_net", destination)
            .with("destination_port", bind.port);
        Some(rule.from_argument(argument.clone()))
    };
    let pairs = binds
        .into_iter()
        .cartesian_product(interfaces.iter().sorted().dedup());
    pairs.filter_map(rule).collect()
}

/// The interfaces of those rules among `found` whose bind is wanted.
pub fn interfaces(found: &[KeyedItem<'_>], is_wanted: impl Fn(&str) -> bool) -> Vec<String> {
    let rules = found.iter().filter(|keyed| keyed.item.kind == &RULE);
    let paths = rules.filter_map(|keyed| unkey(&keyed.key).into_iter().collect_tuple());
    let wanted = paths.filter(|(_, _, bind)| is_wanted(bind));
    wanted.map(|(_, interface, _)| interface).unique().collect()
}

pub fn binds_are_addresses(
    interfaces: &[Interface],
    binds: &[Parsed<Bind>],
    redirects: &[Parsed<Bind>],
) -> Result<(), Diagnostic> {
    let mut all = binds.iter().chain(redirects);
    match all.find(|bind| matches!(bind.node, Node::Name(_))) {
        Some(bind) if !interfaces.is_empty() => Diagnostic::invalid(
            "pass_on",
            format!("A filter rule needs an address, and {bind} is a name."),
        ),
        _ => Ok(()),
    }
}
