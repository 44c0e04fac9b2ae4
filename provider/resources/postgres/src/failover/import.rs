//! From the sites' objects back to arguments.

use super::placement::cannot_import;
use super::render::{self, default_wal_mib};
use super::role::Role;
use super::{PostgresFailover, Spec};
use crate::database::Database;
use crate::render::{drop_default_host, public_address, route_of};
use crate::{Facts, Names};
use harmony_engine::{Args, Definition, Import, imported};
use harmony_kubernetes::Object;
use harmony_kubernetes::backend::{Address, Live, own_metadata, stamps};
use harmony_workload::allow_list::allowed_by;
use serde_json::{Value as Json, json};
use std::collections::BTreeMap;
use tfplugin::Diagnostic;

/// What an import finds at one site.
struct Found {
    name: String,
    cluster: Json,
    /// All of its objects.
    live: Live,
}

pub async fn import(
    import: &Import<PostgresFailover>,
) -> Result<Args<PostgresFailover>, Diagnostic> {
    let address = Address::of_name(&import.name);
    let refuse = |why| cannot_import(&address, why);
    let (mut found, mut sites, mut all_facts) = (Vec::new(), Vec::new(), BTreeMap::new());
    for site in &import.sites {
        let (session, block) = (
            &site.backend.session,
            site.block.as_deref().unwrap_or_default(),
        );
        let cluster = session
            .get(&Names::at(&address).cluster)
            .await?
            .unwrap_or_default();
        if cluster.annotation(stamps::RESOURCE)
            != format!("{}/{address}", PostgresFailover::TYPE.name)
        {
            return Err(refuse(format!(
                "Cluster {block:?} has no site of it that harmony made."
            )));
        }
        let name = cluster.text("/spec/replica/self").to_owned();
        let (host, port) = public_address(&cluster).unzip();
        sites.push(json!({
            "name": name, "cluster": (block != name).then_some(block), "host": host, "port": port,
            "generation": Role::of(&cluster).generation,
        }));
        all_facts
            .entry(name.clone())
            .or_insert_with(Facts::default)
            .learn_domain(&site.backend);
        let names = Names::at(&address);
        let anchor = session.get(&names.authority).await?.unwrap_or_default();
        let parts = stamps::members(&anchor).chain([names.cluster, route_of(&address)]);
        let live = Live::fetch(session, parts.collect()).await?;
        found.push(Found {
            name,
            cluster,
            live,
        });
    }
    let writers: Vec<_> = found
        .iter()
        .filter(|site| Role::of(&site.cluster).writes(&site.name))
        .collect();
    let [primary] = writers[..] else {
        return Err(refuse(format!(
            "{} of these sites take writes, and one must.",
            writers.len()
        )));
    };
    let (cluster, peers) = (
        &primary.cluster,
        primary.cluster.items("/spec/externalClusters").len(),
    );
    if peers != found.len() {
        return Err(refuse(format!("It has {peers} sites.")));
    }

    let mut arguments = Database::import(&address, &primary.live);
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
    let mut args: Args<PostgresFailover> = imported(&arguments)?;
    for site in &mut args.placement.site {
        drop_default_host(&mut site.host, &address, &all_facts[&**site.name]);
    }

    let hosts = render::hosts(Spec::of(&args), &all_facts)?;
    let rendered =
        render::settled(Spec::of(&args), &hosts, &primary.name, &Facts::default()).stages;
    let implied = rendered
        .into_iter()
        .flat_map(|stage| stage.objects)
        .find(|object| object.reference.is(crate::CLUSTER))
        .map_or(Json::Null, |cluster| cluster.body);
    args.placement.labels =
        own_metadata(cluster, "/metadata/labels", implied.at("/metadata/labels"));
    args.placement.annotations = own_metadata(
        cluster,
        "/metadata/annotations",
        implied.at("/metadata/annotations"),
    );
    Ok(args)
}
