//! From frontends, and what they link to, back to services. What no argument can say is left at its default here; the
//! backend then keeps such a field of a hand-made item as it is.

use super::rules::plain_path;
use super::spec::Haproxy;
use super::status::Statuses;
use harmony_engine::imported;
use harmony_engine::types::Span;
use harmony_opnsense::backend::Imported;
use harmony_opnsense::haproxy::{BACKEND, Bind, CHECK, Endpoint, FRONTEND, SERVER, tunnel_timeout};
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
        .filter(|keyed| keyed.item.kind == &FRONTEND)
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

fn service<'a>(
    name: &str,
    frontend: &'a Item,
    snapshot: &'a Snapshot,
    found: &mut Vec<KeyedItem<'a>>,
) -> Result<Json, ImportError> {
    let mut take = |key: String, item: &'a Item| match Mark::on(item) {
        Some(_) if found.iter().any(|ours| ours.item.uuid == item.uuid) => Ok(()),
        Some(_) => Err(ImportError::Shared(item.to_string())),
        None => {
            found.push(KeyedItem { key, item });
            Ok(())
        }
    };
    let backend = snapshot
        .find(frontend.get("defaultBackend"))
        .ok_or(ImportError::NoServers)?;
    let check = snapshot.find(backend.get("healthCheck"));
    take(key(&FRONTEND, &[name]), frontend)?;
    take(key(&BACKEND, &[name]), backend)?;
    check
        .into_iter()
        .try_for_each(|check| take(key(&CHECK, &[name]), check))?;

    let (mut servers, mut drain) = (serde_json::Map::new(), Vec::new());
    let linked: Vec<_> = backend
        .list("linkedServers")
        .filter_map(|uuid| snapshot.find(uuid))
        .collect();
    for server in &linked {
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
        take(key(&SERVER, &[name, &own]), server)?;
        drain.extend((server.get("weight") == "0").then(|| own.clone()));
        servers.insert(own, endpoint.to_string().into());
    }
    let first = linked.first().ok_or(ImportError::NoServers)?;
    if let Some(bind) = frontend
        .list("bind")
        .find(|bind| bind.parse::<Bind>().is_err())
    {
        return Err(ImportError::Bind(bind.to_owned()));
    }
    drain.sort();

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
        "servers": servers,
        "drain": drain,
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
