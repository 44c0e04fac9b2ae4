//! Making the cluster match a layout. Every step starts from what is live, so any run can resume a killed one.

use super::layout::{Conditions, Layout};
use super::removal::Removal;
use super::routes::{changes_live_host, is_route};
use harmony_engine::backend::{ChangeSet, Stamps};

use super::{Desired, Error, Kubernetes, Live, StoredSecret, claims, secrets, stamps, text};
use crate::wait::{Condition, Gone};
use crate::{CONFLICT_ATTEMPTS, Object, ObjectRef, Session};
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
            wait,
            ownership,
            stamps,
            warn,
        }
    }

    /// Makes the cluster hold the layout.
    ///
    /// It first refuses all that it can tell will fail. It then removes what must be made anew and the routes
    /// that are no longer wanted, writes and waits stage by stage, and lastly deletes our other objects.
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

        self.remove_unchangeable().await?;
        let mut bodies = BTreeMap::new();
        for object in &layout.objects {
            let is_new = creating
                || StoredSecret::of(&self.before.body(&object.reference))
                    != StoredSecret::of(&object.body);
            bodies.insert(
                &object.reference,
                secrets::fill(
                    object,
                    self.live.get(&object.reference),
                    is_new,
                    self.session,
                )?,
            );
        }
        // An object that has only moved to another version of its API is here under both.
        let kept: Vec<_> = layout
            .objects
            .iter()
            .map(|object| self.live.get(&object.reference).uid().to_owned())
            .collect();
        self.live.objects.retain(|reference, object| {
            layout.get(reference).is_some() || !kept.iter().any(|uid| uid == object.uid())
        });
        let unwanted: Vec<_> = self
            .live
            .objects
            .keys()
            .filter(|reference| layout.get(reference).is_none())
            .cloned()
            .collect();
        let (early, late): (Vec<_>, Vec<_>) = unwanted.into_iter().partition(is_route);
        self.remove(&early).await?;

        let members: BTreeSet<_> = layout
            .owned()
            .map(|object| object.reference.clone())
            .collect();
        let pruned = late
            .iter()
            .filter(|reference| !self.before.is_shared(reference));
        let with_pruned: BTreeSet<_> = members.iter().chain(pruned).cloned().collect();

        let mut objects = layout.objects.iter();
        let mut conditions = conditions.into_iter();
        for &count in &layout.stage_sizes {
            for object in objects.by_ref().take(count) {
                self.session
                    .await_kind(&object.reference)
                    .await
                    .map_err(|error| Error::Refused(object.argument, error))?;
                self.write(object, &bodies[&object.reference], &with_pruned)
                    .await?;
            }
            if self.wait {
                self.session
                    .wait(conditions.next().unwrap_or_default())
                    .await?;
            }
        }

        self.remove(&late).await?;

        if with_pruned != members
            && let Some(anchor) = layout.owned().next()
        {
            self.write(anchor, &bodies[&anchor.reference], &members)
                .await?;
        }
        Ok(())
    }

    /// Gives one of our objects other fields than its layout has, and leaves it ours.
    pub async fn rewrite(&mut self, object: &Desired) -> Result<(), Error> {
        let members = self
            .layout
            .owned()
            .map(|object| object.reference.clone())
            .collect();
        self.write(object, &object.body, &members).await
    }

    /// Refuses what cannot be done to a claim before anything is written, and removes what must be made anew.
    async fn remove_unchangeable(&mut self) -> Result<(), Error> {
        let (mut remade, mut terminating) = (Vec::new(), Vec::new());
        for object in self.layout.owned() {
            let (live, before) = (
                self.live.get(&object.reference),
                self.before.body(&object.reference),
            );
            // A claim that is being deleted stays for as long as a pod mounts it.
            let mounts_terminating_claim =
                claims::mounted_by(live).any(|claim| self.live.get(&claim).is_terminating());
            if live.is_terminating() {
                terminating.push(object.reference.clone());
            } else if mounts_terminating_claim
                || changes_live_host(object, &before, live)
                    && object.body.at("/spec/host").is_null()
                || claims::must_remake(object, live)?
            {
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

    /// Writes one object, unless it has changed hands since it was observed.
    async fn write(
        &mut self,
        object: &Desired,
        body: &Json,
        members: &BTreeSet<ObjectRef>,
    ) -> Result<(), Error> {
        let (layout, reference, mut body) = (self.layout, &object.reference, body.clone());
        secrets::tie_pods(layout, object, self.live, &mut body);
        if !object.shared {
            stamps::put_on(self.stamps, &mut body, reference, layout, members);
        }
        let before = self.before.body(reference);
        let mut attempts = 1..CONFLICT_ATTEMPTS;
        loop {
            match self
                .session
                .apply(reference, &body, &before, self.live.objects.get(reference))
                .await
            {
                Ok(written) => {
                    self.live.objects.insert(reference.clone(), written);
                    return Ok(());
                }
                // Someone wrote in between, or our own write succeeded and its answer was lost.
                Err(error) if error.is_conflict() && attempts.next().is_some() => {
                    let found = self.session.get(reference).await?;
                    self.live.objects.remove(reference);
                    if let Some(found) = found {
                        if !object.shared {
                            self.ownership
                                .confirm(&layout.info(reference, &found), self.stamps)?;
                        }
                        self.live.objects.insert(reference.clone(), found);
                    }
                }
                Err(error)
                    if error.is_about("spec.host")
                        && self.live.has(reference)
                        && changes_live_host(object, &before, self.live.get(reference)) =>
                {
                    self.delete(Removal::Remake, std::slice::from_ref(reference))
                        .await?;
                }
                Err(error) => return Err(Error::Refused(object.argument, error)),
            }
        }
    }
}
