//! The addresses that are up on each interface. They exist on paper only: no device of this machine changes.

use std::net::{IpAddr, Ipv4Addr};

use ipnet::{IpNet, Ipv4Net};
use serde_json::{Value, json};

use super::model::Model;

pub fn device(interface: &str) -> &str {
    match interface {
        "lan" => "vtnet0",
        "wan" => "vtnet1",
        other => other,
    }
}

struct Address {
    interface: String,
    net: IpNet,
    /// The interface's own, and no virtual IP.
    primary: bool,
    vhid: String,
}

pub struct Interfaces {
    up: Vec<Address>,
    /// Noted by the API, for the next reconfigure to take down.
    pub retired: Vec<String>,
    /// Whether a peer is the CARP master.
    pub backup: bool,
}

impl Interfaces {
    pub fn new() -> Self {
        let mut interfaces = Self {
            up: Vec::new(),
            retired: Vec::new(),
            backup: false,
        };
        interfaces.set("lan", Ipv4Net::new_assert(Ipv4Addr::LOCALHOST, 8).into());
        interfaces.set(
            "wan",
            Ipv4Net::new_assert(Ipv4Addr::new(198, 51, 100, 1), 24).into(),
        );
        interfaces
    }

    /// Replaces the interface's own address of that family.
    pub fn set(&mut self, interface: &str, net: IpNet) {
        self.up.retain(|address| {
            !address.primary
                || address.interface != interface
                || address.net.addr().is_ipv4() != net.addr().is_ipv4()
        });
        self.up.push(Address {
            interface: interface.to_owned(),
            net,
            primary: true,
            vhid: String::new(),
        });
        self.up.sort_by_key(|address| !address.primary);
    }

    pub fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.up.iter().map(|address| address.net.addr())
    }

    pub fn networks(&self, interface: &str) -> impl Iterator<Item = IpNet> {
        self.on(interface).map(|address| address.net)
    }

    fn on(&self, interface: &str) -> impl Iterator<Item = &Address> {
        self.up
            .iter()
            .filter(move |address| address.interface == interface)
    }

    /// Takes down only what was noted, even an interface's own address, and brings up what is saved.
    pub fn reconfigure(&mut self, vips: &Model) {
        let retired: Vec<IpAddr> = self
            .retired
            .drain(..)
            .filter_map(|address| address.parse().ok())
            .collect();
        self.up
            .retain(|address| !retired.contains(&address.net.addr()));
        for vip in vips.items("vip") {
            let Ok(net) = vip.get("address").parse::<IpNet>() else {
                continue;
            };
            if self
                .up
                .iter()
                .any(|address| address.primary && address.net.addr() == net.addr())
            {
                continue;
            }
            self.up.retain(|address| address.net.addr() != net.addr());
            if vip.get("mode") != "proxyarp" {
                let [interface, vhid] =
                    ["interface", "vhid"].map(|field| vip.get(field).to_owned());
                self.up.push(Address {
                    interface,
                    net,
                    primary: false,
                    vhid,
                });
            }
        }
    }

    pub fn ifconfig(&self) -> String {
        let line = |address: &Address| match address.vhid.as_str() {
            "" => format!("{} {}\n", device(&address.interface), address.net),
            vhid => format!(
                "{} {} vhid {vhid}\n",
                device(&address.interface),
                address.net
            ),
        };
        self.up.iter().map(line).collect()
    }

    /// The answer of `interfaces_info`.
    pub fn info(&self) -> Value {
        let mut rows = vec![self.row("lan"), self.row("wan")];
        rows.push(json!({ "device": "pflog0", "status": "down", "identifier": "", "description": "Unassigned Interface" }));
        json!({ "total": rows.len(), "rowCount": rows.len(), "current": 1, "rows": rows })
    }

    fn row(&self, interface: &str) -> Value {
        let mut routes: Vec<_> = self
            .networks(interface)
            .map(|net| net.trunc().to_string())
            .collect();
        routes.dedup();
        if interface == "wan" {
            routes.insert(0, "default".to_owned());
        }
        let mut row = json!({
            "device": device(interface), "identifier": interface, "description": interface.to_uppercase(),
            "status": "up", "enabled": true, "link_type": "static", "vlan_tag": null, "gateways": [], "routes": routes,
        });
        let families = [
            ("addr4", "ipv4", "ipaddr", true),
            ("addr6", "ipv6", "ipaddrv6", false),
        ];
        for (own, all, setting, ipv4) in families {
            let addresses: Vec<_> = self
                .on(interface)
                .filter(|address| address.net.addr().is_ipv4() == ipv4)
                .collect();
            let primary = addresses.iter().find(|address| address.primary);
            row[own] = json!(
                primary
                    .map(|address| address.net.to_string())
                    .unwrap_or_default()
            );
            if let Some(address) = primary {
                row["config"][setting] = json!(address.net.addr().to_string());
            }
            // A family without addresses has no key.
            if !addresses.is_empty() {
                row[all] = addresses
                    .into_iter()
                    .map(|address| self.entry(address))
                    .collect();
            }
        }
        row
    }

    fn entry(&self, address: &Address) -> Value {
        let mut entry = json!({ "ipaddr": address.net.to_string() });
        if !address.vhid.is_empty() {
            entry["vhid"] = json!(address.vhid);
            entry["status"] = json!(if self.backup { "BACKUP" } else { "MASTER" });
        }
        entry
    }
}
