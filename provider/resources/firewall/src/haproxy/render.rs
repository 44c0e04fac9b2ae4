//! The items that services become. Fields are cleared as well as set, since the API's defaults include stickiness and
//! certificate verification.

use super::spec::{Check, CheckType, Handshake, Method, Mode, Persistence, Service};
use super::status::Statuses;
use super::tls;
use crate::name::Name;
use harmony_opnsense::DesiredItem;
use harmony_opnsense::haproxy::routing::{self, HostSource};
use harmony_opnsense::haproxy::{
    BACKEND, CHECK, Endpoint, FRONTEND, Node, RULES, SERVER, TUNNEL_TIMEOUT, item,
};
use std::collections::BTreeMap;
use tfplugin::Parsed;

/// The second word in the path of a route's conditions and rules.
pub const ROUTE: &str = "route";

pub fn items(owner: &str, services: &[Service]) -> Vec<DesiredItem> {
    let each = services.iter().map(|service| service_items(owner, service));
    each.flatten().collect()
}

fn service_items(owner: &str, service: &Service) -> Vec<DesiredItem> {
    let check = check(owner, service);
    let pool = |path: &[&str], members, drain| {
        let servers = servers(owner, path, &service.health_check, members, drain);
        let backend = backend(owner, path, service)
            .linking("linkedServers", &servers)
            .linking("healthCheck", &check);
        (servers, backend)
    };
    let (mut items, default) = pool(&[&service.name], &service.servers, &service.drain);
    let default = (!service.servers.is_empty()).then_some(default);
    items.extend(check.iter().chain(&default).cloned());

    let source = match service.mode {
        Mode::Http => HostSource::Header,
        Mode::Tcp if service.certificates.is_empty() => HostSource::PassedSni,
        Mode::Tcp => HostSource::OffloadedSni,
    };
    let mut rules = Vec::from_iter(tls::forwarded_proto(owner, service));
    if source == HostSource::PassedSni && !service.route.is_empty() {
        rules.extend(routing::wait_for_sni(owner, &service.name));
    }
    let mut routes = BTreeMap::new();
    for route in &service.route {
        let (servers, backend) = pool(
            &[&service.name, &route.name()],
            &route.servers,
            &route.drain,
        );
        items.extend(servers);
        for host in &route.hosts {
            let path = [&service.name, ROUTE, &host.to_string()];
            let [condition, rule] = routing::route(owner, &path, (source, host), &backend);
            items.push(condition);
            routes.insert(host.precedence(), rule);
        }
        items.push(backend);
    }
    rules.extend(routes.into_values());

    let frontend = item(&FRONTEND, owner, &[&service.name])
        .with_flag("enabled", true)
        .with_list("bind", &service.bind)
        .with("mode", service.mode.as_str())
        .with_some("tuning_timeoutClient", service.client_timeout)
        .linking("defaultBackend", &default)
        .linking(RULES, &rules);
    items.extend(rules);
    items.push(tls::offload(frontend, service));
    items.extend(tls::redirect(owner, service));
    items
}

fn servers(
    owner: &str,
    path: &[&str],
    check: &Check,
    servers: &BTreeMap<Name, Parsed<Endpoint>>,
    drain: &[Name],
) -> Vec<DesiredItem> {
    let servers = servers.iter().map(|(name, endpoint)| {
        let server = item(&SERVER, owner, &[path, &[name]].concat())
            .with_flag("enabled", true)
            .with("address", &endpoint.node)
            .with("port", endpoint.port)
            .with("mode", "active")
            .with_some("weight", drain.contains(name).then_some(0));
        if check.tls == Handshake::None {
            server
        } else {
            server.with_flag("sslVerify", check.verify)
        }
    });
    servers.collect()
}

