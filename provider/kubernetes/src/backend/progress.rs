//! The stamps that say how far a create has come: claimed, still running, given up or finished.

use super::stamps::{self, HEARTBEAT, OWNER, PROTECTED, UNFINISHED};
use super::{Error, Writer};
use crate::{CONFLICT_ATTEMPTS, Object, ObjectRef, Session};
use harmony_engine::HEARTBEAT_INTERVAL;
use serde_json::{Value as Json, json};
use std::convert::Infallible;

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

/// Replaces the heartbeat on the anchor, if it is that of the create with this owner id.
async fn set_heartbeat(
    session: &Session,
    anchor: &ObjectRef,
    owner_id: &str,
    value: Json,
) -> Result<(), Error> {
    let metadata = |object: &Json| {
        let is_ours = stamps::running_create(object) == Some(owner_id);
        Ok(is_ours.then(|| json!({"annotations": {HEARTBEAT: value}})))
    };
    patch(session, anchor, session.get(anchor).await?, metadata)
        .await
        .map(drop)
}

/// Keeps changing the heartbeat, for as long as it is polled.
pub async fn heartbeat(
    session: Session,
    anchor: Option<ObjectRef>,
    owner_id: String,
) -> Infallible {
    let Some(anchor) = anchor else {
        return std::future::pending().await;
    };
    let mut count = 0_u64;
    loop {
        tokio::time::sleep(HEARTBEAT_INTERVAL).await;
        count += 1;
        let value = format!("{owner_id}:{count}").into();
        if let Err(error) = set_heartbeat(&session.winding_up(), &anchor, &owner_id, value).await {
            tracing::info!("cannot write the heartbeat of {anchor}: {error}");
        }
    }
}

impl Writer<'_> {
    /// See [`harmony_engine::backend::Commit::Claim`].
    pub(super) async fn claim(&mut self) -> Result<(), Error> {
        let Some(anchor) = self.layout.anchor() else {
            return Ok(());
        };
        let judged = self.live.get(anchor).annotation(HEARTBEAT).to_owned();
        let claimed = |object: &Json| {
            let mut info = self.layout.info(anchor, object);
            // That is the heartbeat which the engine has seen stand still.
            info.heartbeat.take_if(|heartbeat| *heartbeat == judged);
            self.ownership.confirm(&info, self.stamps)?;
            let is_claimed =
                stamps::running_create(object) == self.stamps.running_create.as_deref();
            Ok((!is_claimed).then(|| json!({"annotations": stamps::progress(self.stamps)})))
        };
        let object = patch(
            self.session,
            anchor,
            self.live.objects.get(anchor).cloned(),
            claimed,
        )
        .await?;
        self.live
            .objects
            .extend(object.map(|object| (anchor.clone(), object)));
        Ok(())
    }

    /// See [`harmony_engine::backend::Commit::GiveUp`].
    pub(super) async fn give_up(&self) -> Result<(), Error> {
        let Some(anchor) = self.layout.anchor() else {
            return Ok(());
        };
        set_heartbeat(
            &self.session.after_interrupt(),
            anchor,
            &self.ownership.owner_id,
            Json::Null,
        )
        .await
    }

    /// See [`harmony_engine::backend::Commit::Finish`]. It writes only to objects that need it.
    pub(super) async fn finish(&mut self) -> Result<(), Error> {
        let (layout, owner_id) = (self.layout, &self.ownership.owner_id);
        for reference in layout.owned().rev().map(|object| &object.reference) {
            let finished = |object: &Json| {
                self.ownership
                    .confirm(&layout.info(reference, object), self.stamps)?;
                let protection = layout.protection(reference);
                let is_finished = stamps::owner(object) == owner_id
                    && stamps::protection(object) == protection
                    && [UNFINISHED, HEARTBEAT]
                        .iter()
                        .all(|key| object.annotation(key).is_empty());
                let annotations = json!({UNFINISHED: null, HEARTBEAT: null, PROTECTED: protection.map(|on| on.to_string())});
                Ok((!is_finished)
                    .then(|| json!({"labels": {OWNER: owner_id}, "annotations": annotations})))
            };
            let object = patch(
                self.session,
                reference,
                self.live.objects.get(reference).cloned(),
                finished,
            )
            .await?;
            self.live
                .objects
                .extend(object.map(|object| (reference.clone(), object)));
        }
        Ok(())
    }
}
