//! What the stand-in does with names, packets, certificates and its peer.

use std::net::{IpAddr, SocketAddr, TcpStream};
use std::time::Duration;

use acceptance_tests::firewall::RecordType::{A, Aaaa, Ptr};
use acceptance_tests::firewall::Service::{
    Alias, Certificate, Dnsmasq, Filter, Haproxy, PortForward, Unbound, VirtualIp,
};
use acceptance_tests::firewall::{Client, DhcpClient, Firewall, Options, Privilege, Release};
use acceptance_tests::{Context, Scenario, items, scenarios};
use anyhow::{Context as _, Result};
use aws_lc_rs::digest::{SHA256, digest};
use serde_json::json;

pub fn all() -> Vec<Scenario> {
    scenarios![
        unbound_answers_overrides_and_a_record_below_a_wildcard_stops_it,
        a_forward_to_dnsmasq_loops_until_the_domain_is_local,
        a_range_gives_its_domain_and_lease_time,
        packets_meet_the_rules_and_tables_of_the_last_reload,
        an_old_release_has_lan_rules_outside_the_model_and_ignores_read_only,
        a_changed_virtual_ip_stays_up_and_a_deleted_one_goes,
        a_renewed_certificate_is_served_from_the_next_reload,
        a_restart_on_the_peer_first_pushes_the_selected_sections,
    ]
}

fn unbound_answers_overrides_and_a_record_below_a_wildcard_stops_it(_: &Context) -> Result<()> {
    let firewall = Firewall::start()?;
    assert_eq!(firewall.resolve_dns("api.example.com", A)?.code, "NXDOMAIN");
    assert_eq!(firewall.leaked_queries(), ["api.example.com"]);

    let add = |name, domain| {
        firewall.add(
            Unbound,
            "host",
            json!({ "hostname": name, "domain": domain, "server": "192.0.2.10" }),
        )
    };
    add("api", "example.com")?;
    add("*", "apps.example.com")?;
    firewall.activate(Unbound)?;
    assert_eq!(
        firewall.resolve_dns("a.b.apps.example.com", A)?.records,
        ["192.0.2.10"]
    );
    assert_eq!(
        firewall.resolve_dns("192.0.2.10", Ptr)?.records,
        ["api.example.com"]
    );
    let no_ipv6 = firewall.resolve_dns("api.example.com", Aaaa)?;
    assert_eq!(
        (no_ipv6.code.as_str(), no_ipv6.records.len()),
        ("NOERROR", 0)
    );

    add("shop", "apps.example.com")?;
    assert_eq!(
        firewall.post("unbound/service/reconfigure", json!({}))?["status"],
        "ok"
    );
    assert!(!firewall.running(Unbound));
    Ok(())
}

fn a_forward_to_dnsmasq_loops_until_the_domain_is_local(_: &Context) -> Result<()> {
    let firewall = Firewall::start()?;
    let host = firewall.add(
        Dnsmasq,
        "host",
        json!({ "host": "cp0", "domain": "lab.example.com", "ip": "192.168.1.10" }),
    )?;
    firewall.add(
        Unbound,
        "dot",
        json!({ "domain": "lab.example.com", "server": "127.0.0.1", "port": "53053" }),
    )?;
    firewall.activate(Dnsmasq)?;
    firewall.activate(Unbound)?;
    assert_eq!(
        firewall.resolve_dns("cp0.lab.example.com", A)?.records,
        ["192.168.1.10"]
    );
    let looped = firewall.resolve_dns("cp1.lab.example.com", A);
    assert!(
        looped
            .as_ref()
            .is_err_and(|error| error.to_string().contains("no answer")),
        "{looped:?}"
    );

    firewall.set(Dnsmasq, "host", &host, json!({ "local": "1" }))?;
    firewall.activate(Dnsmasq)?;
    firewall.activate(Unbound)?;
    assert_eq!(
        firewall.resolve_dns("cp1.lab.example.com", A)?.code,
        "NXDOMAIN"
    );
    assert_eq!(
        firewall.ask_dnsmasq("elsewhere.example.com", A)?.code,
        "NXDOMAIN"
    );
    assert_eq!(firewall.leaked_queries(), ["elsewhere.example.com"]);
    Ok(())
}

