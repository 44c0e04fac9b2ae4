//! From what the sites show to the next step of a run. Pure.

use super::decide::{self, Seen};
use super::observe::{SiteView, views};
use super::perform::{Perform, RemoveSite};
use super::refusal::{Refusal, refuse};
use super::role::Role;
use super::{FailoverRun, PostgresFailover, Spec, check, render, report, standbys, values};
use crate::backup::restore;
use crate::database::Database;
use crate::destroy::{self, DeleteCluster};
use crate::render::route_of;
use crate::status::{HIBERNATION, has_hibernated, is_hibernating};
use crate::steps::{first_backup, preparation};
use crate::synchronous::Synchronous;
use harmony_engine::backend::Layout;
use harmony_engine::{Goal, Step, imported};
use harmony_kubernetes::Object;
use harmony_kubernetes::backend::actions;
use tfplugin::Diagnostic;

pub fn next_step(run: &FailoverRun<'_>) -> Result<Step<PostgresFailover>, Diagnostic> {
    let views = views(run);
    if run.goal == Goal::Destroy {
        return Ok(destroy_step(run, &views));
    }
    if run.goal == Goal::Create && run.status.memory.written.is_empty() {
        restore::refuse_other_origin(run)?;
        refuse_incompatible(Spec::of(run.args).database, &views)?;
    }
    if let Some(check) = host_checks(run, &views).find(|step| !run.has_taken(step.name())) {
        return Ok(check);
    }
    if let Some(step) = preparation(run).filter(|_| run.status.memory.written.is_empty()) {
        return Ok(step);
    }
    refuse_while_hibernating(run, &views)?;
    let sites: Vec<_> = views.iter().map(|view| site(run, view)).collect();
    match decide::next_step(&goal(run), &sites).map_err(|refusal| explain(&refusal, &views))? {
        decide::Step::Done => last_steps(run, &views),
        step => Ok(Step::act("the next decision", Perform(step))),
    }
}

/// The other sites may be given a site's new host before its own Route is, so its router is asked first.
fn host_checks<'a>(
    run: &'a FailoverRun<'_>,
    views: &'a [SiteView<'_>],
) -> impl Iterator<Item = Step<PostgresFailover>> + 'a {
    let route = route_of(&Spec::of(run.args).database.address());
    let is_moving = move |view: &SiteView<'_>| {
        let live = view.site.live.get(&route).text("/spec/host");
        !live.is_empty()
            && run
                .status
                .hosts
                .get(view.name)
                .is_some_and(|wanted| wanted != live)
    };
    let in_service = views
        .iter()
        .enumerate()
        .filter(|(_, view)| view.is_reachable() && !view.site.is_lost);
    in_service
        .filter(move |(_, view)| is_moving(view))
        .map(|(index, view)| {
            actions::check_routes(format!("check the host of {}", view.name), index)
        })
}

pub fn goal<'a>(run: &FailoverRun<'a>) -> decide::Goal<'a> {
    let synchronous = Spec::of(run.args).database.synchronous == Synchronous::Sites;
    decide::Goal {
        primary: &Spec::of(run.args).topology.primary,
        previous: &Spec::before(run).topology.primary,
        creating: run.prior.is_none_or(check::has_no_database),
        wait: run.wait() || synchronous,
        synchronous,
        store_is_down: run.status.memory.store_is_down,
    }
}

/// A create adopts no Cluster that cannot become what its arguments ask for.
fn refuse_incompatible(database: &Database, views: &[SiteView<'_>]) -> Result<(), Diagnostic> {
    for view in views
        .iter()
        .filter(|view| !view.cluster.is_null() && !restore::is_unfinished(view.cluster))
    {
        let existing: Database = imported(&Database::import(&database.address(), &view.site.live))?;
        existing.check_adoption(database).map_err(|refusal| {
            refusal.note("That is left from an earlier apply, and may hold data.")
        })?;
    }
    Ok(())
}

/// Whether the site is to hibernate once this run has written it. An annotation that was set by hand stays.
fn will_hibernate(run: &FailoverRun<'_>, view: &SiteView<'_>) -> bool {
    let asked = |spec: Spec<'_>| {
        let mut annotations = spec.topology.annotations.iter();
        annotations
            .find(|(key, _)| ****key == *HIBERNATION)
            .map(|(_, value)| value == "on")
    };
    let is_dropped = asked(Spec::before(run)).is_some();
    asked(Spec::of(run.args)).unwrap_or(!is_dropped && is_hibernating(view.cluster))
}

/// Hibernation counts as settled, but a site without instances can be neither cloned nor switched over.
fn refuse_while_hibernating(
    run: &FailoverRun<'_>,
    views: &[SiteView<'_>],
) -> Result<(), Diagnostic> {
    let topology = Spec::of(run.args).topology;
    let in_service = || {
        views
            .iter()
            .filter(|view| view.is_reachable() && !view.site.is_lost && !view.site.is_removed)
    };
    let needs_instances = |view: &SiteView<'_>| {
        view.cluster.is_null()
            || is_raised(run, view.name)
            || view.role().primary != **topology.primary
    };
    let is_asleep = in_service().any(|view| will_hibernate(run, view));
    if !is_asleep || !in_service().any(needs_instances) {
        return Ok(());
    }
    let detail = format!(
        "Making a site, or changing `primary`, needs running instances. Set {HIBERNATION} in an apply of its own."
    );
    Err(Diagnostic::error("The database is hibernated", detail).at("annotations"))
}

