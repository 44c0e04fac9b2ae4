//! Taking objects away.

use super::converge::Run;
use super::{Error, Live};
use harmony_kubernetes::wait::{Condition, Gone};
use harmony_kubernetes::{CONFLICT_ATTEMPTS, Object, ObjectRef, Session, kinds};

impl Run<'_> {
    /// Removes everything, in the reverse of the order of creation. The anchor goes last, since it lists the rest.
    pub(crate) async fn remove_all(&mut self, stage_sizes: Vec<usize>) -> Result<(), Error> {
        let (layout, steps) = (self.layout, self.steps);
        steps.before_delete(self).await?;
        let strays: Vec<_> = self
            .live
            .0
            .keys()
            .filter(|reference| layout.get(reference).is_none())
            .cloned()
            .collect();
        self.remove(&strays).await?;
        let mut objects = layout
            .objects
            .iter()
            .rev()
            .map(|object| object.reference.clone());
        for size in stage_sizes.into_iter().rev() {
            let stage: Vec<_> = objects
                .by_ref()
                .take(size)
                .filter(|reference| Some(reference) != layout.anchor())
                .collect();
            self.remove(&stage).await?;
        }
        self.remove(&Vec::from_iter(layout.anchor().cloned()))
            .await?;
        steps.after_delete(self).await
    }

    /// Deletes our objects, and takes our fields out of shared ones.
    pub(crate) async fn remove(&mut self, references: &[ObjectRef]) -> Result<(), Error> {
        let (shared, owned): (Vec<_>, Vec<_>) = references
            .iter()
            .filter(|r| self.live.has(r))
            .cloned()
            .partition(|r| self.before.is_shared(r));
        for reference in &shared {
            let (nothing, before) = (reference.skeleton(), self.before.body(reference));
            let mut attempts = 1..CONFLICT_ATTEMPTS;
            while let Some(live) = self.session.get(reference).await? {
                match self
                    .session
                    .apply(reference, &nothing, &before, Some(&live))
                    .await
                {
                    Err(error) if error.is_conflict() && attempts.next().is_some() => continue,
                    released => released?,
                };
                break;
            }
            self.live.0.remove(reference);
        }
        // A custom object may need a controller among the others for its finalizer, and all need their namespace and API.
        let wave = |reference: &ObjectRef| {
            if reference.is(kinds::CRD) || reference.is(kinds::NAMESPACE) {
                2
            } else {
                u8::from(reference.is_built_in())
            }
        };
        for turn in 0..3 {
            let doomed = Vec::from_iter(
                owned
                    .iter()
                    .filter(|reference| wave(reference) == turn)
                    .cloned(),
            );
            self.live.delete(self.session, &doomed, self.wait).await?;
        }
        Ok(())
    }
}

impl Live {
    /// Deletes those of `references` that it holds, and forgets them.
    pub(crate) async fn delete(
        &mut self,
        session: &Session,
        references: &[ObjectRef],
        wait: bool,
    ) -> Result<(), Error> {
        let mut pending: Vec<Box<dyn Condition>> = Vec::new();
        for reference in references.iter().filter(|reference| self.has(reference)) {
            let uid = self.get(reference).uid();
            // A workload is gone only when its pods have let go of their GPUs and volumes.
            let dependents_first =
                wait && matches!(reference.group(), "apps" | "batch" | "postgresql.cnpg.io");
            if !session.delete(reference, uid, dependents_first).await? && wait {
                pending.push(Box::new(Gone(reference.clone(), uid.to_owned())));
            }
        }
        session.wait(pending).await?;
        self.0
            .retain(|reference, _| !references.contains(reference));
        Ok(())
    }
}
