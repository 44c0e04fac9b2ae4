//! Read, update and delete: the operations that start from state.

use super::{Outputs, consult, outputs, refresh, tracking};
use crate::Harmony;
use crate::lifecycle::converge::{Run, await_kinds};
use crate::lifecycle::layout::Layout;
use crate::lifecycle::record::{Record, Target};
use crate::lifecycle::stamps::{self, Stamps};
use crate::lifecycle::{Blueprint, Common, Error, Live, Managed, clusters_of, text};

use crate::lifecycle::progress;
use harmony_engine::protection;
use harmony_kubernetes::{Cluster, Object, ObjectRef, Session};
use serde_json::Value as Json;
use std::sync::Arc;
use tfplugin::{Context, Diagnostic, Failed, Model, Provider, State};

async fn home<B: Blueprint, P: Provider + AsRef<Harmony>>(
    cx: &Context<P>,
    state: &State<Managed<B, P>>,
) -> Result<Option<Arc<Cluster>>, Diagnostic> {
    let clusters = clusters_of(cx);
    clusters
        .reopen(
            state.args.1.cluster.as_deref(),
            &state.outputs.1.record.target.server,
        )
        .await
}

/// The name of the resource's cluster, if that is marked lost.
pub async fn lost_home<'a, B: Blueprint, P: Provider + AsRef<Harmony>>(
    cx: &'a Context<P>,
    state: &State<Managed<B, P>>,
) -> Option<&'a str> {
    clusters_of(cx)
        .lost_home(
            state.args.1.cluster.as_deref(),
            &state.outputs.1.record.target.server,
        )
        .await
}

/// Our objects and, apart, the objects of others that have a name which the first layout needs.
async fn inspect<B: Blueprint, P: Provider + AsRef<Harmony>>(
    cx: &Context<P>,
    session: &Session,
    state: &State<Managed<B, P>>,
    layouts: [&Layout; 2],
) -> Result<(Live, Vec<(ObjectRef, Json)>), Error> {
    let (tracking, clusters) = (&state.outputs.1, clusters_of(cx));
    let mut live = Live::observe(session, layouts[0], text::references(&tracking.objects)).await?;
    live.confirm_target(session, &tracking.record, clusters.allow_target_change)
        .await?;
    let foreign = live.take_foreign(&layouts, &tracking.record);
    Ok((live, foreign))
}

fn refuse_other_owner(foreign: &[(ObjectRef, Json)], record: &Record) -> Result<(), Error> {
    let owned = foreign
        .iter()
        .find(|(_, object)| !stamps::owner(object).is_empty());
    owned.map_or(Ok(()), |(reference, object)| {
        Err(Error::foreign(reference, object, record))
    })
}

pub async fn read<B: Blueprint, P: Provider + AsRef<Harmony>>(
    cx: &Context<P>,
    mut state: State<Managed<B, P>>,
) -> Result<Option<State<Managed<B, P>>>, Diagnostic> {
    if let Some(name) = lost_home(cx, &state).await {
        cx.warn(clusters_of(cx).not_refreshed_while_lost(state.args.0.address(), name));
        return Ok(Some(state));
    }
    let Some(cluster) = home(cx, &state).await? else {
        let clusters = clusters_of(cx);
        cx.warn(clusters.not_refreshed(state.args.0.address()));
        return Ok(Some(state));
    };
    let session = cluster.refreshing(&cx.stop, stamps::OWNER);
    let mut record = state.outputs.1.record.clone();
    let layout = Layout::of(&state.args, &record.facts);
    let (live, foreign) = inspect(cx, &session, &state, [&layout; 2]).await?;
    if clusters_of(cx).allow_target_change && live.is_elsewhere(&session, &record).await? {
        cx.warn(clusters_of(cx).left_behind(state.args.0.address(), &record.target));
    }
    // Another's objects under our names do not mean that ours were deleted, unless this is another cluster.
    let none_left =
        layout.anchor().is_some() && live.0.keys().all(|reference| layout.is_shared(reference));
    let (all, steps) = (
        consult(&session, &state.args.0, &live).await?,
        state.args.0.steps(),
    );
    let is_gone = (none_left || live.0.is_empty()) && !steps.remains(&all);
    if is_gone && (foreign.is_empty() || !Target::of(&session).await?.is(&record.target)) {
        return Ok(None);
    }
    refuse_other_owner(&foreign, &record)?;
    for (reference, object) in &foreign {
        cx.warn(Error::foreign(reference, object, &record).into_warning());
    }

    let connection = &cluster.connection;
    let target = &record.target;
    if (&target.name, &target.server, &target.authority)
        != (
            &connection.name,
            &connection.server,
            &connection.authority_sha256,
        )
    {
        record.target = Target::of(&session).await?;
    }
    record.prune_imported(&live);
    if state.private.is_empty() {
        state.private = stamps::random();
    }
    clusters_of(cx).note_domain(&session, &mut record.facts);
    state.args.0.relearn(&all, &mut record.facts);
    let layout = Layout::of(&state.args, &record.facts);
    let mut tracking = tracking(&layout, &live, record, &state.private);
    text::add_notes(&mut tracking.objects, &layout, &steps.drift(&all));
    steps
        .concern(&all)
        .into_iter()
        .for_each(|warning| cx.warn(warning));
    state.outputs = (state.args.0.outputs(&all), tracking);
    Ok(Some(state))
}

