//! The HAProxy plugin's model, and what cannot go together in it.

mod address;
mod deployment;
mod sections;

pub use address::{BadAddress, Bind, Endpoint, Node};

use crate::service::{Conflict, ItemPair, Progress, TestFailure};
use crate::{
    DesiredItem, ErrorKind, Fields, Firewall, Item, Kind, Service, ServiceInfo, Snapshot,
    WhenDisabled,
};
use async_trait::async_trait;
use std::time::Duration;

/// The plugin `os-haproxy`.
pub const HAPROXY: &dyn Service = &Haproxy;

#[derive(Debug)]
struct Haproxy;

const INFO: ServiceInfo = ServiceInfo {
    module: "haproxy",
    title: "HAProxy",
    kinds: &[&SERVER, &CHECK, &BACKEND, &FRONTEND],
    marker: &CHECK,
    rules: &["actions", "acls"],
    enable_setting: "general.enabled",
    when_disabled: WhenDisabled::Enable,
    privilege: "\"Services: HAProxy\" (page-services-haproxy)",
    is_plugin: true,
    missing_advice: "Install the plugin os-haproxy under System > Firmware > Plugins. If it is there, check `url`.",
    // When a reload fails, OPNsense restarts HAProxy, which stops listening and then waits for every open connection.
    // Only another reload, with a file that works, ends that wait.
    reload_limit: Duration::from_secs(30),
    // Without a graceful stop, a rollback's reload would close everyone's connections.
    reload_settings: &[GRACEFUL],
};

/// A "real server".
pub const SERVER: Kind = Kind {
    name: "server",
    route: "Server",
    path: &["servers", "server"],
    ..Kind::of(HAPROXY)
};

/// A "health monitor".
pub const CHECK: Kind = Kind {
    name: "healthcheck",
    route: "Healthcheck",
    path: &["healthchecks", "healthcheck"],
    groups: &[
        &[
            "http_expressionEnabled",
            "http_expression",
            "http_negate",
            "http_value",
        ],
        &["http_version", "http_host"],
    ],
    ..Kind::of(HAPROXY)
};

/// A "backend pool".
pub const BACKEND: Kind = Kind {
    name: "backend",
    route: "Backend",
    path: &["backends", "backend"],
    links: &["linkedServers", "healthCheck"],
    groups: &[&[
        "persistence",
        "stickiness_pattern",
        "persistence_cookiemode",
    ]],
    optional_fields: &[
        "healthCheckProxyProto",
        "tuning_timeoutCheck",
        "persistence_cookiemode",
    ],
    can_disable: true,
    ..Kind::of(HAPROXY)
};

/// A "public service".
pub const FRONTEND: Kind = Kind {
    name: "frontend",
    route: "Frontend",
    path: &["frontends", "frontend"],
    links: &["defaultBackend"],
    unordered_fields: &["bind"],
    can_disable: true,
    ..Kind::of(HAPROXY)
};

const GRACEFUL: &str = "general.gracefulStop";
/// The setting for how long the old process keeps its connections after a reload.
const HARD_STOP: &str = "general.hardStopAfter";

/// The desired field for a backend's `timeout tunnel`, which the plugin has no field for.
pub const TUNNEL_TIMEOUT: &str = "customOptions/timeout tunnel";

/// An item of resource `owner`, named after it and `path`.
pub fn item(kind: &'static Kind, owner: &str, path: &[&str]) -> DesiredItem {
    let name = crate::mark::item_name(&[&[owner], path].concat());
    // HAProxy is phasing out a frontend and a backend of one name. No other name has an empty word.
    DesiredItem {
        name: Some(if kind == &BACKEND {
            name + "__pool"
        } else {
            name
        }),
        ..DesiredItem::new(kind, path)
    }
}

/// A backend's tunnel timeout; empty if it has none.
pub fn tunnel_timeout(backend: &Item) -> &str {
    crate::compare::saved(backend, TUNNEL_TIMEOUT).unwrap_or_default()
}

fn binds(desired_item: &DesiredItem) -> impl Iterator<Item = Bind> {
    desired_item
        .get("bind")
        .split(',')
        .filter_map(|bind| bind.parse().ok())
}

const GUI_ADVICE: &str = "The web GUI listens on port 443 of all the firewall's addresses, and on 80 to redirect. Under \
    System > Settings > Administration, give it another TCP port and disable its HTTP redirect; then change `url`.";

#[async_trait]
impl Service for Haproxy {
    fn info(&self) -> &'static ServiceInfo {
        &INFO
    }

    /// The settings that make HAProxy run, and a reload drop no connection.
    ///
    /// `seamlessReload` is left alone: the first reload after turning it on asks the old process for sockets that it was
    /// not started to give.
    fn needed_settings(&self, snapshot: &Snapshot) -> Fields {
        // From the factory, a reload closes the old process's connections after a minute. Any other value is someone's choice.
        let changes = [
            (INFO.enable_setting, "0", "1"),
            (GRACEFUL, "0", "1"),
            (HARD_STOP, "60s", "24h"),
        ];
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
        let was_enabled = !settings.contains_key(INFO.enable_setting);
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
        let gui_address = firewall.gui_address.get().copied().flatten();
        let is_gui = |bind: &Bind| {
            bind.port == firewall.gui_port
                && gui_address.is_some_and(|address| bind.covers(address))
        };
        if let Some(bind) = binds(desired_item).find(is_gui) {
            let why = format!(
                "{bind} is where the web GUI answers, and with it the API that we use.\n\n{GUI_ADVICE}"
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

    async fn refuse_pending_edits(&self, progress: &Progress<'_>) -> Result<(), ErrorKind> {
        deployment::refuse_pending_edits(progress).await
    }

    async fn test(&self, progress: &Progress<'_>) -> Result<Option<TestFailure>, ErrorKind> {
        deployment::test(progress).await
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
        let binds: Vec<_> = items.flat_map(binds).collect();
        let listed = binds
            .iter()
            .map(ToString::to_string)
            .collect::<Vec<_>>()
            .join(", ");
        let gui = if binds.iter().any(|bind| matches!(bind.port, 80 | 443)) {
            GUI_ADVICE
        } else {
            ""
        };
        format!(
            "Most likely it cannot bind: the firewall lacks the address, or another program holds the port. Ours are {listed}. {gui}"
        )
    }
}
