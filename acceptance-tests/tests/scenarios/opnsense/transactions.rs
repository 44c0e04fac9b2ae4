//! A change goes live whole or not at all, and takes nobody else's edits with it.

use std::net::TcpListener;
use std::time::Duration;

use super::*;

pub fn all() -> Vec<Scenario> {
    scenarios![
        a_resource_in_two_services_changes_both_or_neither,
        a_change_that_fails_the_config_test_is_undone_without_a_reload: both,
        someone_elses_alert_stops_the_reload_and_the_next_apply_activates,
        a_bind_that_fails_at_the_reload_is_rolled_back,
        the_web_gui_is_named_when_it_holds_the_port,
        a_bind_that_another_frontend_holds_is_refused,
        someone_elses_undeployed_edits_stop_a_change_unless_allowed,
        an_undeployed_edit_of_our_own_item_is_repaired,
        a_stopped_disabled_or_emptied_haproxy_is_drift,
        firewall_wide_settings_are_changed_with_a_warning,
        the_firewalls_own_objections_point_at_the_argument,
        two_provider_aliases_lose_no_write,
        runs_that_share_no_lock_converge_without_duplicates,
    ]
}

fn a_resource_in_two_services_changes_both_or_neither(cx: &Context) -> Result<()> {
    let site = Site::new(cx)?;
    let (fw, _nodes) = (&site.fw, site.nodes([21, 22], &[8000])?);
    site.turn_dns_on()?;
    site.ws.require(&["probe"])?;
    site.ws.file(
        "provider.tf",
        format!("provider \"probe\" {{\n{}\n}}\n", fw.block("")),
    )?;
    let website = |server: &str, host: &str| {
        let arguments = format!(
            r#"address = "{}";server = "{server}";host = {host}"#,
            fw.address(1)
        );
        resource("probe_website", "shop", &arguments)
    };
    let [first, second] = [21, 22].map(|host| fw.address(host).to_string());
    site.apply(&website(&first, r#""www""#))?;
    assert_eq!(fw.counts().reloads, 2);
    assert_eq!(fw.lookup("www.lab.test")?, [fw.address(1)]);
    site.serves(8080, &[21])?;

    // HAProxy's test fails after both services have been saved.
    fw.reset_counts();
    site.refuses(&website("nowhere.test", r#""shop""#))?
        .complains(&["[ALERT]"])?;
    assert_eq!(fw.counts().reloads, 0);
    // HAProxy's reload fails after dnsmasq's has succeeded.
    fw.fault_on("haproxy/service/reconfigure", 1, Fault::Status(403));
    site.refuses(&website(&second, r#""shop""#))?
        .complains(&["put back"])?;
    assert_eq!(fw.counts().reloads, 4);
    site.serves(8080, &[21])?;
    site.ws
        .write(website(&first, r#""www""#))?
        .expect_no_changes()?;

    // A service is reloaded when it loses its last item, and is left alone after that.
    site.apply(&website(&second, "null"))?;
    assert!(
        !fw.live_config(Service::Dnsmasq).contains("www")
            && fw.items(Service::Dnsmasq, "host").is_empty()
    );
    site.serves(8080, &[22])?;
    fw.reset_counts();
    site.ws.destroy()?;
    assert_eq!((site.saved().len(), fw.counts().reloads), (0, 1));
    Ok(())
}

fn a_change_that_fails_the_config_test_is_undone_without_a_reload(cx: &Context) -> Result<()> {
    let site = Site::new(cx)?;
    let _nodes = (site.legacy()?, site.nodes([21, 22, 23], &[8000])?);
    let (good, better) = (
        site.shop(&[21, 22], ""),
        site.shop(&[21, 23], r#"balance = "leastconn""#),
    );
    let bad = better.replace(&site.fw.address(23).to_string(), "nowhere.test");
    let undone = || {
        site.fw.reset_counts();
        site.refuses(&bad)?
            .complains(&["[ALERT]", "nowhere.test"])?;
        ensure!(site.fw.counts().reloads == 0, "{:?}", site.paths());
        site.serves(9000, &[90])
    };
    undone().context("create")?;
    site.apply(&good)?;
    undone().context("update")?;
    site.serves(8080, &[21, 22])?;
    site.ws.write(&good)?.expect_no_changes()?;

    site.fw.resolve("nowhere.test", site.fw.address(23));
    site.fw.reset_counts();
    site.apply(&bad)?;
    let calls = site.fw.calls();
    let reload = calls
        .iter()
        .position(|call| call.path.ends_with("reconfigure"))
        .context("no reload")?;
    let last = |part: &str| {
        calls[..reload]
            .iter()
            .rposition(|call| call.path.contains(part))
    };
    assert!(
        last("configtest") > last("settings/set"),
        "the last edit went untested: {:?}",
        site.paths()
    );
    site.serves(8080, &[21, 23])
}

fn someone_elses_alert_stops_the_reload_and_the_next_apply_activates(cx: &Context) -> Result<()> {
    let site = Site::new(cx)?;
    let _nodes = (site.legacy()?, site.nodes([21], &[8000])?);
    let theirs = site.uuid(Service::Haproxy, "server", "name", "old90")?;
    site.fw.set(
        Service::Haproxy,
        "server",
        &theirs,
        json!({ "address": "gone.test" }),
    )?;
    for setting in ["", "allow_pending_changes = true"] {
        site.provider(&site.fw.block(setting))?;
        site.refuses(&site.shop(&[21], ""))?
            .complains(&["[ALERT]", "gone.test"])?;
    }
    assert_eq!(site.fw.counts().reloads, 0);
    site.fw.set(
        Service::Haproxy,
        "server",
        &theirs,
        json!({ "address": site.fw.address(90) }),
    )?;
    site.provider(&site.fw.block(""))?.apply()?;
    site.serves(8080, &[21])
}

fn a_bind_that_fails_at_the_reload_is_rolled_back(cx: &Context) -> Result<()> {
    let site = Site::new(cx)?;
    let _nodes = (site.legacy()?, site.nodes([21, 22], &[8000])?);
    let _another_daemon = TcpListener::bind(site.fw.socket(1, 8081))?;
    let (good, bad) = (
        site.shop(&[21, 22], ""),
        site.shop(&[21], "").replace(":8080", ":8081"),
    );
    site.refuses(&bad)
        .context("create")?
        .complains(&[":8081"])?;
    site.serves(9000, &[90])?;
    site.apply(&good)?;
    site.refuses(&bad)
        .context("update")?
        .complains(&[":8081"])?;
    assert!(site.fw.running(Service::Haproxy));
    site.serves(8080, &[21, 22])?;
    site.ws.write(good)?.expect_no_changes().map(drop)
}

fn the_web_gui_is_named_when_it_holds_the_port(cx: &Context) -> Result<()> {
    let site = Site::new(cx)?;
    site.fw.quirks(|quirks| quirks.web_gui = true);
    site.ws
        .write(site.cluster([21], ""))?
        .fails(&["apply"])?
        .complains(&["GUI", "443", "redirect"])?
        // The provider reaches it on another port, so it has been moved already.
        .omits(&["another TCP port"])?;
    assert_eq!(
        (
            site.saved().len(),
            site.fw.setting(Service::Haproxy, "general.enabled")
        ),
        (0, "0".into())
    );
    site.fw.quirks(|quirks| quirks.web_gui = false);
    site.ws.apply()?;
    assert!(site.listens(1, 443));
    Ok(())
}

fn a_bind_that_another_frontend_holds_is_refused(cx: &Context) -> Result<()> {
    let site = Site::new(cx)?;
    let _node = site.legacy()?;
    let (shop, ours) = (site.shop(&[21], ""), format!("{}:8080", site.fw.address(1)));
    for bind in [&ours.replace(":8080", ":9000"), "0.0.0.0:9000", "*:9000"] {
        site.refuses(&shop.replace(&ours, bind))?
            .complains(&["legacy", ":9000"])?;
    }
    site.expect_no_writes()?;
    site.hand_made_frontend("portal", 443, &[])?;
    site.deploy_by_hand()?;
    let address = |host| format!("\"{}\"", site.fw.address(host));
    let cluster = site
        .cluster([], "public_address = PUBLIC")
        .replace(&address(1), &address(3))
        .replace("PUBLIC", &address(1));
    site.refuses(&cluster)?
        .complains(&["portal", ": public_address = "])?;

    // The same port on another address is free, but not for two resources.
    let elsewhere = shop.replace(&ours, &format!("{}:9000", site.fw.address(2)));
    site.refuses(&(elsewhere.replace("\"shop\"", "\"rival\"") + &elsewhere))?
        .complains(&["Two resources conflict", "shop", "rival"])?;
    site.apply(&elsewhere)?;
    assert!(site.listens(2, 9000));
    site.serves(9000, &[90])
}

fn someone_elses_undeployed_edits_stop_a_change_unless_allowed(cx: &Context) -> Result<()> {
    let site = Site::new(cx)?;
    let _nodes = (site.legacy()?, site.nodes([21, 22], &[8000])?);
    site.apply(&site.shop(&[21], ""))?;
    site.hand_made_frontend(
        "draft",
        9001,
        &[&site.uuid(Service::Haproxy, "server", "name", "old90")?],
    )?;
    site.fw.reset_counts();
    site.ws.expect_no_changes()?;
    for change in [&site.shop(&[21, 22], ""), ""] {
        site.refuses(change)?
            .complains(&["draft", "allow_pending_changes"])?;
    }
    site.expect_no_writes()?;
    site.provider(&site.fw.block("allow_pending_changes = true"))?
        .write(site.shop(&[21, 22], ""))?
        .apply()?;
    site.serves(8080, &[21, 22])?;
    site.serves(9001, &[90])
}

fn an_undeployed_edit_of_our_own_item_is_repaired(cx: &Context) -> Result<()> {
    let site = Site::new(cx)?;
    site.apply(&site.shop(&[21, 22], ""))?;
    let (live, stray) = (site.live(), site.fw.address(99).to_string());
    let servers = site.fw.items(Service::Haproxy, "server");
    site.fw.set(
        Service::Haproxy,
        "server",
        &servers[0].uuid,
        json!({ "address": stray }),
    )?;
    site.fw.set(
        Service::Haproxy,
        "server",
        &servers[1].uuid,
        json!({ "enabled": "0" }),
    )?;
    site.ws.apply()?.says(&[&stray, "0 added, 1 changed"])?;
    assert_eq!((site.live(), site.fw.pending()), (live, false));
    Ok(())
}

fn a_stopped_disabled_or_emptied_haproxy_is_drift(cx: &Context) -> Result<()> {
    let site = Site::new(cx)?;
    let (fw, _node) = (&site.fw, site.nodes([21], &[8000])?);
    site.apply(&site.shop(&[21], ""))?;
    let repaired = |how: &str| {
        site.ws
            .apply()?
            .says(&[how])
            .and_then(|_| site.serves(8080, &[21]))
    };
    fw.stop(Service::Haproxy)?;
    repaired("0 added, 1 changed").context("stopped")?;
    fw.configure(Service::Haproxy, json!({ "general": { "enabled": "0" } }))?;
    fw.activate(Service::Haproxy)?;
    repaired("0 added, 1 changed").context("disabled")?;
    for (kinds, how) in [
        (&["frontend"][..], "0 added, 1 changed"),
        (&["frontend", "backend", "healthcheck", "server"], "1 added"),
    ] {
        for kind in kinds {
            fw.items(Service::Haproxy, kind)
                .iter()
                .try_for_each(|item| fw.delete(Service::Haproxy, kind, &item.uuid))?;
        }
        fw.activate(Service::Haproxy)?;
        repaired(how).with_context(|| format!("without {kinds:?}"))?;
    }
    Ok(())
}

fn firewall_wide_settings_are_changed_with_a_warning(cx: &Context) -> Result<()> {
    let site = Site::new(cx)?;
    let first = warnings(
        &site
            .ws
            .write(site.shop(&[21], ""))?
            .run(&["apply", "-json"])?,
    )
    .to_lowercase();
    assert!(
        first.contains("graceful") && first.contains("firewall"),
        "{first}"
    );
    for setting in ["general.enabled", "general.gracefulStop"] {
        assert_eq!(site.fw.setting(Service::Haproxy, setting), "1");
    }
    assert_eq!(
        warnings(
            &site
                .ws
                .write(site.shop(&[22], ""))?
                .run(&["apply", "-json"])?
        ),
        ""
    );
    Ok(())
}

fn the_firewalls_own_objections_point_at_the_argument(cx: &Context) -> Result<()> {
    let site = Site::new(cx)?;
    site.fw.add(
        Service::Dnsmasq,
        "host",
        json!({ "host": "printer", "ip": "192.168.1.22", "hwaddr": "02:00:00:00:00:99" }),
    )?;
    site.fw.activate(Service::Dnsmasq)?;
    site.refuses(&boot(r#"bios_file = "a.kpxe";interface = "opt9""#))?
        .complains(&[r#": interface = "opt9""#])?;
    let run = site.refuses(&lab(&(host("free", 21, "") + &host("taken", 22, ""))))?;
    run.complains(&[r#": address = "192.168.1.22""#, "printer"])?;
    assert_eq!(site.fw.counts().reloads, 0);
    Ok(())
}

fn two_provider_aliases_lose_no_write(cx: &Context) -> Result<()> {
    let site = Site::new(cx)?;
    site.fw
        .quirks(|quirks| quirks.slow_writes = Some(Duration::from_millis(200)));
    site.ws.file(
        "alias.tf",
        format!(
            "provider \"harmony\" {{\nalias = \"other\"\n{}\n}}\n",
            site.fw.block("")
        ),
    )?;
    let reservation = |number: u8| {
        let (name, provider) = (
            format!("n{number}"),
            ["", "provider = harmony.other"][usize::from(number % 2)],
        );
        resource(
            HOSTS,
            &name,
            &format!(
                r#"{provider};domain = "lab.test";{}"#,
                host(&name, number, "")
            ),
        )
    };
    site.apply(&(site.cluster([21, 22], "") + &(21..31).map(reservation).collect::<String>()))?;
    for number in 21..31 {
        assert_eq!(
            site.fw.lookup(&format!("n{number}.lab.test"))?,
            [std::net::Ipv4Addr::new(192, 168, 1, number)]
        );
    }
    assert_eq!(
        (
            site.fw.items(Service::Dnsmasq, "host").len(),
            site.fw.server_states()?.len()
        ),
        (10, 16)
    );
    site.ws.expect_no_changes().map(drop)
}

/// Each workspace has a temporary folder of its own, as runs on two machines do.
fn runs_that_share_no_lock_converge_without_duplicates(cx: &Context) -> Result<()> {
    let site = Site::new(cx)?;
    let (second, _node) = (site.colleague()?, site.nodes([21], &[8000])?);
    site.fw
        .quirks(|quirks| quirks.slow_writes = Some(Duration::from_millis(500)));
    let runs = [
        site.ws.write(site.shop(&[21], ""))?.spawn(&["apply"])?,
        second.write(lab(&host("a", 21, "")))?.spawn(&["apply"])?,
    ];
    for run in runs {
        let run = run.wait()?;
        if run.code != Some(0) {
            // A run may retry or fail, and which write is lost decides what the error says.
            run.failed()?;
        }
    }
    site.ws.apply()?;
    second.apply()?;
    assert_eq!(
        (
            site.fw.items(Service::Haproxy, "server").len(),
            site.fw.lookup("a.lab.test")?.len()
        ),
        (1, 1)
    );
    site.serves(8080, &[21])
}
