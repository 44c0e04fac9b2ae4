//! What was seen, as outputs and warnings.

use super::render::{self, Hosts, Shared};
use super::replication::Flow;
use super::role::Role;
use super::spec::{Outputs, Site, SiteRole, Status};
use super::survey::SiteConnection;
use super::{Args, id};
use crate::Harmony;
use crate::lifecycle::layout::Layout;
use crate::lifecycle::record::Record;
use crate::lifecycle::{Live, text};
use crate::resources::postgres::health::unhealthy_reason;
use crate::resources::postgres::{Names, ca_certificate};
use harmony_kubernetes::Object;
use serde_json::Value as Json;
use std::collections::BTreeMap;
use tfplugin::{Context, Diagnostic};

pub type Texts = BTreeMap<String, String>;

/// In `objects`, these stand for all of a site that is out of service.
const LEFT_ALONE: &str = "# Lost or fenced: left as it is.\n";
const TO_BE_FENCED: &str = "# Marked lost, and takes writes: to be fenced.\n";

pub fn texts(layout: &Layout, live: &Live) -> Texts {
    text::observed(layout, live, &[])
}

fn of_site(site: &Site, texts: Texts) -> impl Iterator<Item = (String, String)> {
    texts
        .into_iter()
        .map(|(key, text)| (format!("{}: {key}", site.name), text))
}

pub fn stored_for<'a>(
    site: &Site,
    stored: &'a Texts,
) -> impl Iterator<Item = (String, String)> + use<'a> {
    let name = site.name.to_string();
    stored
        .iter()
        .filter(move |(key, _)| key.split(':').next() == Some(&name))
        .map(|(key, text)| (key.clone(), text.clone()))
}

pub fn layout(args: &Args, hosts: &Hosts, site: &Site) -> Layout {
    let role = Role {
        primary: args.0.primary.to_string(),
        ..Role::default()
    };
    render::layout(args, hosts, site, (&role, &Json::Null), &Shared::default())
}

/// A site's texts as they will be; only a note if it `stays_out` of service.
pub fn planned(args: &Args, hosts: &Hosts, site: &Site, stays_out: bool) -> Texts {
    match stays_out {
        true => [(site.name.to_string(), LEFT_ALONE.to_owned())].into(),
        false => of_site(site, text::planned(&layout(args, hosts, site), &[])).collect(),
    }
}

fn site_role(connection: &SiteConnection) -> SiteRole {
    match Role::of(connection.cluster()) {
        _ if connection.session.is_err() => SiteRole::Unreachable,
        _ if connection.cluster().is_null() => SiteRole::Absent,
        role if role.fenced => SiteRole::Fenced,
        role if role.primary == connection.name => SiteRole::Primary,
        _ => SiteRole::Replica,
    }
}

/// `prior` gives what an unreachable site keeps.
pub fn outputs(
    args: &Args,
    hosts: &Hosts,
    connections: &[SiteConnection],
    record: BTreeMap<String, Record>,
    prior: Option<&Outputs>,
) -> Outputs {
    let (topology, database) = args;
    let host = |site: &Site| hosts.get(&**site.name).cloned().unwrap_or_default();
    let (mut sites, mut objects) = (BTreeMap::new(), Texts::new());
    for (connection, site) in connections
        .iter()
        .filter_map(|connection| Some((connection, topology.site(&connection.name)?)))
    {
        let (role, cluster) = (site_role(connection), connection.cluster());
        match role {
            SiteRole::Primary if site.lost => {
                objects.extend([(connection.name.clone(), TO_BE_FENCED.to_owned())])
            }
            _ if site.lost || role == SiteRole::Fenced => {
                objects.extend(planned(args, hosts, site, true))
            }
            SiteRole::Unreachable => objects.extend(
                prior
                    .into_iter()
                    .flat_map(|prior| stored_for(site, &prior.objects)),
            ),
            _ => objects.extend(of_site(
                site,
                texts(&layout(args, hosts, site), &connection.live),
            )),
        }
        if let Some(note) = objects.get_mut(&connection.name) {
            let reference = Names::at(&database.address()).cluster;
            *note += text::protection_note(&layout(args, hosts, site), &reference, cluster);
        }
        let reported = u32::try_from(cluster.count("/status/timelineID"))
            .ok()
            .filter(|timeline| *timeline > 0);
        let status = Status {
            role,
            healthy: unhealthy_reason(cluster).is_none() && role != SiteRole::Fenced,
            timeline: connection
                .instance
                .as_ref()
                .and_then(|instance| instance.timeline)
                .or(reported),
            streaming: connection.flow.map(|(flow, _)| flow == Flow::Streaming),
            lag_bytes: connection.flow.and_then(|(_, lag)| lag),
            host: host(site),
            port: site.port,
        };
        sites.insert(connection.name.clone(), status);
    }
    let (authority, primary) = (
        Names::at(&database.address()).authority,
        topology.site(&topology.primary),
    );
    let certificate = connections
        .iter()
        .find_map(|connection| ca_certificate(connection.live.get(&authority)));
    Outputs {
        id: id(args),
        primary_host: primary.map(host).unwrap_or_default(),
        primary_port: primary.map_or(0, |site| site.port),
        ca_certificate: certificate.or_else(|| prior?.ca_certificate.clone()),
        switching_over: connections
            .iter()
            .map(|connection| Role::of(connection.cluster()))
            .any(|role| role.switching_over && !role.fenced),
        sites,
        objects,
        record,
    }
}

