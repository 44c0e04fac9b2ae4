//! What no recording shows: the real daemons, and the troubles that a test can ask for.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::thread;
use std::time::Duration;

use acceptance_tests::firewall::Service::{Dnsmasq, Haproxy};
use acceptance_tests::firewall::{Counts, DhcpClient, Fault, Firewall, Spelling};
use acceptance_tests::{Context, Scenario, eventually, scenarios, text};
use anyhow::{Context as _, Result};
use serde_json::{Value, json};

pub fn all() -> Vec<Scenario> {
    scenarios![
        only_a_graceful_reload_keeps_a_connection_and_only_until_the_hard_stop,
        haproxy_runs_without_a_frontend,
        a_bind_that_fails_stops_a_working_service_and_answers_ok,
        servers_beyond_loopback_are_inert_and_names_reach_no_resolver,
        dnsmasq_answers_names_and_may_not_come_back,
        dnsmasq_offers_reservations_and_the_last_matching_boot_file,
        faults_strike_once_before_or_after_the_work,
        two_quick_reloads_stop_the_service,
        slow_writes_lose_each_other,
        routes_and_fields_differ,
        a_renewed_certificate_fails_the_old_pin,
    ]
}

/// A running HAProxy with port 443 in front of `address`. Gives the uuids of the server and the frontend.
fn balance(firewall: &Firewall, address: &str) -> Result<[String; 2]> {
    let server = firewall.add(
        Haproxy,
        "server",
        json!({ "name": "node", "address": address, "port": "443" }),
    )?;
    let check = firewall.add(
        Haproxy,
        "healthcheck",
        json!({ "name": "tcp", "type": "tcp", "interval": "200ms" }),
    )?;
    let backend =
        json!({ "name": "pool", "mode": "tcp", "linkedServers": server, "healthCheck": check });
    let backend = firewall.add(Haproxy, "backend", backend)?;
    let frontend =
        json!({ "name": "front", "mode": "tcp", "bind": "0.0.0.0:443", "defaultBackend": backend });
    let frontend = firewall.add(Haproxy, "frontend", frontend)?;
    reload(firewall, json!({ "enabled": "1" }))?;
    Ok([server, frontend])
}

fn reload(firewall: &Firewall, general: Value) -> Result<()> {
    firewall.configure(Haproxy, json!({ "general": general }))?;
    firewall.activate(Haproxy)
}

fn echoes(mut stream: &TcpStream) -> bool {
    stream
        .write_all(b"?")
        .and_then(|()| stream.read_exact(&mut [0]))
        .is_ok()
}

fn only_a_graceful_reload_keeps_a_connection_and_only_until_the_hard_stop(
    _: &Context,
) -> Result<()> {
    let firewall = Firewall::start()?;
    let node = TcpListener::bind(firewall.socket(11, 443))?;
    thread::spawn(move || {
        for stream in node.incoming().flatten() {
            thread::spawn(move || std::io::copy(&mut &stream, &mut &stream));
        }
    });
    balance(&firewall, &firewall.address(11).to_string())?;
    let connect = || {
        let stream = TcpStream::connect(firewall.socket(1, 443))?;
        assert!(echoes(&stream));
        anyhow::Ok(stream)
    };

    let stream = connect()?;
    firewall.activate(Haproxy)?;
    assert!(!echoes(&stream), "the factory's reload is a hard one");

    let stream = connect()?;
    reload(
        &firewall,
        json!({ "gracefulStop": "1", "hardStopAfter": "1s" }),
    )?;
    assert!(echoes(&stream));

    let short_lived = connect()?;
    firewall.activate(Haproxy)?;
    eventually(
        "the hard stop",
        || Ok((!echoes(&short_lived)).then_some(())),
    )?;
    assert!(
        echoes(&stream),
        "its process started with the factory's 60 s"
    );
    Ok(())
}

fn haproxy_runs_without_a_frontend(_: &Context) -> Result<()> {
    let firewall = Firewall::start()?;
    reload(&firewall, json!({ "enabled": "1" }))?;
    assert_eq!(
        firewall.get("haproxy/service/configtest")?["result"],
        "\n\n"
    );
    assert!(firewall.running(Haproxy) && !firewall.pending());
    Ok(())
}

fn a_bind_that_fails_stops_a_working_service_and_answers_ok(_: &Context) -> Result<()> {
    let firewall = Firewall::start()?;
    let [_, frontend] = balance(&firewall, "192.0.2.1")?;
    let _held = TcpListener::bind(firewall.socket(2, 8443))?;
    for bind in [
        "192.0.2.77:8443".to_owned(),
        "*:80".to_owned(),
        firewall.socket(2, 8443).to_string(),
    ] {
        firewall.set(Haproxy, "frontend", &frontend, json!({ "bind": "*:8443" }))?;
        firewall.quirks(|quirks| quirks.web_gui = true);
        firewall.activate(Haproxy)?;
        assert!(firewall.running(Haproxy));

        firewall.set(Haproxy, "frontend", &frontend, json!({ "bind": bind }))?;
        assert_eq!(
            firewall.get("haproxy/service/configtest")?["result"],
            "\n\n"
        );
        assert_eq!(
            firewall.post("haproxy/service/reconfigure", json!({}))?["status"],
            "ok"
        );
        assert_eq!(firewall.get("haproxy/export/diff")?["response"], "\n\n");
        assert_eq!(
            firewall.get("haproxy/service/status")?["status"],
            "stopped",
            "{bind}"
        );
    }
    Ok(())
}

