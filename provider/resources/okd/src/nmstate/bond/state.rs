//! The desired state. NMState keeps whatever one leaves out, so these say all that an earlier one may have set.

use super::Bond;
use super::options::typed;
use harmony_kubernetes::Object;
use harmony_workload::put;
use serde_json::{Value as Json, json};

pub const DEFAULT_ROUTES: [&str; 2] = ["0.0.0.0/0", "::/0"];

/// The bond's addresses, routes and resolvers, on `interface`.
fn addressed(bond: &Bond, mut interface: Json) -> Json {
    let of_family = |is_v4: bool| -> Vec<_> {
        let addresses = bond
            .addresses
            .iter()
            .map(|address| address.0.0)
            .filter(|address| address.addr().is_ipv4() == is_v4);
        addresses
            .map(|address| json!({"ip": address.addr(), "prefix-length": address.prefix_len()}))
            .collect()
    };
    let (v4, v6, name) = (of_family(true), of_family(false), interface["name"].clone());
    let mut routes = Vec::new();
    for (family, destination, is_dynamic, addresses) in [
        ("ipv4", DEFAULT_ROUTES[0], bond.uses_dhcp(), v4),
        ("ipv6", DEFAULT_ROUTES[1], bond.ipv6_auto, v6),
    ] {
        if !is_dynamic && addresses.is_empty() {
            interface[family] = json!({"enabled": false});
            continue;
        }
        // Without the list, turning DHCP off would make the lease static.
        interface[family] = json!({"enabled": true, "dhcp": is_dynamic, "address": addresses});
        put(
            &mut interface[family],
            "autoconf",
            (family == "ipv6").then_some(is_dynamic),
        );
        routes.push(
            json!({"destination": destination, "next-hop-interface": name, "state": "absent"}),
        );
        let gateways = bond
            .gateways
            .iter()
            .filter(|gateway| gateway.is_ipv4() == (family == "ipv4"));
        routes.extend(
            gateways
                .map(|it| json!({"destination": destination, "next-hop-interface": name, "next-hop-address": it.0})),
        );
    }
    put(&mut interface, "mtu", bond.mtu);
    let mut state = json!({"interfaces": [interface]});
    put(
        &mut state,
        "routes",
        (!routes.is_empty()).then(|| json!({"config": routes})),
    );
    let servers: Vec<_> = bond.dns_servers.iter().map(|server| server.0).collect();
    put(
        &mut state,
        "dns-resolver",
        (!servers.is_empty()).then(|| json!({"config": {"server": servers}})),
    );
    state
}

pub fn present(bond: &Bond) -> Json {
    let mut options = json!({});
    put(
        &mut options,
        "miimon",
        (!bond.options.contains_key("arp_interval")).then_some(100),
    );
    bond.options
        .iter()
        .for_each(|(name, value)| options[name] = typed(name, value));
    let mut interface = json!({
        "name": bond.interface, "type": "bond", "state": "up",
        "link-aggregation": {"mode": bond.mode, "port": bond.ports, "options": options},
    });
    put(&mut interface, "copy-mac-from", &bond.mac_from);
    addressed(bond, interface)
}

/// Without the bond. Its other ports are left down.
pub fn absent(bond: &Bond) -> Json {
    let gone = json!({"name": bond.interface, "type": "bond", "state": "absent"});
    let Some(port) = &bond.fallback_port else {
        return json!({"interfaces": [gone]});
    };
    let mut state = addressed(
        bond,
        json!({"name": port, "type": "ethernet", "state": "up"}),
    );
    state["interfaces"] = json!([gone, state["interfaces"][0]]);
    state
}

/// The arguments in a desired state, if it is one bond.
pub fn import(state: &Json) -> Option<Json> {
    let [bond] = state.items("/interfaces") else {
        return None;
    };
    let (link, routes) = (bond.get("link-aggregation")?, state.items("/routes/config"));
    let is_plain = |route: &Json| {
        let is_default = DEFAULT_ROUTES.contains(&route.text("/destination"))
            && route["next-hop-interface"] == bond["name"];
        is_default
            && route["metric"].is_null()
            && (route["table-id"].is_null() || route["table-id"] == 254)
    };
    if !routes.iter().all(is_plain) || bond["ipv4"].is_null() {
        return None;
    }
    let options = link["options"].as_object().into_iter().flatten();
    let options = options.map(|(name, value)| {
        (
            name,
            value.as_str().map_or_else(|| value.to_string(), Into::into),
        )
    });
    let is_default = |name: &str, value: &str| {
        (name, value) == ("miimon", "100") && link["options"]["arp_interval"].is_null()
    };
    let addresses = ["/ipv4/address", "/ipv6/address"]
        .into_iter()
        .flat_map(|family| bond.items(family));
    let dhcp = bond.at("/ipv4/dhcp") == true;
    Some(json!({
        "interface": bond["name"], "ports": link.get("port").unwrap_or(&link["ports"]), "mode": link["mode"], "mtu": bond["mtu"],
        "options": options.filter(|(name, value)| !is_default(name, value)).collect::<Json>(), "mac_from": bond["copy-mac-from"],
        "dhcp": (dhcp != bond.items("/ipv4/address").is_empty()).then_some(dhcp), "ipv6_auto": bond.at("/ipv6/autoconf"),
        "addresses": addresses.map(|address| format!("{}/{}", address.text("/ip"), address["prefix-length"])).collect::<Json>(),
        "gateways": routes.iter().filter_map(|route| route.get("next-hop-address").cloned()).collect::<Json>(),
        "dns_servers": state.at("/dns-resolver/config/server"),
    }))
}
