//! DHCP ranges, and the names of dnsmasq's hosts as clients get them from Unbound.

use acceptance_tests::firewall::DhcpClient;

use super::*;

pub fn all() -> Vec<Scenario> {
    scenarios![
        hosts_resolve_through_unbound_with_no_loop_and_no_leak,
        a_forward_made_by_hand_does_not_loop,
        a_name_may_have_both_ip_versions_and_an_address_has_its_machines_name,
        a_resource_that_sends_no_domain_keeps_its_entries_in_their_order,
        a_range_gives_leases_and_every_client_its_domain,
        respelling_an_imported_resource_restarts_nothing,
    ]
}

const API: &str =
    r#"host {;name = "api";address = "192.168.1.90";aliases = ["api-int", "*.apps"];};"#;

fn hosts(more: &str) -> String {
    resource(
        HOSTS,
        "lab",
        &format!(r#"domain = "prod.example.com";{more}"#),
    )
}

fn hosts_resolve_through_unbound_with_no_loop_and_no_leak(cx: &Context) -> Result<()> {
    on_each_release(cx, |site, _| {
        let config = |mode| {
            hosts(&format!(
                r#"unbound = "{mode}";{API}{}"#,
                host("node0", 90, "")
            ))
        };
        site.restrict(&[Privilege::Dnsmasq, Privilege::Unbound])?;
        site.apply(&config("domain"))?;
        assert_eq!(
            site.reloads(),
            ["dnsmasq/service/reconfigure", "unbound/service/reconfigure"]
        );
        for name in
            ["node0", "api", "api-int", "console.apps"].map(|it| format!("{it}.prod.example.com"))
        {
            site.answers_with(&name, RecordType::A, &["192.168.1.90"])?;
            site.answers_with(&name, RecordType::Aaaa, &[])?;
        }
        site.answers_with("192.168.1.90", RecordType::Ptr, &["node0.prod.example.com"])?;
        let unknown = || {
            site.fw
                .resolve_dns("nobody.prod.example.com", RecordType::A)
        };
        assert_eq!(
            (unknown()?.code.as_str(), site.fw.leaked_queries()),
            ("NXDOMAIN", Vec::new())
        );
        site.ws.expect_no_changes()?;
        site.colleague()?
            .expect_clean_import(&format!("{HOSTS}.lab"), "lab")?;

        // No host is in the default domain, so dnsmasq would hand a query for it back to Unbound.
        let elsewhere = host("nas", 12, r#"domain = "store.example.com""#);
        site.apply(&hosts(&format!(r#"unbound = "domain";{elsewhere}"#)))?;
        let forwards = site.fw.items(Service::Unbound, "dot");
        let forwarded = forwards.iter().map(|it| it.get("domain"));
        assert_eq!(Vec::from_iter(forwarded), ["store.example.com"]);

        // With only the hosts, the domain's other names are the public ones.
        site.apply(&config("hosts"))?;
        unknown()?;
        ensure!(
            site.fw
                .leaked_queries()
                .iter()
                .any(|name| name.starts_with("nobody."))
        );
        site.answers_with("node0.prod.example.com", RecordType::A, &["192.168.1.90"])
    })
}

fn a_forward_made_by_hand_does_not_loop(cx: &Context) -> Result<()> {
    let site = Site::new(cx)?;
    let forward = json!({"type": "forward", "domain": "prod.example.com", "server": "127.0.0.1", "port": "53053"});
    site.fw.add(Service::Unbound, "dot", forward)?;
    site.fw.activate(Service::Unbound)?;
    site.apply(&hosts(API))?;
    for name in ["api-int.prod.example.com", "console.apps.prod.example.com"] {
        site.answers_with(name, RecordType::A, &["192.168.1.90"])?;
        site.answers_with(name, RecordType::Aaaa, &[])?;
    }
    assert_eq!(site.fw.leaked_queries(), [""; 0]);
    Ok(())
}

fn a_name_may_have_both_ip_versions_and_an_address_has_its_machines_name(
    cx: &Context,
) -> Result<()> {
    let site = Site::new(cx)?;
    let ask = |name: &str, record_type| {
        Ok::<_, anyhow::Error>(site.fw.ask_dnsmasq(name, record_type)?.records)
    };
    let both = API.to_owned() + &API.replace("192.168.1.90", "2001:db8::90");
    site.apply(&hosts(&both))?;
    for name in ["api", "api-int", "x.apps"].map(|it| format!("{it}.prod.example.com")) {
        assert_eq!(
            [ask(&name, RecordType::A)?, ask(&name, RecordType::Aaaa)?],
            [["192.168.1.90"], ["2001:db8::90"]]
        );
    }
    // The machine comes later, in time and in the configuration.
    let node = host("node0", 90, "");
    let again = node.replace("192.168.1.90", "2001:db8::90")
        + &node.replace("192.168.1.90", "192.168.7.90");
    site.apply(&hosts(&(both + &again + &node)))?;
    for address in ["192.168.1.90", "2001:db8::90"] {
        assert_eq!(ask(address, RecordType::Ptr)?, ["node0.prod.example.com"]);
    }
    let client = DhcpClient {
        mac: "02:00:00:00:00:90".into(),
        ..DhcpClient::default()
    };
    assert_eq!(
        site.fw
            .dhcp(&client)?
            .context("no offer")?
            .address
            .to_string(),
        "192.168.1.90"
    );
    site.ws.expect_no_changes()?;
    site.colleague()?
        .expect_clean_import(&format!("{HOSTS}.lab"), "lab")
}

/// That is how a resource from version 0.1.0 is upgraded.
fn a_resource_that_sends_no_domain_keeps_its_entries_in_their_order(cx: &Context) -> Result<()> {
    let site = Site::new(cx)?;
    site.apply(&hosts(&format!("send_domain = false;{API}")))?;
    let before = site.saved();
    site.apply(&hosts(&(API.to_owned() + &host("node0", 90, ""))))?;
    let mut after = site.saved();
    after.retain(|_, fields| fields["host"] != "node0");
    assert_eq!(after, before);
    Ok(())
}

fn a_range_gives_leases_and_every_client_its_domain(cx: &Context) -> Result<()> {
    let site = Site::new(cx)?;
    site.fw.set_interface("lan", "192.168.1.1/24")?;
    let range =
        |interface: &str, more: &str| format!(r#"range {{;interface = "{interface}";{more};}};"#);
    let pool = |start: &str, end: &str| {
        range(
            "lan",
            &format!(r#"start = "{start}";end = "{end}";lease_time = "1h""#),
        )
    };
    site.refuses(&hosts(&pool("192.168.1.50", "192.168.1.120")))?
        .complains(&["192.168.1.100 to 192.168.1.120 is held by"])?;
    site.refuses(&hosts(&pool("192.168.9.50", "192.168.9.60")))?
        .complains(&["not on a network of lan"])?;
    for factory in site.fw.items(Service::Dnsmasq, "range") {
        site.fw.delete(Service::Dnsmasq, "range", &factory.uuid)?;
    }
    let offer = |number: u8| {
        let offer = site.fw.dhcp(&DhcpClient {
            mac: format!("02:00:00:00:00:{number}"),
            ..DhcpClient::default()
        })?;
        Ok::<_, anyhow::Error>(offer.map(|it| (it.address.octets()[3], it.domain, it.lease_time)))
    };
    let nodes = host("cp0", 11, "") + &host("nas", 12, r#"domain = "store.example.com""#);
    site.apply(&hosts(&(pool("192.168.1.50", "192.168.1.50") + &nodes)))?;
    assert_eq!(offer(99)?, Some((50, "prod.example.com".into(), 3600)));
    assert_eq!(offer(11)?, Some((11, "prod.example.com".into(), 3600)));
    assert_eq!(offer(12)?, Some((12, "store.example.com".into(), 3600)));

    let ranges = range("lan", r#"network = "192.168.1.0/24""#)
        + &range("wan", r#"network = "198.51.100.0/24""#);
    site.apply(&hosts(&format!("send_domain = false;{ranges}{nodes}")))?
        .says(&["now listens on lan,wan"])?;
    assert_eq!(
        (offer(99)?, offer(11)?),
        (None, Some((11, "internal".into(), 86400)))
    );
    site.ws.expect_no_changes()?;
    site.colleague()?
        .expect_clean_import(&format!("{HOSTS}.lab"), "lab")
}

fn respelling_an_imported_resource_restarts_nothing(cx: &Context) -> Result<()> {
    let site = Site::new(cx)?;
    let path = "examples/resources/harmony_opnsense_dhcp_hosts/resource.tf";
    let example = std::fs::read_to_string(acceptance_tests::process::repository().join(path))?;
    site.fw.set_interface("wan", "192.0.2.1/24")?;
    let example = example.replace("\"opt1\"", "\"wan\"");
    site.apply(&example)?;
    site.fw.reset_counts();
    let importer = site.colleague()?;
    importer.write(format!(
        "{example}import {{\nto = {HOSTS}.prod\nid = \"prod\"\n}}\n"
    ))?;
    importer
        .apply()?
        .says(&["1 imported, 0 added, 1 changed"])?;
    assert_eq!(site.reloads(), [""; 0]);
    importer.expect_no_changes().map(drop)
}
