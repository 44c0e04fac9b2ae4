//! Snapshots of what each firewall resource renders: its marks, item names and `objects`.

use crate::{DhcpHosts, Haproxy, OkdLoadBalancer, Pxe};
use harmony_engine::backend::{Header, Layout};
use harmony_engine::objects::{parse, yaml};
use harmony_engine::{Definition, Inputs, Placement, Record, imported};
use harmony_opnsense::backend::OnFirewall;
use serde_json::{Value as Json, json};

/// The items in the order in which they are saved.
fn render<D: Definition<Placement = OnFirewall, Facts = ()>>(arguments: Json) -> String {
    let placement = OnFirewall::default();
    let rendered = imported::<D>(&arguments).unwrap().render(&Inputs {
        placement: &placement,
        site: "",
        facts: &(),
        all_facts: &Default::default(),
    });
    let desired = rendered.objects;
    let header = Header {
        type_name: D::TYPE.name,
        name: desired.name.clone(),
        is_protected: false,
    };
    let objects = placement
        .layout(desired.clone(), &header, &Record::default())
        .planned(&[]);
    let items = desired.items.iter().map(|item| {
        let mark = desired.mark(item.kind, "0123456789abcdef", &item.key);
        let name = item.name.iter().map(|name| format!("# name: {name}\n"));
        format!(
            "# {}\n# mark: {mark}\n{}{}",
            item.key,
            String::from_iter(name),
            yaml(&parse(&objects[&item.key]))
        )
    });
    items.collect::<Vec<_>>().join("\n")
}

#[test]
fn haproxy() {
    insta::assert_snapshot!(render::<Haproxy>(json!({
        "name": "shop",
        "service": [
            {"name": "db", "bind": ["192.0.2.1:5432"], "servers": {"a": "192.0.2.21:5432"}},
            {
                "name": "web site", "bind": ["192.0.2.1:80", "[2001:db8::1]:80"], "mode": "http",
                "servers": {"a": "192.0.2.21:8443", "b": "b.example.com:8443"}, "drain": ["b"],
                "balance": "leastconn", "persistence": "source", "proxy_protocol": "v2",
                "client_timeout": "90s", "tunnel_timeout": "1h",
                "health_check": {"path": "/up", "status": "200-204", "tls": "sni", "host": "shop.test", "fall": 5},
            },
        ],
    })));
}

#[test]
fn okd_loadbalancer() {
    insta::assert_snapshot!(render::<OkdLoadBalancer>(json!({
        "name": "prod", "private_address": "192.0.2.1", "public_address": "198.51.100.1",
        "bootstrap": "192.0.2.10", "control_plane": {"cp0": "192.0.2.11"}, "workers": {"wk0": "192.0.2.21"},
    })));
}

#[test]
fn dhcp_hosts() {
    insta::assert_snapshot!(render::<DhcpHosts>(json!({
        "name": "lab", "domain": "lab.test",
        "host": [
            {"name": "cp0", "macs": ["02-00-00-00-00-1A"], "address": "192.0.2.11", "description": "rack 2"},
            {"macs": ["02:00:00:00:00:30"], "address": "192.0.2.30"},
            {"name": "api", "address": "192.0.2.1", "aliases": ["api-int", "*.apps.lab.test"]},
        ],
    })));
}

#[test]
fn pxe() {
    insta::assert_snapshot!(render::<Pxe>(json!({
        "name": "boot", "server": "192.0.2.5", "interface": "lan", "bios_file": "undionly.kpxe",
        "uefi_file": "ipxe.efi", "uefi_arm64_file": "arm.efi", "ipxe_file": "http://192.0.2.5/boot.ipxe",
    })));
}
