//! Making the cluster match a layout. Every step starts from what is live, so any run can resume a killed one.

use super::layout::{Layout, Schedule};
use super::removal::Removal;
use super::stamps::Stamps;
use super::{Desired, Error, Live, Steps, StoredSecret, claims, secrets, text};
use harmony_engine::{Ownership, protection};
use harmony_kubernetes::wait::{Condition, Gone};
use harmony_kubernetes::{CONFLICT_ATTEMPTS, Object, ObjectRef, Session, fields, kinds};
use serde_json::Value as Json;
use std::collections::{BTreeMap, BTreeSet};
use tfplugin::Diagnostic;

/// One create, update or delete under way.
pub struct Run<'a> {
    /// Its connection.
    pub session: &'a Session,
    pub(crate) layout: &'a Layout,
    /// The layout that was applied last; for a create or delete, the same.
    pub(crate) before: &'a Layout,
    /// Our objects and the shared ones, kept current through each write, also when the run fails.
    pub live: &'a mut Live,
    /// Whether to wait for readiness.
    pub wait: bool,
    pub(crate) ownership: &'a Ownership,
    pub(crate) stamps: &'a Stamps,
    pub(crate) steps: &'a dyn Steps,
    /// Shows a warning.
    pub warn: &'a (dyn Fn(Diagnostic) + Sync),
}

/// Waits for the kinds of a layout, so that a missing CRD is found before anything is written.
pub async fn await_kinds(
    session: &Session,
    layout: &Layout,
    schedule: &Schedule,
) -> Result<(), Error> {
    // The kinds of a later stage may be what an earlier one installs.
    for object in layout
        .objects
        .iter()
        .take(schedule.first().map_or(0, |(count, _)| *count))
    {
        session
            .await_kind(&object.reference)
            .await
            .map_err(|error| Error::Refused(object.argument, error))?;
    }
    Ok(())
}

/// A route publishes what stands behind it, and holds a host that its successor may need.
fn is_route(reference: &ObjectRef) -> bool {
    [
        kinds::ROUTE,
        kinds::INGRESS,
        kinds::HTTP_ROUTE,
        kinds::TLS_ROUTE,
    ]
    .into_iter()
    .any(|kind| reference.is(kind))
}

/// OKD lets a tenant choose a Route's host but not change it, and ignores its removal. The Route is then made anew.
fn changes_host(desired: &Desired, before: &Json, live: &Json) -> bool {
    desired.reference.is(kinds::ROUTE)
        && fields::overlay(live, before, &desired.body).at("/spec/host") != live.at("/spec/host")
}

