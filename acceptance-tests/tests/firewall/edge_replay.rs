//! The stand-in against the recordings of the whole edge: rules, forwards, virtual IPs, DNS, certificates and routing.

use std::fs;

use acceptance_tests::firewall::{Firewall, Json, Options, Release, Service};
use acceptance_tests::{Context, Scenario, port_of, scenarios, upstream_file};
use anyhow::{Result, ensure};
use regex_lite::Regex;
use serde_json::json;

use crate::exchange::{ANYTHING, Exchange, Replay};
use crate::key_pairs;

/// The endpoints that the provider does not use. Nor does it use `kea` and `acme`, whose recordings are not read.
const LEFT_OUT: [&str; 19] = [
    "core/backup/backups",
    "core/firmware/install",
    "firewall/alias/getAliasUUID",
    "firewall/filter/cancelRollback",
    "firewall/filter/moveRuleBefore",
    "firewall/filter/revert",
    "firewall/filter/savepoint",
    "firewall/source_nat/",
    "interfaces/assignment/",
    "interfaces/bridge_settings/",
    "interfaces/lagg_settings/",
    "interfaces/vip_settings/getUnusedVhid",
    "interfaces/vlan_settings/",
    "tftp/",
    "trust/ca/caList",
    "trust/ca/del",
    "trust/ca/get",
    "trust/cert/generateFile",
    "unbound/settings/search_host_override",
];

/// The cases that need what is left out, or that issue a certificate.
const CASES_LEFT_OUT: [&str; 7] = [
    "alias/delete-used-by-snat",
    "savepoint/rule-after-real-revert",
    "ca/create",
    "cert/issue",
    "cert/get-issued",
    "cert/set-issued-without-action",
    "cert/get-reissued",
];

pub fn all() -> Vec<Scenario> {
    scenarios![
        rules_and_aliases,
        forwards,
        virtual_ips,
        unbound,
        dhcp_ranges,
        certificates,
        haproxy_routing,
        high_availability,
    ]
}

fn rules_and_aliases(_: &Context) -> Result<()> {
    replay("filter", [81, 76])
}

fn forwards(_: &Context) -> Result<()> {
    replay("nat", [2, 30])
}

fn virtual_ips(_: &Context) -> Result<()> {
    replay("interfaces", [30, 32])
}

fn unbound(_: &Context) -> Result<()> {
    replay("unbound", [59, 56])
}

fn dhcp_ranges(_: &Context) -> Result<()> {
    replay("dnsmasq-ranges", [25, 25])
}

fn certificates(_: &Context) -> Result<()> {
    replay("trust", [32, 32])
}

fn haproxy_routing(_: &Context) -> Result<()> {
    replay("haproxy-routing", [75, 75])
}

fn high_availability(_: &Context) -> Result<()> {
    replay("system", [10, 10])
}

/// `expected` is how many exchanges are compared on 25.7 and on 26.7.
fn replay(area: &str, expected: [usize; 2]) -> Result<()> {
    let (mut agreed, mut differences) = ([0; 2], Vec::new());
    for ((version, release), agreed) in [("25.7", Release::V25_7), ("26.7", Release::V26_7)]
        .into_iter()
        .zip(&mut agreed)
    {
        let recording = fs::read_to_string(upstream_file(&format!(
            "opnsense/edge/{area}-{version}.jsonl"
        ))?)?;
        let (firewall, mut replay) = (as_recorded(release)?, Replay::new()?);
        let recording =
            key_pairs::renew(&recording.replace("8443", &port_of(&firewall.url())?.to_string()))?;
        for line in recording.lines() {
            let mut exchange: Exchange = serde_json::from_str(line)?;
            let path = exchange.path.trim_start_matches("/api/");
            if path.starts_with("firewall/filter/moveRuleBefore") {
                move_rule(&firewall, &replay.translate(path))?;
            }
            if LEFT_OUT.iter().any(|start| path.starts_with(start))
                || CASES_LEFT_OUT.contains(&exchange.case.as_str())
            {
                continue;
            }
            // Upstream draws another uuid for the GUI's certificate at each request, until the store is first saved.
            let first = *agreed == 0;
            blank_gui_certificate(&mut exchange.response, first);
            match replay
                .exchange(&firewall, &exchange)
                .and_then(|()| compare_files(&firewall, &replay, &exchange))
            {
                Ok(()) => *agreed += 1,
                Err(error) => differences.push(format!("{version} {}: {error:#}", exchange.case)),
            }
        }
    }
    ensure!(
        differences.is_empty(),
        "{} exchanges differ:\n{}",
        differences.len(),
        differences.join("\n")
    );
    ensure!(
        agreed == expected,
        "{agreed:?} exchanges were compared, not {expected:?}"
    );
    Ok(())
}

