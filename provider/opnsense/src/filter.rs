//! The packet filter: its aliases, rules and port forwards. They are three models, and one reload activates them all.

mod aliases;
mod connection;
mod forwarded_binds;
mod lockout;
mod rule;
mod shadow;
mod unknown_names;

pub(crate) use forwarded_binds::forwarded_binds;
pub(crate) use lockout::refuse as refuse_lockout;
pub use rule::{PortRange, port_range};
pub(crate) use shadow::shadowed;
pub use shadow::shadowed_among;
pub(crate) use unknown_names::why_name_is_unknown;

use crate::model::Switch;
use crate::service::{Conflict, ItemPair, MarkerPlace, PeerSync, Progress};
use crate::transaction::Failure;
use crate::{DesiredItem, DesiredState, Fields, Item, Kind, Service, ServiceInfo, Snapshot};
use async_trait::async_trait;

/// Firewall > Aliases.
pub const ALIASES: &dyn Service = &Aliases;
/// Firewall > Rules, as far as the API has them.
pub const FILTER: &dyn Service = &Filter;
/// Firewall > NAT > Destination NAT.
pub const PORT_FORWARDS: &dyn Service = &PortForwards;

#[derive(Debug)]
struct Aliases;
#[derive(Debug)]
struct Filter;
#[derive(Debug)]
struct PortForwards;

/// Where a rule goes whose resource gives it no place: after those of `harmony_opnsense_rules`, so that they can block.
const DEFAULT_SEQUENCE: u32 = 200_000;

const ALIASES_INFO: ServiceInfo = ServiceInfo {
    wrapper: Some("alias"),
    title: "Firewall aliases",
    kinds: &[&ALIAS],
    refused_value: ("name", ""),
    reload_path: Some("firewall/alias/reconfigure"),
    also_reloads: &[FILTER, PORT_FORWARDS],
    used_by: &[PORT_FORWARDS],
    privilege: "\"Firewall: Alias: Edit\" (page-firewall-alias-edit)",
    ..ServiceInfo::at(
        "firewall/alias",
        PeerSync::without_daemon("aliases", "Aliases"),
    )
};

const FILTER_INFO: ServiceInfo = ServiceInfo {
    wrapper: Some("filter"),
    title: "Firewall rules",
    kinds: &[&RULE],
    // It matches no packet even if someone enables it.
    marker: Some(MarkerPlace::Item {
        kind: &RULE,
        fields: &[
            ("enabled", "0"),
            ("action", "block"),
            ("source_net", "255.255.255.255"),
            ("destination_net", "255.255.255.255"),
            ("sequence", "1"),
        ],
    }),
    refused_value: ("sequence", "0"),
    reload_path: Some("firewall/filter/apply"),
    also_reloads: &[PORT_FORWARDS],
    privilege: "\"Firewall: Rules [new]\", before 26.1 \"Firewall: Automation: Filter\" (page-filter-api)",
    ..ServiceInfo::at(
        "firewall/filter",
        PeerSync::without_daemon("rules", "Firewall Rules"),
    )
};

const PORT_FORWARDS_INFO: ServiceInfo = ServiceInfo {
    wrapper: Some("DNat"),
    title: "Port forwards",
    kinds: &[&PORT_FORWARD],
    refused_value: ("sequence", "0"),
    reload_path: Some("firewall/d_nat/apply"),
    privilege: "\"Firewall: NAT: Destination NAT\" (page-firewall-nat-portforward-edit)",
    missing_advice: "Port forwards have an API only from OPNsense 26.1. Upgrade, or take out the `port_forward` blocks and \
        make the forwards in the GUI.",
    ..ServiceInfo::at("firewall/d_nat", PeerSync::without_daemon("nat", "NAT"))
};

