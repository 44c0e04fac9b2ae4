//! Unbound's host overrides and forwards.

mod startup;

use crate::dnsmasq::{DNSMASQ, PORT_BEHIND_UNBOUND};
use crate::names::HostPattern;
use crate::service::{Conflict, Daemon, ItemPair, MarkerPlace, PeerSync, Progress};
use crate::transaction::Failure;
use crate::{DesiredItem, Firewall, Item, Kind, Service, ServiceInfo, Snapshot, WhenDisabled};
use async_trait::async_trait;
use std::net::{IpAddr, SocketAddr};

/// The resolver that comes with OPNsense.
pub const UNBOUND: &dyn Service = &Unbound;

#[derive(Debug)]
struct Unbound;

const INFO: ServiceInfo = ServiceInfo {
    module: "unbound",
    wrapper: Some("unbound"),
    title: "Unbound",
    kinds: &[&OVERRIDE, &OVERRIDE_ALIAS, &FORWARD],
    marker: Some(MarkerPlace::Item {
        kind: &OVERRIDE,
        fields: &[
            ("enabled", "0"),
            ("hostname", "harmony-applying"),
            ("domain", "invalid"),
            ("server", "127.0.0.1"),
        ],
    }),
    refused_value: ("domain", ""),
    settings: &["general"],
    reload_path: Some("unbound/service/reconfigure"),
    daemon: Some(Daemon {
        enable_setting: "general.enabled",
        when_disabled: WhenDisabled::Warn(
            "The records are saved, but nothing serves them. harmony does not turn Unbound on, since another DNS server \
             may be running. Enable it under Services > Unbound DNS > General.",
        ),
        restored_last: &[],
    }),
    privilege: "\"Services: Unbound\" (page-services-unbound)",
    ..ServiceInfo::at(
        "unbound/settings",
        PeerSync {
            item: "dnsresolver",
            label: "Unbound DNS",
            restart: "unbound",
        },
    )
};

/// A "host override": one record.
pub const OVERRIDE: Kind = Kind {
    name: "override",
    route: "HostOverride",
    wrapper: Some("host"),
    path: &["hosts", "host"],
    identity: &["hostname", "domain", "server"],
    optional_fields: &["addptr"],
    // Before 26.1.3 an address has the name of its first override, so the order matters.
    delete_first: true,
    // The field only mirrors the override's aliases, and saving it would rewrite those.
    after_read: |fields| drop(fields.remove("aliases")),
    ..Kind::of(UNBOUND)
};

/// A further name of an override. We make none, but they count when Unbound starts, and go with their override.
const OVERRIDE_ALIAS: Kind = Kind {
    name: "override_alias",
    route: "HostAlias",
    wrapper: Some("alias"),
    path: &["aliases", "alias"],
    identity: &["hostname", "domain"],
    links: &["host"],
    ..Kind::of(UNBOUND)
};

/// One server to which a domain's queries go.
pub const FORWARD: Kind = Kind {
    name: "forward",
    route: "Forward",
    wrapper: Some("dot"),
    path: &["dots", "dot"],
    identity: &["domain", "server"],
    ..Kind::of(UNBOUND)
};

/// The A or AAAA record of a name. `has_reverse` makes it the name of the address too.
pub fn record(host: &HostPattern, address: IpAddr, has_reverse: bool) -> DesiredItem {
    // The domain field takes no underscore, and the host name may have dots.
    let first_label_ends = host.name.rfind('_').unwrap_or_default();
    let dot = host.name[first_label_ends..]
        .find('.')
        .map(|at| at + first_label_ends);
    let (hostname, domain) = match dot {
        _ if host.is_wildcard => ("*", &*host.name),
        Some(dot) => (&host.name[..dot], &host.name[dot + 1..]),
        None => ("", &*host.name),
    };
    DesiredItem::new(&OVERRIDE, &[&host.to_string(), &address.to_string()])
        .with_flag("enabled", true)
        .with("hostname", hostname)
        .with("domain", domain)
        .with("rr", if address.is_ipv4() { "A" } else { "AAAA" })
        .with("server", address)
        .with_flag("addptr", has_reverse && !host.is_wildcard)
}

/// The forward of a domain to one server. The type must be given, since a whole-model `set` would make it TLS.
pub fn forward(domain: &str, server: SocketAddr) -> DesiredItem {
    DesiredItem::new(&FORWARD, &[domain, &server.to_string()])
        .with_flag("enabled", true)
        .with("type", "forward")
        .with("domain", domain)
        .with("server", server.ip())
        .with("port", server.port())
}

