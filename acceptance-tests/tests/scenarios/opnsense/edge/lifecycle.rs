//! The shared scenario of each resource of the edge. It sees the firewall only through the API.

use acceptance_tests::firewall::{Target, expect_phrases};
use acceptance_tests::lifecycle::{FirewallLifecycle, firewall_items};

use super::tls::Identity;
use super::*;

pub fn all() -> Vec<Scenario> {
    scenarios![
        shared_lifecycle_of_rules: both,
        shared_lifecycle_of_dns: both,
        shared_lifecycle_of_virtual_ip: both,
        shared_lifecycle_of_firewall_certificate: both,
        shared_lifecycle_of_a_cluster_on_a_shared_address,
    ]
}

/// On the stand-in, checks what is active. The API does not show that, so on a real firewall the saved items have to do.
fn runs(target: &Target, service: Service, present: &[&str], absent: &[&str]) -> Result<()> {
    let saved = json!(firewall_items(target)?).to_string();
    expect_phrases(
        &target
            .stand_in()
            .map_or(saved, |fw| fw.live_config(service)),
        present,
        absent,
    )
}

/// Posts `body` to an action on the item that has this text in a field.
fn edit(target: &Target, action: &str, (field, value): (&str, &str), body: Value) -> Result<()> {
    let mut items = firewall_items(target)?.into_iter();
    let (uuid, _) = items
        .find(|(_, item)| item[field] == value)
        .with_context(|| format!("no {field} is {value}"))?;
    target.post(&format!("{action}/{uuid}"), body).map(drop)
}

fn shared_lifecycle_of_rules(cx: &Context) -> Result<()> {
    let target = Target::new()?;
    let config = |blocks: &[&str]| resource(RULES, &cx.namespace, &blocks.concat());
    let office = |entry| {
        format!(
            r#"alias {{;name = "harmony_office";addresses = ["{entry}"];description = "the office";}};"#
        )
    };
    let web = rule("pass", "wan", ["harmony_office", "192.0.2.10", "443,8443"]);
    let ping = r#"rule {;action = "pass";interface = "wan";protocol = "icmp";source = ["!harmony_office"]
        destination = ["wanip"];ip_version = "ipv4";log = true;description = "ping, for monitors";};"#;
    let drift = json!({"rule": {"source_net": "any"}});
    FirewallLifecycle {
        address: &format!("{RULES}.{}", cx.namespace),
        created: config(&[&office("203.0.113.0/25"), &web]),
        updated: config(&[
            &office("203.0.113.128/25"),
            ping,
            &web.replace("8443", "6000-6010"),
        ]),
        drift: &|target| {
            edit(
                target,
                "firewall/filter/setRule",
                ("destination_port", "8443"),
                drift.clone(),
            )
        },
        check_created: &|target| {
            runs(
                target,
                Service::Filter,
                &["203.0.113.0/25", "8443"],
                &["6010"],
            )
        },
        check_updated: &|target| {
            runs(
                target,
                Service::Filter,
                &["203.0.113.128/25", "6010"],
                &["8443"],
            )
        },
    }
    .run(cx, &target)
}

fn shared_lifecycle_of_dns(cx: &Context) -> Result<()> {
    let target = Target::new()?;
    let config = |blocks: &[&str]| resource(DNS, &cx.namespace, &blocks.concat());
    let api = record("api.harmony.example.com", &["192.0.2.11", "2001:db8::11"]);
    let more = r#"host {;name = "*.apps.harmony.example.com";addresses = ["192.0.2.11"];ttl = "1m";}
        forward {;domain = "corp.example.com";servers = ["127.0.0.53:5300", "127.0.0.54:5353"];};"#;
    let drift = json!({"host": {"server": "192.0.2.99"}});
    FirewallLifecycle {
        address: &format!("{DNS}.{}", cx.namespace),
        created: config(&[&api, &record("old.harmony.example.com", &["192.0.2.12"])]),
        updated: config(&[&api, more]),
        drift: &|target| {
            edit(
                target,
                "unbound/settings/setHostOverride",
                ("server", "192.0.2.12"),
                drift.clone(),
            )
        },
        check_created: &|target| {
            runs(
                target,
                Service::Unbound,
                &["2001:db8::11", "192.0.2.12"],
                &["192.0.2.99"],
            )
        },
        check_updated: &|target| {
            runs(
                target,
                Service::Unbound,
                &["apps.harmony", "5353"],
                &["192.0.2.12"],
            )
        },
    }
    .run(cx, &target)
}

