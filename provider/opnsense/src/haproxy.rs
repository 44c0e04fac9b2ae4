//! The HAProxy plugin's model, and what cannot go together in it.

mod address;
pub(crate) mod sections;

pub use address::{BadAddress, Bind, Endpoint, Node};

use crate::{Fields, Firewall, Item, Kind, OwnedItems, Service, Snapshot, Wanted};

/// The plugin `os-haproxy`.
pub const HAPROXY: Service = Service {
    module: "haproxy",
    title: "HAProxy",
    kinds: &[&SERVER, &CHECK, &BACKEND, &FRONTEND],
    marker: &CHECK,
    rules: &["actions", "acls"],
    switch: "general.enabled",
};

/// A "real server".
pub const SERVER: Kind = Kind {
    name: "server",
    route: "Server",
    path: &["servers", "server"],
    ..Kind::PLAIN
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
    ..Kind::PLAIN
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
    can_idle: true,
    ..Kind::PLAIN
};

/// A "public service".
pub const FRONTEND: Kind = Kind {
    name: "frontend",
    route: "Frontend",
    path: &["frontends", "frontend"],
    links: &["defaultBackend"],
    can_idle: true,
    ..Kind::PLAIN
};

pub(crate) const GRACEFUL: &str = "general.gracefulStop";
/// The setting for how long the old process keeps its connections after a reload.
pub const HARD_STOP: &str = "general.hardStopAfter";

/// The wanted field for a backend's `timeout tunnel`, which the plugin has no field for.
pub const TUNNEL_TIMEOUT: &str = "customOptions/timeout tunnel";

/// An item of resource `owner`, named after it and `path`.
pub fn item(kind: &'static Kind, owner: &str, path: &[&str]) -> Wanted {
    let name = crate::mark::item_name(&[&[owner], path].concat());
    // HAProxy is phasing out a frontend and a backend of one name. No other name has an empty word.
    Wanted {
        name: Some(if kind == &BACKEND {
            name + "__pool"
        } else {
            name
        }),
        ..Wanted::new(kind, path)
    }
}

/// A backend's tunnel timeout; empty if it has none.
pub fn tunnel_timeout(backend: &Item) -> &str {
    crate::owned_items::saved(backend, TUNNEL_TIMEOUT).unwrap_or_default()
}

/// The firewall-wide settings that must change so that HAProxy runs, and a reload drops no connection.
///
/// `seamlessReload` is left alone: the first reload after turning it on asks the old process for sockets that it was
/// not started to give.
pub(crate) fn needed_settings(snapshot: &Snapshot) -> Fields {
    // From the factory, a reload closes the old process's connections after a minute. Any other value is someone's choice.
    let changes = [
        (HAPROXY.switch, "0", "1"),
        (GRACEFUL, "0", "1"),
        (HARD_STOP, "60s", "24h"),
    ];
    let needed = changes
        .into_iter()
        .filter(|(path, from, _)| snapshot.setting(path) == Some(from));
    needed
        .map(|(path, _, to)| (path.to_owned(), to.to_owned()))
        .collect()
}

fn binds(wanted: &Wanted) -> impl Iterator<Item = Bind> {
    wanted
        .get("bind")
        .split(',')
        .filter_map(|bind| bind.parse().ok())
}

/// What of `wanted` another item of its kind holds, and in which field.
pub(crate) fn clash(wanted: &Wanted, other: &Item, is_new: bool) -> Option<(String, String)> {
    let held = |bind: &Bind| {
        other.get("enabled") == "1" && other.list("bind").any(|theirs| bind.overlaps_text(theirs))
    };
    if let Some(bind) = binds(wanted).find(held) {
        return Some((
            format!("bind={bind}"),
            if other.get("bind") == bind.to_string() {
                bind.to_string()
            } else {
                format!("{bind} (through {})", other.get("bind"))
            },
        ));
    }
    let same_name =
        is_new && wanted.kind.can_idle && wanted.name.as_deref() == Some(other.get("name"));
    same_name.then(|| ("name".to_owned(), "The generated name".to_owned()))
}

const GUI_ADVICE: &str = "The web GUI listens on port 443 of all the firewall's addresses, and on 80 to redirect. Under \
    System > Settings > Administration, give it another TCP port and disable its HTTP redirect; then change `url`.";

/// What about the firewall itself keeps `wanted` from working, and in which field.
pub(crate) fn obstacle(
    wanted: &Wanted,
    owned_items: &OwnedItems<'_>,
    firewall: &Firewall,
) -> Option<(String, String)> {
    let (port, address) = (
        firewall.gui_port,
        firewall.gui_address.get().copied().flatten(),
    );
    if let Some(bind) = binds(wanted)
        .find(|bind| bind.port == port && address.is_some_and(|address| bind.covers(address)))
    {
        return Some((
            format!("bind={bind}"),
            format!(
                "{bind} is where the web GUI answers, and with it the API that we use.\n\n{GUI_ADVICE}"
            ),
        ));
    }
    let is_forced = owned_items
        .snapshot
        .setting("general.tuning.sslServerVerify")
        == Some("required");
    (is_forced && wanted.get("sslVerify") == "0").then(|| {
        let why = "HAProxy's global parameters enforce the verification of server certificates, so this unverified TLS \
                   check would take every server down. Set \"Verify SSL Server Certificates\" there to no preference.";
        ("sslVerify".to_owned(), why.to_owned())
    })
}

/// Why HAProxy would not start with a file that passed its test.
pub(crate) fn why_stopped<'a>(items: impl Iterator<Item = &'a Wanted>) -> String {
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
