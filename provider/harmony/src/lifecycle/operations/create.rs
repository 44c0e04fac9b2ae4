//! Create, which is also how a failed or killed create is resumed.

use super::{Outputs, discover_cluster, outputs, refresh};
use crate::lifecycle::adoption::{self, Found};
use crate::lifecycle::converge::{Run, await_kinds};
use crate::lifecycle::layout::Layout;
use crate::lifecycle::record::Record;
use crate::lifecycle::stamps::{self, Stamps};
use crate::lifecycle::{Blueprint, Common, Error, Live, claims, clusters_of};
use crate::{Clusters, Harmony};
use harmony_kubernetes::wait::{Condition, Gone};
use harmony_kubernetes::{Object, Session};
use std::time::Duration;
use tfplugin::{Context, Diagnostic, Failed, Provider};

pub async fn create<B: Blueprint, P: Provider + AsRef<Harmony>>(
    cx: &Context<P>,
    args: &(B, Common),
    mask_key: &[u8],
) -> Result<Outputs<B>, Failed<Outputs<B>>> {
    let (clusters, (blueprint, common)) = (clusters_of(cx), args);
    let cluster = clusters.require(common.cluster.as_deref()).await?;
    let address = blueprint.address();
    let _reservation = clusters.reserve_new(&cluster, B::NAME, &address).await?;
    let timeout = common
        .timeouts
        .create
        .map_or_else(|| blueprint.timeout(), |span| span.0);
    let session = cluster.changing(&cx.stop, timeout);
    let (record, mut live, found) = survey(clusters, &session, args, timeout)
        .await
        .map_err(|error| error.explain(blueprint))?;

    let (owner_id, unfinished) = match &found {
        Found::Nothing => (record.owner_id.clone(), true),
        Found::Adoptable {
            owner_id,
            unfinished,
        } => {
            let origin = if *unfinished {
                "an apply that did not finish"
            } else {
                "an apply with the same arguments"
            };
            cx.warn(Diagnostic::warning(
                format!("Adopting the existing objects of {address}"),
                format!("They come from {origin}: {}. This resource takes them over, and deletes any that it no longer has.", names(&live)),
            ));
            (owner_id.clone(), *unfinished)
        }
    };
    let (layout, schedule) = Layout::scheduled(args, &record.facts);
    let working = Stamps {
        owner_id,
        unfinished,
        members: Default::default(),
    };
    let (wait, steps, warn) = (common.wait, blueprint.steps(), &|warning| cx.warn(warning));
    let mut run = Run {
        session: &session,
        layout: &layout,
        before: &layout,
        live: &mut live,
        wait,
        steps,
        warn,
    };
    let Err(error) = run
        .converge(schedule, working, Some(&record.owner_id), true)
        .await
    else {
        if common.wait {
            refresh(&session, &mut live).await;
        }
        return Ok(outputs(&session, blueprint, (&layout, &live), record, mask_key).await);
    };

    let error = error.explain(blueprint);
    // Stored state would be tainted, and the next apply would begin by deleting.
    let must_survive = B::NEVER_TAINTED
        || found != Found::Nothing
        || layout.owned().any(|o| B::holds_data(&o.reference));
    if !must_survive && layout.owned().any(|object| live.has(&object.reference)) {
        return Err(Failed {
            error,
            outputs: Some(outputs(&session, blueprint, (&layout, &live), record, mask_key).await),
        });
    }
    refresh(&session, &mut live).await;
    live.0.retain(|reference, _| !layout.is_shared(reference));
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
async fn survey<B: Blueprint>(
    clusters: &Clusters,
    session: &Session,
    args: &(B, Common),
    timeout: Duration,
) -> Result<(Record, Live, Found), Error> {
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
    let layout = Layout::of(args, &facts);
    let data = layout
        .owned()
        .find(|object| B::holds_data(&object.reference) && live.has(&object.reference));
    let found = adoption::judge(&layout, &mut live, data.map(|_| timeout))?;
    if let Some(left) = live
        .0
        .keys()
        .find(|left| B::holds_data(left) && !layout.keeps(left) && args.0.is_protected())
    {
        let detail = "It is left from an earlier apply, and this one would delete it with its data.\n\nPut it back in the \
                      configuration, delete it by hand, or set `deletion_protection = false`.";
        return Err(Diagnostic::error(format!("{left} is protected from deletion"), detail).into());
    }
    if let Some(data) = data {
        args.0.check_adoption(&live).map_err(|refusal| {
            Error::Incompatible(Box::new(data.reference.clone()), Box::new(refusal))
        })?;
    }
    Ok((Record::new(target, facts), live, found))
}
