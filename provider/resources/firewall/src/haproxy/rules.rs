//! Checks across arguments. They include all that OPNsense would save and HAProxy then refuse.

use super::spec::{Balance, CheckType, Handshake, Method, Mode, Persistence, Route, Service};
use super::status::Statuses;
use crate::name::{DnsName, Name};
use harmony_engine::types::Span;
use harmony_opnsense::haproxy::{Bind, Endpoint};
use harmony_opnsense::names::HostPattern;
use std::collections::BTreeMap;
use tfplugin::{Diagnostic, Parsed, Path};

type Verdict = Result<(), Diagnostic>;
type Servers = BTreeMap<Name, Parsed<Endpoint>>;

pub fn distinct_services(services: &[Service]) -> Verdict {
    if services.is_empty() {
        return Err(Diagnostic::error(
            "Missing service",
            "Add at least one `service` block.",
        ));
    }
    for (index, service) in services.iter().enumerate() {
        let at = |argument| Path::from("service").index(index).attribute(argument);
        for earlier in &services[..index] {
            if earlier.name == service.name {
                return Diagnostic::invalid(
                    at("name"),
                    format!("Two services are called \"{}\".", service.name),
                );
            }
            if let Some(bind) = service
                .binds()
                .find(|bind| earlier.binds().any(|other| bind.overlaps(other)))
            {
                return Diagnostic::invalid(
                    at("bind"),
                    format!("Service \"{}\" listens on {bind} too.", earlier.name),
                );
            }
        }
    }
    Ok(())
}

pub fn listens(binds: &[Parsed<Bind>], redirects: &[Parsed<Bind>]) -> Verdict {
    for (index, redirect) in redirects.iter().enumerate() {
        let mut others = binds.iter().chain(&redirects[..index]);
        if others.any(|other| redirect.overlaps(other)) {
            let detail = format!("{redirect} overlaps another address of the service.");
            return Diagnostic::invalid("redirect_from", detail);
        }
    }
    match binds
        .iter()
        .enumerate()
        .find(|(index, bind)| binds[..*index].iter().any(|earlier| bind.overlaps(earlier)))
    {
        Some((_, bind)) => Diagnostic::invalid(
            "bind",
            format!("{bind} overlaps another address in the list."),
        ),
        None if binds.is_empty() => {
            Diagnostic::invalid("bind", "Give at least one address and port.")
        }
        None => Ok(()),
    }
}

pub fn has_servers(servers: &Servers) -> Verdict {
    if servers.is_empty() {
        Diagnostic::invalid("servers", "Give at least one server.")
    } else {
        Ok(())
    }
}

pub fn has_servers_or_routes(servers: &Servers, routes: &[Route]) -> Verdict {
    if servers.is_empty() && routes.is_empty() {
        return Diagnostic::invalid("servers", "Give at least one server, or a `route` block.");
    }
    Ok(())
}

pub fn has_hosts(hosts: &[Parsed<HostPattern>]) -> Verdict {
    if hosts.is_empty() {
        return Diagnostic::invalid("hosts", "Give at least one host name.");
    }
    Ok(())
}

pub fn distinct_routes(binds: &[Parsed<Bind>], routes: &[Route]) -> Verdict {
    let mut seen = std::collections::BTreeSet::new();
    for (index, route) in routes.iter().enumerate() {
        let at = |argument| Path::from("route").index(index).attribute(argument);
        if let Some(host) = route.hosts.iter().find(|host| !seen.insert(*host)) {
            return Diagnostic::invalid(at("hosts"), format!("{host} has a route already."));
        }
        no_loop(binds, &route.servers).map_err(|error| error.at(at("servers")))?;
    }
    Ok(())
}

pub fn no_loop(binds: &[Parsed<Bind>], servers: &Servers) -> Verdict {
    let is_bind = |server: &Endpoint| {
        binds
            .iter()
            .any(|bind| (&bind.node, bind.port) == (&server.node, server.port))
    };
    servers
        .iter()
        .find(|(_, server)| is_bind(server))
        .map_or(Ok(()), |(name, server)| {
            Diagnostic::invalid(
                Path::from("servers").key(name),
                format!("{server} is where the service itself listens."),
            )
        })
}