fn servers_beyond_loopback_are_inert_and_names_reach_no_resolver(_: &Context) -> Result<()> {
    let firewall = Firewall::start()?;
    let [server, _] = balance(&firewall, "192.0.2.1")?;
    let becomes = |state| {
        eventually(state, || {
            Ok((firewall.server_states()?["pool/node"] == state).then_some(()))
        })
    };
    let tested =
        || anyhow::Ok(text(&firewall.get("haproxy/service/configtest")?["result"]).to_owned());
    becomes("DOWN")?;

    firewall.set(
        Haproxy,
        "server",
        &server,
        json!({ "address": "node.test" }),
    )?;
    assert!(
        tested()?.contains("could not resolve address 'node.test'"),
        "{}",
        tested()?
    );
    let _node = TcpListener::bind(firewall.socket(11, 443))?;
    firewall.resolve("node.test", firewall.address(11));
    firewall.activate(Haproxy)?;
    becomes("UP")?;

    firewall.set(
        Haproxy,
        "server",
        &server,
        json!({ "advanced": format!("addr {}", firewall.address(12)) }),
    )?;
    assert!(
        tested()?.contains("stand-in-cannot-confine"),
        "{}",
        tested()?
    );
    Ok(())
}

fn dnsmasq_answers_names_and_may_not_come_back(_: &Context) -> Result<()> {
    let firewall = Firewall::start()?;
    let api = json!({ "host": "api", "domain": "okd.test", "ip": "192.168.1.2", "aliases": "api-int.okd.test", "cnames": "c.okd.test" });
    firewall.add(Dnsmasq, "host", api)?;
    firewall.add(
        Dnsmasq,
        "host",
        json!({ "host": "*", "domain": "apps.okd.test", "ip": "192.168.1.3" }),
    )?;
    assert!(
        firewall.lookup("api.okd.test")?.is_empty(),
        "saved is not live"
    );
    firewall.activate(Dnsmasq)?;
    for (name, host) in [("api", 2), ("api-int", 2), ("c", 2), ("any.apps", 3)] {
        assert_eq!(
            firewall.lookup(&format!("{name}.okd.test"))?,
            [Ipv4Addr::new(192, 168, 1, host)]
        );
    }
    firewall.quirks(|quirks| quirks.dnsmasq_stays_down = true);
    assert_eq!(
        firewall.post("dnsmasq/service/reconfigure", json!({}))?["status"],
        "ok"
    );
    assert_eq!(firewall.get("dnsmasq/service/status")?["status"], "stopped");
    Ok(())
}

fn dnsmasq_offers_reservations_and_the_last_matching_boot_file(_: &Context) -> Result<()> {
    let firewall = Firewall::start()?;
    firewall.add(
        Dnsmasq,
        "host",
        json!({ "host": "cp0", "ip": "192.168.1.10", "hwaddr": "02:00:00:00:00:10" }),
    )?;
    firewall.add(
        Dnsmasq,
        "host",
        json!({ "host": "cp1", "ip": "192.168.1.11", "hwaddr": "02-00-00-00-00-11" }),
    )?;
    for (name, option, value) in [("uefi", "93", "7"), ("ipxe", "77", "iPXE")] {
        let tag = firewall.add(Dnsmasq, "tag", json!({ "tag": name }))?;
        firewall.add(
            Dnsmasq,
            "option",
            json!({ "type": "match", "option": option, "value": value, "set_tag": tag }),
        )?;
        let boot = json!({ "tag": tag, "interface": "lan", "filename": name, "servername": "tftp", "address": "192.168.1.5" });
        firewall.add(Dnsmasq, "boot", boot)?;
    }
    firewall.activate(Dnsmasq)?;
    let offer = |mac: &str, architecture, class: Option<&str>| {
        let client = DhcpClient {
            mac: mac.to_owned(),
            architecture,
            user_class: class.map(str::to_owned),
        };
        firewall.dhcp(&client)?.context("no offer")
    };

    let reserved = offer("02:00:00:00:00:10", Some(7), None)?;
    assert_eq!(
        (reserved.address.octets(), reserved.host_name.as_str()),
        ([192, 168, 1, 10], "cp0")
    );
    assert_eq!(
        (reserved.next_server.octets(), reserved.boot_file.as_str()),
        ([192, 168, 1, 5], "uefi")
    );
    assert_eq!(
        offer("02:00:00:00:00:10", Some(7), Some("iPXE"))?.boot_file,
        "ipxe"
    );
    let dashed = offer("02:00:00:00:00:11", None, None)?;
    assert!(
        dashed.address.octets()[3] >= 100 && dashed.boot_file.is_empty(),
        "{dashed:?}"
    );
    Ok(())
}

