//! Reaching a firewall: keys, trust, proxies and the differences between releases.

use std::fs;

use acceptance_tests::firewall::{Key, Privilege, Spelling};
use acceptance_tests::port_of;
use acceptance_tests::relay::Relay;
use base64::prelude::{BASE64_STANDARD, Engine};

use super::*;

pub fn all() -> Vec<Scenario> {
    scenarios![
        one_configuration_works_on_every_dialect,
        a_firewall_that_is_too_old_is_told_so_before_any_write,
        each_way_of_being_turned_away_has_its_own_message,
        a_refused_read_never_means_that_the_resource_is_gone,
        a_key_needs_only_the_privilege_of_its_service,
        a_certificate_is_trusted_by_pin_or_authority_and_no_other_is,
        no_proxy_and_proxy_url_go_round_a_refusing_proxy,
        transient_faults_are_retried,
        a_save_that_keeps_failing_is_named,
        resources_choose_among_firewalls_by_name,
        a_create_is_planned_without_a_connection,
        the_secret_from_the_environment_is_in_no_state_plan_or_log: both,
    ]
}

/// An `opnsense` block without any setting for trust.
fn untrusting(url: &str, key: &Key, more: &str) -> String {
    format!(
        "opnsense {{;url = {};api_key = {};api_secret = {};{more};}};",
        quoted(url),
        quoted(&key.key),
        quoted(&key.secret)
    )
}

fn pin(fw: &Firewall) -> String {
    format!("certificate_sha256 = \"{}\"", fw.certificate_sha256())
}

fn signed_in<'a>(site: &'a Site, key: &Key) -> Result<&'a Workspace> {
    site.provider(&untrusting(&site.fw.url(), key, &pin(&site.fw)))
}

fn one_configuration_works_on_every_dialect(cx: &Context) -> Result<()> {
    let cli = cx.cli;
    let dialects = [
        (Release::V25_7, "camelCase"),
        (Release::V25_7, "snake_case"),
        (Release::V26_7, "snake_case"),
        (Release::V26_7, "other fields"),
    ];
    each(&dialects, |&(release, dialect)| {
        let site = Site::with(
            cli,
            Options {
                release,
                ..Options::default()
            },
        )?;
        site.turn_dns_on()?;
        site.fw.quirks(|quirks| match dialect {
            "camelCase" => quirks.spelling = Spelling::CamelCase,
            "snake_case" => quirks.spelling = Spelling::SnakeCase,
            _ => {
                quirks.extra_fields = true;
                quirks.missing_fields =
                    vec!["backend.tuning_timeoutCheck".into(), "host.comments".into()];
            }
        });
        let (before, _nodes) = (site.saved(), site.nodes([21, 22, 23], &[8000])?);
        site.apply(&site.everything(3))?;
        site.serves(8080, &[21, 22, 23])?;
        site.apply(&site.everything(1))?;
        site.serves(8080, &[21])?;
        assert_eq!(
            (
                site.fw.lookup("n21.lab.test")?.len(),
                site.fw.lookup("n22.lab.test")?.len()
            ),
            (1, 0)
        );
        site.ws.expect_no_changes()?;
        site.ws.destroy()?;
        assert_eq!(site.saved(), before);
        Ok(())
    })
}

