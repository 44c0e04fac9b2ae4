//! Taking objects away.

use super::Writer;
use super::layout::Layout;
use super::{Desired, Error, Live, claims, contents, terminating_claims};
use crate::wait::{Condition, Gone};
use crate::{CONFLICT_ATTEMPTS, Deletion, Object, ObjectRef, Session, kinds};
use harmony_engine::deletion::{self, Deletable, Grounds, Permit};
use harmony_engine::{ObjectInfo, Ownership};
use serde_json::Value as Json;
use tfplugin::{Diagnostic, Severity, async_trait};

impl Writer<'_> {
    /// Removes everything, in the reverse of the order of creation. The anchor goes last, since it lists the rest.
    pub(super) async fn remove_all(&mut self) -> Result<(), Error> {
        let layout = self.layout;
        self.refuse_loss(&Vec::from_iter(self.live.objects.keys().cloned()))
            .await?;

        let unlisted: Vec<_> = self
            .live
            .objects
            .keys()
            .filter(|reference| layout.get(reference).is_none())
            .cloned()
            .collect();
        self.remove(&unlisted).await?;
        let mut objects = layout
            .objects
            .iter()
            .rev()
            .map(|object| object.reference.clone());
        for &size in layout.stage_sizes.iter().rev() {
            let stage: Vec<_> = objects
                .by_ref()
                .take(size)
                .filter(|reference| Some(reference) != layout.anchor())
                .collect();
            self.remove(&stage).await?;
        }
        self.remove(&Vec::from_iter(layout.anchor().cloned())).await
    }

    /// Deletes our objects, and takes our fields out of shared ones.
    pub(super) async fn remove(&mut self, references: &[ObjectRef]) -> Result<(), Error> {
        let (shared, owned): (Vec<_>, Vec<_>) = references
            .iter()
            .filter(|r| self.live.has(r))
            .cloned()
            .partition(|r| self.before.is_shared(r));
        for reference in &shared {
            let nothing = Desired::new(reference.clone(), "", Json::Null).shared();
            let (baseline, mut attempts) = (self.baseline(reference), 1..CONFLICT_ATTEMPTS);
            while let Some(live) = self.session.get(reference).await? {
                match self
                    .apply_over(&nothing, &nothing.body, &live, baseline.as_ref(), None)
                    .await
                {
                    Err(error) if error.is_conflict() && attempts.next().is_some() => continue,
                    released => released?,
                };
                break;
            }
            self.live.objects.remove(reference);
        }
        // A custom object may need a controller among the others for its finalizer, and all need their namespace and API.
        let wave = |reference: &ObjectRef| {
            if reference.is(kinds::CRD) || reference.is(kinds::NAMESPACE) {
                2
            } else {
                u8::from(reference.is_built_in())
            }
        };
        for number in 0..3 {
            let pending = Vec::from_iter(
                owned
                    .iter()
                    .filter(|reference| wave(reference) == number)
                    .cloned(),
            );
            self.delete(Removal::Unwanted, &pending).await?;
        }
        Ok(())
    }

    fn pending<'a>(&'a self, removal: Removal, references: &[ObjectRef]) -> PendingDeletion<'a> {
        let owned = self
            .live
            .objects
            .iter()
            .filter(|(it, _)| references.contains(it) && !self.before.is_shared(it));
        let objects = owned
            .map(|(reference, object)| (reference.clone(), object.clone()))
            .collect();
        PendingDeletion::new(self.session, self.before, objects, removal, self.wait)
    }

    /// Refuses, before anything is written, to go on with a run that could not delete these objects.
    pub(super) async fn refuse_loss(&self, references: &[ObjectRef]) -> Result<(), Error> {
        let objects = self
            .pending(Removal::Unwanted, references)
            .describe()
            .await?;
        Ok(deletion::refuse_loss(&objects, self.ownership)?)
    }

    /// Deletes those of `references` that are among its live objects, and forgets them.
    pub async fn delete(
        &mut self,
        removal: Removal,
        references: &[ObjectRef],
    ) -> Result<(), Error> {
        let left = self
            .pending(removal, references)
            .delete(self.ownership)
            .await?;
        for object in left {
            (self.warn)(Diagnostic {
                severity: Severity::Warning,
                ..self.ownership.not_ours(&object)
            });
        }
        self.live
            .objects
            .retain(|reference, _| !references.contains(reference));
        Ok(())
    }

    /// Deletes objects that exist only because of the resource, and carry no owner id.
    pub async fn delete_dependents(&self, objects: Live, wait: bool) -> Result<(), Error> {
        self.delete_dependents_in(self.session, objects, wait).await
    }

    /// The same in another session, for when the writer's own has ended.
    pub(super) async fn delete_dependents_in(
        &self,
        session: &Session,
        objects: Live,
        wait: bool,
    ) -> Result<(), Error> {
        let pending = PendingDeletion::new(session, self.before, objects, Removal::Dependent, wait);
        match pending.delete(self.ownership).await?.first() {
            Some(object) => Err(self.ownership.not_ours(object).into()),
            None => Ok(()),
        }
    }

    /// As [`Session::edit`], and deletes the object if `change` sets it to null.
    pub async fn edit(
        &self,
        reference: &ObjectRef,
        change: impl FnMut(&mut Json) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let unwanted = self.session.edit(reference, change).await?;
        self.delete_dependents(
            unwanted
                .map(|object| (reference.clone(), object))
                .into_iter()
                .collect(),
            false,
        )
        .await
    }
}

