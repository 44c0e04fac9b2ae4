//! The items that services become. Fields are cleared as well as set, since the API's defaults include stickiness and
//! certificate verification.

use super::spec::{Check, CheckType, Handshake, Method, Mode, Persistence, Service};
use super::status::Statuses;
use harmony_opnsense::DesiredItem;
use harmony_opnsense::haproxy::{BACKEND, CHECK, FRONTEND, Node, SERVER, TUNNEL_TIMEOUT, item};

pub fn items(owner: &str, services: &[Service]) -> Vec<DesiredItem> {
    let mut items = Vec::new();
    for service in services {
        let (mut servers, check) = (servers(owner, service), check(owner, service));
        let backend = backend(owner, service)
            .linking("linkedServers", &servers)
            .linking("healthCheck", &check);
        let frontend = item(&FRONTEND, owner, &[&service.name])
            .with_flag("enabled", true)
            .with_list("bind", &service.bind)
            .with("mode", service.mode.as_str())
            .with_some("tuning_timeoutClient", service.client_timeout)
            .linking("defaultBackend", [&backend]);
        items.append(&mut servers);
        items.extend(check.into_iter().chain([backend, frontend]));
    }
    items
}

fn servers(owner: &str, service: &Service) -> Vec<DesiredItem> {
    let check = &service.health_check;
    let servers = service.servers.iter().map(|(name, endpoint)| {
        let server = item(&SERVER, owner, &[&service.name, name])
            .with_flag("enabled", true)
            .with("address", &endpoint.node)
            .with("port", endpoint.port)
            .with("mode", "active")
            .with_some("weight", service.drain.contains(name).then_some(0));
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

fn backend(owner: &str, service: &Service) -> DesiredItem {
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
    let mut backend = item(&BACKEND, owner, &[&service.name])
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
