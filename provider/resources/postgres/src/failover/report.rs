//! What was seen, as outputs and warnings.

use super::observe::{SiteView, views};
use super::replication::{Flow, Stream};
use super::spec::{Outputs, Site, SiteRole, SiteStatus};
use super::{FailoverRun, Spec, render, steps, values};
use crate::backup::restore;
use crate::database::Exports;
use crate::health::unhealthy_reason;
use crate::render::route_of;
use crate::status::{ClusterStatus, data_major, is_hibernating};
use crate::{Names, authority};
use harmony_engine::Report;
use harmony_engine::objects::{self, Texts, protection_note};
use harmony_kubernetes::Object;
use harmony_kubernetes::backend::{Address, stamps};
use serde_json::json;
use std::collections::BTreeMap;
use tfplugin::Diagnostic;

/// In `objects`, these stand for all of a site that is out of service.
const LEFT_ALONE: &str = "Lost or fenced: left as it is.";
const TO_BE_FENCED: &str = "Marked lost, and takes writes: to be fenced.";

/// The texts of a site that is out of service, and stays so.
pub fn left_alone() -> Texts {
    whole_site([LEFT_ALONE])
}

fn whole_site<'a>(notes: impl IntoIterator<Item = &'a str>) -> Texts {
    [(String::new(), objects::text(json!({}), notes))].into()
}

fn site_role(view: &SiteView<'_>) -> SiteRole {
    match view.role() {
        _ if !view.is_reachable() => SiteRole::Unreachable,
        _ if view.cluster.is_null() || restore::is_unfinished(view.cluster) => SiteRole::Absent,
        role if role.fenced => SiteRole::Fenced,
        role if role.primary == view.name => SiteRole::Primary,
        _ => SiteRole::Replica,
    }
}

pub fn report(run: &FailoverRun<'_>) -> Report<Outputs> {
    let (Spec { topology, database }, views) = (Spec::of(run.args), views(run));
    let host = |name: &str| run.status.hosts.get(name).cloned().unwrap_or_default();
    let (mut sites, mut site_texts) = (BTreeMap::new(), BTreeMap::new());
    let mut drift = Vec::new();
    for (view, site) in views
        .iter()
        .filter_map(|view| Some((view, topology.site(view.name)?)))
    {
        let (role, cluster) = (site_role(view), view.cluster);
        if site.lost || role == SiteRole::Fenced {
            let text = if role == SiteRole::Primary {
                TO_BE_FENCED
            } else {
                LEFT_ALONE
            };
            let note = protection_note(
                stamps::protection(cluster),
                Some(database.deletion_protection),
            );
            site_texts.insert(
                view.name.to_owned(),
                whole_site([text].into_iter().chain(note)),
            );
        } else if matches!(role, SiteRole::Primary | SiteRole::Replica) {
            let primary = view.role().primary;
            if primary != **topology.primary {
                drift.push(format!("At site {}, the primary is {primary}.", view.name));
            }
            drift.extend(hidden_drift(run, view, site));
        }
        let reported = Some(ClusterStatus::of(cluster).timeline).filter(|timeline| *timeline > 0);
        let status = SiteStatus {
            role,
            healthy: unhealthy_reason(cluster).is_none()
                && role != SiteRole::Fenced
                && view.site.live.is_admitted(&route_of(&database.address())),
            timeline: view
                .instance
                .and_then(|instance| instance.timeline)
                .or(reported),
            streaming: view.stream.map(|stream| stream.flow == Flow::Streaming),
            lag_bytes: view.stream.and_then(|stream| stream.lag_bytes),
            major_version: data_major(cluster),
            host: host(view.name),
            port: site.port,
        };
        sites.insert(view.name.to_owned(), status);
    }
    let unconfirming = steps::unconfirming_sites(run, &views).into_iter();
    drift.extend(unconfirming.map(|site| format!("Commits do not wait for site {site}.")));
    let primary = views.iter().find(|view| view.name == &**topology.primary);
    let prior_exports = run.prior.map(|prior| &prior.outputs.exports);
    let authority = Names::at(&database.address()).authority;
    let certificate = views
        .iter()
        .find_map(|view| authority::certificate(view.site.live.get(&authority)));
    let outputs = Outputs {
        primary_host: host(&topology.primary),
        primary_port: topology.site(&topology.primary).map_or(0, |site| site.port),
        ca_certificate: certificate.or_else(|| run.prior?.outputs.ca_certificate.clone()),
        switching_over: views
            .iter()
            .map(SiteView::role)
            .any(|role| role.switching_over && !role.fenced),
        sites,
        exports: Exports::new(
            database,
            primary.and_then(|view| view.backups),
            prior_exports,
        ),
    };
    Report {
        drift,
        warnings: warnings(run),
        site_texts,
        ..outputs.into()
    }
}

/// What an apply would change at a site in service, beside what `objects` shows.
fn hidden_drift(
    run: &FailoverRun<'_>,
    view: &SiteView<'_>,
    site: &Site,
) -> impl Iterator<Item = String> {
    let (spec, values) = (Spec::of(run.args), values::of_site(run, view));
    let objects = render::objects(
        spec,
        &run.status.hosts,
        site,
        &view.role(),
        view.cluster,
        &values,
    );
    let mut drift = render::hidden_drift(spec.database, &objects, &view.site.live, &values);
    if view.role().archive_suspended {
        drift.push("It still does without its archive.".to_owned());
    }
    if run.wait() && view.backups.is_some_and(|it| it.are_missing(view.cluster)) {
        drift.push("It has no backup yet.".to_owned());
    }
    let name = view.name.to_owned();
    drift
        .into_iter()
        .map(move |sentence| format!("At site {name}: {sentence}"))
}

