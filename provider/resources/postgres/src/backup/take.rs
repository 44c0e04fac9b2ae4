//! Taking one backup.

use super::folder::Folder;
use super::report::archiving_failure;
use crate::logs;
use crate::names::{BACKUP, CLUSTER, CLUSTER_LABEL};
use crate::plugin::PLUGIN;
use harmony_kubernetes::backend::Error;
use harmony_kubernetes::wait::{
    ARRIVAL_GRACE, Condition, Ending, Pause, Progress, RelatedObjects, RelatedWatch, WaitError,
};
use harmony_kubernetes::{Object, ObjectRef, Session};
use serde::Deserialize;
use serde_json::{Value as Json, json};
use std::time::{Duration, Instant};
use tfplugin::{Diagnostic, ShowProgress};

/// Annotation on a Backup of ours: the folder that it is for.
pub const FOLDER: &str = "terraform-provider-harmony/folder";
/// A backup ends only once its WAL is archived. PostgreSQL tries that again at least once a minute.
const ARCHIVING_GRACE: Duration = Duration::from_secs(75);
/// For how long the sidecar works with an ObjectStore as it has last read it.
const SIDECAR_CACHE: Duration = Duration::from_secs(11);

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct BackupStatus {
    phase: String,
    error: String,
    pub stopped_at: String,
}

impl BackupStatus {
    pub fn of(backup: &Json) -> Self {
        backup.status()
    }

    pub fn is_completed(&self) -> bool {
        self.phase == "completed"
    }

    fn has_failed(&self) -> bool {
        matches!(
            &*self.phase,
            "failed" | "walArchivingFailing" | "invalid backup definition"
        )
    }

    pub fn has_ended(&self) -> bool {
        self.is_completed() || self.has_failed()
    }
}

/// The fields that a Backup and a ScheduledBackup share. On the primary a backup ends its WAL file and has it archived,
/// so it can be restored as soon as it is complete.
pub fn spec(cluster: &str) -> Json {
    json!({"cluster": {"name": cluster}, "method": "plugin", "pluginConfiguration": {"name": PLUGIN}, "target": "primary"})
}

fn reference_of(cluster: &Json) -> ObjectRef {
    CLUSTER.named(cluster.text("/metadata/namespace"), cluster.name())
}

/// Takes a backup of a live Cluster.
pub async fn take(
    session: &Session,
    cluster: &Json,
    progress: Option<ShowProgress>,
) -> Result<(), Diagnostic> {
    let name = start(session, cluster).await?;
    finish(session, cluster, &name, progress).await
}

/// Makes a Backup, and returns its name. The object goes with its Cluster, which deletes nothing in the bucket.
pub async fn start(session: &Session, cluster: &Json) -> Result<String, Diagnostic> {
    let now = jiff::Timestamp::now().strftime("%Y%m%d%H%M%S");
    let name = format!(
        "{}-{now}-{}",
        cluster.name(),
        hex::encode(&harmony_engine::random_bytes()[..2])
    );
    let reference = BACKUP.named(cluster.text("/metadata/namespace"), &name);
    let mut backup = reference.skeleton();
    backup["metadata"]["labels"] = json!({CLUSTER_LABEL: cluster.name()});
    backup["metadata"]["annotations"] =
        json!({FOLDER: Folder::of(cluster).map(|folder| folder.name)});
    backup["metadata"]["ownerReferences"] = crate::render::owned_by(cluster);
    backup["spec"] = spec(cluster.name());
    session.create_under_free_name(&reference, &backup).await?;
    Ok(name)
}

/// Waits for the Backup with this name.
pub async fn finish(
    session: &Session,
    cluster: &Json,
    name: &str,
    progress: Option<ShowProgress>,
) -> Result<(), Diagnostic> {
    let completed = Completed {
        backup: BACKUP.named(cluster.text("/metadata/namespace"), name),
        cluster: reference_of(cluster),
        progress,
        shown: String::new(),
    };
    match session.wait(vec![Box::new(completed)]).await {
        Err(
            error @ WaitError::Unmet {
                ending: Ending::Stuck,
                ..
            },
        ) => {
            let log = logs::sidecar_errors(session, cluster).await;
            Err(log.iter().fold(Error::from(error).into(), Diagnostic::note))
        }
        outcome => Ok(outcome.map_err(Error::from)?),
    }
}

/// Waits until a backup can no longer go to the ObjectStore as it was before this run.
pub async fn let_sidecar_see_new_store(
    session: &Session,
    cluster: &Json,
) -> Result<(), Diagnostic> {
    let pause = Pause {
        subject: reference_of(cluster),
        end: Instant::now() + SIDECAR_CACHE,
        reason: "Its sidecar may not have seen the new object store yet.",
    };
    Ok(session
        .wait(vec![Box::new(pause)])
        .await
        .map_err(Error::from)?)
}

struct Completed {
    backup: ObjectRef,
    cluster: ObjectRef,
    progress: Option<ShowProgress>,
    /// The phase that was last given to `progress`.
    shown: String,
}

impl Condition for Completed {
    fn subject(&self) -> &ObjectRef {
        &self.backup
    }

    fn related(&self) -> Vec<RelatedWatch> {
        vec![self.cluster.clone().into()]
    }

    fn assess(&mut self, backup: Option<&Json>, related: &RelatedObjects) -> Progress {
        let Some(status) = backup.map(BackupStatus::of) else {
            return Progress::failed("Someone deleted it.", ARRIVAL_GRACE);
        };
        if let Some(show) = self
            .progress
            .as_ref()
            .filter(|_| self.shown != status.phase)
        {
            show(format!("{}: {}", self.backup, status.phase));
            self.shown.clone_from(&status.phase);
        }
        if status.is_completed() {
            Progress::Ready
        } else if status.has_failed() {
            Progress::failed(status.error, Duration::ZERO)
        } else if let Some(why) = related.of(CLUSTER).find_map(archiving_failure) {
            Progress::failed(
                format!("It waits for {}. {why}", self.cluster),
                ARCHIVING_GRACE,
            )
        } else if status.phase.is_empty() {
            Progress::unanswered("CloudNativePG has not taken it up.")
        } else {
            Progress::pending(format!("It is {}.", status.phase))
        }
    }
}