fn a_range_gives_its_domain_and_lease_time(_: &Context) -> Result<()> {
    let firewall = Firewall::start()?;
    let pool = &firewall.items(Dnsmasq, "range")[0].uuid;
    firewall.set(
        Dnsmasq,
        "range",
        pool,
        json!({ "domain": "lab.example.com", "lease_time": "3600" }),
    )?;
    firewall.activate(Dnsmasq)?;
    let client = DhcpClient {
        mac: "02:00:00:00:00:10".to_owned(),
        ..DhcpClient::default()
    };
    let offer = firewall.dhcp(&client)?.context("no offer")?;
    assert_eq!(
        (offer.domain.as_str(), offer.lease_time),
        ("lab.example.com", 3600)
    );
    Ok(())
}

fn packets_meet_the_rules_and_tables_of_the_last_reload(_: &Context) -> Result<()> {
    let firewall = Firewall::start()?;
    let (office, wan): (IpAddr, SocketAddr) =
        ("203.0.113.5".parse()?, "198.51.100.1:9001".parse()?);
    firewall.add(
        Alias,
        "alias",
        json!({ "name": "office", "type": "network", "content": "203.0.113.0/24" }),
    )?;
    let forward = json!({
        "interface": "wan", "protocol": "tcp", "destination": { "network": "wanip", "port": "9000-9010" },
        "target": "192.168.1.30", "local-port": "19000",
    });
    firewall.add(PortForward, "rule", forward)?;
    let rule = json!({ "interface": "wan", "protocol": "TCP", "source_net": "office", "destination_port": "19001" });
    firewall.add(Filter, "rule", rule)?;
    assert_eq!(firewall.forwards("wan", office, wan), None);

    firewall.activate(Dnsmasq)?;
    assert_eq!(
        firewall.forwards("wan", office, wan),
        Some("192.168.1.30:19001".parse()?)
    );
    assert!(
        !firewall.passes("wan", office, wan),
        "the alias's table is still empty"
    );
    firewall.activate(Alias)?;
    assert!(firewall.passes("wan", office, wan));
    assert!(!firewall.passes("wan", "192.0.2.5".parse()?, wan));

    let gui: SocketAddr = firewall.url().trim_start_matches("https://").parse()?;
    firewall.add(Filter, "rule", json!({ "action": "block" }))?;
    firewall.activate(Filter)?;
    assert!(firewall.passes("lan", gui.ip(), gui));
    firewall.set_anti_lockout(false);
    assert!(!firewall.passes("lan", gui.ip(), gui));
    Ok(())
}

fn an_old_release_has_lan_rules_outside_the_model_and_ignores_read_only(_: &Context) -> Result<()> {
    let firewall = Firewall::start_with(Options {
        release: Release::V25_7,
        ..Options::default()
    })?;
    let found = firewall.post(
        "firewall/filter/searchRule",
        json!({ "show_all": "1", "interface": "lan" }),
    )?;
    let allow =
        items(&found["rows"]).find(|row| row["description"] == "Default allow LAN to any rule");
    let allow = allow.context("no LAN rule")?;
    assert_eq!(
        [&allow["action"], &allow["interface"], &allow["ipprotocol"]],
        ["Pass", "LAN", "IPv4"]
    );
    assert!(firewall.passes("lan", "127.0.0.1".parse()?, "192.0.2.1:443".parse()?));

    let key = Some(firewall.key(&[Privilege::Filter, Privilege::ReadOnly])?);
    Client {
        key,
        ..firewall.client()
    }
    .call(
        "firewall/filter/addRule",
        Some(json!({ "rule": { "log": "1" } })),
    )?;
    assert_eq!(firewall.items(Filter, "rule").len(), 1);
    Ok(())
}

fn a_changed_virtual_ip_stays_up_and_a_deleted_one_goes(_: &Context) -> Result<()> {
    let firewall = Firewall::start()?;
    let virtual_ips = || {
        firewall.activate(VirtualIp)?;
        anyhow::Ok(
            firewall.addresses_up()[2..]
                .iter()
                .map(IpAddr::to_string)
                .collect::<Vec<_>>(),
        )
    };
    let vip = firewall.add(
        VirtualIp,
        "vip",
        json!({ "interface": "lan", "network": "192.0.2.10/32" }),
    )?;
    assert_eq!(virtual_ips()?, ["192.0.2.10"]);
    firewall.set(
        VirtualIp,
        "vip",
        &vip,
        json!({ "interface": "lan", "network": "192.0.2.11/32" }),
    )?;
    assert_eq!(virtual_ips()?, ["192.0.2.10", "192.0.2.11"]);
    firewall.delete(VirtualIp, "vip", &vip)?;
    assert_eq!(virtual_ips()?, ["192.0.2.10"]);
    Ok(())
}

