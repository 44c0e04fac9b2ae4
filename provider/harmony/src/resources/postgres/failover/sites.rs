//! Connecting to the sites, and recording where each one is.

use super::Args;
use super::spec::Site;
use super::survey::{self, SiteConnection};
use crate::Harmony;
use crate::lifecycle::record::{Record, Target};
use crate::lifecycle::{Error, Facts};
use crate::resources::postgres::OPERATOR;
use crate::resources::postgres::database::advise;
use futures::future::join_all;
use harmony_kubernetes::Session;
use std::collections::BTreeMap;
use std::time::Duration;
use tfplugin::{Context, Diagnostic};

/// Of a create or an update, unless `timeouts` says.
pub const TIMEOUT: Duration = Duration::from_secs(3600);

pub type Records = BTreeMap<String, Record>;

/// With a `timeout` the sessions are for changing. A site whose connection cannot even be set up is unreachable too.
pub async fn open(
    cx: &Context<Harmony>,
    sites: &[&Site],
    records: &Records,
    timeout: Option<Duration>,
) -> Vec<SiteConnection> {
    let clusters = &cx.provider.clusters;
    let open = async |site: &&Site| {
        let server = records
            .get(&**site.name)
            .map_or("", |record| &record.target.server);
        let cluster = clusters
            .reopen(Some(site.cluster()), server)
            .await
            .and_then(|cluster| cluster.ok_or_else(|| clusters.not_known_yet()));
        let session = cluster.map(|cluster| {
            timeout.map_or_else(
                || cluster.reading(&cx.stop),
                |timeout| cluster.changing(&cx.stop, timeout),
            )
        });
        SiteConnection::new(&site.name, session)
    };
    join_all(sites.iter().map(open)).await
}

pub async fn new_record(
    cx: &Context<Harmony>,
    session: &Session,
    owner_id: &str,
) -> Result<Record, Error> {
    let mut facts = Facts::new();
    cx.provider.clusters.note_domain(session, &mut facts);
    Ok(Record {
        owner_id: owner_id.to_owned(),
        ..Record::new(Target::of(session).await?, facts)
    })
}

/// Makes a record for each site that has none, once it is seen to have what a site needs.
pub async fn enrol(
    cx: &Context<Harmony>,
    args: &Args,
    connections: &[SiteConnection],
    records: &mut Records,
    owner_id: &str,
) -> Result<(), Diagnostic> {
    for connection in connections
        .iter()
        .filter(|connection| args.0.site(&connection.name).is_some())
    {
        if records.contains_key(&connection.name) {
            continue;
        }
        let session = connection.session()?;
        let record = new_record(cx, session, owner_id).await?;
        if let Some((other, _)) = records
            .iter()
            .find(|(_, other)| other.target.is(&record.target))
        {
            let detail = format!(
                "Sites {other:?} and {:?} both lead to {}. Each needs a cluster of its own.",
                connection.name, record.target
            );
            return Err(Diagnostic::error("Two sites are on one cluster", detail)
                .at(args.0.path(&connection.name, "name")));
        }
        for part in survey::parts(&args.1.address()).iter().rev() {
            session
                .await_kind(part)
                .await
                .map_err(|error| Error::Refused("name", error).advised(advise))?;
        }
        OPERATOR.check(session).await?;
        records.insert(connection.name.clone(), record);
    }
    Ok(())
}
