//! Refresh.

use crate::backend::Layout;
use crate::private::Private;
use crate::resource::{Cx, noun};
use crate::site::title;
use crate::{Args, Definition, Goal, Outputs, Placement, Prior, Run, Site};
use tfplugin::{Diagnostic, Model, Severity, Value};

/// What a refresh has found.
pub struct Refreshed<D: Definition> {
    /// The arguments, with the live value in those that have drifted.
    pub values: Value,
    pub outputs: Outputs<D>,
}

/// `None` means that the resource is certainly gone.
pub async fn refresh<D: Definition>(
    cx: &Cx<D>,
    prior: &Prior<'_, D>,
    private: &mut Private,
) -> Result<Option<Refreshed<D>>, Diagnostic> {
    if let Some(warning) = why_not_refreshed(cx, prior).await? {
        cx.warn(warning);
        return Ok(Some(Refreshed {
            values: prior.values.clone(),
            outputs: prior.unchanged_outputs(prior.tracking.clone())?,
        }));
    }
    // Drift is measured from what was last written, and not from what an earlier refresh reported.
    let written_args = prior.written_arguments()?;
    let args = written_args.as_ref().unwrap_or(prior.args);
    let observed_args;
    let mut run = Run::start(cx, Goal::Refresh, args, Some(prior)).await?;
    run.read_sites().await?;
    for site in &mut run.sites {
        if cx.provider.policy.allow_target_change && site.other_target().await?.is_some() {
            cx.warn(left_behind(site));
            // On another target, what has the resource's names says nothing about the resource.
            site.foreign.clear();
        } else {
            warn_of_deleted_data(cx, site);
        }
        if let Some(object) = site
            .foreign
            .iter()
            .find(|object| !object.owner_id.is_empty())
        {
            return Err(site.not_ours(object));
        }
        if site.backend.is_ok() {
            site.record_target().await?;
            if !site.has_protected_data() && !site.desired.header.is_protected {
                site.record.imported_data = None;
            }
            site.desired
                .layout
                .prune_record(&site.live, &site.ours, &mut site.record);
        }
    }
    run.observe_status().await?;
    let written = private.as_written(prior.values);
    let observed = run.observed_arguments(&written);
    if let Some(values) = &observed {
        observed_args = Args::from_stored(values)?;
        run.args = &observed_args;
        run.render();
        run.observe_status().await?;
    }
    let report = run.report(private);
    if !report.remains && run.sites.iter().all(is_gone) {
        return Ok(None);
    }
    for site in &run.sites {
        site.foreign.iter().for_each(|object| {
            cx.warn(Diagnostic {
                severity: Severity::Warning,
                ..site.not_ours(object)
            })
        });
        for mut warning in site.layout().warnings(&site.live) {
            if D::Placement::HAS_SITES {
                warning.summary += &format!(" at site {:?}", site.name);
            }
            cx.warn(warning);
        }
        if let Err(cause) = &site.backend {
            let detail = format!(
                "Its state is kept as it was.\n\n{}. {}",
                cause.summary, cause.detail
            );
            cx.warn(Diagnostic::warning(
                format!("{} is unreachable", subject(site)),
                detail,
            ));
        }
    }
    report
        .warnings
        .into_iter()
        .for_each(|warning| cx.warn(warning));
    let is_as_written = |site: &Site<D>| {
        site.backend.is_ok() && site.texts(&[]) == site.desired.layout.planned(&[])
    };
    private.is_update_unfinished =
        private.is_update_unfinished && !run.sites.iter().all(is_as_written);
    let live = run
        .live_arguments(run.args, observed.as_ref().unwrap_or(&written), private)
        .or(observed);
    private.note_arguments(&written, live.as_ref().unwrap_or(&written));
    Ok(Some(Refreshed {
        values: live.unwrap_or(written),
        outputs: report.outputs,
    }))
}

/// The warning for a resource with one target that is lost or not known yet.
async fn why_not_refreshed<D: Definition>(
    cx: &Cx<D>,
    prior: &Prior<'_, D>,
) -> Result<Option<Diagnostic>, Diagnostic> {
    if D::Placement::HAS_SITES {
        return Ok(None);
    }
    let Some(home) = prior.home() else {
        return Ok(None);
    };
    let detail = match prior.lost_home(cx).await {
        Some(lost) => format!(
            "The {} {:?} is marked lost, so the state is kept as it was.",
            noun::<D>(),
            lost.name
        ),
        None if cx
            .provider
            .reopen(home.block.as_deref(), home.server)
            .await?
            .is_some() =>
        {
            return Ok(None);
        }
        None => format!(
            "The connection to its {} is known only after apply, so this plan shows no drift for it.",
            noun::<D>()
        ),
    };
    Ok(Some(Diagnostic::warning(
        format!("{} was not refreshed", prior.name()),
        detail,
    )))
}

/// Another's objects under the resource's names do not show that its own were deleted.
fn is_gone<D: Definition>(site: &Site<D>) -> bool {
    let has_only_shared = || site.desired.owned().next().is_none() && !site.texts(&[]).is_empty();
    site.backend.is_ok() && !site.has_objects() && site.foreign.is_empty() && !has_only_shared()
}

/// The plan that follows shows only a create, which does not say that data was lost.
///
/// A resource with several sites decides for itself what a site without data means.
fn warn_of_deleted_data<D: Definition>(cx: &Cx<D>, site: &Site<D>) {
    if D::Placement::HAS_SITES {
        return;
    }
    for object in site.desired.owned() {
        let exists = site
            .ours
            .iter()
            .chain(&site.foreign)
            .any(|found| found.key == object.key);
        if object.protection.is_some() && site.stored.contains_key(&object.key) && !exists {
            cx.warn(Diagnostic::warning(
                format!(
                    "{} was deleted outside this configuration",
                    title::<D>(&object.key)
                ),
                "An apply creates it anew, which does not bring its data back unless its volume was \
                 kept and reserved for it. If you need the data, see to that before you apply.",
            ));
        }
    }
}

fn subject<D: Definition>(site: &Site<D>) -> String {
    match &*site.name {
        "" => site.desired.header.name.clone(),
        name => format!("Site {name:?} of {}", site.desired.header.name),
    }
}

fn left_behind<D: Definition>(site: &Site<D>) -> Diagnostic {
    let detail = format!(
        "It was on {} {}. `allow_target_change` is set and the connection leads elsewhere, so \
         whatever is still there stays as it is, with its data, and is no longer managed.",
        noun::<D>(),
        site.record.target
    );
    Diagnostic::warning(format!("{} is left behind", subject(site)), detail)
}
