//! From frontends, and what they link to, back to services. What no argument can say is left at its default here; the
//! backend then keeps such a field of a hand-made item as it is.

use super::rules::plain_path;
use super::spec::Haproxy;
use super::status::Statuses;
use super::{render::ROUTE, tls};
use crate::pass_on;
use harmony_engine::imported;
use harmony_engine::types::Span;
use harmony_opnsense::backend::Imported;
use harmony_opnsense::haproxy::{
    ACTION, BACKEND, Bind, CHECK, Endpoint, FRONTEND, SERVER, routing::routed_host, tunnel_timeout,
};
use harmony_opnsense::{Item, KeyedItem, Mark, Snapshot, key, unkey};
use serde_json::{Value as Json, json};
use tfplugin::Diagnostic;

/// `found` has the marked items. It comes back with the hand-made ones that they, or `hand_made`, lead to.
pub fn arguments<'a>(
    name: &str,
    snapshot: &'a Snapshot,
    mut found: Vec<KeyedItem<'a>>,
    hand_made: Option<&'a Item>,
) -> Result<Option<Imported<'a, Haproxy>>, Diagnostic> {
    let marked = found
        .iter()
        .filter(|keyed| keyed.item.kind == &FRONTEND && unkey(&keyed.key).len() == 2)
        .map(|KeyedItem { key, item }| (unkey(key).swap_remove(1), *item));
    let mut frontends: Vec<_> = marked.collect();
    if frontends.iter().all(|(service, _)| service != name) {
        frontends.extend(hand_made.map(|frontend| (name.to_owned(), frontend)));
    }
    let services = frontends.iter().map(|(service, frontend)| {
        self::service(service, frontend, snapshot, &mut found)
            .map_err(|why| Diagnostic::error(format!("Cannot import {frontend}"), why.to_string()))
    });
    let services = services.collect::<Result<Vec<_>, _>>()?;
    let arguments = json!({"name": name, "service": services});
    (!services.is_empty())
        .then(|| {
            Ok(Imported {
                arguments: imported(&arguments)?,
                items: found,
            })
        })
        .transpose()
}

#[derive(Debug, thiserror::Error)]
enum ImportError {
    #[error(
        "It has no default backend pool with servers. harmony manages a frontend together with that pool."
    )]
    NoServers,
    #[error("It listens on {0:?}. harmony manages only single TCP ports.")]
    Bind(String),
    #[error("Its {0} is not a plain address with a port.")]
    Server(String),
    #[error("Its {0} belongs to another harmony resource.")]
    Shared(String),
}

/// A time as the plugin takes it: milliseconds, unless it has a unit.
fn span(text: &str) -> Json {
    let unit = if text.ends_with(char::is_numeric) {
        "ms"
    } else {
        ""
    };
    let duration = humantime::parse_duration(&format!("{text}{unit}"))
        .ok()
        .map(Span);
    duration
        .filter(|span| super::rules::usable("", span).is_ok())
        .map(|span| span.to_string())
        .into()
}

fn some(text: &str) -> Option<&str> {
    Some(text).filter(|text| !text.is_empty())
}

/// Adds a hand-made item to those `found`. A marked one must be among them already.
fn take<'a>(
    found: &mut Vec<KeyedItem<'a>>,
    key: String,
    item: &'a Item,
) -> Result<(), ImportError> {
    match Mark::on(item) {
        Some(_) if found.iter().any(|ours| ours.item.uuid == item.uuid) => Ok(()),
        Some(_) => Err(ImportError::Shared(item.to_string())),
        None => {
            found.push(KeyedItem { key, item });
            Ok(())
        }
    }
}

/// The arguments `servers` and `drain` of a backend whose key has this `path`.
fn pool<'a>(
    path: &[&str],
    backend: &'a Item,
    snapshot: &'a Snapshot,
    found: &mut Vec<KeyedItem<'a>>,
) -> Result<Json, ImportError> {
    take(found, key(&BACKEND, path), backend)?;
    let (mut servers, mut drain) = (serde_json::Map::new(), Vec::new());
    for server in backend
        .list("linkedServers")
        .filter_map(|uuid| snapshot.find(uuid))
    {
        let own = Mark::on(server)
            .and_then(|mark| unkey(&mark.key).pop())
            .unwrap_or_else(|| server.get("name").to_owned());
        let endpoint = server
            .get("address")
            .parse()
            .ok()
            .zip(server.get("port").parse().ok())
            .map(|(node, port)| Endpoint { node, port });
        let endpoint = endpoint.ok_or_else(|| ImportError::Server(server.to_string()))?;
        if servers.contains_key(&own) {
            return Err(ImportError::Server(server.to_string()));
        }
        take(found, key(&SERVER, &[path, &[&own]].concat()), server)?;
        drain.extend((server.get("weight") == "0").then(|| own.clone()));
        servers.insert(own, endpoint.to_string().into());
    }
    drain.sort();
    Ok(json!({"servers": servers, "drain": drain}))
}

/// The backends that a service's own routes lead to, each with its hosts.
fn routed<'a>(
    service: &str,
    snapshot: &'a Snapshot,
    found: &[KeyedItem<'a>],
) -> Vec<(&'a Item, Vec<String>)> {
    let start = key(&ACTION, &[service, ROUTE]) + "/";
    let rules = found.iter().filter(|keyed| keyed.key.starts_with(&start));
    let rules: Vec<_> = rules.map(|keyed| keyed.item).collect();
    let with_hosts = |backend: &'a Item| {
        let own = rules
            .iter()
            .filter(|rule| rule.get("use_backend") == backend.uuid);
        let hosts = own.filter_map(|rule| Some(routed_host(snapshot, rule)?.to_string()));
        (backend, Vec::from_iter(hosts))
    };
    let all = snapshot.of(&BACKEND).map(with_hosts);
    all.filter(|(_, hosts)| !hosts.is_empty()).collect()
}

