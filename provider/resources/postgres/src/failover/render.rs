//! One site's objects.

use super::Spec;
use super::role::Role;
use super::spec::Site;
use crate::database::{self, Database};
use crate::{Facts, Names, render};
use harmony_kubernetes::backend::{Desired, MASKED, Objects, SecretSource};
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

pub(super) fn hosts(
    Spec { topology, database }: Spec<'_>,
    all_facts: &BTreeMap<String, Facts>,
) -> Result<Hosts, Diagnostic> {
    let mut hosts = Hosts::new();
    for site in &topology.site {
        let facts = all_facts.get(&**site.name).cloned().unwrap_or_default();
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

/// Keeps out of `objects` the fields that change during a switchover, or count only when a site is made.
/// A plan shows a switchover in the argument `primary`, and a site that has another primary in a note.
fn hide_transient_fields(object: &mut Json) {
    for (parent, field) in [
        ("/spec", "bootstrap"),
        ("/spec/replica", "primary"),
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

/// State format 0 has each Cluster's primary in `objects`.
pub(super) fn hide_stored_primaries(state: &mut Json) {
    let texts = state.get_mut("objects").and_then(Json::as_object_mut);
    for text in texts.into_iter().flat_map(|texts| texts.values_mut()) {
        let mut object = harmony_engine::objects::parse(text.as_str().unwrap_or_default());
        hide_transient_fields(&mut object);
        *text = object.to_string().into();
    }
}

/// The objects of the site with this name while the configured primary is in place, without the data of its Secrets.
pub(super) fn settled(spec: Spec<'_>, hosts: &Hosts, name: &str) -> Objects {
    let role = Role {
        primary: spec.topology.primary.to_string(),
        ..Role::default()
    };
    match spec.topology.site(name) {
        Some(site) => objects(spec, hosts, site, &role, &Json::Null, &Shared::default()),
        None => Objects::new(Vec::new()),
    }
}

/// The objects of `site` in `role`, whose Cluster is `live` now.
pub(super) fn objects(
    Spec { topology, database }: Spec<'_>,
    hosts: &Hosts,
    site: &Site,
    role: &Role,
    live: &Json,
    shared: &Shared,
) -> Objects {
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
    Objects {
        hide: hide_transient_fields,
        advice: database::advice(),
        ..Objects::single_stage(objects, Vec::new())
    }
}