pub fn cannot_ask(consequence: &str) -> Diagnostic {
    let detail = format!(
        "The operator's status does not tell whether a site streams, and its instance gave no answer. Either the \
         instance is not running, or the credentials lack `get` on `pods/proxy`. {consequence}"
    );
    Diagnostic::warning("Cannot ask the PostgreSQL instances", detail)
}

/// What is wrong with a replica's stream.
pub fn streaming_problem(connection: &SiteConnection) -> Option<String> {
    let (flow, lag) = connection.flow?;
    let lag = lag
        .map(|bytes| format!(", and is {bytes} bytes behind"))
        .unwrap_or_default();
    Some(match flow {
        Flow::Streaming => return None,
        Flow::Behind => format!(
            "It is connected, but does not catch up{lag}. If that lasts, raise its `generation` to clone it again."
        ),
        Flow::Stopped => format!(
            "It does not stream from the primary{lag}. Check that its pods can reach the primary's host. If it has fallen \
             behind by more than `wal_keep_size`, raise its `generation` to clone it again."
        ),
        Flow::Diverged => {
            "It has diverged: it holds transactions that the primary never had, and cannot catch up. Save what \
                           you need from it, then raise its `generation` to clone it again."
                .to_owned()
        }
    })
}

/// Says what the operator would not.
pub fn warn(cx: &Context<Harmony>, (topology, database): &Args, connections: &[SiteConnection]) {
    let address = database.address();
    let warn = |summary: String, detail: &str| cx.warn(Diagnostic::warning(summary, detail));
    let writers: Vec<_> = connections
        .iter()
        .filter(|connection| connection.writes())
        .map(|connection| format!("{:?}", connection.name))
        .collect();
    if writers.len() > 1 {
        let detail = format!(
            "Sites {} all take writes, and their data is diverging. Keep clients away from all but one. An apply fences \
             a site that has `lost = true`.",
            writers.join(" and ")
        );
        warn(format!("SPLIT BRAIN: {address} has two primaries"), &detail);
    } else if writers.is_empty()
        && connections
            .iter()
            .all(|connection| connection.session.is_ok())
    {
        warn(
            format!("No site of {address} is writable"),
            "A switchover has not finished, or the primary is missing or fenced.",
        );
    }
    for connection in connections
        .iter()
        .filter(|connection| topology.site(&connection.name).is_some())
    {
        let site = format!("Site {:?} of {address}", connection.name);
        match (
            &connection.session,
            site_role(connection),
            streaming_problem(connection),
        ) {
            (Err(cause), ..) => warn(
                format!("{site} is unreachable"),
                &format!(
                    "Its state is kept as it was.\n\n{}. {}",
                    cause.summary, cause.detail
                ),
            ),
            (_, SiteRole::Fenced, _) => warn(
                format!("{site} is fenced"),
                "Its data is kept. Raising its `generation` discards that and clones it again.",
            ),
            (_, _, Some(kind)) => warn(format!("{site} is not replicating"), &kind),
            _ => {}
        }
        if ["/spec/backup/barmanObjectStore", "/spec/plugins"]
            .iter()
            .any(|field| !connection.cluster().at(field).is_null())
        {
            warn(
                format!("{site} archives no WAL"),
                "Someone has set up an archive, but this resource turns archiving off.",
            );
        }
    }
    if connections.iter().any(|connection| {
        unhealthy_reason(connection.cluster()).is_none() && connection.instance.is_none()
    }) {
        cx.warn(cannot_ask("So `streaming` and `lag_bytes` are null."));
    }
}
