//! What comes before a site's objects are deleted.

use crate::backup::folder::archives;
use crate::backup::report::archiving_failure;
use crate::health::unhealthy_reason;
use crate::names::DATABASE;
use crate::status::{HIBERNATION, has_hibernated, takes_writes};
use crate::{Names, Postgres};
use harmony_engine::{Action, Run, Step};
use harmony_kubernetes::backend::{Error, Live, Removal, actions};
use harmony_kubernetes::wait::{Condition, Progress, RelatedObjects};
use harmony_kubernetes::{Object, ObjectRef, Session};
use serde_json::Value as Json;
use std::time::Duration;
use tfplugin::{Diagnostic, async_trait};

/// Annotation: a destroy has begun. On an ObjectStore it has the plugin's own destroy wait. On a Cluster it says that
/// the hibernation is ours.
const MARK: &str = "terraform-provider-harmony/destroying";
/// The operator gives open sessions three minutes to end.
const SHUTDOWN_LIMIT: Duration = Duration::from_secs(4 * 60);

pub fn is_marked(object: &Json) -> bool {
    !object.annotation(MARK).is_empty()
}

/// Whether a destroy began at this site and did not end.
pub fn was_interrupted(names: &Names, live: &Live) -> bool {
    is_marked(live.get(&names.cluster)) || is_marked(live.get(&names.backup.store))
}

/// Takes back what an interrupted destroy has done to objects that are to stay after all.
pub async fn unmark(session: &Session, names: &Names) -> Result<(), Diagnostic> {
    let unmark = |object: &mut Json| {
        if is_marked(object) {
            for annotation in [MARK, HIBERNATION] {
                object["metadata"]["annotations"][annotation] = Json::Null;
            }
        }
    };
    session.amend(&names.cluster, unmark).await?;
    Ok(session.amend(&names.backup.store, unmark).await?)
}

/// The first steps of a destroy.
pub fn announcements<'a, D: Postgres>(run: &'a Run<'_, D>) -> impl Iterator<Item = Step<D>> + 'a {
    let store = run.args.resource.database().names().backup.store;
    let sites = run
        .sites
        .iter()
        .enumerate()
        .filter(move |(_, site)| site.live.has(&store));
    sites.map(|(index, site)| {
        Step::act(
            format!("announce the destroy {}", site.name),
            Announce(index),
        )
    })
}

struct Announce(usize);

#[async_trait]
impl<D: Postgres> Action<D> for Announce {
    async fn perform(self: Box<Self>, run: &mut Run<'_, D>) -> Result<(), Diagnostic> {
        let store = run.args.resource.database().names().backup.store;
        let mark = |store: &mut Json| store["metadata"]["annotations"][MARK] = "true".into();
        Ok(run.sites[self.0]
            .backend()?
            .session
            .amend(&store, mark)
            .await?)
    }
}

/// Deletes a site's Cluster ahead of the objects that it needs to the end, or that need it gone. A primary first
/// archives its last WAL. A Database has a finalizer that only a running instance removes, or the Cluster's deletion.
pub struct DeleteCluster(pub usize);

impl DeleteCluster {
    pub fn is_needed(names: &Names, live: &Live) -> bool {
        live.has(&names.cluster)
            && (live.has(&names.backup.store) || live.of(DATABASE).next().is_some())
    }
}

#[async_trait]
impl<D: Postgres> Action<D> for DeleteCluster {
    async fn perform(self: Box<Self>, run: &mut Run<'_, D>) -> Result<(), Diagnostic> {
        let (reference, warn) = (run.args.resource.database().names().cluster, run.warner());
        let mut writer = actions::writer(run, self.0, &warn)?;
        let cluster = writer.live.get(&reference);
        if writer.wait && archives(cluster) && takes_writes(cluster) {
            let obstacle = archiving_failure(cluster).or_else(|| unhealthy_reason(cluster));
            let obstacle = match obstacle {
                None => shut_down(writer.session, &reference)
                    .await
                    .err()
                    .map(|error| error.detail),
                obstacle => obstacle,
            };
            if let Some(why) = obstacle {
                warn(Diagnostic::warning(
                    format!("The backups of {reference} may lack its last transactions"),
                    why,
                ));
            }
        }
        Ok(writer.delete(Removal::Unwanted, &[reference]).await?)
    }
}

/// A deletion takes the sidecar's permissions away while PostgreSQL is still stopping. Hibernation does not.
async fn shut_down(session: &Session, reference: &ObjectRef) -> Result<(), Diagnostic> {
    tracing::info!("stopping {reference}, which archives its last WAL");
    let hibernate = |cluster: &mut Json| {
        cluster["metadata"]["annotations"][MARK] = "true".into();
        cluster["metadata"]["annotations"][HIBERNATION] = "on".into();
    };
    session.amend(reference, hibernate).await?;
    let stopped = session
        .wait(vec![Box::new(Stopped(reference.clone()))])
        .await;
    Ok(stopped.map_err(Error::from)?)
}

struct Stopped(ObjectRef);

impl Condition for Stopped {
    fn subject(&self) -> &ObjectRef {
        &self.0
    }

    fn assess(&mut self, cluster: Option<&Json>, _: &RelatedObjects) -> Progress {
        match cluster.is_none_or(has_hibernated) {
            true => Progress::Ready,
            false => Progress::failed("Its instances have not stopped.", SHUTDOWN_LIMIT),
        }
    }
}
