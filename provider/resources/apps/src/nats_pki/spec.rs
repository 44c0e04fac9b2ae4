//! The arguments.

use harmony_engine::types::Ip;
use harmony_kubernetes::types::{DnsLabel, Host};
use tfplugin::{Diagnostic, Model, Path};

/// A private CA and the TLS certificates of one NATS cluster, which cert-manager issues and renews.
///
/// Each certificate already has the names that the NATS Helm chart gives a release called `name`.
#[derive(Model)]
#[tf(rule = fits_service(name), rule = dns_names(server_names, route_names, gateway_names), rule = outlasts(ca_years, certificate_days))]
pub struct NatsPki {
    /// The NATS cluster's name, which starts the name of each object.
    #[tf(replace)]
    pub name: DnsLabel,
    /// It is created if missing, and never deleted.
    #[tf(replace)]
    pub namespace: DnsLabel,
    /// More DNS names by which clients reach the servers. They may start with `*.`.
    pub server_names: Vec<String>,
    /// More by which the servers of the cluster reach each other.
    pub route_names: Vec<String>,
    /// More by which other sites' gateways reach this one: all that it advertises.
    pub gateway_names: Vec<String>,
    /// Addresses for all three certificates.
    pub ip_addresses: Vec<Ip>,
    /// The DNS domain of the cluster's Services.
    #[tf(default = "cluster.local")]
    pub cluster_domain: Host,
    /// How long the CA lasts.
    #[tf(default = 20, range = 1..=100)]
    pub ca_years: u32,
    /// How long the other certificates last. cert-manager renews each after two thirds of that.
    #[tf(default = 90, range = 1..=3650)]
    pub certificate_days: u32,
    /// Whether destroy leaves the CA's Secret, so that other sites still trust this one when it is made again.
    #[tf(default = true)]
    pub keep_ca: bool,
}

#[derive(Model)]
pub struct Outputs {
    /// The CA, in PEM. Null while it is not issued.
    #[tf(follows(ca_years))]
    pub ca_certificate: Option<String>,
    /// When it expires, in RFC 3339.
    #[tf(follows(ca_years))]
    pub ca_not_after: Option<String>,
    /// The Secret with the CA and its key. NATS does not need it.
    #[tf(follows())]
    pub ca_secret: String,
    /// The Secret for client connections. Each of the three has `tls.crt`, `tls.key` and `ca.crt`.
    #[tf(follows())]
    pub server_secret: String,
    /// The Secret for `cluster.tls`.
    #[tf(follows())]
    pub route_secret: String,
    /// The Secret for `gateway.tls`.
    #[tf(follows())]
    pub gateway_secret: String,
    /// Whether all three were issued at the last refresh.
    pub ready: bool,
}

impl NatsPki {
    pub(crate) fn extra_names(&self, role: &str) -> &[String] {
        match role {
            "server" => &self.server_names,
            "route" => &self.route_names,
            _ => &self.gateway_names,
        }
    }
}

fn fits_service(name: &DnsLabel) -> Result<(), Diagnostic> {
    if name.len() > 54 {
        Diagnostic::invalid(
            "name",
            "With \"-headless\" it must fit 63 characters, so it can have 54.",
        )
    } else {
        Ok(())
    }
}

fn dns_names(server: &[String], route: &[String], gateway: &[String]) -> Result<(), Diagnostic> {
    for (argument, names) in [
        ("server_names", server),
        ("route_names", route),
        ("gateway_names", gateway),
    ] {
        if let Some(index) = names.iter().position(|name| {
            name.strip_prefix("*.")
                .unwrap_or(name)
                .parse::<Host>()
                .is_err()
        }) {
            let detail = "Give a lowercase DNS name, with no scheme or port. An address belongs in `ip_addresses`.";
            return Diagnostic::invalid(Path::from(argument).index(index), detail);
        }
    }
    Ok(())
}

/// The root is renewed after two thirds of its life, and a peer may hold the old one until its end.
fn outlasts(ca_years: &u32, days: &u32) -> Result<(), Diagnostic> {
    if days * 3 > ca_years * 365 {
        Diagnostic::invalid("certificate_days", "Give at most a third of the CA's life.")
    } else {
        Ok(())
    }
}
