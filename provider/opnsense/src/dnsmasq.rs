//! dnsmasq's model.

mod conflicts;

pub use conflicts::are_on_one_network;

use crate::service::{Conflict, Daemon, ItemPair, MarkerPlace, PeerSync, Progress};
use crate::transaction::Failure;
use crate::unbound::FORWARD;
use crate::{
    DesiredItem, DesiredState, Fields, Kind, Service, ServiceInfo, Snapshot, WhenDisabled,
};
use async_trait::async_trait;

/// The DNS and DHCP server that comes with OPNsense.
pub const DNSMASQ: &dyn Service = &Dnsmasq;

#[derive(Debug)]
struct Dnsmasq;

const INFO: ServiceInfo = ServiceInfo {
    module: "dnsmasq",
    wrapper: Some("dnsmasq"),
    title: "dnsmasq",
    kinds: &[&TAG, &RANGE, &HOST, &OPTION, &BOOT],
    marker: Some(MarkerPlace::Item {
        kind: &TAG,
        fields: &[],
    }),
    refused_value: ("tag", ""),
    settings: &["enable", "port", "interface", "dhcp"],
    reload_path: Some("dnsmasq/service/reconfigure"),
    daemon: Some(Daemon {
        enable_setting: "enable",
        when_disabled: WhenDisabled::Warn(
            "The entries are saved, but nothing serves them. harmony does not turn dnsmasq on, since another DHCP server \
             may be running. Enable it under Services > Dnsmasq DNS & DHCP.",
        ),
        restored_last: &[],
    }),
    privilege: "\"Services: Dnsmasq DNS/DHCP: Settings\" (page-services-dnsforwarder)",
    ..ServiceInfo::at(
        "dnsmasq/settings",
        PeerSync {
            item: "dnsforwarder",
            label: "Dnsmasq DNS/DHCP",
            restart: "dnsmasq",
        },
    )
};

/// The port on which dnsmasq answers behind Unbound, from the factory since 26.1.
pub const PORT_BEHIND_UNBOUND: u16 = 53053;

/// The addresses that DHCP gives out on one network.
pub const RANGE: Kind = Kind {
    name: "range",
    route: "Range",
    path: &["dhcp_ranges"],
    identity: &["start_addr"],
    links: &["set_tag"],
    ..Kind::of(DNSMASQ)
};

/// A label that rules put on a DHCP client.
pub const TAG: Kind = Kind {
    name: "tag",
    route: "Tag",
    path: &["dhcp_tags"],
    mark: "tag",
    mark_is_name: true,
    identity: &["tag"],
    ..Kind::of(DNSMASQ)
};

/// A DHCP reservation, a DNS name, or both.
pub const HOST: Kind = Kind {
    name: "host",
    route: "Host",
    path: &["hosts"],
    mark: "descr",
    identity: &["host", "hwaddr", "domain", "ip"],
    links: &["set_tag"],
    optional_fields: &["comments"],
    unordered_fields: &["hwaddr", "aliases"],
    reset_fields: &[("set_tag", "")],
    delete_first: true,
    ..Kind::of(DNSMASQ)
};

/// A DHCP option to send or to match.
pub const OPTION: Kind = Kind {
    name: "option",
    route: "Option",
    path: &["dhcp_options"],
    identity: &["option", "value"],
    links: &["set_tag", "tag"],
    delete_first: true,
    ..Kind::of(DNSMASQ)
};

/// A boot file for the clients with some tags. Of those that match, the last one wins.
pub const BOOT: Kind = Kind {
    name: "boot",
    route: "Boot",
    path: &["dhcp_boot"],
    identity: &["filename", "interface"],
    links: &["tag"],
    delete_first: true,
    ..Kind::of(DNSMASQ)
};

