//! Port forwards that take the connections of a HAProxy frontend. pf redirects a packet before any program sees it.

use super::PORT_FORWARD;
use super::aliases::{Element, Names};
use super::rule::Rule;
use crate::haproxy::{Bind, FRONTEND, HAPROXY, Node};
use crate::interfaces::Interfaces;
use crate::{OwnedItems, Snapshot};
use std::net::IpAddr;
use tfplugin::Diagnostic;

fn known<T>(elements: &[Element<T>]) -> impl Iterator<Item = &T> {
    elements.iter().filter_map(|element| match element {
        Element::Known(value) => Some(value),
        Element::Opaque(_) => None,
    })
}

impl Rule {
    /// Whether this forward certainly takes everyone's connections to a bind. One for some sources is taken as intended.
    fn takes(&self, bind: &Bind, interfaces: &Interfaces) -> bool {
        let Node::Ip(bound) = bind.node else {
            return false;
        };
        let is_destination = |address: IpAddr| match &self.destination.networks {
            Some(networks) => known(networks).any(|it| it.contains(&address)),
            None => {
                let mut own = self.interfaces.iter().filter_map(|it| interfaces.named(it));
                self.interfaces.is_empty() || own.any(|it| it.has(address))
            }
        };
        let up = interfaces
            .all()
            .flat_map(|it| it.networks())
            .map(|it| it.addr());
        let mut addresses = up.chain([bound]).filter(|it| bind.covers(*it));
        let has_port =
            |ports: &Vec<_>| known(ports).any(|it: &super::PortRange| it.contains(&bind.port));
        self.source.networks.is_none()
            && !self.destination.is_negated
            && self.protocols.iter().any(|it| it == "tcp")
            && bound.is_ipv4() == (self.family == "inet")
            && self.ports.as_ref().is_none_or(has_port)
            && addresses.any(is_destination)
    }
}

/// A warning for each of a resource's forwards that takes a bind of an enabled frontend in `haproxy`.
pub(crate) fn forwarded_binds(
    owned_items: &OwnedItems<'_>,
    haproxy: &Snapshot,
    interfaces: &Interfaces,
) -> Vec<Diagnostic> {
    let names = Names::new(&owned_items.snapshot.items, interfaces);
    let frontends = haproxy
        .of(&FRONTEND)
        .filter(|it| it.get("enabled") == "1" && haproxy.is_enabled(HAPROXY));
    let binds: Vec<(_, Bind)> = frontends
        .flat_map(|frontend| {
            frontend
                .list("bind")
                .filter_map(move |bind| Some((frontend, bind.parse().ok()?)))
        })
        .collect();
    let forwards = owned_items
        .desired
        .items
        .iter()
        .filter(|it| it.kind == &PORT_FORWARD);
    let warnings = forwards.filter_map(|desired_item| {
        let forward = Rule::of(owned_items.current.get(&desired_item.key)?, &names)?;
        let (frontend, bind) = binds.iter().find(|(_, bind)| forward.takes(bind, interfaces))?;
        let detail = format!(
            "HAProxy's {frontend} listens on {bind}. The connections that the forward matches go to its target, and no \
             longer reach that frontend.\n\nForward another port or address, or take that bind out."
        );
        let warning = Diagnostic::warning(format!("The {} takes connections from HAProxy", forward.title), detail);
        Some(warning.at(desired_item.argument("destination.port").cloned().unwrap_or_default()))
    });
    warnings.collect()
}
