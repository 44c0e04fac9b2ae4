//! Secrets of other resources, whose changes restart our pods.
//!
//! The pod template has a stamp with the version of the Secret that its pods started with. The stamp is no part of
//! `objects`, so a write may take it from a Secret that has changed since the plan, as it does in the apply that
//! fails a database over.

use super::{Desired, Error, Layout, Live, stamps};
use crate::{Object, ObjectRef, Session};
use serde_json::Value as Json;

/// A Secret that a workload's pods read at their start.
#[derive(Clone, Debug)]
pub struct FollowedSecret {
    /// Which.
    pub reference: ObjectRef,
    /// Gives a text that changes when the pods must restart. It must reveal no value.
    pub version: fn(&Json) -> String,
}

pub(super) async fn read(session: &Session, layout: &Layout, live: &mut Live) -> Result<(), Error> {
    let followed = layout.objects.iter().flat_map(|it| &it.followed_secret);
    let references = followed.map(|it| it.reference.clone()).collect();
    live.followed_secrets = Live::fetch_if_allowed(session, references).await?.objects;
    Ok(())
}

fn started_with<'a>(workload: &Desired, live: &'a Live) -> &'a str {
    let template = live.get(&workload.reference).at("/spec/template");
    template.annotation(stamps::FOLLOWED_SECRET)
}

/// A Secret that is missing or may not be read restarts nothing.
fn wanted(workload: &Desired, live: &Live) -> Option<String> {
    let followed = workload.followed_secret.as_ref()?;
    let secret = live.followed_secrets.get(&followed.reference);
    Some(secret.map_or_else(|| started_with(workload, live).to_owned(), followed.version))
}

/// Stamps the `body` of a workload with the version of its Secret.
pub(super) fn tie_pods(workload: &Desired, live: &Live, body: &mut Json) {
    let version = wanted(workload, live).filter(|version| !version.is_empty());
    if version.is_some() || !started_with(workload, live).is_empty() {
        body["spec"]["template"]["metadata"]["annotations"][stamps::FOLLOWED_SECRET] =
            version.into();
    }
}

pub(super) fn pods_are_stale(workload: &Desired, live: &Live) -> bool {
    wanted(workload, live).is_some_and(|version| version != started_with(workload, live))
}

/// The keys of the workloads that must restart. It reads only those that follow a Secret, and their Secrets.
pub(super) async fn with_stale_pods(
    session: &Session,
    layout: &Layout,
) -> Result<Vec<String>, Error> {
    let workloads = layout
        .objects
        .iter()
        .filter(|it| it.followed_secret.is_some());
    let references = workloads.clone().map(|it| it.reference.clone()).collect();
    let mut live = Live::fetch(session, references).await?;
    read(session, layout, &mut live).await?;
    let stale = workloads.filter(|it| live.has(&it.reference) && pods_are_stale(it, &live));
    Ok(stale.map(|it| it.reference.key()).collect())
}
