//! Aliases, filter rules and port forwards, judged by what the active rules let through.

use super::*;

pub fn all() -> Vec<Scenario> {
    scenarios![
        rules_and_aliases_decide_in_their_order,
        a_rule_is_never_on_before_it_was_read_back,
        a_field_that_the_firewall_ignores_opens_nothing,
        port_forwards_work_where_the_version_has_them,
        a_shadowed_rule_gives_a_warning,
        a_forward_that_takes_a_frontends_connections_gives_a_warning,
        a_condition_or_a_description_written_by_hand_is_noticed,
        an_alias_that_others_use_stays,
    ]
}

pub(super) fn rules(blocks: &[&str]) -> String {
    resource(RULES, "lab", &blocks.concat())
}

pub(super) fn alias(name: &str, argument: &str, entries: &[&str]) -> String {
    format!(
        r#"alias {{;name = "{name}";{argument} = {};}};"#,
        json!(entries)
    )
}

fn rules_and_aliases_decide_in_their_order(cx: &Context) -> Result<()> {
    on_each_release(cx, |site, _| {
        let factory = site.saved();
        site.restrict(&[
            Privilege::Filter,
            Privilege::Alias,
            Privilege::InterfaceStatus,
        ])?;
        let aliases = |office: &[&str]| {
            alias("everyone", "addresses", &["office", "2001:db8:1::/48"])
                + &alias("office", "addresses", office)
                + &alias("web", "ports", &["443", "8000-8010"])
        };
        let ban = rule("block", "wan", [STRANGER, "any", "any"]);
        let web = rule("pass", "wan", ["everyone", "192.0.2.10", "web"]);
        let mail = rule(
            "pass",
            "wan",
            [
                "203.0.113.0/25,2001:db8:2::/48",
                "192.0.2.25,2001:db8::25",
                "25,587",
            ],
        );
        site.apply(&rules(&[&aliases(&["203.0.113.0/24"]), &ban, &web, &mail]))?;
        assert_eq!(site.reloads(), ["firewall/alias/reconfigure"]);
        for (source, destination, passes) in [
            ("203.0.113.7", "192.0.2.10:443", true),
            ("203.0.113.7", "192.0.2.10:8005", true),
            ("203.0.113.7", "192.0.2.10:22", false),
            ("203.0.113.7", "192.0.2.25:587", true),
            ("203.0.113.200", "192.0.2.25:25", false),
            ("2001:db8:2::1", "[2001:db8::25]:25", true),
            (STRANGER, "192.0.2.10:443", false),
        ] {
            ensure!(
                site.admits(source, destination)? == passes,
                "{source} to {destination}"
            );
        }
        site.ws.expect_no_changes()?;

        site.fw.reset_counts();
        site.apply(&rules(&[&aliases(&["203.0.113.0/24"]), &web, &ban, &mail]))?;
        assert_eq!(site.reloads(), ["firewall/filter/apply"]);
        ensure!(site.admits(STRANGER, "192.0.2.10:443")?);
        site.apply(&rules(&[&aliases(&["203.0.113.7"]), &web]))?;
        ensure!(
            site.admits("203.0.113.7", "192.0.2.10:443")?
                && !site.admits("203.0.113.8", "192.0.2.10:443")?
        );

        site.ws.destroy()?;
        ensure!(!site.admits("203.0.113.7", "192.0.2.10:443")?);
        assert_eq!(site.saved(), factory);
        Ok(())
    })
}

