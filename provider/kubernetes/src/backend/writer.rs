//! Making the cluster match a layout. Every step starts from what is live, so any run can resume a killed one.

use super::layout::{Conditions, Layout};
use super::removal::Removal;
use super::routes::{StageWrite, is_route};
use super::write::Outcome;
use futures::stream::{self, StreamExt};
use harmony_engine::backend::{ChangeSet, Stamps, Written};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::{Desired, Error, Kubernetes, Live, StoredSecret, claims, masks, secrets, text};
use crate::wait::{Condition, Gone};
use crate::{Object, ObjectRef, PARALLEL_REQUESTS, Session, kinds};
use harmony_engine::Ownership;
use serde_json::Value as Json;
use std::collections::{BTreeMap, BTreeSet};
use tfplugin::Diagnostic;

/// A commit or an action under way on one cluster.
pub struct Writer<'a> {
    /// Its connection.
    pub session: &'a Session,
    /// The desired objects.
    pub layout: &'a Layout,
    /// The layout that was applied last; for a create or delete, the same.
    pub(super) before: &'a Layout,
    /// Our objects and the shared ones, kept current through each write, also when the run fails.
    pub live: &'a mut Live,
    pub(super) written: &'a mut Written,
    pub(super) mask_key: &'a [u8],
    /// Whether to wait for readiness.
    pub wait: bool,
    pub(super) ownership: &'a Ownership,
    pub(super) stamps: &'a Stamps,

    /// Shows a warning.
    pub warn: &'a (dyn Fn(Diagnostic) + Sync),
}

impl<'a> Writer<'a> {
    /// Makes no request.
    pub fn new(backend: &'a Kubernetes, set: ChangeSet<'a, Kubernetes>) -> Self {
        let ChangeSet {
            layout,
            before,
            live,
            written,
            mask_key,
            ownership,
            stamps,
            wait,
            warn,
        } = set;
        let layout = &*layout;
        text::conceal(layout, &backend.session);
        Self {
            session: &backend.session,
            layout,
            before: before.unwrap_or(layout),
            live,
            written,
            mask_key,
            wait,
            ownership,
            stamps,
            warn,
        }
    }

    /// Makes the cluster hold the layout.
    ///
    /// It first refuses all that it can tell will fail. It then removes what must be made anew and the routes
    /// that have no successor, writes and waits stage by stage, and lastly deletes our other objects.
    /// Until then the anchor lists those too, so a run that resumes a killed one finds them.
    pub(super) async fn apply(&mut self, conditions: Conditions) -> Result<(), Error> {
        let (layout, creating) = (self.layout, self.stamps.running_create.is_some());
        self.refuse_terminating_claims().await?;
        let unwanted = self
            .live
            .objects
            .keys()
            .filter(|reference| !layout.keeps(reference));
        self.refuse_loss(&Vec::from_iter(unwanted.cloned())).await?;
        self.refuse_hopeless_recreation().await?;
        let route_changes = self.check_routes().await?;

        self.remove_unchangeable().await?;
        let mut bodies = BTreeMap::new();
        for object in &layout.objects {
            let is_new = creating
                || StoredSecret::of(&self.before.body(&object.reference))
                    != StoredSecret::of(&object.body);
            let live = self.live.get(&object.reference);
            let mut body = secrets::fill(object, live, is_new, self.session)?;
            masks::unmask(layout, object, &mut body, live, self.mask_key)?;
            bodies.insert(&object.reference, body);
        }
        // An object that has only moved to another version of its API is here under both.
        let kept: BTreeSet<_> = layout
            .objects
            .iter()
            .map(|object| self.live.get(&object.reference).uid().to_owned())
            .collect();
        self.live.objects.retain(|reference, object| {
            layout.get(reference).is_some() || !kept.contains(object.uid())
        });
        let unwanted: Vec<_> = self
            .live
            .objects
            .keys()
            .filter(|reference| layout.get(reference).is_none())
            .cloned()
            .collect();
        // What a route publishes may be about to lose its protection, such as a model's API key. An autoscaler
        // would overrule the replicas that are written in its place.
        let (early, late): (Vec<_>, Vec<_>) = unwanted.into_iter().partition(|it| {
            is_route(it) && !route_changes.replaces(it)
                || it.is(kinds::AUTOSCALER)
                || it.is(kinds::SCALED_OBJECT) && !layout.has_any_kinds
        });
        self.remove(&early).await?;

        let members: BTreeSet<_> = layout
            .owned()
            .map(|object| object.reference.clone())
            .collect();
        let pruned = late
            .iter()
            .filter(|reference| !self.before.is_shared(reference));
        let with_pruned: BTreeSet<_> = members.iter().chain(pruned).cloned().collect();

        if let Some(name) = self.live.missing_namespace.take()
            && layout.get(&kinds::NAMESPACE.named("", &name)).is_none()
        {
            let argument = layout.owned().next().map_or("namespace", |it| it.argument);
            let created = self.session.create_namespace(&name).await;
            created.map_err(|error| Error::Refused(argument, error))?;
        }
        let (mut objects, mut conditions) = (&layout.objects[..], conditions.into_iter());
        for &count in &layout.stage_sizes {
            let stage;
            (stage, objects) = objects.split_at(count);
            if !creating {
                self.remove_predecessors(stage).await?;
            }
            for batch in stage.chunk_by(|a, b| layout.may_write_together(a, b)) {
                let writes: Vec<_> = batch
                    .iter()
                    .filter(|it| !route_changes.defers(&it.reference))
                    .map(|it| match route_changes.widened(&it.reference) {
                        Some(widened) => (widened, &widened.body),
                        None => (it, &bodies[&it.reference]),
                    })
                    .collect();
                self.write_all(&writes, &with_pruned).await?;
            }
            let mut ready = conditions.next().unwrap_or_default();
            let stage = StageWrite {
                objects: stage,
                bodies: &bodies,
                members: &with_pruned,
            };
            self.change_routes(&route_changes, &stage, &mut ready)
                .await?;
            self.session.wait(ready).await?;
        }

        self.remove(&late).await?;

        if with_pruned != members
            && let Some(anchor) = layout.owned().next()
        {
            self.write_all(&[(anchor, &bodies[&anchor.reference])], &members)
                .await?;
        }
        self.written
            .retain(|key, _| key.parse().is_ok_and(|it| layout.get(&it).is_some()));
        Ok(())
    }