impl Run<'_> {
    /// Writes, waits and prunes. A create stays unfinished until [`super::progress::finish`].
    pub(crate) async fn converge(
        &mut self,
        schedule: Schedule,
        creating: bool,
    ) -> Result<(), Error> {
        let (layout, steps) = (self.layout, self.steps);
        text::conceal(layout, self.session);
        self.refuse_terminating_claims()?;
        let strays = self
            .live
            .0
            .keys()
            .filter(|reference| !layout.keeps(reference));
        self.refuse_loss(&Vec::from_iter(strays.cloned())).await?;
        steps.before_write(self).await?;
        self.clear_the_way().await?;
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
        self.live.0.retain(|reference, object| {
            layout.get(reference).is_some() || !kept.iter().any(|uid| uid == object.uid())
        });
        let strays: Vec<_> = self
            .live
            .0
            .keys()
            .filter(|reference| layout.get(reference).is_none())
            .cloned()
            .collect();
        let (early, late): (Vec<_>, Vec<_>) = strays.into_iter().partition(is_route);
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
        for (count, conditions) in schedule {
            for object in objects.by_ref().take(count) {
                self.session
                    .await_kind(&object.reference)
                    .await
                    .map_err(|error| Error::Refused(object.argument, error))?;
                self.write(object, &bodies[&object.reference], &with_pruned)
                    .await?;
            }
            if self.wait {
                self.session.wait(conditions).await?;
            }
        }
        steps.after_write(self).await?;
        self.remove(&late).await?;

        if let Some(anchor) = layout.owned().next().filter(|_| with_pruned != members) {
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

    /// Any write could stop the pod that keeps such a claim alive.
    fn refuse_terminating_claims(&self) -> Result<(), Diagnostic> {
        let mut claims =
            self.live.0.iter().filter(|(reference, object)| {
                reference.is(kinds::CLAIM) && object.is_terminating()
            });
        match claims
            .find(|(reference, claim)| self.ownership.protects(&self.layout.info(reference, claim)))
        {
            Some((claim, _)) => Err(protection::terminating_claim(claim)),
            None => Ok(()),
        }
    }

    /// Waits, unless `wait = false`.
    pub async fn until(&self, condition: impl Condition + 'static) -> Result<(), Error> {
        if self.wait {
            self.session.wait(vec![Box::new(condition)]).await?;
        }
        Ok(())
    }

    /// Refuses what cannot be done to a claim before anything is written, and removes what must be made anew.
    async fn clear_the_way(&mut self) -> Result<(), Error> {
        let (mut remade, mut terminating) = (Vec::new(), Vec::new());
        for object in self.layout.owned() {
            let (live, before) = (
                self.live.get(&object.reference),
                self.before.body(&object.reference),
            );
            // A claim that is being deleted stays for as long as a pod mounts it.
            let holds_on =
                claims::mounted_by(live).any(|claim| self.live.get(&claim).is_terminating());
            if live.is_terminating() {
                terminating.push(object.reference.clone());
            } else if holds_on
                || changes_host(object, &before, live) && object.body.at("/spec/host").is_null()
                || claims::must_remake(object, live)?
            {
                remade.push(object.reference.clone());
            }
        }
        self.delete(Removal::Remake, &remade).await?;
        let gone = |reference: &ObjectRef| {
            let uid = self
                .live
                .0
                .remove(reference)
                .unwrap_or_default()
                .uid()
                .to_owned();
            Box::new(Gone(reference.clone(), uid)) as Box<dyn Condition>
        };
        Ok(self
            .session
            .wait(terminating.iter().map(gone).collect())
            .await?)
    }

    async fn write(
        &mut self,
        object: &Desired,
        body: &Json,
        members: &BTreeSet<ObjectRef>,
    ) -> Result<(), Error> {
        let (layout, reference, mut body) = (self.layout, &object.reference, body.clone());
        secrets::tie_pods(layout, object, self.live, &mut body);
        if !object.shared {
            self.stamps.put_on(&mut body, reference, layout, members);
        }
        let before = self.before.body(reference);
        let mut attempts = 1..CONFLICT_ATTEMPTS;
        loop {
            match self
                .session
                .apply(reference, &body, &before, self.live.0.get(reference))
                .await
            {
                Ok(written) => {
                    self.live.0.insert(reference.clone(), written);
                    return Ok(());
                }
                // Someone wrote in between, or our own write succeeded and its answer was lost.
                Err(error) if error.is_conflict() && attempts.next().is_some() => {
                    let found = self.session.get(reference).await?;
                    self.live.0.remove(reference);
                    if let Some(found) = found {
                        let is_ours = self.ownership.owns(&layout.info(reference, &found))
                            && !super::progress::is_held_by_another_create(&found, self.stamps);
                        if !(object.shared || is_ours) {
                            return Err(Error::taken(reference));
                        }
                        self.live.0.insert(reference.clone(), found);
                    }
                }
                Err(error)
                    if error.is_about("spec.host")
                        && self.live.has(reference)
                        && changes_host(object, &before, self.live.get(reference)) =>
                {
                    self.delete(Removal::Remake, std::slice::from_ref(reference))
                        .await?;
                }
                Err(error) => return Err(Error::Refused(object.argument, error)),
            }
        }
    }
}
