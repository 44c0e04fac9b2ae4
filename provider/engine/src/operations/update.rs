//! Update.

use crate::backend::Commit;
use crate::private::Private;
use crate::resource::Cx;
use crate::{Args, Definition, Goal, Outputs, Placement, Prior, Run, deletion, lost, protection};
use tfplugin::{Diagnostic, Failed, Model, Value};

/// `values` are the planned `args` as the CLI spells them.
pub async fn update<D: Definition>(
    cx: &Cx<D>,
    prior: &Prior<'_, D>,
    args: &Args<D>,
    values: &Value,
    private: &mut Private,
) -> Result<Outputs<D>, Failed<Outputs<D>>> {
    if prior.lost_home(cx).await.is_some() {
        let mut tracking = prior.tracking.clone();
        tracking
            .records
            .values_mut()
            .for_each(|record| record.deferred = Some(true));
        private.written_arguments.clear();
        private.is_update_unfinished = true;
        return Ok(prior.unchanged_outputs(tracking)?);
    }
    let args_with_edits;
    let mut run = Run::start(cx, Goal::Update, args, Some(prior)).await?;
    // The plan has left the record unknown.
    let are_facts_outdated = D::TYPE.has_facts_about_others && values.get("record").is_null();
    run.discover_lacking_facts(are_facts_outdated).await?;
    run.read_sites().await?;
    let edited = run.with_edits_since_plan(prior, values);
    if let Some(values) = &edited {
        args_with_edits = Args::from_planned(values)?;
        run.args = &args_with_edits;
        run.render();
    }
    run.observe_status().await?;
    run.refuse_foreign()?;
    run.refuse_loss()?;
    let outcome = run.apply().await;
    private.is_update_unfinished = outcome.is_err();
    let Err(error) = outcome else {
        run.sites
            .iter_mut()
            .for_each(|site| site.record.deferred = None);
        private.note_arguments(edited.as_ref().unwrap_or(values), values);
        return Ok(run.report(private).outputs);
    };
    // The objects may have been written with the ignored values, which the prior arguments have too.
    private.written_arguments.clear();
    if D::Placement::HAS_SITES {
        // The sites themselves say how far the update came.
        run.keep_notes(private);
        return Err(run.failure_note.iter().fold(error, Diagnostic::note).into());
    }
    // The CLI keeps the prior arguments, so the outputs must be those of the objects under them.
    let error = run.after_failure(error).await;
    run.args = prior.args;
    run.render();
    let _ = run.observe_status().await;
    Err(Failed {
        error,
        outputs: Some(run.report(private).outputs),
    })
}

impl<D: Definition> Run<'_, D> {
    /// Refuses, before the first write, to delete protected data or to take its protection away.
    fn refuse_loss(&self) -> Result<(), Diagnostic> {
        for site in &self.sites {
            let to_delete = site
                .ours
                .iter()
                .filter(|object| site.is_removed || !site.desired.keeps(&object.key));
            deletion::refuse_loss(&Vec::from_iter(to_delete.cloned()), &site.ownership)?;
            if !self.cx.provider.policy.adopt_existing {
                protection::refuse_lowering_after_import(
                    &site.record,
                    site.desired.unprotected(&site.ours),
                )?;
            }
        }
        Ok(())
    }

    async fn apply(&mut self) -> Result<(), Diagnostic> {
        let first_step = self.next_step()?;
        self.take_steps(first_step).await?;
        for index in 0..self.sites.len() {
            match &self.sites[index] {
                site if !site.is_removed => {}
                site if site.backend.is_err() && site.is_lost => {
                    self.cx.warn(lost::site_forgotten(site))
                }
                _ => self.commit(index, Commit::Destroy).await?,
            }
        }
        self.finish().await
    }
}
