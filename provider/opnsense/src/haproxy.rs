//! The HAProxy plugin, and what cannot go together in it.

mod address;
mod binds;
mod certificates;
mod deployment;
mod kinds;
pub mod routing;
mod sections;
pub mod shared;

pub use address::{BadAddress, Bind, Endpoint, Node};
pub use kinds::*;
pub(crate) use routing::is_routing;

use crate::service::{Conflict, Daemon, ItemPair, MarkerPlace, PeerSync, Progress, TestFailure};
use crate::transaction::Failure;
use crate::{
    DesiredItem, ErrorKind, Fields, Firewall, Item, Mark, Service, ServiceInfo, Session, Snapshot,
    WhenDisabled,
};
use async_trait::async_trait;
use serde_json::Value as Json;
use std::net::IpAddr;

/// The plugin `os-haproxy`.
pub const HAPROXY: &dyn Service = &Haproxy;

#[derive(Debug)]
struct Haproxy;

const INFO: ServiceInfo = ServiceInfo {
    module: "haproxy",
    wrapper: Some("haproxy"),
    title: "HAProxy",
    kinds: &[&SERVER, &CHECK, &BACKEND, &CONDITION, &ACTION, &FRONTEND],
    marker: Some(MarkerPlace::Item {
        kind: &CHECK,
        fields: &[],
    }),
    refused_value: ("name", ""),
    settings: &["general"],
    reload_path: Some("haproxy/service/reconfigure"),
    renders_marks: true,
    daemon: Some(Daemon {
        enable_setting: ENABLED,
        when_disabled: WhenDisabled::Enable,
        // Without a graceful stop, a rollback's reload would close everyone's connections.
        restored_last: &[GRACEFUL],
    }),
    privilege: "\"Services: HAProxy\" (page-services-haproxy)",
    is_plugin: true,
    missing_advice: "Install the plugin os-haproxy under System > Firmware > Plugins. If it is there, check `url`.",
    ..ServiceInfo::at(
        "haproxy/settings",
        PeerSync {
            item: "haproxy",
            label: "HAProxy Load Balancer",
            restart: "haproxy",
        },
    )
};

const ENABLED: &str = "general.enabled";
const GRACEFUL: &str = "general.gracefulStop";
/// The setting for how long the old process keeps its connections after a reload.
const HARD_STOP: &str = "general.hardStopAfter";

fn binds(desired_item: &DesiredItem) -> impl Iterator<Item = Bind> {
    desired_item
        .get("bind")
        .split(',')
        .filter_map(|bind| bind.parse().ok())
}

/// Whether a frontend is enabled, and names this address in a bind.
pub(crate) fn listens_on(frontend: &Item, address: IpAddr) -> bool {
    let mut binds = frontend.list("bind");
    frontend.get("enabled") == "1" && binds.any(|bind| address::host_of(bind) == Some(address))
}

const REDIRECT_ADVICE: &str = "Even after it has moved, the web GUI holds port 80 until its HTTP redirect is disabled, \
    under System > Settings > Administration.";
const GUI_ADVICE: &str = "The web GUI listens on port 443 of all the firewall's addresses, and on 80 to redirect. Under \
    System > Settings > Administration, give it another TCP port and disable its HTTP redirect; then change `url`.";

