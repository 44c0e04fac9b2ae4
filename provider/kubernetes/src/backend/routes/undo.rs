//! Putting routes and their Certificates back as they were, after a failure that no check could foresee.

use crate::backend::{Error, Removal, Writer};
use crate::fields::STAMP_PREFIX;
use crate::{Object, ObjectRef, Session};
use serde_json::Value as Json;
use tfplugin::Diagnostic;

/// An object before its change.
pub(super) struct Snapshot {
    reference: ObjectRef,
    object: Json,
    /// What the state had on it.
    note: Option<String>,
}

impl Writer<'_> {
    pub(super) fn snapshot<'r>(
        &self,
        references: impl Iterator<Item = &'r ObjectRef>,
    ) -> Vec<Snapshot> {
        let take = |reference: &ObjectRef| Snapshot {
            reference: reference.clone(),
            object: self.live.get(reference).clone(),
            note: self.written.get(&reference.key()).cloned(),
        };
        references.map(take).collect()
    }

    /// Deletes the `successors` and restores the `snapshots`. Returns `error`, which has led to that.
    pub(super) async fn undo(
        &mut self,
        error: Error,
        successors: &[ObjectRef],
        snapshots: Vec<Snapshot>,
    ) -> Error {
        let brief = self
            .session
            .has_ended()
            .then(|| self.session.after_interrupt());
        let session = brief.as_ref().unwrap_or(self.session);
        let undone = async {
            self.delete(Removal::Remake, successors).await?;
            for snapshot in snapshots {
                self.restore(session, snapshot).await?;
            }
            Ok::<_, Error>(())
        };
        let Err(failure) = undone.await else {
            return error.with_route_kept();
        };
        let detail = format!("The site may be down. Apply the earlier configuration.\n{failure}");
        (self.warn)(Diagnostic::warning(
            "The change of a route could not be undone",
            detail,
        ));
        error
    }

    async fn restore(
        &mut self,
        session: &Session,
        Snapshot {
            reference,
            object: old,
            note,
        }: Snapshot,
    ) -> Result<(), Error> {
        // A write may have arrived although its answer has not.
        let found = session.get(&reference).await?;
        self.live
            .objects
            .extend(found.map(|it| (reference.clone(), it)));
        let now = self.live.get(&reference);
        if *now == old {
            return Ok(());
        }
        self.written.remove(&reference.key());
        if now.uid() == old.uid() {
            session
                .amend(&reference, |object| revert(object, &old))
                .await?;
            self.written
                .extend(note.map(|note| (reference.key(), note)));
        } else {
            self.delete(Removal::Remake, std::slice::from_ref(&reference))
                .await?;
            let mut body = reference.skeleton();
            body["spec"] = old["spec"].clone();
            for part in ["labels", "annotations"] {
                body["metadata"][part] = old["metadata"][part].clone();
            }
            session.create_under_free_name(&reference, &body).await?;
        }
        // The write above has changed who manages which field, and a later apply removes only its own.
        let managers = old.at("/metadata/managedFields");
        session
            .amend(&reference, |object| {
                object["metadata"]["managedFields"] = managers.clone()
            })
            .await?;
        let restored = session.get(&reference).await?;
        self.live.objects.extend(restored.map(|it| (reference, it)));
        Ok(())
    }
}

/// Labels and annotations go back too, since they hold a route's allow list and choose its router. Our stamps stay current.
fn revert(object: &mut Json, old: &Json) {
    object["spec"] = old["spec"].clone();
    for part in ["labels", "annotations"] {
        let entries = |it: &Json| {
            it["metadata"][part]
                .as_object()
                .cloned()
                .unwrap_or_default()
                .into_iter()
        };
        let stamps = entries(object).filter(|(key, _)| key.starts_with(STAMP_PREFIX));
        let others = entries(old).filter(|(key, _)| !key.starts_with(STAMP_PREFIX));
        object["metadata"][part] = stamps.chain(others).collect();
    }
}
