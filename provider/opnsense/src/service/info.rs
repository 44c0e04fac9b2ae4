//! The constant facts about a service.

use crate::{Kind, Services};

/// The constant facts about a service.
#[derive(Debug)]
pub struct ServiceInfo {
    /// What its paths start with, after `/api/`.
    pub(crate) module: &'static str,
    /// The path of the controller that reads and writes its model.
    pub(crate) controller: &'static str,
    /// The key that wraps its whole model. Without one, its items are found by a search and saved one by one.
    pub(crate) wrapper: Option<&'static str>,
    /// Its name for people.
    pub title: &'static str,
    /// Its kinds, each before those that link to it. No two services have a kind of the same name.
    pub(crate) kinds: &'static [&'static Kind],
    /// Where a transaction's marker goes, if this can be the first service of a resource.
    pub(crate) marker: Option<MarkerPlace>,
    /// A field of its first kind, with a value that the firewall is sure to refuse.
    pub(crate) refused_value: (&'static str, &'static str),
    /// The parts of its model that hold the settings which we read.
    pub(crate) settings: &'static [&'static str],
    /// The path that puts what is saved into effect, if there is one.
    pub(crate) reload_path: Option<&'static str>,
    /// The services that the same request puts into effect too.
    pub(crate) also_reloads: Services,
    /// Whether its configuration file quotes the descriptions, so that a new mark calls for a reload.
    pub(crate) renders_marks: bool,
    /// Its process, if it has one.
    pub(crate) daemon: Option<Daemon>,
    /// The services whose items can use its own. A transaction reads those too, if it may.
    pub(crate) used_by: Services,
    /// How it gets to the peer of a pair.
    pub(crate) peer_sync: PeerSync,
    /// The privilege that an API key needs for it.
    pub(crate) privilege: &'static str,
    /// Whether it comes from a plugin, and not with OPNsense.
    pub(crate) is_plugin: bool,
    /// What to do when the firewall lacks its API.
    pub(crate) missing_advice: &'static str,
}

impl ServiceInfo {
    /// The defaults for a part of OPNsense itself that has one controller and no daemon.
    pub(crate) const fn at(controller: &'static str, peer_sync: PeerSync) -> Self {
        Self {
            module: controller,
            controller,
            wrapper: None,
            title: "",
            kinds: &[],
            marker: None,
            refused_value: ("", ""),
            settings: &[],
            reload_path: None,
            also_reloads: &[],
            renders_marks: false,
            daemon: None,
            used_by: &[],
            peer_sync,
            privilege: "",
            is_plugin: false,
            missing_advice: "The firewall is too old: upgrade to OPNsense 25.7 or newer. If it is that already, check `url`.",
        }
    }
}

/// Where a service keeps the marker of a transaction.
#[derive(Debug)]
pub(crate) enum MarkerPlace {
    /// In an item of its own, which has no effect with these fields.
    Item {
        kind: &'static Kind,
        fields: &'static [(&'static str, &'static str)],
    },
    /// At the end of the description of the resource's only item, because any further item would have an effect. A
    /// snapshot shows each such marker as an item of this kind.
    Description(&'static Kind),
}

/// The process of a service.
#[derive(Debug)]
pub(crate) struct Daemon {
    /// The setting that turns it on.
    pub enable_setting: &'static str,
    /// What a change does while it is turned off.
    pub when_disabled: WhenDisabled,
    /// The settings that a rollback puts back only after its reload, because that reload needs them.
    pub restored_last: &'static [&'static str],
}

/// What a change does to a service that is turned off.
#[derive(Debug, PartialEq)]
pub enum WhenDisabled {
    /// The change turns the service on, and a disabled service is drift.
    Enable,
    /// The change only saves its items, and the user gets this warning.
    Warn(&'static str),
}

/// A service's names in the settings of a high-availability pair.
#[derive(Debug)]
pub(crate) struct PeerSync {
    /// Its entry in the list of what is synchronized.
    pub item: &'static str,
    /// The label of that entry in the GUI.
    pub label: &'static str,
    /// The service to restart on the peer.
    pub restart: &'static str,
}

impl PeerSync {
    /// The peer's packet filter, whose restart interrupts nothing.
    pub const FILTER: &str = "pf";

    /// For what has no daemon to restart. The API syncs only on the way to a restart.
    pub const fn without_daemon(item: &'static str, label: &'static str) -> Self {
        Self {
            item,
            label,
            restart: Self::FILTER,
        }
    }
}

/// The service that a request's path leads to, with or without `/api/`.
pub(crate) fn at_path(path: &str) -> Option<&'static ServiceInfo> {
    let path = path.trim_start_matches("/api/");
    let mut services = crate::SERVICES.iter().map(|service| service.info());
    services.find(|service| path.starts_with(&format!("{}/", service.module)))
}