/// A named list of addresses or ports. Its `content` is a list with commas, like any other.
pub const ALIAS: Kind = Kind {
    name: "alias",
    route: "Item",
    path: &["aliases", "alias"],
    unordered_fields: &["content"],
    secret_field: Some("password"),
    after_read: |fields| {
        let counters = ["current_items", "last_updated", "eval_", "in_", "out_"];
        fields.retain(|field, _| !counters.iter().any(|start| field.starts_with(start)));
    },
    before_write: |fields| {
        if let Some(content) = fields.get_mut("content") {
            *content = content.replace(',', "\n");
        }
    },
    ..Kind::of(ALIASES)
};

/// A filter rule. The API's defaults pass everything, so a field that it ignored would open the firewall.
pub const RULE: Kind = Kind {
    name: "rule",
    route: "Rule",
    path: &["rules", "rule"],
    identity: &["description"],
    after_read: |fields| {
        fields.retain(|field, _| {
            !["sort_order", "prio_group"].contains(&&**field) && !field.starts_with("audit")
        })
    },
    switch: Some(Switch::ENABLED),
    ..Kind::of(FILTER)
};

/// A destination NAT rule. One whose port the API ignored would forward every port.
pub const PORT_FORWARD: Kind = Kind {
    name: "port_forward",
    route: "Rule",
    wrapper: Some("rule"),
    path: &["rule"],
    mark: "descr",
    identity: &["descr"],
    after_read: |fields| {
        let computed = [
            "created.",
            "updated.",
            "audit",
            "source.address",
            "destination.address",
            "categories",
        ];
        fields.retain(|field, _| !computed.iter().any(|start| field.starts_with(start)));
    },
    switch: Some(Switch {
        field: "disabled",
        on: "0",
        off: "1",
    }),
    ..Kind::of(PORT_FORWARDS)
};

/// An enabled rule for incoming packets, with every field that decides what it matches. The caller sets `action`,
/// `interface`, `ipprotocol`, `protocol`, `source_net`, `destination_net` and `destination_port`.
pub fn rule(path: &[&str]) -> DesiredItem {
    let unconditional = |item: DesiredItem, field| item.with(field, "");
    (rule::CONDITIONS
        .into_iter()
        .fold(DesiredItem::new(&RULE, path), unconditional))
    .with_flag("enabled", true)
    .with_flag("quick", true)
    .with("direction", "in")
    .with_flag("interfacenot", false)
    .with_flag("source_not", false)
    .with_flag("destination_not", false)
}

#[async_trait]
impl Service for Aliases {
    fn info(&self) -> &'static ServiceInfo {
        &ALIASES_INFO
    }

    fn item_conflicts(&self, pair: &ItemPair<'_>) -> Vec<Conflict> {
        let name = pair.desired_item.get("name");
        let is_held = pair.other.get("name") == name;
        Vec::from_iter(is_held.then(|| Conflict::new("name", format!("The name {name}"))))
    }

    fn deletion_groups<'a>(&self, items: Vec<&'a Item>) -> Vec<Vec<&'a Item>> {
        aliases::users_first(items)
    }

    async fn refuse_harm(&self, progress: &Progress<'_>) -> Result<(), Failure> {
        aliases::refuse_dangling(progress)
    }
}

#[async_trait]
impl Service for Filter {
    fn info(&self) -> &'static ServiceInfo {
        &FILTER_INFO
    }

    fn initial_fields(&self, _: &DesiredItem, _: &DesiredState, _: &Snapshot) -> Fields {
        Fields::from([("sequence".to_owned(), DEFAULT_SEQUENCE.to_string())])
    }
}

#[async_trait]
impl Service for PortForwards {
    fn info(&self) -> &'static ServiceInfo {
        &PORT_FORWARDS_INFO
    }

    fn item_conflicts(&self, pair: &ItemPair<'_>) -> Vec<Conflict> {
        let (ours, theirs) = (pair.desired_item, pair.other);
        let what = || {
            format!(
                "Port {} of {}",
                ours.get("destination.port"),
                ours.get("destination.network")
            )
        };
        Vec::from_iter(shadow::forwards_collide(ours, theirs).then(|| Conflict::new("", what())))
    }
}