/// With the recorder's addresses, and Unbound not yet started.
fn as_recorded(release: Release) -> Result<Firewall> {
    let firewall = Firewall::start_with(Options {
        release,
        ..Options::default()
    })?;
    firewall.set_interface("lan", "192.0.2.1/24")?;
    firewall.set_interface("wan", "198.51.100.7/24")?;
    let pool = json!({ "start_addr": "192.0.2.100", "end_addr": "192.0.2.199" });
    firewall.set(
        Service::Dnsmasq,
        "range",
        &firewall.items(Service::Dnsmasq, "range")[0].uuid,
        pool,
    )?;
    firewall.stop(Service::Unbound)?;
    Ok(firewall)
}

/// Later exchanges show where a move put the rules, so it is made by hand. On 26.7 the rules before the target leave no gap.
/// On 25.7 the target is also set apart from a rule of the same sequence, as its recorded uuid did.
fn move_rule(firewall: &Firewall, path: &str) -> Result<()> {
    let crowded = firewall
        .items(Service::Filter, "rule")
        .iter()
        .any(|rule| rule.get("sequence") == "1");
    let sequences: &[&str] = if crowded { &["55", "105"] } else { &["3", "4"] };
    for (uuid, sequence) in path.split('/').skip(3).zip(sequences) {
        firewall.set(
            Service::Filter,
            "rule",
            uuid,
            json!({ "sequence": sequence }),
        )?;
    }
    Ok(())
}

/// Each firewall makes its own, so only its keys and how it is used are compared.
fn blank_gui_certificate(answer: &mut Json, with_uuid: bool) {
    let is_gui = answer
        .at("descr")
        .and_then(Json::text)
        .is_some_and(|descr| descr == "Web GUI TLS certificate");
    match answer {
        Json::Map(members) => {
            for (key, value) in members {
                let kept = ["refid", "descr", "action", "in_use"].contains(&key.as_str())
                    || (key == "uuid" && !with_uuid);
                if is_gui && !kept {
                    *value = ANYTHING.into();
                }
                blank_gui_certificate(value, with_uuid);
            }
        }
        Json::List(rows) => rows
            .iter_mut()
            .for_each(|row| blank_gui_certificate(row, with_uuid)),
        Json::Plain(_) => {}
    }
}

/// The recorded lines of each file must be among the stand-in's, in the same order.
fn compare_files(firewall: &Firewall, replay: &Replay, exchange: &Exchange) -> Result<()> {
    // The label of a generated rule is a hash of upstream's own record, and a tag is a uuid without its dashes.
    let hash = Regex::new("[0-9a-f]{32}")?;
    for (path, recorded) in &exchange.rendered {
        let service = match path.as_str() {
            "/tmp/rules.debug" => Service::Filter,
            "/usr/local/etc/dnsmasq.conf" => Service::Dnsmasq,
            _ if path.ends_with(".certlist") => Service::Certificate,
            _ => Service::Unbound,
        };
        let (recorded, live) = (replay.translate(recorded), firewall.live_config(service));
        let (recorded, live) = (
            hash.replace_all(&recorded, "HASH"),
            hash.replace_all(&live, "HASH"),
        );
        let mut ours = live.lines();
        for line in recorded.lines() {
            ensure!(
                ours.any(|ours| ours == line),
                "{path} lacks {line:?} in its place:\n{live}"
            );
        }
    }
    Ok(())
}