pub fn archive_suspended(view: &SiteView<'_>) -> Diagnostic {
    if !view.role().switching_over {
        let detail = "It keeps its WAL, and archives that once the store is back.";
        return Diagnostic::warning(
            format!("Site {:?} is promoted without the object store", view.name),
            detail,
        );
    }
    let detail = "The switchover goes on without it, and loses no row. The site's old folder ends shortly before the \
                  switchover, and it archives to a new one. Apply again once the store is back, to give that a backup.";
    Diagnostic::warning(
        format!(
            "The object store failed while site {:?} was demoted",
            view.name
        ),
        detail,
    )
}

/// For a primary that waits for a site which is not known to stream.
fn hanging_commits(address: &Address, views: &[SiteView<'_>]) -> Option<Diagnostic> {
    let primary = views
        .iter()
        .find(|view| view.writes() && !view.site.is_lost && !is_hibernating(view.cluster))?;
    let awaited = primary.role().synchronous;
    let problem = |view: &SiteView<'_>| match view.stream.map(|stream| stream.flow) {
        _ if !view.is_reachable() => Some(("may hang", "cannot be reached")),
        _ if view.cluster.is_null() => Some(("hang", "has no database")),
        Some(Flow::Stopped | Flow::Diverged) => Some(("hang", "does not stream")),
        _ => None,
    };
    let mut awaited = views.iter().filter(|view| awaited.contains(view.name));
    let (site, (verb, why)) = awaited.find_map(|view| Some((view.name, problem(view)?)))?;
    let detail = format!(
        "They wait for site {site:?}, which {why}. Mend it, or set `lost = true` on it and apply. That releases them, and \
         rows are then acknowledged without that site."
    );
    Some(Diagnostic::warning(format!("Commits of {address} {verb}"), detail).at("synchronous"))
}

pub fn cannot_ask(consequence: &str) -> Diagnostic {
    let detail = format!(
        "An instance is not running, or the credentials lack `get` on `pods/proxy`. {consequence}"
    );
    Diagnostic::warning("Cannot ask the PostgreSQL instances", detail)
}

/// What is wrong with a replica's stream.
pub fn streaming_problem(view: &SiteView<'_>) -> Option<String> {
    let Stream {
        flow,
        lag_bytes: lag,
    } = view.stream?;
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
             behind by more than `wal_keep_size` and there is no `backup`, raise its `generation` to clone it again."
        ),
        Flow::Diverged => {
            "It has diverged: it holds transactions that the primary never had, and cannot catch up. Save what \
                           you need from it, then raise its `generation` to clone it again."
                .to_owned()
        }
    })
}

/// Says what the operator would not.
pub fn warnings(run: &FailoverRun<'_>) -> Vec<Diagnostic> {
    let database = &run.args.resource.database;
    let (address, views) = (database.address(), views(run));
    let mut warnings = Vec::from_iter(hanging_commits(&address, &views));
    for view in views
        .iter()
        .filter(|view| !view.site.is_removed && !view.role().fenced)
    {
        let site = format!("Site {:?} of {address}", view.name);
        warnings.extend(
            view.backups
                .and_then(|it| it.warning(&site, database, view.cluster)),
        );
    }
    let mut warn =
        |summary: String, detail: &str| warnings.push(Diagnostic::warning(summary, detail));
    let writers: Vec<_> = views
        .iter()
        .filter(|view| view.writes())
        .map(|view| format!("{:?}", view.name))
        .collect();
    if writers.len() > 1 {
        let detail = format!(
            "Sites {} each take writes, and their data is diverging. Keep clients away from all but one. An apply fences \
             a site that has `lost = true`.",
            writers.join(" and ")
        );
        warn(format!("SPLIT BRAIN: {address} has two primaries"), &detail);
    } else if writers.is_empty() && views.iter().all(SiteView::is_reachable) {
        warn(
            format!("No site of {address} is writable"),
            "A switchover has not finished, or the primary is missing or fenced.",
        );
    }
    for view in views.iter().filter(|view| !view.site.is_removed) {
        let site = format!("Site {:?} of {address}", view.name);
        match (site_role(view), streaming_problem(view)) {
            (SiteRole::Fenced, _) => warn(
                format!("{site} is fenced"),
                "Its data is kept. Raising its `generation` discards that and clones it again.",
            ),
            (SiteRole::Absent, _) if !writers.is_empty() && !view.site.is_lost => warn(
                format!("{site} has no database"),
                "Its Cluster was deleted or never made, so it holds no copy of the data. An apply clones it from the primary.",
            ),
            (_, Some(problem)) => warn(format!("{site} is not replicating"), &problem),
            _ => {}
        }
        let has_archive = ["/spec/backup/barmanObjectStore", "/spec/plugins"]
            .iter()
            .any(|field| !view.cluster.at(field).is_null());
        if has_archive && database.backup.is_none() && !view.site.is_lost {
            warn(
                format!("{site} archives no WAL"),
                "Someone has set up an archive, but without a `backup` block this resource turns archiving off.",
            );
        }
    }
    if views
        .iter()
        .any(|view| unhealthy_reason(view.cluster).is_none() && view.instance.is_none())
    {
        warnings.push(cannot_ask(
            "Only the instances know `streaming` and `lag_bytes`, so those are null.",
        ));
    }
    warnings
}