fn a_renewed_certificate_is_served_from_the_next_reload(_: &Context) -> Result<()> {
    let firewall = Firewall::start()?;
    let import = || {
        let pair = rcgen::generate_simple_self_signed(["shop.example.com".to_owned()])?;
        let fields = json!({
            "action": "import", "descr": "shop", "refid": "0123456789abc", "cert_type": "server_cert",
            "crt_payload": pair.cert.pem(), "prv_payload": pair.signing_key.serialize_pem(),
        });
        firewall.set(
            Certificate,
            "cert",
            "00000000-0000-4000-8000-000000000001",
            fields,
        )?;
        anyhow::Ok(Client {
            url: format!("https://{}", firewall.socket(1, 443)),
            certificate_sha256: hex::encode(digest(&SHA256, pair.cert.der())),
            key: None,
        })
    };
    let status = |client: &Client| client.send("GET", "/", None).ok().map(|reply| reply.status);
    let old = import()?;
    let answer =
        json!({ "name": "answer", "type": "custom", "custom": "http-request return status 204" });
    let frontend = json!({
        "name": "shop", "bind": "0.0.0.0:443", "ssl_enabled": "1", "ssl_certificates": "0123456789abc",
        "http2Enabled": "0", "linkedActions": firewall.add(Haproxy, "action", answer)?,
    });
    firewall.add(Haproxy, "frontend", frontend)?;
    firewall.configure(Haproxy, json!({ "general": { "enabled": "1" } }))?;
    assert_eq!(firewall.get("haproxy/statistics/info")?, "");
    firewall.activate(Haproxy)?;
    assert_eq!(firewall.get("haproxy/statistics/info")?["Name"], "HAProxy");

    let new = import()?;
    firewall.get("haproxy/service/configtest")?;
    assert_eq!(firewall.get("haproxy/export/diff")?["response"], "\n\n");
    assert_eq!([status(&old), status(&new)], [Some(204), None]);
    let page = json!({ "rowCount": 1000, "current": 1 });
    let diff = || firewall.post("haproxy/maintenance/search_certificate_diff", page.clone());
    assert_eq!(
        diff()?["rows"][0]["update"][0]["certfile"],
        "/tmp/haproxy/ssl/0123456789abc.pem"
    );
    firewall.activate(Haproxy)?;
    assert_eq!(diff()?["total"], 0);
    assert_eq!([status(&old), status(&new)], [None, Some(204)]);
    Ok(())
}

fn a_restart_on_the_peer_first_pushes_the_selected_sections(_: &Context) -> Result<()> {
    let (primary, backup) = (Firewall::start()?, Firewall::start()?);
    assert_eq!(
        primary.get("core/hasync_status/version")?,
        json!({ "response": false })
    );
    primary.pair_with(&backup, "haproxy,virtualip")?;
    let carp = json!({ "interface": "lan", "mode": "carp", "network": "192.0.2.10/24", "vhid": "7", "password": "x" });
    primary.add(VirtualIp, "vip", carp)?;
    primary.add(
        VirtualIp,
        "vip",
        json!({ "interface": "lan", "network": "192.0.2.11/32" }),
    )?;
    primary.add(Alias, "alias", json!({ "name": "office", "type": "host" }))?;
    primary.add(
        Haproxy,
        "frontend",
        json!({ "name": "api", "bind": format!("{}:6443", primary.address(10)) }),
    )?;
    primary.configure(Haproxy, json!({ "general": { "enabled": "1" } }))?;
    let restart = || {
        anyhow::Ok(primary.post("core/hasync_status/restart/haproxy", json!({}))?["status"].clone())
    };

    primary.quirks(|quirks| quirks.peer_fails_after_probe = true);
    assert!(primary.get("core/hasync_status/version")?["response"].is_object());
    assert_eq!(restart()?, "error");
    assert!(!backup.running(Haproxy));

    primary.quirks(|quirks| quirks.peer_fails_after_probe = false);
    assert_eq!(restart()?, "ok");
    let listens = |firewall: &Firewall| {
        TcpStream::connect_timeout(&firewall.socket(10, 6443), Duration::from_secs(5)).is_ok()
    };
    assert_eq!([listens(&primary), listens(&backup)], [false, true]);
    let vips = backup.items(VirtualIp, "vip");
    assert_eq!(
        vips.iter()
            .map(|vip| vip.get("advskew"))
            .collect::<Vec<_>>(),
        ["100"]
    );
    assert!(backup.addresses_up().contains(&"192.0.2.10".parse()?));
    assert!(backup.items(Alias, "alias").is_empty());
    Ok(())
}
