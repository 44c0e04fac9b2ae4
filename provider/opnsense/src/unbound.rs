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

    /// Unbound would answer with both addresses, or ask both servers, in turn. An equal item does no harm.
    fn item_conflicts(&self, pair: &ItemPair<'_>) -> Vec<Conflict> {
        let (ours, theirs) = (pair.desired_item, pair.other);
        let is_same = |field| ours.get(field).eq_ignore_ascii_case(theirs.get(field));
        let address = theirs.get("server").parse::<IpAddr>().ok();
        let has_same_address = ours.get("server").parse().ok() == address;
        if theirs.get("enabled") != "1" {
            return Vec::new();
        }
        // A record at a wildcard's own domain is part of the wildcard's answer.
        let name = joined(ours.get("hostname"), ours.get("domain"));
        let is_same_name =
            name.trim_start_matches("*.") == name_of(theirs).trim_start_matches("*.");
        if pair.is_of(&OVERRIDE) && is_same_name && is_same("rr") && !has_same_address {
            let what = format!(
                "The name {name}, with the address {},",
                theirs.get("server")
            );
            return vec![Conflict::new("", what)];
        }
        let has_same_port =
            server_of(theirs).is_some_and(|it| it.port().to_string() == ours.get("port"));
        if pair.is_of(&FORWARD)
            && is_same("domain")
            && !(has_same_address && has_same_port && is_same("type"))
        {
            return vec![Conflict::new(
                "",
                format!("The domain {}", ours.get("domain")),
            )];
        }
        Vec::new()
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