#[async_trait]
impl Service for Dnsmasq {
    fn info(&self) -> &'static ServiceInfo {
        &INFO
    }

    /// dnsmasq ignores a range on an interface that its list lacks, and answers no DNS query while its port is 0.
    fn required_settings(&self, items: &[&DesiredItem], snapshot: &Snapshot) -> Fields {
        let mut settings = Fields::new();
        let listed = snapshot.setting(self, "interface").unwrap_or_default();
        let mut interfaces: Vec<_> = listed.split_terminator(',').collect();
        for range in items.iter().filter(|item| item.kind == &RANGE) {
            // An empty list stands for all interfaces.
            if !listed.is_empty() && !interfaces.contains(&range.get("interface")) {
                interfaces.push(range.get("interface"));
                interfaces.sort_unstable();
                settings.insert("interface".to_owned(), interfaces.join(","));
            }
        }
        let is_forwarded_to = items.iter().any(|item| item.kind == &FORWARD);
        if is_forwarded_to && snapshot.setting(self, "port") == Some("0") {
            settings.insert("port".to_owned(), PORT_BEHIND_UNBOUND.to_string());
        }
        settings
    }

    fn explain_settings(&self, settings: &Fields) -> String {
        let explain = |(setting, value): (&String, &String)| match &**setting {
            "port" => {
                format!("So that Unbound can ask it, dnsmasq now answers DNS on port {value}.")
            }
            _ => format!("So that it serves the ranges, dnsmasq now listens on {value}."),
        };
        Vec::from_iter(settings.iter().map(explain)).join(" ") + " A destroy leaves this as it is."
    }

    /// Behind Unbound, dnsmasq gets only the domains that are forwarded to it, and its own resolver is Unbound. So a
    /// query that it cannot answer would go round in a loop, unless the domain is `local`.
    fn initial_fields(&self, item: &DesiredItem, _: &DesiredState, snapshot: &Snapshot) -> Fields {
        let is_behind_unbound = !matches!(snapshot.setting(self, "port"), Some("" | "53"));
        let is_local = item.kind == &HOST && !item.get("domain").is_empty() && is_behind_unbound;
        Fields::from_iter(is_local.then(|| ("local".to_owned(), "1".to_owned())))
    }

    fn firewall_conflict(
        &self,
        wanted: &DesiredItem,
        snapshot: &Snapshot,
        _: &crate::Firewall,
    ) -> Option<Conflict> {
        let excluded = snapshot.setting(self, "dhcp.no_interface")?;
        let interface = wanted.get("interface");
        let why = format!(
            "DHCP is turned off on {interface}. Take it out of \"Interface [no DHCP]\" under Services > Dnsmasq DNS & DHCP."
        );
        let is_excluded = wanted.kind == &RANGE && excluded.split(',').any(|it| it == interface);
        is_excluded.then(|| Conflict::new("interface", why))
    }

    fn item_conflicts(&self, pair: &ItemPair<'_>) -> Vec<Conflict> {
        conflicts::between(pair)
    }

    /// dnsmasq starts with a range that lies on none of the interface's networks, and never gives it out.
    async fn refuse_harm(&self, progress: &Progress<'_>) -> Result<(), Failure> {
        for range in progress.projected(&[&RANGE]) {
            let (name, start) = (
                range.item.get("interface"),
                range.item.get("start_addr").parse(),
            );
            if range.changed_by.is_none() {
                continue;
            }
            let Some(interfaces) = progress.interfaces_if_allowed().await? else {
                return Ok(());
            };
            if let Some(why) = interfaces.why_unknown(name) {
                return Err(range.refusal("interface", why + "."));
            }
            // With a mask, it may be for a network behind a DHCP relay.
            let (Ok(start), "") = (start, range.item.get("subnet_mask")) else {
                continue;
            };
            let end = range.item.get("end_addr").parse().unwrap_or(start);
            let Some(interface) = interfaces.named(name) else {
                continue;
            };
            let ends: [std::net::IpAddr; 2] = [start, end];
            if !interface
                .networks()
                .any(|it| ends.iter().all(|end| it.contains(end)))
            {
                let networks = Vec::from_iter(interface.networks().map(|it| it.to_string()));
                let why = format!(
                    "The range from {start} to {end} is not on a network of {name}, which has [{}]. For a network behind \
                     a DHCP relay, give that in `network`.",
                    networks.join(", ")
                );
                return Err(range.refusal("", why));
            }
        }
        Ok(())
    }

    fn why_stopped(&self, _progress: &Progress<'_>) -> String {
        "Its log is under Services > Dnsmasq DNS & DHCP. Another DHCP or DNS server may hold its port.".to_owned()
    }
}
