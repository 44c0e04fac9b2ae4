//! One site's objects.

use super::Spec;
use super::role::Role;
use super::spec::Site;
use super::values::{SiteValues, folder_of_peer};
use crate::backup::{folder, restore};
use crate::connection::{Endpoints, encoded, login_secret, masked_secret};
use crate::database::Database;
use crate::health::Healthy;
use crate::names::RELOAD_LABEL;
use crate::synchronous::Synchronous;
use crate::{Facts, advice, render};
use harmony_kubernetes::Object;
use harmony_kubernetes::backend::{Desired, Live, Objects, Stage};
use harmony_kubernetes::wait::Admission;
use serde_json::{Value as Json, json};
use std::collections::BTreeMap;
use tfplugin::Diagnostic;

const LEAST_WAL_MIB: u64 = 512;

/// Each site's host, by name.
pub type Hosts = BTreeMap<String, String>;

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

/// No slot holds WAL for another site, so without an archive this is all that covers an outage.
pub fn default_wal_mib(database: &Database) -> u64 {
    let volume = database
        .wal_storage_size
        .as_ref()
        .unwrap_or(&database.storage_size);
    (volume.units() >> 22).max(LEAST_WAL_MIB)
}

/// Keeps out of `objects` the fields that change during a switchover, or count only when a site is made.
/// A plan shows a switchover in the argument `primary`, and a site that has another primary in a note.
fn hide_transient_fields(object: &mut Json) {
    render::hide_values(object);
    let peers = object
        .pointer_mut("/spec/externalClusters")
        .and_then(Json::as_array_mut);
    for peer in peers.into_iter().flatten().filter_map(Json::as_object_mut) {
        peer.remove("plugin");
    }
    let waits_for_sites = !object
        .at("/spec/postgresql/synchronous/standbyNamesPre")
        .is_null();
    let synchronous = waits_for_sites.then_some(("/spec/postgresql", "synchronous"));
    for (parent, field) in synchronous.into_iter().chain([
        ("/spec", "bootstrap"),
        ("/spec/replica", "primary"),
        ("/spec/replica", "source"),
        ("/spec/replica", "promotionToken"),
    ]) {
        object
            .pointer_mut(parent)
            .and_then(Json::as_object_mut)
            .map(|members| members.remove(field));
    }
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
pub(super) fn settled(spec: Spec<'_>, hosts: &Hosts, name: &str, facts: &Facts) -> Objects {
    let role = Role {
        primary: spec.topology.primary.to_string(),
        ..Role::default()
    };
    let mut values = SiteValues {
        common: render::Values::unknown(facts),
        ..SiteValues::default()
    };
    values.common.is_restoring &= name == role.primary;
    match spec.topology.site(name) {
        Some(site) => objects(spec, hosts, site, &role, &Json::Null, &values),
        None => Objects::new(Vec::new()),
    }
}

/// The sites that clients try: all that are not lost, the clients' own last, since its Service comes before them.
pub(super) fn routes(spec: Spec<'_>, hosts: &Hosts, own: &str) -> Vec<(String, u16)> {
    let mut sites: Vec<_> = spec
        .topology
        .site
        .iter()
        .filter(|site| !site.lost)
        .collect();
    sites.sort_by_key(|site| (**site.name == *own, &site.name));
    let route = |site: &Site| {
        (
            hosts.get(&**site.name).cloned().unwrap_or_default(),
            site.port,
        )
    };
    sites.into_iter().map(route).collect()
}

/// The objects of `site` in `role`, whose Cluster is `live` now.
pub(super) fn objects(
    spec: Spec<'_>,
    hosts: &Hosts,
    site: &Site,
    role: &Role,
    live: &Json,
    values: &SiteValues,
) -> Objects {
    let Spec { topology, database } = spec;
    let endpoints = Endpoints::new(database, routes(spec, hosts, &site.name));
    let host = hosts.get(&**site.name).map_or("", String::as_str);
    let route = render::route(&database.address(), host, &topology.allow);
    let cluster = cluster(spec, hosts, site, role, live, values);
    let mut first = Stage {
        ready: vec![
            Box::new(Healthy::new(cluster.reference.clone())),
            Box::new(Admission::of_route(route.reference.clone())),
        ],
        objects: secrets(database, &endpoints, values).into(),
    };
    first
        .objects
        .extend(render::prerequisites(database, &endpoints, &values.common));
    if role.archive_suspended {
        let store = database.names().backup.store;
        let stores = first
            .objects
            .iter_mut()
            .filter(|object| object.reference == store);
        stores.for_each(|store| crate::backup::fail_at_once(&mut store.body));
    }
    first.objects.extend([route, cluster]);
    let stages = [first]
        .into_iter()
        .chain(render::later_stages(database, topology.wait));
    Objects {
        hide: hide_transient_fields,
        advice: advice::all(),
        ..Objects::new(stages.collect())
    }
}

/// The CA, and the owner's two Secrets.
fn secrets(database: &Database, endpoints: &Endpoints, values: &SiteValues) -> [Desired; 3] {
    let (names, owner) = (database.names(), database.owner_login());
    let data = encoded([
        ("ca.crt", values.common.ca_certificate.clone()),
        ("ca.key", values.ca_key.clone()),
    ]);
    let mut authority = masked_secret(names.authority, "name", "ca.key", data);
    authority.body["metadata"]["labels"][RELOAD_LABEL] = "true".into();
    let password = values.common.password(&owner);
    let data = encoded([
        ("username", owner.user.to_owned()),
        ("password", password.to_owned()),
        // Like the one that the operator makes, it works without the CA's certificate.
        ("uri", endpoints.uri(&owner, password, "require")),
    ]);
    let connection = endpoints.secret(names.connection, database, &owner, &values.common);
    [
        authority,
        login_secret(names.application, &owner, data),
        connection,
    ]
}

/// The entry of `externalClusters` by which `site` replicates from `peer`.
fn external_cluster(
    database: &Database,
    hosts: &Hosts,
    site: &Site,
    peer: &Site,
    values: &SiteValues,
) -> Json {
    let names = database.names();
    // Each operator issues and renews its own leaves from the one CA, so nothing that expires is ever copied.
    let own = |key| json!({"name": format!("{}-replication", database.name), "key": key});
    let mut connection = json!({
        "host": hosts.get(&**peer.name), "port": peer.port.to_string(), "user": "streaming_replica", "dbname": "postgres",
        "sslmode": "verify-full", "sslnegotiation": "direct",
    });
    if database.synchronous == Synchronous::Sites {
        // By default every site calls itself by the Cluster's name.
        connection["application_name"] = json!(site.name);
    }
    if database.backup.is_some() {
        // An attempt to reach a silent site would otherwise keep the replica from the archive for two minutes.
        connection["tcp_user_timeout"] = "10000".into();
    }
    let mut entry = json!({
        "name": peer.name, "connectionParameters": connection, "sslCert": own("tls.crt"), "sslKey": own("tls.key"),
        "sslRootCert": {"name": names.authority.name, "key": "ca.crt"},
    });
    // With the peer's archive, a replica catches up on WAL that the peer no longer has.
    if let Some(folder) = values
        .folders
        .get(&**peer.name)
        .filter(|_| database.backup.is_some())
    {
        entry["plugin"] = folder::plugin_entry(&names.backup.store, Some(folder), false);
    }
    entry
}

fn bootstrap(Spec { topology, database }: Spec<'_>, site: &Site, role: &Role, live: &Json) -> Json {
    // Without the same Secret at both, a promotion would draw a new password.
    let secret = json!({"name": database.names().application.name});
    let mut bootstrap =
        json!({"database": database.database, "owner": database.owner, "secret": secret});
    let cloned_from = match &live["spec"]["bootstrap"] {
        Json::Null => (role.primary != **site.name).then_some(role.primary.as_str()),
        existing => existing.at("/pg_basebackup/source").as_str(),
    };
    let Some(source) = cloned_from else {
        return json!({"initdb": bootstrap});
    };
    // The operator wants that source among the peers, even once the site has left.
    bootstrap["source"] = if topology.site(source).is_some() {
        source
    } else {
        &role.source
    }
    .into();
    json!({"pg_basebackup": bootstrap})
}

fn cluster(
    spec: Spec<'_>,
    hosts: &Hosts,
    site: &Site,
    role: &Role,
    live: &Json,
    values: &SiteValues,
) -> Desired {
    let Spec { topology, database } = spec;
    let host = hosts.get(&**site.name).map_or("", String::as_str);
    let mut cluster = render::cluster(database, Some((host, site.port)), &values.common);
    let mut peers: Vec<_> = topology.site.iter().collect();
    peers.sort_by_key(|peer| &peer.name);
    let fields = &mut cluster.body["spec"];
    fields["externalClusters"] = peers
        .iter()
        .map(|peer| external_cluster(database, hosts, site, peer, values))
        .collect();
    fields["replica"]["self"] = json!(site.name);
    for field in ["serverCASecret", "clientCASecret"] {
        fields["certificates"][field] = database.names().authority.name.into();
    }
    let wal_mib = topology
        .wal_keep_size
        .as_ref()
        .map_or_else(|| default_wal_mib(database), |size| size.units() >> 20);
    if fields["postgresql"]["parameters"]["wal_keep_size"].is_null() {
        fields["postgresql"]["parameters"]["wal_keep_size"] = format!("{wal_mib}MB").into();
    }
    fields["bootstrap"] = bootstrap(spec, site, role, live);
    // With the operator's default, one open session keeps all others out of a restarting primary for three minutes.
    fields["smartShutdownTimeout"] = 0.into();
    // With archiving on, a promotion is followed by a restart.
    let skips_archiving = database.backup.is_none().then_some("enabled");
    cluster.body["metadata"]["annotations"]["cnpg.io/skipWalArchiving"] = skips_archiving.into();
    // Others keep their WAL until they can archive it, but a demotion ends only if archiving seems to succeed.
    if role.archive_suspended && role.switching_over && role.primary != **site.name {
        folder::take_off(&mut cluster.body);
    }
    if values.common.is_restoring {
        restore::put_on(database, &mut cluster.body);
    }
    role.put_on(&mut cluster.body, live);
    cluster
}

/// As [`render::hidden_drift`], for the `objects` of a site with these `values`.
pub(super) fn hidden_drift(
    database: &Database,
    objects: &Objects,
    live: &Live,
    values: &SiteValues,
) -> Vec<String> {
    let mut drift = render::hidden_drift(database, objects, live);
    let reference = database.names().cluster;
    let (cluster, role) = (live.get(&reference), Role::of(live.get(&reference)));
    let is_replica = !cluster.is_null() && role.primary != cluster.text("/spec/replica/self");
    let wanted = values
        .folders
        .get(&role.source)
        .filter(|_| database.backup.is_some());
    if is_replica
        && wanted.is_some_and(|wanted| folder_of_peer(cluster, &role.source) != Some(wanted))
    {
        drift.push(format!(
            "{reference} does not read the archive of site {}.",
            role.source
        ));
    }
    drift
}
