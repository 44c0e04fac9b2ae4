//! Names as the real Unbound answers them.

use super::*;

pub fn all() -> Vec<Scenario> {
    scenarios![
        records_wildcards_reverse_names_and_forwards_are_answered_at_once,
        what_would_keep_unbound_from_starting_is_refused,
        equal_entries_made_by_hand_may_stay_during_a_move,
        an_unbound_that_does_not_come_back_is_rolled_back,
    ]
}

fn dns(blocks: &[&str]) -> String {
    resource(DNS, "lab", &blocks.concat())
}

fn records_wildcards_reverse_names_and_forwards_are_answered_at_once(cx: &Context) -> Result<()> {
    on_each_release(cx, |site, _| {
        let factory = site.saved();
        site.turn_dns_on()?;
        let theirs =
            json!({"host": "nas", "domain": "corp.example.com", "ip": "192.0.2.77", "local": "1"});
        let theirs = site.fw.add(Service::Dnsmasq, "host", theirs)?;
        site.fw.activate(Service::Dnsmasq)?;
        site.restrict(&[Privilege::Unbound])?;
        let (api, node) = (
            record("api.lab.example.com", &["192.0.2.1", "2001:db8::1"]),
            record("node.lab.example.com", &["192.0.2.1"]),
        );
        let rest = record("*.apps.lab.example.com", &["192.0.2.1"])
            + &record("_x._y.lab.example.com", &["192.0.2.3"])
            + r#"forward {;domain = "corp.example.com";servers = ["127.0.0.1:53053"];};"#;
        site.apply(&dns(&[&api, &node, &rest]))?;
        assert_eq!(site.reloads(), ["unbound/service/reconfigure"]);
        for (name, record_type, records) in [
            ("api.lab.example.com", RecordType::A, &["192.0.2.1"][..]),
            ("api.lab.example.com", RecordType::Aaaa, &["2001:db8::1"]),
            ("node.lab.example.com", RecordType::Aaaa, &[]),
            ("a.b.apps.lab.example.com", RecordType::A, &["192.0.2.1"]),
            ("a.apps.lab.example.com", RecordType::Aaaa, &[]),
            ("_x._y.lab.example.com", RecordType::A, &["192.0.2.3"]),
            ("192.0.2.1", RecordType::Ptr, &["api.lab.example.com"]),
            ("2001:db8::1", RecordType::Ptr, &["api.lab.example.com"]),
            ("nas.corp.example.com", RecordType::A, &["192.0.2.77"]),
        ] {
            site.answers_with(name, record_type, records)?;
        }
        assert_eq!(site.fw.leaked_queries(), [""; 0]);
        site.ws.expect_no_changes()?;

        site.apply(&dns(&[&api.replace(";};", ";reverse = false;};"), &node]))?;
        site.answers_with("192.0.2.1", RecordType::Ptr, &["node.lab.example.com"])?;
        site.ws.expect_no_changes()?;
        site.ws.destroy()?;
        site.fw.delete(Service::Dnsmasq, "host", &theirs)?;
        assert_eq!(site.saved(), factory);
        Ok(())
    })
}

fn what_would_keep_unbound_from_starting_is_refused(cx: &Context) -> Result<()> {
    let site = Site::new(cx)?;
    let add = |hostname, domain, server| {
        site.fw.add(
            Service::Unbound,
            "host",
            json!({"hostname": hostname, "domain": domain, "server": server}),
        )
    };
    let printer = add("printer", "office.example.com", "192.0.2.9")?;
    add("*", "apps.example.com", "192.0.2.8")?;
    site.fw.add(
        Service::Unbound,
        "alias",
        json!({"host": printer, "hostname": "old", "domain": "shop.example.com"}),
    )?;
    site.fw.activate(Service::Unbound)?;
    for (name, phrases) in [
        ("*.example.com", ["printer.office.example.com", "no DNS"]),
        ("*.shop.example.com", ["old.shop.example.com", "no DNS"]),
        ("console.apps.example.com", ["*.apps.example.com", "no DNS"]),
        ("*.internal", ["own domain", "no DNS"]),
        ("printer.office.example.com", ["192.0.2.9", "is held by"]),
    ] {
        site.refuses(&dns(&[&record(name, &["192.0.2.1"])]))?
            .complains(&phrases)?;
    }
    let cluster = site.cluster([], r#"domain = "prod.apps.example.com""#);
    site.refuses(&cluster)?
        .complains(&["domain", "*.apps.example.com"])?;

    // Someone has saved a record, and not applied it, with which our reload would stop Unbound.
    let (harmless, broken) = (
        dns(&[&record("a.example.com", &["192.0.2.1"])]),
        add("six", "example.com", "2001:db8::6")?,
    );
    site.refuses(&harmless)?
        .complains(&["six.example.com", "2001:db8::6"])?;
    site.expect_no_writes()?;
    site.fw.delete(Service::Unbound, "host", &broken)?;
    site.apply(&harmless)?;
    site.answers_with("a.example.com", RecordType::A, &["192.0.2.1"])
}

fn equal_entries_made_by_hand_may_stay_during_a_move(cx: &Context) -> Result<()> {
    let site = Site::new(cx)?;
    let both = ["192.0.2.53", "192.0.2.54"];
    for server in both {
        let forward = json!({"type": "forward", "domain": "corp.example.com", "server": server});
        site.fw.add(Service::Unbound, "dot", forward)?;
        let host = json!({"hostname": "a", "domain": "example.com", "server": server});
        site.fw.add(Service::Unbound, "host", host)?;
    }
    let forward = |servers: &[&str]| {
        format!(
            r#"forward {{;domain = "corp.example.com";servers = {};}};"#,
            json!(servers)
        )
    };
    for fewer in [forward(&both[..1]), record("a.example.com", &both[..1])] {
        site.refuses(&dns(&[&fewer]))?.complains(&["is held by"])?;
    }
    site.apply(&dns(&[&forward(&both), &record("a.example.com", &both)]))?;
    site.ws.expect_no_changes().map(drop)
}

fn an_unbound_that_does_not_come_back_is_rolled_back(cx: &Context) -> Result<()> {
    let site = Site::new(cx)?;
    site.apply(&dns(&[&record("a.example.com", &["192.0.2.1"])]))?;
    // Without the privilege to read the firewall's own domain, only the restart shows this.
    site.restrict(&[Privilege::Unbound])?;
    site.refuses(&dns(&[&record("*.internal", &["192.0.2.2"])]))?
        .complains(&["Unbound is not running", "put back as they were."])?;
    site.answers_with("a.example.com", RecordType::A, &["192.0.2.1"])
}
