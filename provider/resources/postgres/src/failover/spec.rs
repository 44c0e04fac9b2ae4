//! The arguments that only the replicated database has, and its outputs.

use crate::database::Exports;
use harmony_engine::Timeouts;
use harmony_engine::types::Network;
use harmony_kubernetes::backend::{storable_annotations, unreserved_labels};
use harmony_kubernetes::types::{Annotations, DnsLabel, Host, Labels, Quantity};
use harmony_workload::pod::plausible_bytes;
use std::collections::BTreeMap;
use tfplugin::{Choice, Diagnostic, Model, Parsed, Path};

#[derive(Model)]
#[tf(rule = sound_sites(primary, site), rule = usable_wal(wal_keep_size))]
#[tf(rule = unreserved_labels(labels), rule = storable_annotations(annotations))]
pub struct Topology {
    /// The name of the site that takes writes.
    pub primary: DnsLabel,
    /// How much write-ahead log each site keeps. Without `backup`, a site that falls further behind must be cloned again.
    /// Leave room for it on its volume. Default: a quarter of that volume, and at least `512Mi`.
    pub wal_keep_size: Option<Quantity>,
    /// The only addresses and ranges that may connect through the Routes. It must cover the other sites. Behind
    /// `harmony_okd_loadbalancer`, the list cannot tell clients apart without [`proxy_protocol`](okd_router.md#the-clients-address).
    /// Default: all.
    pub allow: Vec<Parsed<Network>>,
    /// Labels for each of its objects.
    pub labels: Labels,
    /// Annotations for each of its objects.
    pub annotations: Annotations,
    /// Whether apply waits until every site is healthy and streams. A change of primary, a restore, a major upgrade and
    /// `synchronous = "sites"` always wait.
    #[tf(default = true)]
    pub wait: bool,
    #[tf(block)]
    pub site: Vec<Site>,
    /// How long an operation may take, as `"90s"` or `"1h30m"`. Default for create and update: `"1h"`.
    #[tf(block)]
    pub timeouts: Timeouts,
}

/// One site, on an OKD cluster of its own. At least two are needed. Removing one deletes its data.
#[derive(Model)]
pub struct Site {
    /// Its name.
    pub name: DnsLabel,
    /// The name of one of the provider's `kubernetes` blocks. Default: `name`.
    pub cluster: Option<String>,
    /// The host of its Route, which the other sites' pods must be able to resolve.
    /// Default: `<name>.<namespace>.<public_domain>`, with the resource's name.
    pub host: Option<Host>,
    /// The port on which they reach its router.
    #[tf(default = 443, range = 1..=65535)]
    pub port: u16,
    /// Set this only after making sure that the site is down and cannot take writes. An apply then goes on without it, which can lose the last
    /// transactions, and fences it if it comes back.
    #[tf(default = false)]
    pub lost: bool,
    /// Raising it discards this site's data and clones it from the primary.
    #[tf(default = 1, range = 1..=1_000_000)]
    pub generation: u32,
}

impl Site {
    pub fn cluster(&self) -> &str {
        self.cluster.as_deref().unwrap_or(&self.name)
    }
}

impl Topology {
    pub fn site(&self, name: &str) -> Option<&Site> {
        self.site.iter().find(|site| **site.name == *name)
    }

    /// The place of a site's argument.
    pub fn path(&self, name: &str, argument: &str) -> Path {
        let index = self.site.iter().position(|site| **site.name == *name);
        index
            .map(|index| Path::from("site").index(index).attribute(argument))
            .unwrap_or_default()
    }
}

fn usable_wal(size: &Option<Quantity>) -> Result<(), Diagnostic> {
    size.iter()
        .try_for_each(|size| plausible_bytes("wal_keep_size", size))
}

fn sound_sites(primary: &DnsLabel, sites: &[Site]) -> Result<(), Diagnostic> {
    if sites.len() < 2 {
        return Err(Diagnostic::error(
            "Too few sites",
            "Add at least two `site` blocks, or use harmony_postgres_cluster.",
        )
        .at("primary"));
    }
    for (index, site) in sites.iter().enumerate() {
        let at = |argument| Path::from("site").index(index).attribute(argument);
        for earlier in &sites[..index] {
            let shared = [
                ("name", earlier.name == site.name),
                ("cluster", earlier.cluster() == site.cluster()),
                (
                    "host",
                    site.host.is_some() && (&earlier.host, earlier.port) == (&site.host, site.port),
                ),
            ];
            if let Some((argument, _)) = shared.into_iter().find(|(_, same)| *same) {
                return Diagnostic::invalid(
                    at(argument),
                    format!(
                        "Site \"{}\" has the same {argument}. Each needs its own.",
                        earlier.name
                    ),
                );
            }
        }
        if site.cluster().contains(',') {
            return Diagnostic::invalid(
                at("cluster"),
                "A comma separates the clusters in the resource's id.",
            );
        }
        if site.lost && site.name == *primary {
            return Diagnostic::invalid(
                at("lost"),
                "A lost site cannot be the primary. Set `primary` to a site that is up.",
            );
        }
    }
    match sites.iter().any(|site| site.name == *primary) {
        true => Ok(()),
        false => Diagnostic::invalid("primary", format!("There is no site called \"{primary}\".")),
    }
}

#[derive(Model)]
pub struct Outputs {
    /// The host of the site in `primary`.
    #[tf(follows(site, primary))]
    pub primary_host: String,
    /// Its port.
    #[tf(follows(site, primary))]
    pub primary_port: u16,
    /// The CA of every site's certificates, in PEM. It lasts 30 years.
    #[tf(follows())]
    pub ca_certificate: Option<String>,
    /// How each site stood at the last refresh, by name.
    pub sites: BTreeMap<String, SiteStatus>,
    /// Whether a switchover has begun and not finished. The next apply finishes or undoes it.
    pub switching_over: bool,
    #[tf(flatten)]
    pub exports: Exports,
}

#[derive(Clone, Model)]
pub struct SiteStatus {
    /// What it is.
    pub role: SiteRole,
    /// Whether the operator calls all its instances healthy, and its Route is admitted. That says nothing about replication.
    pub healthy: bool,
    /// Its timeline. A replica's follows the primary's only at its next restart point.
    pub timeline: Option<u32>,
    /// For a replica, whether it has really replayed what the primary had just written. Null if that cannot be asked.
    pub streaming: Option<bool>,
    /// For a replica, how far behind the primary it was.
    pub lag_bytes: Option<u64>,
    /// The major version of PostgreSQL whose format its data has.
    pub major_version: Option<u32>,
    /// The host of its Route.
    pub host: String,
    /// The port of its router.
    pub port: u16,
}

#[derive(Choice, Clone, Copy, PartialEq)]
pub enum SiteRole {
    Primary,
    Replica,
    Fenced,
    Absent,
    Unreachable,
}
