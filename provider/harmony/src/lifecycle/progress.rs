//! The stamps that say how far a create has come: claimed, still running, given up or finished.

use super::layout::Layout;
use super::stamps::{self, HEARTBEAT, OWNER, PROTECTED, Stamps, UNFINISHED};
use super::{Error, Live};
use harmony_engine::Ownership;
use harmony_engine::adoption::HEARTBEAT_INTERVAL;
use harmony_kubernetes::{CONFLICT_ATTEMPTS, Object, ObjectRef, Session};
use serde_json::{Value as Json, json};
use std::convert::Infallible;

/// Whether the heartbeat on this object is that of another create than the one with these stamps.
pub fn is_held_by_another_create(object: &Json, ours: &Stamps) -> bool {
    let both = stamps::running_create(object).zip(ours.running_create.as_deref());
    both.is_some_and(|(theirs, ours)| theirs != ours)
}

/// Merges what `metadata` gives for the object into it, and asks again if someone writes in between.
/// `metadata` gives `None` if nothing is to change. Returns the object, unless it is gone.
async fn patch(
    session: &Session,
    reference: &ObjectRef,
    mut live: Option<Json>,
    metadata: impl Fn(&Json) -> Result<Option<Json>, Error>,
) -> Result<Option<Json>, Error> {
    let mut attempts = 1..CONFLICT_ATTEMPTS;
    while let Some(object) = &live {
        let Some(metadata) = metadata(object)? else {
            break;
        };
        match session.patch_metadata(reference, object, metadata).await {
            Err(error) if error.is_conflict() && attempts.next().is_some() => {
                live = session.get(reference).await?
            }
            patched => return Ok(Some(patched?)),
        }
    }
    Ok(live)
}

/// Puts our heartbeat on an existing anchor, so that of two creates that adopt it only one goes on.
pub async fn claim(
    session: &Session,
    layout: &Layout,
    live: &mut Live,
    ours: &Stamps,
) -> Result<(), Error> {
    let Some((anchor, judged)) = layout
        .anchor()
        .and_then(|anchor| live.0.get_key_value(anchor))
    else {
        return Ok(());
    };
    let claimed = |object: &Json| {
        if stamps::running_create(object) == ours.running_create.as_deref() {
            return Ok(None);
        }
        if layout.info(anchor, object) != layout.info(anchor, judged) {
            return Err(Error::taken(anchor));
        }
        Ok(Some(json!({"annotations": ours.progress()})))
    };
    let (anchor, claimed) = (
        anchor.clone(),
        patch(session, anchor, Some(judged.clone()), claimed).await?,
    );
    live.0.remove(&anchor);
    live.0.extend(claimed.map(|object| (anchor, object)));
    Ok(())
}

/// Replaces the heartbeat on the anchor, if it is that of the create with this owner id.
async fn set_heartbeat(session: &Session, anchor: &ObjectRef, owner_id: &str, value: Json) {
    let metadata = |object: &Json| {
        let is_ours = stamps::running_create(object) == Some(owner_id);
        Ok(is_ours.then(|| json!({"annotations": {HEARTBEAT: value}})))
    };
    let written = async { patch(session, anchor, session.get(anchor).await?, metadata).await };
    if let Err(error) = written.await {
        tracing::info!("cannot write the heartbeat of {anchor}: {error}");
    }
}

/// Keeps changing the heartbeat, for as long as it is polled.
pub async fn heartbeat(session: Session, anchor: Option<ObjectRef>, owner_id: &str) -> Infallible {
    let Some(anchor) = anchor else {
        return std::future::pending().await;
    };
    let mut count = 0_u64;
    loop {
        tokio::time::sleep(HEARTBEAT_INTERVAL).await;
        count += 1;
        let value = format!("{owner_id}:{count}").into();
        set_heartbeat(&session.winding_up(), &anchor, owner_id, value).await;
    }
}

/// Removes the heartbeat after a failure, so that a retry need not wait to see that it has stopped.
pub async fn give_up(session: &Session, layout: &Layout, owner_id: &str) {
    if let Some(anchor) = layout.anchor() {
        set_heartbeat(&session.after_interrupt(), anchor, owner_id, Json::Null).await;
    }
}

/// Reads the layout's objects again, and fails unless they are still ours.
pub async fn verify(
    session: &Session,
    layout: &Layout,
    live: &mut Live,
    ownership: &Ownership,
    ours: &Stamps,
) -> Result<(), Error> {
    let had_objects = layout.owned().any(|object| live.has(&object.reference));
    *live = Live::fetch(&session.winding_up(), live.0.keys().cloned().collect()).await?;
    let is_foreign = |reference: &ObjectRef, object: &mut Json| {
        !layout.is_shared(reference) && !ownership.owns(&layout.info(reference, object))
    };
    let foreign: Vec<_> = live.0.extract_if(.., is_foreign).collect();
    if let Some((reference, object)) = foreign.first() {
        return Err(ownership.not_ours(&layout.info(reference, object)).into());
    }
    let Some(anchor) = layout.anchor() else {
        return Ok(());
    };
    if is_held_by_another_create(live.get(anchor), ours) {
        return Err(Error::taken(anchor));
    }
    // A Job can delete itself once it is complete.
    let lasting = || {
        layout
            .owned()
            .filter(|object| !object.reference.is(harmony_kubernetes::kinds::JOB))
    };
    if had_objects
        && lasting().next().is_some()
        && !lasting().any(|object| live.has(&object.reference))
    {
        let detail = "Someone deleted all of the resource's objects during this apply.";
        return Err(tfplugin::Diagnostic::error(format!("{anchor} is gone"), detail).into());
    }
    Ok(())
}

/// Gives the live objects their owner id and protection, and lastly marks the anchor as finished.
pub async fn finish(
    session: &Session,
    layout: &Layout,
    live: &mut Live,
    ownership: &Ownership,
    ours: &Stamps,
) -> Result<(), Error> {
    for reference in layout.owned().rev().map(|object| &object.reference) {
        let finished = |object: &Json| {
            if !ownership.owns(&layout.info(reference, object))
                || is_held_by_another_create(object, ours)
            {
                return Err(Error::taken(reference));
            }
            let protection = layout.protection(reference);
            let is_finished = stamps::owner(object) == ownership.owner_id
                && stamps::protection(object) == protection
                && [UNFINISHED, HEARTBEAT]
                    .iter()
                    .all(|key| object.annotation(key).is_empty());
            let annotations = json!({UNFINISHED: null, HEARTBEAT: null, PROTECTED: protection.map(|on| on.to_string())});
            Ok((!is_finished).then(
                || json!({"labels": {OWNER: ownership.owner_id}, "annotations": annotations}),
            ))
        };
        let object = patch(session, reference, live.0.get(reference).cloned(), finished).await?;
        live.0
            .extend(object.map(|object| (reference.clone(), object)));
    }
    Ok(())
}
