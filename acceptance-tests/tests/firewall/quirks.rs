//! The troubles of the edge that a test can ask for, and the status pages that no recording covers.

use std::thread;
use std::time::Duration;

use acceptance_tests::firewall::Firewall;
use acceptance_tests::firewall::Service::{Filter, Haproxy, Unbound, VirtualIp};
use acceptance_tests::{Context, Scenario, eventually, scenarios};
use anyhow::Result;
use serde_json::json;

pub fn all() -> Vec<Scenario> {
    scenarios![
        unbound_stays_down_only_while_the_fatal_name_is_saved,
        the_old_process_answers_during_a_slow_reload,
        a_dropped_field_is_shown_and_not_saved,
        the_status_pages_give_the_name_and_the_addresses_that_are_up,
    ]
}

fn unbound_stays_down_only_while_the_fatal_name_is_saved(_: &Context) -> Result<()> {
    let firewall = Firewall::start()?;
    firewall.quirks(|quirks| quirks.unbound_stays_down = true);
    let host = firewall.add(
        Unbound,
        "host",
        json!({ "hostname": "fatal", "domain": "example.com", "server": "192.0.2.10" }),
    )?;
    firewall.activate(Unbound)?;
    assert!(!firewall.running(Unbound));
    firewall.delete(Unbound, "host", &host)?;
    firewall.activate(Unbound)?;
    assert!(firewall.running(Unbound));
    Ok(())
}

fn the_old_process_answers_during_a_slow_reload(_: &Context) -> Result<()> {
    let firewall = Firewall::start()?;
    firewall.configure(Haproxy, json!({ "general": { "enabled": "1" } }))?;
    firewall.activate(Haproxy)?;
    let pid = || anyhow::Ok(firewall.get("haproxy/statistics/info")?["Pid"].clone());
    let old = pid()?;
    firewall.quirks(|quirks| quirks.slow_reload = Some(Duration::from_secs(3)));
    thread::scope(|scope| {
        scope.spawn(|| {
            firewall
                .client()
                .call("haproxy/service/reconfigure", Some(json!({})))
        });
        thread::sleep(Duration::from_millis(500));
        assert_eq!(pid()?, old);
        eventually("a new process", || Ok((pid()? != old).then_some(())))
    })
}

fn a_dropped_field_is_shown_and_not_saved(_: &Context) -> Result<()> {
    let firewall = Firewall::start()?;
    firewall.quirks(|quirks| quirks.dropped_fields = vec!["rule.destination_port".to_owned()]);
    let (client, uuid) = (firewall.client(), &firewall.items(Filter, "rule")[0].uuid);
    let rule = json!({ "rule": { "protocol": "TCP", "destination_port": "443" } });
    client.call(&format!("firewall/filter/setRule/{uuid}"), Some(rule))?;
    let rule = &client.call("firewall/filter/get", None)?["filter"]["rules"]["rule"][uuid];
    assert_eq!(rule["protocol"]["TCP"]["selected"], 1);
    assert_eq!(rule["destination_port"], "");
    Ok(())
}

fn the_status_pages_give_the_name_and_the_addresses_that_are_up(_: &Context) -> Result<()> {
    let firewall = Firewall::start()?;
    let carp = json!({ "interface": "wan", "mode": "carp", "network": "198.51.100.10/24", "vhid": "7", "password": "x" });
    firewall.add(VirtualIp, "vip", carp)?;
    firewall.activate(VirtualIp)?;
    let client = firewall.client();
    assert_eq!(
        client.call("diagnostics/system/system_information", None)?["name"],
        "fw.internal"
    );
    let rows = &client.call("interfaces/overview/interfaces_info", None)?["rows"];
    assert_eq!(
        [&rows[0]["identifier"], &rows[0]["addr4"]],
        ["lan", "127.0.0.1/8"]
    );
    assert_eq!(rows[1]["routes"][0], "default");
    assert_eq!(
        rows[1]["ipv4"][1],
        json!({ "ipaddr": "198.51.100.10/24", "vhid": "7", "status": "MASTER" })
    );
    Ok(())
}