fn add_server(firewall: &Firewall, action: &str) -> Result<Value> {
    firewall.client().call(
        &format!("haproxy/settings/{action}"),
        Some(json!({ "server": { "name": "a" } })),
    )
}

fn faults_strike_once_before_or_after_the_work(_: &Context) -> Result<()> {
    use Fault::{Drop, Hang, HangAfter, LoseAnswer, Status};
    let firewall = Firewall::start()?;
    for (fault, saves) in [
        (Status(503), 0),
        (Drop, 0),
        (LoseAnswer, 1),
        (Hang, 0),
        (HangAfter, 1),
    ] {
        firewall.reset_counts();
        firewall.fault_at(2, fault);
        add_server(&firewall, "addServer")?;
        thread::scope(|scope| {
            let spoiled = scope.spawn(|| add_server(&firewall, "addServer"));
            eventually("the fault", || {
                Ok((firewall.faults_fired() == 1).then_some(()))
            })?;
            firewall.clear_faults();
            assert!(
                spoiled.join().is_ok_and(|answer| answer.is_err()),
                "{fault:?}"
            );
            anyhow::Ok(())
        })?;
        add_server(&firewall, "addServer")?;
        assert_eq!(
            firewall.counts(),
            Counts {
                calls: 3,
                saves: 2 + saves,
                reloads: 0
            },
            "{fault:?}"
        );
    }
    assert_eq!(firewall.items(Haproxy, "server").len(), 12);
    Ok(())
}

fn two_quick_reloads_stop_the_service(_: &Context) -> Result<()> {
    let firewall = Firewall::start()?;
    firewall.quirks(|quirks| quirks.fragile_reload = true);
    let reconfigure = || {
        firewall
            .client()
            .call("dnsmasq/service/reconfigure", Some(json!({})))
    };
    reconfigure()?;
    assert!(firewall.running(Dnsmasq));
    // A busy machine may need more than one try to make two calls within the two seconds.
    eventually("a stop", || {
        Ok((reconfigure()?["status"] == "ok" && !firewall.running(Dnsmasq)).then_some(()))
    })?;
    thread::sleep(Duration::from_secs(2));
    reconfigure()?;
    assert!(firewall.running(Dnsmasq));
    Ok(())
}

fn slow_writes_lose_each_other(_: &Context) -> Result<()> {
    let firewall = Firewall::start()?;
    firewall.quirks(|quirks| quirks.slow_writes = Some(Duration::from_secs(3)));
    let tag = || {
        firewall.client().call(
            "dnsmasq/settings/addTag",
            Some(json!({ "tag": { "tag": "a" } })),
        )
    };
    thread::scope(|scope| {
        scope.spawn(tag);
        add_server(&firewall, "addServer")
    })?;
    assert_eq!(firewall.counts().saves, 2);
    assert_eq!(
        firewall.items(Haproxy, "server").len() + firewall.items(Dnsmasq, "tag").len(),
        1
    );
    Ok(())
}

fn routes_and_fields_differ(_: &Context) -> Result<()> {
    let firewall = Firewall::start()?;
    for (spelling, camel) in [(Spelling::CamelCase, true), (Spelling::SnakeCase, false)] {
        firewall.quirks(|quirks| quirks.spelling = spelling);
        assert_eq!(add_server(&firewall, "addServer").is_ok(), camel);
        assert_eq!(add_server(&firewall, "add_server").is_ok(), !camel);
    }
    firewall.quirks(|quirks| {
        (quirks.extra_fields, quirks.missing_fields) = (true, vec!["server.weight".to_owned()])
    });
    let server = &firewall
        .client()
        .call("haproxy/settings/get_server", None)?["server"];
    assert!(
        server["weight"].is_null() && server["port"] == "" && server["futureText"] == "x",
        "{server}"
    );

    let status = || {
        anyhow::Ok(
            firewall
                .client()
                .send("GET", "/api/haproxy/settings/get", None)?
                .status,
        )
    };
    firewall.quirks(|quirks| quirks.plugin_missing = true);
    assert_eq!(status()?, 404);
    firewall.quirks(|quirks| quirks.login_redirect = true);
    assert_eq!(status()?, 302);
    Ok(())
}

fn a_renewed_certificate_fails_the_old_pin(_: &Context) -> Result<()> {
    let firewall = Firewall::start()?;
    let before = firewall.client();
    firewall.renew_certificate()?;
    assert!(
        before
            .call("dnsmasq/service/status", None)
            .is_err_and(|error| error.to_string().contains("pinned"))
    );
    assert_eq!(
        firewall.client().call("dnsmasq/service/status", None)?["status"],
        "running"
    );
    Ok(())
}
