//! Whether removing the bond would cut a node off.

use super::state::DEFAULT_ROUTES;
use super::{Bond, NODE_STATE};
use harmony_engine::types::OnDestroy;
use harmony_kubernetes::backend::Live;
use harmony_kubernetes::{Object, kinds};
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;
use std::collections::BTreeSet;
use tfplugin::Diagnostic;

/// Why some node cannot do without the bond. These are the resource's facts.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Connectivity {
    /// Why a node needs the bond's own address.
    #[serde(rename = "lifeline")]
    direct: Option<String>,
    /// Why a node needs something that is built on the bond.
    #[serde(rename = "stacked_lifeline")]
    stacked: Option<String>,
}

/// `bond` and all that is built on it: VLANs, bridges, and their own interfaces.
fn built_on<'a>(bond: &'a str, interfaces: &'a [Json]) -> BTreeSet<&'a str> {
    let mut names = BTreeSet::from([bond]);
    loop {
        let known = names.clone();
        for interface in interfaces {
            let ports = interface
                .items("/bridge/port")
                .iter()
                .map(|port| port.text("/name"));
            let bases = interface
                .as_object()
                .into_iter()
                .flatten()
                .map(|(_, section)| section.text("/base-iface"));
            if ports
                .clone()
                .chain(bases)
                .any(|lower| known.contains(lower))
            {
                names.insert(interface.text("/name"));
            }
            if known.contains(interface.text("/name")) {
                names.extend(
                    interface["controller"]
                        .as_str()
                        .into_iter()
                        .chain(ports.filter(|port| is_internal(port, interfaces))),
                );
            }
        }
        if names == known {
            return names;
        }
    }
}

fn is_internal(name: &str, interfaces: &[Json]) -> bool {
    interfaces
        .iter()
        .any(|interface| interface["name"] == name && interface["type"] == "ovs-interface")
}

/// The interfaces that carry the node's default route or its own address, and which of the two.
fn essential_interfaces<'a>(state: &'a Json, node: &Json) -> Vec<(&'a str, &'static str)> {
    let routes = state
        .items("/routes/running")
        .iter()
        .filter(|route| DEFAULT_ROUTES.contains(&route.text("/destination")));
    let has_address = |interface: &&Json| {
        let mut addresses = ["/ipv4/address", "/ipv6/address"]
            .into_iter()
            .flat_map(|family| interface.items(family));
        addresses.any(|address| {
            !node
                .item("/status/addresses", "address", address.text("/ip"))
                .is_null()
        })
    };
    let addressed = state
        .items("/interfaces")
        .iter()
        .filter(has_address)
        .map(|interface| (interface.text("/name"), "address"));
    routes
        .map(|route| (route.text("/next-hop-interface"), "default route"))
        .chain(addressed)
        .collect()
}

impl Connectivity {
    /// From the nodes and their network states.
    pub fn of(bond: &Bond, all: &Live) -> Self {
        let mut facts = Self::default();
        let name = bond.interface.to_string();
        for node in all.of(kinds::NODE) {
            let state = all
                .get(&NODE_STATE.named("", node.name()))
                .at("/status/currentState");
            if state.is_null() {
                facts.direct = Some(format!(
                    "Node {} has not reported its network, so it may need {name}",
                    node.name()
                ));
            }
            let above = built_on(&name, state.items("/interfaces"));
            for (interface, what) in essential_interfaces(state, node)
                .into_iter()
                .filter(|(interface, _)| above.contains(interface))
            {
                let fact = if interface == name {
                    &mut facts.direct
                } else {
                    &mut facts.stacked
                };
                fact.get_or_insert(format!(
                    "The {what} of node {} is on {interface}",
                    node.name()
                ));
            }
        }
        facts
    }

    /// Refuses a destroy that would cut a node off.
    pub fn check(&self, bond: &Bond) -> Result<(), Diagnostic> {
        let detail = match (&self.stacked, &self.direct) {
            _ if bond.on_destroy == OnDestroy::Keep => return Ok(()),
            (Some(why), _) => {
                format!(
                    "{why}, which is built on the bond.\n\nMove it first, or apply `on_destroy = \"keep\"` on its own."
                )
            }
            (None, Some(why)) if bond.fallback_port.is_none() => format!(
                "{why}, and its ports would be left without an address.\n\nFirst apply, on its own, a `fallback_port` to take over, or \
             `on_destroy = \"keep\"`."
            ),
            (None, Some(why)) if bond.uses_dhcp() && bond.fallback_port != bond.mac_from => {
                format!(
                    "{why}. A `fallback_port` with another MAC address than the bond's would get another lease.\n\nFirst apply the same \
             port as `mac_from` and `fallback_port`."
                )
            }
            _ => return Ok(()),
        };
        Err(Diagnostic::error(
            format!("Removing {} would strand a node", bond.interface),
            detail,
        )
        .at("on_destroy"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn a_bridge_on_a_vlan_on_the_bond_is_built_on_it() {
        let interfaces = json!([
            {"name": "br-ex", "type": "ovs-interface"},
            {"name": "br-ex", "type": "ovs-bridge", "bridge": {"port": [{"name": "br-ex"}, {"name": "bond0.7"}, {"name": "mgmt"}]}},
            {"name": "mgmt", "type": "ovs-interface"},
            {"name": "bond0.7", "vlan": {"base-iface": "bond0", "id": 7}},
            {"name": "bond0"}, {"name": "eno1", "controller": "bond0"}, {"name": "eno3"},
        ]);
        assert_eq!(
            built_on("bond0", interfaces.items("")),
            ["bond0", "bond0.7", "br-ex", "mgmt"].into()
        );
    }
}