fn joined(hostname: &str, domain: &str) -> String {
    let name = format!("{hostname}.{domain}");
    name.trim_matches('.').to_lowercase()
}

/// The name of an override, with `*.` before a wildcard's.
pub fn name_of(item: &Item) -> String {
    joined(item.get("hostname"), item.get("domain"))
}

/// The server of a forward.
pub fn server_of(forward: &Item) -> Option<SocketAddr> {
    let port = forward.get("port").parse().unwrap_or(53);
    Some((forward.get("server").parse::<IpAddr>().ok()?, port).into())
}

/// Whether both are records of one name and type, or forwards of one domain.
fn has_same_subject(ours: &DesiredItem, theirs: &Item) -> bool {
    let is_same = |field| ours.get(field).eq_ignore_ascii_case(theirs.get(field));
    if ours.kind != theirs.kind {
        return false;
    }
    if ours.kind == &FORWARD {
        return is_same("domain");
    }
    // A record at a wildcard's own domain is part of the wildcard's answer.
    let name = joined(ours.get("hostname"), ours.get("domain"));
    name.trim_start_matches("*.") == name_of(theirs).trim_start_matches("*.") && is_same("rr")
}

/// Whether two records have the same address, or two forwards ask the same server in the same way.
fn has_same_server(ours: &DesiredItem, theirs: &Item) -> bool {
    let has_same_port =
        || server_of(theirs).is_some_and(|it| it.port().to_string() == ours.get("port"));
    ours.get("server").parse::<IpAddr>().ok() == theirs.get("server").parse().ok()
        && (ours.kind != &FORWARD || has_same_port() && ours.get("type") == theirs.get("type"))
}

#[async_trait]
impl Service for Unbound {
    fn info(&self) -> &'static ServiceInfo {
        &INFO
    }

    /// A forward to the firewall itself must not lead back to Unbound. If the resource also has dnsmasq's entries, it
    /// must lead to dnsmasq.
    fn firewall_conflict(
        &self,
        wanted: &DesiredItem,
        snapshot: &Snapshot,
        _: &Firewall,
    ) -> Option<Conflict> {
        let server: IpAddr = wanted.get("server").parse().ok()?;
        if wanted.kind != &FORWARD || !server.is_loopback() {
            return None;
        }
        let port = wanted.get("port");
        if snapshot.setting(self, "general.port") == Some(port) {
            let why = format!(
                "Unbound itself listens on port {port}, so every query would go round in a loop."
            );
            return Some(Conflict::new("port", why));
        }
        let dnsmasq = snapshot.setting(DNSMASQ, "port")?;
        let is_missed =
            port == PORT_BEHIND_UNBOUND.to_string() && dnsmasq != "0" && dnsmasq != port;
        let why = format!(
            "dnsmasq does not listen on port {port}, to which this forwards. Set that port under Services > Dnsmasq DNS & \
             DHCP > General."
        );
        is_missed.then(|| Conflict::new("port", why))
    }

    /// Unbound would answer with both addresses, or ask both servers, in turn. An item that equals one of the resource's
    /// does no harm.
    fn item_conflicts(&self, pair: &ItemPair<'_>) -> Vec<Conflict> {
        let (ours, theirs) = (pair.desired_item, pair.other);
        let is_equal =
            |it: &DesiredItem| has_same_subject(it, theirs) && has_same_server(it, theirs);
        if theirs.get("enabled") != "1"
            || !has_same_subject(ours, theirs)
            || pair.desired.items.iter().any(is_equal)
        {
            return Vec::new();
        }
        let what = if pair.is_of(&FORWARD) {
            format!("The domain {}", ours.get("domain"))
        } else {
            let name = joined(ours.get("hostname"), ours.get("domain"));
            format!(
                "The name {name}, with the address {},",
                theirs.get("server")
            )
        };
        vec![Conflict::new("", what)]
    }

    async fn refuse_harm(&self, progress: &Progress<'_>) -> Result<(), Failure> {
        startup::refuse_fatal_records(progress).await
    }

    fn why_stopped(&self, _: &Progress<'_>) -> String {
        "Its log is under Services > Unbound DNS. It does not start with a wildcard on the firewall's own domain, or \
         above a name that it registers from DHCP."
            .to_owned()
    }
}