#[async_trait]
impl Service for Haproxy {
    fn info(&self) -> &'static ServiceInfo {
        &INFO
    }

    fn required_settings(&self, items: &[&DesiredItem], snapshot: &Snapshot) -> Fields {
        let must_enable = !items.is_empty() && !snapshot.is_enabled(self);
        Fields::from_iter(must_enable.then(|| (ENABLED.to_owned(), "1".to_owned())))
    }

    /// The settings that make a reload drop no connection.
    ///
    /// `seamlessReload` is left alone: the first reload after turning it on asks the old process for sockets that it was
    /// not started to give.
    fn reload_settings(&self, snapshot: &Snapshot) -> Fields {
        // From the factory, a reload closes the old process's connections after a minute. Any other value is someone's choice.
        let changes = [(GRACEFUL, "0", "1"), (HARD_STOP, "60s", "24h")];
        let needed = changes
            .into_iter()
            .filter(|(path, from, _)| snapshot.setting(self, path) == Some(from));
        needed
            .map(|(path, _, to)| (path.to_owned(), to.to_owned()))
            .collect()
    }

    fn explain_settings(&self, settings: &Fields) -> String {
        let listed: Vec<_> = settings
            .iter()
            .map(|(path, value)| format!("{path} = {value}"))
            .collect();
        let was_enabled = !settings.contains_key(ENABLED);
        let once = if was_enabled && settings.contains_key(HARD_STOP) {
            " This once, connections from before the reload still end after the factory's 60 seconds."
        } else {
            ""
        };
        format!(
            "So that HAProxy runs and a graceful reload drops no connection: {}. They apply to every frontend on \
             this firewall, and a destroy leaves them.{once}",
            listed.join(", ")
        )
    }

    fn firewall_conflict(
        &self,
        desired_item: &DesiredItem,
        snapshot: &Snapshot,
        firewall: &Firewall,
    ) -> Option<Conflict> {
        let gui_address = firewall.connection_ends().map(|ends| ends.remote);
        let is_gui = |bind: &Bind| {
            bind.port == firewall.gui_port
                && gui_address.is_some_and(|address| bind.covers(address))
        };
        if let Some(bind) = binds(desired_item).find(is_gui) {
            let advice = match bind.port {
                80 | 443 => GUI_ADVICE,
                _ => "Choose another port. If the web GUI has moved, correct `url` or `gui_port`.",
            };
            let why = format!(
                "{bind} is where the web GUI answers, and with it the API that we use.\n\n{advice}"
            );
            return Some(Conflict::new(format!("bind={bind}"), why));
        }
        let is_forced =
            snapshot.setting(self, "general.tuning.sslServerVerify") == Some("required");
        let why = "HAProxy's global parameters enforce the verification of server certificates, so this unverified TLS \
                   check would take every server down. Set \"Verify SSL Server Certificates\" there to no preference.";
        (is_forced && desired_item.get("sslVerify") == "0").then(|| Conflict::new("sslVerify", why))
    }

    fn item_conflicts(&self, pair: &ItemPair<'_>) -> Vec<Conflict> {
        let ItemPair {
            desired_item,
            other,
            ..
        } = pair;
        if desired_item.kind != other.kind {
            return Vec::new();
        }
        if let Some(bind) = shared::bind_of(&desired_item.key) {
            let is_same_host = Mark::on(other).is_some_and(|mark| mark.key == desired_item.key);
            let host = crate::unkey(&desired_item.key).pop().unwrap_or_default();
            let conflict = || Conflict::new("", format!("The host {host} on {bind}"));
            return Vec::from_iter((is_same_host && pair.is_another_resources).then(conflict));
        }
        let is_held = |bind: &Bind| {
            other.get("enabled") == "1"
                && other.list("bind").any(|theirs| bind.overlaps_text(theirs))
        };
        if let Some(bind) = binds(desired_item).find(is_held) {
            let description = if other.get("bind") == bind.to_string() {
                bind.to_string()
            } else {
                format!("{bind} (through {})", other.get("bind"))
            };
            return vec![Conflict::new(format!("bind={bind}"), description)];
        }
        let is_section = desired_item.kind == &FRONTEND || desired_item.kind == &BACKEND;
        if pair.is_new && is_section && desired_item.name.as_deref() == Some(other.get("name")) {
            return vec![Conflict::new("name", "The generated name")];
        }
        Vec::new()
    }

    fn import_id<'a>(&self, item: &'a Item) -> Option<&'a str> {
        (item.kind == &FRONTEND).then(|| item.get("name"))
    }

    async fn refuse_harm(&self, progress: &Progress<'_>) -> Result<(), Failure> {
        binds::refuse_missing_addresses(progress).await
    }

    async fn refuse_pending_edits(&self, progress: &Progress<'_>) -> Result<(), ErrorKind> {
        deployment::refuse_pending_edits(progress).await
    }

    async fn test(&self, progress: &Progress<'_>) -> Result<Option<TestFailure>, ErrorKind> {
        deployment::test(progress).await
    }

    /// When a reload fails, OPNsense restarts HAProxy, which stops listening, also on its statistics socket, and then
    /// waits for every open connection. Only another reload, with a file that works, ends that wait.
    async fn is_reload_stuck(&self, session: &Session) -> bool {
        let Ok(answer) = session.send("haproxy/statistics/info", None).await else {
            return false;
        };
        let info: Json = serde_json::from_slice(&answer).unwrap_or_default();
        info.get("Pid").is_none()
    }

    async fn confirm_reload(&self, progress: &Progress<'_>) -> Result<(), ErrorKind> {
        deployment::confirm(progress).await
    }

    /// HAProxy may decline to run once its last frontend is gone.
    fn may_stay_stopped(&self, snapshot: &Snapshot) -> bool {
        snapshot
            .of(&FRONTEND)
            .all(|frontend| frontend.get("enabled") != "1")
    }

    /// A file that has passed its test can still name a bind that fails.
    fn why_stopped(&self, progress: &Progress<'_>) -> String {
        let items = progress
            .owned_now
            .iter()
            .flat_map(|owned| &owned.desired.items);
        let shared = items.clone().filter_map(|it| shared::bind_of(&it.key));
        let binds: std::collections::BTreeSet<_> = items.flat_map(binds).chain(shared).collect();
        let listed = binds
            .iter()
            .map(ToString::to_string)
            .collect::<Vec<_>>()
            .join(", ");
        let has_port = |port| binds.iter().any(|bind| bind.port == port);
        let gui = match progress.session.firewall.gui_port {
            80 | 443 if has_port(80) || has_port(443) => GUI_ADVICE,
            _ if has_port(80) => REDIRECT_ADVICE,
            _ => "",
        };
        format!(
            "Most likely it cannot bind: the firewall lacks the address, or another program holds the port. Ours are {listed}. {gui}"
        )
    }
}
