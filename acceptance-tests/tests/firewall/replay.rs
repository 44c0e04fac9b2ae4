//! The stand-in against what OPNsense's own code answered and rendered.

use std::fs;

use acceptance_tests::firewall::{Firewall, Options, Release, Service};
use acceptance_tests::{Context, Scenario, scenarios, upstream_file};
use anyhow::{Result, ensure};
use serde_json::{Value, json};
use xml::reader::{EventReader, XmlEvent};

use crate::exchange::{Exchange, Replay};

pub fn all() -> Vec<Scenario> {
    scenarios![
        haproxy_25_7,
        haproxy_26_7,
        dnsmasq_25_7,
        dnsmasq_26_7,
        an_okd_balancer_is_rendered_byte_for_byte
    ]
}

fn haproxy_25_7(_: &Context) -> Result<()> {
    replay("haproxy-25.7", Release::V25_7, 274)
}

fn haproxy_26_7(_: &Context) -> Result<()> {
    replay("haproxy-26.7", Release::V26_7, 274)
}

fn dnsmasq_25_7(_: &Context) -> Result<()> {
    replay("dnsmasq-25.7", Release::V25_7, 137)
}

fn dnsmasq_26_7(_: &Context) -> Result<()> {
    replay("dnsmasq-26.7", Release::V26_7, 136)
}

fn replay(name: &str, release: Release, expected: usize) -> Result<()> {
    let recording = fs::read_to_string(upstream_file(&format!("opnsense/{name}.jsonl"))?)?;
    let firewall = Firewall::start_with(Options {
        release,
        ..Options::default()
    })?;
    // The recording was made with no daemon running, and no certificate for the GUI.
    firewall.clear_certificates();
    firewall.stop(Service::Dnsmasq)?;
    let mut replay = Replay::new()?;
    let (mut agreed, mut differences) = (0, Vec::new());
    for line in recording.lines() {
        // Here a stand-in of the recorder's named the service. The recordings of the edge have upstream's own name.
        let line = match release {
            Release::V26_7 => &line.replace("Unbound DNS is currently", "Unbound is currently"),
            _ => line,
        };
        let exchange: Exchange = serde_json::from_str(line)?;
        if exchange.path == "/api/dnsmasq/leases/search" {
            continue;
        }
        match replay.exchange(&firewall, &exchange) {
            Ok(()) => agreed += 1,
            Err(error) => differences.push(format!("{}: {error:#}", exchange.case)),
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
        "{agreed} exchanges were compared, not {expected}"
    );
    Ok(())
}

fn an_okd_balancer_is_rendered_byte_for_byte(_: &Context) -> Result<()> {
    let config = fs::read(upstream_file("opnsense/okd-config.xml")?)?;
    let expected = fs::read_to_string(upstream_file("opnsense/okd-haproxy.conf")?)?;
    let (mut path, mut uuid) = (Vec::<String>::new(), String::new());
    let (mut general, mut items) = (json!({}), Vec::<(String, String, Value)>::new());
    for event in EventReader::new(&config[..]) {
        match event? {
            XmlEvent::StartElement {
                name, attributes, ..
            } => {
                path.push(name.local_name);
                uuid = attributes
                    .into_iter()
                    .find(|a| a.name.local_name == "uuid")
                    .map_or(uuid, |a| a.value);
            }
            XmlEvent::EndElement { .. } => drop(path.pop()),
            _ if path.get(2).is_none_or(|section| section != "HAProxy") => continue,
            XmlEvent::Characters(text) => match (&path[3..], items.last_mut()) {
                ([group, field], _) if group == "general" => general[field] = json!(text),
                ([_, kind, field], Some(item)) if item.0 == *kind => item.2[field] = json!(text),
                _ => {}
            },
            _ => {}
        }
        // An empty element has no text event, and must still clear its default.
        if let [_, _, section, _, kind, field] = &path[..]
            && section == "HAProxy"
        {
            if items.last().is_none_or(|item| item.1 != uuid) {
                items.push((kind.clone(), uuid.clone(), json!({})));
            }
            if let Some(item) = items
                .last_mut()
                .filter(|item| item.0 == *kind && item.2[field].is_null())
            {
                item.2[field] = json!("");
            }
        }
    }

    // The expected file comes from the template of 25.7's plugin.
    let firewall = Firewall::start_with(Options {
        release: Release::V25_7,
        ..Options::default()
    })?;
    firewall.configure(Service::Haproxy, json!({ "general": general }))?;
    for wanted in ["server", "healthcheck", "backend", "frontend"] {
        for (kind, uuid, fields) in items.iter().filter(|item| item.0 == wanted) {
            firewall.set(Service::Haproxy, kind, uuid, fields.clone())?;
        }
    }
    firewall.activate(Service::Haproxy)?;
    let live = firewall.live_config(Service::Haproxy);
    ensure!(live == expected, "it renders:\n{live}");
    ensure!(
        firewall.server_states()?.len() == 32,
        "the real HAProxy has {:?}",
        firewall.server_states()
    );
    Ok(())
}
