//! Reading the sites of a run, and checking that they are the right ones and still its own.

use super::{Goal, Phase, Run};
use crate::backend::Backend;
use crate::resource::noun;
use crate::{BackendOf, Definition, Placement, Site, Target};
use futures::future::join_all;
use tfplugin::Diagnostic;

impl<D: Definition> Run<'_, D> {
    /// Reads the objects at every site, and refuses a site whose connection leads to another target.
    /// For a lost site, which may have been installed anew, that only means that it is unreachable.
    pub(crate) async fn read_sites(&mut self) -> Result<(), Diagnostic> {
        let access = self.access;
        if D::Placement::HAS_SITES {
            join_all(
                self.sites
                    .iter_mut()
                    .map(|site| site.read_or_give_up(access)),
            )
            .await;
            if self.cx.stop.is_cancelled() {
                return Err(Diagnostic::error(
                    "Interrupted",
                    "The next apply goes on from here.",
                ));
            }
        } else {
            self.sites[0].read(false).await?;
        }
        if self.goal == Goal::Create || self.cx.provider.policy.allow_target_change {
            return Ok(());
        }
        for site in &mut self.sites {
            let refusal = site.other_target().await.and_then(|found| match found {
                Some(found) => Err(wrong_target::<D>(&site.record.target, &found)),
                None => Ok(()),
            });
            match refusal {
                Err(cause) if site.is_lost => site.mark_unreachable(cause),
                refusal => refusal?,
            }
            if let Ok(backend) = &site.backend
                && site.has_objects()
            {
                backend.refuse_copies(&site.record.target).await?;
            }
        }
        Ok(())
    }

    /// Lets the resource observe, and keeps the facts that it has learnt unless the run follows a plan.
    pub(crate) async fn observe_status(&mut self) -> Result<(), Diagnostic> {
        let args = self.args;
        args.resource.observe(self).await?;
        let mut has_changed = false;
        for site in &mut self.sites {
            match self.goal {
                Goal::Update | Goal::Destroy => site.facts = site.record.typed_facts()?,
                Goal::Create | Goal::Refresh | Goal::Import => {
                    has_changed |= site.record.store_facts(&site.facts)?
                }
            }
        }
        if has_changed {
            self.render();
        }
        Ok(())
    }

    /// Fails if a create or update finds one of its names in other hands. An object that was replaced
    /// by hand at a lost site does not count, unless it holds data.
    pub(crate) fn refuse_foreign(&self) -> Result<(), Diagnostic> {
        for site in &self.sites {
            let counts = |object: &&crate::ObjectInfo| {
                !site.is_lost || object.holds_data || !object.owner_id.is_empty()
            };
            if let Some(object) = site.foreign.iter().find(counts) {
                return Err(site.not_ours(object));
            }
            let Some(owner_id) = &site.stamps.running_create else {
                continue;
            };
            let is_anothers = |heartbeat: &String| {
                !heartbeat.starts_with(owner_id) && !self.stale_heartbeats.contains(heartbeat)
            };
            if let Some(object) = site
                .ours
                .iter()
                .find(|object| object.heartbeat.as_ref().is_some_and(is_anothers))
            {
                return Err(crate::ownership::taken_meanwhile(object));
            }
        }
        Ok(())
    }

    pub(super) async fn observe_after_step(&mut self) -> Result<(), Diagnostic> {
        match self.phase() {
            Phase::AfterDelete => self.sites.iter_mut().for_each(Site::forget_objects),
            Phase::BeforeDelete => self.read_sites().await?,
            _ => {
                self.read_sites().await?;
                self.refuse_foreign()?;
            }
        }
        self.observe_status().await
    }
}

fn wrong_target<D: Definition>(recorded: &Target, found: &Target) -> Diagnostic {
    let (noun, block) = (
        noun::<D>(),
        <<BackendOf<D> as Backend>::Block as crate::ConnectionBlock>::BLOCK,
    );
    let detail = format!(
        "The resource lives on {noun} {recorded}, but the provider now connects to {noun} {found}, \
         which has none of its objects.\n\nCheck the `{block}` block, and the files and variables \
         that it draws on. If the {noun} was rebuilt or the move is meant, set \
         `allow_target_change = true` in the provider block for one run."
    );
    Diagnostic::error(format!("The provider points at a different {noun}"), detail)
}
