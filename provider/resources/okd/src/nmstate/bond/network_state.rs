//! A node's network, as its NodeNetworkState reports it.

use super::state::DEFAULT_ROUTES;
use harmony_kubernetes::Object;
use serde::Deserialize;
use serde_json::Value as Json;
use std::collections::{BTreeMap, BTreeSet};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    current_state: NetworkState,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct NetworkState {
    interfaces: Vec<Interface>,
    routes: Routes,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Interface {
    name: String,
    #[serde(rename = "type")]
    kind: String,
    /// The bridge or bond that it is a port of.
    controller: Option<String>,
    bridge: Bridge,
    ipv4: IpSettings,
    ipv6: IpSettings,
    /// A VLAN, a VXLAN and several other types each name their base interface in a section of their own.
    #[serde(flatten)]
    other_sections: BTreeMap<String, Json>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Bridge {
    port: Vec<Port>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Port {
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct IpSettings {
    address: Vec<Address>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Address {
    ip: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Routes {
    running: Vec<Route>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Route {
    destination: String,
    next_hop_interface: String,
}

impl Interface {
    fn ports(&self) -> impl Iterator<Item = &str> {
        self.bridge.port.iter().map(|port| port.name.as_str())
    }

    /// The interfaces that it is built on directly.
    fn lower(&self) -> impl Iterator<Item = &str> {
        let sections = self.other_sections.values();
        self.ports()
            .chain(sections.filter_map(|section| section["base-iface"].as_str()))
    }

    fn addresses(&self) -> impl Iterator<Item = &str> {
        let addresses = self.ipv4.address.iter().chain(&self.ipv6.address);
        addresses.map(|address| address.ip.as_str())
    }
}

impl NetworkState {
    /// `None` if the report is missing or cannot be read.
    pub fn of(report: &Json) -> Option<Self> {
        let state = report.status::<Status>().current_state;
        (!state.interfaces.is_empty()).then_some(state)
    }

    /// `base` and all that is built on it: VLANs, bridges, and their own interfaces.
    pub fn built_on<'a>(&'a self, base: &'a str) -> BTreeSet<&'a str> {
        let mut names = BTreeSet::from([base]);
        loop {
            let known = names.clone();
            for interface in &self.interfaces {
                if interface.lower().any(|lower| known.contains(lower)) {
                    names.insert(interface.name.as_str());
                }
                if known.contains(interface.name.as_str()) {
                    names.extend(interface.controller.as_deref());
                    names.extend(interface.ports().filter(|port| self.is_ovs_internal(port)));
                }
            }
            if names == known {
                return names;
            }
        }
    }

    fn is_ovs_internal(&self, name: &str) -> bool {
        self.interfaces
            .iter()
            .any(|interface| interface.name == name && interface.kind == "ovs-interface")
    }

    /// The interfaces that carry a default route.
    pub fn with_default_route(&self) -> impl Iterator<Item = &str> {
        let routes = self.routes.running.iter();
        routes
            .filter(|route| DEFAULT_ROUTES.contains(&route.destination.as_str()))
            .map(|route| route.next_hop_interface.as_str())
    }

    /// The interfaces that have one of these addresses.
    pub fn with_address(&self, addresses: &BTreeSet<String>) -> impl Iterator<Item = &str> {
        self.interfaces
            .iter()
            .filter(|interface| interface.addresses().any(|ip| addresses.contains(ip)))
            .map(|interface| interface.name.as_str())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn state(current: &Json) -> Option<NetworkState> {
        NetworkState::of(&json!({"status": {"currentState": current}}))
    }

    #[test]
    fn a_bridge_on_a_vlan_on_the_bond_is_built_on_it() {
        let state = state(&json!({"interfaces": [
            {"name": "br-ex", "type": "ovs-interface"},
            {"name": "br-ex", "type": "ovs-bridge", "bridge": {"port": [{"name": "br-ex"}, {"name": "bond0.7"}, {"name": "mgmt"}]}},
            {"name": "mgmt", "type": "ovs-interface"},
            {"name": "bond0.7", "mtu": 1500, "vlan": {"base-iface": "bond0", "id": 7}},
            {"name": "bond0"}, {"name": "eno1", "controller": "bond0"}, {"name": "eno3"},
        ]}));
        assert_eq!(
            state.unwrap().built_on("bond0"),
            ["bond0", "bond0.7", "br-ex", "mgmt"].into()
        );
    }

    #[test]
    fn default_routes_and_addresses_of_both_families_are_found() {
        let route = |destination, interface| json!({"destination": destination, "next-hop-interface": interface});
        let state = state(&json!({
            "interfaces": [
                {"name": "a", "ipv4": {"address": [{"ip": "192.0.2.1", "prefix-length": 24}]}},
                {"name": "b", "ipv6": {"address": [{"ip": "2001:db8::1", "prefix-length": 64}]}},
                {"name": "c", "ipv4": {"address": [{"ip": "198.51.100.1"}]}, "ipv6": {"enabled": false}},
            ],
            "routes": {"running": [route("0.0.0.0/0", "a"), route("::/0", "b"), route("198.51.100.0/24", "c")]},
        }))
        .unwrap();
        assert_eq!(Vec::from_iter(state.with_default_route()), ["a", "b"]);
        let addresses = ["192.0.2.1".into(), "2001:db8::1".into()].into();
        assert_eq!(Vec::from_iter(state.with_address(&addresses)), ["a", "b"]);
    }

    #[test]
    fn an_empty_or_misshapen_report_counts_as_none() {
        let misshapen = json!({"interfaces": [{"name": "bond0"}], "routes": {"running": "none"}});
        for current in [Json::Null, json!({}), misshapen] {
            assert!(state(&current).is_none(), "{current}");
        }
    }
}