pub fn drains_servers(drain: &[Name], servers: &Servers) -> Verdict {
    if let Some(name) = drain.iter().find(|name| !servers.contains_key(name)) {
        return Diagnostic::invalid(
            "drain",
            format!("There is no server called \"{name}\" in `servers`."),
        );
    }
    if !servers.is_empty() && servers.keys().all(|name| drain.contains(name)) {
        return Err(Diagnostic::warning(
            "Every server is drained",
            "The service will refuse all new clients.",
        )
        .at("drain"));
    }
    Ok(())
}

pub fn fits_mode(
    mode: &Mode,
    balance: &Balance,
    persistence: &Persistence,
    forwarded_for: &Option<bool>,
) -> Verdict {
    let reads_http = [
        ("balance", *balance == Balance::Uri),
        ("persistence", *persistence == Persistence::Cookie),
        ("forwarded_for", *forwarded_for == Some(true)),
    ];
    match reads_http
        .into_iter()
        .find(|(_, reads)| *reads && *mode == Mode::Tcp)
    {
        Some((argument, _)) => Diagnostic::invalid(
            argument,
            "This needs to read the requests, and so `mode = \"http\"`.",
        ),
        None => Ok(()),
    }
}

/// The plugin takes at most eight digits.
pub fn usable(argument: &str, span: &Span) -> Verdict {
    let is_usable =
        span.0.as_millis() > 0 && (span.0.subsec_millis() == 0 || span.seconds() < 86_400);
    if is_usable {
        Ok(())
    } else {
        Diagnostic::invalid(
            argument,
            "Give at least \"1ms\", and whole seconds from a day on.",
        )
    }
}

pub fn usable_timeouts(
    client: &Option<Span>,
    server: &Option<Span>,
    tunnel: &Option<Span>,
    connect: &Option<Span>,
) -> Verdict {
    let all = [
        ("client_timeout", client),
        ("server_timeout", server),
        ("tunnel_timeout", tunnel),
        ("connect_timeout", connect),
    ];
    all.into_iter()
        .try_for_each(|(argument, span)| span.iter().try_for_each(|span| usable(argument, span)))
}

pub fn usable_periods(interval: &Span, timeout: &Option<Span>) -> Verdict {
    usable("interval", interval).and(
        timeout
            .iter()
            .try_for_each(|timeout| usable("timeout", timeout)),
    )
}

/// The plugin writes the path into `haproxy.conf` unquoted.
pub fn plain_path(path: &Option<String>) -> Verdict {
    let Some(path) = path else { return Ok(()) };
    match path
        .chars()
        .find(|c| !c.is_ascii_graphic() || "#\"'\\<>`".contains(*c))
    {
        Some(c) => {
            let escaped: String = c
                .to_string()
                .bytes()
                .map(|byte| format!("%{byte:02X}"))
                .collect();
            Diagnostic::invalid(
                "path",
                format!("It holds {c:?}, which a URL must escape. Write {escaped} instead."),
            )
        }
        None if !path.starts_with('/') || path.len() > 255 => Diagnostic::invalid(
            "path",
            "Start it with \"/\", and keep it to 255 characters.",
        ),
        None => Ok(()),
    }
}

pub fn fits_type(
    kind: &Option<CheckType>,
    path: &Option<String>,
    method: &Option<Method>,
    status: &Option<Parsed<Statuses>>,
) -> Verdict {
    let set = [
        ("path", path.is_some()),
        ("method", method.is_some()),
        ("status", status.is_some()),
    ];
    match set
        .into_iter()
        .find(|(_, is_set)| *is_set && kind.is_some_and(|kind| kind != CheckType::Http))
    {
        Some((argument, _)) => Diagnostic::invalid(
            argument,
            "It is for `type = \"http\"`, and would have no effect.",
        ),
        None => Ok(()),
    }
}

pub fn nothing_unused(kind: &Option<CheckType>, port: &Option<u16>, tls: &Handshake) -> Verdict {
    if *kind == Some(CheckType::None) && (port.is_some() || *tls != Handshake::None) {
        return Diagnostic::invalid(
            "type",
            "With \"none\" nothing is checked, so `port` and `tls` would have no effect.",
        );
    }
    Ok(())
}

pub fn tls_is_complete(tls: &Handshake, host: &Option<DnsName>, verify: &bool) -> Verdict {
    match tls {
        Handshake::Sni if host.is_none() => {
            Diagnostic::invalid("tls", "\"sni\" needs the name to send, in `host`.")
        }
        Handshake::None if *verify => {
            Diagnostic::invalid("verify", "Without `tls` there is no certificate to verify.")
        }
        _ => Ok(()),
    }
}
