//! Whether rules let one TCP connection in, where not everything about it or them is known.
//!
//! What is unknown is an assumption with a name, such as "the source is in the table bogons". Equal names are one
//! assumption, so a rule that is replaced by an equivalent one changes nothing.

use super::aliases::Element;
use super::rule::{Rule, Side};
use crate::interfaces::Interfaces;
use std::collections::BTreeSet;
use std::net::IpAddr;

/// A connection to the firewall itself, as the firewall sees it. `None` is unknown.
#[derive(Clone, Default)]
pub(super) struct Connection {
    pub interface: Option<String>,
    pub source: Option<IpAddr>,
    pub destination: Option<IpAddr>,
    pub port: u16,
}

type Assumptions = BTreeSet<String>;

/// The ways in which something can hold, each with what it assumes. None means never, and an empty one always.
type Cases = Vec<Assumptions>;

fn certainly(holds: bool) -> Cases {
    Vec::from_iter(holds.then(Assumptions::new))
}

fn assuming(assumption: String) -> Cases {
    vec![[assumption].into()]
}

fn negated(cases: Cases) -> Cases {
    match &cases[..] {
        [] => certainly(true),
        _ if cases.iter().any(BTreeSet::is_empty) => certainly(false),
        _ => assuming(format!("not {cases:?}")),
    }
}

fn both(left: Cases, right: Cases) -> Cases {
    let right = if right.iter().any(BTreeSet::is_empty) {
        certainly(true)
    } else {
        right
    };
    left.iter()
        .flat_map(|a| right.iter().map(move |b| a | b))
        .collect()
}

fn side_cases(name: &str, side: &Side, address: Option<IpAddr>) -> Cases {
    let Some(networks) = &side.networks else {
        return certainly(!side.is_negated);
    };
    let cases = networks
        .iter()
        .flat_map(|element| match (element, address) {
            (Element::Known(network), Some(address)) => certainly(network.contains(&address)),
            (Element::Known(network), None) => assuming(format!("{name} in {network}")),
            (Element::Opaque(text), _) if text == "(self)" => certainly(name == "destination"),
            (Element::Opaque(text), _) => assuming(format!("{name} in {text}")),
        });
    let cases = cases.collect();
    if side.is_negated {
        negated(cases)
    } else {
        cases
    }
}

impl Connection {
    fn interface_cases(&self, rule: &Rule, interfaces: &Interfaces) -> Cases {
        if rule.interfaces.is_empty() {
            return certainly(true);
        }
        let cases = rule
            .interfaces
            .iter()
            .flat_map(|name| match &self.interface {
                // A name that is no interface is a group, whose members we do not know.
                Some(ours) if interfaces.named(name).is_some() => certainly(ours == name),
                _ => assuming(format!("on {name}")),
            });
        let cases = cases.collect();
        if rule.are_interfaces_negated {
            negated(cases)
        } else {
            cases
        }
    }

    /// The ways in which a rule can match this connection.
    fn cases(&self, rule: &Rule, interfaces: &Interfaces) -> Cases {
        let family = match self.destination.or(self.source) {
            _ if rule.family.is_empty() => certainly(true),
            Some(address) => certainly(address.is_ipv4() == (rule.family == "inet")),
            None => assuming(rule.family.clone()),
        };
        let ports = rule
            .ports
            .iter()
            .flatten()
            .flat_map(|element| match element {
                Element::Known(range) => certainly(range.contains(&self.port)),
                Element::Opaque(name) => assuming(format!("port in {name}")),
            });
        let all = [
            certainly(rule.protocols.is_empty() || rule.protocols.iter().any(|it| it == "tcp")),
            if rule.ports.is_none() {
                certainly(true)
            } else {
                ports.collect()
            },
            if rule.conditions.is_empty() {
                certainly(true)
            } else {
                assuming(rule.conditions.clone())
            },
            family,
            self.interface_cases(rule, interfaces),
            side_cases("destination", &rule.destination, self.destination),
            side_cases("source", &rule.source, self.source),
        ];
        all.into_iter().fold(certainly(true), both)
    }
}

/// The rules that may decide a connection, in the order in which they do.
pub(super) struct Deciders<'a>(Vec<(&'a Rule, Assumptions)>);

impl<'a> Deciders<'a> {
    /// `rules` are in the order in which pf reads them.
    pub fn new(rules: &'a [Rule], connection: &Connection, interfaces: &Interfaces) -> Self {
        let quick = rules.iter().filter(|rule| rule.is_quick);
        let others = rules.iter().rev().filter(|rule| !rule.is_quick);
        let mut deciders = Vec::new();
        for rule in quick.chain(others) {
            let cases = connection.cases(rule, interfaces);
            let is_certain = cases.iter().any(BTreeSet::is_empty);
            deciders.extend(cases.into_iter().map(|assumptions| (rule, assumptions)));
            if is_certain {
                break;
            }
        }
        Self(deciders)
    }

    /// The rule that decides if exactly these assumptions hold.
    fn decide(&self, holding: &Assumptions) -> Option<&'a Rule> {
        let found = self.0.iter().find(|(_, needed)| needed.is_subset(holding));
        found.map(|(rule, _)| *rule)
    }

    pub fn may_pass(&self) -> bool {
        self.0.iter().any(|(rule, _)| rule.passes())
    }

    /// The deciding rules before and after a change, in the first case in which `is_harm` says so. The fewest assumptions
    /// that make two given rules decide are their own, so only those need to be tried.
    pub fn find_change(
        &self,
        after: &Self,
        is_harm: impl Fn(Option<&Rule>, Option<&Rule>) -> bool,
    ) -> Option<(Option<&'a Rule>, Option<&'a Rule>)> {
        let none = Assumptions::new();
        let cases = |deciders: &Self| {
            let own = deciders
                .0
                .iter()
                .map(|(_, assumptions)| assumptions.clone());
            Vec::from_iter([none.clone()].into_iter().chain(own))
        };
        let (earlier, later) = (cases(self), cases(after));
        let combined = earlier
            .iter()
            .flat_map(|a| later.iter().map(move |b| a | b));
        combined
            .map(|holding| (self.decide(&holding), after.decide(&holding)))
            .find(|(before, after)| is_harm(*before, *after))
    }
}
