//! The conditions and rules that pick a backend by the host name that a client asks for.

use super::{ACTION, CONDITION, item};
use crate::names::HostPattern;
use crate::{DesiredItem, Item, Snapshot};

/// Where a frontend finds the host name.
#[derive(Clone, Copy, PartialEq)]
pub enum HostSource {
    /// In the `Host` header.
    Header,
    /// In the handshake of a TLS connection that it passes through.
    PassedSni,
    /// In the handshake of a TLS connection that it ends.
    OffloadedSni,
}

/// A rule that is one line of `haproxy.conf`. Versions 4 and 5 of the plugin spell all other types differently.
pub fn custom_rule(owner: &str, path: &[&str], line: &str) -> DesiredItem {
    item(&ACTION, owner, path)
        .with("enabled", 1)
        .with("type", "custom")
        .with("custom", line)
        .linking("linkedAcls", [])
}

/// The rules without which HAProxy would pick a backend before the client has said which name it wants.
pub fn wait_for_sni(owner: &str, name: &str) -> [DesiredItem; 2] {
    let accept = "tcp-request content accept if { req.ssl_hello_type 1 }";
    [
        custom_rule(owner, &[name, "delay"], "tcp-request inspect-delay 5s"),
        custom_rule(owner, &[name, "accept"], accept),
    ]
}

/// The condition, and the rule, that send one host to `backend`.
pub fn route(
    owner: &str,
    path: &[&str],
    (source, host): (HostSource, &HostPattern),
    backend: &DesiredItem,
) -> [DesiredItem; 2] {
    let (method, text) = match host.is_wildcard {
        true => ("end", format!(".{}", host.name)),
        false => ("str", host.name.clone()),
    };
    // The plugin's own conditions miss a Host with a port, and compare an offloaded name with its case.
    let sample = match source {
        HostSource::Header => "req.hdr(host),field(1,:)",
        HostSource::PassedSni => "req.ssl_sni",
        HostSource::OffloadedSni => "ssl_fc_sni",
    };
    let condition = item(&CONDITION, owner, path)
        .with("expression", "custom_acl")
        .with("custom_acl", format!("{sample} -i -m {method} {text}"))
        .with_flag("negate", false);
    let rule = item(&ACTION, owner, path)
        .with("enabled", 1)
        .with("type", "use_backend")
        .with("testType", "if")
        .linking("linkedAcls", [&condition])
        .linking("use_backend", [backend]);
    [condition, rule]
}

/// Whether a rule picks a backend.
pub(crate) fn is_routing(rule: &Item) -> bool {
    rule.get("type") == "use_backend"
}

/// The host of a rule that [`route`] has made.
pub fn routed_host(snapshot: &Snapshot, rule: &Item) -> Option<HostPattern> {
    let condition = snapshot.find(rule.get("linkedAcls"))?;
    let (_, text) = condition.get("custom_acl").rsplit_once(' ')?;
    match text.starts_with('.') {
        true => format!("*{text}").parse().ok(),
        false => text.parse().ok(),
    }
}
