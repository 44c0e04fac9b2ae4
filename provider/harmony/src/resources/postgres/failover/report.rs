//! What was seen, as outputs and warnings.

use super::render::{self, Hosts, Shared};
use super::replication::Flow;
use super::role::Role;
use super::spec::{Outputs, Site, Standing, Status};
use super::survey::Outpost;
use super::{Args, id};
use crate::Harmony;
use crate::lifecycle::layout::Layout;
use crate::lifecycle::record::Record;
use crate::lifecycle::{Live, text};
use crate::resources::postgres::health::ailment;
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

fn layout(args: &Args, hosts: &Hosts, site: &Site) -> Layout {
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

fn standing(outpost: &Outpost) -> Standing {
    match Role::of(outpost.cluster()) {
        _ if outpost.session.is_err() => Standing::Unreachable,
        _ if outpost.cluster().is_null() => Standing::Absent,
        role if role.fenced => Standing::Fenced,
        role if role.primary == outpost.name => Standing::Primary,
        _ => Standing::Replica,
    }
}

/// `prior` gives what an unreachable site keeps.
pub fn outputs(
    args: &Args,
    hosts: &Hosts,
    outposts: &[Outpost],
    record: BTreeMap<String, Record>,
    prior: Option<&Outputs>,
) -> Outputs {
    let (topology, database) = args;
    let host = |site: &Site| hosts.get(&**site.name).cloned().unwrap_or_default();
    let (mut sites, mut objects) = (BTreeMap::new(), Texts::new());
    for (outpost, site) in outposts
        .iter()
        .filter_map(|outpost| Some((outpost, topology.site(&outpost.name)?)))
    {
        let (role, cluster) = (standing(outpost), outpost.cluster());
        match role {
            Standing::Primary if site.lost => {
                objects.extend([(outpost.name.clone(), TO_BE_FENCED.to_owned())])
            }
            _ if site.lost || role == Standing::Fenced => {
                objects.extend(planned(args, hosts, site, true))
            }
            Standing::Unreachable => objects.extend(
                prior
                    .into_iter()
                    .flat_map(|prior| stored_for(site, &prior.objects)),
            ),
            _ => objects.extend(of_site(
                site,
                texts(&layout(args, hosts, site), &outpost.live),
            )),
        }
        let reported = u32::try_from(cluster.count("/status/timelineID"))
            .ok()
            .filter(|timeline| *timeline > 0);
        let status = Status {
            role,
            healthy: ailment(cluster).is_none() && role != Standing::Fenced,
            timeline: outpost
                .instance
                .as_ref()
                .and_then(|instance| instance.timeline)
                .or(reported),
            streaming: outpost.flow.map(|(flow, _)| flow == Flow::Streaming),
            lag_bytes: outpost.flow.and_then(|(_, lag)| lag),
            host: host(site),
            port: site.port,
        };
        sites.insert(outpost.name.clone(), status);
    }
    let (authority, primary) = (
        Names::at(&database.address()).authority,
        topology.site(&topology.primary),
    );
    let certificate = outposts
        .iter()
        .find_map(|outpost| ca_certificate(outpost.live.get(&authority)));
    Outputs {
        id: id(args),
        primary_host: primary.map(host).unwrap_or_default(),
        primary_port: primary.map_or(0, |site| site.port),
        ca_certificate: certificate.or_else(|| prior?.ca_certificate.clone()),
        switching_over: outposts
            .iter()
            .map(|outpost| Role::of(outpost.cluster()))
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
pub fn flow_trouble(outpost: &Outpost) -> Option<String> {
    let (flow, lag) = outpost.flow?;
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
pub fn warn(cx: &Context<Harmony>, (topology, database): &Args, outposts: &[Outpost]) {
    let address = database.address();
    let warn = |summary: String, detail: &str| cx.warn(Diagnostic::warning(summary, detail));
    let writers: Vec<_> = outposts
        .iter()
        .filter(|outpost| outpost.writes())
        .map(|outpost| format!("{:?}", outpost.name))
        .collect();
    if writers.len() > 1 {
        let detail = format!(
            "Sites {} all take writes, and their data is diverging. Keep clients away from all but one. An apply fences \
             a site that has `lost = true`.",
            writers.join(" and ")
        );
        warn(format!("SPLIT BRAIN: {address} has two primaries"), &detail);
    } else if writers.is_empty() && outposts.iter().all(|outpost| outpost.session.is_ok()) {
        warn(
            format!("No site of {address} is writable"),
            "A switchover has not finished, or the primary is missing or fenced.",
        );
    }
    for outpost in outposts
        .iter()
        .filter(|outpost| topology.site(&outpost.name).is_some())
    {
        let site = format!("Site {:?} of {address}", outpost.name);
        match (&outpost.session, standing(outpost), flow_trouble(outpost)) {
            (Err(cause), ..) => warn(
                format!("{site} is unreachable"),
                &format!(
                    "Its state is kept as it was.\n\n{}. {}",
                    cause.summary, cause.detail
                ),
            ),
            (_, Standing::Fenced, _) => warn(
                format!("{site} is fenced"),
                "Its data is kept. Raising its `generation` discards that and clones it again.",
            ),
            (_, _, Some(trouble)) => warn(format!("{site} is not replicating"), &trouble),
            _ => {}
        }
        if ["/spec/backup/barmanObjectStore", "/spec/plugins"]
            .iter()
            .any(|field| !outpost.cluster().at(field).is_null())
        {
            warn(
                format!("{site} archives no WAL"),
                "Someone has set up an archive, but this resource turns archiving off.",
            );
        }
    }
    if outposts
        .iter()
        .any(|outpost| ailment(outpost.cluster()).is_none() && outpost.instance.is_none())
    {
        cx.warn(cannot_ask("So `streaming` and `lag_bytes` are null."));
    }
}
