//! One operation on one resource: observe, decide, act, and observe again.

mod observe;
mod report;
mod start;

pub(crate) use start::connect;

use crate::backend::{Access, Backend, Commit};
use crate::resource::Cx;
use crate::site::Desired;
use crate::{Args, BackendOf, Definition, Placement, Prior, SITE_TIMEOUT, Site, SiteChoice, Step};
use std::collections::{BTreeMap, BTreeSet};
use tfplugin::Diagnostic;

/// What a run is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "each is the operation that it names")]
pub enum Goal {
    Create,
    Refresh,
    Update,
    Destroy,
    Import,
}

/// How far a run has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// It only reads.
    Reading,
    /// A create or update has not committed yet.
    BeforeWrite,
    /// A create or update has committed.
    AfterWrite,
    /// A destroy has not committed yet.
    BeforeDelete,
    /// A destroy has committed.
    AfterDelete,
}

/// One operation on one resource.
pub struct Run<'a, D: Definition> {
    /// What it is for.
    pub goal: Goal,
    /// The arguments: the new ones for a create or update, and otherwise the stored ones.
    pub args: &'a Args<D>,
    /// The state that it started from.
    pub prior: Option<&'a Prior<'a, D>>,
    /// The sites in their configured order, and then those that an update removes. Never empty.
    pub sites: Vec<Site<D>>,
    /// See [`Definition::Status`].
    pub status: D::Status,
    /// A paragraph for the error, should the run fail from here.
    pub failure_note: Option<&'static str>,
    /// The resource's own notes, which the private state keeps from run to run.
    pub notes: BTreeMap<String, String>,
    pub(crate) cx: &'a Cx<D>,
    pub(crate) access: Access,
    /// The names of the steps that it has taken.
    pub(crate) taken: BTreeSet<String>,
    /// The heartbeats of the killed creates that it adopts.
    pub(crate) stale_heartbeats: BTreeSet<String>,
}

impl<'a, D: Definition> Run<'a, D> {
    /// The site of a resource with one target.
    pub fn site(&self) -> &Site<D> {
        &self.sites[0]
    }

    /// That site's facts, to change them.
    pub fn facts_mut(&mut self) -> &mut D::Facts {
        &mut self.sites[0].facts
    }

    /// That site's objects.
    pub fn live(&self) -> &<BackendOf<D> as Backend>::Live {
        &self.site().live
    }

    /// The facts of every site, by name.
    pub fn all_facts(&self) -> BTreeMap<String, D::Facts> {
        self.sites
            .iter()
            .map(|site| (site.name.clone(), site.facts.clone()))
            .collect()
    }

    /// Whether it waits until objects are ready, or gone.
    pub fn wait(&self) -> bool {
        self.args.placement.wait()
    }

    /// Whether the resource is new to the state, so that facts may be learnt from its objects.
    pub fn is_new(&self) -> bool {
        matches!(self.goal, Goal::Create | Goal::Import)
    }

    /// How far it has come.
    pub fn phase(&self) -> Phase {
        match (self.goal, self.has_taken(Step::<D>::Commit.name())) {
            _ if self.access == Access::AfterFailure => Phase::Reading,
            (Goal::Refresh | Goal::Import, _) => Phase::Reading,
            (Goal::Create | Goal::Update, false) => Phase::BeforeWrite,
            (Goal::Create | Goal::Update, true) => Phase::AfterWrite,
            (Goal::Destroy, false) => Phase::BeforeDelete,
            (Goal::Destroy, true) => Phase::AfterDelete,
        }
    }

    /// Whether it has taken the step with this name.
    pub fn has_taken(&self, name: &str) -> bool {
        self.taken.contains(name)
    }

    /// The first of `steps` that it has not taken. After those comes the commit, and then the end.
    pub fn first_pending(&self, steps: impl IntoIterator<Item = Step<D>>) -> Step<D> {
        let mut steps = steps.into_iter().chain([Step::Commit]);
        steps
            .find(|step| !self.has_taken(step.name()))
            .unwrap_or(Step::Done)
    }

    /// Connects, for reading, to the target of another of the provider's blocks. `None` if that is marked lost.
    pub async fn read_from(&self, block: &str) -> Result<Option<BackendOf<D>>, Diagnostic> {
        self.cx.provider.select(Some(block))?;
        if self.cx.provider.refuse_lost(Some(block)).is_err() {
            return Ok(None);
        }
        let choice = SiteChoice {
            block: Some(block.to_owned()),
            ..SiteChoice::default()
        };
        let backend = connect::<D>(self.cx, &choice, None, Access::Read).await;
        backend.map(Some)
    }

    /// A function that shows a warning, and does not borrow the run.
    pub fn warner(&self) -> impl Fn(Diagnostic) + Sync + use<'a, D> {
        let cx = self.cx;
        move |warning| cx.warn(warning)
    }

    /// Makes a commit at one site.
    pub async fn commit(&mut self, site: usize, commit: Commit) -> Result<(), Diagnostic> {
        let (wait, warn) = (self.wait(), self.warner());
        self.sites[site].commit(commit, wait, &warn).await
    }

    /// Renders every site again, from the arguments and the facts as they are now.
    pub(crate) fn render(&mut self) {
        let all_facts = self.all_facts();
        for site in self.sites.iter_mut().filter(|site| !site.is_removed) {
            site.desired = Desired::render(self.args, &site.name, &all_facts, &site.record);
        }
    }

    pub(crate) fn next_step(&self) -> Result<Step<D>, Diagnostic> {
        self.args.resource.next_step(self)
    }

    /// Takes `step`, and then each next one. The run observes after every step that can change
    /// something, so the last observation shows that the objects are still its own.
    pub(crate) async fn take_steps(&mut self, mut step: Step<D>) -> Result<(), Diagnostic> {
        loop {
            let name = step.name().to_owned();
            let has_acted = !matches!(step, Step::Warn(_));
            match step {
                Step::Done => return Ok(()),
                Step::Warn(warning) => self.cx.warn(warning),
                Step::Commit => self.commit_everywhere().await?,
                Step::Act { action, .. } => {
                    tracing::debug!("next step: {name}");
                    action.perform(self).await?;
                }
            }
            self.taken.insert(name);
            if has_acted {
                self.observe_after_step().await?;
            }
            step = self.next_step()?;
        }
    }

    pub(crate) async fn commit_everywhere(&mut self) -> Result<(), Diagnostic> {
        let commit = if self.goal == Goal::Destroy {
            Commit::Destroy
        } else {
            Commit::Apply
        };
        for index in 0..self.sites.len() {
            let site = &self.sites[index];
            let is_out_of_reach = site.is_lost && site.backend.is_err();
            if !site.is_removed && !is_out_of_reach {
                self.commit(index, commit).await?;
            }
        }
        Ok(())
    }

    /// Ends a create or update. A lost site gets one short try.
    pub(crate) async fn finish(&mut self) -> Result<(), Diagnostic> {
        let site = self.site();
        let has_lasting = site.desired.owned().any(|object| !object.may_vanish);
        if self.phase() == Phase::AfterWrite && has_lasting && !site.has_objects() {
            let detail = "Someone deleted all of the resource's objects during this apply.";
            return Err(Diagnostic::error(
                format!("{} is gone", site.desired.header.name),
                detail,
            ));
        }
        for index in 0..self.sites.len() {
            match &self.sites[index] {
                site if site.is_removed => {}
                site if site.is_lost => drop(
                    tokio::time::timeout(SITE_TIMEOUT, self.commit(index, Commit::Finish)).await,
                ),
                _ => self.commit(index, Commit::Finish).await?,
            }
        }
        Ok(())
    }
}