/// Whether to delete the object in the foreground, so that it stays until what it owns is gone. The pods of a workload
/// hold GPUs and volumes, and the Route that OKD makes from an Ingress holds its host.
///
/// A controller that ignores `deletionTimestamp` makes the dependents again, and such a deletion may then never end.
/// CloudNativePG 1.30.0 does that for a Pooler and a DatabaseRole. So list a custom kind only after reading its controller.
fn deletes_dependents_first(reference: &ObjectRef) -> bool {
    matches!(reference.group(), "apps" | "batch")
        || reference.is(kinds::CNPG_CLUSTER)
        || reference.is(kinds::INGRESS)
}

/// Why objects are deleted.
#[derive(Clone, Copy, PartialEq)]
pub enum Removal {
    /// They are ours, and no longer wanted.
    Unwanted,
    /// They are ours, and cannot be changed in place. This always waits until they are gone.
    Remake,
    /// See [`Grounds::Discarded`].
    Discard,
    /// See [`Grounds::Dependent`].
    Dependent,
}

/// Objects on their way through [`deletion::delete`].
struct PendingDeletion<'a> {
    session: &'a Session,
    layout: &'a Layout,
    /// Those that are still to be deleted, as last seen.
    objects: Live,
    removal: Removal,
    wait: bool,
    terminating: Vec<Box<dyn Condition>>,
}

impl<'a> PendingDeletion<'a> {
    pub fn new(
        session: &'a Session,
        layout: &'a Layout,
        objects: Live,
        removal: Removal,
        wait: bool,
    ) -> Self {
        Self {
            session,
            layout,
            objects,
            removal,
            wait: wait || removal == Removal::Remake,
            terminating: Vec::new(),
        }
    }

    /// Returns the objects that were left because they have another owner.
    pub async fn delete(mut self, ownership: &Ownership) -> Result<Vec<ObjectInfo>, Error> {
        let grounds = match self.removal {
            Removal::Unwanted | Removal::Remake => Grounds::Owned,
            Removal::Discard => Grounds::Discarded,
            Removal::Dependent => Grounds::Dependent,
        };
        let left = deletion::delete(&mut self, ownership, grounds).await?;
        self.session.wait(self.terminating).await?;
        Ok(left)
    }

    pub async fn describe(&self) -> Result<Vec<ObjectInfo>, Error> {
        let mut all = Vec::new();
        for (reference, object) in &self.objects.objects {
            let mut info = self.layout.info(reference, object);
            if self.removal == Removal::Remake && claims::was_never_bound(reference, object) {
                (info.holds_data, info.stored_protection) = (false, None);
            }
            info.keeps_alive =
                terminating_claims::kept_alive_by(self.session, self.layout, object).await?;
            info.contents = contents::deleted_with(self.session, reference, object).await?;
            all.push(info);
        }
        Ok(all)
    }
}

#[async_trait]
impl Deletable for PendingDeletion<'_> {
    type Error = Error;

    async fn inspect(&mut self) -> Result<Vec<ObjectInfo>, Error> {
        let mut now =
            Live::fetch(self.session, self.objects.objects.keys().cloned().collect()).await?;
        // Only its UID ties a dependent object to the resource.
        now.objects.retain(|reference, object| {
            self.removal != Removal::Dependent || object.uid() == self.objects.get(reference).uid()
        });
        self.objects = now;
        self.describe().await
    }

    async fn remove(&mut self, permit: Permit) -> Result<bool, Error> {
        let is_permitted =
            |reference: &ObjectRef| permit.objects().iter().any(|it| it.key == reference.key());
        for (reference, object) in std::mem::take(&mut self.objects.objects) {
            if !is_permitted(&reference) {
                continue;
            }
            let dependents_first = self.wait && deletes_dependents_first(&reference);
            match self
                .session
                .delete(&reference, &object, dependents_first)
                .await?
            {
                Deletion::Outdated => drop(self.objects.objects.insert(reference, object)),
                Deletion::Begun if self.wait => self.terminating.push(Box::new(Gone {
                    reference,
                    uid: object.uid().to_owned(),
                })),
                Deletion::Begun | Deletion::Done => {}
            }
        }
        Ok(self.objects.objects.is_empty())
    }
}