/// Anyone's reload may come after any save, so each saved state must be either the old rules or the new ones.
fn a_rule_is_never_on_before_it_was_read_back(cx: &Context) -> Result<()> {
    let site = Site::new(cx)?;
    let config = |port| rules(&[&rule("pass", "wan", ["any", "192.0.2.10", port])]);
    let open_after_reload = || {
        site.fw.activate(Service::Filter)?;
        Ok::<_, anyhow::Error>([
            site.admits(STRANGER, "192.0.2.10:80")?,
            site.admits(STRANGER, "192.0.2.10:443")?,
        ])
    };
    site.apply(&config("80"))?;
    site.ws.write(config("443"))?;
    for expected in [[true, false], [false, true]] {
        site.fw.fault_on("filter/set", 1, Fault::HangAfter);
        let mut apply = site.ws.spawn(&["apply"])?;
        apply.until(
            "the save",
            || Ok((site.fw.faults_fired() > 0).then_some(())),
        )?;
        apply.interrupted()?;
        site.fw.clear_faults();
        assert_eq!(open_after_reload()?, expected);
    }
    site.ws.apply()?;
    assert_eq!(open_after_reload()?, [false, true]);
    site.ws.expect_no_changes().map(drop)
}

fn a_field_that_the_firewall_ignores_opens_nothing(cx: &Context) -> Result<()> {
    let site = Site::new(cx)?;
    let config = rules(&[&rule(
        "pass",
        "wan",
        ["203.0.113.0/24", "192.0.2.10", "443"],
    )]);
    site.fw
        .quirks(|quirks| quirks.dropped_fields = vec!["rule.source_net".into()]);
    site.refuses(&config)?
        .complains(&["source_net", "\"any\"", "never turned on"])?;
    assert_eq!(site.reloads(), [""; 0]);

    site.fw.quirks(|quirks| quirks.dropped_fields.clear());
    let second = rule("pass", "wan", ["no_such_alias", "192.0.2.10", "443"]);
    site.refuses(&rules(&[
        &rule("pass", "wan", ["any", "192.0.2.10", "80"]),
        &second,
    ]))?
    .complains(&["source = [\"no_such_alias\"]", "not a valid source"])
    .map(drop)
}

fn port_forwards_work_where_the_version_has_them(cx: &Context) -> Result<()> {
    let forward = |port: &str, more: &str| {
        format!(
            r#"port_forward {{;interface = "wan";protocol = "tcp";source = ["203.0.113.0/24"];destination = "wanip"
               port = "{port}";target = "192.168.1.30";{more};}};"#
        )
    };
    let config = rules(&[
        &forward("2222", "target_port = 22"),
        &forward("9000-9010", "pass = false"),
    ]);
    on_each_release(cx, |site, release| {
        if release == Release::V25_7 {
            return site
                .refuses(&config)?
                .complains(&["26.1", "port_forward"])
                .map(drop);
        }
        site.apply(&config)?;
        assert_eq!(site.reloads().len(), 1);
        let target = |port: u16| {
            let found = site.fw.forwards(
                "wan",
                STRANGER.parse().ok()?,
                ([198, 51, 100, 1], port).into(),
            );
            Some((
                found?.to_string(),
                site.admits(STRANGER, &format!("198.51.100.1:{port}"))
                    .ok()?,
            ))
        };
        assert_eq!(target(2222), Some(("192.168.1.30:22".into(), true)));
        assert_eq!(target(9004), Some(("192.168.1.30:9004".into(), false)));
        assert_eq!(target(2223), None);
        site.ws.expect_no_changes()?;
        site.colleague()?
            .expect_clean_import(&format!("{RULES}.lab"), "lab")?;
        site.refuses(&(config.clone() + &resource(RULES, "other", &forward("9010", ""))))?
            .complains(&["Port 9010 of wanip is held by"])?;
        site.apply(&rules(&[&rule("pass", "wan", ["any", "192.0.2.10", "80"])]))?;
        assert_eq!(target(2222), None);
        Ok(())
    })
}

