//! The arguments.

use harmony_engine::types::{Network, Span};
use harmony_kubernetes::types::{DnsLabel, Host, ObjectName, ServiceName};
use harmony_workload::exposure::host_fits;
use harmony_workload::{Certificate, Certificates, Weakness};
use tfplugin::{Choice, Diagnostic, Model, Parsed};

/// An OKD Route to an existing Service. Apply waits until a router has admitted it.
#[derive(Model)]
#[tf(rule = host_fits(name, namespace, host), rule = usable_port(target_port), rule = usable_path(termination, path))]
#[tf(rule = fits_termination(termination, insecure, tls_secret, destination_ca_certificate))]
#[tf(rule = wildcard_has_host(wildcard, host), rule = timeout_is_read(timeout), rule = strong_authority(destination_ca_certificate))]
pub struct Route {
    /// The Route's name.
    #[tf(replace)]
    pub name: ObjectName,
    /// It is created if missing, and never deleted.
    #[tf(replace)]
    pub namespace: DnsLabel,
    /// The Service in that namespace.
    pub service: ServiceName,
    /// The name of one of the Service's ports, or the pods' own port number. Default: the Service's first.
    pub target_port: Option<String>,
    /// The DNS name. Default: the router picks `<name>-<namespace>.<apps domain>`.
    pub host: Option<Host>,
    /// Only requests under this path are sent on.
    pub path: Option<String>,
    /// Where TLS ends: at the router (`edge`), at the pod (`passthrough`), at both (`reencrypt`), or nowhere.
    #[tf(default = "edge")]
    pub termination: Termination,
    /// What becomes of plain HTTP beside TLS.
    #[tf(default = "redirect")]
    pub insecure: Insecure,
    /// A TLS Secret in the namespace, which the router is allowed to read. Default: the router's own certificate.
    pub tls_secret: Option<ObjectName>,
    /// For `reencrypt`: the CA of the pods' certificate, in PEM. Default: OKD's service CA.
    pub destination_ca_certificate: Option<Parsed<Certificates>>,
    /// Whether it serves every name beside `host`, in the same domain. The router must allow that.
    #[tf(default = false)]
    pub wildcard: bool,
    /// How long an answer may stay silent. Default: the router's, which is 30 seconds, and an hour for `passthrough`.
    pub timeout: Option<Span>,
    /// The client addresses and ranges that may connect. Behind `harmony_okd_loadbalancer`, the list cannot tell clients apart
    /// without [`proxy_protocol`](okd_router.md#the-clients-address). Default: all.
    pub allow: Vec<Parsed<Network>>,
}

#[derive(Choice, PartialEq)]
pub enum Termination {
    Edge,
    Passthrough,
    Reencrypt,
    None,
}

#[derive(Choice, PartialEq)]
pub enum Insecure {
    Redirect,
    Allow,
    Refuse,
}

impl Insecure {
    pub fn policy(&self) -> &'static str {
        match self {
            Self::Redirect => "Redirect",
            Self::Allow => "Allow",
            Self::Refuse => "None",
        }
    }
}

#[derive(Model)]
pub struct Outputs {
    /// `host`, or the one that the router picked.
    #[tf(follows(host))]
    pub hostname: Option<String>,
    /// With its scheme and `path`.
    #[tf(follows(host, path, termination))]
    pub url: Option<String>,
    /// Whether a router served it at the last refresh.
    pub admitted: bool,
}

fn usable_port(port: &Option<String>) -> Result<(), Diagnostic> {
    let is_name =
        |port: &str| port.parse::<DnsLabel>().is_ok() && port.contains(char::is_alphabetic);
    match port {
        Some(port) if !port.parse::<u16>().is_ok_and(|number| number > 0) && !is_name(port) => {
            Diagnostic::invalid(
                "target_port",
                format!("{port:?} is neither a port's name nor a number from 1 to 65535."),
            )
        }
        _ => Ok(()),
    }
}

fn usable_path(termination: &Termination, path: &Option<String>) -> Result<(), Diagnostic> {
    match path {
        Some(_) if *termination == Termination::Passthrough => {
            Diagnostic::invalid("path", "With `passthrough` the router cannot see the path.")
        }
        Some(path)
            if !path.starts_with('/')
                || path.contains([' ', '#', '?'])
                || path.contains(char::is_control) =>
        {
            Diagnostic::invalid(
                "path",
                "Give a path such as \"/api\", with no spaces, query or fragment.",
            )
        }
        _ => Ok(()),
    }
}

fn fits_termination(
    termination: &Termination,
    insecure: &Insecure,
    secret: &Option<ObjectName>,
    authority: &Option<Parsed<Certificates>>,
) -> Result<(), Diagnostic> {
    match (termination, insecure) {
        (Termination::Passthrough, Insecure::Allow) => Diagnostic::invalid(
            "insecure",
            "With `passthrough` the pods speak only TLS. Use `redirect` or `refuse`.",
        ),
        (Termination::None, Insecure::Allow | Insecure::Refuse) => Diagnostic::invalid(
            "insecure",
            "With `termination = \"none\"` there is only plain HTTP. Remove `insecure`.",
        ),
        (Termination::Passthrough | Termination::None, _) if secret.is_some() => {
            Diagnostic::invalid(
                "tls_secret",
                "The router needs a certificate only for `edge` and `reencrypt`.",
            )
        }
        _ if authority.is_some() && *termination != Termination::Reencrypt => Diagnostic::invalid(
            "destination_ca_certificate",
            "It is only for `termination = \"reencrypt\"`.",
        ),
        _ => Ok(()),
    }
}

fn wildcard_has_host(wildcard: &bool, host: &Option<Host>) -> Result<(), Diagnostic> {
    if *wildcard && host.is_none() {
        return Diagnostic::invalid(
            "host",
            "`wildcard` needs a `host` in the domain to serve, such as any.example.com.",
        );
    }
    Ok(())
}

fn timeout_is_read(timeout: &Option<Span>) -> Result<(), Diagnostic> {
    if timeout.is_some_and(|timeout| timeout.0.as_millis() == 0) {
        return Diagnostic::invalid(
            "timeout",
            "The router ignores a timeout of zero, and cannot do without one. Give a long one, such as \"24h\".",
        );
    }
    Ok(())
}

fn strong_authority(authority: &Option<Parsed<Certificates>>) -> Result<(), Diagnostic> {
    let certificates = authority.iter().flat_map(|all| all.iter());
    match certificates
        .filter_map(Certificate::weakness)
        .find(|it| matches!(it, Weakness::Signature(..)))
    {
        Some(weakness) => Diagnostic::invalid("destination_ca_certificate", weakness.to_string()),
        None => Ok(()),
    }
}
