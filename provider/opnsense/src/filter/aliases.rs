//! What the aliases stand for, and who uses them.

use super::rule::{PortRange, port_range};
use super::{ALIAS, PORT_FORWARD, RULE};
use crate::interfaces::{Interfaces, network};
use crate::service::Progress;
use crate::transaction::Failure;
use crate::{ErrorKind, Item};
use ipnet::IpNet;
use std::collections::HashMap;

/// The firewall lets aliases name each other in a circle.
const DEEPEST_NESTING: u8 = 8;
/// The fields of any kind that can name an alias.
const REFERENCES: [&str; 11] = [
    "content",
    "source_net",
    "source_port",
    "destination_net",
    "destination_port",
    "source.network",
    "source.port",
    "destination.network",
    "destination.port",
    "target",
    "local-port",
];

/// One element of a list, once the aliases in it are replaced by what they hold.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Element<T> {
    Known(T),
    /// A name whose meaning only the running firewall knows, such as a host name or a table that it downloads.
    Opaque(String),
}

/// The meaning of the names in rules.
pub(super) struct Names<'a> {
    aliases: HashMap<&'a str, &'a Item>,
    pub interfaces: &'a Interfaces,
}

impl<'a> Names<'a> {
    pub fn new(items: impl IntoIterator<Item = &'a Item>, interfaces: &'a Interfaces) -> Self {
        let aliases = items.into_iter().filter(|item| item.kind == &ALIAS);
        Self {
            aliases: aliases.map(|alias| (alias.get("name"), alias)).collect(),
            interfaces,
        }
    }

    /// The networks in a rule's source or destination. `None` stands for any.
    pub fn networks(&self, list: &str) -> Option<Vec<Element<IpNet>>> {
        let literal = |text: &str| match network(text) {
            Some(network) => Some(vec![network]),
            None => self.of_interface(text),
        };
        (!matches!(list, "" | "any")).then(|| self.expand(list, &literal, DEEPEST_NESTING))
    }

    /// The ports in a rule's field. `None` stands for any.
    pub fn ports(&self, list: &str) -> Option<Vec<Element<PortRange>>> {
        let literal = |text: &str| port_range(text).map(|range| vec![range]);
        (!matches!(list, "" | "any")).then(|| self.expand(list, &literal, DEEPEST_NESTING))
    }

    /// `lan` is that interface's networks, `lanip` its addresses, and `(self)` the addresses of all interfaces.
    fn of_interface(&self, name: &str) -> Option<Vec<IpNet>> {
        let address = |network: IpNet| IpNet::from(network.addr());
        if name == "(self)" {
            let all = self.interfaces.all().flat_map(|it| it.networks());
            return Some(Vec::from_iter(all.map(address))).filter(|all| !all.is_empty());
        }
        let named = |name: &str| self.interfaces.all().find(|it| it.identifier == name);
        let addresses = || {
            Some(
                named(name.strip_suffix("ip")?)?
                    .networks()
                    .map(address)
                    .collect(),
            )
        };
        named(name)
            .map(|it| it.networks().collect())
            .or_else(addresses)
    }

    fn expand<T>(
        &self,
        list: &str,
        literal: &impl Fn(&str) -> Option<Vec<T>>,
        depth: u8,
    ) -> Vec<Element<T>> {
        let mut elements = Vec::new();
        for name in list.split_terminator(',') {
            let alias = self.aliases.get(name);
            let content = alias.map_or("", |alias| alias.get("content"));
            let is_plain = alias.is_some_and(|alias| {
                ["host", "network", "networkgroup", "port"].contains(&alias.get("type"))
                    && alias.get("enabled") == "1"
            });
            match literal(name) {
                Some(values) => elements.extend(values.into_iter().map(Element::Known)),
                // An entry with `!` takes away from the others.
                None if is_plain && depth > 0 && !content.contains('!') => {
                    elements.extend(self.expand(content, literal, depth - 1))
                }
                None if content.is_empty() => elements.push(Element::Opaque(name.to_owned())),
                None => elements.push(Element::Opaque(format!("{name} ({content})"))),
            }
        }
        elements
    }
}

fn names(user: &Item, alias: &Item) -> bool {
    let mut named = REFERENCES.iter().flat_map(|field| user.list(field));
    named.any(|name| name == alias.get("name"))
}

/// Aliases one by one, each before those that it names. The firewall deletes none that is still named.
pub(super) fn users_first(mut aliases: Vec<&Item>) -> Vec<Vec<&Item>> {
    let mut groups = Vec::new();
    while !aliases.is_empty() {
        let is_unused = |alias: &&Item| !aliases.iter().any(|user| names(user, alias));
        let next = aliases.iter().position(is_unused).unwrap_or_default();
        groups.push(vec![aliases.remove(next)]);
    }
    groups
}

/// Fails if someone's rule or alias would name one of ours that goes, or that changes between ports and addresses. The
/// firewall would silently drop such a rule.
pub(super) fn refuse_dangling(progress: &Progress<'_>) -> Result<(), Failure> {
    let after = progress.projected(&[&ALIAS, &RULE, &PORT_FORWARD]);
    let holds_ports = |alias: &Item| alias.get("type") == "port";
    for (position, owned) in progress.owned_before.iter().enumerate() {
        for alias in owned.all().filter(|item| item.kind == &ALIAS) {
            let stays = after.iter().map(|it| &it.item).any(|item| {
                item.kind == &ALIAS
                    && item.get("name") == alias.get("name")
                    && holds_ports(item) == holds_ports(alias)
            });
            let mut unchanged = after.iter().filter(|it| it.changed_by.is_none());
            if !stays && let Some(user) = unchanged.find(|user| names(&user.item, alias)) {
                let why = format!(
                    "The {alias} is in use by the {}, so it is not deleted.\n\nTake it out of that first.",
                    user.item
                );
                return Err(Failure::of_change(position, ErrorKind::InUse(why)));
            }
        }
    }
    Ok(())
}