/// The replicas go first. The primary goes last, with the commit.
fn destroy_step(run: &FailoverRun<'_>, views: &[SiteView<'_>]) -> Step<PostgresFailover> {
    let names = Spec::of(run.args).database.names();
    let (primaries, replicas): (Vec<_>, Vec<_>) = views
        .iter()
        .enumerate()
        .partition(|(_, view)| view.writes());
    let replicas = replicas
        .into_iter()
        .filter(|(_, view)| view.site.has_objects())
        .map(|(index, view)| {
            Step::act(
                format!("delete {}", view.name),
                RemoveSite {
                    index,
                    wait: run.wait(),
                },
            )
        });
    let primaries = primaries
        .into_iter()
        .filter(|(_, view)| DeleteCluster::is_needed(&names, &view.site.live));
    let primaries = primaries.map(|(index, view)| {
        Step::act(
            format!("delete the Cluster of {}", view.name),
            DeleteCluster(index),
        )
    });
    run.first_pending(destroy::announcements(run).chain(replicas).chain(primaries))
}

/// Whether this apply raises the site's `generation`.
fn is_raised(run: &FailoverRun<'_>, name: &str) -> bool {
    let [new, old] = [Spec::of(run.args), Spec::before(run)].map(|spec| spec.topology.site(name));
    new.zip(old)
        .is_some_and(|(new, old)| new.generation > old.generation)
}

/// Whether a site's objects are as the arguments say, if it has this role.
pub fn is_configured(run: &FailoverRun<'_>, view: &SiteView<'_>, role: &Role) -> bool {
    let (spec, values, live) = (
        Spec::of(run.args),
        values::of_site(run, view),
        &view.site.live,
    );
    let Some(wanted) = spec.topology.site(view.name) else {
        return true;
    };
    if run.status.memory.written.get(view.name) == Some(&values) {
        return true;
    }
    let objects = render::objects(spec, &run.status.hosts, wanted, role, view.cluster, &values);
    let has_drift = !render::hidden_drift(spec.database, &objects, live, &values).is_empty();
    let layout = view.site.layout_of(spec.topology, objects);
    !has_drift && layout.compare(live, &view.site.written, &[]) == layout.planned(&[])
}

/// The sites that commits are to wait for, and do not.
pub fn unconfirming_sites(run: &FailoverRun<'_>, views: &[SiteView<'_>]) -> Vec<String> {
    let Some(primary) = views
        .iter()
        .find(|view| view.writes() && !view.site.is_lost && goal(run).synchronous)
    else {
        return Vec::new();
    };
    let others = views
        .iter()
        .filter(|view| !view.writes() && !primary.role().synchronous.contains(view.name));
    others
        .map(|view| site(run, view))
        .filter(standbys::is_eligible)
        .map(|site| site.name)
        .collect()
}

/// A site as the decisions see it.
fn site(run: &FailoverRun<'_>, view: &SiteView<'_>) -> decide::Site {
    let (spec, memory) = (Spec::of(run.args), &run.status.memory);
    let (wanted, raised) = (spec.topology.site(view.name), is_raised(run, view.name));
    let seen = match view.copy() {
        _ if !view.is_reachable() => Seen::Unreachable,
        None => Seen::Absent,
        Some(mut copy) => {
            if let Some(wanted) = wanted {
                // Only a plan that raises `generation` discards a site, and never a note that is missing or low.
                if !raised {
                    copy.role.generation = copy.role.generation.max(wanted.generation);
                }
                copy.configured = is_configured(run, view, &copy.role);
            }
            copy.healthy |= has_hibernated(view.cluster) && will_hibernate(run, view);
            copy.demotion_token = copy
                .demotion_token
                .or_else(|| memory.token(view.name, copy.role.epoch));
            Seen::Present(Box::new(copy))
        }
    };
    decide::Site {
        name: view.name.to_owned(),
        lost: view.site.is_lost,
        removed: view.site.is_removed,
        generation: wanted.map_or(0, |site| site.generation),
        raised,
        given_up: memory.given_up.contains(view.name),
        seen,
    }
}

fn explain(refusal: &Refusal, views: &[SiteView<'_>]) -> Diagnostic {
    let unreachable = views
        .iter()
        .find(|view| *refusal == Refusal::Unreachable(view.name.to_owned()));
    match unreachable.and_then(|view| view.site.backend.as_ref().err()) {
        Some(cause) => refuse(refusal).note(format!("{}. {}", cause.summary, cause.detail)),
        None => refuse(refusal),
    }
}

/// Takes the first backups, and ends an update with the warnings that a refresh would give.
fn last_steps(
    run: &FailoverRun<'_>,
    views: &[SiteView<'_>],
) -> Result<Step<PostgresFailover>, Diagnostic> {
    if let Some(view) = views
        .iter()
        .find(|view| !view.is_reachable() && is_raised(run, view.name))
    {
        check::out_of_reach(&run.args.placement, view.name)?;
    }
    let is_turned_on = Spec::before(run).database.synchronous != Synchronous::Sites;
    if let Some(site) = unconfirming_sites(run, views)
        .first()
        .filter(|_| is_turned_on)
    {
        let detail = "It is not healthy and streaming, so commits that waited for it would hang. Mend it, and apply again.";
        return Err(
            Diagnostic::error(format!("Commits cannot wait for site {site:?}"), detail)
                .at("synchronous"),
        );
    }
    if let Some(step) = first_backup(run, |site| run.status.backups.get(site)) {
        return Ok(step);
    }
    let warnings = if run.goal == Goal::Update {
        report::warnings(run)
    } else {
        Vec::new()
    };
    Ok(warnings
        .into_iter()
        .map(Step::Warn)
        .find(|step| !run.has_taken(step.name()))
        .unwrap_or(Step::Done))
}
