//! Finding that another resource of the same apply has made this one outdated.
//!
//! That resource plans the attribute that names its object as unknown, and so this one plans an update. During the
//! apply the CLI plans again, without a refresh, and drops the update if the arguments turn out the same. Only a
//! request can tell that it is still needed.

use crate::backend::{Access, Backend};
use crate::resource::Cx;
use crate::run::connect;
use crate::site::Desired;
use crate::{Args, Definition, Goal, Placement, Prior, SITE_TIMEOUT};

/// See [`Backend::outdated`]. There are none also if that cannot be found out within seconds: the next refresh tells.
pub async fn outdated<D: Definition>(cx: &Cx<D>, prior: &Prior<'_, D>) -> Vec<String> {
    let answer = async {
        let (record, choice) = (
            prior.tracking.records.get("")?,
            prior.args.placement.sites().pop()?,
        );
        if !prior.args.resource.follows_others() || prior.lost_home(cx).await.is_some() {
            return None;
        }
        let layout = Desired::render(prior.args, "", &prior.facts().ok()?, record).layout;
        let backend = connect::<D>(cx, &choice, Some(record), Access::Read).await;
        backend.ok()?.outdated(&layout).await.ok()
    };
    let answer = tokio::time::timeout(SITE_TIMEOUT, answer).await;
    answer.ok().flatten().unwrap_or_default()
}

/// See [`crate::ResourceType::has_facts_about_others`]. `args` are the planned ones, if all are known.
pub async fn has_outdated_facts<D: Definition>(
    cx: &Cx<D>,
    prior: &Prior<'_, D>,
    args: Option<&Args<D>>,
) -> bool {
    if !D::TYPE.has_facts_about_others || prior.lost_home(cx).await.is_some() {
        return false;
    }
    let Some(args) = args else {
        return true;
    };
    let is_changed = args.resource.encode() != prior.args.resource.encode();
    let differ = async {
        let mut record = prior.tracking.records.get("")?.clone();
        let choice = prior.args.placement.sites().pop()?;
        let backend = connect::<D>(cx, &choice, Some(&record), Access::Read).await;
        let (backend, mut facts) = (backend.ok()?, record.typed_facts().ok()?);
        let found = args.resource.discover(&backend, &mut facts, Goal::Update);
        found.await.ok()?;
        record.store_facts(&facts).ok()
    };
    // Without an answer, the stored facts will do for the arguments that they were found for.
    let answer = tokio::time::timeout(SITE_TIMEOUT, differ).await;
    answer.ok().flatten().unwrap_or(is_changed)
}
