//! The kinds of item in the plugin's model.

use super::HAPROXY;
use crate::{DesiredItem, Item, Kind};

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
    reset_fields: &[(SERVER_OPTIONS, "")],
    can_disable: true,
    ..Kind::of(HAPROXY)
};

/// A "public service".
pub const FRONTEND: Kind = Kind {
    name: "frontend",
    route: "Frontend",
    path: &["frontends", "frontend"],
    links: &["defaultBackend", RULES],
    rule_list: Some(RULES),
    unordered_fields: &["bind", "ssl_certificates"],
    reset_fields: &[
        ("ssl_enabled", "0"),
        ("ssl_certificates", ""),
        ("ssl_default_certificate", ""),
        ("http2Enabled", "1"),
    ],
    can_disable: true,
    ..Kind::of(HAPROXY)
};

/// A "condition".
pub const CONDITION: Kind = Kind {
    name: "condition",
    route: "Acl",
    wrapper: Some("acl"),
    path: &["acls", "acl"],
    links: &["nbsrv_backend", "queryBackend"],
    ..Kind::of(HAPROXY)
};

/// A "rule".
pub const ACTION: Kind = Kind {
    name: "action",
    route: "Action",
    path: &["actions", "action"],
    links: &[
        "linkedAcls",
        "use_backend",
        "use_server",
        "map_use_backend_default",
        "map_data_use_backend_default",
    ],
    optional_fields: &["enabled"],
    ..Kind::of(HAPROXY)
};

/// A frontend's list of rules.
pub const RULES: &str = "linkedActions";
/// The field for what a backend adds to the line of each of its servers.
pub const SERVER_OPTIONS: &str = "tuning_defaultserver";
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