fn shared_lifecycle_of_virtual_ip(cx: &Context) -> Result<()> {
    let target = Target::new()?;
    let drift = json!({"vip": {"network": "192.0.2.200/28"}});
    let has = |target: &Target, field: &str, value: &str| {
        let mut items = firewall_items(target)?.into_values();
        ensure!(
            items.any(|it| it["subnet"] == "192.0.2.200" && it[field] == value),
            "its {field} is not {value}"
        );
        runs(target, Service::VirtualIp, &["192.0.2.200"], &[])
    };
    FirewallLifecycle {
        address: &format!("{VIRTUAL_IP}.it"),
        created: virtual_ip("it", "192.0.2.200/32", ""),
        updated: virtual_ip(
            "it",
            "192.0.2.200/24",
            r#"description = "ingress";carp {;vhid = 201;password_wo = "shared";advskew = 5;}"#,
        ),
        drift: &|target| {
            edit(
                target,
                "interfaces/vip_settings/setItem",
                ("subnet", "192.0.2.200"),
                drift.clone(),
            )
        },
        check_created: &|target| has(target, "subnet_bits", "32"),
        check_updated: &|target| has(target, "vhid", "201"),
    }
    .run(cx, &target)
}

fn shared_lifecycle_of_firewall_certificate(cx: &Context) -> Result<()> {
    let target = Target::new()?;
    let identity = || Identity::new("shop.example.com");
    let [first, second, stray] = &[identity()?, identity()?, identity()?];
    let config = |it: &Identity| {
        let arguments = format!(
            "certificate = {};private_key_wo = {}",
            quoted(&it.certificate),
            quoted(&it.key)
        );
        resource(CERTIFICATE, &cx.namespace, &arguments)
    };
    let stored = |target: &Target| {
        let rows = target.get("trust/cert/search")?["rows"].take();
        let mut rows = rows.as_array().into_iter().flatten();
        let ours = rows.find(|row| acceptance_tests::text(&row["descr"]).contains(&cx.namespace));
        ours.cloned().context("the certificate is missing")
    };
    let has = |target: &Target, it: &Identity| {
        let row = stored(target)?;
        ensure!(
            row["crt_payload"] == it.certificate && row["prv_payload"] == it.key,
            "another pair is stored"
        );
        Ok(())
    };
    let pair = json!({"action": "import", "cert_type": "server_cert", "crt_payload": stray.certificate, "prv_payload": stray.key});
    FirewallLifecycle {
        address: &format!("{CERTIFICATE}.{}", cx.namespace),
        created: config(first),
        updated: config(second),
        drift: &|target| {
            let path = format!(
                "trust/cert/set/{}",
                acceptance_tests::text(&stored(target)?["uuid"])
            );
            target.post(&path, json!({"cert": pair})).map(drop)
        },
        check_created: &|target| has(target, first),
        check_updated: &|target| has(target, second),
    }
    .run(cx, &target)
}

/// One transaction in three services, and on frontends without an owner.
fn shared_lifecycle_of_a_cluster_on_a_shared_address(cx: &Context) -> Result<()> {
    let target = Target::new()?;
    let Some(fw) = target.stand_in() else {
        return Err(acceptance_tests::Skip("it needs two addresses of the stand-in".into()).into());
    };
    let [private, public, node] = [1, 2, 11].map(|host| fw.address(host));
    let config = |more: &str| {
        let common = format!(
            r#"private_address = "{private}";public_address = "{public}";control_plane = {{ cp0 = "{node}" }}"#
        );
        resource(
            OKD,
            "edge",
            &format!(r#"{common};domain = "edge.example.com";pass_on = ["wan"];{more}"#),
        )
    };
    let drift = json!({"host": {"server": "192.0.2.99"}});
    FirewallLifecycle {
        address: &format!("{OKD}.edge"),
        created: config(r#"public_hosts = ["old.example.com"]"#),
        updated: config(
            r#"public_hosts = ["*.apps.edge.example.com"];public_api = true;proxy_protocol = true"#,
        ),
        drift: &|target| {
            edit(
                target,
                "unbound/settings/setHostOverride",
                ("hostname", "api-int"),
                drift.clone(),
            )
        },
        check_created: &|target| {
            runs(target, Service::Haproxy, &["-m str old.example.com"], &[])?;
            runs(target, Service::Unbound, &["api-int.edge"], &["192.0.2.99"])?;
            runs(target, Service::Filter, &[&public.to_string()], &["6443"])
        },
        check_updated: &|target| {
            runs(
                target,
                Service::Haproxy,
                &["-m str api.edge.example.com", "send-proxy-v2"],
                &["old.example.com"],
            )?;
            runs(target, Service::Filter, &["6443"], &[])
        },
    }
    .run(cx, &target)
}
