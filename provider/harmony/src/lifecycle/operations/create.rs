//! Create, which is also how a failed or killed create is resumed.

use super::{Outputs, discover_cluster, outputs, refresh};
use crate::lifecycle::converge::{Run, await_kinds};
use crate::lifecycle::layout::Layout;
use crate::lifecycle::record::Record;
use crate::lifecycle::stamps;
use crate::lifecycle::{Blueprint, Common, Error, Live, claims, clusters_of};
use crate::lifecycle::{adoption, progress};
use crate::{Clusters, Harmony};
use harmony_engine::adoption::{Adoption, Refusal};
use harmony_kubernetes::wait::{Condition, Gone};
use harmony_kubernetes::{Object, Session};

use tfplugin::{Context, Failed, Provider};

pub async fn create<B: Blueprint, P: Provider + AsRef<Harmony>>(
    cx: &Context<P>,
    args: &(B, Common),
    mask_key: &[u8],
) -> Result<Outputs<B>, Failed<Outputs<B>>> {
    let (clusters, (blueprint, common)) = (clusters_of(cx), args);
    let cluster = clusters.require(common.cluster.as_deref()).await?;
    let address = blueprint.address();
    let reservation = clusters.reserve_new(&cluster, B::NAME, &address).await?;
    let timeout = common
        .timeouts
        .create
        .map_or_else(|| blueprint.timeout(), |span| span.0);
    let session = cluster.changing(&cx.stop, timeout);
    let (_reservation, surveyed) = match survey(cx, &session, args).await {
        Err(refusal) if refusal.is_same_resource => {
            let reservation = reservation.after_destroy().await.ok_or(refusal.error)?;
            (reservation, survey(cx, &session, args).await)
        }
        surveyed => (reservation, surveyed),
    };
    let (record, mut live, adopted) = surveyed.map_err(|refusal| refusal.error)?;
    adopted
        .warnings
        .iter()
        .for_each(|warning| cx.warn(warning.clone()));

    let (layout, schedule) = Layout::scheduled(args, &record.facts);
    let (ownership, working) = &adoption::begin(&adopted, &record.owner_id, &layout, &mut live);
    let (wait, steps, warn) = (common.wait, blueprint.steps(), &|warning| cx.warn(warning));
    let created = async {
        progress::claim(&session, &layout, &mut live, working).await?;
        let mut run = Run {
            session: &session,
            layout: &layout,
            before: &layout,
            live: &mut live,
            wait,
            ownership,
            stamps: working,
            steps,
            warn,
        };
        run.converge(schedule, true).await?;
        progress::verify(&session, &layout, &mut live, ownership, working).await?;
        progress::finish(&session, &layout, &mut live, ownership, working).await
    };
    let created = tokio::select! {
        created = created => created,
        never = progress::heartbeat(session.afterwards(), layout.anchor().cloned(), &record.owner_id) => match never {},
    };
    let Err(error) = created else {
        return Ok(outputs(&session, blueprint, (&layout, &live), record, mask_key).await);
    };
    progress::give_up(&session, &layout, &record.owner_id).await;

    let error = error.explain(blueprint);
    // Stored state would be tainted, and the next apply would begin by deleting.
    let must_survive = B::NEVER_TAINTED
        || !adopted.owner_ids.is_empty()
        || layout.owned().any(|o| B::holds_data(&o.reference));
    if !must_survive && layout.owned().any(|object| live.has(&object.reference)) {
        return Err(Failed {
            error,
            outputs: Some(outputs(&session, blueprint, (&layout, &live), record, mask_key).await),
        });
    }
    refresh(&session, &mut live).await;
    live.0.retain(|reference, object| {
        !layout.is_shared(reference) && ownership.owns(&layout.info(reference, object))
    });
    let Some(left) = live.0.values().next() else {
        return Err(error.into());
    };
    Err(Failed::from(error.note(format!(
        "Left in place, and not in the state: {}. The next apply adopts them and goes on. To give up instead, \
         delete the objects with the label {}={}.",
        names(&live),
        stamps::OWNER,
        stamps::owner(left),
    ))))
}

fn names(live: &Live) -> String {
    live.0
        .keys()
        .map(ToString::to_string)
        .collect::<Vec<_>>()
        .join(", ")
}

/// Finds out where we are and what holds our names. Writes nothing.
async fn survey<B: Blueprint, P: Provider + AsRef<Harmony>>(
    cx: &Context<P>,
    session: &Session,
    args: &(B, Common),
) -> Result<(Record, Live, Adoption), Refusal> {
    let explain = |error: Error| error.explain(&args.0);
    let (record, mut live) = discover(clusters_of(cx), session, args)
        .await
        .map_err(explain)?;
    let layout = Layout::of(args, &record.facts);
    let create = adoption::create(&layout, B::IS_NAMED_AFTER_OBJECTS)?;
    let mut adopted = adoption::judge(&create, &[(&layout, &live)])?;
    let observe = async || Live::observe(session, &layout, []).await.map_err(explain);
    let found = async || Ok(adoption::found([(&layout, &observe().await?)]));
    if create
        .refuse_running(&adoption::found([(&layout, &live)]), &cx.stop, found)
        .await?
    {
        live = observe().await?;
        adopted = adoption::judge(&create, &[(&layout, &live)])?;
    }
    if let Some(data) = layout
        .owned()
        .find(|object| B::holds_data(&object.reference) && live.has(&object.reference))
    {
        args.0.check_adoption(&live).map_err(|refusal| {
            explain(Error::Incompatible(
                Box::new(data.reference.clone()),
                Box::new(refusal),
            ))
        })?;
    }
    Ok((record, live, adopted))
}

async fn discover<B: Blueprint>(
    clusters: &Clusters,
    session: &Session,
    args: &(B, Common),
) -> Result<(Record, Live), Error> {
    let (target, mut facts) = discover_cluster::<B>(clusters, session).await?;
    args.0.steps().survey(session, &mut facts).await?;
    args.0.check_facts(&facts)?;
    let (layout, schedule) = Layout::scheduled(args, &facts);
    await_kinds(session, &layout, &schedule).await?;
    if let Some(operator) = B::OPERATOR {
        operator.check(session).await?;
    }
    let mut live = Live::observe(session, &layout, []).await?;

    // Such as the remains of the instance that this one replaces. A claim cannot go before the pods that mount it.
    let staying = live.0.values().filter(|object| !object.is_terminating());
    let mounted: Vec<_> = staying.flat_map(claims::mounted_by).collect();
    let leaving = live.0.extract_if(.., |reference, object| {
        object.is_terminating() && !mounted.contains(reference)
    });
    let gone = leaving.map(|(reference, object)| {
        Box::new(Gone(reference, object.uid().to_owned())) as Box<dyn Condition>
    });
    session.wait(gone.collect()).await?;

    let address = args.0.address();
    B::learn(&address, &live, &mut facts);
    args.0.relearn(&live, &mut facts);
    Ok((Record::new(target, facts), live))
}