pub async fn update<B: Blueprint, P: Provider + AsRef<Harmony>>(
    cx: &Context<P>,
    prior: &State<Managed<B, P>>,
    args: &(B, Common),
) -> Result<Outputs<B>, Failed<Outputs<B>>> {
    let (clusters, (blueprint, common)) = (clusters_of(cx), args);
    if lost_home(cx, prior).await.is_some() {
        let mut unchanged: Outputs<B> = Model::from_stored(&prior.outputs.encode())?;
        unchanged.1.record.deferred = Some(true);
        return Ok(unchanged);
    }
    let timeout = common
        .timeouts
        .update
        .map_or_else(|| blueprint.timeout(), |span| span.0);
    let session = clusters
        .require(common.cluster.as_deref())
        .await?
        .changing(&cx.stop, timeout);
    let mut record = prior.outputs.1.record.clone();
    if blueprint.lacks_facts(&record.facts) {
        blueprint
            .steps()
            .survey(&session, &mut record.facts)
            .await
            .map_err(|error| error.explain(blueprint))?;
    }
    let (before, (layout, schedule)) = (
        Layout::of(&prior.args, &record.facts),
        Layout::scheduled(args, &record.facts),
    );
    let ownership = &record.ownership(before.is_protected);
    let inspected = async {
        await_kinds(&session, &layout, &schedule).await?;
        let (live, foreign) = inspect(cx, &session, prior, [&layout, &before]).await?;
        refuse_other_owner(&foreign, &record)?;
        if let Some((reference, object)) = foreign.first() {
            return Err(Error::foreign(reference, object, &record));
        }
        let is_allowed = harmony_engine::adoption::is_allowed_by_environment()?;
        protection::refuse_lowering_after_import(
            ownership,
            layout.unprotected(&live).iter(),
            is_allowed,
        )?;
        Ok(live)
    };
    let mut live = inspected.await.map_err(|error| error.explain(blueprint))?;

    let working = &Stamps::of_owner(&record.owner_id);
    let (wait, steps, warn) = (common.wait, blueprint.steps(), &|warning| cx.warn(warning));
    let outcome = async {
        let mut run = Run {
            session: &session,
            layout: &layout,
            before: &before,
            live: &mut live,
            wait,
            ownership,
            stamps: working,
            steps,
            warn,
        };
        run.converge(schedule, false).await?;
        progress::verify(&session, &layout, &mut live, ownership, working).await
    };
    match outcome.await {
        Ok(()) => {
            record.deferred = None;
            Ok(outputs(
                &session,
                blueprint,
                (&layout, &live),
                record,
                &prior.private,
            )
            .await)
        }
        Err(error) => {
            refresh(&session, &mut live).await;
            let outputs = outputs(
                &session,
                &prior.args.0,
                (&before, &live),
                record,
                &prior.private,
            )
            .await;
            Err(Failed {
                error: error.explain(blueprint),
                outputs: Some(outputs),
            })
        }
    }
}

pub async fn delete<B: Blueprint, P: Provider + AsRef<Harmony>>(
    cx: &Context<P>,
    prior: &State<Managed<B, P>>,
) -> Result<(), Diagnostic> {
    let (clusters, common) = (clusters_of(cx), &prior.args.1);
    if let Some(name) = lost_home(cx, prior).await {
        cx.warn(clusters.forgotten(
            prior.args.0.address(),
            name,
            &text::references(&prior.outputs.1.objects),
        ));
        return Ok(());
    }
    let session = home(cx, prior)
        .await?
        .ok_or_else(|| clusters.not_known_yet())?
        .changing(&cx.stop, common.timeouts.delete());
    let (layout, schedule) = Layout::scheduled(&prior.args, &prior.outputs.1.record.facts);
    let _reservation = clusters
        .reserve(&session.cluster, B::NAME, prior.args.0.address())
        .await;
    let (mut live, foreign) = inspect(cx, &session, prior, [&layout; 2]).await?;
    // Under create_before_destroy our successor holds the objects by now, and our fields in shared ones with them.
    if foreign
        .iter()
        .any(|(_, object)| object.annotation(stamps::RESOURCE) == layout.resource)
    {
        live.0.retain(|reference, _| !layout.is_shared(reference));
    }
    let steps = if foreign.is_empty() {
        prior.args.0.steps()
    } else {
        &()
    };
    let (wait, warn) = (common.wait, &|warning| cx.warn(warning));
    let record = &prior.outputs.1.record;
    let (ownership, stamps) = (
        &record.ownership(layout.is_protected),
        &Stamps::of_owner(&record.owner_id),
    );
    let mut run = Run {
        session: &session,
        layout: &layout,
        before: &layout,
        live: &mut live,
        wait,
        ownership,
        stamps,
        steps,
        warn,
    };
    run.remove_all(schedule.into_iter().map(|(size, _)| size).collect())
        .await
        .map_err(|error| error.explain(&prior.args.0))
}
