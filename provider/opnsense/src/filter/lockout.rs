//! Refusing a change that could cut off the provider's own connection. No rollback could reach the firewall afterwards.

use super::aliases::Names;
use super::connection::{Connection, Deciders};
use super::rule::Rule;
use super::{ALIAS, PORT_FORWARD, RULE};
use crate::compare::has;
use crate::interfaces::Interfaces;
use crate::service::Progress;
use crate::transaction::Failure;
use crate::{ErrorKind, Fields, Firewall, Item, Kind, Session};
use serde::Deserialize;
use serde_json::{Value as Json, json};
use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

const KINDS: [&Kind; 3] = [&ALIAS, &RULE, &PORT_FORWARD];

/// What is known of the firewall beside the items of a snapshot.
#[derive(Default)]
struct Knowledge {
    connection: Connection,
    interfaces: Interfaces,
    /// The automatic rules and those of the legacy pages, such as the anti-lockout rule and the default deny.
    other_rules: Vec<Item>,
}

#[derive(Deserialize)]
struct Rows {
    rows: Vec<BTreeMap<String, Json>>,
}

/// The rules that apply on a list of interfaces and are not in the API's model.
async fn other_rules(session: &Session, interfaces: &str) -> Result<Vec<Item>, ErrorKind> {
    let body = json!({"show_all": "1", "interface": interfaces});
    let Rows { rows } = session
        .json("firewall/filter/search_rule", Some(&body))
        .await?;
    let text = |value: Json| match value {
        Json::String(text) => text,
        Json::Bool(flag) => u8::from(flag).to_string(),
        Json::Number(number) => number.to_string(),
        _ => String::new(),
    };
    let legacy = rows
        .into_iter()
        .filter(|row| row.get("legacy") == Some(&Json::Bool(true)));
    let as_item = |row: BTreeMap<String, Json>| {
        let mut fields: Fields = row
            .into_iter()
            .map(|(field, value)| (field, text(value)))
            .collect();
        // 25.7 gives the GUI's labels in place of these values.
        for (field, value) in &mut fields {
            *value = match (&**field, &**value) {
                ("action", "") => "pass".to_owned(),
                ("action" | "direction", label) => label.to_lowercase(),
                ("ipprotocol", "IPv4") => "inet".to_owned(),
                ("ipprotocol", "IPv6") => "inet6".to_owned(),
                ("ipprotocol", "IPv4+IPv6") => "inet46".to_owned(),
                _ => continue,
            };
        }
        let uuid = fields.remove("uuid").unwrap_or_default();
        Item {
            kind: &RULE,
            uuid,
            fields,
        }
    };
    Ok(legacy.map(as_item).collect())
}

/// Whether an address is one that the Internet does not route, so that it arrives on the uplink only through NAT.
fn is_private(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => {
            address.is_private() || address.is_loopback() || address.is_link_local()
        }
        IpAddr::V6(address) => address.is_unique_local() || address.is_loopback(),
    }
}

impl Knowledge {
    /// What needs no request. NAT may change the destination, so that is unknown.
    fn offhand(firewall: &Firewall, port: u16) -> Self {
        let connection = Connection {
            source: firewall.client_address,
            port,
            ..Connection::default()
        };
        Self {
            connection,
            ..Self::default()
        }
    }

    async fn read(progress: &Progress<'_>, port: u16) -> Result<Self, ErrorKind> {
        let (session, interfaces) = (progress.session, progress.interfaces().await?);
        let firewall = &session.firewall;
        // If the firewall lacks the address that we connect to, a proxy or NAT lies between.
        let ends = firewall
            .connection_ends()
            .filter(|ends| interfaces.has(ends.remote));
        let local = ends.map(|ends| ends.local);
        let is_seen = |local: &IpAddr| interfaces.towards(*local).is_some() || !is_private(*local);
        let source = firewall.client_address.or(local.filter(is_seen));
        let interface =
            source.and_then(|source| interfaces.towards(source).or(interfaces.uplink()));
        let connection = Connection {
            interface: interface.map(|it| it.identifier.clone()),
            source,
            destination: ends.map(|ends| ends.remote),
            port,
        };
        // The connection may arrive on another interface than we think, so the rules of all are read.
        let all = Vec::from_iter(interfaces.all().map(|it| &*it.identifier));
        let mut rules = other_rules(session, &all.join(",")).await?;
        // That answer lacks the rules for every interface but some. A rule that is listed twice changes nothing.
        if let Some(ours) = &connection.interface {
            rules.extend(other_rules(session, ours).await?);
        }
        Ok(Self {
            connection,
            interfaces: interfaces.clone(),
            other_rules: rules,
        })
    }

    /// The filter rules or the forwards among `items`, in the order in which pf reads them.
    fn rules(&self, items: &[Item], kind: &Kind) -> Vec<Rule> {
        let names = Names::new(items, &self.interfaces);
        let of_kind = |item: &&Item| item.kind == kind;
        // Of two rules with one sequence, the lower UUID comes first. A new rule has none yet, so the worse is assumed.
        let mut saved: Vec<_> = items.iter().filter(of_kind).collect();
        saved.sort_by_key(|it| (it.uuid.is_empty() && it.get("action") == "pass", &it.uuid));
        let saved = saved.into_iter().filter_map(|it| Rule::of(it, &names));
        let others = self.other_rules.iter().filter(of_kind).filter_map(|item| {
            let (class, place) = item.get("sort_order").split_once('.')?;
            let rank = (class.parse().ok()?, true, place.parse().ok()?);
            Some(Rule {
                rank,
                ..Rule::of(item, &names)?
            })
        });
        let mut rules: Vec<_> = saved.chain(others).collect();
        rules.sort_by_key(|rule| rule.rank);
        rules
    }