fn check(owner: &str, service: &Service) -> Option<DesiredItem> {
    let check = Some(&service.health_check).filter(|check| check.kind() != CheckType::None)?;
    let tls = match check.tls {
        Handshake::None => "nopref",
        Handshake::Tls => "ssl",
        Handshake::Sni => "sslsni",
    };
    let desired_item = item(&CHECK, owner, &[&service.name])
        .with("type", check.kind().as_str())
        .with("interval", check.interval)
        .with_some("checkport", check.port)
        .with("ssl", tls)
        .with_some(
            "sslSNI",
            if check.tls == Handshake::Sni {
                check.host.as_ref()
            } else {
                None
            },
        );
    Some(if check.kind() == CheckType::Http {
        request(desired_item, check)
    } else {
        desired_item
    })
}

fn request(desired_item: DesiredItem, check: &Check) -> DesiredItem {
    let status = check.status.as_deref().cloned().unwrap_or_default();
    let expects = status.to_string() != Statuses::HAPROXY_DEFAULT;
    let desired_item = desired_item
        .with(
            "http_method",
            check
                .method
                .as_ref()
                .map_or("GET", Method::as_str)
                .to_lowercase(),
        )
        .with("http_uri", check.path.as_deref().unwrap_or("/"))
        .with(
            "http_version",
            if check.host.is_some() {
                "http11"
            } else {
                "http10"
            },
        )
        .with_flag("http_expressionEnabled", expects);
    let desired_item = check.host.iter().fold(desired_item, |desired_item, host| {
        desired_item.with("http_host", host)
    });
    if expects {
        desired_item
            .with("http_expression", "status")
            .with_flag("http_negate", false)
            .with("http_value", status.pattern())
    } else {
        desired_item
    }
}

/// A backend of the service, without its links.
fn backend(owner: &str, path: &[&str], service: &Service) -> DesiredItem {
    // A table for IPv6 holds IPv4 clients too.
    let has_ipv6 = service
        .bind
        .iter()
        .any(|bind| !matches!(bind.node, Node::Ip(ip) if ip.is_ipv4()));
    let (persistence, table) = match service.persistence {
        Persistence::None => ("", ""),
        Persistence::Source => (
            "sticktable",
            if has_ipv6 { "sourceipv6" } else { "sourceipv4" },
        ),
        Persistence::Cookie => ("cookie", ""),
    };
    let check = &service.health_check;
    let mut backend = item(&BACKEND, owner, path)
        .with_flag("enabled", true)
        .with("mode", service.mode.as_str())
        .with("algorithm", service.balance.as_str().replace('_', "-"))
        .with("persistence", persistence)
        .with("stickiness_pattern", table)
        .with_some(
            "proxyProtocol",
            service
                .proxy_protocol
                .as_ref()
                .map(|version| version.as_str()),
        )
        .with_some("tuning_timeoutServer", service.server_timeout)
        .with_some("tuning_timeoutConnect", service.connect_timeout)
        .with_some(TUNNEL_TIMEOUT, service.tunnel_timeout);
    if service.persistence == Persistence::Cookie {
        backend = backend.with("persistence_cookiemode", "new");
    }
    if service.mode == Mode::Http {
        backend = backend.with_flag("forwardFor", service.forwarded_for.unwrap_or(true));
    }
    if check.kind() == CheckType::None {
        return backend;
    }
    if service.proxy_protocol.is_some() {
        // What answers on a port of its own does not expect the PROXY header.
        backend = backend.with(
            "healthCheckProxyProto",
            if check.port.is_some() {
                "disable"
            } else {
                "backend"
            },
        );
    }
    // HAProxy's own defaults stay unset, as they are on a hand-made backend.
    backend
        .with_flag("healthCheckEnabled", true)
        .with_some(
            "healthCheckRise",
            Some(check.rise).filter(|rise| *rise != 2),
        )
        .with_some(
            "healthCheckFall",
            Some(check.fall).filter(|fall| *fall != 3),
        )
        .with_some("tuning_timeoutCheck", check.timeout)
}