fn a_firewall_that_is_too_old_is_told_so_before_any_write(cx: &Context) -> Result<()> {
    let site = Site::with(
        cx.cli,
        Options {
            release: Release::V25_1,
            ..Options::default()
        },
    )?;
    site.ws
        .write(lab(&host("a", 21, "")))?
        .fails(&["apply"])?
        .complains(&["25.7"])?;
    site.expect_no_writes()?;

    // Support is inferred from the model's shape, and that of 25.1's HAProxy is the same.
    let _node = site.nodes([21], &[8000])?;
    site.apply(&site.shop(&[21], ""))?;
    site.serves(8080, &[21])?;

    site.fw
        .quirks(|quirks| quirks.missing_fields = vec!["backend.proxyProtocol".into()]);
    site.fw.reset_counts();
    site.refuses(&site.shop(&[21], r#"proxy_protocol = "v2""#))?
        .complains(&["25.7"])?;
    site.expect_no_writes()
}

fn each_way_of_being_turned_away_has_its_own_message(cx: &Context) -> Result<()> {
    let site = Site::new(cx)?;
    let (fw, shop) = (&site.fw, site.shop(&[21], ""));
    let mut summaries = BTreeSet::new();
    let mut turned_away = |key: Key, hcl: &str, phrase: &str| -> Result<()> {
        let run = signed_in(&site, &key)?.write(hcl)?.fails(&["apply"])?;
        run.complains(&[&fw.url(), phrase])?.omits(&[&key.secret])?;
        summaries.insert(run.stderr);
        ensure!(
            site.ws.instances(SHOP)?.is_empty(),
            "a create that made nothing left state"
        );
        Ok(())
    };
    turned_away(
        Key {
            secret: "not-the-secret".into(),
            ..fw.admin()
        },
        &shop,
        "api_secret",
    )?;
    turned_away(fw.key(&[Privilege::Dnsmasq])?, &shop, "privilege")?;
    turned_away(
        fw.key(&[Privilege::Haproxy])?,
        &lab(&host("a", 21, "")),
        "privilege",
    )?;
    turned_away(
        fw.key(&[Privilege::Haproxy, Privilege::ReadOnly])?,
        &shop,
        "read-only",
    )?;
    fw.quirks(|quirks| quirks.plugin_missing = true);
    turned_away(fw.admin(), &shop, "os-haproxy")?;
    fw.quirks(|quirks| (quirks.plugin_missing, quirks.login_redirect) = (false, true));
    turned_away(fw.admin(), &shop, "login")?;
    assert_eq!(summaries.len(), 6, "{summaries:?}");
    site.expect_no_writes()
}

fn a_refused_read_never_means_that_the_resource_is_gone(cx: &Context) -> Result<()> {
    let site = Site::new(cx)?;
    site.apply(&site.shop(&[21], ""))?;
    let stored = site.ws.resource(SHOP)?;
    for redirect in [false, true] {
        site.fw.quirks(|quirks| {
            (quirks.plugin_missing, quirks.login_redirect) = (!redirect, redirect)
        });
        site.ws.fails(&["apply", "-refresh-only"])?;
        site.ws.fails(&["destroy", "-refresh=false"])?;
        assert_eq!(site.ws.resource(SHOP)?, stored);
    }
    Ok(())
}

fn a_key_needs_only_the_privilege_of_its_service(cx: &Context) -> Result<()> {
    let site = Site::new(cx)?;
    let names = lab(&host("a", 21, "")) + &boot(r#"bios_file = "a.kpxe""#);
    for (privilege, hcl) in [
        (Privilege::Haproxy, site.cluster([21], "")),
        (Privilege::Dnsmasq, names),
    ] {
        let (writer, reader) = (
            site.fw.key(&[privilege])?,
            site.fw.key(&[privilege, Privilege::ReadOnly])?,
        );
        signed_in(&site, &writer)?.write(hcl)?.apply()?;
        signed_in(&site, &reader)?.expect_no_changes()?;
        signed_in(&site, &writer)?.destroy()?;
    }
    let refused: Vec<_> = site
        .fw
        .calls()
        .into_iter()
        .filter(|call| call.status == 403)
        .collect();
    assert!(refused.is_empty(), "{refused:?}");
    Ok(())
}

fn a_certificate_is_trusted_by_pin_or_authority_and_no_other_is(cx: &Context) -> Result<()> {
    let cli = cx.cli;
    each(&[false, true], |&ca_signed| {
        let start = || {
            Site::with(
                cli,
                Options {
                    ca_signed,
                    ..Options::default()
                },
            )
        };
        let (site, other) = (start()?, start()?.fw);
        let fw = &site.fw;
        site.apply(&lab(&host("a", 21, "")))?;
        let trusting = |trust: &str| site.provider(&untrusting(&fw.url(), &fw.admin(), trust));
        let authority = |pem: &str, name: &str| {
            format!(
                "ca_certificate = {};tls_server_name = \"{name}\"",
                quoted(pem)
            )
        };
        let (ours, theirs, digest) = (
            fw.ca_certificate(),
            other.ca_certificate(),
            fw.certificate_sha256(),
        );

        let as_openssl_prints: Vec<_> = (0..32)
            .map(|byte| digest[2 * byte..][..2].to_uppercase())
            .collect();
        let mut good = vec![
            format!("certificate_sha256 = \"{}\"", as_openssl_prints.join(":")),
            authority(&format!("{theirs}{ours}"), "fw.test"),
            "insecure = true".into(),
        ];
        good.extend(ca_signed.then(|| format!("ca_certificate = {}", quoted(&ours))));
        for trust in good {
            trusting(&trust)?.expect_no_changes().context(trust)?;
        }

        fw.reset_counts();
        trusting("")?
            .fails(&["plan"])?
            .complains(&["certificate_sha256", &digest])?;
        trusting(&pin(&other))?
            .fails(&["plan"])?
            .complains(&["certificate_sha256", &digest])?;
        trusting(&authority(&theirs, "fw.test"))?
            .fails(&["plan"])?
            .complains(&["certificate"])?;
        trusting(&authority(&ours, "other.test"))?
            .fails(&["plan"])?
            .complains(&["tls_server_name"])?;
        ensure!(
            fw.calls().is_empty(),
            "the key went to a firewall that is not trusted: {:?}",
            site.paths()
        );
        Ok(())
    })
}

fn no_proxy_and_proxy_url_go_round_a_refusing_proxy(cx: &Context) -> Result<()> {
    let fw = Firewall::start()?;
    let port = port_of(&fw.url())?;
    let refusing = Relay::refusing()?;
    // 0.0.0.0 reaches the stand-in's loopback listener but does not count as loopback, which may never be proxied.
    let via = |more: &str| {
        untrusting(
            &format!("https://0.0.0.0:{port}"),
            &fw.admin(),
            &format!("{};{more}", pin(&fw)),
        )
    };
    let ws = cx.workspace()?.env("HTTPS_PROXY", &refusing.url);
    ws.write(lab(&host("a", 21, "")))?;

    for tunnel in [Relay::http(port)?, Relay::socks("0.0.0.0", port)?] {
        configure(&ws, &via(&format!("proxy_url = {:?}", tunnel.url)))?.apply()?;
        ensure!(
            tunnel.take() > 0 && refusing.take() == 0,
            "{} did not win",
            tunnel.url
        );
    }
    configure(&ws, &via(""))?
        .fails(&["plan"])?
        .complains(&["HTTPS_PROXY"])?;
    ensure!(refusing.take() > 0, "HTTPS_PROXY was not used");
    let ws = ws.env("NO_PROXY", ".site-b.test, 0.0.0.0/8");
    ws.expect_no_changes()?;
    ws.env("NO_PROXY", "0.0.0.0").expect_no_changes()?;
    ensure!(refusing.take() == 0, "NO_PROXY was ignored");
    Ok(())
}

fn transient_faults_are_retried(cx: &Context) -> Result<()> {
    let site = Site::new(cx)?;
    site.fw.fault_on("settings/get", 1, Fault::Status(503));
    site.fw.fault_on("settings/set", 1, Fault::Drop);
    site.fw.fault_on("configtest", 2, Fault::Status(429));
    site.fw.fault_on("reconfigure", 1, Fault::Status(502));
    let _node = site.nodes([21], &[8000])?;
    site.apply(&site.shop(&[21], ""))?;
    assert_eq!(
        (
            site.fw.faults_fired(),
            site.fw.items(Service::Haproxy, "server").len()
        ),
        (4, 1)
    );
    site.serves(8080, &[21])?;
    site.fw.fault_at(1, Fault::Drop);
    site.ws.expect_no_changes().map(drop)
}

fn a_save_that_keeps_failing_is_named(cx: &Context) -> Result<()> {
    let site = Site::new(cx)?;
    (1..=12).for_each(|nth| site.fw.fault_on("settings/set", nth, Fault::Status(502)));
    site.ws
        .write(lab(&host("a", 21, "")))?
        .fails(&["apply"])?
        .complains(&["502"])?
        .omits(&["something else"])
        .map(drop)
}

fn resources_choose_among_firewalls_by_name(cx: &Context) -> Result<()> {
    let (site, west) = (Site::new(cx)?, Firewall::start()?);
    site.provider(&format!(
        "{};{}",
        site.fw.block("name = \"east\""),
        west.block("name = \"west\"")
    ))?;
    let on = |firewall: &str| lab(&format!("{firewall};{}", host("a", 21, "")));
    let found = || {
        anyhow::Ok((
            site.fw.lookup("a.lab.test")?.len(),
            west.lookup("a.lab.test")?.len(),
        ))
    };
    site.ws
        .write(on(""))?
        .fails(&["apply"])?
        .complains(&["east", "west"])?;
    site.ws
        .write(on("firewall = \"north\""))?
        .fails(&["apply"])?
        .complains(&["north", "east", "west"])?;
    site.apply(&on("firewall = \"west\""))?;
    assert_eq!(found()?, (0, 1));
    site.apply(&on("firewall = \"east\""))?
        .says(&["1 added, 0 changed, 1 destroyed"])?;
    assert_eq!(found()?, (1, 0));
    site.ws.run(&["state", "rm", &format!("{HOSTS}.lab")])?;
    site.ws
        .run(&["import", &format!("{HOSTS}.lab"), "east/lab"])?;
    site.ws.expect_no_changes().map(drop)
}

fn a_create_is_planned_without_a_connection(cx: &Context) -> Result<()> {
    let site = Site::new(cx)?;
    site.ws
        .write(site.everything(1))?
        .run(&["plan"])?
        .says(&["4 to add"])?;
    assert_eq!(site.fw.counts().calls, 0);

    // The environment names another firewall, to which an unknown setting must not fall back.
    let other = Firewall::start()?;
    let ws = cx.workspace()?.on_firewall(&other);
    let late = format!(
        "resource \"terraform_data\" \"url\" {{\ninput = \"{}\"\n}}\n",
        site.fw.url()
    );
    configure(
        &ws,
        &site
            .fw
            .block("")
            .replace(&quoted(&site.fw.url()), "terraform_data.url.output"),
    )?;
    ws.write(late + &lab(&host("a", 21, "")))?.apply()?;
    assert_eq!(
        (site.fw.lookup("a.lab.test")?.len(), other.counts().calls),
        (1, 0)
    );
    Ok(())
}

fn the_secret_from_the_environment_is_in_no_state_plan_or_log(cx: &Context) -> Result<()> {
    let site = Site::new(cx)?;
    let ws = cx.workspace()?.traced().on_firewall(&site.fw);
    let plan = ws.write(site.everything(1))?.plan()?;
    let apply = ws.apply()?;
    site.fw.quirks(|quirks| quirks.login_redirect = true);
    let failure = ws.fails(&["plan"])?;

    let mut seen = format!(
        "{}{}{apply}{failure}{}{}",
        plan.run,
        plan.json,
        ws.state()?,
        ws.log()?
    );
    for file in fs::read_dir(ws.home().with_file_name("tmp"))? {
        let path = file?.path();
        seen += &format!("{path:?}{}", fs::read_to_string(&path).unwrap_or_default());
    }
    let Key { key, secret } = site.fw.admin();
    assert!(
        seen.contains("ApplyResourceChange"),
        "the trace log is empty"
    );
    assert!(
        !seen.contains(&secret)
            && !seen.contains(&BASE64_STANDARD.encode(format!("{key}:{secret}")))
    );
    Ok(())
}
