//! Whether removing the bond would cut a node off.

use super::network_state::NetworkState;
use super::{Bond, NODE_STATE};
use harmony_engine::types::OnDestroy;
use harmony_kubernetes::backend::Live;
use harmony_kubernetes::node::addresses;
use harmony_kubernetes::{Object, kinds};
use serde::{Deserialize, Serialize};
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

impl Connectivity {
    /// From the nodes and their network states.
    pub fn of(bond: &Bond, all: &Live) -> Self {
        let mut facts = Self::default();
        let name = bond.interface.to_string();
        for node in all.of(kinds::NODE) {
            let Some(state) = NetworkState::of(all.get(&NODE_STATE.named("", node.name()))) else {
                facts.direct = Some(format!(
                    "Node {} has not reported its network, so it may need {name}",
                    node.name()
                ));
                continue;
            };
            let above = state.built_on(&name);
            let node_addresses = addresses(node);
            let routed = state
                .with_default_route()
                .map(|interface| (interface, "default route"));
            let addressed = state
                .with_address(&node_addresses)
                .map(|interface| (interface, "address"));
            for (interface, what) in routed
                .chain(addressed)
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