    /// How going from `before` to `after` could cut off the connection; `None` if it cannot.
    fn danger(&self, before: &[Item], after: &[Item]) -> Option<String> {
        let (interfaces, both) = (&self.interfaces, [before, after]);
        let forwards = both.map(|items| self.rules(items, &PORT_FORWARD));
        let [was, is] = [0, 1].map(|it| Deciders::new(&forwards[it], &self.connection, interfaces));
        let target = |rule: Option<&Rule>| rule.map(|rule| rule.action.clone());
        match was.find_change(&is, |was, is| target(was) != target(is)) {
            Some((_, Some(is))) => {
                return Some(format!("the {} could send it elsewhere", is.title));
            }
            Some((Some(was), None)) => {
                return Some(format!("it may come in through the {}", was.title));
            }
            _ => {}
        }

        let rules = both.map(|items| self.rules(items, &RULE));
        let deciders = |connection: &Connection| {
            [0, 1].map(|it| Deciders::new(&rules[it], connection, interfaces))
        };
        let [mut was, mut is] = deciders(&self.connection);
        // The connection works. If no rule lets it in, it does not arrive as we think.
        if !was.may_pass() && !self.other_rules.is_empty() {
            [was, is] = deciders(&Connection {
                port: self.connection.port,
                ..Connection::default()
            });
        }
        // Without a deciding rule, rules that we have not read decide.
        let is_harm = |was: Option<&Rule>, is: Option<&Rule>| {
            was.is_none_or(Rule::passes)
                && !is.is_some_and(Rule::passes)
                && (was.is_some() || is.is_some())
        };
        Some(match was.find_change(&is, is_harm)? {
            (_, Some(is)) if !is.rank.1 => format!("the {} could block it", is.title),
            (Some(was), _) => format!(
                "it may come in through the {}, and no other rule is sure to let it in",
                was.title
            ),
            (None, _) => "no rule is sure to let it in".to_owned(),
        })
    }

    fn describe(&self) -> String {
        let Connection {
            interface,
            source,
            port,
            ..
        } = &self.connection;
        let from = source.map_or(
            "an address that the firewall sees through NAT or a proxy".to_owned(),
            |it| it.to_string(),
        );
        let on = interface
            .as_ref()
            .map(|name| format!(" on {name}"))
            .unwrap_or_default();
        let unknown = if source.is_none() {
            " Give that address in `client_address` of the `opnsense` block."
        } else {
            ""
        };
        format!("The provider connects from {from} to port {port}{on}.{unknown}")
    }
}

/// Names an alias that changes. Rules that a snapshot lacks may use it.
fn changed_alias(before: &[Item], after: &[Item]) -> Option<String> {
    let mut aliases = before.iter().filter(|item| item.kind == &ALIAS);
    let changed = aliases.find(|was| {
        let is = after.iter().find(|it| it.uuid == was.uuid);
        is.is_some_and(|is| !has(was, "content", is.get("content")))
    })?;
    Some(format!("a rule of the legacy pages may use the {changed}"))
}

/// Fails if the rules, forwards and aliases after the transaction could keep out a new connection of the provider's.
pub(crate) async fn refuse(progress: &Progress<'_>) -> Result<(), Failure> {
    let firewall = &progress.session.firewall;
    // If the ports differ, the change of port may be made before the firewall, or by one of its own forwards.
    for port in BTreeSet::from([firewall.url_port, firewall.gui_port]) {
        refuse_for_port(progress, port).await?;
    }
    Ok(())
}

/// Most changes cannot match the connection whatever else is true, and need no further request or privilege.
async fn refuse_for_port(progress: &Progress<'_>, port: u16) -> Result<(), Failure> {
    let items = |is_applied: &dyn Fn(usize) -> bool| {
        let projected = progress.projected_with(&KINDS, is_applied);
        Vec::from_iter(projected.into_iter().map(|it| it.item))
    };
    let (before, after) = (items(&|_| false), items(&|_| true));
    if before == after {
        return Ok(());
    }
    let offhand = Knowledge::offhand(&progress.session.firewall, port);
    let suspicion = offhand.danger(&before, &after);
    let Some(suspicion) = suspicion.or_else(|| changed_alias(&before, &after)) else {
        return Ok(());
    };
    let (knowledge, why) = match Knowledge::read(progress, port).await {
        Ok(knowledge) => {
            let Some(danger) = knowledge.danger(&before, &after) else {
                return Ok(());
            };
            let why = format!(
                "This change could cut off the provider's own connection: {danger}. {}\n\nNothing was changed. First add a \
                 rule that passes that connection, and that comes before any which blocks it.",
                knowledge.describe()
            );
            (knowledge, why)
        }
        Err(ErrorKind::Forbidden { privilege, .. }) => {
            let why = format!(
                "The provider cannot rule out that this change cuts off its own connection: {suspicion}.\n\nNothing was \
                 changed. To let it see how its connection arrives, give the key's user the privilege {privilege}."
            );
            (offhand, why)
        }
        Err(kind) => return Err(kind.into()),
    };
    let changers: BTreeSet<_> = (0..progress.owned_before.len())
        .filter(|position| items(&|it| it == *position) != before)
        .collect();
    let is_dangerous = |position: &&usize| {
        knowledge
            .danger(&before, &items(&|it| it == **position))
            .is_some()
    };
    let position = changers.iter().find(is_dangerous).or(changers.first());
    Err(Failure::of_change(
        position.copied().unwrap_or_default(),
        ErrorKind::Lockout(why),
    ))
}

#[cfg(test)]
mod tests;