    /// Gives one of our objects other fields than its layout has, and leaves it ours.
    pub async fn rewrite(&mut self, object: &Desired) -> Result<(), Error> {
        let members = self
            .layout
            .owned()
            .map(|object| object.reference.clone())
            .collect();
        self.write_all(&[(object, &object.body)], &members).await
    }

    /// Refuses what cannot be done to a claim before anything is written, and removes what must be made anew.
    async fn remove_unchangeable(&mut self) -> Result<(), Error> {
        let (mut remade, mut terminating) = (Vec::new(), Vec::new());
        for object in self.layout.owned() {
            let live = self.live.get(&object.reference);
            // A claim that is being deleted stays for as long as a pod mounts it.
            let mounts_terminating_claim =
                claims::mounted_by(live).any(|claim| self.live.get(&claim).is_terminating());
            if live.is_terminating() {
                terminating.push(object.reference.clone());
            } else if mounts_terminating_claim
                || claims::must_remake(object, live, self.baseline(&object.reference).as_ref())?
            {
                self.refuse_unless_creatable(object, &object.body).await?;
                remade.push(object.reference.clone());
            }
        }
        self.delete(Removal::Remake, &remade).await?;
        let gone = |reference: &ObjectRef| {
            let uid = self
                .live
                .objects
                .remove(reference)
                .unwrap_or_default()
                .uid()
                .to_owned();
            Box::new(Gone {
                reference: reference.clone(),
                uid,
            }) as Box<dyn Condition>
        };
        Ok(self
            .session
            .wait(terminating.iter().map(gone).collect())
            .await?)
    }

    /// See [`Desired::replacing`].
    async fn remove_predecessors(&mut self, stage: &[Desired]) -> Result<(), Error> {
        for object in stage {
            if let Some(predecessor) = object.predecessor.clone().filter(|it| self.live.has(it)) {
                self.refuse_unless_creatable(object, &object.body).await?;
                self.delete(Removal::Remake, &[predecessor]).await?;
            }
        }
        Ok(())
    }

    /// An object is deleted to be made anew only if the server would then accept it.
    async fn refuse_unless_creatable(&self, object: &Desired, body: &Json) -> Result<(), Error> {
        let answer = self.session.dry_run_create(&object.reference, body).await;
        answer.map_err(|error| Error::Refused(object.argument, error))
    }

    /// Writes objects with these bodies at the same time. After a failure it starts no more, and still
    /// notes the answers to those under way.
    pub(super) async fn write_all(
        &mut self,
        writes: &[(&Desired, &Json)],
        members: &BTreeSet<ObjectRef>,
    ) -> Result<(), Error> {
        let has_failed = AtomicBool::new(false);
        let mut pending = Vec::new();
        for &(object, body) in writes {
            let (writer, has_failed) = (&*self, &has_failed);
            pending.push(async move {
                if has_failed.load(Relaxed) {
                    return None;
                }
                let outcome = match writer.session.await_kind(&object.reference).await {
                    Ok(()) => writer.write(object, body, members).await,
                    Err(error) => Err(Error::Refused(object.argument, error)),
                };
                has_failed.fetch_or(outcome.is_err(), Relaxed);
                Some(outcome)
            });
        }
        let outcomes: Vec<_> = stream::iter(pending)
            .buffered(PARALLEL_REQUESTS)
            .collect()
            .await;
        let (mut failure, mut to_remake) = (None, Vec::new());
        for (&(object, body), outcome) in writes.iter().zip(outcomes) {
            match outcome {
                Some(Ok(Outcome::Written(answer, baseline))) => {
                    self.written
                        .insert(object.reference.key(), baseline.to_note());
                    self.live.objects.insert(object.reference.clone(), answer);
                }
                Some(Ok(Outcome::MustRemake)) => to_remake.push((object, body)),
                Some(Err(error)) => failure = failure.or(Some(error)),
                Some(Ok(Outcome::Current)) | None => {}
            }
        }
        failure.map_or(Ok(()), Err)?;
        for write in to_remake {
            self.refuse_unless_creatable(write.0, write.1).await?;
            self.delete(Removal::Remake, std::slice::from_ref(&write.0.reference))
                .await?;
            Box::pin(self.write_all(&[write], members)).await?;
        }
        Ok(())
    }
}
