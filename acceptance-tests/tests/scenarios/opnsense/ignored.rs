//! `ignore_changes`, for values that someone sets in the web GUI.

use super::*;

pub fn all() -> Vec<Scenario> {
    scenarios![
        ignored_edits_plan_nothing_and_survive_other_changes,
        an_edit_after_the_plan_respells_no_argument,
        a_server_whose_drain_is_ignored_can_be_retired,
    ]
}

fn ignored_edits_plan_nothing_and_survive_other_changes(cx: &Context) -> Result<()> {
    let site = Site::new(cx)?;
    let config = |other: u8, ignored: [&str; 4]| {
        let [shop, cluster, hosts, files] =
            ignored.map(|it| format!("lifecycle {{;ignore_changes = [{it}];}}"));
        // The blocks are not in the order of their items, and a time is not spelled as it is stored.
        let timeout = format!(r#"client_timeout = "{other}000ms""#);
        let services = site.service("web", 8080, &[21, 22], &timeout)
            + &site.service("admin", 8081, &[23], "");
        let described = host("a", 32, &format!(r#"description = "rack {other}""#));
        [
            resource(HAPROXY, "shop", &(services + &shop)),
            site.cluster([41], &format!(r#"idle_timeout = "{other}m";{cluster}"#)),
            lab(&(host("b", 31, "") + &described + &hosts)),
            boot(&format!(
                r#"bios_file = "bios";uefi_file = "uefi{other}";{files}"#
            )),
        ]
        .concat()
    };
    let ignored = [
        "service[0].drain",
        "workers",
        "host[0].address",
        "bios_file",
    ];
    site.apply(&config(5, ignored))?;

    let address = |host| site.fw.address(host).to_string();
    let mut edits = vec![
        (
            Service::Haproxy,
            "server",
            site.uuid(Service::Haproxy, "server", "address", &address(22))?,
            "weight",
            "0".to_owned(),
        ),
        (
            Service::Dnsmasq,
            "host",
            site.uuid(Service::Dnsmasq, "host", "host", "b")?,
            "ip",
            "192.168.1.99".to_owned(),
        ),
        (
            Service::Dnsmasq,
            "boot",
            site.uuid(Service::Dnsmasq, "boot", "filename", "bios")?,
            "filename",
            "by-hand".to_owned(),
        ),
    ];
    let servers = site.fw.items(Service::Haproxy, "server").into_iter();
    let workers = servers.filter(|it| it.get("address") == address(41));
    edits.extend(workers.map(|it| (Service::Haproxy, "server", it.uuid, "address", address(42))));
    for (service, kind, uuid, field, value) in &edits {
        site.fw
            .set(*service, kind, uuid, json!({ *field: value }))?;
    }
    site.fw.activate(Service::Haproxy)?;
    site.fw.activate(Service::Dnsmasq)?;
    let edits_left = || {
        let saved = site.saved();
        let left = edits
            .iter()
            .filter(|(_, _, uuid, field, value)| saved[uuid][*field] == *value);
        left.count()
    };
    site.ws.expect_no_changes()?;

    site.apply(&config(6, ignored))?.says(&["4 changed"])?;
    assert_eq!(edits_left(), 5);
    site.ws.expect_no_changes()?;

    site.ws.write(config(7, ignored))?.plan()?;
    let drained = site.uuid(Service::Haproxy, "server", "address", &address(22))?;
    let other = site.uuid(Service::Haproxy, "server", "address", &address(21))?;
    let weigh = |uuid, weight| {
        site.fw.set(
            Service::Haproxy,
            "server",
            uuid,
            json!({ "weight": weight }),
        )
    };
    weigh(&drained, "")?;
    weigh(&other, "0")?;
    site.fw.activate(Service::Haproxy)?;
    site.ws.run(&["apply", acceptance_tests::Plan::FILE])?;
    assert_eq!(
        [&drained, &other].map(|uuid| site.saved()[uuid]["weight"].clone()),
        ["", "0"]
    );

    site.apply(&config(7, [""; 4]))?.says(&["4 changed"])?;
    assert_eq!(edits_left(), 0);
    site.ws.expect_no_changes().map(drop)
}

fn an_edit_after_the_plan_respells_no_argument(cx: &Context) -> Result<()> {
    let site = Site::new(cx)?;
    let kept = host("a", 31, "") + &host("b", 32, r#"domain = "other.test""#);
    site.apply(&lab(&(kept.clone() + &host("c", 33, ""))))?;
    site.ws.write(lab(&kept))?.plan()?;
    let leaving = site.uuid(Service::Dnsmasq, "host", "host", "c")?;
    site.fw.delete(Service::Dnsmasq, "host", &leaving)?;
    site.fw.activate(Service::Dnsmasq)?;
    site.ws.run(&["apply", acceptance_tests::Plan::FILE])?;
    site.ws.expect_no_changes().map(drop)
}

fn a_server_whose_drain_is_ignored_can_be_retired(cx: &Context) -> Result<()> {
    let site = Site::new(cx)?;
    let config = |hosts: &[u8]| {
        let ignoring = |argument| format!("lifecycle {{;ignore_changes = [{argument}];}}");
        let shop = site.service("web", 8080, hosts, "") + &ignoring("service[0].drain");
        resource(HAPROXY, "shop", &shop) + &site.cluster(hosts.iter().copied(), &ignoring("drain"))
    };
    let retired = || {
        let servers = site.fw.items(Service::Haproxy, "server").into_iter();
        Vec::from_iter(servers.filter(|it| it.get("address") == site.fw.address(22).to_string()))
    };
    site.apply(&config(&[21, 22]))?;
    assert_eq!(retired().len(), 3);
    for server in retired() {
        site.fw.set(
            Service::Haproxy,
            "server",
            &server.uuid,
            json!({ "weight": "0" }),
        )?;
    }
    site.fw.activate(Service::Haproxy)?;
    site.ws.expect_no_changes()?;
    site.apply(&config(&[21]))?.says(&["2 changed"])?;
    assert!(retired().is_empty());
    site.ws.expect_no_changes().map(drop)
}
