//! Destroy.

use crate::resource::Cx;
use crate::{Definition, Goal, Prior, Run, deletion, lost};
use tfplugin::Diagnostic;

pub async fn destroy<D: Definition>(cx: &Cx<D>, prior: &Prior<'_, D>) -> Result<(), Diagnostic> {
    // The CLI plans no destroy for an instance that is tainted, or replaced with -replace.
    crate::plan::refuse_destroy(prior)?;
    if let Some(lost) = prior.lost_home(cx).await {
        cx.warn(lost.forgotten(prior));
        return Ok(());
    }
    let mut run = Run::start(cx, Goal::Destroy, prior.args, Some(prior)).await?;
    let resource = run.site().desired.header.resource();
    let _reservation = cx
        .provider
        .reservations
        .for_destroy(run.first_server(), &resource)
        .await;
    run.read_sites().await?;
    // Nothing is deleted until every site is accounted for.
    for site in &run.sites {
        match &site.backend {
            Ok(_) => deletion::refuse_loss(&site.ours, &site.ownership)?,
            Err(_) if site.is_lost => cx.warn(lost::site_forgotten(site)),
            Err(cause) => {
                return Err(cause
                    .clone()
                    .note("If this site is gone for good, apply `lost = true` on it first."));
            }
        }
    }
    let foreign = || run.sites.iter().flat_map(|site| &site.foreign);
    if foreign().next().is_none() {
        run.observe_status().await?;
        let first_step = run.next_step()?;
        return run.take_steps(first_step).await;
    }
    // The resource's steps would act on what is now someone else's. A successor that has adopted
    // the objects also holds the fields in shared ones.
    if foreign().any(|object| object.resource == resource)
        && run.sites.iter().all(|site| !site.has_objects())
    {
        return Ok(());
    }
    run.commit_everywhere().await
}
