//! What a run returns, after success or failure.

use super::{Goal, Run, start};
use crate::backend::Access;
use crate::objects::{self, Texts};
use crate::private::Private;
use crate::{Definition, Outputs, Placement, Report, Tracking};
use futures::future::join_all;
use tfplugin::Diagnostic;

impl<D: Definition> Run<'_, D> {
    /// Adds the resource's note to an error, and reads what the failed run has left, as far as that
    /// is possible within seconds.
    pub(crate) async fn after_failure(&mut self, error: Diagnostic) -> Diagnostic {
        let error = self.failure_note.iter().fold(error, Diagnostic::note);
        self.access = Access::AfterFailure;
        for site in self.sites.iter_mut().filter(|site| site.backend.is_ok()) {
            site.backend =
                start::connect::<D>(self.cx, &site.choice, Some(&site.record), self.access).await;
        }
        join_all(self.sites.iter_mut().map(|site| site.read(false))).await;
        error
    }

    /// Puts in `private` what the run has noted.
    pub(crate) fn keep_notes(&self, private: &mut Private) {
        let sites = self.sites.iter().filter(|site| !site.is_removed);
        private.written = sites
            .map(|site| (site.name.clone(), site.written.clone()))
            .collect();
        private.notes.clone_from(&self.notes);
    }

    /// The outputs to store, and the rest of the resource's report.
    pub(crate) fn report(&self, private: &mut Private) -> Report<Outputs<D>> {
        self.keep_notes(private);
        let Report {
            outputs,
            drift,
            warnings,
            remains,
            mut site_texts,
        } = self.args.resource.outputs(self);
        let id = self
            .args
            .placement
            .id(&D::TYPE, &self.site().desired.header.name);
        let mut tracking = Tracking {
            id,
            ..Tracking::default()
        };
        for site in self.sites.iter().filter(|site| !site.is_removed) {
            let mut texts: Texts = match site_texts.remove(&site.name) {
                Some(texts) => texts,
                None if site.backend.is_err() => site.stored.clone(),
                None => site.texts(&private.mask_key),
            };
            let first = site
                .desired
                .owned()
                .next()
                .and_then(|first| texts.get_mut(&first.key));
            if let Some(text) = first
                && self.goal == Goal::Refresh
                && !drift.is_empty()
            {
                *text = objects::text(objects::parse(text), drift.iter().flat_map(|it| it.lines()));
            }
            tracking.objects.extend(objects::at_site(&site.name, texts));
            tracking
                .records
                .insert(site.name.clone(), site.record.clone());
        }
        Report {
            outputs: Outputs {
                resource: outputs,
                tracking: tracking.into(),
            },
            drift,
            warnings,
            remains,
            site_texts,
        }
    }
}
