//! The primary's side of an HA pair. It reaches its peer in memory, and opens no connection.

use std::sync::{Arc, Mutex};

use anyhow::Result;
use serde_json::{Value, json};

use super::Service;
use super::config::Config;
use super::front::Front;
use super::machine::Machine;
use super::model::Item;
use crate::lock;

/// The peer, or else what the API answers.
fn reach(machine: &Machine, down: bool) -> Result<Arc<Front>, Value> {
    let url = machine.config[Service::HaSync]
        .settings
        .get("synchronizetoip");
    let authority = url.trim_start_matches("https://").trim_end_matches('/');
    let (host, port) = authority.rsplit_once(':').unwrap_or((authority, "443"));
    let message = format!(
        "fetch error. remote host down? (Failed to connect to {host} port {port} after 0 ms: Couldn't connect to server)"
    );
    match machine.peer.upgrade() {
        _ if url.is_empty() => Err(json!({ "response": false })),
        Some(peer) if !down => Ok(peer),
        _ => Err(json!({ "status": "error", "message": message })),
    }
}

pub fn version(shared: &Mutex<Machine>) -> Value {
    let machine = lock(shared);
    let (peer, own) = (
        reach(&machine, machine.quirks.peer_down),
        machine.config.release,
    );
    drop(machine);
    peer.map_or_else(
        |answer| answer,
        |peer| {
            let version = lock(&peer.machine).config.release.version();
            json!({ "response": {
            "base": { "version": version }, "kernel": { "version": version },
            "firmware": { "version": version, "_my_version": own.version() },
        } })
        },
    )
}

/// Pushes every selected section, whatever the service, and then restarts that on the peer.
pub fn restart(shared: &Mutex<Machine>, name: &str) -> Result<Value> {
    let machine = lock(shared);
    let down = machine.quirks.peer_down || machine.quirks.peer_fails_after_probe;
    let (peer, config) = (reach(&machine, down), machine.config.clone());
    drop(machine);
    let peer = match peer {
        Ok(peer) => peer,
        Err(answer) if answer["response"] == false => {
            return Ok(json!({ "response": false, "status": "ok" }));
        }
        Err(answer) => return Ok(answer),
    };
    let mut peer = lock(&peer.machine);
    push(&config, &mut peer)?;
    let service = match name {
        "pf" => Some(Service::Alias),
        _ => [Service::Haproxy, Service::Dnsmasq, Service::Unbound]
            .into_iter()
            .find(|service| service.name() == name),
    };
    // Only an enabled service is registered.
    let response = match service.filter(|service| name == "pf" || peer.config[*service].enabled()) {
        Some(service) => {
            peer.stop(service);
            peer.reconfigure(service)?;
            format!("Service `{name}' has been restarted.")
        }
        None => format!("Could not restart unknown service `{name}'"),
    };
    Ok(json!({ "response": response, "status": "ok" }))
}

fn push(config: &Config, peer: &mut Machine) -> Result<()> {
    let selected: Vec<_> = config[Service::HaSync].settings.list("syncitems").collect();
    if selected.is_empty() {
        return Ok(());
    }
    for model in config
        .models()
        .filter(|model| selected.contains(&model.schema.directives.word("sync")))
    {
        let (service, gui_certificates) = (
            model.service,
            [
                config.gui_certificate.clone(),
                peer.config.gui_certificate.clone(),
            ],
        );
        let shared = |item: &Item| {
            !item.on("nosync")
                && (service != Service::VirtualIp || !item.get("vhid").is_empty())
                && !gui_certificates
                    .iter()
                    .any(|refid| refid == item.get("refid"))
        };
        let theirs = &mut peer.config[service];
        theirs.settings = model.settings.clone();
        for kind in &model.schema.kinds {
            let mut pushed: Vec<_> = model
                .items(kind.name)
                .iter()
                .filter(|item| shared(item))
                .cloned()
                .collect();
            let replaced: Vec<_> = theirs
                .items_mut(kind.name)
                .extract_if(.., |item| shared(item))
                .collect();
            if service == Service::VirtualIp {
                peer.network
                    .interfaces
                    .retired
                    .extend(replaced.iter().map(|vip| vip.get("subnet").to_owned()));
                for vip in &mut pushed {
                    vip.set(
                        "advskew",
                        (vip.get("advskew").parse::<u32>()? + 100)
                            .min(254)
                            .to_string(),
                    );
                }
            }
            theirs.items_mut(kind.name).extend(pushed);
        }
        peer.config.derive(service);
        if service == Service::VirtualIp {
            peer.reconfigure(service)?;
        }
    }
    peer.reconfigure(Service::Alias)
}