fn service<'a>(
    name: &str,
    frontend: &'a Item,
    snapshot: &'a Snapshot,
    found: &mut Vec<KeyedItem<'a>>,
) -> Result<Json, ImportError> {
    let (default, routed) = (
        snapshot.find(frontend.get("defaultBackend")),
        routed(name, snapshot, found),
    );
    // All backends of a service have the same settings.
    let backend = default.or(routed.first().map(|(backend, _)| *backend));
    let backend = backend.ok_or(ImportError::NoServers)?;
    let check = snapshot.find(backend.get("healthCheck"));
    take(found, key(&FRONTEND, &[name]), frontend)?;
    if let Some(check) = check {
        take(found, key(&CHECK, &[name]), check)?;
    }
    let own = default.map(|backend| pool(&[name], backend, snapshot, found));
    let (own, mut routes) = (own.transpose()?.unwrap_or_default(), Vec::new());
    for (backend, hosts) in routed {
        let mut route = pool(&[name, &hosts[0]], backend, snapshot, found)?;
        route["hosts"] = hosts.into();
        routes.push(route);
    }
    let mut servers = backend
        .list("linkedServers")
        .filter_map(|uuid| snapshot.find(uuid));
    let first = servers.next().ok_or(ImportError::NoServers)?;
    if let Some(bind) = frontend
        .list("bind")
        .find(|bind| bind.parse::<Bind>().is_err())
    {
        return Err(ImportError::Bind(bind.to_owned()));
    }
    let redirect = key(&FRONTEND, &[name, tls::REDIRECT]);
    let redirect = found.iter().filter(|keyed| keyed.key == redirect);
    let redirect_from: Vec<_> = redirect.flat_map(|keyed| keyed.item.list("bind")).collect();

    let is_http = frontend.get("mode") == "http";
    let persistence = match (
        backend.get("persistence"),
        backend.get("stickiness_pattern"),
    ) {
        ("sticktable", "sourceipv4" | "sourceipv6") => "source",
        ("cookie", _) if is_http => "cookie",
        _ => "none",
    };
    Ok(json!({
        "name": name,
        "bind": frontend.list("bind").collect::<Vec<_>>(),
        "mode": if is_http { "http" } else { "tcp" },
        "servers": own["servers"],
        "drain": own["drain"],
        "route": routes,
        "certificates": tls::certificates(name, frontend, found),
        "redirect_from": redirect_from,
        "pass_on": pass_on::interfaces(found, |bind| frontend.list("bind").any(|it| it == bind)),
        "balance": some(backend.get("algorithm")).filter(|algorithm| is_http || *algorithm != "uri").map(|a| a.replace('-', "_")),
        "persistence": persistence,
        "proxy_protocol": some(backend.get("proxyProtocol")),
        "forwarded_for": (is_http && backend.get("forwardFor") != "1").then_some(false),
        "client_timeout": span(frontend.get("tuning_timeoutClient")),
        "server_timeout": span(backend.get("tuning_timeoutServer")),
        "connect_timeout": span(backend.get("tuning_timeoutConnect")),
        "tunnel_timeout": span(tunnel_timeout(backend)),
        "health_check": check.map_or(json!({"type": "none"}), |check| health_check(check, backend, first)),
    }))
}

fn health_check(check: &Item, backend: &Item, server: &Item) -> Json {
    let is_http = check.get("type") == "http";
    let sni = if check.get("ssl") == "sslsni" {
        some(check.get("sslSNI"))
    } else {
        None
    };
    let http_host = if is_http && check.get("http_version") != "http10" {
        some(check.get("http_host"))
    } else {
        None
    };
    let tls = if sni.is_some() {
        "sni"
    } else if check.get("ssl").starts_with("ssl") {
        "tls"
    } else {
        "none"
    };
    let number = |item: &Item, field| item.get(field).parse::<u16>().ok();
    let mut block = json!({
        "port": number(check, "checkport"),
        "tls": tls,
        "host": sni.or(http_host).filter(|host| harmony_opnsense::names::is_dns_name(host)),
        "verify": tls != "none" && server.get("sslVerify") == "1",
        "interval": span(check.get("interval")),
        "timeout": span(backend.get("tuning_timeoutCheck")),
        "rise": number(backend, "healthCheckRise"),
        "fall": number(backend, "healthCheckFall"),
    });
    if is_http {
        let status = match [
            check.get("http_expressionEnabled"),
            check.get("http_expression"),
            check.get("http_negate"),
        ] {
            ["1", "status", "0" | ""] => check.get("http_value").parse::<Statuses>().ok(),
            ["1", ..] => None,
            _ => Statuses::HAPROXY_DEFAULT.parse().ok(),
        };
        block["type"] = "http".into();
        block["path"] = Some(check.get("http_uri").to_owned())
            .filter(|path| path != "/" && plain_path(&Some(path.clone())).is_ok())
            .into();
        block["method"] = some(check.get("http_method"))
            .filter(|method| *method != "get")
            .map(str::to_uppercase)
            .into();
        block["status"] = status
            .filter(|status| *status != Statuses::default())
            .map(|status| status.to_string())
            .into();
    }
    block
}
