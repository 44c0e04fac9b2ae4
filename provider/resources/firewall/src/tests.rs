//! Snapshots of what each firewall resource renders: its marks, item names and `objects`.

use crate::{DhcpHosts, Dns, Haproxy, OkdLoadBalancer, Pxe, Rules, VirtualIp};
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
fn haproxy_with_tls_and_routes() {
    insta::assert_snapshot!(render::<Haproxy>(json!({
        "name": "shop",
        "service": [{
            "name": "sites", "mode": "http", "bind": ["198.51.100.7:443"], "redirect_from": ["198.51.100.7:80"],
            "certificates": ["66b2c0de1a2b3"], "pass_on": ["wan"],
            "route": [{"hosts": ["blog.example.com", "*.blog.example.com"], "servers": {"a": "192.0.2.41:8080"}}],
        }],
    })));
}

#[test]
fn okd_loadbalancer_on_a_shared_address() {
    insta::assert_snapshot!(render::<OkdLoadBalancer>(json!({
        "name": "prod", "private_address": "192.0.2.1", "control_plane": {"cp0": "192.0.2.11"},
        "domain": "prod.example.com", "proxy_protocol": true,
        "public_address": "198.51.100.1", "public_hosts": ["*.apps.prod.example.com"], "pass_on": ["wan"],
    })));
}

#[test]
fn rules() {
    insta::assert_snapshot!(render::<Rules>(json!({
        "name": "lab",
        "alias": [{"name": "office", "addresses": ["203.0.113.0/24", "2001:db8:1::/48"]}],
        "rule": [
            {"action": "block", "interface": "wan", "protocol": "any", "source": ["203.0.113.9"], "destination": ["any"]},
            {
                "action": "pass", "interface": "wan", "protocol": "tcp", "source": ["office"],
                "destination": ["198.51.100.7"], "ports": ["443", "8000-8010"], "description": "The cluster",
            },
        ],
        "port_forward": [{
            "interface": "wan", "protocol": "tcp", "source": ["office"], "destination": "wanip", "port": "2222",
            "target": "192.0.2.5", "target_port": 22,
        }],
    })));
}

#[test]
fn dns() {
    insta::assert_snapshot!(render::<Dns>(json!({
        "name": "lab",
        "host": [
            {"name": "nas.lab.example.com", "addresses": ["192.0.2.5", "2001:db8::5"], "ttl": "1m"},
            {"name": "*.apps.lab.example.com", "addresses": ["192.0.2.1"]},
        ],
        "forward": [{"domain": "corp.example.com", "servers": ["192.0.2.53:5353"]}],
    })));
}

#[test]
fn virtual_ip() {
    insta::assert_snapshot!(render::<VirtualIp>(json!({
        "interface": "wan", "address": "198.51.100.7/24", "carp": {"vhid": 7, "advskew": 10},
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
