//! The shared scenario of each resource. It sees the firewall only through the API, so it also runs on a real one.

use acceptance_tests::firewall::{Target, expect_phrases};
use acceptance_tests::lifecycle::{FirewallLifecycle, firewall_items};

use super::*;

pub fn all() -> Vec<Scenario> {
    scenarios![
        shared_lifecycle_of_haproxy: both,
        shared_lifecycle_of_okd_loadbalancer: both,
        shared_lifecycle_of_dhcp_hosts: both,
        shared_lifecycle_of_pxe: both,
    ]
}

/// An address for a node; on a real firewall, one that is reserved for documentation.
fn node(target: &Target, host: u8) -> String {
    target
        .stand_in()
        .map_or(format!("192.0.2.{host}"), |fw| fw.address(host).to_string())
}

fn haproxy_runs(target: &Target, present: &[&str], absent: &[&str]) -> Result<()> {
    assert_eq!(target.get("haproxy/service/status")?["status"], "running");
    expect_phrases(
        &target.get("haproxy/export/config")?.to_string(),
        present,
        absent,
    )
}

/// The API does not show dnsmasq's file, so on a real firewall the saved items have to do.
fn dnsmasq_runs(target: &Target, present: &[&str], absent: &[&str]) -> Result<()> {
    assert_eq!(target.get("dnsmasq/service/status")?["status"], "running");
    let saved = json!(firewall_items(target)?).to_string();
    expect_phrases(
        &target
            .stand_in()
            .map_or(saved, |fw| fw.live_config(Service::Dnsmasq)),
        present,
        absent,
    )
}

/// Changes a field of an item that has the value `from`, and deploys that.
fn edit(
    target: &Target,
    service: &str,
    kind: &str,
    field: &str,
    from: &str,
    to: &str,
) -> Result<()> {
    let has = |value: &Value| value == from || value.get(from).is_some();
    let found = firewall_items(target)?
        .into_iter()
        .find(|(_, item)| has(&item[field]));
    let (uuid, _) = found.with_context(|| format!("no {kind} has the {field} {from}"))?;
    target.post(
        &format!("{service}/settings/set{kind}/{uuid}"),
        json!({ kind.to_lowercase(): { field: to } }),
    )?;
    target
        .post(&format!("{service}/service/reconfigure"), json!({}))
        .map(drop)
}

fn shared_lifecycle_of_haproxy(cx: &Context) -> Result<()> {
    let target = Target::new()?;
    let (bind, [a, b, c]) = (
        target.address(),
        [21, 22, 23].map(|host| node(&target, host)),
    );
    let created = format!(
        r#"service {{;name = "https";bind = ["{bind}:18443"];servers = {{ a = "{a}:443", b = "{b}:443" }}
             health_check {{;type = "http";port = 25001;path = "/health?check=okd_router_1936,node_ready";}}
           }}"#
    );
    let updated = format!(
        r#"service {{;name = "https";bind = ["{bind}:18443"];servers = {{ a = "{a}:443", c = "{c}:443" }}
             balance = "leastconn";persistence = "source";proxy_protocol = "v2";drain = ["a"]
             client_timeout = "90s";server_timeout = "2m";tunnel_timeout = "1h";connect_timeout = "1500ms"
             health_check {{
               type = "http";method = "HEAD";status = "200-204,301";tls = "sni";host = "shop.test"
               interval = "7s";timeout = "3s";rise = 4;fall = 5
             }}
           }}
           service {{;name = "http";bind = ["{bind}:18080", "{bind}:18081"];servers = {{ a = "{a}:80" }}
             mode = "http";persistence = "cookie";forwarded_for = true
           }}"#
    );
    FirewallLifecycle {
        address: &format!("{HAPROXY}.{}", cx.namespace),
        created: resource(HAPROXY, &cx.namespace, &created),
        updated: resource(HAPROXY, &cx.namespace, &updated),
        drift: &|target| edit(target, "haproxy", "Server", "address", &b, &c),
        check_created: &|target| {
            haproxy_runs(
                target,
                &[":18443", &a, &b, "port 25001", "node_ready"],
                &[&c],
            )
        },
        check_updated: &|target| {
            let present = [
                ":18081",
                &c,
                "leastconn",
                "send-proxy-v2",
                "weight 0",
                "timeout tunnel",
                "rise 4",
                "fall 5",
            ];
            haproxy_runs(target, &present, &[&b, "node_ready"])
        },
    }
    .run(cx, &target)
}