fn a_shadowed_rule_gives_a_warning(cx: &Context) -> Result<()> {
    let site = Site::new(cx)?;
    let wide = rule("block", "wan", ["203.0.113.0/24", "any", "any"]);
    let narrow = rule("pass", "wan", [STRANGER, "192.0.2.10", "443"]);
    site.ws
        .write(rules(&[&wide, &narrow]))?
        .validate()?
        .says(&["never matches", "block from 203.0.113.0/24"])?;
    site.ws
        .write(rules(&[&narrow, &wide]))?
        .validate()?
        .omits(&["never matches"])?;

    // The factory's rule for the LAN has the sequence 1.
    let late = rules(&[&rule("block", "lan", ["127.0.0.50", "any", "25"])]);
    site.apply(&late)?
        .says(&["never matches", "Default allow LAN to any"])?;
    site.ws.expect_no_changes()?.says(&["never matches"])?;
    site.apply(&rules(&[&rule("block", "lan", ["lan", "any", "25"])]))?
        .says(&["never matches"])?;
    site.apply(&late.replace("\"lan\"", "\"any\""))?;
    ensure!(
        !site
            .fw
            .passes("lan", "127.0.0.50".parse()?, "203.0.113.1:25".parse()?)
    );
    site.ws
        .expect_no_changes()?
        .omits(&["never matches"])
        .map(drop)
}

fn a_forward_that_takes_a_frontends_connections_gives_a_warning(cx: &Context) -> Result<()> {
    const WARNING: &str = "takes connections from HAProxy";
    let site = Site::new(cx)?;
    let bound = site.fw.address(1).to_string();
    let forward = |protocol: &str, source: &str, destination: &str, port: &str| {
        format!(
            r#"port_forward {{;interface = "lan";protocol = "{protocol}";source = ["{source}"];destination = "{destination}"
               port = "{port}";target = "192.168.1.30";}};"#
        )
    };
    site.colleague()?.write(site.shop(&[21], ""))?.apply()?;
    for taking in [
        forward("tcp", "any", &bound, "8080"),
        forward("tcp_udp", "any", "lan", "8000-8100"),
    ] {
        site.apply(&rules(&[&taking]))?
            .says(&[WARNING, "shop_web"])?;
    }
    site.ws.expect_no_changes()?.says(&[WARNING])?;

    let harmless = [
        forward("udp", "any", &bound, "8080"),
        forward("tcp", "any", &bound, "8081"),
        forward("tcp", "any", "192.0.2.10", "8080"),
        forward("tcp", STRANGER, &bound, "8080"),
    ];
    site.apply(&rules(&[&harmless.concat()]))?;
    site.ws.expect_no_changes()?.omits(&[WARNING])?;
    site.restrict(&[Privilege::Filter, Privilege::Alias, Privilege::PortForward])?;
    site.ws.expect_no_changes().map(drop)
}

fn a_condition_or_a_description_written_by_hand_is_noticed(cx: &Context) -> Result<()> {
    on_each_release(cx, |site, _| {
        site.apply(&rules(&[&rule(
            "block",
            "wan",
            ["any", "192.0.2.10", "25,587"],
        )]))?;
        let (uuid, applied) = site.saved().pop_first().context("no rule")?;
        let edit = |fields| site.fw.set(Service::Filter, "rule", &uuid, fields);
        edit(json!({ "tagged": "mail", "tcpflags1": "syn", "tcpflags2": "syn" }))?;
        site.ws.apply()?.says(&["tagged", "1 changed"])?;
        assert_eq!(site.saved()[&uuid], applied);

        edit(json!({ "description": "no mail" }))?;
        site.ws
            .run(&["plan"])?
            .says(&["no mail", &applied["description"]])
            .map(drop)
    })
}

fn an_alias_that_others_use_stays(cx: &Context) -> Result<()> {
    let site = Site::new(cx)?;
    let kept = alias("kept", "ports", &["80"]);
    site.apply(&rules(&[&kept, &alias("web", "ports", &["443"])]))?;
    let fields = json!({"interface": "wan", "protocol": "TCP", "destination_port": "web", "description": "theirs"});
    site.fw.add(Service::Filter, "rule", fields)?;
    site.refuses(&rules(&[&kept]))?
        .complains(&["in use", "theirs"])?;
    site.refuses(&rules(&[&kept, &alias("web", "addresses", &["192.0.2.1"])]))?
        .complains(&["in use"])?;
    site.colleague()?
        .write(resource(RULES, "other", &kept))?
        .fails(&["apply"])?
        .complains(&["The name kept is held by"])
        .map(drop)
}
