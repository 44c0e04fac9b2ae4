//! From what the sites show to the next step of a run. Pure.

use super::decide::{self, Seen};
use super::observe::{SiteView, views};
use super::perform::{Perform, RemoveSite};
use super::refusal::{Refusal, refuse};
use super::render::{self, Shared};
use super::{FailoverRun, PostgresFailover, Spec, check, report};
use crate::database::Database;
use crate::render::route_of;
use harmony_engine::backend::Layout;
use harmony_engine::{Goal, Step, imported};
use harmony_kubernetes::Object;
use harmony_kubernetes::backend::actions;
use tfplugin::Diagnostic;

pub fn next_step(run: &FailoverRun<'_>) -> Result<Step<PostgresFailover>, Diagnostic> {
    let views = views(run);
    if run.goal == Goal::Destroy {
        // The primary goes last, with the commit.
        let replicas = views
            .iter()
            .enumerate()
            .filter(|(_, view)| view.site.has_objects() && !view.writes());
        return Ok(run.first_pending(replicas.map(|(index, view)| {
            Step::act(
                format!("delete {}", view.name),
                RemoveSite {
                    index,
                    wait: run.wait(),
                },
            )
        })));
    }
    if run.goal == Goal::Create && run.status.memory.written.is_empty() {
        refuse_incompatible(Spec::of(run.args).database, &views)?;
    }
    if let Some(check) = host_checks(run, &views).find(|step| !run.has_taken(step.name())) {
        return Ok(check);
    }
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
    decide::Goal {
        primary: &Spec::of(run.args).topology.primary,
        previous: &Spec::before(run).topology.primary,
        creating: run.prior.is_none_or(check::has_no_database),
        wait: run.wait(),
    }
}

/// A create adopts no Cluster that cannot become what its arguments ask for.
fn refuse_incompatible(database: &Database, views: &[SiteView<'_>]) -> Result<(), Diagnostic> {
    for view in views.iter().filter(|view| !view.cluster.is_null()) {
        check::check_database(&imported(&Database::import(view.cluster))?, database).map_err(
            |refusal| refusal.note("That is left from an earlier apply, and may hold data."),
        )?;
    }
    Ok(())
}

/// Whether this apply raises the site's `generation`.
fn is_raised(run: &FailoverRun<'_>, name: &str) -> bool {
    let [new, old] = [Spec::of(run.args), Spec::before(run)].map(|spec| spec.topology.site(name));
    new.zip(old)
        .is_some_and(|(new, old)| new.generation > old.generation)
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
                let objects = render::objects(
                    spec,
                    &run.status.hosts,
                    wanted,
                    &copy.role,
                    view.cluster,
                    &Shared::default(),
                );
                let layout = view.site.layout_of(spec.topology, objects);
                copy.configured = memory.written.contains(view.name)
                    || layout.compare(&view.site.live, &view.site.written, &[])
                        == layout.planned(&[]);
            }
            copy.demotion_token = copy
                .demotion_token
                .or_else(|| memory.token(view.name, copy.role.epoch));
            Seen::Present(copy)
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

/// Ends an update with the warnings that a refresh would give.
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
