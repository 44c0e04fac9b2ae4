//! One site's objects.

use super::role::Role;
use super::spec::Site;
use super::{Args, NAME, id};
use crate::lifecycle::layout::Layout;
use crate::lifecycle::record::Record;
use crate::lifecycle::text::MASKED;
use crate::lifecycle::{Desired, SecretSource, Stage};
use crate::resources::postgres::database::Database;
use crate::resources::postgres::{Names, render};
use serde_json::{Value as Json, json};
use std::collections::BTreeMap;
use tfplugin::Diagnostic;

const LEAST_WAL_MIB: u64 = 512;

/// Each site's host, by name.
pub type Hosts = BTreeMap<String, String>;

/// The data of the two Secrets that all sites share, in base64; null where only their shape is needed.
#[derive(Clone, Default)]
pub struct Shared {
    pub authority: Json,
    pub application: Json,
}

pub fn hosts(
    (topology, database): &Args,
    records: &BTreeMap<String, Record>,
) -> Result<Hosts, Diagnostic> {
    let mut hosts = Hosts::new();
    for site in &topology.site {
        let facts = records
            .get(&**site.name)
            .map(|record| record.facts.clone())
            .unwrap_or_default();
        let host = render::host(&site.host, &database.address(), &facts)
            .map_err(|error| error.at(topology.path(&site.name, "name")))?;
        if hosts.iter().any(|(other, theirs)| {
            *theirs == host
                && topology
                    .site(other)
                    .is_some_and(|other| other.port == site.port)
        }) {
            let detail = format!(
                "Two sites would have {host}. Give each cluster its own `public_domain`, or each site a `host`."
            );
            return Err(Diagnostic::error("Sites share a host", detail)
                .at(topology.path(&site.name, "name")));
        }
        hosts.insert(site.name.to_string(), host);
    }
    Ok(hosts)
}

/// No slot holds WAL for another site, so this is all that covers an outage.
pub fn default_wal_mib(database: &Database) -> u64 {
    (database.storage_size.units() >> 22).max(LEAST_WAL_MIB)
}

/// What passes with a switchover, or counts only at a site's making, is no part of `objects`.
fn hide_transient_fields(object: &mut Json, _: &mut dyn FnMut(&mut Json)) {
    for (parent, field) in [
        ("/spec", "bootstrap"),
        ("/spec/replica", "source"),
        ("/spec/replica", "promotionToken"),
    ] {
        object
            .pointer_mut(parent)
            .and_then(Json::as_object_mut)
            .map(|members| members.remove(field));
    }
    let annotations = object
        .pointer_mut("/metadata/annotations")
        .and_then(Json::as_object_mut);
    annotations.into_iter().for_each(|annotations| {
        annotations.retain(|key, _| !key.starts_with(harmony_kubernetes::fields::STAMP_PREFIX))
    });
}

/// The layout of `site` in `role`, whose Cluster is `live` now.
pub fn layout(
    args: &Args,
    hosts: &Hosts,
    site: &Site,
    (role, live): (&Role, &Json),
    shared: &Shared,
) -> Layout {
    let (topology, database) = args;
    let (address, host) = (
        database.address(),
        hosts.get(&**site.name).map_or("", String::as_str),
    );
    let names = Names::at(&address);
    let secret = |reference, [key, other]: [&'static str; 2], data: &Json| {
        let mut secret = Desired::secret(
            reference,
            "name",
            key,
            SecretSource::Copied(data.clone()),
            1,
        );
        secret.body["data"][other] = MASKED.into();
        secret.body["metadata"]["labels"]["cnpg.io/reload"] = "true".into();
        secret
    };
    let authority = secret(
        names.authority.clone(),
        ["ca.key", "ca.crt"],
        &shared.authority,
    );
    let mut application = secret(
        names.application.clone(),
        ["password", "username"],
        &shared.application,
    );
    application.body["type"] = "kubernetes.io/basic-auth".into();

    // Each operator issues and renews its own leaves from the one CA, so nothing that expires is ever copied.
    let own = |key| json!({"name": format!("{}-replication", address.name), "key": key});
    let peer = |peer: &Site| {
        let connection = json!({
            "host": hosts.get(&**peer.name), "port": peer.port.to_string(), "user": "streaming_replica", "dbname": "postgres",
            "sslmode": "verify-full", "sslnegotiation": "direct",
        });
        json!({
            "name": peer.name, "connectionParameters": connection, "sslCert": own("tls.crt"), "sslKey": own("tls.key"),
            "sslRootCert": {"name": names.authority.name, "key": "ca.crt"},
        })
    };
    let mut peers: Vec<_> = topology.site.iter().collect();
    peers.sort_by_key(|peer| &peer.name);
    let mut cluster = render::cluster(database, Some((host, site.port)));
    let spec = &mut cluster.body["spec"];
    spec["externalClusters"] = peers.into_iter().map(peer).collect();
    spec["replica"]["self"] = json!(site.name);
    for field in ["serverCASecret", "clientCASecret"] {
        spec["certificates"][field] = names.authority.name.as_str().into();
    }
    let wal_mib = topology
        .wal_keep_size
        .as_ref()
        .map_or_else(|| default_wal_mib(database), |size| size.units() >> 20);
    if spec["postgresql"]["parameters"]["wal_keep_size"].is_null() {
        spec["postgresql"]["parameters"]["wal_keep_size"] = format!("{wal_mib}MB").into();
    }
    // Without the same Secret at both, a promotion would draw a new password.
    let mut bootstrap = json!({"database": database.database, "owner": database.owner, "secret": {"name": names.application.name}});
    let cloned_from = match &live["spec"]["bootstrap"] {
        Json::Null => (role.primary != **site.name).then(|| role.primary.as_str().into()),
        existing => existing
            .get("pg_basebackup")
            .map(|clone| clone["source"].clone()),
    };
    // The operator wants that source among the peers, even once the site has left.
    let cloned_from = cloned_from.map(|source| {
        if topology.site(source.as_str().unwrap_or_default()).is_some() {
            source
        } else {
            role.source.as_str().into()
        }
    });
    spec["bootstrap"] = match cloned_from {
        Some(source) => {
            bootstrap["source"] = source;
            json!({"pg_basebackup": bootstrap})
        }
        None => json!({"initdb": bootstrap}),
    };
    // With the operator's defaults, a new primary restarts, and one open session keeps all others out for three minutes.
    spec["smartShutdownTimeout"] = 0.into();
    cluster.body["metadata"]["annotations"]["cnpg.io/skipWalArchiving"] = "enabled".into();
    role.put_on(&mut cluster.body, live);

    let objects = vec![
        authority,
        application,
        render::route(&address, host, &topology.allow),
        cluster,
    ];
    let stages = vec![Stage {
        objects,
        ready: Vec::new(),
    }];
    let metadata = (&topology.labels, &topology.annotations);
    let layout = Layout::new(
        (NAME, id(args)),
        &address,
        stages,
        metadata,
        hide_transient_fields,
    )
    .0;
    Layout {
        is_protected: database.deletion_protection,
        holds_data: |it| it.is(crate::resources::postgres::CLUSTER),
        ..layout
    }
}
