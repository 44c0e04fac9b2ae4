//! The arguments that only a single cluster has, and its outputs.

use crate::database::{Database, Exports};
use crate::synchronous::Synchronous;
use harmony_engine::types::Network;
use harmony_kubernetes::types::{DnsLabel, Host, ObjectName};
use tfplugin::{Choice, Diagnostic, Model, Parsed};

/// A PostgreSQL cluster run by the CloudNativePG operator, optionally reachable from outside over TLS.
#[derive(Model)]
#[tf(rule = fits_one_site(database, expose))]
pub struct PostgresCluster {
    /// Gives the user `postgres` a password, in the Secret `<name>-superuser`.
    #[tf(default = false)]
    pub(super) enable_superuser: bool,
    #[tf(flatten)]
    pub(crate) database: Database,
    #[tf(block)]
    pub(super) expose: Option<Expose>,
}

fn fits_one_site(database: &Database, expose: &Option<Expose>) -> Result<(), Diagnostic> {
    if database.synchronous == Synchronous::Sites {
        return Diagnostic::invalid(
            "synchronous",
            "\"sites\" is for harmony_postgres_failover. Use \"instances\".",
        );
    }
    expose
        .iter()
        .try_for_each(|_| database.image.check_exposable("`expose` needs"))
}

/// Publishes the primary through TLS passthrough. Clients need libpq 17 or newer, and
/// `sslmode=verify-full sslnegotiation=direct`.
#[derive(Model)]
#[tf(rule = fits_kind(kind, allow, gateway_name, gateway_namespace, gateway_listener))]
pub struct Expose {
    /// An OKD Route, or a Gateway API TLSRoute.
    #[tf(default = "route")]
    pub kind: Kind,
    /// The DNS name, which also goes into the server's certificate. Default: `<name>.<namespace>.<public_domain>`.
    pub host: Option<Host>,
    /// The port on which clients reach the router or gateway.
    #[tf(default = 443, range = 1..=65535)]
    pub port: u16,
    /// For a Route: the only addresses and ranges that may connect. Behind `harmony_okd_loadbalancer`, the list cannot tell
    /// clients apart without [`proxy_protocol`](okd_router.md#the-clients-address). Default: all.
    pub allow: Vec<Parsed<Network>>,
    /// For a gateway: the Gateway's name.
    pub gateway_name: Option<ObjectName>,
    /// For a gateway: the Gateway's namespace. Default: the resource's.
    pub gateway_namespace: Option<DnsLabel>,
    /// For a gateway: the one listener to attach to, which must pass TLS through.
    pub gateway_listener: Option<ObjectName>,
}

#[derive(Choice, PartialEq)]
pub enum Kind {
    Route,
    Gateway,
}

fn fits_kind(
    kind: &Kind,
    allow: &[Parsed<Network>],
    name: &Option<ObjectName>,
    namespace: &Option<DnsLabel>,
    listener: &Option<ObjectName>,
) -> Result<(), Diagnostic> {
    match kind {
        Kind::Gateway if name.is_none() => {
            Diagnostic::invalid("kind", "\"gateway\" needs `gateway_name`.")
        }
        Kind::Gateway if !allow.is_empty() => Diagnostic::invalid(
            "allow",
            "A TLSRoute cannot filter by address. Restrict the Gateway instead.",
        ),
        Kind::Route if name.is_some() || namespace.is_some() || listener.is_some() => {
            Diagnostic::invalid(
                if name.is_some() {
                    "gateway_name"
                } else {
                    "kind"
                },
                "The `gateway_*` arguments need `kind = \"gateway\"`.",
            )
        }
        _ => Ok(()),
    }
}

#[derive(Model)]
pub struct Outputs {
    /// The primary, within the cluster.
    #[tf(follows())]
    pub host: String,
    /// The standbys, within the cluster.
    #[tf(follows())]
    pub read_only_host: String,
    /// The port of both.
    #[tf(follows())]
    pub port: u16,
    /// The primary from outside; null without `expose`.
    pub external_host: Option<String>,
    /// Its port.
    pub external_port: Option<u16>,
    /// The CA that signs the server's certificate, in PEM. It lasts 30 years.
    pub ca_certificate: Option<String>,
    /// Whether all instances were healthy at the last refresh.
    pub ready: bool,
    /// The major version of PostgreSQL whose format the data had at the last refresh.
    pub major_version: Option<u32>,
    #[tf(flatten)]
    pub exports: Exports,
}
