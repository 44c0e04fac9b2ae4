//! From closed to reachable: shared addresses, TLS, rules, DNS, virtual IPs and a pair of firewalls.

mod addresses;
mod clusters;
mod dhcp;
mod dns;
mod lifecycle;
mod lockout;
mod offload;
mod pair;
mod refusals;
mod replacements;
mod rules;
mod tls;

use acceptance_tests::firewall::{Privilege, RecordType};
use std::net::{IpAddr, SocketAddr};

use super::*;

pub fn all() -> Vec<Scenario> {
    let parts = [
        clusters::all(),
        lifecycle::all(),
        offload::all(),
        rules::all(),
        lockout::all(),
        dns::all(),
        dhcp::all(),
        addresses::all(),
        pair::all(),
        replacements::all(),
        refusals::all(),
    ];
    parts.into_iter().flatten().collect()
}

const RULES: &str = "harmony_opnsense_rules";
const DNS: &str = "harmony_opnsense_dns";
const CERTIFICATE: &str = "harmony_opnsense_certificate";
const VIRTUAL_IP: &str = "harmony_opnsense_virtual_ip";
/// A client on the Internet. The factory's WAN blocks private addresses.
const STRANGER: &str = "203.0.113.9";

/// A `rule` block for TCP. `ends` is the source, the destination and the ports, each as the inside of a list.
fn rule(action: &str, interface: &str, [source, destination, ports]: [&str; 3]) -> String {
    let list = |entries: &str| json!(entries.split(',').collect::<Vec<_>>());
    format!(
        r#"rule {{;action = "{action}";interface = "{interface}";protocol = "tcp"
           source = {};destination = {};ports = {};}};"#,
        list(source),
        list(destination),
        list(ports)
    )
}

/// A `host` block of `harmony_opnsense_dns`.
fn record(name: &str, addresses: &[&str]) -> String {
    format!(
        r#"host {{;name = "{name}";addresses = {};}};"#,
        json!(addresses)
    )
}

fn virtual_ip(label: &str, address: &str, more: &str) -> String {
    let body = format!(r#"interface = "lan";address = "{address}";{more}"#);
    format!("resource \"{VIRTUAL_IP}\" \"{label}\" {{;{body};}};").replace(';', "\n")
}

/// Runs a test on a new firewall of each supported release.
fn on_each_release(cx: &Context, test: impl Fn(&Site, Release) -> Result<()> + Sync) -> Result<()> {
    let cli = cx.cli;
    each(&[Release::V25_7, Release::V26_7], |&release| {
        let options = Options {
            release,
            ..Options::default()
        };
        test(&Site::with(cli, options)?, release)
    })
}

impl Site {
    /// From now on the provider's key has only these privileges.
    fn restrict(&self, privileges: &[Privilege]) -> Result<()> {
        let client = acceptance_tests::firewall::Client {
            key: Some(self.fw.key(privileges)?),
            ..self.fw.client()
        };
        self.provider(&client.block("")).map(drop)
    }

    /// Fails unless Unbound gives exactly these records, and at once.
    fn answers_with(&self, name: &str, record_type: RecordType, records: &[&str]) -> Result<()> {
        let answer = self.fw.resolve_dns(name, record_type)?;
        ensure!(
            answer.code == "NOERROR" && answer.records == records,
            "{name} {record_type:?} is {answer:?}, not {records:?}"
        );
        Ok(())
    }

    /// Whether the active rules let a connection in on the WAN.
    fn admits(&self, source: &str, destination: &str) -> Result<bool> {
        let (source, destination): (IpAddr, SocketAddr) = (source.parse()?, destination.parse()?);
        Ok(self.fw.passes("wan", source, destination))
    }

    /// The services that the provider has reloaded since the counts were reset, in order.
    fn reloads(&self) -> Vec<String> {
        let calls = self.fw.calls().into_iter().filter(|call| call.reloads());
        calls.map(|call| call.path).collect()
    }

    /// Fails if the state, the saved plan, the trace log or the output of `runs` has one of these secrets.
    fn keeps_secret(&self, secrets: &[&str], runs: &[&Run]) -> Result<()> {
        for (place, record) in self.ws.records()? {
            ensure!(
                secrets.iter().all(|it| !record.contains(it)),
                "a secret is in {place}"
            );
        }
        runs.iter().try_for_each(|run| run.omits(secrets).map(drop))
    }
}
