//! From the sites' objects back to arguments.

use super::render::{self, Shared, default_wal_mib};
use super::role::Role;
use super::sites::new_record;
use super::survey::SiteConnection;
use super::{Args, NAME, PostgresFailover, parse_id, report};
use crate::Harmony;
use crate::lifecycle::record::{Record, fingerprints};
use crate::lifecycle::{imported, own_metadata, stamps};
use crate::resources::postgres::database::Database;
use crate::resources::postgres::render::{drop_default_host, public_address, route_of};
use crate::workload::exposure::allowed_by;
use harmony_kubernetes::Object;
use serde_json::{Value as Json, json};
use std::collections::BTreeMap;
use tfplugin::{Context, Diagnostic, State};

pub async fn import(
    cx: &Context<Harmony>,
    id: &str,
) -> Result<State<PostgresFailover>, Diagnostic> {
    let (clusters, address) = parse_id(id)?;
    let refuse = |why: String| {
        Diagnostic::error(format!("Cannot import {address}"), why)
            .note("The id is cluster,cluster/namespace/name, with every site's cluster.")
    };
    let (owner_id, mut records, mut connections, mut sites) = (
        hex::encode(stamps::random()),
        BTreeMap::new(),
        Vec::new(),
        Vec::new(),
    );
    for name in &clusters {
        let mut connection = SiteConnection::new(
            "",
            Ok(cx
                .provider
                .clusters
                .require(Some(name))
                .await?
                .reading(&cx.stop)),
        );
        connection.look(&address, None).await;
        let (record, cluster) = (
            new_record(cx, connection.session()?, &owner_id).await?,
            connection.cluster(),
        );
        if cluster.annotation(stamps::RESOURCE) != format!("{NAME}/{address}") {
            return Err(refuse(format!(
                "Cluster {name:?} has no site of it that harmony made."
            )));
        }
        let (site, (host, port)) = (
            cluster.text("/spec/replica/self").to_owned(),
            public_address(cluster).unzip(),
        );
        let role = Role::of(cluster);
        sites.push(json!({"name": site, "cluster": (*name != site).then_some(name), "host": host, "port": port, "generation": role.generation}));
        records.insert(
            site.clone(),
            Record {
                imported: fingerprints(&connection.live.0),
                ..record
            },
        );
        connections.push(SiteConnection {
            name: site,
            ..connection
        });
    }
    let writers: Vec<_> = connections
        .iter()
        .filter(|connection| connection.writes())
        .collect();
    let [primary] = writers[..] else {
        return Err(refuse(format!(
            "{} of these sites take writes, and one must.",
            writers.len()
        )));
    };
    let cluster = primary.cluster();
    if cluster.items("/spec/externalClusters").len() != connections.len() {
        return Err(refuse(format!(
            "It has {} sites.",
            cluster.items("/spec/externalClusters").len()
        )));
    }

    let mut arguments = Database::import(cluster);
    let wal = arguments["parameters"]
        .as_object_mut()
        .and_then(|parameters| parameters.remove("wal_keep_size"))
        .unwrap_or_default();
    let wal_mib = wal
        .text("")
        .strip_suffix("MB")
        .and_then(|size| size.parse::<u64>().ok());
    if wal_mib.is_none() {
        arguments["parameters"]["wal_keep_size"] = wal;
    }
    arguments["wal_keep_size"] = wal_mib
        .filter(|size| {
            imported(&arguments).is_ok_and(|database| *size != default_wal_mib(&database))
        })
        .map(|size| format!("{size}Mi"))
        .into();
    arguments["allow"] = json!(allowed_by(primary.live.get(&route_of(&address))));
    (arguments["primary"], arguments["site"]) = (primary.name.as_str().into(), sites.into());
    let mut args: Args = imported(&arguments)?;
    for site in &mut args.0.site {
        drop_default_host(&mut site.host, &address, &records[&**site.name].facts);
    }
    let hosts = render::hosts(&args, &records)?;
    let implied = args.0.site(&primary.name).map(|site| {
        render::layout(
            &args,
            &hosts,
            site,
            (&Role::of(cluster), cluster),
            &Shared::default(),
        )
    });
    let implied = implied
        .and_then(|mut layout| layout.objects.pop())
        .map_or(Json::Null, |cluster| cluster.body);
    args.0.labels = own_metadata(cluster, "/metadata/labels", implied.at("/metadata/labels"));
    args.0.annotations = own_metadata(
        cluster,
        "/metadata/annotations",
        implied.at("/metadata/annotations"),
    );
    Ok(State {
        outputs: report::outputs(&args, &hosts, &connections, records, None),
        args,
        private: Vec::new(),
    })
}