fn shared_lifecycle_of_okd_loadbalancer(cx: &Context) -> Result<()> {
    let target = Target::new()?;
    let [bootstrap, control, worker, stray] = [10, 11, 21, 99].map(|host| node(&target, host));
    let config = |more: String| {
        let common = format!(
            r#"private_address = "{}";control_plane = {{ cp0 = "{control}" }}"#,
            target.address()
        );
        resource(OKD, &cx.namespace, &format!("{common};{more}"))
    };
    FirewallLifecycle {
        address: &format!("{OKD}.{}", cx.namespace),
        created: config(format!(r#"bootstrap = "{bootstrap}""#)),
        updated: config(format!(
            r#"workers = {{ wk0 = "{worker}" }};ingress_check = "node_health";idle_timeout = "8h""#
        )),
        drift: &|target| edit(target, "haproxy", "Server", "address", &control, &stray),
        check_created: &|target| {
            haproxy_runs(
                target,
                &[
                    &format!("{bootstrap}:22623"),
                    &format!("{control}:443"),
                    "port 1936",
                ],
                &[&stray],
            )
        },
        check_updated: &|target| {
            haproxy_runs(
                target,
                &[&format!("{worker}:80"), "port 25001"],
                &[&format!("{bootstrap}:"), "port 1936"],
            )
        },
    }
    .run(cx, &target)
}

fn shared_lifecycle_of_dhcp_hosts(cx: &Context) -> Result<()> {
    let target = Target::new()?;
    let config = |hosts: &str| {
        resource(
            HOSTS,
            &cx.namespace,
            &format!(r#"domain = "harmony.test";{hosts}"#),
        )
    };
    let kept = r#"host {;name = "cp0";macs = ["02:00:00:00:00:11"];address = "192.0.2.11";};"#;
    let removed = r#"host {;name = "cp1";macs = ["02:00:00:00:00:12"];address = "192.0.2.12";}"#;
    let added = r#"
        host {;name = "wk0";macs = ["02-00-00-00-00-2A", "0200.0000.002b"];address = "192.0.2.21"
          description = "rack 2";}
        host {;macs = ["02:00:00:00:00:30"];address = "192.0.2.30";}
        host {;name = "api";domain = "okd.test";address = "192.0.2.1";aliases = ["api-int", "*.apps.okd.test"];}"#;
    FirewallLifecycle {
        address: &format!("{HOSTS}.{}", cx.namespace),
        created: config(&format!("{kept}{removed}")),
        updated: config(&format!("{kept}{added}")),
        drift: &|target| edit(target, "dnsmasq", "Host", "ip", "192.0.2.12", "192.0.2.99"),
        check_created: &|target| {
            dnsmasq_runs(
                target,
                &["02:00:00:00:00:11", "192.0.2.12"],
                &["192.0.2.99"],
            )
        },
        check_updated: &|target| {
            let present = [
                "02:00:00:00:00:2a",
                "02:00:00:00:00:2b",
                "192.0.2.30",
                "apps.okd.test",
            ];
            dnsmasq_runs(target, &present, &["192.0.2.12"])
        },
    }
    .run(cx, &target)
}

fn shared_lifecycle_of_pxe(cx: &Context) -> Result<()> {
    let target = Target::new()?;
    let config = |files: &str| {
        resource(
            PXE,
            &cx.namespace,
            &format!(r#"server = "192.0.2.5";{files}"#),
        )
    };
    let script = r#"ipxe_file = "http://192.0.2.5/a.ipxe""#;
    FirewallLifecycle {
        address: &format!("{PXE}.{}", cx.namespace),
        created: config(r#"bios_file = "harmony.kpxe";uefi_file = "harmony.efi""#),
        updated: config(&format!(
            r#"uefi_file = "x64.efi";uefi_arm64_file = "arm.efi";{script};interface = "lan""#
        )),
        drift: &|target| {
            edit(
                target,
                "dnsmasq",
                "Boot",
                "filename",
                "harmony.efi",
                "stray.efi",
            )
        },
        check_created: &|target| {
            dnsmasq_runs(
                target,
                &["harmony.kpxe", "harmony.efi", "192.0.2.5"],
                &["stray.efi"],
            )
        },
        check_updated: &|target| {
            dnsmasq_runs(target, &["x64.efi", "arm.efi", "a.ipxe"], &["harmony.kpxe"])
        },
    }
    .run(cx, &target)
}
